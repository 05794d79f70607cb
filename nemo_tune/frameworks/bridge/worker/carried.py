"""Which fields of NVIDIA's benchmark recipe a job takes, when its knob `benchmark` names one."""

import re
from collections.abc import Iterator

from ...worker.edits import Change
from ...worker.fields import field_changes
from .job import BridgeJob
from .paths import BRIDGE

# The starts of the paths that go with the knobs' own.
FOLLOW_KNOBS = (
    *("comm_overlap", "mixed_precision", "model.cuda_graph", "model.recompute_"),
    *("model.use_te_rng_tracker", "rng.te_rng_tracker", "checkpoint.ckpt_format"),
    *("ddp.data_parallel_sharding_strategy", "model.init_model_with_meta_device"),
)
_SECTIONS = ("model", "ddp", "optimizer", "dist", "rng", "rerun_state_machine", "train")
# A benchmark's length, schedule and data are no part of its speed.
_THE_RUNS_OWN = re.compile(
    r"train\.(?!manual_gc|check_)|optimizer\.(min_)?lr$|dist\.distributed_timeout|rng\.seed"
    r"|model\.(seq_length|vocab_size|moe_router_force_load_balancing)"
    r"|mixed_precision\.fp._param$"  # which follow `fp8_param_gather` and `fp4_param_gather`
)
# The fields that are known to change only the speed, or that a knob sets back if the study
# wants that. Any other may change the numerics or the checkpoint.
_SPEED = re.compile(
    r"comm_overlap|mixed_precision(?!.*attention)|checkpoint\.ckpt_format|rng\.te_rng_tracker"
    r"|train\.manual_gc|optimizer\.overlap_|dist\.(use_megatron_fsdp|enable_megatron_core_exp)"
    r"|ddp\.(.*fsdp|.*shard|nccl_ub|average_in|suggested_|keep_fp8_|align_|num_distributed_)"
    r"|model\.(.*(fusion|fused|overlap|cuda_graph|rng_tracker|offload|recompute_|_sms|paged_stash)"
    r"|.*transpose_cache|init_model_with_meta|high_priority_|batch_p2p|attention_backend"
    r"|moe_mlp_glu_interleave|moe_expert_rank_capacity|moe_router_padding)"
)


def is_carried(path: str) -> bool:
    is_in_section = path.partition(".")[0] in _SECTIONS or path.startswith(FOLLOW_KNOBS)
    return is_in_section and not _THE_RUNS_OWN.match(path)


def carried_changes(job: BridgeJob) -> Iterator[Change]:
    knobs = {*BRIDGE.aliases, *BRIDGE.translations}
    for change in field_changes(job.benchmark.get("fields", {})):
        if job.knob("benchmark_numerics") or change.path in knobs or _SPEED.match(change.path):
            yield change
    is_one_graph = job.on_benchmark().knob("cuda_graph_scope") == "step" and job.knob("cuda_graphs")
    if job.benchmark and is_one_graph:
        why = "a graph of the whole step cannot wait for the gradients"
        yield Change("ddp.check_for_nan_in_grad", False, why=why)
        yield Change("ddp.check_for_large_grads", False)
