"""Say which global batch would open more layouts, where the study's leaves few."""

import itertools
from typing import TYPE_CHECKING

from nemo_tune.space.settings import Settings

if TYPE_CHECKING:
    from nemo_tune.space.listing import ListedSpace

_SIZES = ("tp", "pp", "cp")
_WORTHWHILE = 1.5  # times as many layouts


def batch_advice(space: "ListedSpace") -> list[str]:
    fixed = space.fixed_settings()
    swept = {knob for knob, values in space.choices.items() if len(values) > 1}
    whole = space.candidate(Settings(fixed))
    batch, gpus = whole.global_batch_size, whole.gpus
    if not batch or batch % gpus == 0 or space.rows is not None:
        return []
    if swept.isdisjoint(_SIZES) or not swept.isdisjoint(("nodes", "global_batch_size")):
        return []
    now = _layouts(space, batch)
    # The nearest multiples of the GPUs' count, and of its half, quarter and eighth.
    steps = [gpus // part for part in (1, 2, 4, 8) if gpus % part == 0]
    counts = {
        other: _layouts(space, other)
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


def _layouts(space: "ListedSpace", batch: int) -> int:
    """With every other knob at its first value, which for `auto` asks the least."""
    first = {knob: values[0] for knob, values in space.choices.items()}
    sizes = {knob: space.choices[knob] for knob in _SIZES if knob in space.choices}
    points = (dict(zip(sizes, point, strict=True)) for point in itertools.product(*sizes.values()))
    return sum(bool(space.runnable(Settings(first | p, global_batch_size=batch))) for p in points)
