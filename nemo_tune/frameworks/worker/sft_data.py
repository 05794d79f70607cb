"""Read fine-tuning examples from SQuAD or a user's file, and split them."""

import json
import os
import random
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .hub import hub_errors
from .messages import SetupError

Example = dict[str, Any]

_SQUAD = "rajpurkar/squad"
_HELD_OUT = 0.05  # for validation, as in NeMo's SQuAD module, and the same again for testing
_SHAPES = (
    'Give each one "input" and "output", "messages" with a "role" and a "content" each, '
    'or SQuAD\'s "context", "question" and "answers".'
)
NO_CHATS = "holds chats, which need Megatron-Bridge. Set workload.framework to bridge."
_START_BYTES = 2**20


def examples_of(source: str) -> list[Example]:
    """`source` is `squad`, or a file."""
    return list(_squad() if source == "squad" else examples_in(Path(source)))


def examples_in(file: Path) -> list[Example]:
    """From JSON lines, a JSON list, or SQuAD's own file of articles."""
    return _examples_in(str(file), _read(file))


def first_examples(file: str, start: bytes, is_whole: bool) -> list[Example]:
    """Those in the start of a file. Of a long file that is not JSON lines, there are none."""
    if is_whole:
        return _examples_in(file, start)
    lines = start.rpartition(b"\n")[0]
    first = lines.strip().partition(b"\n")[0].strip()
    is_one_document = not first or first.endswith((b"[", b"{", b","))
    return [] if is_one_document else _examples_in(file, lines)


def holds_chats(source: str | None) -> bool:
    """Whether the examples have `messages`. False for a file that the job cannot see."""
    if not (source and os.path.isfile(source)):
        return False
    start = _read(Path(source), _START_BYTES)
    first = first_examples(source, start, len(start) < _START_BYTES)
    return "messages" in first[0] if first else b'"messages"' in start


def _examples_in(file: str, data: bytes) -> list[Example]:
    try:
        records = list(_records(file, data))
    except RecursionError:
        raise SetupError(f"{file} is nested too deep. {_SHAPES}") from None
    examples: list[Example] = []
    for place, record in records:
        try:
            examples += _examples(record)
        except (KeyError, IndexError, TypeError, AttributeError):
            raise SetupError(f"{place}: is not an example. {_SHAPES}") from None
        except ValueError as error:
            raise SetupError(f"{place}: {error}") from None
        if examples and ("messages" in examples[0]) != ("messages" in examples[-1]):
            raise SetupError(f"{place}: chats and other examples are mixed. Keep one kind.")
    return examples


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


def _read(file: Path, size: int = -1) -> bytes:
    try:
        with file.open("rb") as opened:
            return opened.read(size)
    except OSError as error:
        problem = f"the job cannot read {file}: {error.strerror}. Check its path and the mounts."
        raise SetupError(problem) from None


def _records(file: str, data: bytes) -> Iterator[tuple[str, Any]]:
    try:
        text = data.decode("utf-8-sig")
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


def _lines(file: str, text: str) -> Iterator[tuple[str, Any]]:
    for number, line in enumerate(re.split("\r\n?|\n", text), 1):
        try:
            if line.strip():
                yield f"{file}:{number}", json.loads(line)
        except json.JSONDecodeError as error:
            problem = f"{file}:{number}: is not JSON: {error.msg}. Write one object a line."
            raise SetupError(problem) from None


def _chat(record: Any) -> Example:
    """Messages stay whole, since a chat template may read their tool calls."""
    for message in record["messages"]:
        has_content = isinstance(message.get("content"), str | list) or message["tool_calls"]
        if not (isinstance(message["role"], str) and has_content):
            raise TypeError(message)
    if all(message["role"] != "assistant" for message in record["messages"]):
        raise ValueError('has no message whose role is "assistant", so nothing to learn. Add one.')
    return {key: record[key] for key in ("messages", "tools") if key in record}


def _examples(record: Any) -> Iterator[Example]:
    if "paragraphs" in record:
        for paragraph in record["paragraphs"]:
            for question in paragraph["qas"]:
                yield from _examples({"context": paragraph["context"], **question})
    elif "messages" in record:
        yield _chat(record)
    elif "answers" in record:
        answers = record["answers"]
        texts = answers["text"] if isinstance(answers, dict) else [a["text"] for a in answers]
        if texts:  # SQuAD 2 has questions with no answer
            yield squad_example(record["context"], record["question"], texts[0])
    else:
        yield {"input": record["input"].strip(), "output": record["output"].strip()}
