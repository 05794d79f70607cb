"""The sizes that a job states as it starts: its model's, its batch and its GPUs."""

import re
from collections import defaultdict
from functools import cached_property
from math import prod

# By the names of the model's shape.
_MODEL = {
    "num_layers": "layers",
    "hidden_size": "hidden",
    "num_attention_heads": "heads",
    "num_experts": "experts",
    "num_moe_experts": "experts",
    "seq_length": "sequence length",
}
_SPLITS = ("tensor_model_parallel_size", "pipeline_model_parallel_size", "context_parallel_size")
_FIELDS = (*_MODEL, *_SPLITS, "world_size", "global_batch_size", "micro_batch_size")
_COUNT = r"([1-9]\d{0,11})"
# A row of Megatron-LM's arguments, or of the config that Bridge or NeMo 1 prints.
_FIELD = re.compile(rf"(?:^|\s)({'|'.join(_FIELDS)})(?::| \.{{3,}}) {_COUNT}\s*(?:$|[#(])")
_SENTENCE = re.compile(rf"(registered\. starting with|microbatches to constant) {_COUNT}")
KEYWORDS = (
    *("num_layers", "hidden_size", "_heads", "_experts", "seq_length", "parallel_size"),
    *("world_size", "batch_size:", "batch_size .", "starting with", "microbatches to"),
)


class Stated:
    """Ask it only once the job has stated all: after its first step."""

    def __init__(self) -> None:
        self._values: dict[str, set[int]] = defaultdict(set)

    def take(self, lowered: str) -> None:
        found = _FIELD.search(lowered) or _SENTENCE.search(lowered)
        if found:
            self._values[_MODEL.get(found[1], found[1])].add(int(found[2]))

    @property
    def is_empty(self) -> bool:
        return not self._values

    @property
    def model(self) -> dict[str, set[int]]:
        """A model of several parts, such as one with a vision encoder, has several of a size."""
        return {name: self._values[name] for name in _MODEL.values() if self._values[name]}

    @cached_property
    def batch(self) -> int | None:
        return self._only("global_batch_size")

    @cached_property
    def gpus(self) -> int | None:
        if gpus := self._only("world_size") or self._only("registered. starting with"):
            return gpus
        # Bridge prints no count of its GPUs. The batch sizes tell the data parallelism.
        size, count = self._only("micro_batch_size"), self._only("microbatches to constant")
        if not (self.batch and size and count and "layers" in self.model):
            return None
        splits = prod(max(self._values[split], default=1) for split in _SPLITS)
        return self.batch // (size * count) * splits or None

    def _only(self, name: str) -> int | None:
        values = self._values[name]
        return min(values) if len(values) == 1 else None
