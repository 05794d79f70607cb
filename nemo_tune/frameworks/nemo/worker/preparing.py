"""The jobs that run once before the trials: import a checkpoint, and prepare fine-tuning data."""

import inspect
import json
import tempfile
from pathlib import Path

import fiddle

from ...megatron.worker.shape import SHAPE_FIELDS
from ...worker.folders import whole
from ...worker.hub import hub_errors
from ...worker.messages import SetupError
from ...worker.sft_data import NO_CHATS, examples_of, splits_of
from .job import NemoJob
from .recipe_edits import EDITOR
from .running import described
from .workload import PACKED_FILES, SHAPE_FILE, tokenizer_of

_CHECKED_SIZES = ("layers", "hidden", "ffn_hidden", "heads", "kv_heads", "tied_embeddings")


def import_checkpoint(job: NemoJob) -> None:
    recipe, job = described(job)
    source, model_class = str(job.workload["checkpoint"]), fiddle.get_callable(recipe.model)
    if source.startswith("/") and not Path(source, "config.json").is_file():
        raise SetupError(
            f"the job finds no config.json in {source}. Give the folder of a Hugging Face "
            "checkpoint, and check the mounts."
        )
    try:
        importer = model_class.importer(f"hf://{source}")
    except ValueError:
        raise SetupError(
            f"NeMo cannot import Hugging Face checkpoints as a {model_class.__name__}. "
            "Remove workload.checkpoint, or choose the checkpoint's recipe."
        ) from None
    with whole(Path(job.output)) as output, tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        # NeMo's default is one folder in /tmp for every model and user of a node.
        save_tokenizer = type(importer).save_hf_tokenizer_assets
        type(importer).save_hf_tokenizer_assets = lambda self, name, *_: save_tokenizer(
            self, name, f"{scratch}/nemo_tokenizer"
        )
        with hub_errors(source):
            config = importer.config
            importer.apply(output)
        shape = {name: getattr(config, SHAPE_FIELDS[name]) for name in _CHECKED_SIZES}
        (output / SHAPE_FILE).write_text(json.dumps(shape))


def prepare_data(job: NemoJob) -> None:
    from nemo.collections.llm.gpt.data.core import create_sft_dataset
    from nemo.collections.llm.gpt.data.packed_sequence import prepare_packed_sequence_data

    job = described(job)[1]
    source = job.workload["data"]["source"]
    splits = splits_of(examples_of(source), source)
    if "messages" in splits["training"][0]:
        raise SetupError(f"{source} {NO_CHATS}")
    wanted = tokenizer_of(job)
    with hub_errors(next(iter(wanted.arguments.values()))):
        tokenizer = fiddle.build(EDITOR.real(wanted))
    with whole(Path(job.output)) as output:
        later = {  # the earliest releases take neither
            "output_metadata_path": output / PACKED_FILES["packed_metadata_path"],
            "dataset_kwargs": {"memmap_workers": 1},
        }
        taken = inspect.signature(prepare_packed_sequence_data).parameters
        for name, examples in splits.items():
            file = output / f"{name}.jsonl"
            file.write_text("".join(f"{json.dumps(example)}\n" for example in examples))
            # This writes the file's index, for which trials would otherwise race.
            create_sft_dataset(file, tokenizer, job.seq_length, memmap_workers=1)
            if job.workload["data"]["packed"] and name != "test":
                prepare_packed_sequence_data(
                    input_path=file,
                    output_path=file.with_suffix(".npy"),
                    packed_sequence_size=job.seq_length,
                    tokenizer=tokenizer,
                    max_seq_length=job.seq_length,
                    **{key: value for key, value in later.items() if key in taken},
                )
