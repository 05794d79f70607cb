"""Tokenizers, real data, imported weights, and the jobs that prepare them."""

import json
import re
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from nemo_tune.frameworks.worker.messages import SetupError
from nemo_tune.frameworks.worker.sft_data import examples_in, splits_of

from .jobs import LEARNS, TINY, tiny_job, write_job


def diff_of(ran):
    return (ran.folder / "config.diff").read_text()


@pytest.mark.parametrize(
    ("maker", "kind"),
    [
        (None, "NullTokenizer"),
        ("hf_tokenizer", "AutoTokenizer"),
        ("sentencepiece_file", "SentencePieceTokenizer"),
    ],
)
def test_each_kind_of_tokenizer_trains(run, sample, maker, kind):
    ran = run(tiny_job(workload={"tokenizer": sample(maker) if maker else "null"}))
    assert f"+recipe.data.tokenizer = {kind}" in diff_of(ran)
    assert ran.losses == pytest.approx([5.55] * 3, abs=0.1)  # ln 256: nothing is learnt yet


def test_a_blend_of_real_data_is_learnt_and_its_index_is_shared(run, sample, tmp_path):
    stem = sample("megatron_files")
    for end in ("bin", "idx"):
        shutil.copy(f"{stem}.{end}", tmp_path / f"second.{end}")
    data = {"files": {stem: 3, str(tmp_path / "second"): 1}}
    workload = {"tokenizer": sample("hf_tokenizer"), "data": data, "overrides": LEARNS}
    job = tiny_job(workload=workload, steps=6, prepared={"index": tmp_path / "index"})

    def index():
        return {file: file.stat().st_mtime_ns for file in tmp_path.glob("index/*.npy")}

    first, written = run(job), index()
    assert first.losses[-1] < first.losses[0] - 1
    assert run(job).losses == first.losses
    assert written and index() == written


def test_missing_data_is_named(run, tmp_path):
    ran = run(tiny_job(workload={"data": {"files": [str(tmp_path / "absent")]}}))
    assert f"cannot see {tmp_path}/absent.bin" in ran.said("error")


def test_imported_weights_give_hugging_faces_own_loss(nemo, run, sample, fine_tuning, tmp_path):
    example = {"input": "Context: Ada has a red boat. Answer:", "output": "a red boat"}
    (source := tmp_path / "same.jsonl").write_text(f"{json.dumps(example)}\n" * 9)
    job = fine_tuning(steps=1)
    job["workload"]["data"]["source"] = source
    job["prepared"] = job["prepared"] | {"data": tmp_path / "data"}
    assert run(job | {"action": "prepare_data", "output": tmp_path / "data"}).status == 0
    theirs = nemo.value(".samples:hf_loss", sample("hf_checkpoint"), *example.values())
    assert run(job).losses == pytest.approx([theirs], abs=0.03)


@pytest.mark.parametrize("task", ["lora", "sft"])
def test_packed_sequences_are_learnt(run, fine_tuning, task):
    ran = run(fine_tuning(task, packed=True, changed={"overrides": LEARNS}, steps=6))
    assert "packed_sequence_size = 64" in diff_of(ran)
    assert ran.losses[-1] < ran.losses[0] - 1


def test_packing_keeps_every_example_and_fills_the_sequences(nemo, fine_tuning):
    folder = Path(fine_tuning()["prepared"]["data"])
    packs = nemo.value(".samples:packs_in", folder / "training.npy")
    examples = (folder / "training.jsonl").read_text().splitlines()
    assert sum(count for count, _ in packs) == len(examples) == 360
    assert len(packs) < len(examples) / 2
    assert max(tokens - count for count, tokens in packs) <= 64  # each example's last is a label


def test_lora_rank_and_targets_decide_what_is_trained(run):
    settings = {"lora_rank": 4, "lora_targets": "linear_qkv"}
    ran = run(tiny_job(settings, workload={"task": "lora"}, steps=1))
    assert settings.items() <= ran.said("settings").items()
    assert f"number of trainable parameters: {4 * 4 * (64 + 128)} " in ran.log


def test_a_lora_target_that_the_model_lacks_voids_the_trial(run):
    ran = run(tiny_job({"lora_targets": "linear_qkv,q_proj"}, workload={"task": "lora"}))
    assert "lora_targets is linear_qkv, not linear_qkv,q_proj" in ran.said("void")


