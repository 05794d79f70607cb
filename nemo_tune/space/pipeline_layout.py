"""Megatron's pipeline layouts, such as `Et*3|(tt|)*29,mL`.

`|` ends a chunk. `E` is the embedding, `t` a layer, `m` multi-token prediction and `L` the loss.
Chunk i runs on pipeline rank i mod pp.
"""

import re
from functools import lru_cache
from typing import Any

_MOST_LETTERS = 10_000
_LETTERS = {"embedding": "E", "decoder": "t", "mtp": "m", "loss": "L"}
_REPEAT = re.compile(r"(?:\(([^()]+)\)|([^()*\d]))\*(\d{1,3})(?!\d)")


def chunks_of(layout: str | list[Any]) -> tuple[str, ...]:
    """The letters of each chunk, from the string or from lists of words. Raises ValueError."""
    if isinstance(layout, list):
        layout = "|".join("".join(_LETTERS.get(word, "?") for word in chunk) for chunk in layout)
    return _expanded(layout)


def layers_per_rank(layout: str | list[Any], pp: int) -> list[int]:
    chunks = chunks_of(layout)
    return ["".join(chunks[rank::pp]).count("t") for rank in range(pp)]


@lru_cache(maxsize=4096)
def _expanded(layout: str) -> tuple[str, ...]:
    text, count = layout.replace(",", ""), 1
    while count and len(text) <= _MOST_LETTERS:
        text, count = _REPEAT.subn(lambda found: (found[1] or found[2]) * int(found[3]), text, 1)
    if not re.fullmatch(r"[EtmL|]+", text):
        raise ValueError(
            f"{layout} is not a pipeline layout. Write one such as Et*3|(tt|)*29,L, "
            "from E, t, m, L, | and repeats."
        )
    return tuple(text.split("|"))
