"""Where Bridge's jobs keep fetched weights and prepared data."""

from collections.abc import Callable, Mapping
from pathlib import PurePosixPath

from nemo_tune.digest import digest
from nemo_tune.spec import Spec


def cache_folders(variables: Mapping[str, str]) -> dict[str, str]:
    return {"HF_HOME": variables.get("HF_HOME") or f"{variables['HOME']}/.cache/huggingface"}


def prepared_folders(
    spec: Spec, caches: Mapping[str, str], root: str, stamp: Callable[[str], str]
) -> dict[str, str]:
    """Each is named after all that its contents depend on, so studies can share them."""
    workload, folders, home = spec.workload, {}, f"{caches['HF_HOME']}/nemo-tune"

    def identity(name: str | None) -> str | None:
        return stamp(name) if name and name.startswith("/") else name

    if (name := workload.checkpoint) and not name.startswith("/"):
        folders["checkpoint"] = f"{home}/models/{PurePosixPath(name).name}-{digest(name)}"
    if workload.data.source:
        tokenizer = workload.checkpoint if workload.tokenizer == "null" else workload.tokenizer
        shaping = workload.model_dump(include={"recipe", "task", "seq_length", "overrides"})
        packing = [identity(tokenizer), shaping] if workload.data.packed else None
        folders["data"] = f"{home}/data/{digest([identity(workload.data.source), packing])}"
    if workload.data.files:
        folders["index"] = workload.data.index_folder or f"{root}/index"
    return folders
