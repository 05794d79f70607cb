"""Prove a study's export: run it beside the workload's own settings, save it, and resume it."""

import logging
import math
import statistics
from collections.abc import Iterator
from dataclasses import replace
from shlex import quote

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import Action, Stretch
from nemo_tune.launch import Site
from nemo_tune.launch.task import job_spec
from nemo_tune.outcomes import Outcome
from nemo_tune.reports.about import cost_unit
from nemo_tune.reports.export import export
from nemo_tune.reports.outcome import winner_of
from nemo_tune.run.preparation import require_inputs
from nemo_tune.run.result import failure_of
from nemo_tune.run.side import side_trials
from nemo_tune.run.stretches import Ended, Stretches, Subject
from nemo_tune.run.trials import Trials
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Store, StoredStudy, StudyState
from nemo_tune.storage.database import connect
from nemo_tune.verify.curves import LIMIT, SPAN, break_in_resuming, departure, widest_gap
from nemo_tune.verify.references import own_settings, references, shares_a_checkpoint
from nemo_tune.verify.verdict import (
    RESUMED_STEPS,
    Verdict,
    Verification,
    estimated_gpu_hours,
    export_key,
    job_seconds,
)

logger = logging.getLogger(__name__)


def verify(spec: Spec, study: StoredStudy, steps: int) -> Verification:
    """The verdict is stored with the study. Raises StudyError where there can be none."""
    if steps < 1:
        raise InputError(f"--steps is {steps}. Give 1 or more.")
    if Action.VERIFY not in framework_of(spec).actions or spec.cluster.table:
        raise spec.error(
            ("workload",),
            "only a NeMo, Bridge or Megatron-LM job that really runs can be verified. "
            "`nemo-tune retest` times any winner again.",
        )
    winner, spec = winner_of(study), study.resumed(spec)
    space, site = build_space(spec, description=study.state.description), Site(spec)
    record = winner.records[0]
    exported = Subject(
        record.candidate_in(space), export(study, spec, _format_of(spec)), record.variables
    )
    if not references(space, exported.candidate):
        raise StudyError(
            "The export cannot be verified: the workload's own numerics can start from its weights "
            "neither in their own layout nor in the winner's. Tune again with the workload's fsdp."
        )
    require_inputs(site)
    cost = estimated_gpu_hours(study, winner, steps)
    logger.info(f"Verifying trial {winner.number}, for about {cost:.3g} {cost_unit(study)}.")
    known = StudyState(description=study.state.description)
    with side_trials(space, site, "verify", (export_key(study, winner), steps), known) as trials:
        trials.preparation.run()
        verification = _Proof(study, space, trials, exported, steps).run()
        trials.monitor.retry.until_done(lambda: _store(spec, verification))
    study.set_verification(verification.data())
    return verification


def _format_of(spec: Spec) -> str:
    if spec.workload.command:
        return "overrides"
    return "recipe" if Action.TRAIN in framework_of(spec).actions else "script"


def _store(spec: Spec, verification: Verification) -> None:
    if store := Store.find(spec, connect(spec)):
        store.study.set_verification(verification.data())
        store.flush()


