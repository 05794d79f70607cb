"""The workload's changes to a recipe: its shape, tokenizer, data and starting weights."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.shape import padded, shape_changes, size_of, vocab_multiple
from ...megatron.worker.workload import blend_of, sequence_changes
from ...worker.edits import Change, New
from ...worker.job import Action
from .job import NemoJob
from .paths import MODEL

MOCK_DATA = "nemo.collections.llm.MockDataModule"
# The files of prepared data.
PACKED_FILES = {
    "packed_train_data_path": "training.npy",
    "packed_val_data_path": "validation.npy",
    "packed_metadata_path": "packing.json",
}
SHAPE_FILE = "shape.json"  # beside an imported checkpoint
_TOKENIZERS = "nemo.collections.common.tokenizers"


def workload_changes(job: NemoJob) -> Iterator[Change]:
    yield Change("trainer.num_nodes", job.settings.get("nodes", job.nodes))
    yield Change("trainer.devices", job.gpus_per_node)
    yield from shape_changes(job)
    yield from vocab_changes(job, job.knob("tp"))
    if not keeps_own_data(job):
        yield from _data(job)
        yield from _weights(job)
    yield from sequence_changes(job, keeps_own_data(job))
    if job.workload["global_batch_size"] and "global_batch_size" not in job.settings:
        yield Change("data.global_batch_size", job.workload["global_batch_size"])
    if job.parts.get("uses_nemo_1_layers") and not job.has("nemo_1"):
        why = "the package that has these layers left NeMo in 2.6.1"
        yield Change(f"{MODEL}.use_transformer_engine_full_layer_spec", False, why=why)
    if job.cpu:
        yield from _on_cpu()


def keeps_own_data(job: NemoJob) -> bool:
    """A real run keeps a recipe's real data and weights, unless the study replaces them."""
    workload, data = job.workload, job.description["data"]
    if workload["data"]["files"] or workload["data"]["source"]:
        return False
    if not (data["is_mock"] or data["mock"]):
        return True
    if workload["checkpoint"] or workload["tokenizer"] != "null":
        return False
    reshaped = ":" not in workload["recipe"] and any(workload["model"].values())
    is_real = job.action == Action.TRAIN and not (job.cpu or reshaped or data["is_mock"])
    return is_real or job.action == Action.OVERRIDES


def vocab_changes(job: NemoJob, like_tp: int) -> Iterator[Change]:
    """It is padded as a job with `like_tp` pads it, if the job's own tp divides that."""
    tp, unit = job.knob("tp"), job.parts["vocab_multiple"]
    multiple = vocab_multiple(job, unit, like_tp)
    if multiple % tp == 0 and multiple // tp != unit:  # NeMo pads the tokenizer's by this
        yield Change(job.paths.vocab_unit, multiple // tp)
    is_null = tokenizer_of(job).name.endswith("NullTokenizer") and not keeps_own_data(job)
    stated = job.workload["model"]["vocab"] or job.stated(f"{MODEL}.vocab_size")
    if job.has("vocab_size") and (is_null or stated or job.parts["sets_vocab"]):
        vocab = size_of(job, "vocab")
        is_exact = (job.parts["sets_vocab"] or job.workload["checkpoint"]) and vocab % like_tp == 0
        vocab = vocab if is_exact else padded(vocab, multiple)
        if vocab % tp == 0:
            yield Change(f"{MODEL}.vocab_size", vocab)


def tokenizer_of(job: NemoJob) -> New:
    name, checkpoint = job.workload["tokenizer"], job.workload["checkpoint"]
    if name == "null" and checkpoint:
        imported = job.prepared.get("checkpoint")
        name = f"{imported}/context/nemo_tokenizer" if imported else checkpoint
    if name == "null":  # it adds one token, for the end of a document
        sizes = {"vocab_size": size_of(job, "vocab") - 1}
        package = _TOKENIZERS if job.has("null_tokenizer") else ".nemo.worker"
        return New(f"{package}.null_tokenizer.NullTokenizer", sizes)
    if name.endswith(".model"):
        return New(f"{_TOKENIZERS}.SentencePieceTokenizer", {"model_path": name})
    return New(f"{_TOKENIZERS}.AutoTokenizer", {"pretrained_model_name": name, "use_fast": True})


def _data(job: NemoJob) -> Iterator[Change]:
    data = job.workload["data"]
    if data["files"]:
        yield Change("data", _pretraining_data(job))
    elif data["source"]:
        yield Change("data", _fine_tuning_data(job))
    elif not job.description["data"]["is_mock"]:
        yield Change("data", New(job.description["data"]["mock"]))
        yield Change("trainer.limit_val_batches", 2, why="mock data has thousands of batches")
    yield Change("data.tokenizer", tokenizer_of(job))
    # Each chunk is built from the model's tokenizer. NeMo 2.1 fine-tunes with no other.
    is_models = job.workload["task"] != "pretrain" and not job.parts["takes_tokenizer"]
    if job.parts["model_has_tokenizer"] or job.knob("vp") > 1 or is_models:
        yield Change("model.tokenizer", tokenizer_of(job))
    if job.parts["takes_tokenizer"]:
        yield Change("tokenizer", "data")


def _pretraining_data(job: NemoJob) -> New:
    data = job.workload["data"]
    arguments = {
        "paths": blend_of(job),
        "split": data["split"],
        "index_mapping_dir": job.prepared.get("index") or data["index_folder"],
        "seed": job.nemo_seed,
    }
    return New("nemo.collections.llm.PreTrainingDataModule", arguments)


def _fine_tuning_data(job: NemoJob) -> New:
    root, packed = job.prepared["data"], job.workload["data"]["packed"]
    arguments: dict[str, Any] = {"dataset_root": root, "seed": job.nemo_seed}
    options: dict[str, Any] = {}
    # NeMo pads a batch to a multiple of 16 tokens, and some settings need more than that.
    split = 2 * job.knob("cp") * (job.knob("tp") if job.knob("sequence_parallel") else 1)
    needs_fixed_size = job.knob("cuda_graphs") or job.knob("tp_comm_overlap")
    if packed or 16 % split or needs_fixed_size or job.knob("precision") == "fp8":
        options["pad_to_max_length"] = True
    if packed:
        specs = {name: f"{root}/{file}" for name, file in PACKED_FILES.items()}
        if not job.has("packing_metadata"):
            del specs["packed_metadata_path"]
        arguments["packed_sequence_specs"] = New(
            "nemo.collections.llm.gpt.data.packed_sequence.PackedSequenceSpecs",
            {"packed_sequence_size": job.seq_length, **specs}
            | ({"pad_cu_seqlens": True} if job.knob("cuda_graphs") else {}),
        )
    return New("nemo.collections.llm.FineTuningDataModule", arguments | {"dataset_kwargs": options})


def _weights(job: NemoJob) -> Iterator[Change]:
    if job.workload["checkpoint"]:
        yield Change("resume", New("nemo.lightning.AutoResume"))
        restore = New("nemo.lightning.RestoreConfig", {"path": job.prepared["checkpoint"]})
        yield Change("resume.restore_config", restore)
    elif job.workload["task"] != "pretrain":
        yield Change("resume", None, why="the study names no checkpoint, so weights are random")


def _on_cpu() -> Iterator[Change]:
    yield Change("trainer.accelerator", "cpu")
    yield Change("trainer.strategy.ckpt_async_save", False)
    yield Change("data.num_workers", 0)
    yield Change("data.pin_memory", False)
