"""Let NeMo 2 and Megatron Core train on CPU. The step times say nothing about GPUs.

Call `install()` before importing `nemo` or `megatron`. To run a script of your own under it:

    torchrun --nproc-per-node 2 -m nemo_tune.worker.cpu_shim script.py
"""

import contextlib
import copy
import functools
import logging
import os
import runpy
import socket
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy
import torch
import torch._dynamo  # indexes torch's functions on import, so it must see the unpatched ones
import torch.utils.cpp_extension

CPU = torch.device("cpu")
_ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


@functools.cache
def install() -> None:
    """Apply every patch to this process. There is no undo."""
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")  # Megatron's fused ops would each compile C++
    _patch_sockets()
    _patch_collectives()
    _patch_cuda()
    _patch_tensors()
    _patch_megatron()
    _patch_attention()
    _patch_nemo()
    _patch_optimizer_state()
    _patch_checkpoints()


def _returns(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _no_compiler(*args: object, **kwargs: object) -> NoReturn:
    raise RuntimeError("cpu_shim does not build CUDA extensions")


def _changed(config: Any, **changes: object) -> Any:
    clone = copy.copy(config)
    vars(clone).update(changes)
    return clone


def _patch_sockets() -> None:
    """Ranks talk over loopback. Torch's store would listen on every interface, for anyone."""
    os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    rendezvous: Any = sys.modules["torch.distributed.rendezvous"]
    listener = functools.cache(socket.create_server)

    def store(host_name: str, port: int, is_master: bool, **options: Any) -> Any:
        if is_master:
            options["master_listen_fd"] = os.dup(listener((host_name, port)).fileno())
        return torch.distributed.TCPStore(host_name, port, is_master=is_master, **options)

    rendezvous.TCPStore = store


def _patch_collectives() -> None:
    """Experts under ETP exchange parts of unequal sizes, which Gloo's collectives refuse."""
    distributed: Any = torch.distributed

    def all_gather(parts: list[torch.Tensor], own: torch.Tensor, group: Any = None) -> None:
        parts[distributed.get_rank(group)].copy_(own)
        for rank, part in enumerate(parts):
            distributed.broadcast(part, group=group, group_src=rank)

    def reduce_scatter(own: torch.Tensor, parts: list[torch.Tensor], group: Any = None) -> None:
        distributed.all_reduce(whole := torch.cat(parts), group=group)
        own.copy_(whole.split([len(part) for part in parts])[distributed.get_rank(group)])

    def if_unequal(gloos: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
        def either(*args: Any, **kwargs: Any) -> Any:
            shapes = {part.shape for parts in args if isinstance(parts, list) for part in parts}
            return (ours if len(shapes) > 1 else gloos)(*args, **kwargs)

        return either

    distributed.all_gather = if_unequal(distributed.all_gather, all_gather)
    distributed.reduce_scatter = if_unequal(distributed.reduce_scatter, reduce_scatter)


def _patch_cuda() -> None:
    cuda: Any = torch.cuda
    cuda.current_device = _returns(CPU)  # passed as `device=` wherever Megatron allocates
    cuda.synchronize = cuda.set_device = _returns(None)  # CPU work is already synchronous
    cuda.Stream = _returns(None)  # NeMo builds its DDP wrapper on a side stream
    cuda.stream = contextlib.nullcontext
    cuda.LongTensor = torch.LongTensor  # fine-tuning data counts its ranks with one
    cuda.get_device_capability = _returns((9, 0))  # MegatronCommOverlapCallback asks
    torch.utils.cpp_extension.load_inline = _no_compiler  # Megatron tries a CUDA build on import
    # Megatron's RNG tracker swaps "CUDA" states in and out: hand it the CPU generator.
    cuda.manual_seed = torch.default_generator.manual_seed
    cuda.get_rng_state = cuda.random.get_rng_state = lambda *a, **k: torch.get_rng_state()


def _on_cpu(function: Callable[..., Any]) -> Callable[..., Any]:
    def to_cpu(value: object) -> object:
        is_cuda = isinstance(value, (str, torch.device)) and str(value).startswith("cuda")
        return CPU if is_cuda else value

    @functools.wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        kwargs.pop("pin_memory", None)  # pinning needs a GPU driver
        return function(*map(to_cpu, args), **{k: to_cpu(v) for k, v in kwargs.items()})

    return wrapper


def _patch_tensors() -> None:
    tensor: Any = torch.Tensor
    # device="cuda", .to("cuda") and .cuda() are written out in many places.
    for name in ("tensor", "empty", "zeros", "ones", "full", "arange", "empty_like"):
        setattr(torch, name, _on_cpu(getattr(torch, name)))
    tensor.to = _on_cpu(tensor.to)
    tensor.cuda = lambda self, *args, **kwargs: self

    # Megatron's optimizers sort parameters by names such as "torch.cuda.BFloat16Tensor".
    real_type = tensor.type

    def type_name(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = real_type(self, *args, **kwargs)
        return result.replace("torch.", "torch.cuda.") if isinstance(result, str) else result

    tensor.type = type_name


def _patch_megatron() -> None:
    from megatron.core import tensor_parallel, timers
    from megatron.core.transformer.moe import moe_utils, token_dispatcher
    from megatron.core.transformer.torch_norm import WrappedTorchNorm
    from megatron.core.transformer.transformer_config import TransformerConfig

    # Only Transformer Engine has these kernels. The plain code computes the same.
    check_config = TransformerConfig.__post_init__

    def unfused(config: Any) -> None:
        config.apply_rope_fusion = config.moe_permute_fusion = config.moe_grouped_gemm = False
        config.deallocate_pipeline_outputs = False  # Gloo may still be sending one, from its memory
        check_config(config)

    TransformerConfig.__post_init__ = unfused

    # At each step rank 0 alone gathers an empty list of timers. Gloo counts that as a turn,
    # after which the ranks' next barrier never meets.
    gather = timers.dist_all_gather_func
    timers.dist_all_gather_func = lambda whole, part: gather(whole, part) if len(part) else None

    # The other half of the RNG swap. Activation recompute depends on it too.
    tensor_parallel.random._set_cuda_rng_state = lambda state, *a, **k: torch.set_rng_state(state)
    # That makes this warning true for every layer of every step.
    logging.getLogger(tensor_parallel.random.__name__).addFilter(
        lambda record: "CPU RNG state changed" not in record.getMessage()
    )

    moe_utils.te_general_gemm = None  # the MoE router tests this name, which only TE defines

    # The experts' token counts are copied off the GPU on a side stream. Here they are ready.
    def counts_as_they_are(self: Any, point: str, tokens_per_expert: Any = None) -> Any:
        for name in ("input_splits", "output_splits", "output_splits_tp"):
            if torch.is_tensor(splits := getattr(self, name)):
                setattr(self, name, splits.numpy())
        return tokens_per_expert

    token_dispatcher.MoEAlltoAllTokenDispatcher._maybe_dtoh_and_synchronize = counts_as_they_are

    # SP: the torch norm refuses it, but only lacks the tag that gets its gradients summed over TP.
    new_norm = WrappedTorchNorm.__new__

    def norm(cls: type, config: Any, *args: Any, **kwargs: Any) -> torch.nn.Module:
        plain = _changed(config, sequence_parallel=False, persist_layer_norm=False)
        module: torch.nn.Module = new_norm(cls, plain, *args, **kwargs)
        for parameter in module.parameters():
            vars(parameter)["sequence_parallel"] = config.sequence_parallel
        return module.to(config.params_dtype)

    WrappedTorchNorm.__new__ = norm


def _patch_attention() -> None:
    """Only Transformer Engine's attention knows CP and packing. Stand in for it with masks."""
    from megatron.core import parallel_state, tensor_parallel
    from megatron.core.transformer.dot_product_attention import DotProductAttention

    init, forward = DotProductAttention.__init__, DotProductAttention.forward

    def whole_sequence(part: torch.Tensor) -> torch.Tensor:
        group = parallel_state.get_context_parallel_group()
        if group.size() == 1:
            return part
        gathered = tensor_parallel.gather_from_sequence_parallel_region(part, group=group)
        chunks = gathered.chunk(2 * group.size())  # rank r holds chunk r and the r-th from the end
        return torch.cat(chunks[0::2] + chunks[1::2][::-1])

    DotProductAttention.__init__ = lambda self, config, *a, **k: init(
        self, _changed(config, context_parallel_size=1, masked_softmax_fusion=False), *a, **k
    )

    def attend(
        self: Any, query: Any, key: Any, value: Any, mask: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if (packing := kwargs.pop("packed_seq_params", None)) is None:
            keys, values = whole_sequence(key), whole_sequence(value)
            return forward(self, query, keys, values, mask, *args, **kwargs)
        # Packed tokens have no batch dimension, and see only earlier ones of their own sequence.
        places = torch.arange(len(query))
        sequence = torch.bucketize(places, packing.cu_seqlens_q.long(), right=True)
        hidden = (sequence[:, None] != sequence) | (places[:, None] < places)
        batched = (tensor.unsqueeze(1) for tensor in (query, key, value))
        return forward(self, *batched, hidden[None, None], *args, **kwargs)

    DotProductAttention.forward = attend


def _patch_nemo() -> None:
    from megatron.core import tensor_parallel
    from nemo.collections.llm.gpt.data import mock
    from nemo.collections.llm.peft import lora
    from nemo.collections.llm.peft import utils as peft_utils
    from nemo.lightning import megatron_init

    # NeMo seeds Megatron's RNG tracker only when it counts a GPU.
    set_seed = megatron_init._set_random_seed

    def seed_all(seed: int) -> None:
        set_seed(seed)
        tensor_parallel.model_parallel_cuda_manual_seed(torch.initial_seed())

    megatron_init._set_random_seed = seed_all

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
    plain_state_dict = DistributedOptimizer.state_dict
    set_states = DistributedOptimizer._set_main_param_and_optimizer_states

    def restore(self: Any, parameter: Any, tensors: dict[str, Any]) -> None:
        state = self.optimizer.state[states_of(self, parameter)["param"]]
        state["step"] = state["step"].clone()  # loading gave all parameters the same tensor
        set_states(self, parameter, tensors | {"step": state["step"]})

    def state_dict(self: Any) -> Any:
        """Loading asks for the state before the first step, when Adam has made none."""
        for parameter in (p for group in self.optimizer.param_groups for p in group["params"]):
            if not (state := self.optimizer.state[parameter]):
                state.update({name: torch.zeros_like(parameter) for name in _ADAM_MOMENTS})
                state["step"] = torch.zeros(())
        return plain_state_dict(self)

    DistributedOptimizer.state_dict = state_dict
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
