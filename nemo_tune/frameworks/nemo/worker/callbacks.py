"""The knobs that are callbacks of a NeMo recipe: how each is described, set and read back."""

import gc
from collections.abc import Callable, Iterator
from typing import Any

from ...worker.edits import Change, New
from .job import NemoJob
from .paths import CALLBACKS, MODEL

# By the key under which a description's `parts` has their paths.
CLASSES = {
    "overlap_callback": f"{CALLBACKS}.megatron_comm_overlap.MegatronCommOverlapCallback",
    "gc_callback": f"{CALLBACKS}.garbage_collection.GarbageCollectionCallback",
    "deepep_callback": f"{CALLBACKS}.deepep.DeepEPCallback",
    "experimental_callback": (
        f"{CALLBACKS}.megatron_enable_experimental_callback.MegatronEnableExperimentalCallback"
    ),
}
_TRACK_FROZEN_INPUT = ".nemo.worker.frozen_input.TrackFrozenInput"


def added(name: str, why: str = "", **arguments: Any) -> Change:
    return Change("trainer.callbacks", New(name, arguments), append=True, why=why)


def _removed(path: str) -> Change:
    why = "does nothing, and keeps the other callbacks' places"
    return Change(path, New("lightning.pytorch.Callback"), why=why)


def described_values(callback: Callable[[str], Any], fuses_rope: bool) -> dict[str, Any]:
    """`callback` gives the recipe's own for a key of CLASSES, or None."""
    return {
        "gc_interval": getattr(callback("gc_callback"), "gc_interval_train", None),
        "experimental_kernels": fuses_rope and callback("experimental_callback") is not None,
    }


def live_values(trainer: Any) -> dict[str, Any]:
    intervals = [c.gc_interval_train for c in trainer.callbacks if hasattr(c, "gc_interval_train")]
    return {"gc_interval": intervals[0] if intervals and not gc.isenabled() else None}


def callback_changes(job: NemoJob) -> Iterator[Change]:
    if job.knob("recompute") == "full" and job.workload["task"] == "lora":
        yield added(
            _TRACK_FROZEN_INPUT, "without it, full recompute gives the adapters no gradients"
        )
    if job.changes("gc_interval"):
        yield _garbage_collection(job.knob("gc_interval"), job.parts["gc_callback"])

    # The recipe's callback would choose the dispatcher by the GPU, whatever the settings say.
    is_chosen = "deepep" in job.settings or "moe_dispatcher" in job.settings
    would_fail = job.cpu or job.knob("ep") * (job.knob("etp") or job.knob("tp")) == 1
    if job.parts.get("deepep_callback") and (is_chosen or would_fail):
        yield _removed(job.parts["deepep_callback"])

    if job.changes("experimental_kernels"):
        if job.knob("experimental_kernels"):
            why = "Megatron calls its fused kernels for MLA and DeepEP experimental"
            yield added(CLASSES["experimental_callback"], why)
        else:
            yield _removed(job.parts["experimental_callback"])
        yield Change(f"{MODEL}.apply_rope_fusion", job.knob("experimental_kernels"))


def _garbage_collection(steps: int | None, own: str | None) -> Change:
    if not own:
        return added(CLASSES["gc_callback"], gc_interval_train=steps, gc_interval_val=steps)
    return Change(f"{own}.gc_interval_train", steps) if steps else _removed(own)
