"""What the user's long run needs of a winner, though no trial shows it.

Trials load no checkpoint and run at the full batch. Read from Megatron's `validate_args`,
`load_checkpoint` and `num_microbatches_calculator`.
"""

import math
import re
from collections.abc import Collection
from typing import Any

from nemo_tune.knobs import ROWS
from nemo_tune.space.scenario import Options, Scenario

_FORMAT = [row.name for row in ROWS.values() if row.affects == "checkpoint"]
_LAYOUT = [row.name for row in ROWS.values() if row.affects == "layout"]
# Muon and its like work on whole matrices. Which of these they allow differs by release.
_SHARDING = ("fsdp", "distributed_optimizer", "overlap_grad_reduce", "overlap_param_gather")
_SIZES = ("tp", "pp", "ep", "etp")  # another of these splits the optimizer's state differently
_BOUND_SINCE = (0, 14)  # from this Megatron Core, that state may be saved for one layout alone
_SAVES_RESHARDABLE = {
    "megatron": "--dist-ckpt-optim-fully-reshardable",
    "bridge": "checkpoint.dist_ckpt_optim_fully_reshardable=true",
    "nemo": "trainer.strategy.ckpt_optim_fully_reshardable=true",
}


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
    if options.optimizer_cpu_offload:
        kept |= dict.fromkeys(_FORMAT, "the job's optimizer is on the CPU")
    return {knob: reason for knob, reason in kept.items() if own.get(knob) is not None}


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
    options, own = scenario.options, scenario.defaults
    may_resume = scenario.has_recipe or options.loads_optimizer  # a recipe resumes by itself
    is_bound = own.get("distributed_optimizer") and not own.get("fsdp")
    is_free = options.dist_ckpt_optim_fully_reshardable or scenario.release.core < _BOUND_SINCE
    sizes = [f"{knob} {own.get(knob) or own.get('tp')}" for knob in _SIZES if knob in changed]
    if not (may_resume and is_bound and sizes) or is_free:
        return None
    return (
        f"To go on from a checkpoint saved at {', '.join(sizes)}, first resume it with your old "
        f"settings and {_SAVES_RESHARDABLE[framework]}, and save once. Then start this from the "
        "new checkpoint. Its optimizer's state cannot be split anew otherwise."
    )
