"""Find the image's benchmark recipes for a job's model and GPU, and describe them."""

import copy
import functools
import importlib
import os
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import megatron.bridge
from megatron.bridge.training import comm_overlap
from megatron.bridge.training.mixed_precision import get_mixed_precision_config

from ...megatron.worker.workload import is_same_model, served_by
from ...worker.edits import New, Symbol
from ...worker.fields import plain
from ...worker.messages import SetupError
from .carried import FOLLOW_KNOBS, is_carried
from .container import EDITOR, values_in
from .describe import describe, knob_paths
from .job import BridgeJob
from .models import CONFIGS
from .names import BENCHMARKS, benchmark_named
from .recipes import base_recipe, benchmarks
from .standalone import models_from

_IN_IMAGE = "/opt/Megatron-Bridge"
_CONSTANT = r"([a-z]\w+)_(pretrain|sft|lora)_config_([a-z]+\d+)_(bf16|fp8_..|nvfp4)_(v\d)"
_BF16 = Symbol("torch.bfloat16")
_FRESH = {
    "comm_overlap": New(f"{comm_overlap.__name__}.CommOverlapConfig", {"tp_comm_overlap": False}),
    "mixed_precision": New(
        "megatron.bridge.training.mixed_precision.MixedPrecisionConfig",
        {"bf16": True, "params_dtype": _BF16, "pipeline_dtype": _BF16},
    ),
}


class Listed(NamedTuple):
    name: str
    model: str
    task: str
    gpus: int
    gpu: str
    make: Callable[[], Any]


def all_for(job: BridgeJob, base: Any) -> dict[str, Any]:
    """By name. One that does not build is left out."""
    found: dict[str, Any] = {}
    other_models = set()
    for gpu in served_by(job.gpu):
        for each in _listed():
            if (each.task, each.gpu) != (job.workload["task"], gpu) or each.model in other_models:
                continue
            with suppress(Exception):
                cfg = built(each, job)
                if is_same_model(describe(cfg, {})["shape"].get, job.size):
                    found[each.name] = _described(each, cfg, base, job)
                else:
                    other_models.add(each.model)
        if found:
            break
    return found


def chosen_by(job: BridgeJob, base: Any) -> dict[str, Any]:
    """The same, of only the one that the job's settings name."""
    name = job.settings.get("benchmark")
    if not name:
        return {}
    each = next((each for each in _listed() if each.name == name), None)
    if not each:
        raise SetupError(f"the job's Bridge has no benchmark {name}. Remove the knob benchmark.")
    return {name: _described(each, built(each, job), base, job)}


def built(each: Listed, job: BridgeJob) -> Any:
    """As NVIDIA's launcher runs it. The hub is asked for no model but the job's own."""
    with models_from(
        lambda name: CONFIGS.get(name) if name == job.parts["model"] else CONFIGS[name]
    ):
        cfg = each.make()
    cfg.mixed_precision = get_mixed_precision_config(cfg.mixed_precision)
    if "_bf16_" in each.name and cfg.optimizer.optimizer == "adam":
        cfg.optimizer.use_precision_aware_optimizer = True
    return cfg


@functools.cache
def _listed() -> list[Listed]:
    in_package = [
        Listed(name, *parts, getattr(module, name))
        for module in benchmarks()
        for name in sorted(vars(module))
        if (parts := benchmark_named(name))
    ]
    with suppress(ImportError):
        return in_package or list(_in_scripts())
    return []


def _in_scripts() -> Iterator[Listed]:
    """Before 0.6 they are in the repository, which images have and wheels lack."""
    roots = [*Path(megatron.bridge.__file__).parents[2:4], Path(_IN_IMAGE)]
    folders = (Path(root, "scripts/performance") for root in roots)
    folder = next(filter(os.path.isdir, folders), None)
    if not folder:
        return
    sys.path.append(str(folder))  # last, as its packages have bare names
    for family in pkgutil.iter_modules([str(folder / "configs")]):
        with suppress(ImportError):
            module = importlib.import_module(f"configs.{family.name}")
            for constant in sorted(vars(module), reverse=True):  # the launcher prefers V2
                if parts := re.fullmatch(_CONSTANT, constant.lower()):
                    gpus = getattr(module, constant).num_gpus
                    make = functools.partial(_from_scripts, family.name, gpus, *parts.groups())
                    yield Listed(parts[0], parts[1], parts[2], gpus, parts[3], make)


def _from_scripts(
    family: str, gpus: int, model: str, task: str, gpu: str, precision: str, variant: str
) -> Any:
    make = importlib.import_module("utils.utils").get_perf_optimized_recipe
    finish = importlib.import_module("utils.overrides").set_post_overrides
    cfg = make(family, model, task, gpu, precision, config_variant=variant)
    return finish(cfg, family, model, gpu, gpus, precision, task, config_variant=variant)


def _described(each: Listed, cfg: Any, base: Any, job: BridgeJob) -> dict[str, Any]:
    own = describe(cfg, {"source": BENCHMARKS})
    return {
        **{part: own[part] for part in ("shape", "defaults", "options", "parts")},
        "model": each.model,
        "gpus": each.gpus,
        "seq_length": own["data"]["seq_length"],
        "fields": _fields(cfg, base, _plain_recipe(each.model, job) or base),
    }


def _plain_recipe(model: str, job: BridgeJob) -> Any:
    workload = {"recipe": model, "arguments": {}, "model": {"config": None}}
    with suppress(SetupError):
        return base_recipe({**job.workload, **workload})[0]


def _fields(cfg: Any, base: Any, plain_recipe: Any) -> dict[str, Any]:
    """What makes `base` the benchmark: its knobs, and all that it changes in the model's plain
    recipe. So whatever else a user's recipe sets is kept."""
    base, changed = copy.copy(base), dict[str, Any]()
    for name, fresh in _FRESH.items():
        if getattr(cfg, name) is None:
            changed[name] = None
        elif isinstance(getattr(base, name), str | None):
            changed[name] = fresh
            setattr(base, name, EDITOR.real(fresh))
    had, usual = dict(values_in(base)), dict(values_in(plain_recipe))
    follow_knobs = (*knob_paths(cfg), *FOLLOW_KNOBS)
    for path, value in values_in(cfg):
        is_due = path.startswith(follow_knobs) or value != usual.get(path)
        if is_due and value != had.get(path) and is_carried(path):
            changed[path] = _buffers_named(value) if path.endswith("overlap_cfg") else value
    return dict(_with_plain_forms(changed))


def _buffers_named(config: Any) -> Any:
    names = (name for name, value in vars(comm_overlap).items() if config and value == config)
    return next((Symbol(f"{comm_overlap.__name__}.{name}") for name in names), config)


def _with_plain_forms(values: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for path, value in values.items():
        with suppress(TypeError):  # such as a function, which each recipe makes anew
            yield path, plain(value)
