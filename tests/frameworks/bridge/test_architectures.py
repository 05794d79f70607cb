"""Models that Bridge has no recipe for, from their config.json alone."""

import json

import pytest

from .jobs import TINY_MOE_CONFIG, losses_in, tiny_job
from .test_studies import tuned_example

SIZES = {k: v for k, v in TINY_MOE_CONFIG.items() if "expert" not in k}
ERNIE = SIZES | {
    "architectures": ["Ernie4_5_MoeForCausalLM"],
    "model_type": "ernie4_5_moe",
    "moe_num_experts": 4,
    "moe_k": 2,
    "tie_word_embeddings": False,
}
NEMOTRON_H = SIZES | {
    "architectures": ["NemotronHForCausalLM"],
    "model_type": "nemotron_h",
    "hybrid_override_pattern": "M-*-",
    "mamba_num_heads": 16,
    "mamba_head_dim": 8,
    "time_step_limit": [0.0, {"__float__": "Infinity"}],
}


def described(run, config):
    return run(tiny_job(workload={"recipe": None, "model": {"config": config}}, action="describe"))


def test_a_hybrids_shape_is_its_providers(run):
    ran = described(run, NEMOTRON_H)
    assert ran.status == 0, ran.log
    assert '"mamba_heads": 16' in ran.log and '"M-*-"' in ran.log


def test_an_architecture_that_bridge_lacks_is_refused_by_name(run):
    ran = described(run, SIZES | {"architectures": ["NewForCausalLM"], "model_type": "new"})
    assert ran.status and "Bridge cannot build a NewForCausalLM" in ran.log
    assert "Traceback" not in ran.log


@pytest.mark.exhaustive
def test_a_model_with_no_recipe_is_tuned_and_its_export_trains(bridge, python_for, tmp_path):
    (config := tmp_path / "ernie.json").write_text(json.dumps(ERNIE))
    exported, trial = tuned_example(
        tmp_path, python_for("bridge"), f"workload.model={config}", "space.ep=2"
    )
    ended = bridge.run("live:run_script", exported, ranks=2)
    assert ended.status == 0, ended.log
    assert trial[21] < trial[1] - 0.5
    assert losses_in(ended.log) == pytest.approx(trial, abs=0.1)
