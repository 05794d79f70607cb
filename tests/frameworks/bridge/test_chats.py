"""LoRA on chats, packed and split over ranks."""

import json
import shutil
from pathlib import Path

import pytest

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import JobSpec
from tests.frameworks.nemo.worker.jobs import spec_of

from .jobs import LEARNS, TINY, job_of, losses_in, spec_on

TEMPLATE = (
    "{% for m in messages %}{% if m.role == 'assistant' %} Answer:{% generation %} {{ m.content }}"
    "</s>{% endgeneration %}{% else %}Question: {{ m.content }}{% endif %}{% endfor %}"
)
SHORT = {"train.train_iters": 4, "validation.eval_iters": 0, "logger.log_interval": 1}


@pytest.fixture(scope="module")
def workload(sample, tmp_path_factory):
    folder = tmp_path_factory.mktemp("chats")
    checkpoint = shutil.copytree(sample("hf_checkpoint"), folder / "checkpoint")
    (checkpoint / "chat_template.jinja").write_text(TEMPLATE)
    with (folder / "chats.jsonl").open("w") as chats:
        for row in map(json.loads, Path(sample("squad_file")).read_text().splitlines()):
            asked = {"role": "user", "content": f"{row['context']} {row['question']}"}
            answered = {"role": "assistant", "content": row["answers"]["text"][0]}
            print(json.dumps({"messages": [asked, answered]}), file=chats)
    data = {"source": chats.name, "packed": True}
    own = {"task": "lora", "checkpoint": str(checkpoint), "data": data, "seq_length": 64}
    return TINY | own | {"overrides": LEARNS | SHORT | {"checkpoint.save": None}}


@pytest.fixture(scope="module")
def prepared(run, workload, tmp_path_factory):
    folder = tmp_path_factory.mktemp("packed") / "data"
    ran = run(job_of(spec_of(workload), {}, action="prepare_data", output=folder))
    assert ran.status == 0, ran.log
    return {"data": str(folder)}


@pytest.fixture(scope="module")
def at_cp_2(run, workload, prepared):
    job = job_of(spec_of(workload, 2), {"cp": 2}, prepared=prepared, steps=4)
    files = sorted(Path(prepared["data"]).rglob("*"))
    trial = run(job)
    assert sorted(Path(prepared["data"]).rglob("*")) == files
    return job, trial


def test_it_learns_at_cp_2_and_so_does_its_export(bridge, workload, at_cp_2, tmp_path):
    job, trial = at_cp_2
    assert trial.losses[-1] < trial.losses[0] - 0.3
    description = json.loads((trial.folder / "description.json").read_text())
    export = framework_of(spec_of(workload, 2)).export_recipe(JobSpec.of(job), description)
    (tmp_path / "winner.py").write_text(export)
    ended = bridge.run("live:run_script", tmp_path / "winner.py", ranks=2)
    assert losses_in(ended.log) == trial.by_step, ended.log


@pytest.mark.exhaustive
def test_sequence_parallelism_reads_the_same_packs(run, workload, prepared, at_cp_2):
    job = job_of(spec_of(workload, 2), {"tp": 2, "sequence_parallel": True}, prepared=prepared)
    assert run(job).losses[0] == pytest.approx(at_cp_2[1].losses[0], abs=0.05)


def test_a_tokenizer_with_no_chat_template_is_named(run, workload, sample, tmp_path):
    spec = spec_of(workload | {"checkpoint": sample("hf_checkpoint")})
    ran = run(job_of(spec, {}, action="prepare_data", output=tmp_path / "data"))
    assert "has no chat template" in ran.said("error")


def test_only_bridge_splits_packs_and_only_as_far_as_they_are_padded():
    data = {"source": "/chats.jsonl", "packed": True}
    own = {"recipe": "llama3_8b", "task": "sft", "checkpoint": "/w", "data": data}
    own["global_batch_size"] = 16
    space = {"tp": 1, "cp": [1, 2, 8, 16]}
    for framework, sizes in {"bridge": {1, 2, 8}, "nemo": {1}}.items():
        spec = spec_on("h100", 16, own | {"framework": framework, "seq_length": 4096}, space=space)
        assert {candidate.cp for candidate in build_space(spec).valid} == sizes
