"""The stop rule, on made-up series whose window is known."""

import random

import pytest

from benchmarks.search.series import stopped_share
from nemo_tune.frameworks import build_space
from nemo_tune.search import Observation, screened_step_time_s, search_for
from nemo_tune.spec import read


def jittery(step):
    return random.Random(step).lognormvariate(0, 0.04)


SHAPES = {
    "steady": lambda step: 1,
    "slow first steps": lambda step: [60, 17, 3, 2, 1.5][step] if step < 5 else 1,
    "fading warm-up": lambda step: 1 + 2 * 0.6**step,
    "spikes": lambda step: 4 if step in (3, 5, 12, 50) else 1,
    "a burst of spikes": lambda step: 3 if 20 <= step < 35 else 1,
    "jitter": jittery,
    "slowing down": lambda step: 1 + 0.0005 * step,
    "speeding up": lambda step: 1.05 - 0.0005 * step,
    "speeding up fast": lambda step: 1.4 - 0.004 * step,
}


def is_stopped(shape, over_best, by_step):
    series = {step: SHAPES[shape](step) for step in range(100)}
    return stopped_share({shape: series}, over_best, by_step) == 1


@pytest.mark.parametrize("shape", SHAPES)
def test_a_job_that_will_be_a_little_faster_is_never_stopped(shape):
    assert not is_stopped(shape, 0.98, by_step=99)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_job_a_fifth_slower_is_stopped_by_step_15(shape):
    assert is_stopped(shape, 1.2, by_step=15)


def test_no_job_is_stopped_before_warm_up_can_be_over():
    assert not is_stopped("steady", 10, by_step=4)
    assert is_stopped("steady", 10, by_step=5)


@pytest.mark.parametrize("shape", ["steady", "slow first steps", "spikes", "jitter"])
def test_a_screen_sees_through(shape):
    first_steps = {step: SHAPES[shape](step) for step in range(10)}
    assert screened_step_time_s(first_steps) == pytest.approx(1, rel=0.04)


def test_one_step_is_no_screen():
    assert screened_step_time_s({0: 30}) is None


class Race:
    """A running job against a leader that has finished at 1 s a step."""

    def __init__(self):
        study = {"name": "test", "workload": {"command": ["train"]}, "space": {"tp": [1, 2]}}
        spec = read(study, ["search.sampler=grid", "cluster.gpus_per_node=2"])
        space = build_space(spec)
        self.search = search_for(space)
        self.leader, self.candidate = space.valid

    def reason(self, times, leaders=(1.0,) * 101, earlier=()):
        best = Observation(self.leader, "ok", (1.0,), 1.0, dict(enumerate(leaders)))
        running = Observation(self.candidate, "running", step_times=dict(enumerate(times)))
        return self.search.reason_to_stop(running, [best, *earlier, running])


def test_the_reason_gives_the_figures():
    said = "By step 7 it took 1.5 s a step, 50% behind the best so far."
    assert Race().reason([1.5] * 8) == said


def test_a_job_may_begin_as_slowly_as_the_leader_did():
    assert Race().reason([1.5] * 20, leaders=[1.5] * 30 + [1.0] * 71) is None


def test_a_job_that_has_its_window_is_left_to_end():
    assert Race().reason([2.0] * 99)
    assert Race().reason([2.0] * 100) is None


def test_a_finalist_is_not_stopped_again():
    race = Race()
    screen = Observation(race.candidate, "stopped", step_times=dict.fromkeys(range(7), 0.9))
    assert race.reason([2.0] * 20, earlier=[screen]) is None


@pytest.mark.parametrize(
    ("times", "best_s", "stops"),
    [
        ([90, 30, 30], 20, True),
        ([90, 24, 24], 20, False),
        ([90, 40, 30], 20, False),
        ([9, 3, 3], 2, False),
    ],
    ids=["far behind", "near", "still warming up", "short steps"],
)
def test_long_steady_steps_far_behind_are_stopped_at_the_third(times, best_s, stops):
    race = Race()
    best = Observation(race.leader, "ok", (best_s,), best_s, dict.fromkeys(range(101), best_s))
    running = Observation(race.candidate, "running", step_times=dict(enumerate(times)))
    assert bool(race.search.reason_to_stop(running, [best, running])) == stops
