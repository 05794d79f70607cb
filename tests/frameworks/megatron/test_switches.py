"""The default study: NVIDIA's switches on each layout, and the flips of a leader."""

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.megatron.rules import practice
from nemo_tune.knobs import ROWS
from nemo_tune.spec import read
from tests.frameworks.megatron_lm.commands import DENSE

PIPELINE = {"tp": 4, "pp": 4, "cp": 2, "vp": 5}
FLAT = {"tp": 1, "pp": 1, "cp": 1}
OVERLAPS = {"sequence_parallel", "tp_comm_overlap", "overlap_p2p_comm"}
DEFERRED = "defer_embedding_wgrad_compute"


def spec_of(knobs, recipe="llama31_70b", gpu="h100", *changes):
    cluster = {"executor": "slurm", "gpu": gpu, "nodes": 8, "gpus_per_node": 8}
    study = {"workload": {"recipe": recipe, "global_batch_size": 512}, "cluster": cluster}
    return read(study if knobs is None else study | {"space": knobs}, changes)


def nvidias(knobs, *study):
    space = build_space(spec_of({"switches": "nvidia", **knobs}, *study))
    [candidate] = space.valid
    return space, candidate


def switched_on(candidate):
    return {knob for knob, value in candidate.resolved.items() if value is True}


@pytest.mark.parametrize(
    ("knobs", "study", "on", "off"),
    [
        (PIPELINE, (), {*OVERLAPS, DEFERRED}, {"cuda_graphs", "precision_aware_optimizer"}),
        (FLAT, (), {"overlap_param_gather"}, {*OVERLAPS, DEFERRED}),
        (PIPELINE | {"tp": 1, "cp": 1}, (), {"overlap_p2p_comm"}, {DEFERRED}),
        (FLAT | {"tp": 2, "fsdp": True}, (), {"sequence_parallel"}, {"tp_comm_overlap"}),
        (PIPELINE, ("llama31_70b", "a100"), {"overlap_p2p_comm"}, {"tp_comm_overlap"}),
        (PIPELINE, ("llama31_70b", "cpu"), {"overlap_p2p_comm"}, {"tp_comm_overlap", DEFERRED}),
        (FLAT, ("llama3_8b", "b200"), {"cuda_graphs"}, set()),
        (FLAT | {"recompute": "full"}, ("llama3_8b", "b200"), set(), {"cuda_graphs"}),
        ({"pp": 8, "ep": 8}, ("deepseek_v3",), {"deepep"}, {"tp_comm_overlap", DEFERRED}),
        ({"pp": 8, "ep": 8}, ("deepseek_v3", "gb200"), set(), {"deepep", "cuda_graphs"}),
        ({"pp": 8, "ep": 1}, ("deepseek_v3",), set(), {"deepep"}),
        ({"tp": 2, "pp": 2}, ("nemotronh_8b",), {"tp_comm_overlap"}, {DEFERRED}),
    ],
)
def test_the_switches_follow_the_layout_and_the_gpu(knobs, study, on, off):
    _, candidate = nvidias(knobs, *study)
    assert on <= switched_on(candidate)
    assert not off & switched_on(candidate)
    assert "switches" not in candidate.resolved


@pytest.mark.parametrize(("gpu", "recipe"), [("h100", "current"), ("gb200", "mxfp8")])
def test_each_gpu_has_its_fp8_recipe(gpu, recipe):
    _, candidate = nvidias(PIPELINE | {"precision": "fp8"}, "llama31_70b", gpu)
    assert candidate.resolved.fp8_recipe == recipe
    assert candidate.resolved.overlap_param_gather == (recipe != "mxfp8")


@pytest.mark.parametrize(("framework", "is_aware"), [("nemo", False), ("bridge", True)])
def test_fsdp_has_the_precision_aware_optimizer_only_where_that_trains(framework, is_aware):
    study = ("llama31_70b", "gb200", f"workload.framework={framework}")
    space, candidate = nvidias(FLAT | {"fsdp": True, "switches": "benchmark"}, *study)
    tried = {
        each.resolved.precision_aware_optimizer for each in (candidate, *space.flips(candidate))
    }
    assert candidate.resolved.precision_aware_optimizer == is_aware
    assert tried == {False, is_aware}


def test_a_space_can_keep_the_recipes_switches():
    space = build_space(spec_of(PIPELINE | {"precision": "fp8", "switches": "recipe"}))
    assert space.recommended() is None
    [candidate] = space.valid
    assert candidate.resolved.fp8_recipe == "delayed"
    assert not {"tp_comm_overlap", "overlap_p2p_comm", DEFERRED} & switched_on(candidate)
    assert space.flips(candidate) == space.default_switches(candidate) == []


MEGATRON_LM = {"framework": "megatron", "command": f"python pretrain_gpt.py {DENSE}"}
WORKLOADS = [{"recipe": "llama3_8b"}, {"framework": "bridge", "recipe": "llama3_8b"}, MEGATRON_LM]


