"""A job that runs a NeMo recipe."""

from dataclasses import dataclass

from ...worker.messages import VoidError
from ...worker.recipe_job import RecipeJob
from .paths import NEMO, PLUGIN


@dataclass(frozen=True)
class NemoJob(RecipeJob):
    paths = NEMO

    @property
    def nemo_seed(self) -> int:
        """Megatron refuses a seed of 0. It stands for NeMo's own default."""
        return self.seed or 1234

    def located(self, path: str) -> str:
        return path.replace(PLUGIN, self.parts["plugin"] or PLUGIN)

    def require(self, feature: str) -> None:
        """A trial is void without it. Other candidates may still run."""
        if not self.has(feature):
            problem = f"{self.description['release']['name']} has no {feature.replace('=', ' ')}"
            raise VoidError(f"{problem}. Take it out of the space, or use a later image.")
