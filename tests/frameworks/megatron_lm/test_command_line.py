import subprocess

import pytest

from nemo_tune.errors import InputError
from tests.frameworks.megatron_lm.commands import DENSE, Tuned


@pytest.mark.parametrize(
    ("launcher", "program"),
    [
        ("python -u gpt.py", "python -u gpt.py"),
        ("torchrun --nproc_per_node 8 --nnodes=1 --standalone gpt.py", "python gpt.py"),
        ("/env/bin/torchrun -r 3 --rdzv-endpoint $HEAD:29500 gpt.py", "/env/bin/python gpt.py"),
        ("python3 -u -m torch.distributed.run --node_rank $SLURM_PROCID gpt.py", "python3 gpt.py"),
        ("python -m torch.distributed.launch --use_env gpt.py", "python gpt.py"),
        ("torchrun --master_addr $(hostname -I | cut -f1) $MORE gpt.py", "python gpt.py"),
        ("torchrun --nnodes 1 -m our.gpt", "python -m our.gpt"),
        ("torchrun --no-python ./gpt", "./gpt"),
        ("A=1 B='x y' torchrun gpt.py", "python gpt.py"),
        ("env A=1 numactl --localalloc torchrun gpt.py", "numactl --localalloc python gpt.py"),
        ("srun -l --mpi pmix python gpt.py", "python gpt.py"),
        ("cd /opt/lm && torchrun gpt.py", "env -C /opt/lm python gpt.py"),
        ("torchrun \\\n  --nnodes 1 \\\n  gpt.py \\ ", "python gpt.py"),
    ],
)
def test_each_task_runs_the_script_without_its_launcher(launcher, program):
    tuned = Tuned(f"{DENSE} 2>&1 | tee log", launcher)
    words = tuned.trial()
    assert " ".join(words).startswith(f"{program} --num-layers 16 ")
    assert "tee" not in words and "2>&1" not in words


def test_the_variables_in_front_reach_the_job_unless_megatron_refuses_them():
    framework = Tuned(launcher="A='x y' CUDA_DEVICE_MAX_CONNECTIONS=1 python gpt.py").framework
    gpu = framework.spec.cluster.gpu
    assert framework.environment({}, gpu) == {"A": "x y", "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert framework.environment({"fsdp": True}, gpu)["CUDA_DEVICE_MAX_CONNECTIONS"] != "1"
    assert Tuned().framework.environment({"tp": 2}, None) == {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}
    assert framework.program == "python"


def test_the_export_is_the_users_own_line_for_a_shell(tmp_path):
    (torchrun := tmp_path / "torchrun").write_text('#!/bin/sh\nprintf "%s\\n" "$A" "$@"\n')
    torchrun.chmod(0o755)
    launcher = f"A='x y' {torchrun} --nnodes=4 --nproc_per_node 2 --node_rank $NODE gpt.py"
    flags = f"{DENSE} --save $OUT/ckpt --wandb-exp-name 'a $(touch x); \"b\"' > {tmp_path}/log"
    line = Tuned(flags, launcher).export(micro_batch_size=2)
    subprocess.run(["bash", "-c", line], env={"NODE": "3", "OUT": "/o"}, cwd=tmp_path, check=True)
    assert (tmp_path / "log").read_text().splitlines() == [
        *("x y", "--nnodes=1", "--nproc_per_node", "8", "--node_rank", "3", "gpt.py"),
        *DENSE.replace("batch-size 1", "batch-size 2").split(),
        *("--save", "/o/ckpt", "--wandb-exp-name", 'a $(touch x); "b"'),
    ]


@pytest.mark.parametrize(
    ("launcher", "flags", "problem"),
    [
        ("bash run.sh", "", "is not a script followed by Megatron's flags"),
        ("source env.sh && python gpt.py", DENSE, "has &&, and no shell"),
        ("HF_TOKEN=hush python gpt.py", DENSE, "sets HF_TOKEN, which looks like a secret"),
        ("deepspeed gpt.py", DENSE, "runs DeepSpeed"),
        ("python gpt.py", f"{DENSE} --data-path ${{DATA}}/text", r"has \$\{DATA}, and no shell"),
        ("python gpt.py", f"{DENSE} --num-layers many", "gives --num-layers many"),
        ("python gpt.py", f"{DENSE} --train-samples 1e9", "gives --train-samples"),
        ("python gpt.py", f"{DENSE} --context-parallel-size {{cp}}", "Give a whole number"),
        ("python gpt.py", f"{DENSE} --pipeline-model-parallel-layout x", "not a pipeline layout"),
        ("python gpt.py", f"{DENSE} --num-experts 4 --moe-layer-freq 'f(1)'", "Give a number, or"),
        ("python gpt.py", f"{DENSE} --yaml-cfg gpt.yaml", "has --yaml-cfg"),
        ("python gpt.py", "--num-layers 2", r"has no --hidden-size\. Add it"),
    ],
)
def test_a_line_that_cannot_be_tuned(launcher, flags, problem):
    with pytest.raises(InputError, match=rf"workload\.command: .*{problem}") as raised:
        Tuned(flags, launcher)
    assert "hush" not in str(raised.value)


def test_what_the_user_should_know():
    assert Tuned().space.notes() == []
    [note] = Tuned(launcher="srun --container-image x python gpt.py").space.notes()
    assert "without the command's srun" in note
    [note] = Tuned(DENSE.replace("--vocab-size 32000", "")).space.notes()
    assert "Give workload.model.vocab" in note


def test_a_secret_among_the_flags_is_refused():
    with pytest.raises(InputError, match="has a secret among its flags"):
        Tuned(f"{DENSE} --hf-token hf_FAKEfakeFAKEfakeFAKEfakeFAKEfake00")
