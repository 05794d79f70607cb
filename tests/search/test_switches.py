"""Flipping the leader's switches, in the default space, with made-up step times."""

from collections import Counter

import pytest

from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.outcomes import Outcome
from nemo_tune.search import Ended, Experience, Observation, search_for
from nemo_tune.search.past import PastStudy, past_jobs
from nemo_tune.spec import read


@pytest.fixture(scope="module")
def space():
    cluster = {"executor": "slurm", "nodes": 2, "gpu": "h100"}
    lists = {"tp": [2, 4], "pp": [1, 2], "cp": 1, "switches": "nvidia"}
    return build_space(
        read({"workload": {"recipe": "llama3_8b"}, "cluster": cluster, "space": lists})
    )


def flipped(candidate, space):
    return frozenset(candidate.settings.keys() - space.choices.keys())


def search(space, factors, past=()):
    """Each flipped knob multiplies the step time by its factor. With 0 the job crashes."""
    sources = tuple(PastStudy("1", "past", "", "nemo", "h100", 80, past_jobs(h)) for h in past)
    searching, history = search_for(space, experience=Experience(sources)), []
    while not isinstance(candidate := searching.propose(history), Ended):
        time_s = estimate(candidate).step_time_s
        for knob in flipped(candidate, space):
            time_s *= factors.get(knob, 1.03)
        steps = dict.fromkeys(range(101), time_s)
        job = Observation(candidate, Outcome.OK, (time_s,), time_s, steps)
        history.append(job if time_s else Observation(candidate, Outcome.FAILED))
    return history


@pytest.fixture(scope="module")
def knobs(space):
    """Those that the search flips."""
    return sorted({knob for job in search(space, {}) for knob in flipped(job.candidate, space)})


def test_layouts_come_first_and_a_flip_that_does_not_pay_is_tried_alone_once(space, knobs):
    flips = [flipped(job.candidate, space) for job in search(space, {})]
    assert len(knobs) >= 2 and not flips[0] and flips[-1]
    assert sum(len(flip) > 1 for flip in flips) == 1


def test_switches_that_do_nothing_share_one_job(space, knobs):
    flips = [flipped(job.candidate, space) for job in search(space, dict.fromkeys(knobs, 1.002))]
    assert [len(flip) > 1 for flip in flips if flip] == [True]


def test_two_flips_that_pay_are_both_in_the_winner(space, knobs):
    history = search(space, dict.fromkeys(knobs[:2], 0.8))
    winner = min(history, key=lambda job: job.step_time_s).candidate
    assert flipped(winner, space) == set(knobs[:2]) and space.holds(winner)


def test_a_flip_that_crashed_is_not_tried_on_the_next_leader(space, knobs):
    history = search(space, dict.fromkeys(knobs, 0.9) | {knobs[0]: 0})
    assert Counter(job.outcome for job in history)[Outcome.FAILED] == 2  # together, then alone


def test_the_past_tells_which_flips_are_worth_a_job(space, knobs):
    factors = dict.fromkeys(knobs, 1.1) | {knobs[0]: 0.8}
    first = search(space, factors)
    second = search(space, factors, past=[first])
    assert {flipped(job.candidate, space) for job in second} == {frozenset(), frozenset(knobs[:1])}
    assert len(second) < len(first)
