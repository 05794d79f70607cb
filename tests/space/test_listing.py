import re
from pathlib import Path

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import read
from tests.studies import Study

STUDIES = Path(__file__).parents[2] / "studies"


def space_of(knobs, *changes):
    cluster = {"executor": "slurm", "nodes": 2, "gpu": "a100"}
    study = {"workload": {"recipe": "llama3_8b"}, "cluster": cluster, "space": knobs}
    return build_space(read(study, changes))


def test_each_candidate_is_valid_or_counted_under_its_first_rule():
    space = space_of({"tp": [1, 2, 3], "precision": ["bf16", "fp8"]})
    assert [(candidate.tp, candidate.dp) for candidate in space.valid] == [(1, 8), (2, 4)]
    assert space.rejected == {"gpus": 2, "fp8_gpu": 2}


def test_values_that_change_nothing_make_one_candidate():
    assert len(space_of({"precision": "bf16", "fp8_recipe": ["delayed", "current"]}).valid) == 1


def test_an_emptied_space_names_its_rules():
    space = space_of({"tp": [1, 2, 3], "precision": ["bf16", "fp8"]}, "constraints=tp > 4")
    with pytest.raises(InputError, match="space: has no valid candidate") as raised:
        space.require_candidates()
    for cause in ("2 by gpus, such as switches=nvidia tp=3", "2 by fp8_gpu", "2 by tp > 4"):
        assert cause in str(raised.value)


def test_a_rule_can_be_switched_off():
    assert space_of({"precision": "fp8"}, "rules_off=fp8_gpu").valid
    with pytest.raises(InputError, match=r"rules_off\[0\]: .* Did you mean fp8_gpu"):
        space_of({}, "rules_off=fp8gpu")


def test_too_many_candidates_are_refused_unlisted():
    space = space_of({f"env.A{n}": range(10) for n in range(12)})
    with pytest.raises(InputError, match=r"1,000,000,000,000 valid .* the limit of 500,000"):
        space.require_candidates()


@pytest.mark.parametrize("knob", ["nodes", "global_batch_size"])
def test_step_times_of_unequal_work_do_not_compare(knob):
    def notes(knobs, *changes):
        return space_of({"switches": "recipe", **knobs}, *changes).notes()

    [note] = notes({knob: [1, 2]}, "objective.metric=step_time")
    assert f"sweeps {knob}, so its step times don't compare" in note
    assert "tokens_per_second_per_gpu" in note
    assert not notes({knob: [1, 2]})
    assert not notes({knob: [1, 2]}, f"search.best_for_each={knob}")
    assert not notes({knob: 2, "tp": 1})


def test_a_winner_for_each_needs_a_knob_of_the_space():
    with pytest.raises(InputError, match=r"best_for_each\[0\]: .* Did you mean nodes"):
        space_of({"nodes": [1, 2]}, "search.best_for_each=node")


def test_a_rack_of_72_is_told_which_batch_opens_more_layouts():
    def layouts(space):
        return len({(c.tp, c.pp, c.cp) for c in space.valid})

    knobs = {"switches": "recipe", "tp": "auto", "pp": "auto", "cp": "auto"}
    rack = ("cluster.gpu=gb200", "cluster.nodes=18")
    narrow = space_of(knobs, *rack)
    [note] = narrow.notes()
    batch = re.search(r"global_batch_size: (\d+)", note)[1]
    wide = space_of(knobs, *rack, f"workload.global_batch_size={batch}")
    assert f"a global batch of 512 allows {layouts(narrow)} " in note
    assert note.endswith(f"would allow {layouts(wide)}.")
    assert layouts(wide) > 1.5 * layouts(narrow)
    assert abs(int(batch) - 512) < 36
    assert not wide.notes()
    with pytest.raises(InputError, match=r"no valid candidate.*global_batch_size: 504"):
        space_of({"tp": [1, 2]}, *rack).require_candidates()


def test_the_users_starting_points_are_completed_from_the_space():
    knobs = {"tp": [1, 2], "micro_batch_size": 2, "nodes": [1, 2]}
    starts = "search.start_with=[{TP: 4, pp: 2}, {tensor_parallel_size: 2}, {tp: 2.0}]"
    space = space_of(knobs, starts)
    outside, inside = space.requested()
    assert str(outside.settings) == "switches=nvidia micro_batch_size=2 nodes=2 tp=4 pp=2"
    assert outside not in space.valid
    assert inside in space.valid
    assert space.holds(outside)
    assert not space.holds(space.completed({"tp": 4}))