def space_on_a_node(workload, **sections):
    cluster = {"gpu": "h100", "gpus_per_node": 8}
    return build_space(read({"workload": workload, "cluster": cluster, **sections}))


@pytest.mark.parametrize("workload", WORKLOADS, ids=["nemo", "bridge", "megatron"])
def test_a_narrowed_space_keeps_the_default_studys_switches(workload):
    [narrow] = space_on_a_node(workload, space={"tp": [2], "cp": 1}).valid
    assert {"sequence_parallel", "tp_comm_overlap", "overlap_grad_reduce"} <= switched_on(narrow)
    assert narrow == space_on_a_node(workload).completed({"tp": 2, "cp": 1})


def test_a_plain_command_gets_no_switches():
    assert space_on_a_node({"command": "run {tp}"}, space={"tp": [1, 2]}).choices == {"tp": (1, 2)}


def test_a_stored_studys_switches_stand_unless_the_file_names_others():
    for knobs, switches in [(FLAT, "recipe"), (FLAT | {"switches": "nvidia"}, "nvidia")]:
        spec = spec_of(knobs).keeping({"switches": "recipe"})
        assert build_space(spec).choices["switches"] == (switches,)


@pytest.mark.parametrize(
    "workload",
    [
        *WORKLOADS,
        {"recipe": "deepseek_v2_lite"},
        {"recipe": "llama3_8b", "task": "sft"},
        {"recipe": "llama3_8b", "overrides": {"trainer.plugins.fp8": "hybrid"}},
    ],
    ids=lambda workload: str(workload)[:60],
)
def test_nvidias_switches_and_their_flips_change_only_the_speed(workload):
    space = space_on_a_node(workload, space={"tp": [1, 2]})
    own, listed = space.scenario.defaults, space.valid
    changed = {
        knob
        for candidate in (*listed, *space.flips(listed[-1]))
        for knob, value in candidate.resolved.items()
        if value != own.get(knob)
    }
    assert changed - {"tp", "etp", "nodes"}
    assert {knob for knob in changed if ROWS[knob].affects != "nothing"} <= {"tp", "etp"}


@pytest.mark.parametrize("framework", ["nemo", "bridge"])
def test_only_benchmark_has_the_switches_that_change_more(framework):
    def values(switches, precision, *knobs):
        study = ("llama3_70b", "h100", f"workload.framework={framework}")
        _, candidate = nvidias(PIPELINE | {"switches": switches, "precision": precision}, *study)
        return [candidate.value(knob) for knob in knobs]

    in_bf16 = ("bf16", "bf16_gradients", "precision_aware_optimizer")
    assert values("nvidia", *in_bf16) == [False, False]
    assert values("benchmark", *in_bf16, "te_cross_entropy") == [True, True, True]
    in_fp8 = ("fp8", "bf16_end_layers", "tp_comm_overlap")
    assert values("nvidia", *in_fp8) == [True, framework == "bridge"]
    assert values("benchmark", *in_fp8) == [False, True]


def test_tp_overlap_that_nemo_is_asked_for_gets_an_fp8_without_bf16_layers():
    _, candidate = nvidias(PIPELINE | {"precision": "fp8", "tp_comm_overlap": True})
    assert candidate.resolved.fp8_recipe == "delayed"


@pytest.mark.parametrize("place", ["space", "workload.overrides"])
def test_a_path_with_other_words_than_its_knob_sets_that_knob(place):
    path = "trainer.plugins.grad_reduce_in_fp32"
    knobs = PIPELINE | {"switches": "benchmark"} | ({path: True} if place == "space" else {})
    changes = [] if place == "space" else [f"{place}={{{path}: true}}"]
    _, candidate = nvidias(knobs, "llama31_70b", "h100", *changes)
    assert candidate.resolved.bf16_gradients is False


def test_what_the_study_sets_stands_and_is_never_flipped():
    override = f"workload.overrides={{model.config.{DEFERRED}: false}}"
    space, candidate = nvidias(
        PIPELINE | {"tp_comm_overlap": False}, "llama31_70b", "h100", override
    )
    for each in (candidate, *space.flips(candidate)):
        assert not {"tp_comm_overlap", DEFERRED} & switched_on(each)


def test_a_command_has_no_switches():
    with pytest.raises(InputError, match=r"space\.switches: cannot be set on a command"):
        build_space(read({"workload": {"command": "run"}, "space": {"switches": "nvidia"}}))


def test_flips_change_one_switch_and_may_win():
    space, leader = nvidias(PIPELINE | {"precision": "fp8", "switches": "benchmark"})
    flips = space.flips(leader)
    changes = [flip.resolved.items() - leader.resolved.items() for flip in flips]
    assert {("tp_comm_overlap", False)} in changes
    assert {("cuda_graphs", True)} in changes
    assert {("fp8_recipe", "delayed")} in changes
    assert all(len(change) == 1 for change in changes)
    for flip in (*flips, *space.flips(flips[0])):
        assert space.holds(flip)
        assert space.candidate(flip.settings) == flip
    assert all(leader in space.flips(flip) for flip in flips)
    assert not space.holds(space.completed({"vp": 10, "tp_comm_overlap": False}))


