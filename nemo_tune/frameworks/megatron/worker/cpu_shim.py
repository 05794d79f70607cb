"""Let Megatron Core train on CPU. The step times say nothing about GPUs.

Each framework's own `cpu_shim.py` calls `patch_torch()` before `megatron` is imported, and then
`patch_core()`. There is no undo.
"""

import contextlib
import copy
import functools
import itertools
import logging
import os
import resource
import socket
import sys
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any
from unittest.mock import NonCallableMock

import torch
import torch._dynamo  # indexes torch's functions on import, so it must see the unpatched ones
import torch.utils.cpp_extension

CPU = torch.device("cpu")
_MEMORY = ("allocated", "active", "inactive_split", "reserved")
# Only Transformer Engine or Apex has these kernels. The plain code computes the same.
_UNFUSED = {
    "apply_rope_fusion": False,
    "moe_permute_fusion": False,
    "moe_grouped_gemm": False,
    "deallocate_pipeline_outputs": False,  # Gloo may still be sending one, from its memory
}


def patch_torch() -> None:
    os.environ.setdefault("TORCHDYNAMO_DISABLE", "1")  # Megatron's fused ops would each compile C++
    _patch_sockets()
    _patch_collectives()
    _patch_scatter()
    _patch_cuda()
    _patch_tensors()


def patch_core(fields: Mapping[str, Any]) -> None:
    """`fields` are further values that every model's config gets."""
    _patch_layers(fields)
    _patch_attention()
    _patch_optimizer()


def seed_tracker(initialize: Any) -> None:
    """The module's `_set_random_seed` seeds Megatron's RNG tracker only when it counts a GPU."""
    from megatron.core import tensor_parallel

    set_seed = initialize._set_random_seed

    def seed_all(*args: Any, **kwargs: Any) -> None:
        set_seed(*args, **kwargs)
        tensor_parallel.model_parallel_cuda_manual_seed(torch.initial_seed())

    initialize._set_random_seed = seed_all


