"""A run's loss curve, and the rule that says whether two are the same training."""

import math
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nemo_tune.measure.dialects import step_in

# Losses are compared as means of this many steps, since dropout and rounding move single ones.
SPAN = 10
# The share by which such means may differ. It parts the pairs of benchmarks/verify.
LIMIT = 0.02
# A share of a loss near zero is only rounding, so one below this counts as this, in nats.
_LEAST_LOSS = 1.0
_MOST_JUMP = 5 * LIMIT  # from one step to the next, against the reference. Single steps are noisy
_RATE_TOLERANCE = 0.01  # NeMo prints four digits
_VALIDATION = re.compile(r"validation loss at iteration .*?value: (\S+)")


@dataclass
class Curve:
    """By the number of steps done, so that all frameworks count from 1."""

    losses: dict[int, float] = field(default_factory=dict)
    learning_rates: dict[int, float] = field(default_factory=dict)
    step_times: dict[int, float] = field(default_factory=dict)
    is_finite: bool = True  # at its last step. FP16 skips some of the first
    validation_loss: float | None = None  # the last

    @property
    def first_step(self) -> int:
        return min(self.step_times, default=0)

    @property
    def last_step(self) -> int:
        return max(self.step_times, default=0)

    @property
    def step_time_s(self) -> float | None:
        """The median of the second half, which is past the warm-up and most of a ramp-up."""
        times = list(self.step_times.values())
        return statistics.median(times[len(times) // 2 :]) if times else None


def curve_of(lines: Iterable[str]) -> Curve:
    curve = Curve()
    for line in lines:
        if step := step_in(line):
            curve.step_times[step.steps_run], curve.is_finite = step.time_s, step.is_finite
            if step.loss is not None:
                curve.losses[step.steps_run] = step.loss
            if step.learning_rate is not None:
                curve.learning_rates[step.steps_run] = step.learning_rate
        elif validation := _VALIDATION.search(line):
            curve.validation_loss = _number(validation[1])
    return curve


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan


class Gap(NamedTuple):
    share: float  # of the reference's loss; above zero where the other's is higher
    first_step: int
    last_step: int


def widest_gap(reference: Curve, other: Curve) -> Gap | None:
    """Between the mean losses of any SPAN steps in a row. None if they share no step."""
    steps = sorted(reference.losses.keys() & other.losses.keys())
    if not steps:
        return None
    spans = (steps[start : start + SPAN] for start in range(max(1, len(steps) - SPAN + 1)))
    return max((_gap(reference, other, span) for span in spans), key=lambda gap: abs(gap.share))


def _gap(reference: Curve, other: Curve, steps: Sequence[int]) -> Gap:
    own, others = (statistics.fmean(c.losses[step] for step in steps) for c in (reference, other))
    return Gap((others - own) / max(own, _LEAST_LOSS), steps[0], steps[-1])


def _other_rate(reference: Curve, other: Curve) -> str | None:
    """Early in a long warm-up, no loss shows another learning rate."""
    own, others = reference.learning_rates, other.learning_rates
    for step in sorted(own.keys() & others.keys()):
        if not math.isclose(own[step], others[step], rel_tol=_RATE_TOLERANCE):
            return f"its learning rate at step {step} is {others[step]:.3g}, not {own[step]:.3g}"
    return None


def departure(reference: Curve, other: Curve) -> str | None:
    """How the other is another training, as a clause. None if it is the same."""
    if not other.is_finite:
        return f"its loss is not finite at step {other.last_step}"
    gap = widest_gap(reference, other)
    if gap and abs(gap.share) > LIMIT:
        side = "above" if gap.share > 0 else "below"
        steps = f"steps {gap.first_step} to {gap.last_step}"
        return f"its loss is {abs(gap.share):.1%} {side} the workload's over {steps}"
    return _other_rate(reference, other)


def break_in_resuming(reference: Curve, saved: Curve, resumed: Curve) -> str | None:
    """How a resumed run is not the one that saved, as a clause. None if it goes on from there."""
    last, first = saved.last_step, resumed.first_step
    if first != last + 1:
        return f"it goes on at step {first}, and not at {last + 1}"
    if not resumed.is_finite:
        return f"its loss is not finite at step {resumed.last_step}"
    if last in saved.losses and first in resumed.losses and {last, first} <= {*reference.losses}:
        jump = _gap(reference, resumed, [first]).share - _gap(reference, saved, [last]).share
        if abs(jump) > _MOST_JUMP:
            return f"its loss jumps by {abs(jump):.0%} at step {first}"
    return _other_rate(reference, resumed)
