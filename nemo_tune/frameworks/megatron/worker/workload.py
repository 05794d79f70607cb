"""What a workload's data asks alike of NeMo and of Bridge. Nothing here needs Megatron."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ...worker.edits import Change
from ...worker.messages import SetupError
from ...worker.recipe_job import RecipeJob

# The GPU whose settings serve where NVIDIA has none: the same chip, with no more memory.
_LIKE = {"h200": "h100", "h800": "h100", "b300": "b200", "gb300": "gb200"}


def served_by(gpu: str) -> list[str]:
    return [name for name in (gpu, _LIKE.get(gpu)) if name]


def is_same_model(size: Callable[[str], Any], other: Callable[[str], Any]) -> bool:
    """A model is known by its sizes, so that any recipe or config of it is."""
    is_same = all((size(k) or 0) == (other(k) or 0) for k in ("layers", "hidden", "experts"))
    return is_same and math.isclose(size("vocab") or 0, other("vocab") or 0, rel_tol=0.02)


def packing_need(tp: int, cp: int, sequence_parallel: bool) -> int:
    """What each packed example's length must be a multiple of, to be split so."""
    return math.lcm(2 * cp if cp > 1 else 1, cp * tp if sequence_parallel else 1)


def packing_multiple(seq_length: int) -> int:
    """The one that serves all such layouts of a study, so that its data is packed beforehand.

    It leaves each rank 256 tokens of a long sequence.
    """
    ranks = 2 ** int(math.log2(max(16, seq_length // 256)))
    return math.gcd(seq_length, min(ranks, 128))


def sequence_changes(job: RecipeJob, keeps_own_data: bool) -> Iterator[Change]:
    for path in reversed(job.paths.seq_length):
        yield Change(path, job.seq_length)
    has_own_answers = keeps_own_data and job.description["data"]["is_fine_tuning"]
    if job.knob("cp") > 1 and (has_own_answers or job.workload["data"]["source"]):
        why = "under cp, each rank sees another number of answer tokens"
        yield Change(f"{job.paths.model}.calculate_per_token_loss", True, why=why)
        yield Change(f"{job.paths.ddp}.average_in_collective", False)


def blend_of(job: RecipeJob) -> list[str]:
    """Megatron's list of weights and files. A lone file has no weight."""
    files = job.workload["data"]["files"]
    blend = [str(word) for file, weight in files.items() for word in (weight, file)]
    return blend if len(files) > 1 else blend[1:]


def require_files(job: RecipeJob) -> None:
    """The frameworks would miss them late, or in silence."""
    paths = [f"{stem}.{end}" for stem in job.workload["data"]["files"] for end in ("bin", "idx")]
    if job.workload["tokenizer"].startswith("/"):
        paths.append(job.workload["tokenizer"])
    for path in paths:
        if not Path(path).exists():
            raise SetupError(f"the job cannot see {path}. Check its path and the mounts.")
