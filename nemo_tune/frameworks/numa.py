"""Whether each rank runs on the CPUs and the memory next to its GPU, as in NVIDIA's launcher."""

from nemo_tune.spec import Spec


def binds_to_numa(spec: Spec) -> bool:
    """A command is left as the user runs it, unless the study says otherwise."""
    wanted = spec.cluster.numa_binding
    if spec.cluster.is_cpu or spec.cluster.is_amd:  # only nvidia-smi tells a GPU's NUMA node
        return False
    return bool(spec.workload.recipe) if wanted is None else wanted


def binding_note(spec: Spec) -> str | None:
    """For an export, which runs in the user's own launcher."""
    how = "numactl --cpunodebind=N --membind=N, with N from nvidia-smi topo -C -i GPU"
    return f"Bind each rank to its GPU's NUMA node: {how}." if binds_to_numa(spec) else None
