import os
import shlex
import subprocess

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import read
from nemo_tune.starter.script import convert_script
from nemo_tune.starter.script_shell import runs_of

MODEL = (
    "--num-layers 8 --hidden-size 512 --num-attention-heads 8 --seq-length 1024 "
    "--vocab-size 999 --micro-batch-size 1 --bf16"
)
SCRIPT = f"""\
#!/bin/bash
#SBATCH -J gpt-night -A 007 -p batch  # the big one
#SBATCH -N2 --ntasks-per-node=1 --cpus-per-task 64
#SBATCH --gres=gpu:a100:4
#SBATCH --time=04:00:00 --exclusive
#SBATCH --output=%x-%j.out
##SBATCH --qos=low
set -euo pipefail
module load cuda
#SBATCH --reservation=ignored

export CUDA_DEVICE_MAX_CONNECTIONS=1 NCCL_DEBUG=WARN
export MASTER_ADDR=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
ROOT=/opt/megatron
export PYTHONPATH=$ROOT:$PYTHONPATH
export PATH=/opt/bin:$PATH
: "${{TP:=2}}"
STAMP=`date +%F`
ARGS=(
    {MODEL}  # the model
    --tensor-model-parallel-size $TP
    --global-batch-size $((SLURM_NNODES * 4 * 8 / TP))
)
if [ "$TP" -gt 1 ]; then
    ARGS+=(--sequence-parallel)
fi
export LAUNCHER="torchrun --nproc_per_node 4 --nnodes $SLURM_NNODES \\
    --rdzv_endpoint $MASTER_ADDR:6000"

srun -l --mpi pmix --container-image nvcr.io#nvidia/pytorch:25.09-py3 \\
    --container-mounts=/data:/data,$ROOT \\
    bash -c "$LAUNCHER --node_rank \\$SLURM_PROCID $ROOT/pretrain_gpt.py ${{ARGS[*]}} \\
        --save /data/$STAMP $EXTRA_ARGS" 2>&1 | tee log
"""


@pytest.fixture
def convert(tmp_path):
    """Gives the study, and all that was printed or written."""

    def convert(text, encoding="utf-8"):
        (file := tmp_path / "train.sbatch").write_bytes(text.encode(encoding))
        (output := tmp_path / "study.yaml").unlink(missing_ok=True)
        lines = convert_script(file, output)
        return read(output), "\n".join([*lines, output.read_text()])

    return convert


def test_a_script_gives_the_cluster_the_command_and_the_baseline(convert):
    spec, said = convert(SCRIPT)
    assert spec.name == "gpt-night"
    assert spec.cluster.model_dump(exclude_defaults=True, exclude={"gpu"}) == {
        "executor": "slurm",
        "nodes": 2,
        "gpus_per_node": 4,
        "account": "007",
        "partition": "batch",
        "time": 4 * 3600,
        "image": "nvcr.io#nvidia/pytorch:25.09-py3",
        "mounts": ("/data:/data", "/opt/megatron:/opt/megatron"),
        "env": {"NCCL_DEBUG": "WARN", "PYTHONPATH": "/opt/megatron"},
        "sbatch": {"cpus-per-task": 16, "gres": "gpu:a100:4", "exclusive": True},
        "srun": ("--mpi=pmix",),
    }
    assert spec.cluster.gpu.name == "a100"
    assert " ".join(spec.workload.command) == (
        "CUDA_DEVICE_MAX_CONNECTIONS=1 torchrun --nproc_per_node 4 --nnodes 2 "
        "--rdzv_endpoint ${MASTER_ADDR}:6000 --node_rank ${SLURM_PROCID} "
        f"/opt/megatron/pretrain_gpt.py {MODEL} --tensor-model-parallel-size 2 "
        "--global-batch-size 32 --sequence-parallel --save /data/${STAMP}"
    )
    assert build_space(spec).baseline().resolved.sequence_parallel
    for lost in ("no job runs module", "PATH: it needs PATH", "EXTRA_ARGS: ", "--output: each"):
        assert lost in said


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (SCRIPT.replace("\n", "\r\n"), "utf-8-sig"),
        (SCRIPT, "utf-16"),
        (SCRIPT.replace("\n", "  \n"), "utf-8"),
        (SCRIPT.replace("    ", "\N{NO-BREAK SPACE}\t"), "cp1252"),
    ],
)
def test_a_script_as_editors_save_it(convert, text, encoding):
    assert convert(text, encoding)[1] == convert(SCRIPT)[1]


