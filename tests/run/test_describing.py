"""A recipe's description rides on the first trial, and is kept for later studies."""

import json
from pathlib import Path

import pytest

from nemo_tune.cli import main
from nemo_tune.frameworks.bridge.catalogue import description_of

# A job leaves told.json as its description. It runs out of memory where it names a benchmark.
PYTHON = """#!/bin/bash
[ "$RANK" = 0 ] || exit 0
echo >>{folder}/jobs
grep -q '"describes": true' "$2" && cp {folder}/told.json "$(dirname "$2")/description.json"
echo 'nemo-tune environment: {{"bridge": "0.6"}}'
grep -q '"action": "describe"' "$2" && echo "nemo-tune result: $(cat {folder}/told.json)" && exit
grep -q '"benchmark": "' "$2" && echo "torch.OutOfMemoryError: CUDA out of memory." && exit 1
for i in $(seq 0 100); do echo "global_step: $i | train_step_timing in s: 3.0"; done
"""
ONE_BY_ONE = {"sampler": "grid", "parallel": 1, "baseline": False, "confirm": 0}


@pytest.fixture
def study_of(new_study, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    (python := tmp_path / "python").write_text(PYTHON.format(folder=tmp_path))
    python.chmod(0o755)

    def study_of(name, defaults=None, workload=None, **sections):
        told = description_of("qwen2_500m", "pretrain")
        told = told | {"defaults": told["defaults"] | (defaults or {})}
        (tmp_path / "told.json").write_text(json.dumps(told))
        usual = {"space": {"micro_batch_size": 1}, "search": {"baseline": False, "confirm": 0}}
        return new_study(
            name=name,
            workload={"framework": "bridge", "recipe": "qwen2_500m"} | (workload or {}),
            cluster={"gpu": "h100", "gpus_per_node": 2, "python": str(python)},
            **(usual | sections),
        )

    return study_of


def jobs(folder):
    return (folder / "jobs").read_text().count("\n")


def test_it_costs_no_job_where_the_catalogue_is_right(study_of, tmp_path, capsys):
    study = study_of("right", space={"micro_batch_size": [1, 2]}, search=ONE_BY_ONE)
    main(["plan", str(study.file)])
    assert "A catalogue of Megatron-Bridge 0.6 stands in" in capsys.readouterr().out
    done = study.run()
    assert done.state.description["release"]["core"] == [0, 19]
    assert done.outcomes.keys() == {"ok"} and jobs(tmp_path) == len(done.records)
    described = [Path(r.log).with_name("description.json").exists() for r in done.records]
    assert described[0] and not described[-1]
    main(["plan", str(study.file)])
    assert "catalogue" not in capsys.readouterr().out


def test_a_trial_that_rested_on_other_defaults_does_not_count(study_of):
    done = study_of("wrong", {"tp": 2}).run()
    stale, *others = done.records
    assert (stale.outcome, stale.resolved.tp, stale.values) == ("cancelled", 1, None)
    assert {(record.outcome, record.resolved.tp) for record in others} == {("ok", 2)}
    later = study_of("later", {"tp": 2}).run()
    assert later.outcomes.keys() == {"ok"} and later.winner.resolved.tp == 2
    changed = study_of("changed", {"tp": 1}).run()
    assert changed.records[0].outcome == "cancelled" and changed.winner.resolved.tp == 1


def test_a_trial_stands_where_other_defaults_give_the_same_job(study_of):
    space = {"micro_batch_size": 1, "tp": 2}
    assert study_of("same", {"tp": 2}, space=space).run().outcomes.keys() == {"ok"}


def test_a_later_study_needs_no_job_to_describe_its_recipe(study_of):
    studies = (study_of(name, workload={"arguments": {"a": 1}}) for name in ("first", "later"))
    assert [study.run().state.preparation_jobs for study in studies] == [1, 0]


def test_a_study_goes_on_when_nvidias_start_does_not_fit(study_of, tmp_path):
    study = study_of("tight", workload={"recipe": "llama3_8b"}, search={"confirm": 0})
    (tmp_path / "told.json").write_text("")
    done = study.run()
    assert (done.records[0].role, done.records[0].outcome) == ("recommended", "oom")
    assert done.winner


CHAT = {"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]}
PAIR = {"input": "a", "output": "b"}


@pytest.mark.parametrize(
    ("framework", "rows", "said"),
    [
        ("bridge", [CHAT] * 3, None),
        ("bridge", [PAIR] * 50_000, None),
        ("nemo", [CHAT] * 3, "holds chats, which need Megatron-Bridge"),
        ("bridge", [CHAT, PAIR, CHAT], ":2: chats and other examples are mixed"),
        ("bridge", [{"messages": CHAT["messages"][:1]}] * 3, ":1: has no message whose role"),
        ("bridge", [{"messages": [{"from": "gpt"}]}] * 3, ":1: is not an example"),
        ("nemo", [PAIR, {"prompt": "a"}] * 50_000, ":2: is not an example"),
        ("nemo", [PAIR], "has 1 examples"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_check_reads_the_datas_first_rows(study_of, tmp_path, capsys, framework, rows, said):
    (file := tmp_path / "rows.jsonl").write_text("".join(f"{json.dumps(r)}\r\n" for r in rows))
    own = {"framework": framework, "task": "sft", "data": str(file), "tokenizer": "a/b"}
    status = main(["check", str(study_of("data", workload=own).file)])
    shown = " ".join("".join(capsys.readouterr()).split())
    assert (said in shown and status) if said else "rows.jsonl" not in shown, shown
