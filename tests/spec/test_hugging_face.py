import json
import shutil

import pytest
from pytest import approx

from nemo_tune.estimate import estimate
from nemo_tune.frameworks import build_space
from nemo_tune.spec import Spec, read
from nemo_tune.spec.hugging_face import FAMILIES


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
    "Gemma 2 9B": (config("gemma2", 42, 3584, 14336, 16, 8, 256000, sliding_window=4096), 9.24),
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
def test_each_family_has_the_parameters_that_transformers_builds(tmp_path):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    experts = {"num_experts_per_tok": 2, "moe_intermediate_size": 1024}
    for kind in FAMILIES.keys() & transformers.CONFIG_MAPPING.keys():
        sizes = config(kind, 6, 2048, 6144, 16, 16 if FAMILIES[kind].has_mla else 4, 16000)
        if key := FAMILIES[kind].experts_key:
            has_own_width = hasattr(transformers.CONFIG_MAPPING[kind](), "moe_intermediate_size")
            sizes |= {key: 4} | (experts if has_own_width else {"num_experts_per_tok": 2})
        if kind == "deepseek_v2":
            sizes["first_k_dense_replace"] = 1
        real = transformers.AutoConfig.for_model(**sizes, pad_token_id=0)
        with torch.device("meta"):
            built = transformers.AutoModelForCausalLM.from_config(real).num_parameters()
        assert parameters(json.loads(real.to_json_string())) == approx(built, rel=0.002), kind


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


def test_gemma_alternates_its_window_and_llama_has_none(study, saved):
    gemma = study(COMMAND % saved(WELL_KNOWN["Gemma 2 9B"][0])).workload.model
    assert (gemma.window, gemma.full_attention_every, gemma.head_size) == (4096, 2, 256)
    assert study(COMMAND % saved(LLAMA | {"sliding_window": 4096})).workload.model.window is None


@pytest.mark.parametrize(
    ("given", "said"),
    [
        (LLAMA | {"model_type": "jamba"}, "the architecture jamba cannot be sized"),
        ({"hidden_size": 4096}, "has no model_type"),
        (LLAMA | {"vocab_size": None}, "lacks vocab_size"),
        (LLAMA | {"num_attention_heads": 0}, "num_attention_heads cannot be 0"),
        (LLAMA | {"intermediate_size": [1, 2]}, "intermediate_size cannot be [1, 2]"),
        (LLAMA | {"model_type": "mixtral"}, "lacks num_local_experts"),
        (DEEPSEEK | {"v_head_dim": 256}, "v_head_dim is not its qk_nope_head_dim"),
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
