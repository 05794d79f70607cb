"""`measure`"""

import json
from argparse import Namespace
from pathlib import Path

from nemo_tune.cli import DONE, NO_RESULT
from nemo_tune.cli.terminal import plain
from nemo_tune.errors import InputError
from nemo_tune.measure import Log
from nemo_tune.measure import measure as measure_log
from nemo_tune.outcomes import Outcome
from nemo_tune.spec.text import log_pieces
from nemo_tune.spec.values import parse_window


def measure(arguments: Namespace) -> int:
    first, last = window = steps_flag(arguments.steps)
    log = _read(arguments.log, window)
    found = measure_log(log)
    reason = (
        f"{arguments.log}: {found.fault}" if found.fault else f"measured over {found.count} steps"
    )
    if found.outcome == Outcome.INCOMPLETE and log.run and (other := log.run.nearest_window()):
        reason += f". Try --steps {other[0]}-{other[1]}"
    if arguments.json:
        figures = {
            "step_time_s": found.step_time_s,
            "count": found.count,
            "peak_memory_gb": log.peak_memory_gb,
        }
        print(json.dumps({"outcome": found.outcome, **figures, "reason": reason}))
    elif found.fault:
        print(plain(f"{found.outcome}: {reason}"))
    else:
        peak = f", peak memory {log.peak_memory_gb:.1f} GB" if log.peak_memory_gb else ""
        steps = f"{found.count} steps in {first}–{last}"
        print(f"{found.step_time_s:.6g} s a step, the mean of {steps}{peak}")
    return NO_RESULT if found.fault else DONE


def steps_flag(text: str) -> tuple[int, int]:
    try:
        return parse_window(text)
    except ValueError as error:
        raise InputError(f"--steps: {error}") from None


def _read(path: Path, window: tuple[int, int]) -> Log:
    log = Log(window)
    try:
        for text in log_pieces(path):
            log.feed(text.encode())
    except ValueError as error:
        raise InputError(f"{path}: {error}") from None
    log.close()
    return log
