"""`optimize` and `verify` as a user runs them, on real NeMo, Bridge and Megatron-LM."""

import json
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest

from nemo_tune.frameworks.megatron_lm.command_line import parse
from nemo_tune.storage import read_study
from nemo_tune.verify.curves import curve_of
from nemo_tune.verify.verdict import verification_of
from tests.frameworks.bridge import jobs as bridge_jobs
from tests.frameworks.nemo.worker import jobs as nemo_jobs
from tests.frameworks.warm_python import run_ranks
from tests.studies import NEMO_TUNE, ROOT, TINY_LLAMA, until

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.exhaustive

MEGATRON = (
    f"torchrun --nproc_per_node 2 {ROOT}/studies/cpu_megatron_pretrain.py --num-layers 2 "
    "--hidden-size 64 --num-attention-heads 4 --swiglu --normalization RMSNorm "
    "--position-embedding-type rope --disable-bias-linear --attention-dropout 0 --hidden-dropout 0 "
    "--seq-length 32 --max-position-embeddings 32 --tokenizer-type NullTokenizer --vocab-size 127 "
    "--micro-batch-size 1 --global-batch-size 4 --bf16 --lr 1e-2 --train-iters 1000 "
    "--lr-warmup-iters 5 --log-interval 100 --save real --load real --save-interval 2 "
    "--tensorboard-dir real --eval-iters 1 --eval-interval 500 --use-distributed-optimizer "
    "--transformer-impl local --distributed-backend gloo --num-workers 0"
)
FLAT = {"tp": 1, "pp": 1, "cp": 1, "micro_batch_size": 1}
WORKLOADS = {
    "megatron": {"framework": "megatron", "command": MEGATRON},
    "nemo": TINY_LLAMA
    | {"overrides": nemo_jobs.LEARNS | {"trainer.strategy.context_parallel_size": 1}},
    "bridge": TINY_LLAMA
    | {"framework": "bridge"}
    | {"overrides": bridge_jobs.LEARNS | {"model.context_parallel_size": 1}},
}
TP, PP = {"tp": 2, "micro_batch_size": 2}, {"pp": 2, "micro_batch_size": 2}


@pytest.fixture
def tuned(new_study, python_for):
    """A finished study, whose one candidate has won."""

    def tune(framework, space, gpus=2, **workload):
        study = new_study(
            workload=WORKLOADS[framework] | workload,
            cluster={"gpu": "cpu", "gpus_per_node": gpus, "python": python_for(framework)},
            space=FLAT | space,
            objective={"steps": [2, 3]},
            search={"baseline": False},
        )
        assert study.run().winner, study.records()[-1].log_tail
        return study

    return tune


def verified(study, steps=12):
    done = study.cli("verify", "--steps", steps, "--json")
    assert done.stdout, done.stderr
    found = json.loads(done.stdout)
    assert done.returncode == (found["verdict"] != "safe"), done.stderr
    return found


def jobs_of(study):
    return sorted(re.sub(r"verify-|-\w+$", "", job.name) for job in study.output.glob("verify/*"))


@pytest.mark.parametrize(
    ("framework", "layout"),
    [
        ("nemo", PP),
        pytest.param("bridge", TP, marks=exhaustive),
        pytest.param("nemo", TP, marks=exhaustive),
        pytest.param("bridge", PP, marks=exhaustive),
        pytest.param("megatron", PP, marks=exhaustive),
    ],
    ids=str,
)
def test_a_winner_with_another_layout_is_safe(tuned, framework, layout):
    study = tuned(framework, layout)
    found = verified(study)
    assert found["verdict"] == "safe", found["reason"]
    own, exported, resumed = (found["runs"][name] for name in ("workload", "export", "resumed"))
    assert exported["steps"] + resumed["steps"] == own["steps"] == list(range(1, 23))
    assert exported["losses"][0] == pytest.approx(own["losses"][0], abs=0.003)  # the same weights
    assert exported["validation_loss"] > 0
    assert Path(found["checkpoint"]).is_relative_to(study.output)
    assert not any("own layout" in sentence for sentence in found["unproved"])
    if framework != "megatron":
        ran = Path(exported["log"]).with_name("exported.py").read_text()
        assert ran == study.cli("export", "--format=recipe").stdout


