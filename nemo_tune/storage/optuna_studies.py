"""Optuna's Study, as users' own code is handed it."""

import optuna

from nemo_tune.spec import Spec
from nemo_tune.storage.store import study_of


class WinnerStudy(optuna.Study):
    def __init__(
        self,
        spec: Spec,
        storage: optuna.storages.BaseStorage,
        sampler: optuna.samplers.BaseSampler | None = None,
        pruner: optuna.pruners.BasePruner | None = None,
    ) -> None:
        super().__init__(spec.name, storage, sampler, pruner)
        self.spec = spec  # an export needs the user's script, which is not stored

    @property
    def best_trial(self) -> optuna.trial.FrozenTrial:
        """The winner. The trial with the best value may be spoiled, excluded or less safe."""
        fastest = super().best_trial  # which raises for several objectives, or with no result
        trials = self.trials
        winner = study_of(self.study_name, self.user_attrs, trials).winner
        return trials[winner.number] if winner else fastest


class StoppableStudy(optuna.Study):
    """Optuna's own `stop` raises outside `Study.optimize`, and our loop is not that."""

    is_stopped = False

    def stop(self) -> None:
        self.is_stopped = True
