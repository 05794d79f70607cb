"""The workload's changes to a recipe: its shape, tokenizer, data and starting weights."""

from collections.abc import Iterator
from typing import Any

from ...megatron.worker.knobs import balances_router
from ...megatron.worker.shape import padded, shape_changes, vocab_multiple
from ...megatron.worker.workload import blend_of, packing_multiple, packing_need, sequence_changes
from ...worker.edits import Change, New
from ...worker.fields import before
from ...worker.job import Action
from .carried import carried_changes
from .job import BridgeJob
from .knobs import knob_changes, leaving
from .release import SFT_CONFIG, for_release

_CONFIGS = "megatron.bridge.training.config"
_PACKING = "megatron.bridge.data.packing.PackedSequenceSpecs"
_CHAT = "megatron.bridge.data.sft_processing.ChatSFTPreprocessingConfig"
_VOCAB_UNIT = 128  # for each rank, as Megatron pads it


def tuning_changes(job: BridgeJob) -> list[Change]:
    """In order: the knobs as they are, the benchmark, the workload, the table's knobs, the
    overrides, the dotted knobs, the variables."""
    variables = [
        Change(f"env_vars.{knob.removeprefix('env.')}", value)
        for knob, value in job.settings.items()
        if knob.startswith("env.") and value is not None
    ]
    knobs = knob_changes(job.on_benchmark())
    own = for_release(job, [*workload_changes(job), *knobs, *job.stated_changes(), *variables])
    return job.restated(before(carried_changes(job), list(own)))


def workload_changes(job: BridgeJob) -> Iterator[Change]:
    yield from _shape(job)
    yield from _vocabulary(job)
    if not keeps_own_data(job):
        yield from _data(job)
    elif job.description["data"]["is_packed"]:
        yield from _own_packing(job)
    if not keeps_own_data(job) or job.workload["tokenizer"] != "null":
        yield Change("tokenizer", tokenizer_of(job))
    if checkpoint := checkpoint_of(job):
        yield Change("checkpoint.pretrained_checkpoint", checkpoint)
    elif job.parts["has_weights"] and job.action == Action.BENCHMARK:
        yield Change("checkpoint.pretrained_checkpoint", None)
    yield from sequence_changes(job, keeps_own_data(job))
    if balances_router(job) != job.parts["balances_router"]:
        why = "forced routing is for timing only: it keeps the router from learning"
        yield Change("model.moe_router_force_load_balancing", balances_router(job), why=why)
    if job.cpu:
        yield from _on_cpu(job)


def checkpoint_of(job: BridgeJob) -> str | None:
    """The folder of the weights that the study names."""
    return job.prepared.get("checkpoint") or job.workload["checkpoint"]


def hf_weights_of(job: BridgeJob) -> str | None:
    """That folder, if it is Hugging Face's and the job's Bridge cannot load it by itself."""
    needs_help = job.parts.get("has_hf_weights") and not job.has("hf_checkpoints")
    return checkpoint_of(job) if needs_help else None


def keeps_own_data(job: BridgeJob) -> bool:
    """A real run keeps a recipe's real data and its tokenizer, unless the study replaces them."""
    workload = job.workload
    if workload["data"]["files"] or workload["data"]["source"] or job.action == Action.BENCHMARK:
        return False
    is_other_model = job.is_reshaped and ":" not in (workload["recipe"] or "")
    is_real = not (job.cpu or is_other_model or job.description["data"]["is_mock"])
    return is_real or job.action == Action.OVERRIDES


def has_random_weights(job: BridgeJob) -> bool:
    """Whether a fine-tuning job starts from no checkpoint. One on the recipe's real data must."""
    keeps_own = job.parts["has_weights"] and job.action != Action.BENCHMARK
    is_given = job.workload["checkpoint"] or job.stated("checkpoint.pretrained_checkpoint")
    return job.workload["task"] != "pretrain" and not (is_given or keeps_own or keeps_own_data(job))


def tokenizer_of(job: BridgeJob) -> New:
    name = job.workload["tokenizer"]
    if name == "null" and job.workload["data"]["source"]:
        name = str(checkpoint_of(job))
    arguments: dict[str, Any]
    if name == "null":
        arguments = {"tokenizer_type": "NullTokenizer", "vocab_size": job.size("vocab")}
    else:
        kind = "SentencePiece" if name.endswith(".model") else "HuggingFace"
        arguments = {"tokenizer_type": f"{kind}Tokenizer", "tokenizer_model": name}
    return New(f"{_CONFIGS}.TokenizerConfig", arguments)


