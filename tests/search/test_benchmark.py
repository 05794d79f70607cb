"""The benchmark, the targets that it shows, and the synthetic study."""

import json
import re
import shutil
import subprocess
import sys
from statistics import geometric_mean

import pytest

from benchmarks.search import __main__ as benchmark
from benchmarks.search.series import read_series, stopped_share
from benchmarks.search.sweeps import HIT, LARGE, Sweep, sweeps_in
from tests.search.replays import made_up
from tests.studies import ROOT, nemo_tune

EXAMPLE = ROOT / "studies" / "synthetic-512-gpus"


def test_the_synthetic_table_is_what_its_generator_writes(tmp_path):
    command = [sys.executable, "-m", "benchmarks.search.synthetic", tmp_path / "table.csv"]
    subprocess.run(command, cwd=ROOT, check=True)
    assert (tmp_path / "table.csv").read_text() == (EXAMPLE / "table.csv").read_text()


@pytest.mark.slow
def test_the_synthetic_study_finds_its_best_in_a_few_jobs(tmp_path):
    study = shutil.copytree(EXAMPLE, tmp_path / "copy", ignore=lambda *_: ["runs"]) / "study.yaml"
    assert nemo_tune("optimize", study).returncode == 0
    run = Sweep(study).run()
    assert run.over_best <= HIT and run.jobs < 25


def test_the_grids_price_is_what_the_driver_pays(tmp_path):
    sweep = made_up(tmp_path, {"tp": [1, 2, 4], "micro_batch_size": [1, 4]})
    assert {row.status for row in sweep.rows.values()} == {"ok", "oom"}
    grid = sweep.run("search.sampler=grid", "search.early_stop=false")
    assert grid.gpu_hours == pytest.approx(sweep.grid_gpu_hours)


@pytest.mark.slow
def test_it_runs_on_a_folder_of_ones_own(tmp_path, capsys):
    pytest.importorskip("matplotlib")
    for name, gpu in (("custom", {"memory_gb": 80, "bf16_tflops": 900}), ("unknown", None)):
        study = made_up(tmp_path / "sweeps" / name, {"tp": [2, 4, 8]}).study
        data = json.loads(study.read_text())
        study.write_text(json.dumps(data | {"cluster": data["cluster"] | {"gpu": gpu}}))
    words = ["--seeds=1", f"--plot={tmp_path / 'plot.png'}", "--only", "price", "tag", "tuners"]
    benchmark.main([str(tmp_path / "sweeps"), *words])
    said = capsys.readouterr().out
    assert re.search(r"Noise and two starts \| [\d.]+ \| 2 of 2 \|", said) and "| TPE |" in said
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_a_folder_without_sweeps_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        benchmark.main([str(tmp_path)])
    assert "has no sweeps" in capsys.readouterr().err


@pytest.mark.slow
def test_on_the_public_sweeps_it_hits_cheaply(shared):
    runs = [sweep.run() for sweep in sweeps_in(shared / "sweeps")]
    assert sum(run.over_best <= HIT for run in runs) >= 0.95 * len(runs)
    large = [run for run in runs if len(run.sweep.rows) >= LARGE]
    assert max(run.over_best for run in large) <= 1.1
    assert geometric_mean(run.sweep.grid_gpu_hours / run.gpu_hours for run in large) >= 30


def test_on_the_public_series_it_stops_losers_and_spares_winners(shared):
    series = read_series(shared / "series" / "step_times.csv")
    assert stopped_share(series, 0.98, 99) <= 0.025
    assert stopped_share(series, 1.2, 15) >= 0.85
