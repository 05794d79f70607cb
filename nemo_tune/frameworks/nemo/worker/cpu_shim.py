"""Let NeMo 2 train on CPU, on the shim for Megatron Core.

Call `install()` before importing `nemo` or `megatron`. To run a script of your own under it:

    torchrun --nproc-per-node 2 -m nemo_tune.frameworks.nemo.worker.cpu_shim script.py
"""

import functools
import runpy
import sys
from types import SimpleNamespace
from typing import Any

import numpy
import torch

from ...megatron.worker.cpu_shim import patch_core, patch_torch, seed_tracker


@functools.cache
def install() -> None:
    """Apply every patch to this process. There is no undo."""
    patch_torch()
    patch_core({})
    _patch_megatron()
    _patch_nemo()
    _patch_optimizer_state()
    _patch_checkpoints()


def _patch_megatron() -> None:
    from megatron.core import timers
    from megatron.core.transformer.moe import moe_utils, token_dispatcher

    # At each step rank 0 alone gathers an empty list of timers. Gloo counts that as a turn,
    # after which the ranks' next barrier never meets.
    gather = timers.dist_all_gather_func
    timers.dist_all_gather_func = lambda whole, part: gather(whole, part) if len(part) else None

    moe_utils.te_general_gemm = None  # the MoE router tests this name, which only TE defines

    # The experts' token counts are copied off the GPU on a side stream. Here they are ready.
    def counts_as_they_are(self: Any, point: str, tokens_per_expert: Any = None) -> Any:
        for name in ("input_splits", "output_splits", "output_splits_tp"):
            if torch.is_tensor(splits := getattr(self, name)):
                setattr(self, name, splits.numpy())
        return tokens_per_expert

    token_dispatcher.MoEAlltoAllTokenDispatcher._maybe_dtoh_and_synchronize = counts_as_they_are


def _patch_nemo() -> None:
    from nemo.collections.llm.gpt.data import mock
    from nemo.collections.llm.peft import lora
    from nemo.collections.llm.peft import utils as peft_utils
    from nemo.lightning import megatron_init

    seed_tracker(megatron_init)
    vars(torch.cuda)["LongTensor"] = torch.LongTensor  # fine-tuning data counts its ranks with one

    # Plain attention needs a mask. MockDataModule asks for one, but passes the flag as `seed`.
    mock._MockGPTDataset = functools.partial(mock._MockGPTDataset, create_attention_mask=True)

    # LoRA compares each layer's class with `te.Linear`, even when Transformer Engine is missing.
    lora.te = SimpleNamespace(Linear=None)
    peft_utils.HAVE_TE = False  # fooled by the placeholder classes that Megatron exports


def _patch_optimizer_state() -> None:
    from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

    if not hasattr(DistributedOptimizer, "_get_main_param_and_optimizer_states"):
        return  # Megatron Core 0.10 cannot save Torch's Adam

    # Torch's Adam keeps a step count among each parameter's tensors. Megatron saves that count
    # apart, and expects every tensor to have the parameter's size.
    states_of = DistributedOptimizer._get_main_param_and_optimizer_states
    set_states = DistributedOptimizer._set_main_param_and_optimizer_states

    def restore(self: Any, parameter: Any, tensors: dict[str, Any]) -> None:
        state = self.optimizer.state[states_of(self, parameter)["param"]]
        state["step"] = state["step"].clone()  # loading gave all parameters the same tensor
        set_states(self, parameter, tensors | {"step": state["step"]})

    DistributedOptimizer._set_main_param_and_optimizer_states = restore
    DistributedOptimizer._get_main_param_and_optimizer_states = lambda self, parameter: {
        name: tensor for name, tensor in states_of(self, parameter).items() if name != "step"
    }


def _patch_checkpoints() -> None:
    from nemo.lightning import io, nemo_logger

    vars(numpy).setdefault("product", numpy.prod)  # Megatron uses this name, gone in NumPy 2
    io.pl._fix_tensors_device = lambda checkpoint: checkpoint  # it moves them to this rank's GPU

    # The logger asks whether a callback is of this class, from a package that needs CUDA.
    nemo_logger.lcp = SimpleNamespace(LocalCheckpointCallback=type("Absent", (), {}))

    # An importer names the norms as Transformer Engine does, which fuses them into a linear layer.
    unfused = {
        "self_attention.linear_qkv.layer_norm_": "input_layernorm.",
        "mlp.linear_fc1.layer_norm_": "pre_mlp_layernorm.",
    }
    apply_transforms = io.apply_transforms

    def transform(source: Any, target: Any, mapping: dict[str, str], **kwargs: Any) -> Any:
        for fused, plain in unfused.items():
            mapping = {theirs: ours.replace(fused, plain) for theirs, ours in mapping.items()}
        return apply_transforms(source, target, mapping, **kwargs)

    io.apply_transforms = transform


if __name__ == "__main__":
    install()
    sys.argv = sys.argv[1:]
    runpy.run_path(sys.argv[0], run_name="__main__")