@pytest.mark.parametrize(
    ("start", "problem"),
    [
        ("{tpp: 2}", r"start_with\[1\].tpp: is not a knob. Did you mean"),
        ("{tp: two}", r"start_with\[1\].tp: must be a whole number"),
        ("{tp: [1, 2]}", "takes one value here"),
        ("{tp: 1, tensor_parallel_size: 1}", "another name for tp"),
        ("{nodes: 3}", "cluster.nodes is 2"),
        ("{tp: 3}", r"start_with\[1\]: is not valid: 16 GPUs are not a multiple of tp 3"),
    ],
)
def test_a_wrong_starting_point(start, problem):
    with pytest.raises(InputError, match=problem):
        space_of({}, f"search.start_with=[{{tp: 1}}, {start}]")


def test_the_baseline_may_win_whatever_else_the_study_fixes():
    for fixed in ({"env.X": 1}, {"global_batch_size": 64}, {"switches": "nvidia"}):
        space = space_of({"tp": [2, 4], **fixed})
        assert space.baseline() not in space.valid
        assert space.holds(space.baseline())
        assert space.candidate(space.baseline().settings) == space.baseline()


def test_a_token_metric_needs_the_tokens():
    spec = read({"workload": {"command": "run"}, "objective": {"metric": "tokens_per_second"}})
    with pytest.raises(InputError, match=r"objective\.metric: counts tokens"):
        build_space(spec).require_candidates()


def test_the_baseline_is_the_recipes_own_on_the_studys_workload():
    knobs = {"tp": [2, 4], "global_batch_size": [64, 32]}
    assert space_of(knobs).baseline().settings == {"tp": 1, "global_batch_size": 64}
    assert space_of(knobs, "search.baseline=false").baseline() is None
    assert space_of(knobs, "constraints=tp > 1").baseline() is None


def test_a_tables_rows_are_the_space_and_a_section_narrows_it(tmp_path):
    rows = "tp,nodes,status,step_time_s\n1,1,ok,3\n2,1,ok,2\n2,2,ok,1\n"
    (table := tmp_path / "table.csv").write_text(rows)

    def listed(*changes):
        cluster = {"executor": "replay", "table": table, "nodes": 2}
        return [(c.tp, c.nodes) for c in build_space(read({"cluster": cluster}, changes)).valid]

    assert listed() == [(1, 1), (2, 1), (2, 2)]
    assert listed("space.tp=[2, 4]") == [(2, 1), (2, 2)]
    for change, problem in {
        "space.pp=1": "space.pp: is no column",
        "space.tp=4": "matches no row",
        "cluster.nodes=1": "cluster.nodes: is 1, and the table has a row of 2",
    }.items():
        with pytest.raises(InputError, match=problem):
            listed(change)


@pytest.mark.parametrize("file", sorted(STUDIES.glob("*.yaml")), ids=lambda file: file.stem)
def test_every_example_study_has_a_choice_to_make(file):
    assert len(build_space(read(file)).valid) > 1


@pytest.mark.slow
def test_a_command_may_sweep_a_count_that_can_be_0(tmp_path):
    sections = {"space": {"tp": 1, "recompute_layers": [0, 2, 4]}, "search": {"sampler": "guided"}}
    study = Study(tmp_path, **sections)
    assert study.run().winner.settings["recompute_layers"] in (0, 2, 4)


@pytest.mark.parametrize(
    ("start", "note"),
    [
        ("{fp8_recipe: current}", "In search.start_with[0], fp8_recipe does nothing"),
        ("{gbs: 64}", "start_with[0] changes global_batch_size, so its step time doesn't compare"),
        ("{nodes: 1}", "start_with[0] changes nodes"),
    ],
)
def test_a_starting_point_that_would_mislead_is_pointed_out(start, note):
    changes = f"search.start_with=[{start}]", "objective.metric=step_time"
    [said] = space_of({"switches": "recipe"}, *changes).notes()
    assert note in said


def test_a_starting_point_that_compares_needs_no_note():
    knobs = {"switches": "recipe"}
    assert not space_of(knobs, "search.start_with=[{tp: 2, nodes: 2, gbs: 512}]").notes()
    by_tokens = "objective.metric=tokens_per_second_per_gpu"
    assert not space_of(knobs, "search.start_with=[{gbs: 64}]", by_tokens).notes()


def test_a_study_that_nvidias_settings_do_not_suit_is_told_why():
    rack = ("workload.recipe=llama31_70b", "cluster.gpu=gb200", "cluster.nodes=18")
    rack += ("cluster.gpus_per_node=4",)
    narrow = space_of({"switches": "nvidia"}, *rack)
    assert not narrow.recommended()
    assert "cannot run first: global batch 512 is not a multiple" in narrow.notes()[0]
    wide = space_of({"switches": "nvidia"}, *rack, "workload.global_batch_size=504")
    assert wide.recommended()
    assert "cannot run first" not in " ".join(wide.notes())
