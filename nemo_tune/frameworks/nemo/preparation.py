"""Where NeMo keeps imported weights and prepared data."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from nemo_tune.digest import digest
from nemo_tune.spec import Spec

logger = logging.getLogger(__name__)


def cache_folders(spec: Spec, variables: Mapping[str, str]) -> dict[str, str]:
    names, own = ("NEMO_HOME", "NEMO_DATASETS_CACHE", "HF_HOME"), spec.cluster.nemo_home
    caches = {name: variables[name] for name in names if variables.get(name)}
    if own:
        if (other := caches.get("NEMO_HOME")) and os.path.normpath(other) != own:
            logger.warning(f"cluster.nemo_home ({own}) wins over NEMO_HOME ({other}).")
        caches["NEMO_HOME"] = own
    caches.setdefault("NEMO_HOME", f"{variables['HOME']}/.cache/nemo")
    caches.setdefault("NEMO_DATASETS_CACHE", f"{caches['NEMO_HOME']}/datasets")
    caches.setdefault("HF_HOME", f"{variables['HOME']}/.cache/huggingface")
    return caches


def prepared_folders(
    spec: Spec, caches: Mapping[str, str], root: str, stamp: Callable[[str], str]
) -> dict[str, str]:
    """Each is named after all that its contents depend on, so studies can share them."""
    workload, folders = spec.workload, {}

    def identity(name: str | None) -> str | None:
        return stamp(name) if name and name.startswith("/") else name

    if workload.checkpoint:
        key = digest([identity(workload.checkpoint), workload.recipe])
        name = PurePosixPath(workload.checkpoint).name
        folders["checkpoint"] = f"{caches['NEMO_HOME']}/models/nemo-tune/{name}-{key}"
    if workload.data.source:
        tokenizer = workload.checkpoint if workload.tokenizer == "null" else workload.tokenizer
        shaping = workload.model_dump(include={"recipe", "task", "seq_length", "overrides"})
        packing = [identity(tokenizer), shaping] if workload.data.packed else None
        key = digest([identity(workload.data.source), packing])
        folders["data"] = f"{caches['NEMO_DATASETS_CACHE']}/nemo-tune/{key}"
    if workload.data.files:
        folders["index"] = workload.data.index_folder or f"{root}/index"
    return folders
