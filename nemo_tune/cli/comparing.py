"""`compare` and `retest`"""

import json
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from pathlib import Path

from nemo_tune.cli import DONE, SLOWER
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.errors import InputError
from nemo_tune.reports import comparison
from nemo_tune.reports.comparison_view import print_comparison, write_comparison
from nemo_tune.reports.long_runs import pace_of_file
from nemo_tune.spec import read
from nemo_tune.storage import StoredStudy, read_study


def compare(arguments: Namespace) -> int:
    comparison.require_several(arguments.studies)
    logs = [file for file in arguments.studies[1:] if _is_log(file)]
    study_files = [file for file in arguments.studies if file not in logs]
    specs = [read(file, arguments.set) for file in study_files]
    files: dict[tuple[str, str], Path] = {}
    for file, spec in zip(study_files, specs, strict=True):
        if (other := files.setdefault((spec.storage_url, spec.name), file)) != file:
            raise InputError(
                f"{other} and {file} name one stored study, {spec.name}, so they cannot differ. "
                f"Give {file} a name of its own and `optimize` it, or run `nemo-tune retest` on it."
            )
    return _answer(list(map(read_study, specs)), logs, arguments)


def _is_log(file: Path) -> bool:
    """A wrong study file must get its own error. A pipe can be read only once."""
    if file.suffix.lower() in (".yaml", ".yml", ".json"):
        return False
    with suppress(InputError):
        return not (file.is_file() and read(file))
    return True


def retest(arguments: Namespace) -> int:
    from nemo_tune.tasks.retest import retest

    comparison.require_tolerance(arguments.tolerance)  # before a job is paid for
    spec = read(arguments.study, arguments.set)
    study = read_study(spec)
    with nullcontext() if arguments.json else showing_events(new_console()):
        again = retest(spec, study)
    return _answer([study, again], [], arguments)


def _answer(studies: Sequence[StoredStudy], logs: Sequence[Path], arguments: Namespace) -> int:
    compared = comparison.compare(studies, arguments.tolerance)
    paces = [pace_of_file(log, studies[0], arguments.tolerance) for log in logs]
    rows = [each.data() for each in compared] + [pace.data() for pace in paces]
    if arguments.json:
        print(json.dumps({"studies": rows}))
    else:
        print_comparison(compared, paces, arguments.tolerance, new_console())
    if arguments.html:
        write_comparison(compared, paces, arguments.tolerance, arguments.html)
        if not arguments.json:
            print(plain(f"Page: {arguments.html}"))
    return SLOWER if any(row["verdict"] == comparison.Verdict.SLOWER for row in rows) else DONE