class _Proof:
    """Up to four jobs: the first weights, the workload's run, the export's, and its resumption."""

    def __init__(
        self, study: StoredStudy, space: Space, trials: Trials, exported: Subject, steps: int
    ) -> None:
        self._study, self._space, self._trials = study, space, trials
        self._winner, self._exported, self._steps = winner_of(study), exported, steps
        self._jobs = Stretches(trials)
        self._runs: dict[str, Ended] = {}
        self._weights = ""

    def run(self) -> Verification:
        try:
            reference = self._run_workload()
            verdict, reason = self._judge_export()
        finally:
            self._remove_weights()
        own, exported = self._runs["workload"], self._runs["export"]
        gap = widest_gap(own.curve, exported.curve)
        return Verification(
            verdict=verdict.value,
            reason=reason,
            trial=self._winner.number,
            export=export_key(self._study, self._winner),
            steps=self._steps,
            loss_gap=gap.share if gap else None,
            loss_gap_limit=LIMIT,
            runs={name: ended.figures() for name, ended in self._runs.items()},
            checkpoint=None if exported.fault else exported.checkpoints,
            gpu_hours=self._jobs.gpu_hours,
            unproved=list(self._unproved(reference)),
        )

    def _run_workload(self) -> Candidate:
        """Returns the settings that it ran with."""
        winner = self._exported.candidate
        for number, reference in enumerate(references(self._space, winner)):
            ended = self._run_reference(reference, "-again" * number)
            if not ended.fault or ended.fault.cause.outcome != Outcome.OOM:
                break
        if ended.fault:
            raise failure_of(
                "The run of the workload's own settings", ended.watch, self._space.spec
            )
        length = ended.curve.last_step
        if len(ended.curve.losses) < 2 or not ended.curve.is_finite:
            raise StudyError(
                f"The workload's own settings give no loss to compare with. See {ended.log}"
            )
        self._runs["workload"] = ended
        if length < self._steps + RESUMED_STEPS:  # the whole run is that short
            self._steps = min(self._steps, length - min(RESUMED_STEPS, length // 2))
        return reference

    def _run_reference(self, reference: Candidate, suffix: str) -> Ended:
        """Another tp or pp makes other weights of one seed, so a first job saves some for all."""
        self._remove_weights()  # of a reference that did not fit
        subject = Subject(reference, self._text_of(reference))
        stretch = Stretch("", steps=1, vocab_tp=self._exported.candidate.tp)
        if shares_a_checkpoint(reference, self._exported.candidate):
            ended = self._jobs.run(f"weights{suffix}", subject, stretch, self._seconds(1), True)
            if ended.fault:
                return ended
            self._weights = ended.checkpoints
        stretch = replace(stretch, steps=self._steps + RESUMED_STEPS, load=self._weights)
        return self._jobs.run(f"workload{suffix}", subject, stretch, self._seconds(stretch.steps))

    def _remove_weights(self) -> None:
        if self._weights:
            self._trials.site.host.run(f"rm -rf -- {quote(self._weights)}")
        self._weights = ""

    def _text_of(self, reference: Candidate) -> str:
        site, description = self._trials.site, self._trials.study.state.description
        job = job_spec(site, self._trials.job("", candidate=reference))
        if recipe := site.spec.workload.recipe:
            job.workload["recipe"] = recipe  # as in the export, and not a copy shipped over SSH
        write = getattr(site.framework, f"export_{_format_of(site.spec)}")
        return str(write(job, description))

    def _seconds(self, steps: int, is_own: bool = True) -> float:
        return job_seconds(self._study, self._winner, steps, is_own)

    def _judge_export(self) -> tuple[Verdict, str]:
        own, steps = self._runs["workload"].curve, self._steps
        stretch = Stretch("", steps, load=self._weights, validates=True)
        ended = self._jobs.run("export", self._exported, stretch, self._seconds(steps, False), True)
        self._runs["export"], curve = ended, ended.curve
        if ended.fault and curve.is_finite:
            place = f"after step {curve.last_step}" if curve.last_step else "before its first step"
            return Verdict.FAILS, f"The export fails {place}: {ended.fault}"
        if clause := departure(own, curve):
            return Verdict.DEPARTS, f"The export trains differently: {clause}."
        if curve.last_step < steps or not widest_gap(own, curve):
            return Verdict.FAILS, f"The export logs {len(curve.losses)} losses in {steps} steps."
        if not math.isfinite(curve.validation_loss or 0):
            return Verdict.FAILS, "The export's validation loss is not finite."
        if clause := self._fault_in_resuming(ended.checkpoints):
            return Verdict.FAILS, f"The export cannot resume from its checkpoint: {clause}"
        did = "saved" if curve.validation_loss is None else "validated, saved"
        return Verdict.SAFE, f"The export trained as the workload does, {did} and resumed."

    def _fault_in_resuming(self, checkpoints: str) -> str | None:
        own, seconds = self._runs["workload"].curve, self._seconds(RESUMED_STEPS, False)
        stretch = Stretch("", own.last_step, load=checkpoints, resumes=True)
        ended = self._runs["resumed"] = self._jobs.run("resumed", self._exported, stretch, seconds)
        if ended.fault:
            return str(ended.fault)
        clause = break_in_resuming(own, self._runs["export"].curve, ended.curve)
        return clause and f"{clause}."

    def _unproved(self, reference: Candidate) -> Iterator[str]:
        yield (
            f"{self._steps} steps cannot show a slow drift, a late divergence, a gap under "
            f"{LIMIT:.0%} or the final model's quality. Memory can still grow."
        )
        yield "It resumed its own checkpoint. One of your run's may need the export's first step."
        winner, spec = self._exported.candidate, self._space.spec
        if reference != own_settings(self._space, winner):
            yield (
                "The workload's own layout could not run beside the export. Its numerics ran in "
                "the winner's layout, so the curves say nothing of that layout, nor of its gain."
            )
        if winner.global_batch_size != self._space.scenario.defaults.get("global_batch_size"):
            yield f"Both ran with the winner's global batch of {winner.global_batch_size}."
        losses = list(self._runs["workload"].curve.losses.values())
        if statistics.fmean(losses[-SPAN:]) > (1 - 2 * LIMIT) * losses[0]:
            yield (
                "The workload's loss hardly fell, so the curves could show little. "
                "Verify on real data, or for more steps."
            )
        if self._runs["export"].curve.validation_loss is None:
            yield "The export logged no validation."
        if spec.cluster.is_cpu:
            yield "It ran on CPU, where FP8 and the GPU's kernels do nothing."
