"""The parts of the search, each with the changes that take it out."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from unittest import mock

PARTS: dict[str, dict[str, object]] = {
    "Nothing": {},
    "Setting jobs aside": {"guided.GuidedSearch._reason_to_wait": lambda *_: None},
    "Longer screens for jumpy steps": {"steps._LONGEST_SCREEN": 0},
    "The benefit of a screen's doubt": {"base._DOUBT": 0.0},
    "The skew of the errors": {"priors.time_skew": lambda _: 0.0},
    "Moving the estimates' level": {"belief._level_shift": lambda *_: 0.0},
    "Learning how erratic the cluster is": {"belief._SCALES": {1: 1}, "belief._SCATTERS": {1: 1}},
    "A trend for each size": {"priors._ESTIMATED_KNOB": 0.0},
    "A lower bar for new kinds of layout": {"guided._NEW_KIND": 1},
    "Jobs for gains under 1%": {"guided._LEAST_GAIN": 0.01},
}


@contextmanager
def taken_out(changes: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in changes.items():
            stack.enter_context(mock.patch(f"nemo_tune.search.{name}", value))
        yield