def returns(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _no_compiler(name: str, *args: object, **kwargs: object) -> Any:
    """One extension gives a recomputed tensor's memory to the discarded one. A copy will do."""
    if name != "share_storage_ext":
        raise RuntimeError("cpu_shim does not build CUDA extensions")

    def refill(discarded: torch.Tensor, recomputed: torch.Tensor) -> None:
        source = recomputed.untyped_storage()
        discarded.untyped_storage().resize_(source.nbytes()).copy_(source)

    return SimpleNamespace(share_storage=refill)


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
        whole = torch.cat(parts)
        distributed.all_reduce(whole, group=group)
        own.copy_(whole.split([len(part) for part in parts])[distributed.get_rank(group)])

    def if_unequal(gloos: Callable[..., Any], ours: Callable[..., Any]) -> Callable[..., Any]:
        def either(*args: Any, **kwargs: Any) -> Any:
            shapes = {part.shape for parts in args if isinstance(parts, list) for part in parts}
            return (ours if len(shapes) > 1 else gloos)(*args, **kwargs)

        return either

    distributed.all_gather = if_unequal(distributed.all_gather, all_gather)
    distributed.reduce_scatter = if_unequal(distributed.reduce_scatter, reduce_scatter)


def _patch_scatter() -> None:
    """Gloo sends a strided view as if it were contiguous. The copy to a GPU would have made it so.

    Bridge 0.3 scatters such views of Hugging Face's weights over TP.
    """
    distributed: Any = torch.distributed
    gloos = distributed.scatter

    def scatter(tensor: torch.Tensor, scatter_list: Any = None, *args: Any, **kwargs: Any) -> Any:
        parts = scatter_list and [part.contiguous() for part in scatter_list]
        return gloos(tensor, parts, *args, **kwargs)

    distributed.scatter = scatter


class _Stream:
    """A stream or an event. CPU work is done when its call returns, so nothing is waited for."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        pass

    def _done(self, *args: object, **kwargs: object) -> "_Stream":
        return self

    synchronize = record = wait = record_event = wait_event = wait_stream = _done


def _peak_bytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _patch_cuda() -> None:
    cuda: Any = torch.cuda
    cuda.current_device = returns(CPU)  # passed as `device=` wherever Megatron allocates
    cuda.synchronize = cuda.set_device = cuda.set_stream = returns(None)
    cuda.Stream = cuda.Event = _Stream  # classes, since type hints use them
    cuda.current_stream = cuda.default_stream = returns(_Stream())
    cuda.is_current_stream_capturing = returns(False)
    cuda.stream = contextlib.nullcontext
    cuda.nvtx.range_push = cuda.nvtx.range_pop = returns(None)
    # Start-up checks ask which card this is.
    card = SimpleNamespace(name="NVIDIA H100", major=9, minor=0, total_memory=80 << 30)
    cuda.get_device_properties = returns(card)
    cuda.get_device_capability = returns((card.major, card.minor))
    counters = [f"{kind}_bytes.all.{when}" for kind in _MEMORY for when in ("current", "peak")]
    cuda.memory_stats = lambda *_: dict.fromkeys(counters, _peak_bytes())
    cuda.check_error = cuda.cudart = returns(NonCallableMock())  # which start the profiler
    torch.autograd.profiler.emit_nvtx = lambda **_: contextlib.nullcontext()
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
    tensor.cuda = tensor.record_stream = lambda self, *args, **kwargs: self

    # Megatron's optimizers sort parameters by names such as "torch.cuda.BFloat16Tensor".
    real_type = tensor.type

    def type_name(self: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        result = real_type(self, *args, **kwargs)
        return result.replace("torch.", "torch.cuda.") if isinstance(result, str) else result

    tensor.type = type_name


def _patch_layers(fields: Mapping[str, Any]) -> None:
    from megatron.core import tensor_parallel
    from megatron.core.transformer.torch_norm import WrappedTorchNorm
    from megatron.core.transformer.transformer_config import TransformerConfig

    check_config = TransformerConfig.__post_init__

    def unfused(config: Any) -> None:
        for name, value in {**_UNFUSED, **fields}.items():
            setattr(config, name, value)
        check_config(config)

    TransformerConfig.__post_init__ = unfused

    # The other half of the RNG swap. Activation recompute depends on it too.
    tensor_parallel.random._set_cuda_rng_state = lambda state, *a, **k: torch.set_rng_state(state)
    # That makes this warning true for every layer of every step.
    logging.getLogger(tensor_parallel.random.__name__).addFilter(
        lambda record: "CPU RNG state changed" not in record.getMessage()
    )

    # Up to Core 0.19, recomputing a norm asks Transformer Engine about FP8. 0.10 lacks the class.
    if recomputing := getattr(tensor_parallel, "CheckpointWithoutOutput", None):
        recomputing.fp8 = property(returns(False), returns(None))

    # SP: the torch norm refuses it, but only lacks the tag that gets its gradients summed over TP.
    new_norm = WrappedTorchNorm.__new__

    def norm(cls: type, config: Any, *args: Any, **kwargs: Any) -> torch.nn.Module:
        plain = _changed(config, sequence_parallel=False, persist_layer_norm=False)
        module: Any = new_norm(cls, plain, *args, **kwargs)
        for parameter in module.parameters():
            vars(parameter)["sequence_parallel"] = config.sequence_parallel
        return module.to(config.params_dtype)

    WrappedTorchNorm.__new__ = norm


def packed_part(ends: torch.Tensor, tokens: int, size: int, rank: int) -> torch.Tensor:
    """The places of a pack that a CP rank holds: two chunks of each of its sequences."""
    places = []
    for start, end in itertools.pairwise(ends.tolist()):
        chunks = torch.arange(start, end).tensor_split(2 * size)
        places += [chunks[rank], chunks[-1 - rank]]
    return torch.cat(places)


def _patch_attention() -> None:
    """Only Transformer Engine's attention knows CP and packing. Stand in for it with masks."""
    from megatron.core import parallel_state, tensor_parallel
    from megatron.core.transformer.dot_product_attention import DotProductAttention

    init, forward = DotProductAttention.__init__, DotProductAttention.forward
    gathered = tensor_parallel.gather_from_sequence_parallel_region

    def whole_sequence(part: torch.Tensor, group: Any) -> torch.Tensor:
        # Rank r holds chunk r and the r-th from the end.
        chunks = gathered(part, group=group).chunk(2 * group.size())
        return torch.cat(chunks[0::2] + chunks[1::2][::-1])

    DotProductAttention.__init__ = lambda self, config, *a, **k: init(
        self, _changed(config, context_parallel_size=1, masked_softmax_fusion=False), *a, **k
    )

    def attend(
        self: Any, query: Any, key: Any, value: Any, mask: Any, *args: Any, **kwargs: Any
    ) -> Any:
        group = parallel_state.get_context_parallel_group()
        if (packing := kwargs.pop("packed_seq_params", None)) is not None:
            # Packed tokens have no batch dimension, and see only earlier ones of their sequence.
            padded = packing.cu_seqlens_q_padded
            ends = (packing.cu_seqlens_q if padded is None else padded).long()
            own = places = torch.arange(len(query))
            if (size := group.size()) > 1:
                parts = [packed_part(ends, len(query) * size, size, rank) for rank in range(size)]
                own, places = parts[group.rank()], torch.cat(parts)
                key, value = gathered(key, group=group), gathered(value, group=group)
            asking, asked = (torch.bucketize(each, ends, right=True) for each in (own, places))
            mask = ((asking[:, None] != asked) | (own[:, None] < places))[None, None]
            query, key, value = (tensor.unsqueeze(1) for tensor in (query, key, value))
        elif group.size() > 1:
            key, value = whole_sequence(key, group), whole_sequence(value, group)
            places = torch.arange(len(key))
            chunks = places.chunk(2 * group.size())
            own = torch.cat([chunks[group.rank()], chunks[-1 - group.rank()]])
            mask = (own[:, None] < places)[None, None]
        return forward(self, query, key, value, mask, *args, **kwargs)

    DotProductAttention.forward = attend


def _patch_optimizer() -> None:
    from megatron.core.optimizer.distrib_optimizer import DistributedOptimizer

    state_dict = DistributedOptimizer.state_dict

    def with_state(self: Any) -> Any:
        """Loading asks for the state before the first step, when torch's Adam has made none."""
        for parameter in (p for group in self.optimizer.param_groups for p in group["params"]):
            state = self.optimizer.state[parameter]
            if not state:
                moments = {name: torch.zeros_like(parameter) for name in ("exp_avg", "exp_avg_sq")}
                state.update(moments, step=torch.zeros(()))
        return state_dict(self)

    DistributedOptimizer.state_dict = with_state
