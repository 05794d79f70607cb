"""What a space asks of those who know its framework best."""

from collections.abc import Collection, Iterable
from typing import Protocol

from nemo_tune.space.candidate import Candidate
from nemo_tune.space.listing import ListedSpace
from nemo_tune.space.rule import Rule
from nemo_tune.space.settings import Value


class Expert(Protocol):
    def proposals(self, space: ListedSpace) -> Iterable[Candidate]:
        """Their settings for this model and GPU, the fittest first. Some may not be valid."""

    def thinning(self, automatic: Collection[str]) -> list[Rule]:
        """Rules for the layouts that they would not try, where these knobs are `auto`."""

    def knobs(self, candidate: Candidate) -> Iterable[str]:
        """The switches that they set for this candidate. Empty if it has the recipe's."""

    def flips(self, candidate: Candidate) -> Iterable[tuple[str, Value]]:
        """Each other value of those that they would try on a leader."""

    def switched_on(self, candidate: Candidate) -> Iterable[str]:
        """Those that they turned on, the likeliest to crash first."""

    def off(self, switches: Iterable[str]) -> dict[str, Value]:
        """The value of each that is safest."""
