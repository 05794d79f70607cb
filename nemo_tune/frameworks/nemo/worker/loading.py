"""Load NeMo in a job."""

import importlib
import os

from ...worker.entry import importing
from .recipes import RECIPES
from .release import require_pair_that_trains

PACKAGES = {"nemo": "nemo_toolkit", "megatron_core": "megatron-core"}


def load_nemo(cpu: bool) -> None:
    # Lightning then takes the ranks from torchrun's variables and not from Slurm's, which may
    # describe a larger allocation. It also never requeues the job.
    os.environ.setdefault("TORCHELASTIC_RUN_ID", "nemo-tune")
    fix = (
        "Use an image from 24.12 to 25.11, set cluster.python, or install nemo-tune's nemo extra. "
        "For an image from 26.02 on, set workload.framework to bridge."
    )
    with importing("NeMo with recipes", fix):
        if cpu:
            importlib.import_module(".cpu_shim", __package__).install()
        importlib.import_module(RECIPES)
    require_pair_that_trains()
