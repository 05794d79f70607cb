"""What a family of models cannot do, whatever its sizes."""

from dataclasses import dataclass
from functools import lru_cache

from nemo_tune.space.scenario import Scenario


@dataclass(frozen=True)
class Family:
    name: str
    starts: tuple[str, ...] = ()  # of its recipes' names and its Hugging Face types
    has_cp: bool = True
    has_vp: bool = True
    is_gpt: bool = True  # only Megatron's GPT model takes a layout, or defers a gradient
    until: tuple[int, int] | None = None  # the release of Megatron Core that lifts its limits


_HYBRID = Family(
    "a Mamba, Hyena or hybrid model",
    ("mamba", "hyena", "nemotronh", "nemotron_h"),
    has_vp=False,
    is_gpt=False,
)
_FAMILIES = (
    _HYBRID,
    Family("Gemma 2", ("gemma2",), has_cp=False),
    Family("GPT-OSS", ("gpt_oss",), has_cp=False, until=(0, 16)),
    Family("an encoder", ("bert", "e5", "t5", "llama_embedding", "llama_reranker"), is_gpt=False),
)


def family_of(scenario: Scenario) -> Family:
    if pattern := scenario.options.hybrid_override_pattern:
        # From Core 0.17, a | in the pattern ends a pipeline chunk.
        return Family(_HYBRID.name, is_gpt=False) if "|" in str(pattern) else _HYBRID
    return _named(scenario.model, scenario.release.core)


@lru_cache(maxsize=64)
def _named(model: str, core: tuple[int, int]) -> Family:
    families = (f for f in _FAMILIES if not f.until or core < f.until)
    return next((f for f in families if model.startswith(f.starts)), Family("this model"))
