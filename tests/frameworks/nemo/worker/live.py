"""What the tests ask of real NeMo objects. These functions run in the server's processes."""

import runpy
import shlex
import sys
import time
from types import SimpleNamespace
from unittest import mock

import fiddle
import psutil
import torch
import transformers
from huggingface_hub import constants, file_download
from huggingface_hub.utils import reset_sessions
from megatron.core.distributed import param_and_grad_buffer
from nemo.collections.common.tokenizers import AutoTokenizer
from nemo.collections.llm import api
from nemo.collections.llm.recipes.tp_overlap_configs import userbuffers
from nemo.utils import timers
from nemo_run.cli.cli_parser import parse_cli_args

from nemo_tune.frameworks.megatron.worker.proof import TrainingProof
from nemo_tune.frameworks.nemo.worker import readback, running
from nemo_tune.frameworks.nemo.worker.describe import describe
from nemo_tune.frameworks.nemo.worker.diff import lines_of
from nemo_tune.frameworks.nemo.worker.job import NemoJob
from nemo_tune.frameworks.nemo.worker.main import main
from nemo_tune.frameworks.nemo.worker.readback import settings_in_effect
from nemo_tune.frameworks.nemo.worker.recipe_edits import EDITOR
from nemo_tune.frameworks.nemo.worker.recipes import base_recipe
from nemo_tune.frameworks.worker.fields import field_changes
from nemo_tune.frameworks.worker.messages import say
from nemo_tune.knobs import layout_text

_FP8_NAMES = {"tensorwise": "current"}


def built(jobs):
    """For each job, the knobs' values on the objects that NeMo builds and checks."""
    return [_knobs_of(running.job_recipe(NemoJob.of(job))[0]) for job in jobs]


def overridden(workload, line, tokenizer):
    """The same for the base recipe, once NeMo's command line has applied these overrides."""
    recipe = parse_cli_args(base_recipe(workload)[0], shlex.split(line))
    recipe.data.tokenizer = recipe.data.tokenizer or AutoTokenizer(tokenizer)  # or it downloads one
    return _knobs_of(recipe)


def base_and_exports(workload, files):
    """Path: value, for all of the base recipe and of each exported one."""
    base, needed = base_recipe(workload)
    EDITOR.apply(base, field_changes(describe(base, needed)["fields"]))  # its defaults, spelt out
    recipes = [base, *(runpy.run_path(file)["recipe"]() for file in files)]
    return [dict(line.split(" = ", 1) for line in lines_of(recipe)) for recipe in recipes]


def _optimizer_config(config):
    """Megatron builds a precision-aware one only if Transformer Engine's Adam has its arguments."""

    def adam(master_weight_dtype, exp_avg_dtype, exp_avg_sq_dtype, use_decoupled_grad): ...

    engine = {"transformer_engine.pytorch.optimizers": mock.Mock(FusedAdam=adam)}
    is_new_enough = mock.patch("megatron.core.optimizer.optimizer_config.is_te_min_version")
    with mock.patch.dict(sys.modules, engine), is_new_enough:
        return fiddle.build(config)


