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
    """The worker in this framework's folder, with the knobs' rows and what all workers share."""
    root, buffer = Path(__file__).parents[1], io.BytesIO()
    owners = ("frameworks", "frameworks/megatron", f"frameworks/{folder}")
    files = [file for owner in owners for file in sorted(root.glob(f"{owner}/worker/*.py"))]
    main = f"{_PACKAGE}.frameworks.{folder}.worker.main"
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "__main__.py", f"import sys\nfrom {main} import main\nmain(sys.argv[1:])\n"
        )
        for package in (".", *owners):
            archive.writestr(str(Path(_PACKAGE, package, "__init__.py")), "")
        for file in (root / "knobs.py", *files):
            archive.writestr(f"{_PACKAGE}/{file.relative_to(root)}", file.read_bytes())
    return {_FILE: buffer.getvalue()}


def worker_command(job: JobSpec, python: str) -> list[str]:
    return [python, f"{job.folder}/{_FILE}", f"{job.folder}/job.json"]
