"""The parts of the search, each with the changes that take it out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from unittest import mock

from nemo_tune.search import Search, guided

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
    "A lower bar for new kinds of layout": {"guided._WORTH_A_NEW_KIND": guided._WORTH_A_SCREEN},
    "A higher bar after many ties": {"guided._GAIN_PER_TIE": 0},
    "Trusting screens that windows bore out": {"timings._share_of_error": lambda _: 1},
    "Screens with under a 10% chance": {"guided._WORTH_A_SCREEN": 0.1},
}


@contextmanager
def taken_out(changes: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in changes.items():
            stack.enter_context(mock.patch(f"nemo_tune.search.{name}", value))
        yield