def fine_tuning_data(job: BridgeJob, root: str, multiple: int) -> New:
    """Packed examples are padded to a `multiple` of tokens."""
    arguments: dict[str, Any] = {"dataset_root": root, "seq_length": job.seq_length}
    if packed := job.workload["data"]["packed"]:
        # Bridge names the packed files after the tokenizer's path, which a job may see elsewhere.
        specs = {"packed_sequence_size": job.seq_length, "tokenizer_model_name": "study"}
        specs |= {"pad_seq_to_mult": multiple} if multiple > 1 else {}
        specs |= {"num_tokenizer_workers": 1} if job.cpu else {}
        specs |= {"pad_cu_seqlens": True} if job.knob("cuda_graphs") else {}
        arguments |= {"enable_offline_packing": True, "offline_packing_specs": New(_PACKING, specs)}
    if packed or _needs_fixed_length(job):
        arguments["dataset_kwargs"] = {"pad_to_max_length": True}
    if job.parts.get("has_chats"):
        arguments["preprocessing"] = New(_CHAT)
    return New(SFT_CONFIG, arguments)


def _packing_need(job: BridgeJob) -> int:
    return packing_need(job.knob("tp"), job.knob("cp"), job.knob("sequence_parallel"))


def _needs_fixed_length(job: BridgeJob) -> bool:
    """Bridge otherwise pads each batch only to its longest example."""
    is_split = any(job.knob(size) > 1 for size in ("pp", "cp", "ep"))
    switches = (job.knob(switch) for switch in ("sequence_parallel", "cuda_graphs"))
    return is_split or any(switches) or job.knob("precision") in ("fp8", "nvfp4")


def _shape(job: BridgeJob) -> Iterator[Change]:
    yield from shape_changes(job)
    own, head_size = job.description["shape"], job.size("head_size")
    if own["kv_lora_rank"] and head_size != own["head_size"]:
        yield from (Change(f"model.{name}", head_size) for name in ("qk_head_dim", "v_head_dim"))
    elif not head_size and any(job.size(name) != own[name] for name in ("hidden", "heads")):
        yield Change("model.kv_channels", job.size("hidden") // job.size("heads"))


def vocab_size(job: BridgeJob) -> int:
    vocab, tp = job.size("vocab"), job.knob("tp")
    is_exact = job.parts["sets_vocab"] and vocab % tp == 0
    return padded(vocab, 1 if is_exact else vocab_multiple(job, _VOCAB_UNIT, tp))


def _vocabulary(job: BridgeJob) -> Iterator[Change]:
    yield Change("model.vocab_size", vocab_size(job))
    why = "a recipe's stand-in tokenizer would shrink the model's vocabulary to its own"
    if keeps_own_data(job):
        yield Change("tokenizer.use_tokenizer_vocab_size", False, why=why)


def _data(job: BridgeJob) -> Iterator[Change]:
    data, own = job.workload["data"], job.description["data"]
    if data["source"]:
        multiple = packing_multiple(job.seq_length) if _packing_need(job) > 1 else 1
        yield Change("dataset", fine_tuning_data(job, job.prepared["data"], multiple))
        return
    if not own["is_mock"]:
        switches = ("reset_position_ids", "reset_attention_mask", "eod_mask_loss")
        mock = {"seq_length": job.seq_length, "random_seed": 1234, "split": "9999,8,2"}
        mock |= {"dataloader_type": "single", **dict.fromkeys(switches, False)}
        yield Change("dataset", New(f"{_CONFIGS}.GPTDatasetConfig", mock))
    else:
        yield from leaving(job, "data")
    if data["files"]:
        yield Change("dataset.data_path", blend_of(job))
        yield Change("dataset.split", data["split"])
        yield Change("dataset.path_to_cache", job.prepared.get("index") or data["index_folder"])


def _own_packing(job: BridgeJob) -> Iterator[Change]:
    specs = "dataset.offline_packing_specs"
    if job.seq_length != job.description["data"]["seq_length"]:
        yield Change(f"{specs}.packed_sequence_size", job.seq_length)
    if job.changes("tp", "cp", "sequence_parallel") and _packing_need(job) > 1:
        yield Change(f"{specs}.pad_seq_to_mult", _packing_need(job))
    if job.changes("cuda_graphs") and job.knob("cuda_graphs"):
        yield Change(f"{specs}.pad_cu_seqlens", True)


def _on_cpu(job: BridgeJob) -> Iterator[Change]:
    yield from leaving(job, "gpu")
    yield Change("dataset.num_workers", 0)
    yield Change("dataset.persistent_workers", False)
    yield Change("dataset.pin_memory", False)
