"""`optimize` and `stop`"""

import functools
import os
import shlex
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console

from nemo_tune.cli import DONE, INTERRUPTED, NO_RESULT
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.cli.watching import live_view
from nemo_tune.errors import InputError, StudyError, Unavailable
from nemo_tune.reports.cautions import awaits_proof
from nemo_tune.reports.printer import Printer
from nemo_tune.reports.suite import Turn, suite_table
from nemo_tune.reports.summary import print_summary
from nemo_tune.run import Interrupted, run_study, stop_study
from nemo_tune.run.lock import driver_file
from nemo_tune.run.study import STOPPED
from nemo_tune.run.suite import refuse_if_other_runs, taking_turn
from nemo_tune.spec import Spec, read
from nemo_tune.spec.reading import locate
from nemo_tune.spec.secrets import secrets_in
from nemo_tune.storage import StoredStudy
from nemo_tune.tasks.plan import dry_run, dry_run_notes, known_space

Specs = dict[Path, Spec | InputError]  # each study file, read or refused


def optimize(arguments: Namespace) -> int:
    files, changes = arguments.studies, arguments.set
    if arguments.dry_run:
        for file in files:
            _dry_run(read(file, changes))
        return DONE
    specs = _read_all(files, changes)
    if arguments.detach:
        return _detach(specs, changes)
    return _drive_all(specs, changes, new_console())


def stop(arguments: Namespace) -> int:
    spec, console = locate(arguments.study, arguments.set), new_console()
    refuse_if_other_runs(spec)
    with showing_events(console):
        _conclude(spec, stop_study(spec), console)
    return DONE


def _dry_run(spec: Spec) -> None:
    written = dry_run(spec)
    for folder, candidate in written:
        print(plain(f"{folder}: {candidate.settings}"))
    print(f"Wrote the scripts of {len(written)} jobs. Nothing was submitted or stored.")
    print(*dry_run_notes(spec), sep="\n")


def _read_all(files: Sequence[Path], changes: Sequence[str]) -> Specs:
    """A wrong file is told of now, and not hours later when its turn comes."""
    specs: Specs = {}
    for file in files:
        try:
            specs[file] = spec = read(file, changes)
            if files[1:]:
                with suppress(Unavailable, OSError):  # these may pass before its turn
                    known_space(spec)  # checks the recipe and the knobs
        except InputError as error:
            specs[file] = error
    errors = "\n".join(str(spec) for spec in specs.values() if isinstance(spec, InputError))
    if not any(isinstance(spec, Spec) for spec in specs.values()):
        raise InputError(errors)
    if errors:
        print(plain(errors), file=sys.stderr)
    return specs


def _drive_all(
    specs: Specs,
    changes: Sequence[str],
    console: Console,
    on_start: Callable[[], object] | None = None,
) -> int:
    """In order, and past a study that fails. Ctrl-C or `nemo-tune stop` ends them all."""
    turns = {
        file: Turn(spec.name) if isinstance(spec, Spec) else Turn(str(file), problem=str(spec))
        for file, spec in specs.items()
    }
    is_suite, is_interrupted = len(specs) > 1, False
    suite = [spec for spec in specs.values() if isinstance(spec, Spec)]
    for number, (file, spec) in enumerate(specs.items(), 1):
        if not isinstance(spec, Spec):
            continue
        if is_suite:
            console.print(plain(f"\nStudy {number} of {len(specs)}: {spec.name}"), style="bold")
        try:
            with (
                taking_turn(spec, file, suite),
                showing_events(console),
                live_view(console) as show,
            ):
                study = run_study(spec, on_start=on_start, on_progress=show)
        except Interrupted as interrupted:
            study, is_interrupted = interrupted.study, True
        except (InputError, StudyError, Unavailable, OSError) as error:
            if not is_suite:
                raise
            console.print(plain(str(error)), style="red")
            turns[file] = Turn(spec.name, problem=str(error))
            continue
        _conclude(spec, study, console)
        console.print(plain(_next_command(spec, study, _study_words(str(file), changes))))
        turns[file] = Turn(spec.name, study)
        if is_interrupted or study.state.ending == STOPPED:
            break
    if is_suite:
        Printer(console).table(suite_table(list(turns.values())))
    has_all_won = all(turn.study and turn.study.winner for turn in turns.values())
    return INTERRUPTED if is_interrupted else DONE if has_all_won else NO_RESULT


def _conclude(spec: Spec, study: StoredStudy, console: Console) -> None:
    from nemo_tune.reports.page import write_report

    console.print()
    print_summary(study, console)
    try:
        write_report(study, path := spec.output_folder / "report.html")
        console.print(plain(f"Report: {path}"))
    except (OSError, StudyError) as error:
        fix = "Mend that, and run `nemo-tune report`."
        console.print(plain(f"The report was not written: {error} {fix}"), style="yellow")


def _next_command(spec: Spec, study: StoredStudy, words: str) -> str:
    if study.state.ending == STOPPED:
        return f"Next, to go on: nemo-tune optimize {words}"
    if not study.winner:
        return f"Next, to see what is wrong: nemo-tune check {words}"
    if awaits_proof(study, study.winner):
        return f"Next: nemo-tune verify {words}"
    format = "script" if spec.workload.script else "recipe"
    if spec.workload.command or spec.cluster.table:
        format = "overrides"
    return f"Next: nemo-tune export {words} --format {format}"


def _study_words(file: str, changes: Sequence[str]) -> str:
    """How another command names the same study. What may hold a secret is left out."""
    shown = (c for c in changes if not c.startswith(("storage", "cluster.env")))
    return shlex.join([file, *(f"--set={c}" for c in shown if not secrets_in([c]))])


def _detach(specs: Specs, changes: Sequence[str]) -> int:
    """The child keeps the terminal until a study's checks have passed, so errors still show."""
    reader, writer = os.pipe()
    file, first = next((file, spec) for file, spec in specs.items() if isinstance(spec, Spec))
    log = driver_file(first, "log")
    if child := os.fork():
        os.close(writer)
        if not os.read(reader, 1):
            return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        study = _study_words(str(file) if len(specs) == 1 else "STUDY", changes)
        what = "study" if len(specs) == 1 else "suite"
        print(plain(f"The {what} runs in the background as process {child}, and writes to {log}"))
        print(
            plain(
                f"See it with `nemo-tune status {study}`, and end it with `nemo-tune stop {study}`."
            )
        )
        return DONE

    @functools.cache  # only the first study that starts does it
    def leave_terminal() -> None:
        os.setsid()
        log.parent.mkdir(parents=True, exist_ok=True)
        with log.open("a") as output, open(os.devnull) as nothing:
            for file, stream in ((nothing, sys.stdin), (output, sys.stdout), (output, sys.stderr)):
                os.dup2(file.fileno(), stream.fileno())
        os.write(writer, b"started")

    return _drive_all(specs, changes, new_console(is_plain=True), leave_terminal)
