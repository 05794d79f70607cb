"""The memory estimate, against public measurements."""

from statistics import fmean

from benchmarks.search.memory import marked, recommended, rows_with
from benchmarks.search.sweeps import sweeps_in


def test_most_out_of_memory_rows_are_marked_and_few_others(shared):
    sweeps = sweeps_in(shared / "sweeps")
    assert fmean(marked(rows_with("oom", sweeps))) >= 0.75
    assert fmean(marked(rows_with("ok", sweeps))) <= 0.03


def test_few_of_nvidias_settings_are_marked(shared):
    candidates = recommended(shared / "recommended" / "h100.csv")
    assert fmean(marked(candidates)) <= 0.10
