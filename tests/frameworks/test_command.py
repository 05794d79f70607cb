import shlex

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.command import filled
from nemo_tune.frameworks.worker.job import JobSpec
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


def commands(command, *changes):
    space = space_of(command, *changes)
    framework = framework_of(space.spec)
    workload = space.spec.workload.model_dump(mode="json")
    jobs = [(JobSpec(workload, settings=dict(c.resolved)), c) for c in space.valid]
    run = [framework.command(job, candidate, "python") for job, candidate in jobs]
    assert run == [shlex.split(framework.export_overrides(job, None)) for job, _ in jobs]
    return run


def test_a_knob_of_the_users_own_naming():
    space = "space={bucket_mb: [25, 100, 400], tp: 2}"
    assert commands(
        "run --bucket={bucket_mb} {tp} {rank}", space, "constraints=bucket_mb > 25"
    ) == [
        ["run", "--bucket=100", "2", "{rank}"],
        ["run", "--bucket=400", "2", "{rank}"],
    ]


def test_a_name_that_the_command_lacks_is_still_no_knob():
    with pytest.raises(InputError, match=r"space\.bucket_mb: is not a knob"):
        space_of("run {tp}", "space={bucket_mb: [25, 100], tp: 2}")


def test_a_value_stands_for_one_word_for_several_or_for_none():
    words = "workload.words={sp: {on: --sp, off: }, precision: {bf16: '', fp8: --fp8 'a b'}}"
    space = "space={tp: 2, sequence_parallel: [false, true], precision: [bf16, fp8]}"
    assert commands("run {sp} {precision} x={sp}", words, space) == [
        ["run", "x="],
        ["run", "--fp8", "a b", "x="],
        ["run", "--sp", "x=--sp"],
        ["run", "--sp", "--fp8", "a b", "x=--sp"],
    ]


def test_with_no_space_a_knob_takes_the_values_that_have_words():
    words = "workload.words={kernel: {flash: [--attention, flash], True: -t, 2: }}"
    assert commands("run {kernel}", words) == [
        ["run", "--attention", "flash"],
        ["run", "-t"],
        ["run"],
    ]


def test_an_idle_knob_stands_for_no_words():
    words = "workload.words={fp8_recipe: {current: --current}}"
    space = "space={precision: [bf16, fp8], fp8_recipe: current}"
    assert commands("run {fp8_recipe}", words, space) == [["run"], ["run", "--current"]]


@pytest.mark.parametrize(
    ("words", "space", "problem"),
    [
        ("{tp: {1: a}}", "{tp: [1, 2]}", "has no words for tp 2"),
        ("{tp: {one: a}}", "{tp: 1}", r"words\.tp: must be a whole number"),
        ("{kernal: {a: b}}", "{tp: 1}", r"words\.kernal: is no knob of the command"),
        ("{kernel: {a: b}}", "{tp: 1}", r"has \{kernel}, which has no value"),
    ],
)
def test_words_that_do_not_fit(words, space, problem):
    with pytest.raises(InputError, match=problem):
        space_of("run {tp} {kernel}", f"workload.words={words}", f"space={space}")


@pytest.mark.parametrize(
    ("command", "space", "meant"),
    [
        ("run {micro_batch_sise}", ["space.micro_batch_size=[1, 2]"], "micro_batch_size"),
        ("run {tp} {micro_batch_sise}", [], "micro_batch_size"),
        ("run {TP}", ["space.tp=[1, 2]"], "tp"),
        ("run {bucket} {buckt}", ["space.bucket=[1, 2]"], None),
    ],
)
def test_a_mistyped_placeholder(command, space, meant):
    if not meant:
        assert "Did you mean {bucket}?" in space_of(command, *space).notes()[0]
        return
    with pytest.raises(InputError, match=rf"which is not a knob\. Did you mean \{{{meant}}}"):
        space_of(command, *space)


def test_a_scripts_own_braces_only_get_a_note():
    space = space_of("run {tp} ckpt-{step} {rank} ${TP} ${MICRO_BATCH_SIZE}", "space.tp=[1, 2]")
    assert space.notes() == ["The command's {step} stays as it is. Did you mean {steps}?"]
