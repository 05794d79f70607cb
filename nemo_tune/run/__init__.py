"""Run a study: choose, launch, watch and store its trials, within its budgets, across restarts."""

from nemo_tune.run.stop import stop_study
from nemo_tune.run.study import Interrupted, run_study

__all__ = ["Interrupted", "run_study", "stop_study"]
