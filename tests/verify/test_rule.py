"""The rule for two loss curves, what they are compared with, and what is refused."""

import math
from dataclasses import replace

import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron_lm.verification import verifying_command
from nemo_tune.frameworks.worker.job import Stretch
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read
from nemo_tune.verify.curves import LIMIT, Curve, break_in_resuming, curve_of, departure
from nemo_tune.verify.references import own_settings, references
from tests.frameworks.megatron_lm.commands import DENSE, Tuned

FALLING = Curve({step: 3 + 7 * math.exp(-step / 40) for step in range(1, 301)})


def scaled(curve, factor, steps):
    losses = {step: loss * factor ** (step in steps) for step, loss in curve.losses.items()}
    return replace(curve, losses=losses)


def test_one_odd_step_is_no_departure_and_ten_are():
    assert departure(FALLING, scaled(FALLING, 1.05, [100])) is None
    clause = departure(FALLING, scaled(FALLING, 0.95, range(100, 110)))
    assert clause == "its loss is 5.0% below the workload's over steps 100 to 109"


def test_another_learning_rate_departs_before_any_loss_shows_it():
    own = replace(FALLING, learning_rates={1: 0.0, 2: 1.5e-7})
    assert "at step 2 is 3e-07" in departure(own, replace(own, learning_rates={1: 0.0, 2: 3e-7}))


def test_a_resumed_run_must_go_on_at_its_step_with_its_weights():
    def part(steps, factor=1.0):
        losses = {step: FALLING.losses[step] * factor for step in steps}
        return Curve(losses, step_times=dict.fromkeys(steps, 1.0))

    saved, rest = part(range(1, 101)), range(101, 111)
    assert break_in_resuming(FALLING, saved, part(rest, 1.03)) is None
    assert "jumps by 50%" in break_in_resuming(FALLING, saved, part(rest, 1.5))
    assert "at step 1, and not at 101" in break_in_resuming(FALLING, saved, part(range(1, 11)))


def test_a_loss_that_ends_not_finite_departs():
    line = "iteration {}/ 9 | elapsed time per iteration (ms): 5 | lm loss: {} |"
    own, other = (curve_of([line.format(1, 2.0), line.format(2, last)]) for last in (1.9, "nan"))
    assert departure(own, other) == "its loss is not finite at step 2"


@pytest.mark.parametrize("name", ["nemo2-geneformer", "megatron-lm-gpt2", "megatron-bridge-evo2"])
def test_real_logs_give_curves_that_the_rule_tells_from_worse_ones(shared, name):
    real = curve_of((shared / f"logs/{name}.log").read_text(errors="replace").splitlines())
    assert len(real.losses) >= 10 and real.learning_rates
    assert departure(real, scaled(real, 1 + LIMIT / 2, real.losses)) is None
    assert departure(real, scaled(real, 1 + LIMIT * 2, real.losses))


def compared_with(space, **winner):
    found = references(space, space.candidate(Settings(winner)))
    return [(c.tp, c.value("precision"), bool(c.value("fsdp"))) for c in found]


def test_the_reference_has_the_workloads_numerics_whatever_the_space_fixes():
    space = Tuned(space={"precision": "fp8", "tp": 2}, constraints="tp == 2").space
    assert compared_with(space, precision="fp8", tp=2) == [(1, "bf16", False), (2, "bf16", False)]


def test_a_recipe_that_does_not_fit_the_cluster_gives_only_its_numerics():
    cluster = {"executor": "slurm", "gpu": "h100", "gpus_per_node": 1}
    space = build_space(read({"workload": {"recipe": "llama3_8b"}, "cluster": cluster}))
    winner = space.candidate(Settings(cp=1, precision="fp8"))
    (reference,) = references(space, winner)
    assert (reference.cp, reference.value("precision")) == (1, "bf16")
    assert own_settings(space, winner).cp == 2


def test_fsdp_shares_weights_only_through_the_seed_and_so_needs_the_same_shards():
    space = Tuned(f"{DENSE} --tensor-model-parallel-size 2").space
    assert compared_with(space, tp=1, fsdp=True) == [(1, "bf16", False)]


def test_a_stretch_keeps_the_runs_schedule_and_router_and_none_of_its_folders():
    real = (
        "--save /real --load /real --tensorboard-dir /real --non-persistent-global-ckpt-dir /real "
        "--result-rejected-tracker-filename /real --wandb-project real "
        "--pretrained-checkpoint /real"
    )
    text = f"# A note.\ntorchrun gpt.py {DENSE} --rampup-batch-size 8 8 640 {real}"
    stretch = Stretch(text, 300, load="/ours/a", save="/ours/b", validates=True)
    line = " ".join(verifying_command(stretch, "python"))
    assert f"{DENSE} --rampup-batch-size 8 8 640 --exit-interval 300" in line
    assert "real" not in line and "--load /ours/a" in line and "--save /ours/b" in line


def test_what_cannot_be_verified_is_refused_before_any_job(new_study):
    study = new_study(space={"tp": [1]})
    study.run()
    for words, said in (((), "can be verified"), (("--steps", 0), "Give 1 or more")):
        done = study.cli("verify", *words)
        assert done.returncode == 2 and said in done.stderr
    assert not (study.output / "verify").exists()


def test_a_reference_has_the_winners_batch_and_sequence_length_and_its_own_numerics():
    space = {"tp": 2, "precision": "fp8", "gbs": 64, "data.seq_length": 4096}
    cluster = {"executor": "slurm", "gpu": "h100"}
    study = {"workload": {"recipe": "llama3_8b"}, "cluster": cluster, "space": space}
    space = build_space(read(study))
    [winner] = space.valid
    own, in_its_layout = references(space, winner)
    assert (own.tp, in_its_layout.tp) == (1, 2)
    for reference in (own, in_its_layout):
        assert (reference.tokens_per_step, reference.value("precision")) == (64 * 4096, "bf16")
