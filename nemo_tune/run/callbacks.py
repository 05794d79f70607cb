"""Optuna's callbacks, which see each trial once it is finished and stored."""

from collections.abc import Callable, Sequence

import optuna
from optuna.trial import FrozenTrial

from nemo_tune.spec import Spec
from nemo_tune.storage import Store
from nemo_tune.storage.database import reaching
from nemo_tune.storage.optuna_studies import StoppableStudy, WinnerStudy

Callback = Callable[[optuna.Study, FrozenTrial], object]


class _Study(StoppableStudy, WinnerStudy):
    pass


class Callbacks:
    def __init__(self, callbacks: Sequence[Callback], spec: Spec, store: Store) -> None:
        """The trials that are finished by now belong to an earlier run."""
        self._callbacks, self._spec, self._store = callbacks, spec, store
        self._study: _Study | None = None
        self._seen = set(self._finished())

    @property
    def has_stopped(self) -> bool:
        return bool(self._study and self._study.is_stopped)

    def call(self) -> None:
        """Raises Unavailable while the database is. The next call makes up for that."""
        news = [n for n in self._finished() if n not in self._seen] if self._callbacks else []
        if not news:
            return
        self._store.flush()
        with reaching(self._spec):
            self._study = self._study or _Study(self._spec, self._store.storage)
            trials = self._study.get_trials(deepcopy=False)
        for number in news:
            self._seen.add(number)
            for callback in self._callbacks:
                callback(self._study, trials[number])

    def _finished(self) -> list[int]:
        return [r.number for r in self._store.study.records if r.state.is_finished()]
