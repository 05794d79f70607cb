import csv
import itertools
from statistics import fmean, pstdev

import pytest

from nemo_tune.errors import InputError, StudyError
from nemo_tune.reports.comparison import compare, require_several

COMMAND = {"command": ["true"]}
LLAMA = {"recipe": "llama3_8b"}


@pytest.fixture
def timed(study_of, trial):
    """Makes a study whose winner had these windows of steps."""

    def make(*windows, settings=None, workload=COMMAND, **study):
        records = [
            trial(fmean(times), settings, step_times=dict(enumerate(times, 80)), **figures)
            for times in windows
            for figures in [{"spread_s": pstdev(times), "steps_counted": len(times)}]
        ]
        return study_of(*records, workload=workload, **study)

    return make


def verdict(first, other, **options):
    return compare([first, other], **options)[1].verdict


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([1.02] * 21, "same"),
        ([1.05] * 21, "slower"),
        ([0.95] * 21, "faster"),
        ([0.8, 1.3] * 10, "same"),  # 5% slower, within its noise
        ([1.0] * 20 + [9.0], "same"),  # one stall
        ([1.0, 1.0, 3.0] * 7, "slower"),  # stalls that keep coming
    ],
)
def test_a_change_must_exceed_the_tolerance_and_the_noise(timed, steps, expected):
    assert verdict(timed([1.0] * 21), timed(steps)) == expected


def test_the_noise_between_a_winners_runs_counts(timed):
    assert verdict(timed([0.9] * 21, [1.1] * 21), timed([1.08] * 21)) == "same"


def test_speed_is_tokens_a_second_and_for_each_gpu_if_the_first_study_says_so(timed):
    small = {"nodes": 1, "global_batch_size": 64}
    large = timed([1.25] * 21, settings={"nodes": 2, "global_batch_size": 128}, workload=LLAMA)
    for metric, change in (("step_time", 0.6), ("tokens_per_second_per_gpu", -0.2)):
        first = timed([1.0] * 21, settings=small, workload=LLAMA, metrics=[metric])
        assert compare([first, large])[1].change == pytest.approx(change)


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ({"workload": {"recipe": "llama3_70b"}}, "layers: 32 against 80"),
        ({"workload": LLAMA | {"seq_length": 512}}, "sequence length: 8192 against 512"),
        ({"workload": LLAMA | {"task": "lora"}}, "task: pretrain against lora"),
        ({"workload": LLAMA, "cluster": {"gpu": "cpu"}}, "from GPUs against from CPU"),
        ({}, "shape: known against unknown"),
    ],
)
def test_what_does_not_compare_is_refused_with_the_reason(timed, other, reason):
    with pytest.raises(InputError, match=reason):
        compare([timed([1.0], workload=LLAMA), timed([1.0], **other)])


def test_one_model_compares_across_frameworks(timed):
    bridge = timed([0.5], workload=LLAMA | {"framework": "bridge", "global_batch_size": 512})
    assert verdict(timed([1.0], workload=LLAMA | {"global_batch_size": 512}), bridge) == "faster"


def test_bad_input(timed):
    with pytest.raises(StudyError, match="has no winner"):
        compare([timed([1.0]), timed()])
    with pytest.raises(InputError, match="two studies"):
        require_several([timed([1.0])])
    with pytest.raises(InputError, match="Write 3% as"):
        compare([timed([1.0])] * 2, tolerance=3)


WINDOWS = [slice(first, first + 21) for first in (16, 37, 58, 79)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sets", "most_false", "least_caught"),
    [
        (WINDOWS[2:], 0.05, 0.9),
        ([slice(58, 100, 2), slice(59, 100, 2)], 0.05, 0.9),  # with no drift between them
        pytest.param(WINDOWS, 0.06, 0.87, marks=pytest.mark.exhaustive),  # with much drift
    ],
)
def test_on_measured_series(shared, timed, sets, most_false, least_caught):
    """An equal pair is two sets of 21 steps from one run, taken in either order."""
    with (shared / "series" / "step_times.csv").open() as file:
        runs = [[[float(t) for t in row[1:][s]] for s in sets] for row in [*csv.reader(file)][1:]]
    pairs = [pair for run in runs for pair in itertools.permutations(run, 2)]
    false, caught = (
        fmean(verdict(timed(a), timed([factor * t for t in b])) == "slower" for a, b in pairs)
        for factor in (1, 1.1)
    )
    print(f"Of {len(pairs)} pairs: {false:.1%} false, {caught:.1%} caught")
    assert false <= most_false and caught >= least_caught
