"""Scripts of runs that are training now, with their housekeeping: from `init` to the export."""

import subprocess

import pytest

from nemo_tune.cli import main
from nemo_tune.reports.export import export
from nemo_tune.run import run_study
from nemo_tune.spec import read
from tests.script.sites import FLAGS, HEADER
from tests.servers import rare

REAL_RUN = {
    **{f"run/ckpt/iter_{step}/model.pt": "weights" for step in (1, 2, 3)},
    **dict.fromkeys(("run/train.log", "run/hosts", "run/RUNNING", "run/STOP", "run/p.rep"), "1\n"),
}
SKIPS_OPTIONS = "while [[ $1 == -* ]]; do case $1 in -np|-x|-o|-t) shift;; esac; shift; done\n"
# What the site has, beside Slurm.
SITE = {
    "mpirun": f'{SKIPS_OPTIONS}exec "$@"',
    "singularity": 'exec apptainer "$@"',
    "nsys": f'shift; echo profile >"$2"\n{SKIPS_OPTIONS}exec "$@"',
    "nvidia-smi": "case $1 in -L) seq 2;; *=count*) echo 2; echo 2;; *) exit 1;; esac",
    "conda": r"""cat <<'HOOK'
conda() {
    \local cmd="${1-__missing__}"
    case "$cmd" in
        activate|deactivate) \eval "export SEED=$2" || \return ;;
        *) \return 1 ;;
    esac
}
HOOK""",
}
ARGS = f"{FLAGS} --save run/ckpt --load run/ckpt"
SCRIPTS = {
    "mpirun": rf"""
LOG=run/train.log
scontrol show hostnames $SLURM_JOB_NODELIST | sort -u -o run/hosts
ls -d run/ckpt/iter_* | head -n -1 | awk '{{print "rm -rf " $0}}' | sh
ln -sfn ckpt/iter_3 run/latest
date >& $LOG
mpirun -np $((SLURM_NNODES * 2)) -x PATH python3 pretrain_gpt.py {ARGS} >& "$LOG"
""",
    "launcher and train.py": f"""
source venv/bin/activate
source <(echo SEED=3)
cat > run/launch.sh <<'END'
#!/bin/bash
export RANK=$SLURM_PROCID
exec python3 -u "$@"
END
chmod +x run/launch.sh
CMD="train.py {ARGS} --seed $SEED"
srun --environment=pytorch bash -c "run/launch.sh $CMD" 2>&1 | tee -a run/train.log
""",
    "strict, with arrays": f"""
set -Eeuo pipefail
trap 'echo "failed at $LINENO" >> run/train.log; exit 1' ERR
module load cuda
ARGS=({ARGS})
[ -d run/ckpt ] && mv run/ckpt "run/ckpt.$(date +%F)"
SCRATCH=$(mktemp -d run/tmp.XXXX)
trap 'rm -rf "$SCRATCH"' EXIT
sbatch --dependency=afterany:$SLURM_JOB_ID train.sbatch
srun --container-image=x.sqsh --container-mounts="$PWD:$PWD" python3 pretrain_gpt.py "${{ARGS[@]}}"
""",
    "a space in its paths": f"""
CODE="$SLURM_SUBMIT_DIR/my code"
mkdir -p "run/new logs"
pgrep -f pretrain_gpt.py > "run/new logs/left over"
srun singularity exec -B "$CODE" a.sif python3 "$CODE/pretrain_gpt.py" {ARGS}
""",
    "conda": f"""
set -e
eval "$(conda shell.bash hook)"
conda activate 7
run_cmd="nsys profile -o run/p.rep python3 pretrain_gpt.py {ARGS} --seed $SEED"
eval $run_cmd
""",
    "markers": f"""
if [ -e run/RUNNING ]; then echo "another job trains here"; exit 1; fi
touch run/RUNNING
trap 'rm -f run/RUNNING' EXIT
rm -f run/STOP
[ -f run/STOP ] && exit
srun python3 pretrain_gpt.py {ARGS}
touch run/DONE
""",
    "waits for its data": f"""
(sleep 0.2; python3 -c "open('$CALLS.ready', 'w')") &
until [ -f $CALLS.ready ]; do sleep 0.1; done
exec 9<>run/lock
srun python3 pretrain_gpt.py {ARGS}
""",
    "computed values": f"""
set -e
GPUS=$(nvidia-smi --query-gpu=count --format=csv,noheader | head -n 1)
MBS=$(python3 -c "import json; print(json.load(open('sizes.json'))['micro'])")
BATCH=$(python3 - <<END
import os
print(int(os.environ["SLURM_NNODES"]) * $GPUS * 8)
END
)
srun torchrun --nproc_per_node $GPUS pretrain_gpt.py \\
  {ARGS.replace("micro-batch-size 1", "micro-batch-size $MBS").replace("16", "$BATCH")}
""",
    "fed to bash": f"""
mpirun bash <<END
rm -rf run/ckpt/iter_1
python3 pretrain_gpt.py {ARGS} > run/train.log
END
""",
    "in another file": """
set -u
command -p rm -r run/ckpt/iter_1
find run/ckpt -name 'iter_*' | sort | head -n -1 | while read -r old; do rm -r "$old"; done
srun ./node.sh
""",
}
FILES = {
    "venv/bin/activate": "export VIRTUAL_ENV=$PWD/venv\n",
    "sizes.json": '{"micro": 1}',
    "node.sh": f"#!/bin/bash -eu\ncd $(dirname $0)\npython3 pretrain_gpt.py {ARGS}\n",
}
CHANGES = ["cluster.executor=local", "cluster.gpu=h100", "objective.steps=3-6"]
CHANGES += ["space={switches: recipe, micro_batch_size: 4}", "search={baseline: false, confirm: 0}"]


USUAL = ("mpirun", "markers", "conda")


@pytest.mark.parametrize("name", [name if name in USUAL else rare(name) for name in SCRIPTS])
def test_it_is_tuned_and_exported_and_its_run_is_left_alone(site, monkeypatch, name):
    program = (site.folder / "pretrain_gpt.py").read_text()
    site.put({f"../stand-ins/{tool}": f"#!/bin/bash\n{code}\n" for tool, code in SITE.items()})
    site.put(REAL_RUN | FILES | dict.fromkeys(("train.py", "my code/pretrain_gpt.py"), program))
    site.put({"train.sbatch": HEADER + SCRIPTS[name]})
    monkeypatch.chdir(site.folder)
    before = site.contents()

    assert main(["init", "--from-script", "train.sbatch"]) == 0
    spec = read(site.study, [*CHANGES, f"output={site.output}"])
    assert "--global-batch-size 16" in " ".join(spec.script.walk.flags)
    study = run_study(spec)
    assert [record.outcome for record in study.records] == ["ok"], study.records[0].log_tail
    tuned = export(study, spec, "script")
    for written in site.folder.glob("study.*"):
        written.unlink()
    assert site.contents() == before and not site.submissions.exists()

    site.put({"tuned.sbatch": tuned})
    for script in ("train.sbatch", "tuned.sbatch"):
        (site.folder / "run/RUNNING").unlink(missing_ok=True)
        subprocess.run(["sbatch", script], cwd=site.folder, check=True)
    trial, own, winner = (call["flags"] for call in site.calls())
    assert winner == own | {"micro-batch-size": "4"} and trial.get("seed") == own.get("seed")
