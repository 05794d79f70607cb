"""Store invalid trials: enough to show every reason, and not so many that storing them is slow."""

from nemo_tune.outcomes import Outcome
from nemo_tune.space import Space
from nemo_tune.space.listing import Rejection
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, Store

_ALL_UP_TO = 50


def invalid_record(rejection: Rejection) -> Record:
    candidate = rejection.candidate
    return Record(
        -1,
        candidate.settings,
        candidate.resolved,
        Outcome.INVALID,
        rejection.message,
        cause=rejection.rule,
    )


class Rejections:
    def __init__(self, space: Space, store: Store) -> None:
        self._space, self._store = space, store
        self._stored = {r.resolved for r in store.study.records if r.outcome == Outcome.INVALID}

    def store_examples(self) -> None:
        """Every rejected candidate of a small space, or else one for each rule."""
        examples = self._space.examples
        if self._space.rejected.total() > _ALL_UP_TO:
            examples = list({example.rule: example for example in reversed(examples)}.values())
        for example in examples:
            self._add(example)

    def store_proposed(self, refused: list[Settings]) -> None:
        """The first invalid settings that a sampler proposed. Empties the list."""
        while refused:
            rejection = self._space.rejection(self._space.candidate(refused[0]))
            if rejection and len(self._stored) < _ALL_UP_TO and rejection.rule != "not_in_table":
                self._add(rejection)
            del refused[0]

    def _add(self, rejection: Rejection) -> None:
        if rejection.candidate.resolved not in self._stored:
            self._store.add(invalid_record(rejection), self._space.choices)
            self._stored.add(rejection.candidate.resolved)
