"""`compare` and `retest`"""

import json
from argparse import Namespace
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from nemo_tune.cli import DONE, SLOWER
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.reports import comparison
from nemo_tune.reports.compared import studies_and_logs
from nemo_tune.reports.comparison_view import print_comparison, write_comparison
from nemo_tune.reports.long_runs import pace_of_file
from nemo_tune.spec import read
from nemo_tune.storage import StoredStudy, read_study


def compare(arguments: Namespace) -> int:
    return _answer(*studies_and_logs(arguments.studies, arguments.set), arguments)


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
