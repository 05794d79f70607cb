"""A trial's proof that it trains. A model of zeros, or one with no backward pass, looks fast."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...worker.messages import VoidError

_EARLY_STEP = 3  # a broken job ends here, before it costs much
_LEAST_UPDATES = 2  # the first may have a learning rate of zero
# Early updates are too small to change most weights in BF16 or FP8. Those nearest to zero do
# change, so of the first _SEARCHED weights of a tensor that many are _WATCHED.
_SEARCHED, _WATCHED = 2**20, 256


def is_fsdp(wrapper: Any) -> bool:
    return "FullySharded" in type(wrapper).__name__


@dataclass(frozen=True)
class _Start:
    """A tensor before the first step."""

    was_zero: bool
    places: Any
    sizes: Any  # the absolute values at those places


class TrainingProof:
    """Each rank looks at its own weights three times, and never waits for another."""

    def __init__(self, steps: int) -> None:
        self._last_step = steps - 1
        self._starts: dict[str, _Start] = {}

    def before_step(self, step: int, wrappers: Sequence[Any], optimizer: Any) -> None:
        """Call it outside the step's timer, counting from 0. Raises VoidError.

        `wrappers` are Megatron's DDP or FSDP, one around each chunk of this rank's model.
        """
        if step not in (0, _EARLY_STEP, self._last_step):
            return
        with torch.no_grad():
            fault = self._fault(step, wrappers, optimizer)
        if fault:
            raise VoidError(f"the model does not train: after {step} steps, {fault}.")

    def _fault(self, step: int, wrappers: Sequence[Any], optimizer: Any) -> str | None:
        zeros, grown = [], []
        for name, weights, is_trained in _tensors(wrappers, optimizer):
            extremes = torch.stack(weights.aminmax())
            if not extremes.isfinite().all():
                return f"the weights of {name} are not finite"
            is_zero = not extremes.any()
            zeros.append(is_zero)
            if name not in self._starts:
                sizes = weights[:_SEARCHED].float().abs()
                nearest = sizes.topk(min(_WATCHED, len(sizes)), largest=False)
                self._starts[name] = _Start(is_zero, nearest.indices, nearest.values)
            start = self._starts[name]
            if is_zero and not start.was_zero:
                return f"the weights of {name} are zero"
            if is_trained:  # weight decay shrinks weights even where no gradient reaches them
                grown.append(bool((weights[start.places].abs() > start.sizes).any()))
        if zeros and all(zeros):
            return "its weights are zero"
        if step == self._last_step >= _LEAST_UPDATES and grown and not any(grown):
            return "its weights are frozen"
        return None


def _tensors(wrappers: Sequence[Any], optimizer: Any) -> Iterator[tuple[str, Any, bool]]:
    """Each tensor's name, its values in a row, and whether it is trained."""
    if is_fsdp(wrappers[0]):  # between steps, only the optimizer's shards hold any weights
        shards = (shard for group in optimizer.param_groups for shard in group["params"])
        found = [(f"shard {n}", getattr(s, "_local_tensor", s), True) for n, s in enumerate(shards)]
    else:
        found = [
            (f"{name.replace('module.', '')} in chunk {n}", parameter, parameter.requires_grad)
            for n, wrapper in enumerate(wrappers)
            for name, parameter in wrapper.named_parameters()
        ]
    for name, tensor, is_trained in found:
        is_plain = type(tensor) in (torch.Tensor, torch.nn.Parameter)
        if tensor.numel():  # Transformer Engine's FP8 tensors give their values by `float`
            yield name, (tensor if is_plain else tensor.float()).reshape(-1), is_trained
