"""`optimize` and `stop`"""

import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable

from rich.console import Console

from nemo_tune.cli import DONE, INTERRUPTED, NO_RESULT
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.cli.watching import live_view
from nemo_tune.driver import Interrupted, run_study, stop_study
from nemo_tune.driver.lease import driver_file
from nemo_tune.errors import StudyError
from nemo_tune.report.summary import print_summary
from nemo_tune.spec import Spec, read
from nemo_tune.spec.reading import locate
from nemo_tune.storage import StoredStudy
from nemo_tune.tasks.plan import dry_run, dry_run_notes


def optimize(arguments: Namespace) -> int:
    spec = read(arguments.study, arguments.set)
    if arguments.dry_run:
        written = dry_run(spec)
        for folder, candidate in written:
            print(plain(f"{folder}: {candidate.settings}"))
        print(f"Wrote the scripts of {len(written)} jobs. Nothing was submitted or stored.")
        print(*dry_run_notes(spec), sep="\n")
        return DONE
    return _detach(spec, arguments) if arguments.detach else _drive(spec, new_console())


def stop(arguments: Namespace) -> int:
    spec, console = locate(arguments.study, arguments.set), new_console()
    with showing_events(console):
        _conclude(spec, stop_study(spec), console)
    return DONE


def _drive(spec: Spec, console: Console, on_start: Callable[[], object] | None = None) -> int:
    try:
        with showing_events(console), live_view(console) as show:
            study = run_study(spec, on_start=on_start, on_progress=show)
    except Interrupted as interrupted:
        _conclude(spec, interrupted.study, console)
        return INTERRUPTED
    _conclude(spec, study, console)
    return DONE if study.winner else NO_RESULT


def _conclude(spec: Spec, study: StoredStudy, console: Console) -> None:
    from nemo_tune.report.page import write_report

    console.print()
    print_summary(study, console)
    try:
        write_report(study, path := spec.output_folder / "report.html")
        console.print(plain(f"Report: {path}"))
    except (OSError, StudyError) as error:
        console.print(plain(f"The report was not written: {error}"))


def _detach(spec: Spec, arguments: Namespace) -> int:
    """The child keeps the terminal until its checks have passed, so their errors still show."""
    reader, writer = os.pipe()
    log = driver_file(spec, "log")
    if child := os.fork():
        os.close(writer)
        if not os.read(reader, 1):
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        study = shlex.join(
            [
                str(arguments.study),
                *(
                    f"--set={c}"
                    for c in arguments.set
                    if not c.startswith(("storage", "cluster.env"))
                ),
            ]
        )
        print(plain(f"The study runs in the background as process {child}, and writes to {log}"))
        print(
            plain(
                f"See it with `nemo-tune status {study}`, and end it with `nemo-tune stop {study}`."
            )
        )
        return DONE

    def leave_terminal() -> None:
        os.setsid()
        with log.open("a") as output, open(os.devnull) as nothing:
            for file, stream in ((nothing, sys.stdin), (output, sys.stdout), (output, sys.stderr)):
                os.dup2(file.fileno(), stream.fileno())
        os.write(writer, b"started")

    return _drive(spec, new_console(is_plain=True), leave_terminal)