def test_a_killed_verification_is_adopted_and_its_verdict_stays_with_its_export(tuned):
    study = tuned("megatron", TP)
    command = [*NEMO_TUNE, "verify", study.file, "--steps", "12"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as killed:
        until(lambda: list(study.output.glob("verify/verify-workload-*/started")))
        killed.send_signal(signal.SIGKILL)
    done = study.cli("verify", "--steps", 12)
    assert done.returncode == 0 and "safe: " in done.stdout, done.stdout + done.stderr
    assert "validation loss" in done.stdout and "cannot show a slow drift" in done.stdout
    assert jobs_of(study) == ["export", "resumed", "weights", "workload"]
    assert not (study.folder / "real").exists()
    assert verification_of(read_study(study.spec)).verdict == "safe"
    assert "The export, verified: safe" in (study.output / "report.html").read_text()

    study.edit(space={"micro_batch_size": 4})
    study.run()
    assert verification_of(read_study(study.spec)) is None


@pytest.mark.parametrize(
    ("framework", "path"),
    [("nemo", "optim.config.lr"), pytest.param("bridge", "optimizer.lr", marks=exhaustive)],
)
def test_a_doubled_learning_rate_departs(tuned, framework, path):
    found = verified(tuned(framework, {path: 0.02}, gpus=1), steps=4)
    assert found["verdict"] == "departs", found["reason"]


@pytest.mark.parametrize(
    ("framework", "space", "workload"),
    [
        ("megatron", {}, {"command": f"{MEGATRON} --no-save-optim"}),
        pytest.param("bridge", {"checkpoint.save_optim": False}, {}, marks=exhaustive),
        pytest.param("nemo", {"trainer.strategy.ckpt_save_optimizer": False}, {}, marks=exhaustive),
    ],
    ids=["megatron", "bridge", "nemo"],
)
def test_an_export_that_cannot_resume_fails(tuned, framework, space, workload):
    found = verified(tuned(framework, space, gpus=1, **workload), steps=2)
    assert found["verdict"] == "fails" and "cannot resume" in found["reason"], found["reason"]


@exhaustive
@pytest.mark.parametrize("layout", [TP, PP], ids=str)
def test_a_run_resumes_at_the_winners_layout_by_the_exports_instructions(tuned, python_for, layout):
    own = MEGATRON.replace("--vocab-size 127", "--vocab-size 255")  # both layouts pad it alike
    study = tuned("megatron", layout, command=own)
    printed = study.cli("export", "--format=overrides")
    (cure,) = set(re.findall(r"old settings and (--[\w-]+)", printed.stdout + printed.stderr))
    exported = printed.stdout.splitlines()[-1]

    def train(command, more):
        line, log = parse(shlex.split(f"{command} --log-interval 1 {more}")), study.folder / "log"
        run_ranks([*line.program(python_for("megatron")), *line.flags], 2, log, cwd=study.folder)
        return log.read_text()

    def losses(command, more):
        return curve_of(train(command, more).splitlines()).losses

    rarely = "--save-interval 1000"
    train(own, f"--exit-interval 5 {rarely}")
    assert "mismatch after resume" in train(exported, "--exit-interval 10")
    unbroken = losses(own, f"--exit-interval 10 --save aside {rarely}")
    del unbroken[6]
    assert list(losses(own, f"{cure} --exit-interval 6")) == [6]
    forgetful = losses(exported, f"--exit-interval 10 --no-load-optim --save aside {rarely}")
    assert losses(exported, f"--exit-interval 10 {rarely}") == pytest.approx(unbroken, abs=0.02)
    assert forgetful != pytest.approx(unbroken, abs=0.1)
