"""How Bridge 0.3 to 0.5 spell the changes that the worker writes for later releases.

Nothing here needs Bridge. `describe` asks the job's own which of these features it lacks.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from ...worker.edits import Change, New
from .job import BridgeJob

VARIABLES = "env_vars."  # without `cfg.env_vars`, a job or an export sets them in its process
# A feature: the module that has it, and its path there.
FEATURES = {
    "env_vars": ("training.config", "apply_environment_variables"),
    "sft_config": ("data.builders", "GPTSFTDatasetConfig"),
    "hf_checkpoints": ("training.utils.checkpoint_utils", "is_hf_checkpoint_dir"),
    "data_callback": ("training.callbacks", "Callback.on_data_init_start"),
    "data_path": ("training.config", "GPTDatasetConfig.data_path"),
    "graph_modules": ("models.gpt_provider", "GPTModelProvider.cuda_graph_modules"),
    "tokenizer_vocab": ("training.config", "TokenizerConfig.use_tokenizer_vocab_size"),
}
SFT_CONFIG = "megatron.bridge.data.builders.GPTSFTDatasetConfig"
_OLD_SFT_CONFIG = "megatron.bridge.training.config.FinetuningDatasetConfig"
_OLD_PACKING = "megatron.bridge.data.datasets.packed_sequence.PackedSequenceSpecs"


def for_release(job: BridgeJob, changes: Iterable[Change]) -> Iterator[Change]:
    for change in changes:
        path, value = change.path, change.value
        if path == "tokenizer.use_tokenizer_vocab_size" and not job.has("tokenizer_vocab"):
            continue
        if path == "model.cuda_graph_modules" and not job.has("graph_modules"):
            is_whole_step = job.knob("cuda_graph_scope") == "step"
            change = Change(
                "model.cuda_graph_scope", ["full_iteration"] if is_whole_step else value
            )
        elif (path, value) == ("model.cuda_graph_impl", "full_iteration"):
            change = change if job.has("graph_modules") else Change(path, "local")
        elif path == "dataset.data_path" and not job.has("data_path"):
            change = Change("dataset.blend", _blend(value))
        elif not job.has("sft_config"):
            path = path.replace("offline_packing_specs", "packed_sequence_specs")
            is_sft = isinstance(value, New) and value.name == SFT_CONFIG
            change = replace(change, path=path, value=old_sft_config(value) if is_sft else value)
        yield change


def _blend(words: list[str]) -> tuple[list[str], list[float] | None]:
    if len(words) == 1:
        return words, None
    return words[1::2], [float(weight) for weight in words[::2]]


def old_sft_config(config: New) -> New:
    arguments = dict(config.arguments)
    if arguments.pop("enable_offline_packing", False):
        specs = dict(arguments.pop("offline_packing_specs").arguments)
        specs.pop("num_tokenizer_workers", None)
        arguments["packed_sequence_specs"] = New(_OLD_PACKING, specs)
    if arguments.pop("preprocessing", None):
        chat = {"chat": True, "use_hf_tokenizer_chat_template": True}
        arguments["dataset_kwargs"] = arguments.get("dataset_kwargs", {}) | chat
    return New(_OLD_SFT_CONFIG, arguments)
