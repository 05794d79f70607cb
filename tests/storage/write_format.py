"""Write the fixture of today's format: `python -m tests.storage.write_format`.

Run it again whenever a format that is not yet released changes. Never after its release.
"""

import shutil
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from nemo_tune.storage.study import FORMAT_VERSION
from tests.studies import nemo_tune

FORMATS = Path(__file__).parent / "formats"


def main():
    target = FORMATS / str(FORMAT_VERSION)
    target.mkdir(exist_ok=True)
    shutil.copy(FORMATS / "1" / "table.csv", target)
    text = (FORMATS / "1" / "study.yaml").read_text()
    (target / "study.yaml").write_text(text.replace("format-1", f"format-{FORMAT_VERSION}"))
    with tempfile.TemporaryDirectory() as scratch:
        study = shutil.copytree(target, Path(scratch, "study")) / "study.yaml"
        nemo_tune("optimize", study, check=True)
        trials = nemo_tune("export", study, "--format=json", check=True).stdout
        with closing(sqlite3.connect(next(study.parent.glob("runs/*/study.db")))) as database:
            dump = "\n".join(database.iterdump())
    for name, text in (("trials.json", trials), ("study.sql", dump)):
        (target / name).write_text(text.replace(scratch, "").rstrip() + "\n")


if __name__ == "__main__":
    main()
