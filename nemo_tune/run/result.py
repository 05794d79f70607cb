"""A job that has ended → its trial's outcome and figures."""

import math
import re
import statistics
from dataclasses import replace
from typing import Any

from nemo_tune.errors import StudyError
from nemo_tune.estimate import estimate, model_flops_per_step, room_for_router_gb
from nemo_tune.launch import LOG
from nemo_tune.measure import Fault, fault, measure
from nemo_tune.measure.causes import gravest
from nemo_tune.outcomes import Blame, Outcome, Role
from nemo_tune.run.masking import redacted
from nemo_tune.run.monitor import CancelKind, Watch
from nemo_tune.search import screened_step_time_s
from nemo_tune.space.candidate import Candidate
from nemo_tune.spec import Spec
from nemo_tune.storage import Record

_TAIL_LINES = 30
_OUTCOMES = {CancelKind.STOPPED: Outcome.STOPPED, CancelKind.CANCELLED: Outcome.CANCELLED}
# Lines of the batch script and of srun, which follow any failure.
_WRAPPER_LINE = re.compile(r"job exited with code|srun: |slurmstepd")


def planned(
    candidate: Candidate, role: Role = Role.SEARCH, time_limit_s: int | None = None
) -> Record:
    """The record of a trial that is about to be launched."""
    prior = estimate(candidate)
    return Record(
        number=-1,
        settings=candidate.settings,
        resolved=candidate.resolved,
        role=role,
        gpus=candidate.gpus,
        time_limit_s=time_limit_s,
        estimated_step_time_s=prior.step_time_s if prior else None,
        estimated_memory_gb=prior.memory_gb if prior else None,
        router_room_gb=room_for_router_gb(candidate),
    )


def concluded(record: Record, watch: Watch, spec: Spec) -> Record:
    """The record with its outcome and figures. The objective's values are still to come."""
    log, verdict, secrets = watch.log, watch.verdict, spec.cluster.secret_env()
    typical_s = statistics.median(log.step_times.values()) if log.step_times else None
    record = replace(
        record,
        job_id=watch.job_id,
        log=str(spec.output_folder / watch.job.folder / LOG) if watch.job_id else None,
        gpu_hours=watch.gpu_hours,
        nodes=watch.status.nodes,
        environment=log.notes.get("environment", {}) | log.notes.get("hardware", {}),
        steps_run=log.steps_run,
        step_times=log.step_times,
        startup_s=typical_s and max(0.0, watch.status.elapsed_s - log.steps_run * typical_s),
        peak_memory_gb=log.peak_memory_gb,
        log_tail=redacted("\n".join(log.tail.splitlines()[-_TAIL_LINES:]), secrets),
    )
    if watch.mismatches:
        return blamed(record, fault("void", "; ".join(watch.mismatches)), spec)
    measurement = measure(log)
    if measurement.step_time_s and watch.job.candidate:
        return replace(
            record,
            outcome=Outcome.OK,
            reason=f"measured over {measurement.count} steps",
            spread_s=measurement.spread_s,
            steps_counted=measurement.count,
            **speeds_of(watch.job.candidate, measurement.step_time_s),
        )
    if verdict and verdict.kind in _OUTCOMES and not log.is_doomed:
        record = replace(record, screened_step_time_s=screened_step_time_s(log.step_times))
        return replace(record, outcome=_OUTCOMES[verdict.kind], reason=verdict.reason)
    record = blamed(record, fault_of(watch, measurement.fault), spec)
    if record.cause == "short_log" and log.first_step is None:
        return replace(record, reason=f"{record.log} has no step timing")
    is_our_limit = (record.time_limit_s or math.inf) < (spec.cluster.time or math.inf)
    if record.cause == "time_limit" and is_our_limit:
        return replace(record, blame=Blame.CLUSTER)  # so that it runs again
    if record.cause in ("node_failure", "hardware"):
        return replace(record, suspect_nodes=_suspects(watch))
    if record.cause == "lost":
        return replace(record, outcome=Outcome.CANCELLED)
    return record


def fault_of(watch: Watch, in_log: Fault | None) -> Fault:
    """The gravest of what the log, the scheduler and the exit status say. Each alone misleads."""
    status, verdict = watch.status, watch.verdict
    if status.exit_code == 0 and in_log and in_log.cause.name == "crash":
        in_log = fault("short_log", f"its last error is {in_log.line}")
    found = [in_log]
    is_our_cancel = verdict is not None and status.cause == "lost"
    if status.cause and not is_our_cancel:
        found.append(fault(status.cause, status.note))
    if verdict and verdict.kind == CancelKind.SILENCE:
        found.append(fault("silence", verdict.reason))
    if status.exit_code:
        lines = filter(str.strip, watch.log.tail.splitlines())
        own = [line for line in lines if not _WRAPPER_LINE.match(line)]
        after = f" after: {own[-1]:.300}" if own else ""
        found.append(fault("crash", f"exit status {status.exit_code}{after}"))
    return gravest(*found) or fault("crash", "it ended with nothing done")


def failure_of(what: str, watch: Watch, spec: Spec) -> StudyError:
    """For a job that is no trial."""
    found = fault_of(watch, watch.log.fault)
    said = redacted(str(found), spec.cluster.secret_env())
    log = spec.output_folder / watch.job.folder / LOG
    return StudyError(f"{what} failed: {said}\n{found.cause.advice}\nLog: {log}")


def blamed(record: Record, found: Fault, spec: Spec) -> Record:
    found = Fault(found.cause, redacted(found.line, spec.cluster.secret_env()))
    cause = found.cause
    return replace(
        record,
        outcome=cause.outcome,
        reason=str(found),
        cause=cause.name,
        blame=cause.blame,
        line=found.line,
        advice=cause.advice,
    )


def speeds_of(candidate: Candidate, step_time_s: float) -> dict[str, Any]:
    tokens, batch = candidate.tokens_per_step, candidate.global_batch_size
    gpu = candidate.scenario.gpu
    flops = model_flops_per_step(candidate.scenario, batch) if batch else None
    peak = gpu.bf16_tflops * 1e12 * candidate.gpus if gpu and not gpu.is_cpu else None
    return {
        "step_time_s": step_time_s,
        "tokens_per_second": tokens and tokens / step_time_s,
        "tokens_per_second_per_gpu": tokens and tokens / step_time_s / candidate.gpus,
        "mfu": flops / step_time_s / peak if flops and peak else None,
    }


def _suspects(watch: Watch) -> tuple[str, ...]:
    """The node that the fault's line names, or whose task died first, or else all of the job's."""
    first_death = re.search(r"srun: error: (\S+): tasks? ", watch.log.tail)
    words = re.findall(r"[\w.-]+", watch.log.fault.line if watch.log.fault else "")
    if watch.status.cause == "node_failure":  # Slurm's line names the first node, not the bad one
        return watch.status.failed_nodes or watch.status.nodes
    named = [node for node in watch.status.nodes if node in words]
    return tuple(named or (first_death.groups() if first_death else watch.status.nodes))
