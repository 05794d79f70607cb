"""`compare` and `retest`"""

import json
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from nemo_tune.cli import DONE, SLOWER
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.errors import InputError
from nemo_tune.report import comparison
from nemo_tune.report.comparison_view import print_comparison, write_comparison
from nemo_tune.spec import read
from nemo_tune.storage import StoredStudy, read_study


def compare(arguments: Namespace) -> int:
    specs = [read(file, arguments.set) for file in arguments.studies]
    files: dict[tuple[str, str], Path] = {}
    for file, spec in zip(arguments.studies, specs, strict=True):
        if (other := files.setdefault((spec.storage_url, spec.name), file)) != file:
            raise InputError(
                f"{other} and {file} name one stored study, {spec.name}, so they cannot differ. "
                f"Give {file} a name of its own and `optimize` it, or run `nemo-tune retest` on it."
            )
    return _answer(list(map(read_study, specs)), arguments)


def retest(arguments: Namespace) -> int:
    from nemo_tune.tasks.retest import retest

    comparison.require_tolerance(arguments.tolerance)  # before a job is paid for
    spec = read(arguments.study, arguments.set)
    study = read_study(spec)
    with nullcontext() if arguments.json else showing_events(new_console()):
        again = retest(spec, study)
    return _answer([study, again], arguments)


def _answer(studies: Sequence[StoredStudy], arguments: Namespace) -> int:
    compared = comparison.compare(studies, arguments.tolerance)
    if arguments.json:
        print(json.dumps({"studies": [each.data() for each in compared]}))
    else:
        print_comparison(compared, arguments.tolerance, new_console())
    if arguments.html:
        write_comparison(compared, arguments.tolerance, arguments.html)
        if not arguments.json:
            print(plain(f"Page: {arguments.html}"))
    return SLOWER if any(each.verdict == comparison.Verdict.SLOWER for each in compared) else DONE
