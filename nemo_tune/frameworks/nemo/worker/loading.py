"""Load NeMo in a job."""

import gc
import importlib
import os
import sys

from ...worker.messages import SetupError
from .recipes import RECIPES

PACKAGES = {"nemo": "nemo_toolkit", "megatron_core": "megatron-core"}


def load_nemo(cpu: bool) -> None:
    # Lightning then takes the ranks from torchrun's variables and not from Slurm's, which may
    # describe a larger allocation. It also never requeues the job.
    os.environ.setdefault("TORCHELASTIC_RUN_ID", "nemo-tune")
    gc.disable()  # the import makes millions of objects, and none is garbage
    try:
        if cpu:
            importlib.import_module(".cpu_shim", __package__).install()
        importlib.import_module(RECIPES)
    except ImportError as error:
        raise SetupError(
            f"{sys.executable} has no NeMo with recipes ({error}). Use an image with NeMo 2.7, "
            "set cluster.python, or install nemo-tune's nemo extra."
        ) from error
    finally:
        gc.enable()
