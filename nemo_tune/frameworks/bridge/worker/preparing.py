"""The jobs that run once before the trials: fetch a checkpoint, and prepare fine-tuning data."""

import json
from pathlib import Path

import huggingface_hub
from megatron.bridge.data.utils import get_dataset_provider
from megatron.bridge.training.tokenizers.tokenizer import build_tokenizer

from ...megatron.worker.workload import packing_multiple
from ...worker.folders import whole
from ...worker.hub import hub_errors
from ...worker.messages import SetupError
from ...worker.paths import at
from ...worker.sft_data import examples_of, splits_of
from .container import EDITOR
from .job import BridgeJob
from .release import old_sft_config
from .running import described
from .workload import fine_tuning_data, tokenizer_of

# Weights in one format, and the tokenizer.
_WANTED_FILES = ["*.safetensors", "*.json", "*.model", "*.txt", "*.jinja"]


def fetch_checkpoint(job: BridgeJob) -> None:
    """Bridge loads a Hugging Face folder as it is, so only a name on the hub needs a job."""
    name = str(job.workload["checkpoint"])
    with hub_errors(name):
        cached = Path(huggingface_hub.snapshot_download(name, allow_patterns=_WANTED_FILES))
    with whole(Path(job.output)) as output:
        for file in filter(Path.is_file, cached.iterdir()):
            (output / file.name).symlink_to(file.resolve())


def prepare_data(job: BridgeJob) -> None:
    job = described(job)[1]
    source = job.workload["data"]["source"]
    splits = splits_of(examples_of(source), source)
    wanted = EDITOR.real(tokenizer_of(job))
    with hub_errors(wanted.tokenizer_model):
        tokenizer = build_tokenizer(wanted)
    templates = (at(tokenizer, f"{'_tokenizer.' * depth}chat_template") for depth in range(3))
    if job.parts.get("has_chats") and not any(templates):
        raise SetupError(
            f"{source} holds chats, and the tokenizer {wanted.tokenizer_model} has no chat "
            "template. Give that of an instruction-tuned model as workload.tokenizer."
        )
    is_packed = job.workload["data"]["packed"]
    with whole(Path(job.output)) as output:
        for name, examples in splits.items():
            lines = "".join(f"{json.dumps(example)}\n" for example in examples)
            (output / f"{name}.jsonl").write_text(lines)
        # This packs the examples and writes their index, for which trials would otherwise race.
        for multiple in {1, packing_multiple(job.seq_length) if is_packed else 1}:
            made = fine_tuning_data(job, str(output), multiple)
            config = EDITOR.real(made if job.has("sft_config") else old_sft_config(made))
            get_dataset_provider(config)([0, 0, 0], config, tokenizer)
