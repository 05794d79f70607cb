"""`status` and `logs`, and the view of a running study."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from nemo_tune.cli import DONE
from nemo_tune.cli.terminal import new_console, plain
from nemo_tune.errors import StudyError
from nemo_tune.launch import LOG
from nemo_tune.launch.host import PIECE_BYTES, Host
from nemo_tune.outcomes import Outcome
from nemo_tune.report.bill import priced
from nemo_tune.report.summary import print_summary, summary_data
from nemo_tune.run.lock import driver_file
from nemo_tune.run.masking import redacted
from nemo_tune.run.progress import Progress, progress_of
from nemo_tune.run.trials import trial_folder
from nemo_tune.spec import Spec, read
from nemo_tune.storage import StoredStudy, read_study
from nemo_tune.storage.lease import is_live
from nemo_tune.tasks.trial_launch import record_numbered

_ABANDONED = (
    "has no driver, and has not ended. "
    "`nemo-tune optimize` adopts its jobs and goes on, and `nemo-tune stop` cancels them."
)


def status(arguments: Namespace) -> int:
    spec, console = read(arguments.study, arguments.set), new_console()
    study = priced(read_study(spec), spec)
    progress, state, said = progress_of(spec, study, {}), "ended", ""
    if (lease := study.state.lease) and is_live(lease):
        state, said = "running", f"is running, as process {lease['pid']} on {lease['host']}."
        progress = Progress.load(driver_file(spec, "progress")) or progress
    elif progress.jobs or not study.state.ending:
        state, said = "abandoned", _ABANDONED
    if arguments.json:
        now = {"jobs": list(map(vars, progress.jobs)), "gpu_hours": progress.gpu_hours}
        print(json.dumps({"state": state} | summary_data(study) | now))
    elif said:
        console.print(plain(f"{spec.name} {said}"))
        console.print(progress_view(progress), soft_wrap=False)
    else:
        print_summary(study, console)
    return DONE


@contextmanager
def live_view(console: Console) -> Iterator[Callable[[Progress], None] | None]:
    """Yields a function that redraws the view, or None where there is no terminal."""
    if not console.is_terminal:
        yield None
        return
    with Live(console=console, transient=True, auto_refresh=False, redirect_stdout=False) as live:
        yield lambda progress: live.update(progress_view(progress), refresh=True)


def progress_view(progress: Progress) -> Group:
    table = Table("trial", "job", "state", "step", "s a step", box=None, pad_edge=False)
    table.add_column("settings", overflow="fold")
    for job in progress.jobs:
        step, step_time = (
            ("", "") if job.step_time_s is None else (job.step, f"{job.step_time_s:.3g}")
        )
        cells = (job.trial, job.job_id or "", job.state, step, step_time, job.settings)
        table.add_row(*(Text(plain(str(cell))) for cell in cells))
    budget = f" of {progress.budget_gpu_hours:g}" if progress.budget_gpu_hours else ""
    counts = ", ".join(f"{count} {outcome}" for outcome, count in progress.outcomes.items())
    unit = "CPU-process-hours" if progress.is_cpu else "GPU-hours"
    lines = Text(
        plain(f"Best so far: {progress.best or 'none is measured over the whole window yet'}")
        + f"\nSpent: {progress.gpu_hours:.3g}{budget} {unit}. Trials ended: {counts or 'none'}."
    )
    return Group(table, lines) if progress.jobs else Group(lines)


def logs(arguments: Namespace) -> int:
    spec = read(arguments.study, arguments.set)
    study = read_study(spec)
    launched = [record.number for record in study.records if record.is_launched]
    if arguments.trial is None and not launched:
        raise StudyError("The study has launched no trial yet. See `nemo-tune status`.")
    record = record_numbered(study, launched[-1] if arguments.trial is None else arguments.trial)
    if not record.is_launched:
        raise StudyError(f"Trial {record.number} launched nothing: {record.reason}.")
    path = spec.output_folder / trial_folder(study, record) / LOG
    if not path.exists() and not arguments.follow:
        raise StudyError(
            f"Trial {record.number} has no log at {path}. It may not have started yet."
        )
    offset = 0
    while True:
        is_last_look = not arguments.follow or _has_ended(study, record.number, path)
        offset = _print_lines(spec, path, offset, is_last_look)
        if is_last_look:
            return DONE
        time.sleep(1)
        study = read_study(spec)


def _has_ended(study: StoredStudy, number: int, log: Path) -> bool:
    return study.records[number].outcome != Outcome.RUNNING or log.with_name("ended").exists()


def _print_lines(spec: Spec, path: Path, offset: int, to_the_end: bool) -> int:
    """Whole lines only, so that a secret is never printed in halves. Returns the next offset."""
    while data := Host().read(str(path), offset):
        whole = data[: max(data.rfind(b"\n"), data.rfind(b"\r")) + 1]
        if not (whole or to_the_end or len(data) == PIECE_BYTES):
            break
        sys.stdout.write(
            redacted((whole or data).decode(errors="replace"), spec.cluster.secret_env())
        )
        offset += len(whole or data)
    sys.stdout.flush()
    return offset
