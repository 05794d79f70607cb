"""What a study would do, without launching anything."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nemo_tune.estimate import (
    Estimate,
    estimate,
    long_run,
    tflops_per_gpu,
    tokens_per_second_per_gpu,
)
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.launch import Job, Site, launcher_for
from nemo_tune.metrics import PEAK_MEMORY, cost_per_second
from nemo_tune.outcomes import Outcome
from nemo_tune.policy.price import Bill, Price, price_of
from nemo_tune.policy.scheduler import Scheduler
from nemo_tune.search.experience import corrected_estimates, gather, learned_lines
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy, StudyState
from nemo_tune.storage.reading import study_if_any

_DRY_RUN_JOBS = 20
_KIND = ("nodes", "tp", "pp", "cp", "ep", "fsdp", "precision")


@dataclass(frozen=True, slots=True)
class Planned:
    candidate: Candidate
    estimate: Estimate | None
    spec: Spec
    interval_s: tuple[float, float] | None = None  # where jobs have corrected the estimate

    def settings(self) -> dict[str, Any]:
        """Those that the space chose, and `fsdp` wherever it is on."""
        settings = dict(self.candidate.settings)
        return settings | {"fsdp": True} if self.candidate.resolved.get("fsdp") else settings

    def figures(self) -> dict[str, Any]:
        """None where there is no estimate. `days` and `cost` only if the study asks for them."""
        candidate, guess = self.candidate, self.estimate
        rate = guess and tokens_per_second_per_gpu(candidate, guess.step_time_s)
        figures: dict[str, Any] = {
            "step_time_s": guess and guess.step_time_s,
            "memory_gb": guess and guess.memory_gb,
            "fits": guess and guess.fits,
            "on_border": guess and guess.is_on_border,
            "tokens_per_second_per_gpu": rate,
            "tflops_per_gpu": guess and tflops_per_gpu(candidate, guess.step_time_s),
        }
        if self.interval_s:
            figures["step_time_interval_s"] = list(self.interval_s)
        if tokens := self.spec.workload.tokens:
            price = self.spec.cluster.price_per_gpu_hour
            run = long_run(tokens, rate, candidate.gpus, price) if rate else None
            figures["days"] = run and run.days
            if price is not None:
                figures["cost"] = run and run.cost
        return figures


def known_space(spec: Spec) -> Space:
    """As the stored study has it: with its defaults, and what a probe job told of its recipe."""
    if study := study_if_any(spec):
        return build_space(study.resumed(spec), description=study.state.description)
    return build_space(spec)


def ranked_candidates(space: Space) -> list[Planned]:
    """The likely best first, and those unlikely to fit last."""
    metric = space.spec.objective.metric[0]

    def rank(planned: Planned) -> tuple[bool, float]:
        guess = planned.estimate
        if not guess:
            return False, math.inf
        if metric == PEAK_MEMORY.name:
            return not guess.fits, guess.memory_gb
        return not guess.fits, guess.step_time_s * cost_per_second(metric, planned.candidate)

    return sorted(_planned(space), key=rank)


def new_study(space: Space) -> StoredStudy:
    """In memory, as its first run would begin it."""
    spec = space.spec
    study = StoredStudy(spec.name, StudyState(metrics=list(spec.objective.metric)), [])
    study.begin_run("", space, {}, "")
    study.set_space(space, [], [])
    return study


def study_price(space: Space, ranked: Sequence[Planned]) -> Price | None:
    """Of the whole study: what its ended trials have cost, and what the rest should."""
    spec, stored = space.spec, study_if_any(space.spec)
    study = stored or new_study(space)
    ended = [r for r in study.records if r.is_launched and r.outcome != Outcome.RUNNING]
    spent = Bill(study.gpu_hours, len(ended), study.state.hours)
    if study.has_finished(spec):
        return Price(spent, spent, spent)
    if not study.has_ended(spec):
        study.set_experience(gather(spec, stored).plain())
    rest = price_of(space, study, {planned.candidate: planned.estimate for planned in ranked})
    return rest and rest.after(spent)


def one_of_each_kind(ranked: Sequence[Planned]) -> list[Planned]:
    """The best of each way to split the model, in each precision."""
    best: dict[object, Planned] = {}
    for planned in ranked:
        kind = tuple(planned.candidate.resolved.get(knob) for knob in _KIND)
        groups = planned.spec.search.best_for_each
        best.setdefault((kind, *map(planned.candidate.resolved.get, groups)), planned)
    return list(best.values())


def learned_notes(spec: Spec) -> list[str]:
    """What the estimates were corrected by, and what `search.learn_from` could not use."""
    return learned_lines(gather(spec, study_if_any(spec)))


def dry_run(spec: Spec) -> list[tuple[Path, Candidate]]:
    """Write the scripts of the first jobs, then the likeliest. Nothing is submitted or stored."""
    space = known_space(spec)
    space.require_candidates()
    site = Site(space.spec, connect=False)
    launcher = launcher_for(site, space)
    if launcher.is_simulated:
        return []
    shutil.rmtree(spec.output_folder / "dry-run", ignore_errors=True)
    study = study_if_any(spec) or new_study(space)
    scheduler = Scheduler(space, study, launcher.queues_jobs)
    history, prepared, written = scheduler.evidence.history({}), site.prepared_folders(), []
    starts = filter(None, (*space.requested(), space.recommended(), space.baseline()))
    likeliest = (planned.candidate for planned in ranked_candidates(space)[:_DRY_RUN_JOBS])
    for number, candidate in enumerate([*dict.fromkeys((*starts, *likeliest))][:_DRY_RUN_JOBS]):
        name, folder = spec.job_name(f"dry-run-{number}"), f"dry-run/{number:04}"
        limit_s = scheduler.budget.time_limit_s(candidate, history)
        launcher.write(Job(name, folder, candidate, time_limit_s=limit_s, prepared=prepared))
        written.append((spec.output_folder / folder, candidate))
    return written


def dry_run_notes(spec: Spec) -> list[str]:
    """What may yet change in the scripts that `dry_run` writes."""
    notes = ["After the starting points, the order and the time limits follow the results."]
    study = study_if_any(spec)
    if framework_of(spec).needs_probe and not (study and study.state.description):
        notes.append(
            "The settings are provisional: what your recipe or its arguments, such as "
            "performance_mode, set is known only after the short job that `optimize` starts with."
        )
    return [*notes, *stand_in_notes(spec)]


def stand_in_notes(spec: Spec) -> list[str]:
    study = study_if_any(spec)
    return [] if study and study.state.description else framework_of(spec).stand_in_notes()


def _planned(space: Space) -> list[Planned]:
    """With the plain estimates, unless earlier studies or its own trials can correct them."""
    spec, study = space.spec, study_if_any(space.spec)
    experience = gather(spec, study)
    has_jobs = experience.sources or (study and any(r.steps_run for r in study.records))
    gpu = space.scenario.gpu
    corrected = corrected_estimates(space, study, experience) if has_jobs and gpu else None
    if not (corrected and gpu):
        return [Planned(candidate, estimate(candidate), spec) for candidate in space.valid]
    planned = []
    for candidate in space.valid:
        found = corrected[candidate]
        guess = Estimate(found.time, found.memory, gpu.memory_gb)
        planned.append(Planned(candidate, guess, spec, found.interval_s))
    return planned
