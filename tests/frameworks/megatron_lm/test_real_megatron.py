"""The real argument parser and training loop of megatron.training, on CPU."""

import json
import random
import re
import shlex
import subprocess
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from nemo_tune.frameworks.megatron_lm import candidate_in_log
from nemo_tune.frameworks.megatron_lm.arguments import KNOB_READERS
from nemo_tune.frameworks.megatron_lm.command_line import parse
from nemo_tune.measure import Log
from tests.environments.bridge_python import CPU_SHIM
from tests.frameworks.megatron_lm.commands import DENSE, EXPERTS, Tuned
from tests.studies import ROOT, SLURM

BUSY = (
    "--tensor-model-parallel-size 2 --sequence-parallel --tp-comm-overlap "
    "--pipeline-model-parallel-size 2 --num-layers-per-virtual-pipeline-stage 4 "
    "--use-distributed-optimizer --overlap-grad-reduce --overlap-param-gather "
    "--fp8-format hybrid --fp8-param-gather --recompute-activations --manual-gc "
    "--save s --load s --save-interval 10 --lr-warmup-iters 200 --eval-global-batch-size 4"
)
FSDP = "--use-megatron-fsdp --ckpt-format fsdp_dtensor --overlap-grad-reduce --overlap-param-gather"
SWITCHES = (
    *("sequence_parallel", "distributed_optimizer", "tp_comm_overlap", "overlap_grad_reduce"),
    *("overlap_param_gather", "overlap_p2p_comm", "defer_embedding_wgrad_compute", "cuda_graphs"),
    *("fsdp", "fp8_params", "deepep", "precision_aware_optimizer"),
    *("embedding_as_layer", "loss_as_layer"),
    *("bf16_gradients", "bf16_end_layers", "te_cross_entropy"),
)
VALUES = {
    **{knob: [1, 2, 4] for knob in ("tp", "pp", "cp", "vp", "ep", "etp", "micro_batch_size")},
    **{knob: [False, True] for knob in SWITCHES},
    "first_stage_layers": [2, 4],
    "last_stage_layers": [2, 4],
    "global_batch_size": [32, 128],
    "recompute": ["none", "selective", "full"],
    "recompute_layers": [None, 1],
    "recompute_modules": ["mlp", "core_attn,mlp"],
    "offload_layers": [0, 2],
    "precision": ["bf16", "fp8", "nvfp4"],
    "fp8_recipe": ["delayed", "current", "mxfp8"],
    "moe_dispatcher": ["allgather", "alltoall", "flex"],
    "cp_comm_type": ["all_gather", "a2a"],
    "gc_interval": [None, 20],
    "pipeline_layout": [None, "Et*9|t*7L", "Et*5|t*4|t*4|t*3L"],
    "bucket_size": [None, 1000],
    "switches": ["nvidia", "benchmark"],
}
# Chance seldom meets what these need.
FOR_EXPERTS = (
    {"nccl_ep": True, "moe_dispatcher": "flex", "deepep": False},
    {"expert_overlap": True, "delay_wgrad": True},
    {"permute_fusion": True, "router_fusion": True},
    {"expert_fusion": True},
    {"cuda_graph_scope": "attn"},
)


def valid_candidates(tuned, count, seed):
    chance, found = random.Random(seed), {tuned.space.baseline(): None}
    while len(found) < count:
        knobs = chance.sample(sorted(VALUES), 9)
        candidate = tuned.candidate(**{knob: chance.choice(VALUES[knob]) for knob in knobs})
        if not tuned.space.rejection(candidate):
            found[candidate] = None
    return found