@pytest.mark.parametrize(
    "script",
    [
        'A="x  y"; B=\'$A\'; show $A "$A" $B "" a\\ b "a\\"b\\$A" pre${A}post "é $A é"',
        'A=(a "b c"); A+=("${A[@]}" d); show "${A[@]}" ${A[@]} "${A[*]}" ${A[1]} ${#A[@]} $A',
        'E=(); show a "${E[@]}" "$@" ${U:-x y} "${U:-"x y"}" ${E:+no} ${V=1} ${V:+--v $V}',
        "F=/a/b.tar.gz; N=Ab; show ${F%.*} ${F%%.*} ${F#*/} ${F##*/} ${F//a/c} ${N,,} ${#N}",
        "N=7; show $((N / 2)) $(( ($N + 1) * ${N} % 5 )) $(expr $N \\* 2) $[N**2]",
        'show $(dirname /a/b) `basename /a/b` "$(cd /tmp && pwd)" $(echo a b)',
        'O=" \\\n  --a 1 \\\n  --b 2"\nO+=" --c"\nO="$O\n --d"; show $O',
        'C="show --s \'1, 2\' \\$X"; export X=3; sh -c "$C"; eval $C',
        "M=b; case $M in a|c) X=1;; b*) X=2;; *) X=3;; esac; show $X",
        "M=8; if [ $M = 7 ]; then :; elif [[ -z $U && $M -ge 8 ]]; then show 2; else :; fi",
        'if [ ! -n "$U" -a 1 != 2 ]; then X=1; fi; [ a = b ] && X=2; ((3 > 4)) || Y=5; show $X $Y',
        'f() { local n=$1; shift_=$2; show $n "$@" $#; }; for i in a "b c"; do f "$i" z; done',
        "X=1; (X=2); A=$(cat <<END\n--a $X\n--b\nEND\n); show $A",
        "X=1; read -r -d '' B <<END\n-c $X\nEND\nshow $B",
    ],
)
def test_words_are_expanded_as_bash_does(script, tmp_path):
    (show := tmp_path / "show").write_text('#!/bin/bash\necho "${@@Q}"\n')
    show.chmod(0o755)
    path = {"PATH": f"{tmp_path}:{os.defpath}", "LC_ALL": "C.UTF-8"}
    shown = subprocess.run(["bash", "-c", script], env=path, capture_output=True, text=True).stdout
    runs = runs_of(tmp_path / "script", script, {}).runs
    assert [run.words[1:] for run in runs] == list(map(shlex.split, shown.splitlines())) != []


def test_files_that_the_script_reads_are_followed(convert, tmp_path):
    (tmp_path / "model.env").write_text(f"MODEL='{MODEL}'\nsource model.env")
    (tmp_path / "task.sh").write_text('cd /opt/lm\nexec python gpt.py "$@" --seed $SEED')
    spec, said = convert(
        '. "$(dirname "$0")/model.env"; source gone.sh\n'
        "SEED=3 srun --gpus-per-node=2 ./task.sh $MODEL"
    )
    assert " ".join(spec.workload.command) == f"cd /opt/lm && python gpt.py {MODEL} --seed 3"
    assert spec.cluster.gpus_per_node == 2
    assert "calls itself too often" in said and "line 1: the file that it reads" in said


def test_what_only_running_could_tell_is_named_and_nothing_runs(convert, tmp_path):
    ran = tmp_path / "ran"
    _, said = convert(
        f"touch {ran}\nDATA=$(touch {ran})\nif grep -q x {ran}; then F=--fp8-format; fi\n"
        f"python /lm/gpt.py {MODEL} --data-path $DATA $1 `touch {ran}`\npython /lm/b.py {MODEL}"
    )
    assert not ran.exists()
    assert "Mend this before the study can run" in said and "has ${DATA}" in said
    assert "line 3: its condition cannot be known" in said
    assert "line 5: a study holds only the first command" in said


def test_secrets_are_neither_written_nor_printed(convert, monkeypatch):
    monkeypatch.setenv("FROM_THE_SHELL", "hush")
    spec, said = convert(
        "#SBATCH --export=ALL,HF_TOKEN=hush\nexport HF_TOKEN=hush\nexport COPY=$HF_TOKEN\n"
        "export PROXY=http://me:hush@proxy.example.com\nwandb login hush\n"
        "export OTHER=$FROM_THE_SHELL\n"
        "WANDB_API_KEY=hush srun --container-env=MY_PASSWORD=hush env NGC_API_KEY=hush "
        f"python /lm/gpt.py {MODEL} --hub-token hush --wandb-project $HF_TOKEN"
    )
    assert "hush" not in said
    assert set(spec.cluster.secrets) == {"HF_TOKEN", "PROXY", "WANDB_API_KEY", "NGC_API_KEY"}
    assert "--hub-token: it may hold a secret" in said


@pytest.mark.parametrize(
    "text",
    ["", "python a.py --lr 1", f"echo python gpt.py {MODEL}", "if ((( '", "(" * 900],
)
def test_a_script_with_no_megatron_command_is_refused(convert, tmp_path, text):
    with pytest.raises(InputError, match=r"train\.sbatch: (runs no command|is nested too deeply)"):
        convert(text)
    assert not (tmp_path / "study.yaml").exists()


def test_a_program_that_the_scripts_caller_names_is_asked_for(convert):
    with pytest.raises(InputError, match="line 1: srun has Megatron's flags and no program"):
        convert(f'srun "$@" {MODEL}')
