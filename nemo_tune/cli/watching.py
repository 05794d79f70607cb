"""`status` and `logs`, and the view of a running study."""

import json
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from nemo_tune.cli import DONE, SLOWER
from nemo_tune.cli.terminal import new_console, plain
from nemo_tune.errors import InputError, StudyError, Unavailable
from nemo_tune.frameworks import build_space
from nemo_tune.launch import LOG
from nemo_tune.launch.host import PIECE_BYTES, Host
from nemo_tune.outcomes import Outcome
from nemo_tune.reports.bill import priced
from nemo_tune.reports.comparison import Verdict
from nemo_tune.reports.comparison_view import print_paces
from nemo_tune.reports.figures import amount
from nemo_tune.reports.summary import print_summary, summary_data
from nemo_tune.run.lock import driver_file
from nemo_tune.run.masking import redacted
from nemo_tune.run.outlook import Outlook
from nemo_tune.run.progress import Progress, load_jobs, progress_of
from nemo_tune.run.trials import trial_folder
from nemo_tune.spec import Spec, read
from nemo_tune.spec.reading import read_for_results
from nemo_tune.storage import StoredStudy, read_study
from nemo_tune.storage.lease import is_live
from nemo_tune.tasks.chains import chain_paces
from nemo_tune.tasks.trial_launch import record_numbered

_FIGURES = ("gpu_hours", "planned_gpu_hours", "remaining_gpu_hours", "remaining_hours")
_ABANDONED = (
    "has no driver, and has not ended. "
    "`nemo-tune optimize` adopts its jobs and goes on, and `nemo-tune stop` cancels them."
)


def status(arguments: Namespace) -> int:
    spec, console = read_for_results(arguments.study, arguments.set), new_console()
    study = priced(read_study(spec), spec)
    progress, state, said = progress_of(spec, study, []), "ended", ""
    if (lease := study.state.lease) and is_live(lease):
        state, said = "running", f"is running, as process {lease['pid']} on {lease['host']}."
        progress = progress_of(spec, study, load_jobs(driver_file(spec, "progress")))
        with suppress(InputError):  # its file has been edited since, or its probe has not run
            whole = study.resumed(read(arguments.study, arguments.set))
            space = build_space(whole, description=study.state.description)
            progress = Outlook(space, study).added_to(progress)
    elif progress.jobs or not study.state.ending:
        state, said = "abandoned", _ABANDONED
    paces = []
    try:
        paces = chain_paces(spec, study)
    except Unavailable as error:
        print(plain(f"The long runs' logs were not read: {error}."), file=sys.stderr)
    if arguments.json:
        now = {name: getattr(progress, name) for name in _FIGURES}
        now |= {"jobs": list(map(vars, progress.jobs)), "long_runs": [p.data() for p in paces]}
        print(json.dumps({"state": state} | summary_data(study) | now))
    else:
        if said:
            console.print(plain(f"{spec.name} {said}"))
            console.print(progress_view(progress), soft_wrap=False)
        else:
            print_summary(study, console)
        print_paces(paces, console)
    return SLOWER if any(pace.verdict == Verdict.SLOWER for pace in paces) else DONE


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
    lines = Text("\n".join(map(plain, _standing(progress))))
    return Group(table, lines) if progress.jobs else Group(lines)


def _standing(progress: Progress) -> Iterator[str]:
    budget = f" of {progress.budget_gpu_hours:g}" if progress.budget_gpu_hours else ""
    counts = ", ".join(f"{count} {outcome}" for outcome, count in progress.outcomes.items())
    unit = "CPU-process-hours" if progress.is_cpu else "GPU-hours"
    planned = f" (plan: {amount(progress.planned_gpu_hours)})" if progress.planned_gpu_hours else ""
    yield f"Best so far: {progress.best or 'none is timed yet'}"
    yield f"Spent: {progress.gpu_hours:.3g}{budget} {unit}{planned}."
    if progress.remaining_gpu_hours is not None and progress.remaining_hours is not None:
        gpu_hours, hours = amount(progress.remaining_gpu_hours), amount(progress.remaining_hours)
        yield f"Likely left: {gpu_hours} {unit}, and {hours} hours without the waits in the queue."
    yield f"Trials ended: {counts or 'none'}."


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
