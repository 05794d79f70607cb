"""What a study would do, without launching anything."""

import math
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nemo_tune.errors import StudyError
from nemo_tune.estimate import Estimate, estimate
from nemo_tune.frameworks import build_space
from nemo_tune.launch import Job, Site, launcher_for
from nemo_tune.metrics import PEAK_MEMORY, cost_per_second
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import read_study

_DRY_RUN_JOBS = 20


@dataclass(frozen=True)
class Planned:
    candidate: Candidate
    estimate: Estimate | None

    def figures(self) -> dict[str, float | bool | None]:
        return {
            name: getattr(self.estimate, name, None)
            for name in ("step_time_s", "memory_gb", "fits")
        }


def known_space(spec: Spec) -> Space:
    """As the stored study has it: with its defaults, and what a probe job told of its recipe."""
    with suppress(StudyError):
        study = read_study(spec)
        return build_space(study.as_begun(spec), description=study.state.description)
    return build_space(spec)


def ranked_candidates(space: Space) -> list[Planned]:
    """The likely best first, and those unlikely to fit last."""
    metric = space.spec.objective.metric[0]

    def rank(planned: Planned) -> tuple[bool, float]:
        if not (guess := planned.estimate):
            return False, math.inf
        if metric == PEAK_MEMORY.name:
            return not guess.fits, guess.memory_gb
        return not guess.fits, guess.step_time_s * cost_per_second(metric, planned.candidate)

    return sorted((Planned(candidate, estimate(candidate)) for candidate in space.valid), key=rank)


def dry_run(spec: Spec) -> list[tuple[Path, Candidate]]:
    """Write the scripts of the likeliest candidates. Nothing is submitted or stored."""
    space = known_space(spec)
    space.require_candidates()
    site = Site(space.spec, connect=False)
    if (launcher := launcher_for(site, space)).is_simulated:
        return []
    shutil.rmtree(spec.output_folder / "dry-run", ignore_errors=True)
    prepared, written = site.prepared_folders(), []
    for number, planned in enumerate(ranked_candidates(space)[:_DRY_RUN_JOBS]):
        name, folder = spec.job_name(f"dry-run-{number}"), f"dry-run/{number:04}"
        launcher.write(Job(name, folder, planned.candidate, prepared=prepared))
        written.append((spec.output_folder / folder, planned.candidate))
    return written
