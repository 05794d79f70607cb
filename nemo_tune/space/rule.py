"""A validity rule. Each framework brings its own."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from nemo_tune.space.candidate import Candidate

Check = Callable[[Candidate], str | None]


@dataclass(frozen=True)
class Rule:
    name: str
    check: Check  # says what is wrong with a candidate, with the arithmetic, or returns None
    ours: bool  # the framework would accept it, and then ignore it or get it wrong
    upto: str | None = None  # no knob after this one in generation.ORDER changes its verdict


class Rules(list[Rule]):
    def add(self, upto: str | None = None, ours: bool = False) -> Callable[[Check], Check]:
        """A decorator. The function's name is the rule's."""

        def added(check: Check) -> Check:
            self.append(Rule(check.__name__, check, ours, upto))
            return check

        return added


def first_broken(rules: Iterable[Rule], candidate: Candidate) -> tuple[str, str] | None:
    """The name and the message of the first rule that the candidate breaks."""
    for rule in rules:
        if message := rule.check(candidate):
            return rule.name, message
    return None
