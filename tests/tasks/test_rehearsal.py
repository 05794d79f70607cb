"""Which cut-down jobs `check --job` runs, and what it makes of their ends.

No GPU's switch can fail on a CPU, so a function stands in for the jobs. tests/test_real_nemo.py
runs real ones.
"""

import dataclasses

import pytest

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.run.result import planned
from nemo_tune.spec import read
from nemo_tune.tasks.rehearsal import rehearse


def cut_down(recipe="llama3_70b", gpu="h100", switches="benchmark", **workload):
    cluster = {"executor": "slurm", "gpu": gpu, "nodes": 128}
    spec = read({"name": "test", "workload": {"recipe": recipe, **workload}, "cluster": cluster})
    space = build_space(spec.keeping({"switches": switches}))
    return build_space(framework_of(spec).cut_down(space.scenario, space.choices))


def rehearsed(space, fails=lambda _: False, cause="crash", blame=Blame.SETTINGS):
    """The failures that are named, and the candidates that ran."""
    ran = []

    def train(candidate):
        ran.append(candidate)
        failure = {"outcome": Outcome.FAILED, "cause": cause, "blame": blame}
        end = failure if fails(candidate.resolved) else {"outcome": Outcome.OK}
        return dataclasses.replace(planned(candidate), **end)

    return [said for has_passed, said in rehearse(space, train) if not has_passed], ran


@pytest.mark.parametrize(
    ("recipe", "gpu", "switch"),
    [
        ("llama3_8b", "gb200", "cuda_graphs"),
        ("llama31_405b", "h100", "tp_comm_overlap"),
        ("qwen3_235b_a22b", "gb200", "overlap_p2p_comm"),
        ("deepseek_v3", "h100", "deepep"),
    ],
)
def test_a_few_jobs_on_one_node_try_each_precision_with_its_switches(recipe, gpu, switch):
    failures, ran = rehearsed(cut_down(recipe, gpu))
    assert not failures and len(ran) <= 6
    assert {(c.nodes, c.scenario.shape.layers) for c in ran} == {(1, 4)}
    assert {c.resolved["precision"] for c in ran if c.resolved.get(switch)} >= {"bf16", "fp8"}
    assert any(c.resolved["fsdp"] for c in ran)


def test_overrides_of_the_whole_models_depth_are_left_out():
    overrides = {"model.config.num_layers": 40, "optim.config.lr": 0.1}
    assert cut_down(overrides=overrides).spec.workload.overrides == {"optim.config.lr": 0.1}


def test_each_switch_that_fails_is_named_with_its_precision():
    def fails(settings):
        is_fp8 = settings["precision"] == "fp8"
        return settings["defer_embedding_wgrad_compute"] or (is_fp8 and settings["tp_comm_overlap"])

    failures, _ = rehearsed(cut_down(), fails)
    assert sorted(" ".join(said.split()[:4]).rstrip(".") for said in failures) == [
        "defer_embedding_wgrad_compute fails in bf16",
        "defer_embedding_wgrad_compute fails in fp8",
        "tp_comm_overlap fails in fp8",
    ]
    # Here TP's overlap is off in FP8, and must not come on while the culprit is looked for.
    failures, _ = rehearsed(cut_down(switches="nvidia"), fails)
    assert "defer_embedding_wgrad_compute fails in fp8" in " ".join(failures)


@pytest.mark.parametrize(
    ("fails", "named"),
    [
        (lambda settings: settings["precision"] == "fp8", "fails in fp8"),
        (lambda settings: settings["fsdp"], "with fsdp"),
        (lambda s: s["tp_comm_overlap"] and s["overlap_p2p_comm"], "No switch fails alone"),
    ],
)
def test_no_switch_is_blamed_for_anothers_fault(fails, named):
    failures, _ = rehearsed(cut_down(), fails)
    assert failures and all(named in said for said in failures)


def test_a_fault_of_the_set_up_ends_it_after_one_job():
    failures, ran = rehearsed(cut_down(), lambda _: True, "setup", Blame.SETUP)
    assert len(failures) == len(ran) == 1
