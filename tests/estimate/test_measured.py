"""The estimates, against public measurements."""

from statistics import fmean

import numpy as np
import pytest

from benchmarks.estimates.published import memory_errors, runs_in, time_errors
from benchmarks.search.memory import marked, recommended, rows_with
from benchmarks.search.sweeps import sweeps_in
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.settings import Settings


@pytest.fixture(scope="module")
def runs(shared):
    return runs_in(shared / "published")


def test_most_out_of_memory_rows_are_marked_and_few_others(shared):
    sweeps = sweeps_in(shared / "sweeps")
    assert fmean(marked(rows_with("oom", sweeps))) >= 0.75
    assert fmean(marked(rows_with("ok", sweeps))) <= 0.03


def test_few_of_nvidias_settings_are_marked(shared):
    candidates = [
        candidate_of(Settings(candidate.settings, switches="benchmark"), candidate.scenario)
        for candidate in recommended(shared / "recommended" / "h100.csv")
    ]
    assert fmean(marked(candidates)) <= 0.10


def test_the_constants_still_fit_the_published_step_times(runs):
    """If not, the arithmetic has changed: run benchmarks/estimates/fit.py."""
    errors = np.abs(time_errors(run for run in runs if not run.held_out))
    assert np.median(errors) <= 0.06 and np.percentile(errors, 90) <= 0.30


def test_memory_is_what_megatron_allocated(runs):
    errors = np.abs(memory_errors(run for run in runs if run.row["memory_kind"] == "allocated"))
    assert np.median(errors) <= 0.05
