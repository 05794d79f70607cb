"""How a model's layers are split over the stages of a pipeline."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

STAGE_KNOBS = ("first_stage_layers", "last_stage_layers", "embedding_as_layer", "loss_as_layer")


class Stages(NamedTuple):
    """The values of STAGE_KNOBS. The default is an even split."""

    first: int | None = None
    last: int | None = None
    embedding: bool = False
    loss: bool = False

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Stages":
        first, last, embedding, loss = map(values.get, STAGE_KNOBS)
        return cls(first, last, bool(embedding), bool(loss))

    @property
    def ends(self) -> list[int]:
        """The layers of those end stages that have a count of their own."""
        return [count for count in (self.first, self.last) if count]


@lru_cache(maxsize=4096)
def misfit(layers: int, pp: int, vp: int, stages: Stages) -> str | None:
    """Why the layers cannot be split this way, or None if they can."""
    counted = stages.embedding + stages.loss
    chunks = f" × vp {vp}" if vp > 1 else ""
    if not stages.ends:
        if (layers + counted) % (pp * vp) == 0:
            return None
        extra = " + embedding" * stages.embedding + " + loss" * stages.loss
        return f"{layers} layers{extra} do not divide over pp {pp}{chunks}"
    if counted:
        return "a first or last stage's layers cannot be set while embedding or loss count as one"
    if odd := [count for count in stages.ends if count % vp]:
        return f"an end stage's {odd[0]} layers are not a multiple of vp {vp}"
    left, middle = layers - sum(stages.ends), pp - len(stages.ends)
    if middle == 0 and vp > 1:  # Megatron divides by the number of middle stages
        return f"with vp {vp} at pp {pp}, only one end stage's layers can be set"
    if middle > 0 and left % (middle * vp):
        return f"the {left} layers that the end stages leave do not divide over {middle}{chunks}"
    return None


def miscount(layers: int, pp: int, stages: Stages) -> str | None:
    """Why a split that Megatron accepts would build another model, or leave a stage empty."""
    if not stages.ends:
        return None
    left, middle = layers - sum(stages.ends), pp - len(stages.ends)
    if left > 0 if middle > 0 else left == 0:
        return None
    return f"the end stages leave {left} of {layers} layers for the other {max(middle, 0)} stages"


@lru_cache(maxsize=4096)
def fitting_stages(
    layers: int, pp: int, vp: int, preferred: Stages, fixed: tuple[tuple[int, Any], ...]
) -> Stages:
    """The first split that fits and has the fixed values, each given with its field's place."""
    for stages in (preferred, *_splits(layers, pp, vp)) if pp > 1 else ():
        agrees = all(stages[place] == value for place, value in fixed)
        if agrees and not misfit(layers, pp, vp, stages) and not miscount(layers, pp, stages):
            return stages
    return Stages.of({STAGE_KNOBS[place]: value for place, value in fixed})


def _splits(layers: int, pp: int, vp: int) -> Iterator[Stages]:
    """Balanced splits, best first. The end stages get less: they also hold embedding and loss."""
    yield Stages()
    yield Stages(loss=True)
    yield Stages(embedding=True, loss=True)
    yield Stages(embedding=True)
    in_middle = -(-layers // (pp * vp)) * vp
    in_ends = layers - (pp - 2) * in_middle
    last = in_ends // (2 * vp) * vp
    if last > 0:
        yield Stages(first=in_ends - last, last=last)
        yield Stages(last=last)
