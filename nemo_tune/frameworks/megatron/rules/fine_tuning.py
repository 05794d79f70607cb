"""Rules on packed sequences and LoRA."""

from nemo_tune.frameworks.megatron.recommended import BridgeRelease
from nemo_tune.frameworks.megatron.worker.workload import packing_multiple, packing_need
from nemo_tune.space.candidate import Candidate
from nemo_tune.space.rule import Rules

RULES = Rules()


@RULES.add(upto="micro_batch_size")
def packed_micro_batch(c: Candidate) -> str | None:
    if c.scenario.packed and c.micro_batch_size > 1:
        return f"packed sequences need a micro batch of 1, not {c.micro_batch_size}"
    return None


@RULES.add(ours=True)
def packed_cp(c: Candidate) -> str | None:
    """Only Bridge pads each example, so that every rank gets an equal part of it."""
    scenario = c.scenario
    if not scenario.packed:
        return None
    if not isinstance(scenario.release, BridgeRelease):
        problem = f"cp {c.cp} would cut through packed sequences, which need cp 1"
        return problem if c.cp > 1 else None
    need = packing_need(c.tp, c.cp, bool(c.resolved.get("sequence_parallel")))
    multiple = packing_multiple(scenario.seq_length or need)
    if multiple % need:
        return f"packed examples are padded to {multiple} tokens, and this split needs {need}"
    return None


@RULES.add(ours=True)
def lora_knobs(c: Candidate) -> str | None:
    if not c.scenario.runs_worker:
        return None
    if c.scenario.task == "lora":
        deferred = c.resolved.get("defer_embedding_wgrad_compute")
        return "LoRA has no embedding gradient to defer" if deferred else None
    if "lora_rank" in c.resolved or "lora_targets" in c.resolved:
        return f"lora_rank and lora_targets do nothing in the task {c.scenario.task}"
    return None


@RULES.add()
def lora_rank(c: Candidate) -> str | None:
    rank = c.resolved.get("lora_rank")
    if c.scenario.runs_worker and rank and rank % c.tp:
        return f"LoRA rank {rank} is not a multiple of tp {c.tp}"
    return None
