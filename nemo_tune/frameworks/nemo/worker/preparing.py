"""The jobs that run once before the trials: import a checkpoint, and prepare fine-tuning data."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import fiddle

from ...worker.hub import hub_errors
from ...worker.messages import SetupError
from .job import RecipeJob
from .paths import SHAPE_FIELDS
from .recipe_edits import real
from .running import described
from .sft_data import examples_in, splits_of, squad_example
from .workload import PACKED_FILES, SHAPE_FILE, tokenizer_of

WHOLE_FILE = "whole.json"
_SQUAD = "rajpurkar/squad"
_CHECKED_SIZES = ("layers", "hidden", "ffn_hidden", "heads", "kv_heads", "tied_embeddings")


def import_checkpoint(job: RecipeJob) -> None:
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
    with _whole(Path(job.output)) as output, tempfile.TemporaryDirectory(dir=job.folder) as scratch:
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


def prepare_data(job: RecipeJob) -> None:
    from nemo.collections.llm.gpt.data.core import create_sft_dataset
    from nemo.collections.llm.gpt.data.packed_sequence import prepare_packed_sequence_data

    job = described(job)[1]
    source = job.workload["data"]["source"]
    splits = splits_of(list(_squad() if source == "squad" else examples_in(Path(source))), source)
    wanted = tokenizer_of(job)
    with hub_errors(next(iter(wanted.arguments.values()))):
        tokenizer = fiddle.build(real(wanted))
    with _whole(Path(job.output)) as output:
        for name, examples in splits.items():
            file = output / f"{name}.jsonl"
            file.write_text("".join(f"{json.dumps(example)}\n" for example in examples))
            # This writes the file's index, for which trials would otherwise race.
            create_sft_dataset(file, tokenizer, job.seq_length, memmap_workers=1)
            if job.workload["data"]["packed"] and name != "test":
                prepare_packed_sequence_data(
                    input_path=file,
                    output_path=file.with_suffix(".npy"),
                    output_metadata_path=output / PACKED_FILES["packed_metadata_path"],
                    packed_sequence_size=job.seq_length,
                    tokenizer=tokenizer,
                    max_seq_length=job.seq_length,
                    dataset_kwargs={"memmap_workers": 1},
                )


def _squad() -> Iterator[dict[str, str]]:
    import datasets

    with hub_errors(_SQUAD):
        rows = datasets.load_dataset(
            _SQUAD, split="train", cache_dir=os.environ.get("NEMO_DATASETS_CACHE")
        )
    for row in rows:
        yield squad_example(row["context"], row["question"], row["answers"]["text"][0])


@contextlib.contextmanager
def _whole(output: Path) -> Iterator[Path]:
    """An empty folder, which gets the list of its files only once they are all written."""
    (output / WHOLE_FILE).unlink(missing_ok=True)
    shutil.rmtree(output, ignore_errors=True)
    output.mkdir(parents=True, exist_ok=True)
    yield output
    files = sorted(path for path in output.rglob("*") if path.is_file())
    sizes = {str(path.relative_to(output)): path.stat().st_size for path in files}
    partial = output / f"{WHOLE_FILE}.partial"
    partial.write_text(json.dumps(sizes, indent=1))
    partial.replace(output / WHOLE_FILE)
