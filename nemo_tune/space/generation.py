"""List the valid candidates of some choices, at a cost that follows their number.

The knobs are counted through like the digits of an odometer. When a rule refuses a point, and
reads only its first few knobs, all the points that begin the same way are skipped.
"""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.choices import Choices
from nemo_tune.space.rule import Rule
from nemo_tune.space.scenario import Scenario
from nemo_tune.space.settings import Settings
from nemo_tune.space.stages import STAGE_KNOBS

MAX_CANDIDATES = 500_000
# The order in which knobs are chosen. Paths that change the model come before, and others after.
ORDER = (
    *("switches", "nodes", "global_batch_size", "tp", "pp", "cp", "micro_batch_size"),
    *("pipeline_layout", *STAGE_KNOBS, "vp", "ep", "etp"),
    *("fsdp", "distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather"),
    *("sequence_parallel", "precision", "fp8_recipe", "bf16_end_layers"),
    *("offload_layers", "cuda_graph_scope", "cuda_graphs"),
    *("recompute", "recompute_layers", "recompute_modules"),
    *("tp_comm_overlap", "overlap_p2p_comm", "defer_embedding_wgrad_compute"),
)
_EXAMPLES_OF_A_RULE = 50
_WHOLE_UP_TO = 5_000  # points. Up to here each is judged, and so counted under its first rule.
_SAMPLE = 2_000


class TooManyError(Exception):
    """The message says how many."""


@dataclass(frozen=True)
class Rejection:
    candidate: Candidate
    rule: str
    message: str


Judge = Callable[[Candidate, Sequence[Rule]], Rejection | None]


@dataclass
class Listing:
    valid: list[Candidate] = field(default_factory=list)
    rejected: Counter[str] = field(default_factory=Counter)
    examples: list[Rejection] = field(default_factory=list)

    def reject(self, rejection: Rejection, count: int = 1) -> None:
        if self.rejected[rejection.rule] < _EXAMPLES_OF_A_RULE:
            self.examples.append(rejection)
        self.rejected[rejection.rule] += count


def sift(candidates: Iterable[Candidate], rules: Sequence[Rule], judge: Judge) -> Listing:
    listing = Listing()
    for candidate in candidates:
        if rejection := judge(candidate, rules):
            listing.reject(rejection)
        else:
            listing.valid.append(candidate)
    listing.valid = list(dict.fromkeys(listing.valid))
    return listing


def generate(choices: Choices, scenario: Scenario, rules: Sequence[Rule], judge: Judge) -> Listing:
    """The valid candidates come in the order of the choices' product. Raises TooManyError."""
    grid = _Grid(choices, scenario)
    if grid.size <= _WHOLE_UP_TO:
        return sift(map(grid.candidate, range(grid.size)), rules, judge)
    if grid.size > MAX_CANDIDATES:
        _refuse_by_sample(grid, rules, judge)
    return _generate_skipping(grid, rules, judge)


class _Grid:
    """The choices' product, whose points are numbered as `itertools.product` gives them."""

    def __init__(self, choices: Choices, scenario: Scenario) -> None:
        self.choices, self.scenario = choices, scenario
        self.size = stride = math.prod(map(len, choices.values()))
        self.strides: dict[str, int] = {}
        for knob, values in choices.items():
            self.strides[knob] = stride = stride // len(values)

    def digit(self, point: int, knob: str) -> int:
        return point // self.strides[knob] % len(self.choices[knob])

    def candidate(self, point: int) -> Candidate:
        values = {k: v[point // self.strides[k] % len(v)] for k, v in self.choices.items()}
        return candidate_of(Settings(values), self.scenario)

    def repeats(self, point: int, candidate: Candidate) -> list[str]:
        """The knobs that do nothing here and are past their first value."""
        if len(candidate.settings) == len(self.choices):
            return []
        return [k for k in self.choices if k not in candidate.settings and self.digit(point, k)]

    def place(self, knob: str | None) -> int:
        if knob in self.scenario.paths.meaningful:
            return -1
        return ORDER.index(knob) if knob in ORDER else len(ORDER)


def _refuse_by_sample(grid: _Grid, rules: Sequence[Rule], judge: Judge) -> None:
    """Listing half a million takes a minute, which a space far over the limit is spared."""
    chance, hits = random.Random(0), 0
    for point in (chance.randrange(grid.size) for _ in range(_SAMPLE)):
        candidate = grid.candidate(point)
        hits += not grid.repeats(point, candidate) and not judge(candidate, rules)
    count = grid.size * hits // _SAMPLE
    if hits >= 10 and count > 2 * MAX_CANDIDATES:
        raise TooManyError(f"about {round(count, 2 - len(str(count))):,} valid candidates, more")


def _generate_skipping(grid: _Grid, rules: Sequence[Rule], judge: Judge) -> Listing:
    knobs = sorted((k for k, values in grid.choices.items() if len(values) > 1), key=grid.place)
    sizes = [len(grid.choices[knob]) for knob in knobs]
    # How many of the first knobs settle each rule's verdict. The widest skip is tried first.
    depths = {r.name: sum(grid.place(k) <= grid.place(r.upto) for k in knobs) for r in rules}
    rules = sorted(rules, key=lambda rule: depths[rule.name])
    listing, point = Listing(), 0
    first_points: dict[Candidate, tuple[int, Candidate]] = {}
    for _ in range(4 * MAX_CANDIDATES):
        candidate, depth = grid.candidate(point), len(knobs)
        if rejection := judge(candidate, rules):
            depth = depths.get(rejection.rule, depth)
            listing.reject(rejection, _points_left(grid, point, knobs[depth:]))
        elif candidate not in first_points or point < first_points[candidate][0]:
            first_points[candidate] = point, candidate
            if len(first_points) > MAX_CANDIDATES:
                raise TooManyError("more valid candidates")
        # Turn the odometer at that depth, with the later digits back at their first value.
        for place in reversed(range(len(knobs))):
            digit, stride = grid.digit(point, knobs[place]), grid.strides[knobs[place]]
            if place < depth and digit + 1 < sizes[place]:
                point += stride
                break
            point -= digit * stride
        else:
            listing.valid = [candidate for _, candidate in sorted(first_points.values())]
            return listing
    raise TooManyError(f"{grid.size:,} combinations, and more to judge")


def _points_left(grid: _Grid, point: int, knobs: Sequence[str]) -> int:
    """How many values these knobs have yet to take together, the present one included."""
    total, passed = 1, 0
    for knob in knobs:
        total *= len(grid.choices[knob])
        passed = passed * len(grid.choices[knob]) + grid.digit(point, knob)
    return total - passed
