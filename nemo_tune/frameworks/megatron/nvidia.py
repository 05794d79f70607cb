"""NVIDIA as a space's expert: its starting point, and the switches that are tried on a leader."""

from collections.abc import Collection, Iterable, Iterator

from nemo_tune.frameworks.megatron.experts import expert_flips
from nemo_tune.frameworks.megatron.recommended import proposed_candidates
from nemo_tune.frameworks.megatron.rules import practice
from nemo_tune.frameworks.megatron.switches import FP8_KNOBS, may_switch
from nemo_tune.knobs import FOR_EXPERTS, OPTIONAL
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.listing import ListedSpace
from nemo_tune.space.rule import Rule
from nemo_tune.space.settings import Value

_FOR_EXPERTS = [knob for knob in FOR_EXPERTS if knob in OPTIONAL]
# Each switch's safest value. The first are the likeliest to crash on an image or a cluster.
_OFF: dict[str, Value] = {
    "tp_comm_overlap": False,
    "cuda_graphs": False,
    "deepep": False,
    **dict.fromkeys(_FOR_EXPERTS, False),
    "defer_embedding_wgrad_compute": False,
    "precision_aware_optimizer": False,
    "fp8_params": False,
    "fp8_recipe": "delayed",
    "overlap_p2p_comm": False,
    "overlap_param_gather": False,
}


class Nvidia:
    def proposals(self, space: ListedSpace) -> Iterable[Candidate]:
        return proposed_candidates(space)

    def thinning(self, automatic: Collection[str]) -> list[Rule]:
        return [r for r in practice.RULES if set(practice.THINNED[r.name]) <= set(automatic)]

    def knobs(self, candidate: Candidate) -> Iterable[str]:
        switches, precision = candidate.settings.get("switches"), candidate.value("precision")
        return [k for k in _OFF if may_switch(k, switches, precision, candidate.scenario)]

    def flips(self, candidate: Candidate) -> Iterator[tuple[str, Value]]:
        for knob in self.knobs(candidate):
            if knob in FP8_KNOBS and candidate.value("precision") != "fp8":
                continue
            if knob == "fp8_recipe":
                yield from ((knob, recipe) for recipe in ("current", "delayed", "mxfp8"))
            elif knob not in _FOR_EXPERTS:
                yield knob, not candidate.value(knob)
        switches, precision = candidate.settings.get("switches"), candidate.value("precision")
        for knob, value in expert_flips(candidate):
            if may_switch(knob, switches, precision, candidate.scenario):
                yield knob, value

    def switched_on(self, candidate: Candidate) -> list[str]:
        scenario, resolved = candidate.scenario, candidate.resolved
        return [
            knob
            for knob in self.knobs(candidate)
            if resolved.get(knob, _OFF[knob]) != _OFF[knob]
            and not (knob == "overlap_param_gather" and scenario.defaults.get(knob))
        ]

    def off(self, switches: Iterable[str]) -> dict[str, Value]:
        return {knob: _OFF[knob] for knob in switches}
