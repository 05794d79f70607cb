"""Scripts on real Slurm: beside their real run, over SSH, in Apptainer, and with real Megatron."""

import json
import shutil
import subprocess
import sys

import pytest

from nemo_tune.run import run_study
from tests.script.sites import FLAGS, HEADER
from tests.studies import ROOT, nemo_tune, until

SLURM = {"executor": "slurm", "poll": 0.3}
CHAIN = f"""{HEADER}#SBATCH -J real --dependency=singleton --requeue --signal=B:USR1@60
#SBATCH --output=real.out --array=3-3 --mail-type=ALL
trap 'sbatch train.sbatch' USR1 TERM
rm -rf ckpt
mkdir -p ckpt
echo $SLURM_JOB_ID > owner
scancel --name=real --state=PENDING
sbatch --hold train.sbatch
srun python3 pretrain_gpt.py {FLAGS} --seed $SLURM_ARRAY_TASK_ID --save ckpt | tee train.log
until [ -e ../release ]; do sleep 0.2; done
"""


def test_a_study_leaves_the_real_run_and_its_queue_as_they_were(cluster_site, slurm, monkeypatch):
    site = cluster_site
    site.put({"train.sbatch": CHAIN})
    spec = site.write_study(cluster=SLURM)
    monkeypatch.setenv("PACE", "0.3")  # so that the study starts while it saves
    subprocess.run(["sbatch", "train.sbatch"], cwd=site.folder, check=True)
    until((site.folder / "ckpt/latest_checkpointed_iteration.txt").exists)
    queue, owner = slurm.shell("squeue -h -o '%i %T'"), (site.folder / "owner").read_text()
    names = site.contents().keys()

    assert run_study(spec).winner
    assert site.calls()[1]["flags"]["seed"] == "3"
    until(lambda: "iteration 20/" in (site.folder / "real.out").read_text())
    assert slurm.shell("squeue -h -o '%i %T'") == queue and site.contents().keys() == names
    assert (site.folder / "owner").read_text() == owner
    assert (site.folder / "ckpt/latest_checkpointed_iteration.txt").read_text() == "20\n"
    for log in ("real.out", "train.log"):
        assert (site.folder / log).read_text().count("iteration (ms): 1000") == 20
        assert "550" not in (site.folder / log).read_text()
    (site.folder.parent / "release").touch()


def test_a_sweep_of_nodes_over_ssh_and_its_retest(cluster_site, slurm, tmp_path):
    site = cluster_site
    flags = FLAGS.replace("16", "$((SLURM_NNODES * 16))")
    body = f"source site.sh\nsrun -N $SLURM_NNODES {sys.executable} $PROGRAM {flags}\n"
    site.put({"train.sbatch": HEADER + body, "site.sh": "PROGRAM=pretrain_gpt.py\n"})
    ssh = slurm.ssh | {"job_folder": str(tmp_path / "remote")}
    spec = site.write_study(
        cluster=SLURM | {"nodes": 2, "ssh": ssh},
        space={"switches": "recipe", "nodes": [1, 2]},
        objective={"steps": [3, 6], "metric": "tokens_per_second_per_gpu"},
    )
    records = run_study(spec).records
    assert sorted((len(r.nodes), r.outcome) for r in records) == [(1, "ok"), (2, "ok")]
    assert "--global-batch-size 32" in site.cli("export", "--format=diff").stdout
    assert site.cli("retest").returncode == 0


def test_in_real_apptainer_with_a_clean_environment_and_one_folder(cluster_site, apptainer):
    site = cluster_site
    (site.folder.parent / "stand-ins/apptainer").unlink()
    binds = ",".join(apptainer["mounts"])
    start = f"apptainer exec --no-privs --containall -B $PWD:/home/me,{binds} --pwd /home/me"
    inner = "rm -r ckpt; date > ckpt/log; "
    inner += f"RANK=0 {apptainer['python']} /home/me/pretrain_gpt.py {FLAGS}"
    script = f"{HEADER}srun {start} {apptainer['image']} bash -c '{inner} --save ckpt'\n"
    site.put({"train.sbatch": script, "ckpt/log": "the real run's"})
    spec = site.write_study(cluster=SLURM)
    before = site.contents()
    assert run_study(spec).winner.step_time_s == pytest.approx(0.55)
    assert site.contents() == before


def test_real_megatron_on_two_nodes_from_init_to_verify(
    slurm, python_for, wrap, tmp_path, monkeypatch
):
    wrap("python", f'exec {python_for("megatron")} "$@"')
    monkeypatch.setenv("CLONE", str(ROOT))
    monkeypatch.setenv("BRIDGE_ENV", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    shutil.copy(ROOT / "studies/cpu-megatron.sbatch", "train.sbatch")
    assert nemo_tune("init", "--from-script", "train.sbatch").returncode == 0
    changes = ["cluster.gpu=cpu", "cluster.gpus_per_node=1", "objective.steps=8-12"]
    changes += ["space={pp: 2, micro_batch_size: 2}", "search={baseline: false, confirm: 0}"]

    def run(*words):
        done = nemo_tune(*words, "study.yaml", *(f"--set={change}" for change in changes))
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    run("optimize")
    assert "--pipeline-model-parallel-size 2" in run("export", "--format=script")
    assert json.loads(run("verify", "--steps=20", "--json"))["verdict"] == "safe"
    assert not (tmp_path / "checkpoints").exists()
