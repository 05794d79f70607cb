"""`verify`"""

import json
from argparse import Namespace
from contextlib import nullcontext

from nemo_tune.cli import DONE, NO_RESULT
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.reports.bill import priced
from nemo_tune.reports.page import write_report
from nemo_tune.reports.verification import terminal_lines
from nemo_tune.spec import read
from nemo_tune.storage import read_study
from nemo_tune.tasks.verify import verify as run_verification
from nemo_tune.verify.verdict import STEPS, Verdict


def verify(arguments: Namespace) -> int:
    spec = read(arguments.study, arguments.set)
    study, steps = read_study(spec), STEPS if arguments.steps is None else arguments.steps
    with nullcontext() if arguments.json else showing_events(new_console()):
        found = run_verification(spec, study, steps)
    page = spec.output_folder / "report.html"
    if arguments.json:
        print(json.dumps(found.data() | {"speed_up": found.speed_up, "report": str(page)}))
    else:
        print(plain("\n".join([*terminal_lines(found), f"Both loss curves: {page}"])))
    write_report(priced(study, spec), page)
    return DONE if found.verdict == Verdict.SAFE else NO_RESULT
