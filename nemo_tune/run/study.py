"""Open a study, run it to its end, and leave nothing behind on any way out."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from optuna.storages import BaseStorage

import nemo_tune
from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.launch import Job, Site, launcher_for, study_notes
from nemo_tune.launch.slurm.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.metrics import CUSTOM
from nemo_tune.outcomes import Outcome
from nemo_tune.policy import reruns
from nemo_tune.policy.scheduler import Scheduler
from nemo_tune.run import lease
from nemo_tune.run.fingerprint import (
    changes,
    circumstances_of,
    fingerprint_of,
    placement_of,
    refuse_to_mix,
)
from nemo_tune.run.heartbeat import Heartbeat
from nemo_tune.run.interrupt import Interrupt, Stopped
from nemo_tune.run.loop import Loop
from nemo_tune.run.monitor import Monitor
from nemo_tune.run.objective import CustomObjective, Result
from nemo_tune.run.preparation import Preparation, require_inputs
from nemo_tune.run.progress import Progress
from nemo_tune.run.retry import Retry
from nemo_tune.run.trials import Trials
from nemo_tune.search.experience import gather, learned_lines
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Store, StoredStudy, as_begun
from nemo_tune.storage.database import BrokenDatabase, connect

logger = logging.getLogger(__name__)

_WAY_OUT_S = 30
STOPPED = "The study was stopped by the user."


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. The jobs are cancelled, and `study` has the results so far."""

    def __init__(self, study: StoredStudy) -> None:
        self.study = study


