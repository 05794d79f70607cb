"""What a job runs on."""

import os
import platform
from collections.abc import Mapping
from importlib import metadata
from typing import Any

from ...worker.messages import SetupError


def environment(cpu: bool, packages: Mapping[str, str]) -> dict[str, Any]:
    """`packages` gives the key under which each distribution's version is told."""
    import torch

    gpus = 0 if cpu else torch.cuda.device_count()
    local_rank = int(os.environ.get("LOCAL_RANK", 0))
    gpu = torch.cuda.get_device_properties(local_rank) if gpus else None
    return {
        **{key: version_of(package) for key, package in packages.items()},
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


def version_of(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None
