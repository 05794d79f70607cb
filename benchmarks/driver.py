"""What the driver itself costs on the Slurm sandbox. Prints the table of docs/evidence.md."""

import io
import multiprocessing
import os
import resource
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any
from unittest import mock

import psutil

from nemo_tune import cli
from nemo_tune.launch import Site
from nemo_tune.launch.slurm.launcher import SlurmLauncher
from nemo_tune.run.monitor import Monitor
from tests.servers import CannotStart, slurm_sandbox
from tests.studies import SLURM, Study

_TRIALS, _PARALLEL = 200, 16
_LOG_BYTES = 2**30
_QUEUE_WAIT_S, _QUEUED_TRIALS = 10, 5
_ONE_GPU = SLURM | {"gpus_per_node": 1, "poll": 1}
_STEP = "global_step: {} | train_step_timing in s: 1.5"

Rows = dict[str, str]


def many_trials(folder: Path) -> Rows:
    study = Study(
        folder,
        trainer={"pace": 0.05},
        space={"tp": 1, "env.TRIAL": list(range(_TRIALS))},
        cluster=_ONE_GPU,
        search={"parallel": _PARALLEL, "early_stop": True},
    )
    memory_mb: list[float] = []
    with _spy(Monitor, "look") as polls, _spy(SlurmLauncher, "queue") as queries:
        began = os.times()
        stored = study.run(on_update=lambda _: memory_mb.append(_memory_mb()))
        ended = os.times()
    assert stored.outcomes == {"ok": _TRIALS}, stored.outcomes
    cpu_s = sum(ended[:4]) - sum(began[:4])
    return {
        "CPU time a trial, with the commands that it runs": f"{cpu_s / _TRIALS:.2f} s",
        "Wall time a trial": f"{(ended.elapsed - began.elapsed) / _TRIALS:.2f} s",
        "Status queries a poll": f"{len(queries) / len(polls):.2f}",
        f"Memory after 20, 100 and {_TRIALS} trials": ", ".join(
            f"{memory_mb[count - 1]:.0f} MB" for count in (20, 100, _TRIALS)
        ),
    }


def long_log(folder: Path) -> Rows:
    chatter = f"yes 'node1:42 [0] NCCL INFO Channel 00/0 : 0[0] -> 1[1]' | head -c {_LOG_BYTES}"
    steps = f'echo; for step in $(seq 0 100); do echo "{_STEP.format("$step")}"; done'
    study = Study(folder, workload={"command": ["bash", "-c", f"{chatter}; {steps}"]})
    study.edit(cluster=_ONE_GPU)
    with (
        _spy(Site, "read_log", keep=len) as pieces,
        _spy(Monitor, "look", keep=lambda _: _peak_mb()) as peaks_mb,
        redirect_stdout(io.StringIO()),
    ):
        cli.main(["optimize", str(study.file)])
    (record,) = study.records()
    assert record.step_time_s == 1.5 and record.log
    return {
        "Peak memory while following a 1 GB log": f"{peaks_mb[-1]} MB",
        "Peak memory once the report is written too": f"{_peak_mb()} MB",
        "Bytes read ÷ bytes in that log": f"{sum(pieces) / os.path.getsize(record.log):.3f}",
    }


def slow_queue(folder: Path) -> Rows:
    rows = {}
    for name, hold in (("separate jobs", False), ("one held allocation", True)):
        (own := folder / str(hold)).mkdir()
        study = Study(
            own,
            space={"tp": 1, "env.TRIAL": list(range(_QUEUED_TRIALS))},
            cluster=_ONE_GPU | {"hold": hold, "sbatch": {"begin": f"now+{_QUEUE_WAIT_S}"}},
        )
        began = time.monotonic()
        assert study.run().outcomes == {"ok": _QUEUED_TRIALS}
        title = f"{_QUEUED_TRIALS} trials behind a {_QUEUE_WAIT_S} s queue, as {name}"
        rows[title] = f"{time.monotonic() - began:.0f} s"
    return rows


def main() -> None:
    print("| Figure | Measured |\n|---|---|")
    try:
        with slurm_sandbox() as slurm:
            os.environ.update(slurm.variables())
            for part in (many_trials, long_log, slow_queue):
                for title, figure in _in_new_process(part).items():
                    print(f"| {title} | {figure} |", flush=True)
    except CannotStart as error:
        sys.exit(str(error))


def _in_new_process(part: Callable[[Path], Rows]) -> Rows:
    """So that each part's memory is its own."""
    spawning = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, spawning) as pool:
        return pool.submit(part, Path(folder)).result()


@contextmanager
def _spy(owner: type, name: str, keep: Callable[[Any], int] = bool) -> Iterator[list[int]]:
    """A number for each call of a method, made from what it returned."""
    method, kept = getattr(owner, name), []

    def spying(*arguments: Any) -> Any:
        kept.append(keep(returned := method(*arguments)))
        return returned

    with mock.patch.object(owner, name, spying):
        yield kept


def _peak_mb() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


def _memory_mb() -> float:
    return float(psutil.Process().memory_info().rss / 2**20)


if __name__ == "__main__":
    main()
