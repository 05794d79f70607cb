"""A framework's worker as one runnable file, so that a stock image needs nothing installed."""

import functools
import io
import zipfile
from pathlib import Path

from nemo_tune.frameworks.worker.job import JobSpec

_FILE = "worker.zip"
# Not our own name: a user's recipe may import the nemo_tune that is installed beside it.
_PACKAGE = "nemo_tune_worker"


@functools.cache
def worker_files(folder: str) -> dict[str, bytes]:
    """The worker in this framework's folder, with the parts that all workers share."""
    root, buffer = Path(__file__).parent, io.BytesIO()
    start = f"import sys\nfrom {_PACKAGE}.{folder}.worker.main import main\nmain(sys.argv[1:])\n"
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("__main__.py", start)
        for owner in (".", "megatron", folder):
            archive.writestr(str(Path(_PACKAGE, owner, "__init__.py")), "")
            for file in sorted(root.glob(f"{owner}/worker/*.py")):
                archive.writestr(f"{_PACKAGE}/{file.relative_to(root)}", file.read_bytes())
    return {_FILE: buffer.getvalue()}


def worker_command(job: JobSpec, python: str) -> list[str]:
    return [python, f"{job.folder}/{_FILE}", f"{job.folder}/job.json"]