def _knobs_of(recipe):
    recipe.trainer.accelerator = "cpu"  # the one thing that Lightning looks for at this stage
    recipe.optim.config = _optimizer_config(recipe.optim.config)
    parts = fiddle.build(recipe).keywords
    model, data, trainer = parts["model"], parts["data"], parts["trainer"]
    api._validate_config(model, data, trainer)
    parts["optim"].connect(model)
    trainer.strategy.connect(model)  # the strategy and the precision plugin overwrite the configs

    config, ddp, peft = model.config, trainer.strategy.ddp_config, parts.get("peft")
    callbacks = {type(callback).__name__: callback for callback in trainer.callbacks}
    overlap = getattr(callbacks.get("MegatronCommOverlapCallback"), "user_comm_overlap_cfg", None)
    layout = config.pipeline_model_parallel_layout
    tuned = (overlap and overlap.tp_comm_overlap_cfg) or object()
    optimizer = parts["optim"].config
    nsys = callbacks.get("NsysCallback")

    def overlapped(name, owner):
        wanted = getattr(overlap, name, None)
        return getattr(owner, name) if wanted is None else wanted

    return {
        "nodes": trainer.num_nodes,
        "tp": config.tensor_model_parallel_size,
        "pp": config.pipeline_model_parallel_size,
        "cp": config.context_parallel_size,
        "vp": config.virtual_pipeline_model_parallel_size or 1,
        "ep": config.expert_model_parallel_size,
        "etp": config.expert_tensor_parallel_size,
        "micro_batch_size": data.micro_batch_size,
        "global_batch_size": data.global_batch_size,
        "sequence_parallel": config.sequence_parallel,
        "recompute": config.recompute_granularity or "none",
        "recompute_layers": config.recompute_num_layers
        if config.recompute_method == "block"
        else None,
        "precision": "fp8" if config.fp8 else "nvfp4" if config.fp4 else config.bf16 and "bf16",
        "fp8_recipe": _FP8_NAMES.get(config.fp8_recipe, config.fp8_recipe),
        "fp8_params": config.fp8_param,
        "distributed_optimizer": ddp.use_distributed_optimizer,
        "tp_comm_overlap": overlapped("tp_comm_overlap", config),
        "overlap_grad_reduce": overlapped("overlap_grad_reduce", ddp),
        "overlap_param_gather": overlapped("overlap_param_gather", ddp),
        "overlap_p2p_comm": overlapped("overlap_p2p_comm", config),
        "defer_embedding_wgrad_compute": overlapped("defer_embedding_wgrad_compute", config),
        "gc_interval": getattr(
            callbacks.get("GarbageCollectionCallback"), "gc_interval_train", None
        ),
        "cuda_graphs": config.cuda_graph_impl != "none",
        "fsdp": trainer.strategy._fsdp == "megatron" and ddp.use_megatron_fsdp,
        "first_stage_layers": config.num_layers_in_first_pipeline_stage,
        "last_stage_layers": config.num_layers_in_last_pipeline_stage,
        "embedding_as_layer": config.account_for_embedding_in_pipeline_split,
        "loss_as_layer": config.account_for_loss_in_pipeline_split,
        "pipeline_layout": layout_text(layout),
        "moe_dispatcher": config.moe_token_dispatcher_type,
        "deepep": config.moe_enable_deepep,
        "recompute_modules": ",".join(config.recompute_modules),
        "offload_layers": config.cpu_offloading and config.cpu_offloading_num_layers,
        "cp_comm_type": config.cp_comm_type or "p2p",
        "precision_aware_optimizer": optimizer.use_precision_aware_optimizer,
        "adam_keeps_weights": optimizer.use_precision_aware_optimizer_no_fp8_or_ds_fp8,
        "lora_rank": peft and peft.dim,
        "lora_targets": peft and ",".join(peft.target_modules),
        "model.config.num_layers": config.num_layers,
        "model.config.seq_length": config.seq_length,
        "optim.config.lr": parts["optim"].config.lr,
        "callbacks": [type(callback).__name__ for callback in trainer.callbacks],
        "tp_comm_overlap_cfg": next((n for n, c in vars(userbuffers).items() if c == tuned), None),
        "bf16_end_layers": config.first_last_layers_bf16,
        "bf16_gradients": not ddp.grad_reduce_in_fp32,
        "te_cross_entropy": config.cross_entropy_fusion_impl == "te",
        "bucket_size": overlapped("bucket_size", ddp),
        "experimental_kernels": "MegatronEnableExperimentalCallback" in callbacks,
        "balanced_router": config.moe_router_force_load_balancing,
        "nsys": nsys and {name.removeprefix("_nsys_profile_"): v for name, v in vars(nsys).items()},
    }


def run_script(file):
    """Run an exported recipe as its docstring says, then say the settings that it used."""
    fit = api.Trainer.fit

    def fit_and_say(trainer, *args, **kwargs):
        fit(trainer, *args, **kwargs)
        if trainer.is_global_zero:
            say("settings", settings_in_effect(trainer))

    api.Trainer.fit = fit_and_say
    sys.argv = [file]
    runpy.run_path(file, run_name="__main__")


def main_with_addresses(file):
    """Do a job, and say the addresses that this rank listens on when its training has ended."""
    destroy = torch.distributed.destroy_process_group

    def say_and_destroy():
        sockets = psutil.Process().net_connections()
        say("listening", " ".join(s.laddr.ip for s in sockets if s.status == "LISTEN"))
        destroy()

    torch.distributed.destroy_process_group = say_and_destroy
    main([file])


def main_as_if_mxfp8(arguments):
    """Do a job whose BF16 weights Megatron takes for MXFP8, which it then keeps as it would."""
    param_and_grad_buffer.is_mxfp8tensor = lambda _: True
    readback.HAVE_TE = True
    main(arguments)


def main_with_a_proof_that_takes_a_day(arguments):
    """By the clock that NeMo's timer reads."""
    days = []
    timers.time = SimpleNamespace(time=lambda: time.time() + 86_400 * len(days))
    TrainingProof.before_step = lambda *_: days.append(1)
    main(arguments)
    assert days


def main_with_hub(file, address):
    """Do a job with Hugging Face at this address. Its libraries read the variables on import."""
    constants.HF_HUB_OFFLINE = transformers.utils.hub._is_offline_mode = False
    for module in (constants, file_download):
        module.HUGGINGFACE_CO_URL_TEMPLATE = address + "/{repo_id}/resolve/{revision}/{filename}"
    constants.ENDPOINT = address
    reset_sessions()
    main([file])
