"""Rules on what the long run needs: its checkpoint, its optimizer and its ramp-up."""

from nemo_tune.frameworks.megatron.defaults import offloads_scaled_params
from nemo_tune.frameworks.megatron.long_run import batch_unit, kept_knobs, own_settings
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.rule import Rules
from nemo_tune.space.settings import spell

RULES = Rules()


@RULES.add(upto="vp", ours=True)
def ramp_up(c: Candidate) -> str | None:
    unit = batch_unit(c.options)
    if unit % (c.micro_batch_size * c.dp):
        return (
            f"the batch ramps up in multiples of {unit}, which micro batch "
            f"{c.micro_batch_size} × data parallel {c.dp} does not divide"
        )
    group = c.options.microbatch_group_size_per_vp_stage or c.pp
    if c.vp > 1 and unit // (c.micro_batch_size * c.dp) % group:
        return (
            f"the batch ramps up in multiples of {unit}, whose micro batches "
            f"do not make the groups of {group} that vp {c.vp} needs"
        )
    return None


@RULES.add(ours=True)
def kept_by_job(c: Candidate) -> str | None:
    for knob, reason in kept_knobs(c.scenario).items():
        own = own_settings(c.scenario)[knob]
        if c.resolved.get(knob, own) != own:
            return f"{reason}, and so keeps {knob} {spell(own)}"
    return None


@RULES.add(ours=True)
def cpu_optimizer(c: Candidate) -> str | None:
    if offloads_scaled_params(c.resolved, c.scenario):
        return "an optimizer on the CPU takes FP8 parameters only with delayed scaling"
    return None
