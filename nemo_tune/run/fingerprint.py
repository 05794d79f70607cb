"""A study's fingerprint: all that a result depends on, beyond its settings.

Results with different fingerprints never mix.
"""

import ast
import json
import math
import shlex
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nemo_tune.digest import digest
from nemo_tune.errors import InputError
from nemo_tune.launch import Site
from nemo_tune.launch.task import command_files
from nemo_tune.run.objective import CustomObjective, scored
from nemo_tune.space import Space
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy

_SWEPT = "swept"


def fingerprint_of(space: Space, site: Site, metrics: list[str]) -> dict[str, Any]:
    """Keys that are left at their default are left out, so a later release may add keys."""
    spec, cluster = space.spec, space.spec.cluster
    workload = spec.workload.model_dump(
        mode="json", exclude_defaults=True, exclude={"tokens", "log"}
    )
    workload.get("data", {}).pop("index_folder", None)
    if file := spec.workload.recipe_file:  # by its code, so that it may move or gain a comment
        function = workload["recipe"].rpartition(":")[2]
        workload["recipe"] = f"{function}, code {_code_digest(spec, file)}"
    if spec.workload.script:  # it may move, and an edit of it only sets results aside
        workload["script"] = workload["script"][1:]
    source = spec.workload.data.source
    if source not in (None, "squad"):
        workload["data"]["source"] = f"contents {site.content_stamp(source)}"
    sections = {
        "workload": workload,
        "cluster": {
            "executor": cluster.executor,
            "nodes": _SWEPT if "nodes" in space.choices else cluster.nodes,
            "gpus_per_node": cluster.gpus_per_node,
            "gpu": cluster.gpu and cluster.gpu.name,
            "image": cluster.image,
            "python": cluster.python,
            "env": cluster.public_env,
        },
        "objective": {"metric": metrics, "steps": list(spec.objective.steps)},
    }
    return dict(_flat(sections))


def retry_key(spec: Spec) -> str:
    """What the user may change to have failed settings run again, while the results stand."""
    files = command_files(spec).values()
    scripts = [zlib.crc32(file.read_bytes()) for file in files if file.suffix in (".py", ".sh")]
    return digest([spec.cluster.time, spec.cluster.sbatch, spec.cluster.srun, scripts])


def changes(before: dict[str, Any], now: dict[str, Any]) -> list[str]:
    return [
        f"{key} was {_shown(before.get(key))}, and is now {_shown(now.get(key))}"
        for key in sorted({*before, *now})
        if before.get(key) != now.get(key) and _SWEPT not in (before.get(key), now.get(key))
        # Words for a value that a list has gained or lost change no result.
        if not key.startswith("workload.words.") or (key in before and key in now)
    ]


def refuse_to_mix(
    space: Space,
    study: StoredStudy,
    fingerprint: dict[str, Any],
    objective: CustomObjective | None = None,
) -> None:
    changed = changes(study.state.fingerprint, fingerprint)
    if objective and not changed:
        for record in (record for record in study.records if record.values):
            value = (scored(record, space.spec, objective).values or [math.nan])[0]
            if record.values and not math.isclose(value, record.values[0], rel_tol=1e-6):
                before = f"{record.values[0]:g} for trial {record.number}"
                changed = [f"the objective gave {before}, and now {value:g}"]
    if changed and study.has_results:
        raise InputError(
            f"The study {study.name} has results that would not compare with new ones:\n"
            + "".join(f"  {change}\n" for change in changed)
            + "Undo that to go on with it, or give the study a new name. "
            + _successor(space.spec)
        )


def _successor(spec: Spec) -> str:
    """How to start a study that learns from this one, in lines that work as they are pasted."""
    name = json.dumps(_next_name(spec.name), ensure_ascii=False)
    sources = json.dumps([*spec.search.learn_from, str(spec.output_folder)], ensure_ascii=False)
    flags = ["--set", f"name={name}", "--set", f"search.learn_from={sources}"]
    return (
        "The new one learns from this one if you\nreplace the name in the study file, and add "
        f"learn_from under its search:\nname: {name}\nsearch:\n  learn_from: {sources}\n"
        f"Or add these words to each command:\n{shlex.join(flags)}"
    )


def _next_name(name: str) -> str:
    stem, _, count = name.rpartition("-v")
    return f"{stem}-v{int(count) + 1}" if stem and count.isdecimal() else f"{name}-v2"


def _code_digest(spec: Spec, file: str) -> str:
    try:
        return digest(ast.unparse(ast.parse(Path(file).read_bytes())))
    except (OSError, SyntaxError, ValueError) as error:
        raise spec.error(("workload", "recipe"), f"{error}. Mend the file or its path.") from None


def _flat(mapping: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in mapping.items():
        if isinstance(value, dict):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def _shown(value: Any) -> str:
    return "not given" if value is None else json.dumps(value, ensure_ascii=False)