def run_study(
    spec: Spec,
    *,
    objective: Callable[[Result], float | Sequence[float]] | None = None,
    values: int = 1,
    early_stop: bool = False,
    constraints: Sequence[Callable[[Settings], object]] = (),
    storage: BaseStorage | None = None,
    on_start: Callable[[], object] | None = None,
    on_update: Callable[[StoredStudy], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> StoredStudy:
    """Run the study, or go on with it. `on_start` is called once all the checks have passed."""
    custom = CustomObjective(objective, values, early_stop) if objective else None
    spec = spec if storage else Retry().until_done(partial(as_begun, spec))
    space = build_space(spec, constraints)
    if not framework_of(spec).needs_probe:
        space.require_candidates()
    site = Site(spec)
    retry = Retry(Interrupt(stop_file := lease.driver_file(spec, "stop")))
    with lease.locked(spec):
        for stale in (stop_file, lease.driver_file(spec, "progress")):
            stale.unlink(missing_ok=True)
        store = _open(space, site, retry, custom, storage)
        study = store.study
        monitor = Monitor(spec, launcher_for(site, space, study.state.uid), retry)
        trials, heartbeat = Trials(store, monitor, custom, on_update), Heartbeat(store, monitor)
        with driving(store, monitor, trials, heartbeat):
            if on_start:
                on_start()
            Preparation(site, monitor, study, heartbeat.beat).run()
            if study.state.description:
                space = build_space(spec, constraints, study.state.description)
                space.require_candidates()
            for note in study_notes(space):
                logger.warning(note)
            constant = Settings({k: v[0] for k, v in space.choices.items() if len(v) == 1})
            if 0 < len(constant) < len(space.choices):
                logger.info(f"Unless a trial says otherwise: {constant}")
            trials.adopt(space)
            foresee = custom.foresee(spec.objective.steps[1] + 1) if custom else None
            scheduler = Scheduler(space, study, monitor.launcher.queues_jobs, foresee)
            Loop(space, store, scheduler, monitor, trials, heartbeat).run(on_progress)
            study.allow_retry(reruns.setup_failures(study))
    if retry.interrupt.by_ctrl_c:
        raise Interrupted(store.study)
    return store.study


@contextmanager
def driving(store: Store, monitor: Monitor, trials: Trials, heartbeat: Heartbeat) -> Iterator[None]:
    """A fault of our own leaves the jobs running, for the next driver to adopt."""
    study, retry = store.study, monitor.retry
    is_ours, leaves_jobs = True, False

    def cancel_jobs(ending: str) -> None:
        study.end_run(ending)
        ended = monitor.cancel_all(ending)
        study.count_preparation_jobs(sum(bool(w.job_id) for w in ended if not w.job.candidate))
        trials.finish(ended)

    try:
        with retry.interrupt.hearing_ctrl_c():
            try:
                yield
                retry.try_for(_WAY_OUT_S, monitor.launcher.close)  # before any long wait
                retry.until_done(store.flush)
            except Stopped:
                cancel_jobs(STOPPED)
            except lease.Taken:
                is_ours = False  # the jobs and the allocation are the other driver's now
                raise
            except (InputError, StudyError) as error:
                cancel_jobs(str(error))
                raise
            except Exception:
                leaves_jobs = bool(monitor.watches)
                raise
    finally:
        if is_ours:
            if not leaves_jobs:
                retry.try_for(_WAY_OUT_S, monitor.launcher.close)
            heartbeat.settle()
            study.set_lease(None)
            with suppress(BrokenDatabase):  # which is then the error on its way out
                if not retry.try_for(_WAY_OUT_S, store.flush):
                    logger.warning(
                        "The last results are not stored. The next run reads their logs."
                    )


def _open(
    space: Space,
    site: Site,
    retry: Retry,
    objective: CustomObjective | None,
    storage: BaseStorage | None,
) -> Store:
    """Make every check that can refuse the study, and only then write to its storage."""
    spec = space.spec
    metrics: list[str] = (
        [CUSTOM.name] * objective.values if objective else list(spec.objective.metric)
    )
    require_secrets(spec)
    retry.until_done(lambda: require_inputs(site))
    fingerprint = retry.until_done(lambda: fingerprint_of(space, site, metrics))
    with retry.skipping_outages():
        check_launcher(space, site)

    database = storage or retry.until_done(lambda: connect(spec))
    enqueued = []
    if store := retry.until_done(lambda: Store.find(spec, database)):
        state = store.study.state
        lease.refuse_if_taken(spec, state.lease)
        refuse_to_mix(space, store.study, fingerprint, objective)
        has_moved = _route(state.spec.get("cluster", {})) != _route(spec.cluster.model_dump())
        if has_moved and store.study.outcomes[Outcome.RUNNING]:
            problem = "hold or ssh has changed under running jobs. Undo that, or `nemo-tune stop`."
            raise spec.error(("cluster",), problem)
        if state.metrics != metrics or not state.fingerprint:
            # It has no result, and Optuna cannot change a study's directions.
            enqueued = [r.settings for r in store.study.records if r.outcome == Outcome.WAITING]
            retry.until_done(store.delete)
            store = None
        elif changes(state.fingerprint, fingerprint):
            store.study.set_description(None)
            store.study.allow_retry(r.number for r in store.study.records if r.is_launched)
    store = store or retry.until_done(lambda: Store.create(spec, database, metrics))
    for settings in enqueued:
        retry.until_done(partial(store.enqueue, settings))
    study, circumstances = store.study, circumstances_of(spec)
    for cluster in filter(None, (study.state.spec.get("cluster"), spec.cluster.model_dump())):
        study.set_placement(placement_of(cluster))  # an earlier release did not note its own
    study.allow_retry(reruns.mended_failures(study, circumstances))
    study.begin_run(nemo_tune.__version__, without_secrets(spec), fingerprint, circumstances)
    study.set_lease(lease.own_lease())
    study.set_experience((experience := gather(spec, study)).plain())
    for line in learned_lines(experience):
        logger.info(line)
    retry.until_done(store.flush)
    return store


def check_launcher(space: Space, site: Site) -> str | None:
    """Ask whether the study's largest job would be taken."""
    largest = max(space.valid, key=lambda candidate: candidate.nodes, default=None)
    job = Job(
        "check", "check", largest, time_limit_s=space.spec.cluster.time or DEFAULT_TIME_LIMIT_S
    )
    return launcher_for(site, space, "check").check(job)


def require_secrets(spec: Spec) -> None:
    found = spec.cluster.secret_env()
    if unset := spec.cluster.env.keys() - spec.cluster.public_env.keys() - found.keys():
        problem = "names a variable that is not set. Export it first."
        raise spec.error(("cluster", "env", min(unset)), problem)
    if missing := [name for name in spec.cluster.secrets if name not in found]:
        raise spec.error(("cluster", "secrets"), f"{missing[0]} is not set. Export it first.")


def _route(cluster: Mapping[str, Any]) -> list[Any]:
    """How the driver reaches its jobs."""
    return [cluster.get(key) for key in ("executor", "hold", "ssh")]


def without_secrets(spec: Spec) -> dict[str, Any]:
    dumped = spec.model_dump(mode="json", exclude={"storage"})
    dumped["cluster"]["env"] = spec.cluster.public_env
    return dumped
