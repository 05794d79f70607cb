import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.command import filled
from nemo_tune.spec import read


def space_of(command, *changes):
    study = {"cluster": {"gpus_per_node": 4, "gpu": "h100"}, "workload": {"seq_length": 64}}
    return build_space(read(study, [f"workload.command={command}", *changes]))


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("run --tp={tp} '{steps} steps'", ["run", "--tp=2", "101 steps"]),
        ("[run, {tp}, 1.10]", ["run", "2", "1.10"]),
        ("run {tensor_model_parallel_size}x{dp}x{nodes} {seq_length}", ["run", "2x2x1", "64"]),
        ("run {sp} {env.A} {a.b}", ["run", "true", "{tp}; $B", "0.5"]),
        ("run {precision} {fp8_recipe}", ["run", "bf16", "null"]),
        ("run ${TP} {other} {} '{\"a\":1}'", ["run", "${TP}", "{other}", "{}", '{"a":1}']),
    ],
)
def test_placeholders(command, words):
    knobs = "{tp: 2, sp: on, env.A: '{tp}; $B', a.b: 0.5, precision: bf16, fp8_recipe: current}"
    space = space_of(command, f"space={knobs}")
    assert filled(space.spec.workload.command, space.valid[0], 101) == words


def test_with_no_space_the_commands_knobs_are_auto():
    assert space_of("run {tp} {steps} {nodes}").choices == {"tp": (1, 2, 4)}


def test_a_knob_with_no_value():
    with pytest.raises(InputError, match=r"workload\.command: has \{pp}, which has no value"):
        space_of("run {pp}", "space.tp=1")


def test_a_swept_knob_that_the_command_lacks():
    notes = space_of("run {tp}", "space={tp: [1, 2], pp: [1, 2], env.A: [1, 2]}").notes()
    assert notes == ["The command has no {pp}, so that knob may change nothing."]


def test_with_no_model_only_the_rules_that_need_no_shape_apply():
    assert space_of("run {tp}", "space.tp=[3, 4]").rejected == {"gpus": 1}
    model = "workload.model={layers: 2, hidden: 8, heads: 2}"
    assert space_of("run {tp}", "space.tp=[3, 4]", model).rejected == {"gpus": 1, "heads": 1}