def test_a_switch_that_crashes_can_be_dropped_from_the_study():
    space = build_space(spec_of({"switches": "nvidia", **PIPELINE, "tp": [1, 4]}))
    narrow, wide = space.valid
    assert space.default_switches(wide)[0] == "tp_comm_overlap"
    without = space.without(wide, "tp_comm_overlap")
    assert switched_on(wide) - switched_on(without) == {"tp_comm_overlap"}
    later = space.dropping(["tp_comm_overlap"])
    assert later.valid == [narrow, without]
    assert later.recommended() == later.judge(wide.settings) == without
    assert wide not in later.flips(without)
    assert later.holds(wide)
    assert later.holds(without)
    assert space.valid == [narrow, wide]


@pytest.mark.parametrize(
    ("recipe", "gpu"), [("llama3_8b", "gb200"), ("deepseek_v2_lite", "h100"), ("mamba2_8b", "a100")]
)
def test_the_switches_rule_out_no_layout(recipe, gpu):
    def layouts(switches):
        sizes = dict.fromkeys(("tp", "pp", "vp"), (1, 2, 4)) | {"ep": [1, 8], "cp": [1, 2]}
        knobs = sizes | {"recompute": "auto", "fsdp": "auto", "precision": "auto"}
        space = build_space(spec_of({"switches": switches, **knobs}, recipe, gpu))
        return [str(candidate.settings).partition(" ")[2] for candidate in space.valid]

    assert layouts("nvidia") == layouts("recipe") != []


def test_the_default_study_covers_layouts_recompute_fsdp_and_precision():
    space = build_space(spec_of(None, "llama3_8b", "gb200", "cluster.nodes=1"))
    for knob, values in {
        "recompute": {"none", "selective", "full"},
        "fsdp": {False, True},
        "precision": {"bf16", "fp8"},
        "offload_layers": {0, 8, 16, 24},
    }.items():
        assert {candidate.resolved[knob] for candidate in space.valid} == values
    assert all(c.resolved.sequence_parallel == (c.tp > 1) for c in space.valid)
    assert "tp_comm_overlap" not in switched_on(space.baseline())
    assert space.completed({"tp": 2, "cp": 1}) in space.valid


@pytest.mark.parametrize(
    ("rule", "settings"),
    [
        ("needless_cp", {"cp": 2, "micro_batch_size": 2}),
        ("huge_micro_batch", {"micro_batch_size": 16}),
        ("idle_pipeline", {"pp": 16, "micro_batch_size": 8, "global_batch_size": 256, "ep": 4}),
        ("uneven_pipeline", {"pp": 4, "vp": 2}),
        ("thin_experts", {"ep": 2}),
        ("weights_overflow", {"pp": 1}),
    ],
)
def test_auto_leaves_out_what_an_expert_would_not_try_and_a_list_does_not(rule, settings):
    good = {"tp": 2, "pp": 8, "cp": 1, "vp": 1, "ep": 8, "micro_batch_size": 1}
    study = ("qwen3_235b_a22b", "h100", "workload.model={layers: 92}")
    if rule == "uneven_pipeline":
        study = ("qwen3_235b_a22b", "h100", "workload.model={layers: 90}")
        good["pp"] = 2
    knobs = {"switches": "nvidia", **good, **settings, "tp": 1}
    [listed] = build_space(spec_of(knobs, *study)).valid
    automatic = knobs | dict.fromkeys(practice.THINNED[rule], "auto")
    space = build_space(spec_of(automatic, *study))
    assert space.rejected[rule]
    assert listed not in space.valid
    assert space.judge(listed.settings) is None
    others_off = f"rules_off=[{', '.join(practice.THINNED)}]"
    assert listed in build_space(spec_of(automatic, *study, others_off)).valid


def test_a_space_that_thinning_would_empty_is_listed_whole():
    knobs = {"switches": "nvidia", "tp": "auto", "pp": "auto", "cp": 1, "vp": 1}
    assert build_space(spec_of(knobs, "llama31_405b", "h100", "cluster.nodes=1")).valid


@pytest.mark.parametrize("image", ["24.12", "25.02", "25.04", "25.07"])
@pytest.mark.parametrize("recipe", ["llama3_8b", "qwen3_30b_a3b"])
def test_no_default_is_one_that_the_images_release_lacks(image, recipe):
    changes = (f"cluster.image=nvcr.io#nvidia/nemo:{image}", "cluster.nodes=1")
    space = build_space(spec_of(None, recipe, "b200", *changes))
    assert {candidate.resolved.precision for candidate in space.valid} == {"bf16", "fp8"}
    assert "release" not in space.rejected
    assert space.recommended()
