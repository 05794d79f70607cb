"""Rules on how tokens reach the experts, and on what overlaps, fuses or graphs that work."""

from nemo_tune.frameworks.megatron.experts import DEEPEP_RANKS, HYBRID_EP, MISFITS
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.rule import Rules

RULES = Rules()


def _misfit(knob: str, c: Candidate) -> str | None:
    return MISFITS[knob](c.value, c.scenario) if c.value(knob) else None


@RULES.add()
def expert_overlap(c: Candidate) -> str | None:
    return _misfit("expert_overlap", c) or _misfit("delay_wgrad", c)


@RULES.add()
def moe_dispatcher(c: Candidate) -> str | None:
    dispatcher, deepep, gpu = c.value("moe_dispatcher"), c.value("deepep"), c.scenario.gpu
    ranks = c.ep * c.etp
    if deepep and dispatcher not in ("flex", None):
        return f"DeepEP needs the flex dispatcher, not {dispatcher}"
    if (deepep or dispatcher == "flex") and ranks == 1:
        return "the flex dispatcher needs ep or etp above 1"
    if dispatcher == "flex" and deepep is False and c.scenario.release.core < HYBRID_EP:
        return f"the flex dispatcher of {c.scenario.release.name} needs DeepEP"
    if deepep and gpu and gpu.link_domain:
        return f"DeepEP does not run on {gpu.name}, whose NVLink spans nodes"
    if deepep and ranks not in DEEPEP_RANKS:
        return f"DeepEP takes ep × etp of {', '.join(map(str, DEEPEP_RANKS))}, not {ranks}"
    return _misfit("nccl_ep", c)


@RULES.add(ours=True)
def expert_fusion(c: Candidate) -> str | None:
    return _misfit("expert_fusion", c)


@RULES.add(ours=True)
def graph_scope(c: Candidate) -> str | None:
    return _misfit("cuda_graph_scope", c) if c.value("cuda_graphs") else None
