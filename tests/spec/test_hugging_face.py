import json
import shutil

import pytest
from pytest import approx

from nemo_tune.errors import InputError
from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.spec import Spec, read


def config(kind, layers, hidden, ffn, heads, kv_heads, vocab, **others):
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": ffn,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocab,
        **others,
    }


LLAMA = config("llama", 32, 4096, 14336, 32, 8, 128256)
MLA = {"kv_lora_rank": 512, "qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "v_head_dim": 128}
DEEPSEEK = config("deepseek_v3", 61, 7168, 18432, 128, 128, 129280, q_lora_rank=1536, **MLA) | {
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "moe_intermediate_size": 2048,
    "first_k_dense_replace": 3,
    "num_nextn_predict_layers": 1,
}
QWEN_EXPERTS = {"head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8}
GEMMA = config("gemma2", 42, 3584, 14336, 16, 8, 256000, head_dim=256, sliding_window=4096)
GEMMA |= {"cache_implementation": "hybrid", "transformers_version": "4.42.0"}
QWEN_NEXT = config("qwen3_next", 48, 2048, 5120, 16, 2, 151936, head_dim=256) | {
    "full_attention_interval": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_num_key_heads": 16,
    "linear_num_value_heads": 32,
    "num_experts": 512,
    "num_experts_per_tok": 10,
    "moe_intermediate_size": 512,
    "shared_expert_intermediate_size": 512,
}
MAMBA = {"mamba_head_dim": 64, "ssm_state_size": 128, "n_groups": 8, "mlp_hidden_act": "relu2"}
NEMOTRON_H = config("nemotron_h", 52, 4096, 21504, 32, 8, 131072, mamba_num_heads=128, **MAMBA)
NEMOTRON_H["hybrid_override_pattern"] = "M-M-M-M*-" + "M-M-M-M-M*-" * 3 + "M-M-M-M-M-"
NEMOTRON_3 = config("nemotron_h", 52, 2688, 1856, 32, 2, 131072, head_dim=128, **MAMBA) | {
    "hybrid_override_pattern": "MEMEM*E" * 5 + "MEMEMEM*EMEMEMEME",
    "mamba_num_heads": 64,
    "n_routed_experts": 128,
    "num_experts_per_tok": 6,
    "moe_intermediate_size": 1856,
    "moe_shared_expert_intermediate_size": 3712,
}
# The sizes in each model's config.json, and the billions of parameters that its makers publish.
WELL_KNOWN = {
    "Llama 3 8B": (LLAMA, 8.03),
    "Llama 3.1 405B": (config("llama", 126, 16384, 53248, 128, 8, 128256), 405),
    "Llama 3.2 1B": (
        config("llama", 16, 2048, 8192, 32, 8, 128256, tie_word_embeddings=True),
        1.23,
    ),
    "Qwen3 32B": (config("qwen3", 64, 5120, 25600, 64, 8, 151936, head_dim=128), 32.8),
    "Qwen3 30B-A3B": (
        config("qwen3_moe", 48, 2048, 6144, 32, 4, 151936, moe_intermediate_size=768)
        | QWEN_EXPERTS,
        30.5,
    ),
    "Qwen3 235B-A22B": (
        config("qwen3_moe", 94, 4096, 12288, 64, 4, 151936, moe_intermediate_size=1536)
        | QWEN_EXPERTS,
        235,
    ),
    "Mixtral 8x7B": (
        config(
            "mixtral", 32, 4096, 14336, 32, 8, 32000, num_local_experts=8, num_experts_per_tok=2
        ),
        46.7,
    ),
    "DeepSeek V3, without its MTP layer": (DEEPSEEK | {"num_nextn_predict_layers": 0}, 671),
    "DeepSeek V3": (DEEPSEEK, 685),
    "Gemma 2 9B": (GEMMA, 9.24),
    "Qwen3-Next 80B-A3B, without its MTP layer": (QWEN_NEXT, 80),
    "Nemotron-H 8B": (NEMOTRON_H, 8.1),
    "Nemotron 3 Nano": (NEMOTRON_3, 31.6),
    "MiniMax M2": (
        config("minimax_m2", 62, 3072, 1536, 48, 8, 200064, head_dim=128)
        | {"num_local_experts": 256, "num_experts_per_tok": 8},
        229,
    ),
    "MiMo 7B": (config("mimo", 36, 4096, 11008, 32, 8, 151680, num_nextn_predict_layers=1), 7.83),
    "gpt-oss-120b": (
        config("gpt_oss", 36, 2880, 2880, 64, 8, 201088, num_local_experts=128)
        | {"num_experts_per_tok": 4, "sliding_window": 128},
        116.8,
    ),
}
COMMAND = "workload: {command: train, model: %s}"


@pytest.fixture
def saved(tmp_path):
    def save(config):
        (tmp_path / "hf").mkdir(exist_ok=True)
        text = config if isinstance(config, str) else json.dumps(config, indent=2)
        (tmp_path / "hf/config.json").write_text(text)
        return "hf/config.json"

    return save


def parameters(config):
    sizes = {"model": {"config": config}, "seq_length": 128, "global_batch_size": 8}
    study = {
        "workload": {"command": ["train"], **sizes},
        "cluster": {"executor": "slurm", "gpu": "h100"},
        "space": {"tp": 1},
    }
    return estimate(build_space(read(study)).valid[0]).memory.weights * 2**30 / 2


@pytest.mark.parametrize("name", WELL_KNOWN)
def test_the_parameter_count_is_the_published_one(name):
    config, billions = WELL_KNOWN[name]
    assert parameters(config) == approx(billions * 1e9, rel=0.01)


@pytest.mark.slow
def test_a_saved_config_has_the_parameters_that_transformers_builds():
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    kinds = "llama mixtral qwen2_moe qwen3 gemma gemma2 nemotron olmoe phi3 glm4_moe qwen3_next"
    for kind in kinds.split():
        real = transformers.AutoConfig.for_model(kind, num_hidden_layers=4, num_key_value_heads=4)
        with torch.device("meta"):
            built = transformers.AutoModelForCausalLM.from_config(real).num_parameters()
        assert parameters(json.loads(real.to_json_string())) == approx(built, rel=0.005), kind


def space_of(model, **workload):
    workload = {"model": model, "seq_length": 4096, "global_batch_size": 64, **workload}
    cluster = {"executor": "slurm", "gpu": "h100", "gpus_per_node": 8}
    return build_space(read({"workload": workload, "cluster": cluster, "space": {"tp": "auto"}}))


def test_layers_that_no_estimate_covers_leave_a_space_without_estimates():
    jamba = LLAMA | {"model_type": "jamba", "mamba_d_state": 16}
    valid = space_of({"config": jamba}, framework="bridge").valid
    assert [(c.tp, estimate(c)) for c in valid] == [(1, None), (2, None), (4, None), (8, None)]


def test_bridge_is_given_only_the_sizes_that_the_study_changes():
    """A stored study holds all of them."""
    stored = {"config": DEEPSEEK, "layers": 5, "expert_layers": 2, "hidden": 7168, "experts": 16}
    space = space_of(stored, framework="bridge")
    stated = space.spec.workload.model.model_dump(exclude_none=True, exclude={"config"})
    assert stated == {"layers": 5, "experts": 16}
    assert (space.scenario.shape.expert_layers, space.scenario.shape.hidden) == (2, 7168)


def test_bridge_takes_a_config_whose_keys_only_it_knows():
    space = space_of({"config": {"model_type": "new", "d_model": 64}}, framework="bridge")
    assert space.valid and space.scenario.shape is None


def test_no_nemo_recipe_is_resized_to_a_hybrid():
    with pytest.raises(InputError, match=r"resized to a nemotron_h\. Set framework to bridge"):
        space_of({"config": NEMOTRON_H}, recipe="llama3_8b")


def test_infinity_outlives_being_stored(study, saved):
    spec = study(COMMAND % saved(NEMOTRON_H | {"time_step_limit": [0.0, float("inf")]}))
    assert Spec.model_validate_json(spec.model_dump_json()).workload == spec.workload


def test_a_file_and_its_folder_give_one_model_which_outlives_them(study, saved, tmp_path):
    by_file, by_folder = study(COMMAND % saved(LLAMA)), study(COMMAND % "hf")
    assert by_file.workload == by_folder.workload
    assert by_file.workload.model.config == LLAMA
    shutil.rmtree(tmp_path / "hf")
    assert Spec.model_validate(by_file.model_dump(mode="json")).workload == by_file.workload


def test_a_hub_name_is_found_in_the_hubs_cache(study, tmp_path, monkeypatch):
    cached = tmp_path / "hub/models--maker--tiny"
    (cached / "snapshots/abc").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("abc")
    (cached / "snapshots/abc/config.json").write_text(json.dumps(LLAMA))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    assert study(COMMAND % "maker/tiny").workload.model.config == LLAMA


def test_a_name_that_the_hub_does_not_give_is_refused(refusal, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert "maker/tiny is no file or folder" in refusal(COMMAND % "maker/tiny")


def test_a_stated_size_changes_the_configs(study, saved):
    model = study(COMMAND % f"{{config: {saved(DEEPSEEK)}, layers: 5, experts: 16}}").workload.model
    assert (model.layers, model.expert_layers, model.experts, model.top_k) == (5, 2, 16, 8)
    assert model.config == DEEPSEEK


def test_gemma_alternates_its_window_and_an_unused_one_is_none(study, saved):
    gemma = study(COMMAND % saved(GEMMA)).workload.model
    assert (gemma.window, gemma.full_attention_every, gemma.head_size) == (4096, 2, 256)
    unused = LLAMA | {"sliding_window": 4096, "use_sliding_window": False}
    assert study(COMMAND % saved(unused)).workload.model.window is None


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ({"hidden_size": 4096}, "has no model_type"),
        (LLAMA | {"vocab_size": None}, "lacks vocab_size"),
        (LLAMA | {"num_attention_heads": 0}, "num_attention_heads cannot be 0"),
        (LLAMA | {"intermediate_size": [1, 2]}, "intermediate_size cannot be [1, 2]"),
        (LLAMA | {"num_local_experts": 8}, "lacks num_experts_per_tok"),
        ('{\n"model_type": llama}', "hf/config.json:2: is not JSON"),
        ("[]", "holds no keys"),
        *(
            pytest.param("[" * depth + "]" * depth, "config.json: is nested over 20", id=str(depth))
            for depth in (21, 600, 200_000)
        ),
    ],
)
def test_a_config_that_cannot_be_sized_is_refused(refusal, saved, given, said):
    message = refusal(COMMAND % saved(given))
    assert message.startswith("study.yaml:1: workload.model: ") and said in message


def test_a_missing_file_is_not_taken_for_a_hub_name(refusal):
    assert "hf/config.json: cannot be read" in refusal(COMMAND % "hf/config.json")
