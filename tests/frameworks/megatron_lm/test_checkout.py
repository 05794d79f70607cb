"""A checkout is asked which flags it has, and then gets no others."""

import json
import os
import subprocess
import sys

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.measure import Log
from tests.environments.bridge_python import CPU_SHIM
from tests.frameworks.megatron_lm.commands import DENSE, EXPERTS, Tuned
from tests.frameworks.megatron_lm.test_real_megatron import valid_candidates

# A fork with a flag of its own, and few of Megatron's. With `check`, it only parses its flags.
FORK = """import argparse
parser = argparse.ArgumentParser(allow_abbrev=False)
for flag in "{valued} own-flag log-interval train-iters lr-decay-iters".split():
    parser.add_argument("--" + flag)
for flag in "bf16", "mock-data":
    parser.add_argument("--" + flag, action="store_true")
parser.add_argument("--recompute-granularity", choices=["selective"])
parser.parse_args()
for step in range(1, 101):
    print(f" iteration {{step}}/ 100 | elapsed time per iteration (ms): 900.0 | lm loss: 6.5E+00 |")
"""
PARSE_EACH = """import argparse, json, runpy, sys
def each(parser):
    for words in json.load(open(sys.argv[1])):
        parse(parser, words)
    print("all were taken"); sys.exit()
parse, argparse.ArgumentParser.parse_args = argparse.ArgumentParser.parse_args, each
runpy.run_path(sys.argv[2], run_name="__main__")
"""


def test_a_forks_missing_flags_are_not_swept_and_plan_says_so(new_study):
    valued = " ".join(flag[2:] for flag, values in Flags(DENSE.split()) if values)
    valued = valued.replace("train-iters", "tensor-model-parallel-size")
    command = f"{sys.executable} pretrain.py {DENSE} --own-flag 1"
    study = new_study(workload={"framework": "megatron", "command": command})
    study.edit(cluster={"gpu": "h100", "gpus_per_node": 2})
    (study.folder / "pretrain.py").write_text(FORK.format(valued=valued))
    study.edit(search={"budget": {"trials": 3}})
    assert {record.outcome for record in study.run().records if record.is_launched} == {"ok"}
    plan = study.cli("plan").stdout.replace("\n", " ")
    assert "pp (--pipeline-model-parallel-size)" in plan and "recompute full (" in plan


def test_a_logs_table_tells_the_flags_too(tmp_path):
    names = ("hidden_size", "num_layers", "tensor_model_parallel_size", "micro_batch_size")
    table = [f"  {name} {'.' * 9} 1" for name in names]
    banners = ("------- arguments -------", "------- end of arguments -------")
    (log := tmp_path / "log").write_text("\n".join([banners[0], *table, banners[1], ""]))
    lacks = Tuned(workload={"log": str(log)}).space.scenario.release.lacks
    assert {"fsdp", "pp", "precision=fp8"} <= lacks and "tp" not in lacks


def checkouts():
    """Only the latest packages of Megatron Core have its parser, so older ones come from git."""
    folders = list(filter(None, os.environ.get("MEGATRON_CHECKOUTS", "").split(":")))
    skip = pytest.mark.skip(reason="set MEGATRON_CHECKOUTS to clones of Megatron-LM, as in PATH")
    return [pytest.param("", id="installed"), *(folders or [pytest.param("", marks=skip)])]


@pytest.mark.exhaustive
@pytest.mark.parametrize("folder", checkouts())
def test_a_real_parser_gets_only_flags_that_it_takes(bridge_python, tmp_path, folder):
    python = [bridge_python, *([] if folder else [CPU_SHIM, "--megatron-lm"])]
    options = {"capture_output": True, "env": os.environ | {"PYTHONPATH": folder}}
    program = tmp_path / "pretrain.py"
    program.write_text("from megatron.training.arguments import parse_args\nparse_args()\n")
    for name, data in Tuned().framework.files().items():
        (tmp_path / name).write_bytes(data)
    asked = subprocess.run([*python, tmp_path / "entry.py", program, *DENSE.split()], **options)
    log = Log((1, 2))
    log.feed(asked.stdout)
    assert log.notes["result"]["options"], asked.stderr[-2000:]

    lines = []
    for seed, (flags, gpu) in enumerate([(DENSE, "h100"), (EXPERTS, "b200")]):
        tuned = Tuned(flags, gpu=gpu)
        tuned.space = build_space(tuned.spec, description=log.notes["result"])
        usual = build_space(tuned.spec.model_copy(update={"space": None}), (), log.notes["result"])
        starts = [usual.recommended() or usual.valid[0], *usual.valid[:: len(usual.valid) // 40]]
        flips = [flip for candidate in starts for flip in usual.flips(candidate)]
        lines += [tuned.words(c)[2:] for c in (*valid_candidates(tuned, 40, seed), *starts, *flips)]
    (tmp_path / "lines").write_text(json.dumps(lines))
    (tmp_path / "each.py").write_text(PARSE_EACH)
    done = subprocess.run([*python, tmp_path / "each.py", tmp_path / "lines", program], **options)
    assert b"all were taken" in done.stdout, done.stderr[-300:]
