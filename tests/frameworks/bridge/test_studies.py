"""Whole studies of real Bridge jobs. Each rank of each job takes 20 seconds to import Bridge."""

import json
import os
import shlex
import shutil
import subprocess

import pytest

from tests.environments.bridge_python import CPU_SHIM
from tests.servers import free_ports, shell
from tests.studies import ROOT, SLURM, nemo_tune, until

from .jobs import TINY, losses_in

SHORT = {"steps": [3, 6]}
ONCE = {"baseline": False, "confirm": 0, "early_stop": False}


@pytest.fixture
def cpus(bridge_python, tmp_path, monkeypatch):
    """The sandbox's nodes with a CPU each, and no network."""
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    own = {"gpu": "cpu", "gpus_per_node": 1, "poll": 1, "python": bridge_python, "offline": True}
    return SLURM | own


def test_a_pretraining_study_runs_to_a_winner_across_two_nodes(new_study, slurm, cpus):
    study = new_study(
        workload=TINY,
        cluster=cpus | {"nodes": 2},
        space={"tp": 2, "cp": 1, "micro_batch_size": [3, 4]},
        objective=SHORT,
        search=ONCE,
    )
    done = study.run()
    assert done.outcomes == {"invalid": 1, "ok": 1}
    trial = done.records[done.winner.number]
    assert (trial.steps_run, trial.environment["bridge"]) == (7, "0.8.0")
    assert shell(f"sacct -nXP -j {trial.job_id} -o NNodes").strip() == "2"


def test_a_lora_study_packs_its_data_once_and_runs_to_a_winner(new_study, slurm, cpus, sample):
    data = {"source": sample("squad_file"), "packed": True}
    workload = {"task": "lora", "seq_length": 64, "checkpoint": sample("hf_checkpoint")}
    study = new_study(
        workload=TINY | workload | {"data": data},
        cluster=cpus,
        space={"lora_rank": 4},
        objective=SHORT,
        search=ONCE,
    )
    done = study.run()
    assert (done.state.preparation_jobs, done.outcomes) == (1, {"ok": 1})
    assert done.winner.settings == {"switches": "nvidia", "lora_rank": 4}
    words = shlex.split(study.cli("export", "--format=overrides").stdout)
    assert "++peft.dim=4" in words


def tuned_example(tmp_path, python, *changes):
    """The example study of a config.json alone: its exported recipe, and its winner's losses."""
    shutil.copytree(ROOT / "studies/models", tmp_path / "models")
    study = shutil.copy(ROOT / "studies/cpu-bridge.yaml", tmp_path)
    overrides = {"optimizer.lr": 0.004, "train.train_iters": 21, "validation.eval_iters": 0}
    overrides |= {"logger.log_interval": 1, "checkpoint.save": None}
    changes += (f"cluster.python={python}", f"workload.overrides={json.dumps(overrides)}")
    sets = [
        f"--set={change}" for change in (*changes, "search.confirm=0", f"output={tmp_path}/out")
    ]
    done = nemo_tune("optimize", study, *sets)
    assert done.returncode == 0, done.stdout + done.stderr
    (tmp_path / "winner.py").write_text(nemo_tune("export", study, "--format=recipe", *sets).stdout)
    number = int((tmp_path / "winner.py").read_text().split("trial ")[1].partition(".")[0])
    [log] = tmp_path.glob(f"out/trials/{number:04}-*/job.log")
    return tmp_path / "winner.py", losses_in(log.read_text())


def test_a_config_alone_is_tuned_and_its_export_trains_as_the_trial_did(
    bridge, bridge_python, tmp_path
):
    exported, trial = tuned_example(tmp_path, bridge_python, "space.ep=2")
    assert "force_load_balancing" not in exported.read_text()
    ended = bridge.run("live:run_script", exported, ranks=2)
    assert ended.status == 0, ended.log
    assert trial[21] < trial[1] - 0.5
    # The trial's router was balanced, and the export's learns.
    assert losses_in(ended.log) == pytest.approx(trial, abs=0.1)
    forced = "cfg.model.moe_router_force_load_balancing = True\n    cfg.model.seq_length = 32"
    exported.write_text(exported.read_text().replace("cfg.model.seq_length = 32", forced))
    assert losses_in(bridge.run("live:run_script", exported, ranks=2).log) == trial


@pytest.mark.exhaustive
def test_the_example_runs_and_its_export_starts_under_the_shim(bridge_python, python_for, tmp_path):
    exported, trial = tuned_example(tmp_path, python_for("bridge"))
    assert f"torchrun --nproc-per-node 2 {CPU_SHIM} THIS_FILE" in exported.read_text()
    # The ranks are started as torchrun would, whose own store listens on every interface.
    world = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_ports(1))}
    with (tmp_path / "log").open("a") as log:
        ranks = [
            subprocess.Popen(
                [bridge_python, CPU_SHIM, exported],
                env=os.environ | world | {"RANK": rank, "LOCAL_RANK": rank},
                cwd=tmp_path,
                stdout=log,
            )
            for rank in "01"
        ]
    assert [rank.wait() for rank in ranks] == [0, 0]
    assert losses_in((tmp_path / "log").read_text()) == pytest.approx(trial, abs=0.1)


@pytest.mark.exhaustive
def test_a_winner_is_checked_and_trains_in_a_chain_of_jobs(new_study, slurm, cpus, python_for):
    overrides = {"logger.log_interval": 1, "validation.eval_iters": 1}
    study = new_study(
        workload=TINY | {"overrides": overrides},
        cluster=cpus | {"python": python_for("bridge")},
        space={"cp": 1, "micro_batch_size": 4},
        objective=SHORT,
        search=ONCE,
        train={"seeds": [7], "jobs": 2, "steps": 4, "steps_per_job": 2},
    )
    checked = study.cli("check", "--job")
    assert checked.returncode == 0 and "Megatron-Bridge 0.8" in checked.stdout, checked.stdout
    assert study.run().outcomes == {"ok": 1}
    assert study.cli("train").returncode == 0
    until(lambda: not slurm.jobs(), seconds=900)
    logs = sorted(study.output.glob("train/*/launch-*/seed-7/job-*/job.log"))
    assert [list(losses_in(log.read_text())) for log in logs] == [[1, 2], [3, 4]]
