"""Open a study, run it to its end, and leave nothing behind on any way out."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from optuna.pruners import BasePruner
from optuna.samplers import BaseSampler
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
from nemo_tune.run.callbacks import Callback, Callbacks
from nemo_tune.run.describing import Redescribed
from nemo_tune.run.fingerprint import changes, fingerprint_of, refuse_to_mix, retry_key
from nemo_tune.run.heartbeat import Heartbeat
from nemo_tune.run.interrupt import Interrupt, Stopped
from nemo_tune.run.lock import Taken, driver_file, locked, refuse_if_taken
from nemo_tune.run.loop import Loop
from nemo_tune.run.objective import CustomObjective, Result, scored
from nemo_tune.run.preparation import require_inputs
from nemo_tune.run.progress import Progress
from nemo_tune.run.retry import Retry
from nemo_tune.run.trials import Trials
from nemo_tune.search import Experience
from nemo_tune.search.experience import gather, learned_lines
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.storage import Store, StoredStudy
from nemo_tune.storage.database import BrokenDatabase, connect
from nemo_tune.storage.lease import own_lease
from nemo_tune.storage.reading import find_study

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
    sampler: BaseSampler | None = None,
    pruner: BasePruner | None = None,
    callbacks: Sequence[Callback] = (),
    storage: BaseStorage | None = None,
    on_start: Callable[[], object] | None = None,
    on_update: Callable[[StoredStudy], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> StoredStudy:
    """Run the study, or go on with it. `on_start` is called once all the checks have passed."""
    custom = CustomObjective(objective, values, early_stop) if objective else None
    earlier = None if storage else Retry().until_done(partial(find_study, spec))
    has_finished = earlier is not None and earlier.has_finished(spec)
    if earlier and earlier.is_edited(framework_of(spec).code_digest()):
        has_finished = False
    spec = earlier.resumed(spec) if earlier else spec
    space = build_space(spec, constraints)
    spec = space.spec  # whose metric may follow from the space
    if not framework_of(spec).needs_probe:
        space.require_candidates()
    site, stop_file = Site(spec), driver_file(spec, "stop")
    retry = Retry(Interrupt(stop_file))
    metrics = [CUSTOM.name] * values if custom else list(spec.objective.metric)
    retry.until_done(partial(require_inputs, site))
    fingerprint = retry.until_done(partial(fingerprint_of, space, site, metrics))
    if earlier and has_finished:
        refuse_to_mix(space, earlier, fingerprint, custom)
        logger.info("The study has finished. For more trials, change its space or its search.")
        return earlier
    with locked(spec):
        for stale in (stop_file, driver_file(spec, "progress")):
            stale.unlink(missing_ok=True)
        with retry.skipping_outages():
            check_launcher(space, site)
        database = storage or retry.until_done(partial(connect, spec))
        store = _open(space, database, retry, fingerprint, custom)
        study = store.study
        score = partial(scored, spec=spec, objective=custom)
        trials = Trials(space, site, store, retry, score=score, on_update=on_update)
        with driving(store, trials) as heartbeat:
            if on_start:
                on_start()
            trials.preparation.run()
            foresee = custom.foresee(spec.objective.steps[1] + 1) if custom else None
            queues_jobs = trials.monitor.launcher.queues_jobs
            study.set_own_sampler(type(sampler).__name__ if sampler else "")
            listeners = Callbacks(callbacks, spec, store)  # a stop outlasts a new description
            while True:
                if study.state.description:
                    space = build_space(spec, constraints, study.state.description)
                    space.require_candidates()
                if not trials.describing.space:
                    _introduce(space)
                trials.adopt(space)
                scheduler = Scheduler(space, study, queues_jobs, foresee, sampler=sampler)
                loop = Loop(space, store, scheduler, trials, heartbeat, listeners, pruner)
                with suppress(Redescribed):
                    loop.run(on_progress)
                    break
            study.allow_retry(reruns.setup_failures(study))
    if retry.interrupt.by_ctrl_c:
        raise Interrupted(store.study)
    return store.study


@contextmanager
def driving(store: Store, trials: Trials) -> Iterator[Heartbeat]:
    """A fault of our own leaves the jobs running, for the next driver to adopt."""
    study, monitor, retry = store.study, trials.monitor, trials.monitor.retry
    heartbeat = Heartbeat(store, monitor)
    monitor.each_poll = heartbeat.beat
    is_ours, leaves_jobs = True, False

    def cancel_jobs(ending: str) -> None:
        study.end_run(ending)
        ended = monitor.cancel_all(ending)
        study.count_preparation_jobs(sum(bool(w.job_id) for w in ended if not w.job.candidate))
        trials.finish(ended)

    try:
        with retry.interrupt.hearing_ctrl_c():
            try:
                yield heartbeat
                retry.try_for(_WAY_OUT_S, monitor.launcher.close)  # before any long wait
                retry.until_done(store.flush)
            except Stopped:
                cancel_jobs(STOPPED)
            except Taken:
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


def _introduce(space: Space) -> None:
    for note in study_notes(space):
        logger.warning(note)
    constant = {knob: values[0] for knob, values in space.choices.items() if len(values) == 1}
    if 0 < len(constant) < len(space.choices):
        logger.info(f"Unless a trial says otherwise: {Settings(constant)}")


def _open(
    space: Space,
    database: BaseStorage,
    retry: Retry,
    fingerprint: dict[str, Any],
    objective: CustomObjective | None,
) -> Store:
    """Refuse a study that cannot go on, and only then write to its storage."""
    spec, metrics = space.spec, fingerprint["objective.metric"]
    enqueued = []
    store = retry.until_done(partial(Store.find, spec, database))
    if store:
        state = store.study.state
        refuse_if_taken(spec, state.lease)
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
    study, key = store.study, retry_key(spec)
    code = framework_of(spec).code_digest()
    if study.is_edited(code) and study.attempts:
        logger.warning("The job's code has been edited, so the earlier results are set aside.")
    study.take_code(code)
    study.allow_retry(reruns.mended_failures(study, key))
    # What its sources have learned since is no reason to open a study that has ended.
    keeps_experience = study.has_ended(spec) and study.state.ending != STOPPED
    study.begin_run(nemo_tune.__version__, space, fingerprint, key)
    study.set_lease(own_lease())
    experience = Experience.of(study.state.experience) if keeps_experience else gather(spec, study)
    study.set_experience(experience.plain())
    for line in learned_lines(experience):
        logger.info(line)
    retry.until_done(store.flush)
    return store


def check_launcher(space: Space, site: Site) -> str | None:
    """Ask whether the study's largest job would be taken."""
    largest = max(space.valid, key=lambda candidate: candidate.nodes, default=None)
    limit_s = space.spec.cluster.time or DEFAULT_TIME_LIMIT_S
    job = Job("check", "check", largest, time_limit_s=limit_s)
    return launcher_for(site, space, "check").check(job)


def _route(cluster: Mapping[str, Any]) -> list[Any]:
    """How the driver reaches its jobs."""
    return [cluster.get(key) for key in ("executor", "hold", "ssh")]
