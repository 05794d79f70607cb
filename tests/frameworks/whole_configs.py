"""Compare all of a recipe with the default study's exports of it, in the real framework."""

import re

from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.knobs import ROWS
from tests.frameworks.nemo.worker.jobs import job_of

# What the default study sweeps, besides `precision` and `fsdp`.
LAYOUT = ("tp", "pp", "vp", "ep", "etp", "pipeline_layout", "first_stage_layers")
LAYOUT += ("last_stage_layers", "embedding_as_layer", "loss_as_layer")
# Fields that a knob of speed or of the layout needs beside its own. None changes what is learnt.
BESIDE_KNOBS = """
    recompute_method cpu_offloading cpu_offloading_weights batch_p2p_comm pipeline_dtype
    wgrad_deferral_limit tp_comm_bootstrap_backend tp_comm_overlap_cfg align_param_gather
    overlap_param_gather_with_optimizer_step moe_shared_expert_overlap moe_flex_dispatcher_backend
    manual_gc gc_interval_train gc_interval_val apply_rope_fusion enable_megatron_core_experimental
    cuda_graph_impl cuda_graph_scope cuda_graph_modules use_te_rng_tracker te_rng_tracker
    moe_mlp_glu_interleave_size
"""


def bf16_candidates(spec):
    """One of the default study's, each of its flips, and a spread of the others."""
    space = build_space(spec)
    listed = [c for c in space.valid if c.resolved.precision == "bf16" and not c.resolved.fsdp]
    start = listed[len(listed) // 2]
    return [start, *space.flips(start), *listed[:: len(listed) // 6]]


def other_differences(server, function, spec, folder):
    """The paths at which an export differs from the recipe, and that no such knob accounts for.

    The recipes train on mock data, and an export has a stand-in for its tokenizer.
    """
    files = []
    for number, candidate in enumerate(bf16_candidates(spec)):
        job = JobSpec.of(job_of(spec, candidate.settings))
        files.append(folder / f"export_{number}.py")
        files[-1].write_text(framework_of(spec).export_recipe(job, None))
    base, *exports = server.value(function, job.workload, [str(file) for file in files])
    rows = [row for row in ROWS.values() if row.affects == "nothing" or row.name in LAYOUT]
    places = [place for row in rows for place in (row.nemo, row.bridge) if place]
    allowed = {place.path.rpartition(".")[2] for place in places} | {*BESIDE_KNOBS.split()}
    allowed.add("tokenizer")
    return {
        re.sub(r"\[\d+\]", "[]", path) + f" = {export.get(path)}" * path.endswith("]")
        for export in exports
        for path in base.keys() | export.keys()
        if base.get(path) != export.get(path) and " at 0x" not in base.get(path, "")
        if allowed.isdisjoint(path.split("."))
    }
