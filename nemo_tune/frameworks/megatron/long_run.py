"""What the user's long run needs of a winner, though no trial shows it.

Trials load no checkpoint and run at the full batch. Read from Megatron's `validate_args`,
`load_checkpoint`, `num_microbatches_calculator`, `DistributedOptimizer` and `muon`.
"""

import math
import re
from collections.abc import Collection
from typing import Any

from nemo_tune.knobs import ROWS
from nemo_tune.space.scenario import Options, Scenario
from nemo_tune.space.settings import spell

_FORMAT = [row.name for row in ROWS.values() if row.affects == "checkpoint"]
_LAYOUT = [row.name for row in ROWS.values() if row.affects == "layout"]
# Muon and its like work on whole matrices. Which of these they allow differs by release.
_SHARDING = ("fsdp", "distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather")
# From this Megatron Core, the optimizer's state is saved bucket by bucket of each rank's gradients.
_BUCKETS_SAVED_SINCE = (0, 15)
# These decide which weights share a bucket, and the types that its name holds.
_BUCKETING = (
    *(*_LAYOUT, "overlap_grad_reduce", "bucket_size"),
    *("precision", "fp8_params", "bf16_gradients"),
)
_SAVES_RESHARDABLE = {
    "megatron": "--dist-ckpt-optim-fully-reshardable",
    "bridge": "checkpoint.dist_ckpt_optim_fully_reshardable=true",
    "nemo": "trainer.strategy.ckpt_optim_fully_reshardable=true",
}


def own_settings(scenario: Scenario) -> dict[str, Any]:
    """Those of the user's job, as Megatron completes them."""
    own = {**scenario.defaults, **scenario.own}
    return own | {"etp": own["etp"] or own.get("tp", 1)} if "etp" in own else own


def kept_knobs(scenario: Scenario) -> dict[str, str]:
    """The knobs that must stay as the user's job has them, each with the reason."""
    options, own = scenario.options, scenario.defaults
    kept: dict[str, str] = {}
    if loads_checkpoint(options):
        knobs = _FORMAT if options.loads_optimizer else ["fsdp"]
        kept |= dict.fromkeys(knobs, "the job loads a checkpoint, whose format must stay")
        if options.ckpt_format == "torch":
            kept |= dict.fromkeys(_LAYOUT, "the job loads a torch checkpoint, of one layout")
    optimizer = str(options.optimizer or "adam").lower()
    if optimizer != "adam":
        knobs = ["precision_aware_optimizer", *(() if optimizer == "sgd" else _SHARDING)]
        off = [knob for knob in knobs if not own.get(knob)]
        kept |= dict.fromkeys(off, f"the job trains with {optimizer}")
    if "muon" in optimizer:  # by default it orthogonalizes each rank's part of a matrix alone
        kept |= dict.fromkeys(("tp", "etp"), f"the updates of {optimizer} depend on the split")
    if options.optimizer_cpu_offload:
        kept |= dict.fromkeys(_FORMAT, "the job's optimizer is on the CPU")
    return {knob: reason for knob, reason in kept.items() if knob in own}


def loads_checkpoint(options: Options) -> bool:
    return bool(options.load or options.pretrained_checkpoint)


def batch_unit(options: Options) -> int:
    """The most that divides each batch of a ramp-up or of a schedule. 0 with neither."""
    start_and_step = _numbers(r"\d+", options.rampup_batch_size)[:2]
    return math.gcd(*start_and_step, *_numbers(r":\s*(\d+)", options.step_batch_size_schedule))


def _numbers(pattern: str, given: Any) -> list[int]:
    return [int(number) for number in re.findall(pattern, str(given or ""))]


def resume_step(framework: str, scenario: Scenario, changed: Collection[str]) -> str | None:
    """What a run must do before it goes on with these knobs changed. None if nothing."""
    options, own = scenario.options, own_settings(scenario)
    may_resume = scenario.has_recipe or options.loads_optimizer  # a recipe resumes by itself
    moved = [f"{knob} {spell(own.get(knob))}" for knob in _BUCKETING if knob in changed]
    if not (may_resume and moved and _saves_buckets(scenario)):
        return None
    return (
        f"To go on from a checkpoint saved at {', '.join(moved)}, first resume it with your old "
        f"settings and {_SAVES_RESHARDABLE[framework]}, and save once. Then start this from the "
        "new checkpoint. Its optimizer's state cannot be split anew otherwise."
    )


def _saves_buckets(scenario: Scenario) -> bool:
    options, own = scenario.options, scenario.defaults
    is_sharded = own.get("distributed_optimizer") and not own.get("fsdp")
    saves_otherwise = options.dist_ckpt_optim_fully_reshardable or options.ckpt_format == "torch"
    is_recent = scenario.release.core >= _BUCKETS_SAVED_SINCE
    return bool(is_sharded and is_recent and not saves_otherwise)
