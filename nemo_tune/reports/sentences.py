"""A finding or a doubt, in words."""

from collections.abc import Callable, Sequence
from typing import Any

from nemo_tune.findings import Finding, Kind
from nemo_tune.measure import CAUSES

_MOST_TRIALS, _MOST_NODES = 8, 16
_STALL_DECIDES = (
    "A stall decides the ranking. Without its slowest steps, {trials} would win at "
    "{calm_s:.4g} s a step."
)
_TIE = "The winner's lead over {trials} is within the noise."

_SENTENCES = {
    Kind.SWITCHES_DROPPED: "Trial {trial} failed with {switches}, which NVIDIA sets, and trained "
    "without. The study goes on without. It said: {reason}",
    Kind.MOVED: "The study has moved from {before} to {now}, which may be other hardware. "
    "What ran before is left out ({trials}).",
    Kind.MOVED_TO_EQUAL_GPUS: "The study has moved from {before} to {now}, with equal GPUs.",
    Kind.OTHER_GPUS: "The study's first job got {gpu}. What got {other_gpu} is left out "
    "({trials}). Choose one kind with a constraint in cluster.sbatch.",
    Kind.SLOW_NODE: "{nodes} is slow: trial {slow} took {share:.0%} longer there than trial "
    "{fast}, with the same settings, did elsewhere. Later jobs avoid it, and what ran there is "
    "left out ({trials}). Tell the administrators.",
    Kind.PASSING_STALL: "The window of {trials} held a stall, and that of {calm_trials}, with the "
    "same settings, did not. The stalled one is left out.",
    Kind.HARMLESS_TIE: _TIE + " That one is at most {share:.0%} better.",
    Kind.WINNER_REPEATED: "The winner was measured {runs} times: {step_times_s} a step.",
    Kind.OTHER_GPUS_KEPT: "Other GPUs than {gpu} ran {trials}, which does not compare.",
    Kind.IMPOSSIBLE_MFU: "An MFU of {mfu:.0%} is more than the GPUs can do ({trials}). "
    "Check the model's sizes, the batch, cluster.gpu and the log's timer.",
    Kind.SLOW_NODE_KEPT: "The slow node could not be avoided for {trials}.",
    Kind.SLOW_NODE_POSSIBLE: "A slow node is not ruled out as the reason why {trials} lost.",
    Kind.DRIFT: "The cluster's speed drifted: trial {slow} took {share:.0%} longer than trial "
    "{fast}, with the same settings. A smaller gap between trials may be the cluster's.",
    Kind.STALL_SEEN_ONCE: _STALL_DECIDES + " The stall was seen once.",
    Kind.STALL_CAME_BACK: _STALL_DECIDES + " The stall came back when it was measured again.",
    Kind.TIE: _TIE + " That one may be up to {share:.0%} better.",
    Kind.WINNER_FAILED: "The winner failed when trial {trial} ran it again.",
    Kind.NEVER_MEASURED: "The settings of trial {trial} were never measured, and nothing proves "
    "them bad ({cause}).",
    Kind.CONTENDER_LEFT: "The study ended before it could measure {settings}, which may be faster.",
    Kind.SENTENCE: "{text}",
}


def sentence(finding: Finding) -> str:
    facts = finding["facts"]
    spelled = {name: spell(facts[name]) for name, spell in _SPELLINGS.items() if name in facts}
    return _SENTENCES[finding["kind"]].format_map(facts | spelled)


def _trials(numbers: Sequence[int]) -> str:
    shown = ", ".join(map(str, sorted(numbers)[:_MOST_TRIALS]))
    if len(numbers) > _MOST_TRIALS:
        return f"trials {shown} and more"
    return f"trials {shown}" if len(numbers) > 1 else f"trial {shown}"


def _nodes(names: Sequence[str]) -> str:
    shown = ", ".join(names[:_MOST_NODES])
    if len(names) > _MOST_NODES:
        return f"One of the nodes {shown}, ..."
    return f"One of the nodes {shown}" if len(names) > 1 else f"The node {shown}"


_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "trials": _trials,
    "calm_trials": _trials,
    "nodes": _nodes,
    "switches": " and ".join,
    "step_times_s": lambda times: " and ".join(f"{time:.4g} s" for time in times),
    "cause": lambda name: CAUSES[name].summary,
}
