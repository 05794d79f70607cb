"""Find the fastest parallelism and precision settings for LLM training on Slurm.

The names in `__all__` are the public API. Every module is private.
"""

import importlib
from typing import TYPE_CHECKING, Any

from nemo_tune.errors import InputError, StudyError

if TYPE_CHECKING:
    from nemo_tune.api import compare, export, load, optimize, plan, report, results
    from nemo_tune.run.objective import Result
    from nemo_tune.search.sampler import GuidedSampler
    from nemo_tune.spec import Spec
    from nemo_tune.tasks.runner import Runner

__version__ = "0.3.0"
__all__ = [
    "GuidedSampler",
    "InputError",
    "Result",
    "Runner",
    "Spec",
    "StudyError",
    "compare",
    "export",
    "load",
    "optimize",
    "plan",
    "report",
    "results",
]

_MODULES = {
    "GuidedSampler": "search.sampler",
    "Result": "run.objective",
    "Runner": "tasks.runner",
    "Spec": "spec",
}


def __getattr__(name: str) -> Any:
    """Optuna and pandas take seconds to import, and `nemo-tune --help` needs neither."""
    if name not in __all__:
        raise AttributeError(f"module 'nemo_tune' has no attribute {name!r}")
    return getattr(importlib.import_module(f"nemo_tune.{_MODULES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
