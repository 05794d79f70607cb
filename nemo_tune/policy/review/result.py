"""What a review comes to."""

from collections.abc import Iterable
from dataclasses import dataclass

from nemo_tune.findings import Finding
from nemo_tune.storage import Record


@dataclass(frozen=True)
class Review:
    """Each check returns one, and they add up."""

    spoiled: tuple[int, ...] = ()  # trials that no longer count
    slowed: tuple[tuple[int, float], ...] = ()  # those that a slow node had, each with its factor
    bad_nodes: tuple[str, ...] = ()  # to be avoided: they are slow, or have other GPUs
    findings: tuple[Finding, ...] = ()  # what was found, and dealt with
    doubts: tuple[Finding, ...] = ()  # why the winner may be the wrong one
    # Trials whose settings should run again.
    stalled: tuple[Record, ...] = ()  # each would lead but for a stall
    unchecked: tuple[Record, ...] = ()  # each may have lost only to its nodes

    def __add__(self, other: "Review") -> "Review":
        return Review(**{name: own + getattr(other, name) for name, own in vars(self).items()})


def numbers(records: Iterable[Record]) -> list[int]:
    return [record.number for record in records]
