"""The parts of the search, each with the changes that take it out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from math import inf
from unittest import mock

from nemo_tune.search import Search

PARTS: dict[str, dict[str, object]] = {
    "Nothing": {},
    "Setting jobs aside": {"guided.GuidedSearch._reason_to_wait": lambda *_: None},
    "Longer screens for jumpy steps": {"steps._LONGEST_SCREEN": 0},
    "A second job for a screen that is behind": {"guided.FARTHEST": 0},
    "Weighing that screen against the other jobs": {
        "guided.GuidedSearch._may_cost_less": Search._may_cost_less
    },
    "Trusting a screen half as much": {"forecast._WIDENING": 1},
    "The skew of the errors": {"priors.time_skew": lambda _: 0.0},
    "Moving the estimates' level": {"belief._level_shift": lambda *_: 0.0},
    "Learning how erratic the cluster is": {"belief._SCATTERS": {1: 1}},
    "Learning how good the estimates are": {"belief._SCALES": {1: 1}},
    "A trend for each size": {"priors._ESTIMATED_KNOB": 0.0},
    "A lower bar for new kinds of layout": {"guided._NEW_KIND": 1},
    "A higher bar after many ties": {"guided._USUAL_TIES": inf},
    "Trusting screens that windows bore out": {"timings._share_of_error": lambda _: 1},
    "Jobs for gains under 1%": {"guided._LEAST_GAIN": 0.01},
}


@contextmanager
def taken_out(changes: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in changes.items():
            stack.enter_context(mock.patch(f"nemo_tune.search.{name}", value))
        yield
