"""Corrected estimates, and what the summary says of the past."""

import json
import re
from statistics import fmean, median

import pytest

from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.run import run_study
from nemo_tune.search import Experience
from nemo_tune.search.experience import corrected_estimates, corrected_trials, learned_lines
from nemo_tune.spec import read
from nemo_tune.storage import read_study
from tests.search.replays import hits, made_up, run, slowed
from tests.studies import ROOT


def ran(sweep):
    return {c: row.step_time_s for c, row in sweep.rows.items() if row.status == "ok"}


@pytest.mark.parametrize("through", ["learn_from", "its own trials"])
def test_the_estimates_are_corrected_and_their_intervals_hold(earlier, through):
    changes, study = ["name=later", "search.learn_from=runs/test"], None
    if through == "its own trials":
        changes, study = [], read_study(read(earlier.study))
    found = corrected_estimates(build_space(read(earlier.study, changes)), study)
    times = ran(earlier)
    error = median(abs(found[c].step_time_s / time - 1) for c, time in times.items())
    assert error < median(abs(estimate(c).step_time_s / time - 1) for c, time in times.items()) / 2
    assert (
        fmean(found[c].interval_s[0] <= t <= found[c].interval_s[1] for c, t in times.items()) > 0.8
    )


def test_with_nothing_learned_the_estimates_stand(earlier):
    found = corrected_estimates(build_space(read(earlier.study)), None)
    for candidate, guess in found.items():
        assert guess.step_time_s == pytest.approx(estimate(candidate).step_time_s, rel=0.01)
        assert guess.interval_s[0] < guess.step_time_s < guess.interval_s[1]
    assert corrected_estimates(build_space(read(earlier.study, ["cluster.gpu=null"])), None) == {}


def test_trials_on_fewer_nodes_correct_the_plan_for_more(earlier):
    space = build_space(read(earlier.study, ["cluster.nodes=8"]))
    found = corrected_estimates(space, read_study(read(earlier.study)))
    assert median(found[c].step_time_s / estimate(c).step_time_s for c in found) > 1.3


def test_a_trials_parts_add_up_to_what_it_measured(earlier):
    study = read_study(read(earlier.study))
    parts = corrected_trials(study)[study.winner.resolved]
    assert sum(parts.time) == pytest.approx(study.winner.step_time_s)
    assert sum(parts.memory) == pytest.approx(study.winner.mean("peak_memory_gb"))


def test_trust_follows_how_well_the_past_held(earlier, tmp_path):
    def trust(sweep):
        study = run(sweep, f"search.learn_from={json.dumps(str(earlier.study))}")
        assert hits(sweep, study)
        learned, held = learned_lines(Experience.of(study.state.experience), study)
        assert re.fullmatch(r"Learned from \d+ earlier jobs, in .*study.yaml\.", learned)
        return int(re.search(r"(\d+)% trust", held)[1])

    assert trust(made_up(tmp_path / "same", change=lambda row: slowed(row, 1.4))) >= 80
    assert trust(made_up(tmp_path / "other", change=lambda r: slowed(r, r.settings.tp**-0.5))) < 20


@pytest.mark.slow
def test_jobs_that_are_all_slower_than_the_history_says_do_not_prolong_the_search(tmp_path):
    def run(name, *changes):
        file = ROOT / "studies/synthetic-512-gpus/study.yaml"
        return run_study(read(file, [f"name={name}", f"output={tmp_path / name}", *changes]))

    run("earlier")
    slower = "workload.seq_length=4096"  # halves the estimates, and not the table's times
    alone, taught = run("a", slower), run("b", slower, f"search.learn_from={tmp_path}/earlier")
    assert taught.gpu_hours <= 1.25 * alone.gpu_hours
