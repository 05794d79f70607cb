"""What a review of the trials can find. `report.sentences` puts each kind into words.

Findings are stored, so neither a kind's value nor the name of one of its facts ever changes.
"""

from enum import StrEnum, auto
from typing import Any, TypedDict


class Kind(StrEnum):
    # What was found, and dealt with.
    SWITCHES_DROPPED = auto()
    MOVED = auto()
    MOVED_TO_EQUAL_GPUS = auto()
    OTHER_GPUS = auto()
    SLOW_NODE = auto()
    PASSING_STALL = auto()
    HARMLESS_TIE = auto()
    WINNER_REPEATED = auto()
    # Doubts: why the winner may be the wrong one.
    OTHER_GPUS_KEPT = auto()
    IMPOSSIBLE_MFU = auto()
    SLOW_NODE_KEPT = auto()
    SLOW_NODE_POSSIBLE = auto()
    DRIFT = auto()
    STALL_SEEN_ONCE = auto()
    STALL_CAME_BACK = auto()
    TIE = auto()
    WINNER_FAILED = auto()
    NEVER_MEASURED = auto()
    CONTENDER_LEFT = auto()
    # Either, where only its words are known.
    SENTENCE = auto()


class Finding(TypedDict):
    kind: Kind
    facts: dict[str, Any]  # plain JSON


def finding(kind: Kind, **facts: Any) -> Finding:
    return Finding(kind=kind, facts=facts)
