"""The jobs that run once before the trials: fetch a checkpoint, and prepare fine-tuning data."""

import json
from pathlib import Path

import huggingface_hub
from megatron.bridge.data.builders import GPTSFTDatasetBuilder
from megatron.bridge.training.tokenizers.tokenizer import build_tokenizer

from ...worker.folders import whole
from ...worker.hub import hub_errors
from ...worker.sft_data import examples_of, splits_of
from .container import EDITOR
from .job import BridgeJob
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
    with whole(Path(job.output)) as output:
        for name, examples in splits.items():
            lines = "".join(f"{json.dumps(example)}\n" for example in examples)
            (output / f"{name}.jsonl").write_text(lines)
        # This packs the examples and writes their index, for which trials would otherwise race.
        GPTSFTDatasetBuilder(EDITOR.real(fine_tuning_data(job, str(output))), tokenizer).build()
