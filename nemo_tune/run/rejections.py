"""Store invalid trials: enough to show every reason, and not so many that storing them is slow."""

import dataclasses
import logging

from nemo_tune.errors import InputError
from nemo_tune.outcomes import Outcome, Role
from nemo_tune.space import Space
from nemo_tune.space.listing import Rejection
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, Store

logger = logging.getLogger(__name__)

_ALL_UP_TO = 50


def invalid_record(rejection: Rejection) -> Record:
    settings, resolved = rejection.candidate.settings, rejection.candidate.resolved
    return Record(-1, settings, resolved, Outcome.INVALID, rejection.message, cause=rejection.rule)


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

    def refuse_enqueued(self) -> None:
        """Trials that Optuna's enqueue_trial has queued, and that cannot run."""
        for waiting in [r for r in self._store.study.records if r.outcome == Outcome.WAITING]:
            try:
                rejection = self._space.rejection(self._space.completed(waiting.settings))
                if not rejection:
                    continue
                record = invalid_record(rejection)
            except InputError as error:
                record = Record(-1, Settings(), Settings(), Outcome.INVALID, str(error))
            logger.warning(f"The enqueued trial {waiting.number} is invalid: {record.reason}")
            record = dataclasses.replace(record, number=waiting.number, role=Role.REQUESTED)
            self._store.claim(record, self._space.choices)

    def _add(self, rejection: Rejection) -> None:
        if rejection.candidate.resolved not in self._stored:
            self._store.add(invalid_record(rejection), self._space.choices)
            self._stored.add(rejection.candidate.resolved)
