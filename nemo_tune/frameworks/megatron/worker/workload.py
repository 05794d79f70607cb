"""What a workload's data asks alike of NeMo and of Bridge. Nothing here needs Megatron."""

from collections.abc import Iterator
from pathlib import Path

from ...worker.edits import Change
from ...worker.messages import SetupError
from ...worker.recipe_job import RecipeJob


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
