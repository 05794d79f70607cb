import itertools
import json
import random
import re
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect

import nemo_tune
from nemo_tune.reports.dashboard import _app_of
from nemo_tune.reports.importance import importance_of
from nemo_tune.storage import read_study
from tests.reports.test_dashboard import PATIENCE_MS, running

KNOBS = {"tp": [1, 2, 4], "pp": [1, 2], "cp": [1, 2], "micro_batch_size": [1, 2, 4]}


@pytest.fixture(scope="module")
def one_knob(tmp_path_factory):
    """The micro batch decides the time, and the guided search stops most trials early."""
    folder, chance = tmp_path_factory.mktemp("one-knob"), random.Random(0)
    rows = [
        f"{','.join(map(str, row))},ok,{(4 + 12 / row[-1]) * chance.gauss(1, 0.002)}"
        for row in itertools.product(*KNOBS.values())
    ]
    (folder / "table.csv").write_text("\n".join([f"{','.join(KNOBS)},status,step_time_s", *rows]))
    (file := folder / "study.yaml").write_text("cluster: {executor: replay, table: table.csv}\n")
    nemo_tune.optimize(nemo_tune.load(file))
    return file


@pytest.mark.exhaustive
def test_the_report_and_the_dashboard_name_the_knob_that_decides(one_knob, page):
    spec = nemo_tune.load(one_knob)
    assert read_study(spec).screened
    page.goto(nemo_tune.report(spec, one_knob.with_name("report.html")).as_uri())
    panel = page.locator("section", has_text="The knobs that matter")
    expect(panel.locator(".ytick")).to_have_text(["micro_batch_size"], timeout=PATIENCE_MS)
    command = (Path(sys.executable).parent / "nemo-tune", "dashboard", one_knob, "--port", "0")
    with running(*command) as process:
        page.goto(re.search(r"http://\S+", process.stdout.readline())[0])
        ticks = page.locator("#graph-hyperparameter-importances .ytick")
        expect(ticks).to_have_text(["micro_batch_size"], timeout=PATIENCE_MS)
    assert page.errors == []


@pytest.fixture
def shares(study_of, trial):
    def shares(rows):
        """The first is measured, and the others are only screened."""
        (settings, time_s), *others = rows
        stopped = [trial(None, s, outcome="stopped", screened_step_time_s=t) for s, t in others]
        return importance_of(study_of(trial(time_s, settings), *stopped)).shares

    return shares


def test_screens_count_and_idle_knobs_are_not_named(shares):
    chance = random.Random(1)
    grid = [dict(zip(KNOBS, row, strict=True)) for row in itertools.product(*KNOBS.values())]
    found = shares([(s, s["tp"] * s["pp"] ** 0.5 * chance.gauss(1, 0.02)) for s in grid])
    assert list(found) == ["tp", "pp"] and found["tp"] == pytest.approx(0.91, abs=0.02)
    assert shares([(s, chance.gauss(1, 0.02)) for s in grid]) == {}


def test_the_dashboard_is_served_ours_in_place_of_optunas(study_of, trial):
    records = [trial(tp, {"tp": tp, "cp": cp}) for tp in (1, 2) for cp in (1, 2, 4)]
    app = _app_of(study_of(*records), [])
    [answer] = app({"PATH_INFO": "/api/studies/0/param_importances"}, lambda *_: None)
    assert [knob["name"] for knob in json.loads(answer)["param_importances"][0]] == ["tp"]


def test_what_the_trials_cannot_tell_is_not_claimed(shares):
    assert shares([({"tp": 1, "pp": 1}, 1), ({"tp": 2, "pp": 1}, 2), ({"tp": 2, "pp": 2}, 3)]) == {}
    twins = [({"tp": n, "pp": n, "cp": cp}, n) for n in (1, 2) for cp in (1, 2, 4)]
    assert list(shares(twins)) == ["tp or pp"]
