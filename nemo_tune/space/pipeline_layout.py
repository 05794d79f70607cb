"""Megatron's pipeline layouts, such as `Et*3|(tt|)*29,mL`.

`|` ends a chunk. `E` is the embedding, `t` a layer, `m` multi-token prediction and `L` the loss.
Chunk i runs on pipeline rank i mod pp.
"""

import re
from functools import lru_cache
from typing import Any

from nemo_tune.knobs import layout_text

_MOST_LETTERS = 10_000
_LOSS_LAYERS = 3  # the most layers that the last chunk gives up for the loss
_REPEAT = re.compile(r"(?:\(([^()]+)\)|([^()*\d]))\*(\d{1,3})(?!\d)")


def chunks_of(layout: str | list[Any]) -> tuple[str, ...]:
    """The letters of each chunk, from the string or from lists of words. Raises ValueError."""
    return _expanded(layout_text(layout))


def layers_per_rank(layout: str | list[Any], pp: int) -> list[int]:
    chunks = chunks_of(layout)
    return ["".join(chunks[rank::pp]).count("t") for rank in range(pp)]


@lru_cache(maxsize=4096)
def layout_misfit(layout: str, pp: int, vp: int, layers: int, mtp_layers: int) -> str | None:
    """Why Megatron would refuse the layout, or None."""
    chunks = chunks_of(layout)
    letters = "".join(chunks)
    if len(chunks) != pp * vp:
        return f"the layout has {len(chunks)} chunks, and pp {pp} × vp {vp} is {pp * vp}"
    if (count := letters.count("t")) != layers:
        return f"the layout has {count} layers, and the model {layers}"
    if not re.fullmatch(f"Et*m{{{mtp_layers}}}L", letters):
        return f"the layout must start with its only E and end with {'m' * mtp_layers}L"
    return None


def is_balanced(layers: int, chunks: int) -> bool:
    """Whether the longest chunks keep the others waiting for only a few layers' time."""
    return -layers % chunks <= max(_LOSS_LAYERS, layers // 16)


@lru_cache(maxsize=4096)
def balanced_layout(layers: int, chunks: int, mtp_layers: int) -> str | None:
    """Equal chunks, but for a short last one, which has the loss, and then short first ones."""
    size = -(-layers // chunks)
    spare = size * chunks - layers
    if size < 2 or not is_balanced(layers, chunks):
        return None
    last = min(spare, _LOSS_LAYERS, size)
    short = spare - last
    if short >= chunks:
        return None
    runs = ((size - 1, short), (size, chunks - 1 - short))
    middle = "".join(f"({'t' * length}|)*{count}" for length, count in runs if count)
    return f"E{middle}{'t' * (size - last)}{'m' * mtp_layers}L"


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