def test_a_checkpoint_of_another_shape_says_the_shape(run, fine_tuning):
    ran = run(fine_tuning(changed={"model": TINY["model"] | {"layers": 2}}))
    assert 'add to workload.model: {"layers": 4}' in ran.said("error")


@pytest.mark.parametrize("kind", ["checkpoint", "data"])
def test_whole_output_lists_its_files(fine_tuning, kind):
    folder = Path(fine_tuning()["prepared"][kind])
    sizes = json.loads((folder / "whole.json").read_text())
    assert sizes and sizes == {name: (folder / name).stat().st_size for name in sizes}


def test_an_import_that_breaks_off_leaves_nothing_that_counts_as_whole(run, sample, tmp_path):
    source = shutil.copytree(sample("hf_checkpoint"), tmp_path / "cut")
    weights = source / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:1000])
    (output := tmp_path / "output").mkdir()
    (output / "whole.json").write_text('{"left by an earlier job": 1}')
    workload = {"task": "lora", "checkpoint": str(source)}
    ran = run(tiny_job(workload=workload, action="import_checkpoint", output=output))
    assert ran.status != 0
    assert not (output / "whole.json").exists()


class GatedHub(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(401)
        self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("Content-Length", "0")
        self.end_headers()

    do_HEAD = do_GET


def test_a_gated_model_says_how_to_give_a_token(nemo, tmp_path):
    workload = {"task": "lora", "checkpoint": "some/gated"}
    job = tiny_job(workload=workload, action="import_checkpoint", output=tmp_path / "output")
    with ThreadingHTTPServer(("127.0.0.1", 0), GatedHub) as hub:
        threading.Thread(target=hub.serve_forever).start()
        try:
            address = f"http://127.0.0.1:{hub.server_port}"
            ended = nemo.run(".live:main_with_hub", write_job(job, tmp_path), address)
        finally:
            hub.shutdown()
    assert re.search("nemo-tune error: some/gated is gated.*export HF_TOKEN", ended.log), ended.log


@pytest.mark.parametrize(
    "workload",
    [{"checkpoint": "some/model"}, {"tokenizer": "some/model", "data": {"source": "squad"}}],
    ids=["model", "squad"],
)
def test_an_offline_cluster_says_what_its_cache_lacks(run, workload, tmp_path):
    action = "import_checkpoint" if "checkpoint" in workload else "prepare_data"
    job = tiny_job(workload={"task": "lora", **workload}, action=action, output=tmp_path / "output")
    ran = run(job, env={"NEMO_DATASETS_CACHE": tmp_path})
    assert "not in Hugging Face's cache, and the cluster is offline" in ran.said("error")


def test_a_tokenizer_that_an_offline_cluster_lacks_is_named(run):
    ran = run(tiny_job(workload={"tokenizer": "some/model"}))
    assert "some/model is not in Hugging Face's cache" in ran.said("error")


QUESTION = {"question": "Who?", "answers": [{"text": "Ada"}]}
UNANSWERED = {"question": "Why?", "answers": []}
EXAMPLE = {"input": "Context: Ada rows. Question: Who? Answer:", "output": "Ada"}


@pytest.mark.parametrize(
    "text",
    [
        f"\ufeff{json.dumps(EXAMPLE)}\r\n\r\n",
        json.dumps([EXAMPLE]),
        json.dumps({"context": "Ada rows.", "question": "Who?", "answers": {"text": ["Ada"]}}),
        json.dumps(
            {"data": [{"paragraphs": [{"context": "Ada rows.", "qas": [QUESTION, UNANSWERED]}]}]}
        ),
    ],
)
def test_each_form_of_file_gives_the_same_example(text, tmp_path):
    (file := tmp_path / "data").write_text(text)
    assert list(examples_in(file)) == [EXAMPLE]


@pytest.mark.parametrize(
    ("second_line", "message"), [("{", "is not JSON"), ('{"text": "a"}', "is not an example")]
)
def test_a_faulty_example_is_named_by_its_line(second_line, message, tmp_path):
    (file := tmp_path / "data").write_text(f"{json.dumps(EXAMPLE)}\n{second_line}\n")
    with pytest.raises(SetupError, match=f"data:2: {message}"):
        list(examples_in(file))


def test_splits_share_no_example_and_lose_none():
    splits = splits_of(list(range(100)), "numbers")
    assert [len(split) for split in splits.values()] == [90, 5, 5]
    assert sorted(n for split in splits.values() for n in split) == list(range(100))
