"""Close results go to the safer candidate, whatever the order of the trials."""

import itertools
import random

import pytest

from nemo_tune.estimate import room_for_router_gb
from nemo_tune.frameworks import build_space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import read
from nemo_tune.storage import Record, StoredStudy, StudyState
from nemo_tune.storage.safety import Safety

FP8, FSDP = {"precision": "fp8"}, {"fsdp": True}


def run(time_s, peak_gb=50, settings=None, **fields):
    return time_s, peak_gb, settings or {}, fields


def winner(runs, order, metric="step_time", **state):
    """Its place among the runs."""
    records = []
    for number, place in enumerate(order):
        time_s, peak_gb, settings, fields = runs[place]
        resolved = Settings(settings, micro_batch_size=place)
        value = 1000 / time_s if metric.startswith("tokens") else time_s
        figures = {"values": (value,), "step_time_s": time_s, "peak_memory_gb": peak_gb}
        records.append(Record(number, resolved, resolved, "ok", **figures, **fields))
    spec = {"cluster": {"gpu": {"name": "h100", "memory_gb": 80}}}
    study = StoredStudy("s", StudyState(metrics=[metric], spec=spec, **state), records)
    return study.winner.resolved.micro_batch_size


@pytest.mark.parametrize("metric", ["step_time", "tokens_per_second_per_gpu"])
@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        ([run(1, 70), run(1.009, 60)], 1),
        ([run(1, 70), run(1.011, 60)], 0),
        ([run(1, 70), run(1.009, 60), run(1.018, 50)], 1),  # ties do not chain
        ([run(1, 40, FP8), run(1.029, 60)], 1),
        ([run(1, 40, FP8), run(1.031, 60)], 0),
        ([run(1, 40, FSDP), run(1.029, 60)], 1),
        ([run(1, 40, FSDP), run(1.031, 60)], 0),
        ([run(1, 40, FP8), run(1.005, 60, FSDP)], 1),
        ([run(1, 40, FP8 | {"bf16_gradients": True}), run(1.02, 60, FP8)], 1),
        ([run(1, 79.2), run(1.029, 55)], 1),
        ([run(1, 79.2), run(1.031, 55)], 0),
        ([run(1, 70, router_room_gb=9), run(1.02, 72)], 1),
        ([run(1, 39.5, environment={"gpu_memory_gb": 40}), run(1.02, 30)], 1),
        ([run(1, 40, FP8), run(1.005, 79.2)], 1),  # the numerics come before the room
        ([run(0.96, 79.5, FP8), run(0.985, 50, FP8), run(1, 60)], 2),
        ([run(1, None), run(1.005, None)], 0),
    ],
)
def test_the_safer_wins(runs, expected, metric):
    for order in itertools.permutations(range(len(runs))):
        assert winner(runs, order, metric) == expected


def test_a_change_is_against_the_users_own_job():
    runs = [run(1, 50, {"precision": "bf16", "tp": 1}), run(1.02, 50, FP8 | {"tp": 1})]
    assert winner(runs, [0, 1], defaults=FP8 | {"tp": 1}) == 1


def test_another_layout_need_gain_nothing():
    assert (
        winner([run(1, 50, {"tp": 2}), run(1.02, 50, {"tp": 1})], [0, 1], defaults={"tp": 1}) == 0
    )


@pytest.mark.parametrize("recipe", ["llama3_8b", "mixtral_8x7b"])
def test_a_jobs_own_settings_change_nothing(recipe):
    cluster = {"executor": "slurm", "gpu": "h100", "nodes": 8}
    space = build_space(read({"workload": {"recipe": recipe}, "cluster": cluster}))
    own = space.candidate(Settings(switches="recipe"))
    assert Safety(space.scenario.defaults).differences(own.resolved) == []


def test_etp_is_a_change_only_where_it_leaves_tp():
    safety = Safety({"tp": 2, "etp": None})
    assert safety.changes({"tp": 4, "etp": 4}) == [("tp", 2, 4, "layout")]
    assert safety.changes({"tp": 2, "etp": 1}) == [("etp", 2, 1, "layout")]


def test_a_users_own_objective_decides_alone():
    assert winner([run(1, 79.9, FP8), run(1.001)], [0, 1], "custom") == 0


def test_the_order_never_matters():
    chance = random.Random(0)
    for _ in range(200):
        kinds = ([1, 1.005, 1.02, 1.04], [50, 60, 79, None], [{}, FP8, FSDP])
        runs = [run(*map(chance.choice, kinds)) for _ in range(6)]
        assert winner(runs, range(6)) == winner(runs, chance.sample(range(6), 6))


def test_the_router_needs_room_where_experts_are_spread_and_not_recomputed():
    cluster = {"executor": "slurm", "gpu": "h100", "nodes": 8, "gpus_per_node": 8}
    space = build_space(read({"workload": {"recipe": "mixtral_8x7b"}, "cluster": cluster}))

    def room(**settings):
        return room_for_router_gb(space.candidate(Settings(settings)))

    assert room(ep=8) > 4 * room(ep=8, recompute="full") > 0
    assert room(ep=1) == 0
