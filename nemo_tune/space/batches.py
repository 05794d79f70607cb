"""Say which global batch would open more layouts, where the study's leaves few."""

import itertools
from collections.abc import Callable

from nemo_tune.space.candidate import Candidate
from nemo_tune.space.choices import Choices
from nemo_tune.space.settings import Settings

_SIZES = ("tp", "pp", "cp")
_WORTHWHILE = 1.5  # times as many layouts


def batch_advice(
    choices: Choices, usual: Candidate, runs: Callable[[Settings], object]
) -> list[str]:
    """`usual` has the study's GPUs and batch, and `runs` says whether settings are valid."""
    swept = {knob for knob, values in choices.items() if len(values) > 1}
    batch, gpus = usual.global_batch_size, usual.gpus
    if not batch or batch % gpus == 0:
        return []
    if swept.isdisjoint(_SIZES) or not swept.isdisjoint(("nodes", "global_batch_size")):
        return []
    now = _layouts(choices, runs, batch)
    # The nearest multiples of the GPUs' count, and of its half, quarter and eighth.
    steps = [gpus // part for part in (1, 2, 4, 8) if gpus % part == 0]
    counts = {
        other: _layouts(choices, runs, other)
        for other in {max(1, round(batch / step)) * step for step in steps}
    }
    enough = max(_WORTHWHILE * now, max(counts.values()) / _WORTHWHILE, now + 2)
    if not (better := [other for other, count in counts.items() if count >= enough]):
        return []
    best = min(better, key=lambda other: (abs(other - batch), other))
    return [
        f"On {gpus} GPUs, a global batch of {batch} allows {now} of the layouts of tp, pp and cp. "
        f"workload.global_batch_size: {best} would allow {counts[best]}."
    ]


def _layouts(choices: Choices, runs: Callable[[Settings], object], batch: int) -> int:
    """With every other knob at its first value, which for `auto` asks the least."""
    first = {knob: values[0] for knob, values in choices.items()}
    sizes = {knob: choices[knob] for knob in _SIZES if knob in choices}
    points = (dict(zip(sizes, point, strict=True)) for point in itertools.product(*sizes.values()))
    return sum(bool(runs(Settings(first | p, global_batch_size=batch))) for p in points)
