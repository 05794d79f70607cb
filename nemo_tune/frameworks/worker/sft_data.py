"""Read fine-tuning examples from SQuAD or a user's file, and split them."""

import json
import os
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .hub import hub_errors
from .messages import SetupError

Example = dict[str, str]

_SQUAD = "rajpurkar/squad"
_HELD_OUT = 0.05  # for validation, as in NeMo's SQuAD module, and the same again for testing
_SHAPES = 'Give each one "input" and "output", or SQuAD\'s "context", "question" and "answers".'


def examples_of(source: str) -> list[Example]:
    """`source` is `squad`, or a file."""
    return list(_squad() if source == "squad" else examples_in(Path(source)))


def examples_in(file: Path) -> Iterator[Example]:
    """From JSON lines, a JSON list, or SQuAD's own file of articles."""
    try:
        records = list(_records(file))
    except RecursionError:
        raise SetupError(f"{file} is nested too deep. {_SHAPES}") from None
    for place, record in records:
        try:
            yield from _examples(record)
        except (KeyError, IndexError, TypeError, AttributeError):
            raise SetupError(f"{place}: is not an example. {_SHAPES}") from None


def squad_example(context: str, question: str, answer: str) -> Example:
    """In the words of NeMo's own SQuAD module, so that losses compare with its runs."""
    return {"input": f"Context: {context} Question: {question} Answer:", "output": answer}


def splits_of(examples: list[Example], source: str) -> dict[str, list[Example]]:
    if len(examples) < 3:
        raise SetupError(
            f"{source} has {len(examples)} examples. Give at least 3: one each for training, "
            "validation and testing."
        )
    shuffled = random.Random(0).sample(examples, len(examples))
    held = max(1, int(len(examples) * _HELD_OUT))
    return {
        "training": shuffled[2 * held :],
        "validation": shuffled[:held],
        "test": shuffled[held : 2 * held],
    }


def _squad() -> Iterator[Example]:
    import datasets

    with hub_errors(_SQUAD):
        rows = datasets.load_dataset(
            _SQUAD, split="train", cache_dir=os.environ.get("NEMO_DATASETS_CACHE")
        )
    for row in rows:
        yield squad_example(row["context"], row["question"], row["answers"]["text"][0])


def _records(file: Path) -> Iterator[tuple[str, Any]]:
    try:
        text = file.read_text("utf-8-sig")
    except OSError as error:
        problem = f"the job cannot read {file}: {error.strerror}. Check its path and the mounts."
        raise SetupError(problem) from None
    except UnicodeDecodeError:
        raise SetupError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    try:
        whole = json.loads(text)
    except json.JSONDecodeError:
        yield from _lines(file, text)
        return
    if isinstance(whole, dict):
        whole = whole.get("data", [whole])
    for number, record in enumerate(whole if isinstance(whole, list) else [whole], 1):
        yield f"{file}, item {number}", record


def _lines(file: Path, text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(text.split("\n"), 1):
        try:
            if line.strip():
                yield f"{file}:{number}", json.loads(line)
        except json.JSONDecodeError as error:
            problem = f"{file}:{number}: is not JSON: {error.msg}. Write one object a line."
            raise SetupError(problem) from None


def _examples(record: Any) -> Iterator[Example]:
    if "paragraphs" in record:
        for paragraph in record["paragraphs"]:
            for question in paragraph["qas"]:
                yield from _examples({"context": paragraph["context"], **question})
    elif "answers" in record:
        answers = record["answers"]
        texts = answers["text"] if isinstance(answers, dict) else [a["text"] for a in answers]
        if texts:  # SQuAD 2 has questions with no answer
            yield squad_example(record["context"], record["question"], texts[0])
    else:
        yield {"input": record["input"].strip(), "output": record["output"].strip()}