def test_megatron_accepts_each_trial_and_export_and_prints_the_trials_settings(bridge_python):
    studies = [
        *(Tuned(flags) for flags in (DENSE, f"{DENSE} {BUSY}", f"{DENSE} {FSDP}")),
        *(Tuned(flags, gpu="b200") for flags in (DENSE, EXPERTS, f"{EXPERTS} {BUSY}")),
    ]
    cases = [
        (tuned, candidate)
        for seed, tuned in enumerate(studies)
        for candidate in valid_candidates(tuned, 30, seed)
    ]
    grouped = Tuned(f"{EXPERTS} --moe-grouped-gemm", gpu="b200")
    cases += [(grouped, grouped.candidate(ep=2, **settings)) for settings in FOR_EXPERTS]
    jobs = [
        (tuned, candidate, words)
        for tuned, candidate in cases
        for words in (
            tuned.words(candidate)[1:],
            ["gpt.py", *parse(shlex.split(tuned.export(**candidate.settings))).flags],
        )
    ]
    for knob in KNOB_READERS:  # each was tried with more than one value
        assert len({candidate.resolved.get(knob) for _, candidate, _ in jobs}) > 1, knob
    lines = []
    for tuned, candidate, words in jobs:
        gpu = tuned.spec.cluster.gpu
        variables = tuned.framework.environment(candidate.resolved, gpu) | {"WORLD_SIZE": "8"}
        job = {"words": words, "environment": variables, "architecture": 10 if gpu.mxfp8 else 9}
        lines.append(json.dumps(job))
    command = [bridge_python, CPU_SHIM, "--megatron-lm", Path(__file__).with_name("parser.py")]
    done = subprocess.run(command, input="\n".join(lines), capture_output=True, text=True)
    answers = re.findall(r"^parsed (.*)", done.stdout, re.M)
    assert len(answers) == len(jobs), done.stderr[-2000:]

    for (tuned, candidate, words), answer in zip(jobs, map(json.loads, answers), strict=True):
        assert not answer["error"], (answer["error"], str(candidate.settings), shlex.join(words))
        log = Log((1, 2))
        log.feed(answer["printed"].encode())
        assert not tuned.framework.mismatches(candidate.resolved, log.arguments), shlex.join(words)
        assert {name for name, _ in KNOB_READERS.values()} <= log.arguments.keys()
        run = candidate_in_log(log.arguments, tuned.spec.cluster)
        assert (run.dp, run.vp, run.etp) == (candidate.dp, candidate.vp, candidate.etp)
        assert run.scenario.shape.ffn_hidden == candidate.scenario.shape.ffn_hidden


@pytest.fixture
def tiny():
    """The command of the example study, from any folder."""
    command = YAML().load(ROOT / "studies/cpu-megatron.yaml")["workload"]["command"]
    return re.sub(r"\S+\.py", lambda file: str(ROOT / "studies" / file[0]), command)


def losses(log):
    return [float(loss) for loss in re.findall(r"lm loss: (\S+)", Path(log).read_text())]


def test_a_study_runs_to_a_winner_across_two_nodes(new_study, slurm, python_for, tiny):
    python = python_for("megatron")
    study = new_study(
        workload={"framework": "megatron", "command": tiny},
        cluster=SLURM | {"gpu": "cpu", "nodes": 2, "gpus_per_node": 1, "python": python},
        space={"pp": [1, 2], "vp": [1, 2], "micro_batch_size": 2},
        constraints="pp == vp",
        objective={"steps": [8, 12]},
        search={"confirm": 0},
    )
    result = study.run()
    baseline, *others = ran = [r for r in result.records if r.outcome != "invalid"]
    assert [(r.outcome, r.steps_run) for r in ran] == [("ok", 12)] * 3, ran[-1].log_tail
    assert (baseline.role, baseline.resolved.micro_batch_size) == ("baseline", 1)
    assert all(losses(r.log)[-1] < losses(r.log)[0] - 0.5 for r in ran)
    assert {r.resolved.vp for r in others} == {1, 2}
    assert not list(study.folder.rglob("checkpoints"))

    line = study.cli("export", "--format=overrides").stdout
    assert line.count("torchrun --standalone --nproc_per_node 1") == 1
    assert f"--micro-batch-size {result.winner.resolved['micro_batch_size']} " in line
    assert "--train-samples 80000" in line and "--save checkpoints" in line


def test_a_script_that_overrules_a_flag_voids_its_trial(new_study, python_for, tiny, tmp_path):
    script = ROOT / "studies/cpu_megatron_pretrain.py"
    overruling = "import sys\nsys.argv += ['--micro-batch-size', '8']\n"
    (own := tmp_path / "own.py").write_text(overruling + script.read_text())
    study = new_study(
        workload={"framework": "megatron", "command": tiny.replace(str(script), str(own))},
        cluster={"gpu": "cpu", "gpus_per_node": 1, "python": python_for("megatron")},
        space={"micro_batch_size": 1},
        objective={"steps": [2, 3]},
    )
    study.cli("optimize")
    record = study.records()[0]
    assert record.cause == "void" and "micro_batch_size is 8, not 1" in record.reason
    assert record.step_time_s is None
