"""Read the knobs back from Megatron Core's live objects, and void a job that differs."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from megatron.core import num_microbatches_calculator as batches
from megatron.core import parallel_state
from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

from ....knobs import Get, graph_scope, names_in, places_in, values_at
from ...worker.messages import VoidError, is_first_rank, say
from ...worker.paths import at
from ...worker.recipe_job import RecipeJob
from .describe import flex_backend, fp8_recipe_named, has_graphs, recomputed_layers
from .proof import is_fsdp


def check_settings(
    job: RecipeJob, effect: dict[str, Any], live: Get, modules: Iterable[tuple[str, Any]]
) -> None:
    """Say the settings in effect, and raise VoidError on all ranks if the job wanted others.

    `live` gives what a path holds now, in the configs that the framework may overwrite.
    """
    stated = {
        change.path: change.value
        for change in job.stated_changes()
        if not change.path.endswith("config_logger_dir")  # only the real run may write there
    }
    for path, value in stated.items():
        if all(type(each) in (bool, int, float, str) for each in (live(path), value)):
            effect[path] = live(path)
    if job.workload["task"] == "lora":
        effect |= adapter_settings(modules, job)
    wrong = mismatches(stated | dict(job.settings), effect)
    if is_first_rank():
        say("settings", effect)
        if wrong:
            say("void", f"the settings did not take effect: {'; '.join(wrong)}.")
    if wrong:
        torch.distributed.barrier()  # a rank that left first could get rank 0 killed unheard
        raise VoidError


def core_settings(wrappers: Sequence[Any], optimizer: Any, has_te: bool) -> dict[str, Any]:
    """`wrappers` are Megatron's DDP or FSDP, one around each chunk of this rank's model.

    Without Transformer Engine, FP8, TP overlap and CUDA graphs are accepted and do nothing.
    """
    config, ddp = wrappers[0].config, at(wrappers[0], "ddp_config")
    optimizers = getattr(optimizer, "chained_optimizers", [optimizer])
    configs = SimpleNamespace(model=config, ddp=ddp, optimizer=at(optimizers[0], "config"))
    get = partial(at, config)  # each release of Megatron Core adds fields
    settings = values_at(places_in("live"), partial(at, configs)) | {
        "tp": parallel_state.get_tensor_model_parallel_world_size(),
        "pp": parallel_state.get_pipeline_model_parallel_world_size(),
        "cp": parallel_state.get_context_parallel_world_size(),
        "dp": parallel_state.get_data_parallel_world_size(),
        "vp": len(wrappers),
        "ep": parallel_state.get_expert_model_parallel_world_size(),
        "etp": parallel_state.get_expert_tensor_parallel_world_size(),
        "micro_batch_size": batches.get_micro_batch_size(),
        "global_batch_size": batches.get_current_global_batch_size(),
        "recompute_layers": recomputed_layers(get),
        "deepep": flex_backend(get) == "deepep",
        "nccl_ep": flex_backend(get) == "ncclep",
        "cuda_graph_scope": graph_scope(get),
        "precision": "bf16" if config.bf16 else "fp16" if config.fp16 else "fp32",
        "distributed_optimizer": all(isinstance(o, DistributedOptimizer) for o in optimizers),
        "tp_comm_overlap": bool(config.tp_comm_overlap and has_te),
        "cuda_graphs": has_graphs(get) and has_te,
        "fsdp": is_fsdp(wrappers[0]),
    }
    if config.fp8 and has_te:
        recipe = fp8_recipe_named(get("fp8_recipe"))
        settings |= {"precision": "fp8", "fp8_recipe": recipe, "fp8_params": get("fp8_param")}
    if get("fp4") and has_te:
        settings["precision"] = "nvfp4"
    return settings


def adapter_settings(modules: Iterable[tuple[str, Any]], job: RecipeJob) -> dict[str, Any]:
    """The adapters' rank and targets over all ranks, as a pipeline stage may hold none."""
    own = {name: getattr(m.adapter, "dim", None) for name, m in modules if "adapter" in m._modules}
    everyones: list[Any] = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(everyones, own)
    adapted = {name: rank for part in everyones for name, rank in part.items()}
    kinds = sorted({name.rpartition(".")[2] for name in adapted})
    effect = {"lora_targets": ",".join(kinds) or None}
    # A pattern, or a target of the recipe's that this model lacks, is the framework's business.
    targets = job.knob("lora_targets") or ""
    missing = [name for name in names_in(targets) if "*" not in name and name not in kinds]
    if adapted and not (missing and job.changes("lora_targets")):
        effect["lora_targets"] = targets
    rank = next(filter(None, adapted.values()), None)
    return effect | ({"lora_rank": rank} if rank else {})


def mismatches(wanted: Mapping[str, Any], in_effect: Mapping[str, Any]) -> list[str]:
    def plain(knob: str, value: Any) -> Any:
        return sorted(names_in(value)) if knob == "recompute_modules" else value

    return [
        f"{knob} is {in_effect[knob]}, not {value}"
        for knob, value in wanted.items()
        if knob in in_effect
        and plain(knob, in_effect[knob]) != plain(knob, value)
        and (knob, value) not in (("etp", None), ("cuda_graph_scope", None))  # the job's choice
    ]
