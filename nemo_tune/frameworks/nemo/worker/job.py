"""A job that runs a NeMo recipe."""

from dataclasses import dataclass

from ...worker.recipe_job import RecipeJob
from .paths import MODEL, SEQ_LENGTH_PATHS


@dataclass(frozen=True)
class NemoJob(RecipeJob):
    model_path = MODEL
    seq_length_paths = SEQ_LENGTH_PATHS

    @property
    def nemo_seed(self) -> int:
        """Megatron refuses a seed of 0. It stands for NeMo's own default."""
        return self.seed or 1234
