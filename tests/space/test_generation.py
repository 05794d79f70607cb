import random

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.space import generation
from nemo_tune.space.knobs import KNOBS
from nemo_tune.spec import read

VALUES = {
    **{name: knob.choices for name, knob in KNOBS.items() if knob.choices},
    **{name: (False, True) for name, knob in KNOBS.items() if knob.kind == "switch"},
    **dict.fromkeys(("tp", "pp", "cp", "vp", "ep", "etp", "micro_batch_size"), (1, 2, 3, 4, 8)),
    "nodes": (1, 2, 3),
    "global_batch_size": (8, 24, 64),
    "first_stage_layers": (None, 4, 6),
    "pipeline_layout": (None, "Et*16|t*16L", "E(t*8|)*3t*8L"),
    "recompute_layers": (None, 0, 2),
    "recompute_modules": ("mlp", "layernorm", "mla_up_proj"),
    "offload_layers": (0, 4),
    "model.config.num_layers": (30, 32),
    "model.config.cpu_offloading": (False, True),
    "env.A": (1, 2),
}
WORKLOADS = [
    {"recipe": "llama3_8b", "seq_length": 4112},
    {"recipe": "llama3_70b"},
    {"recipe": "mixtral_8x7b"},
    {"recipe": "deepseek_v2_lite"},
    {"recipe": "qwen3_30b_a3b", "framework": "bridge"},
    {"command": "run"},
]


def random_study(chance):
    names = chance.sample(sorted(VALUES), 7)
    knobs = {name: chance.sample(VALUES[name], 2) for name in names}
    workload = chance.choice(WORKLOADS)
    if "command" in workload:
        knobs.pop("switches", None)
    if "offload_layers" in knobs:
        knobs.pop("model.config.cpu_offloading", None)
    cluster = {"executor": "slurm", "nodes": 4, "gpu": chance.choice(["h100", "gb200"])}
    return read({"workload": workload, "cluster": cluster, "space": knobs})


@pytest.mark.slow
def test_skipping_lists_what_judging_every_point_does(monkeypatch):
    chance, valid = random.Random(0), 0
    for _ in range(100):
        spec = random_study(chance)
        monkeypatch.setattr(generation, "_WHOLE_UP_TO", 10**9)
        whole = build_space(spec)
        expected = [c.settings for c in whole.valid], whole.rejected.total()
        monkeypatch.setattr(generation, "_WHOLE_UP_TO", 0)
        skipping = build_space(spec)
        assert ([c.settings for c in skipping.valid], skipping.rejected.total()) == expected
        valid += len(whole.valid)
    assert valid > 500


def test_the_limit_counts_valid_candidates(monkeypatch):
    sizes = dict.fromkeys(("tp", "pp", "cp", "vp", "micro_batch_size"), range(1, 17))
    cluster = {"executor": "slurm", "nodes": 1, "gpu": "h100"}
    spec = read({"workload": {"recipe": "llama3_8b"}, "cluster": cluster, "space": sizes})
    space = build_space(spec)
    assert len(space.valid) + space.rejected.total() == 16**5 > generation.MAX_CANDIDATES
    monkeypatch.setattr(generation, "MAX_CANDIDATES", 10)
    with pytest.raises(InputError, match="than the limit"):
        build_space(spec).require_candidates()
