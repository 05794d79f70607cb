"""What any study does, with a script for its workload."""

import csv
import subprocess

import psutil
import pytest

from nemo_tune.cli import main
from nemo_tune.errors import StudyError
from nemo_tune.reports.export import export
from nemo_tune.run import run_study
from nemo_tune.storage import read_study
from tests.reports.test_summary import said
from tests.script.sites import FLAGS, HEADER
from tests.studies import NEMO_TUNE, until

SCRIPT = f"{HEADER}srun python3 pretrain_gpt.py {FLAGS}\n"
# With a micro batch of 1, the program waits at its 15th step.
WAITS = """
    while step == 15 and flags["micro-batch-size"] == "1":
        if os.path.exists(os.environ["CALLS"] + ".go"):
            break
        time.sleep(0.05)
"""
WINDOW = {"steps": [3, 20]}


def with_program(site, more):
    program = (site.folder / "pretrain_gpt.py").read_text()
    site.put({"train.sbatch": SCRIPT, "pretrain_gpt.py": program + more})


def programs(site):
    entry = f"{site.output}/trials/"
    lines = (" ".join(p.info["cmdline"] or ()) for p in psutil.process_iter(["cmdline"]))
    return [line for line in lines if entry in line]


def abandon(site):
    """Leaves a trial that runs, and no driver."""
    with_program(site, WAITS)
    spec = site.write_study(space={"switches": "recipe", "micro_batch_size": 1}, objective=WINDOW)
    driver = subprocess.Popen([*NEMO_TUNE, "optimize", site.study])
    until(site.calls)
    driver.kill()
    driver.wait()
    return spec


@pytest.mark.exhaustive
def test_a_killed_drivers_trial_is_adopted_and_then_retested(site):
    spec = abandon(site)
    (site.folder.parent / "calls.go").touch()
    assert [record.outcome for record in run_study(spec).records] == ["ok"]
    assert len(site.calls()) == 1
    assert main(["retest", str(site.study)]) == 0 and len(site.calls()) == 2


@pytest.mark.slow
def test_a_study_is_shown_and_stopped_whatever_has_become_of_its_script(site):
    spec = abandon(site)
    for script in (None, "if true; then\n", "while :; do :; done\n"):
        site.put({"train.sbatch": script}) if script else (site.folder / "train.sbatch").unlink()
        assert [main([command, str(site.study)]) for command in ("status", "report")] == [0, 0]
    (site.folder / "train.sbatch").unlink()
    assert main(["stop", str(site.study)]) == 0
    assert [record.outcome for record in read_study(spec).records] == ["cancelled"]
    until(lambda: not programs(site))


def test_a_slow_trial_is_stopped_early(site):
    with_program(site, WAITS)
    search = {"sampler": "grid", "baseline": False, "confirm": 0}
    search["start_with"] = [{"micro_batch_size": 4}]
    space = {"switches": "recipe", "micro_batch_size": [1, 4]}
    study = run_study(site.write_study(space=space, objective=WINDOW, search=search))
    assert [record.outcome for record in study.records] == ["ok", "stopped"]
    until(lambda: not programs(site))


def test_the_summary_speaks_of_a_script_and_offers_to_verify_it(site):
    flags = FLAGS.replace("model-parallel-size 1", "model-parallel-size 2")
    site.put({"train.sbatch": f"{HEADER}python3 pretrain_gpt.py {flags} --load ckpt\n"})
    space = {"tp": 1, "micro_batch_size": 4}
    spec = site.write_study(space=space, search={"sampler": "grid", "confirm": 0})
    study = run_study(spec)
    text = said(study)
    assert "over the script's own settings" in text
    assert "changes the checkpoint's layout or format (tp 2 to 1)" in text
    assert "verify` trains the export" in text and "It needs real jobs" not in text
    rows = csv.DictReader(export(study, spec, "csv").splitlines())
    assert [row["switches"] for row in rows] == ["recipe", "nvidia"]


def test_an_export_is_refused_where_a_job_and_a_walk_disagree(site):
    flags = FLAGS.replace("micro-batch-size 1", "micro-batch-size ${MBS:-4}")
    site.put({"train.sbatch": f"{HEADER}MBS=$(./size)\npython3 pretrain_gpt.py {flags}\n"})
    site.put({"size": "#!/usr/bin/env python3\nprint(1)\n"})
    spec = site.write_study()
    with pytest.raises(StudyError, match=r"(?s)by hand:.*--micro-batch-size 4"):
        export(run_study(spec), spec, "script")


def test_a_trial_runs_again_away_from_a_bad_node_and_from_those_that_the_script_excludes(
    cluster_site, slurm
):
    site = cluster_site
    fails_once = """
    if not os.path.exists(os.environ["CALLS"] + ".failed"):
        os.mkdir(os.environ["CALLS"] + ".failed")
        sys.exit("RuntimeError: CUDA error: uncorrectable ECC error encountered")
"""
    with_program(site, fails_once)
    site.put({"train.sbatch": SCRIPT.replace("srun", "#SBATCH --exclude=node1\nsrun")})
    failed, again = run_study(site.write_study(cluster={"executor": "slurm", "poll": 0.3})).records
    assert (failed.cause, again.outcome) == ("hardware", "ok")
    assert len({"node1", *failed.nodes, *again.nodes}) == 3


@pytest.mark.exhaustive
def test_every_node_reports_its_gpus(cluster_site, slurm):
    site = cluster_site
    site.put({"../stand-ins/nvidia-smi": "#!/bin/bash\necho 'NVIDIA H100 80GB HBM3, 81559'\n"})
    with_program(site, "")
    program = (site.folder / "pretrain_gpt.py").read_text()
    site.put({"pretrain_gpt.py": f"import time\ntime.sleep(1)\n{program}"})  # as its imports would
    spec = site.write_study(cluster={"executor": "slurm", "poll": 0.3, "nodes": 2})
    (record,) = run_study(spec).records
    (log,) = site.output.glob("trials/*/job.log")
    assert len(record.nodes) == 2
    assert all(f'hardware: {{"node": "{node}"' in log.read_text() for node in record.nodes)
