"""Open a study, run it to its end, and leave nothing behind on any way out."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from optuna.storages import BaseStorage

import nemo_tune
from nemo_tune.driver import lease, reruns
from nemo_tune.driver.fingerprint import changes, circumstances_of, fingerprint_of, refuse_to_mix
from nemo_tune.driver.heartbeat import Heartbeat
from nemo_tune.driver.interrupt import Interrupt, Stopped
from nemo_tune.driver.loop import Loop
from nemo_tune.driver.monitor import Monitor
from nemo_tune.driver.preparation import Preparation, pending_job, require_inputs
from nemo_tune.driver.progress import Progress
from nemo_tune.driver.result import CustomObjective
from nemo_tune.driver.retry import Retry
from nemo_tune.driver.trials import Trials
from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.launch import Job, Site, launcher_for, study_notes
from nemo_tune.launch.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.metrics import CUSTOM
from nemo_tune.outcomes import Outcome
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.spec.cluster import Ssh
from nemo_tune.storage import Store, StoredStudy, StudyState, as_begun, read_study
from nemo_tune.storage.database import connect

logger = logging.getLogger(__name__)

_WAY_OUT_S = 30
_STOP_PATIENCE_S = 150
STOPPED = "The study was stopped by the user."


class Interrupted(KeyboardInterrupt):
    """Ctrl-C. The jobs are cancelled, and `study` has the results so far."""

    def __init__(self, study: StoredStudy) -> None:
        self.study = study


def run_study(
    spec: Spec,
    *,
    objective: CustomObjective | None = None,
    constraints: Sequence[Callable[[Settings], object]] = (),
    storage: BaseStorage | None = None,
    on_start: Callable[[], object] | None = None,
    on_update: Callable[[StoredStudy], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> StoredStudy:
    """Run the study, or go on with it. `on_start` is called once all the checks have passed."""
    spec = spec if storage else as_begun(spec)
    space = build_space(spec, constraints)
    if not framework_of(spec).needs_probe:
        space.require_candidates()
    site = Site(spec)
    retry = Retry(Interrupt(stop_file := lease.driver_file(spec, "stop")))
    with lease.locked(spec):
        for stale in (stop_file, lease.driver_file(spec, "progress")):
            stale.unlink(missing_ok=True)
        store = _open(space, site, retry, objective, storage)
        study = store.study
        monitor = Monitor(spec, launcher_for(site, space, study.state.uid), retry)
        trials, heartbeat = Trials(store, monitor, objective, on_update), Heartbeat(store, monitor)
        with _driving(store, monitor, trials, heartbeat):
            if on_start:
                on_start()
            Preparation(site, monitor, study, heartbeat.beat).run()
            if study.state.description:
                space = build_space(spec, constraints, study.state.description)
                space.require_candidates()
            for note in study_notes(space):
                logger.warning(note)
            trials.adopt(space)
            study.end_run(Loop(space, store, monitor, trials, heartbeat).run(on_progress))
            trials.finish(monitor.cancel_all(study.state.ending))
            study.allow_retry(reruns.mendable(study))
    if retry.interrupt.by_ctrl_c:
        raise Interrupted(store.study)
    return store.study


def stop_study(spec: Spec) -> StoredStudy:
    """End the study's driver, if it has one, and cancel its jobs."""
    stop_file, deadline = lease.driver_file(spec, "stop"), time.monotonic() + _STOP_PATIENCE_S
    while lease.is_live(holder := read_study(spec).state.lease):
        stop_file.touch()
        if holder and time.monotonic() > deadline:
            raise StudyError(
                f"The driver has not stopped. End process {holder['pid']} on {holder['host']}."
            )
        time.sleep(0.5)
    stop_file.unlink(missing_ok=True)
    retry = Retry()
    with lease.locked(spec, patience_s=10):
        store = retry.until_done(lambda: Store.find(spec, connect(spec)))
        assert store
        state = store.study.state
        site = Site(spec := store.study.as_begun(_as_launched(spec, state)))
        space = build_space(spec, description=state.description)
        monitor = Monitor(spec, launcher_for(site, space, state.uid), retry)
        trials = Trials(store, monitor)
        with _driving(store, monitor, trials, Heartbeat(store, monitor)):
            if not state.ending:  # its driver died
                monitor.add(pending_job(spec, store.study))
            trials.adopt(space)
            objective = (tuple(state.metrics), tuple(state.fingerprint["objective.steps"]))
            if objective != (spec.objective.metric, spec.objective.steps):
                trials.running.clear()  # only a driver with the stored objective can score them
            if monitor.watches:
                raise Stopped
    return store.study


@contextmanager
def _driving(
    store: Store, monitor: Monitor, trials: Trials, heartbeat: Heartbeat
) -> Iterator[None]:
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
            if not retry.try_for(_WAY_OUT_S, store.flush):
                logger.warning(
                    "The last results are not stored yet. The next run reads their logs."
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
    metrics: list[str] = [CUSTOM.name] if objective else list(spec.objective.metric)
    require_secrets(spec)
    retry.until_done(lambda: require_inputs(site))
    fingerprint = retry.until_done(lambda: fingerprint_of(space, site, metrics))
    with retry.skipping_outages():
        check_launcher(space, site)

    database = storage or retry.until_done(lambda: connect(spec))
    if store := retry.until_done(lambda: Store.find(spec, database)):
        state = store.study.state
        lease.refuse_if_taken(spec, state.lease)
        refuse_to_mix(space, store.study, fingerprint, objective)
        has_moved = _as_launched(spec, state).cluster.model_dump() != spec.cluster.model_dump()
        if has_moved and store.study.outcomes[Outcome.RUNNING]:
            problem = "hold or ssh has changed under running jobs. Undo that, or `nemo-tune stop`."
            raise spec.error(("cluster",), problem)
        if state.metrics != metrics or not state.fingerprint:
            # It has no result, and Optuna cannot change a study's directions.
            retry.until_done(store.delete)
            store = None
        elif changes(state.fingerprint, fingerprint):
            store.study.set_description(None)
            store.study.allow_retry(record.number for record in store.study.records)
    store = store or retry.until_done(lambda: Store.create(spec, database, metrics))
    study, circumstances = store.study, circumstances_of(spec)
    study.allow_retry(reruns.mended(study, circumstances))
    study.begin_run(nemo_tune.__version__, _without_secrets(spec), fingerprint, circumstances)
    study.set_lease(lease.own_lease())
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


def _as_launched(spec: Spec, state: StudyState) -> Spec:
    """Use the executor and SSH settings that the jobs were launched with, perhaps by `--set`."""
    stored = state.spec.get("cluster") or spec.cluster.model_dump()
    way = {key: stored[key] for key in ("executor", "hold")}
    way["ssh"] = stored["ssh"] and Ssh.model_construct(**stored["ssh"])
    return spec.model_copy(update={"cluster": spec.cluster.model_copy(update=way)})


def _without_secrets(spec: Spec) -> dict[str, Any]:
    dumped = spec.model_dump(mode="json", exclude={"storage"})
    dumped["cluster"]["env"] = spec.cluster.public_env
    return dumped
