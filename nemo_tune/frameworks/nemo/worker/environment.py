"""Load NeMo in a job, and say what the job runs on."""

import gc
import importlib
import os
import platform
import sys
from importlib import metadata
from typing import Any

from ...worker.messages import SetupError
from .recipes import RECIPES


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


def environment(cpu: bool) -> dict[str, Any]:
    import torch

    gpus = 0 if cpu else torch.cuda.device_count()
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    gpu = torch.cuda.get_device_properties(local_rank) if gpus else None
    return {
        "nemo": _version("nemo_toolkit"),
        "megatron_core": _version("megatron-core"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "cuda": torch.version.cuda,
        "gpu": gpu.name if gpu else "cpu" if cpu else None,
        "gpu_memory_gb": round(gpu.total_memory / 2**30, 1) if gpu else None,
        "gpus": gpus,
    }


def require_gpus(wanted: int) -> None:
    import torch

    if (seen := torch.cuda.device_count()) < wanted:
        raise SetupError(
            f"the job sees {seen} GPUs on its node, and the study asks for {wanted}. "
            "Correct cluster.gpus_per_node or the partition, or set cluster.gpu to cpu."
        )


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
