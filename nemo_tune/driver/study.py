"""Open a study, run it to its end, and leave nothing behind on any way out."""

import logging
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from optuna.storages import BaseStorage

import nemo_tune
from nemo_tune.driver import faults, lease
from nemo_tune.driver.ledger import Ledger
from nemo_tune.driver.loop import Loop
from nemo_tune.driver.meaning import changes, circumstances_of, meaning_of, refuse_to_mix
from nemo_tune.driver.monitor import Monitor
from nemo_tune.driver.patience import Patience, Stopped
from nemo_tune.driver.preparation import Preparation, require_inputs
from nemo_tune.driver.progress import Progress
from nemo_tune.driver.result import Objective
from nemo_tune.driver.trials import Trials
from nemo_tune.errors import InputError, StudyError
from nemo_tune.launch import Job, Site, launcher_for
from nemo_tune.launch.batch_script import DEFAULT_TIME_LIMIT_S
from nemo_tune.space import Space
from nemo_tune.space.catalogue import needs_probe
from nemo_tune.space.settings import Settings
from nemo_tune.spec import Spec
from nemo_tune.spec.cluster import Ssh
from nemo_tune.storage import Facts, Store, StoredStudy, read_study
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
    objective: Objective | None = None,
    constraints: Sequence[Callable[[Settings], object]] = (),
    storage: BaseStorage | None = None,
    on_start: Callable[[], object] | None = None,
    on_update: Callable[[StoredStudy], object] | None = None,
    on_progress: Callable[[Progress], object] | None = None,
) -> StoredStudy:
    """Run the study, or go on with it. `on_start` is called once all the checks have passed."""
    space = Space(spec, constraints)
    if not needs_probe(spec):
        space.require_candidates()
    site = Site(spec)
    patience = Patience(stop_file := lease.driver_file(spec, "stop"))
    with lease.locked(spec):
        for stale in (stop_file, lease.driver_file(spec, "progress")):
            stale.unlink(missing_ok=True)
        store = _open(space, site, patience, objective, storage)
        facts = store.study.facts
        monitor = Monitor(spec, launcher_for(site, space, facts.uid), patience)
        trials, ledger = Trials(store, monitor, objective, on_update), Ledger(store, monitor)
        monitor.on_wait = ledger.save
        with _driving(store, monitor, trials, ledger):
            if on_start:
                on_start()
            if spec.cluster.executor != "replay":
                Preparation(site, monitor, facts).run()
            if facts.description:
                space = Space(spec, constraints, facts.description)
                space.require_candidates()
            for note in space.notes():
                logger.warning(note)
            trials.adopt(space)
            facts.ending = Loop(space, store, monitor, trials, ledger).run(on_progress)
            trials.finish(monitor.cancel_all(facts.ending))
            faults.forgive(store.study)
    if patience.interrupted:
        raise Interrupted(store.study)
    return store.study


def stop_study(spec: Spec) -> StoredStudy:
    """End the study's driver, if it has one, and cancel its jobs."""
    stop_file, deadline = lease.driver_file(spec, "stop"), time.monotonic() + _STOP_PATIENCE_S
    while lease.is_live(holder := read_study(spec).facts.lease):
        stop_file.touch()
        if holder and time.monotonic() > deadline:
            raise StudyError(
                f"The driver has not stopped. End process {holder['pid']} on {holder['host']}."
            )
        time.sleep(0.5)
    stop_file.unlink(missing_ok=True)
    patience = Patience()
    with lease.locked(spec, patience_s=10):
        store = patience.until_done(lambda: Store.find(spec, connect(spec)))
        assert store
        facts = store.study.facts
        site = Site(spec := _as_launched(spec, facts))
        space = Space(spec, description=facts.description)
        monitor = Monitor(spec, launcher_for(site, space, facts.uid), patience)
        trials = Trials(store, monitor)
        with _driving(store, monitor, trials, Ledger(store, monitor)):
            if not facts.ending:  # its driver died
                monitor.add(Preparation(site, monitor, facts).pending_job())
            trials.adopt(space)
            objective = (tuple(facts.metrics), tuple(facts.meaning["objective.steps"]))
            if objective != (spec.objective.metric, spec.objective.steps):
                trials.running.clear()  # only a driver with the stored objective can score them
            if monitor.watches:
                raise Stopped
    return store.study


@contextmanager
def _driving(store: Store, monitor: Monitor, trials: Trials, ledger: Ledger) -> Iterator[None]:
    """A fault of our own leaves the jobs running, for the next driver to adopt."""
    facts, patience = store.study.facts, monitor.patience
    is_ours, leaves_jobs = True, False

    def cancel_jobs(ending: str) -> None:
        facts.ending = ending
        ended = monitor.cancel_all(ending)
        facts.preparation_jobs += sum(bool(w.job_id) for w in ended if not w.job.candidate)
        trials.finish(ended)

    try:
        with patience.hearing_ctrl_c():
            try:
                yield
                patience.try_for(_WAY_OUT_S, monitor.launcher.close)  # before any long wait
                patience.until_done(store.flush)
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
                patience.try_for(_WAY_OUT_S, monitor.launcher.close)
            ledger.settle()
            facts.lease = None
            if not patience.try_for(_WAY_OUT_S, store.flush):
                logger.warning(
                    "The last results are not stored yet. The next run reads their logs."
                )


def _open(
    space: Space,
    site: Site,
    patience: Patience,
    objective: Objective | None,
    storage: BaseStorage | None,
) -> Store:
    """Make every check that can refuse the study, and only then write to its storage."""
    spec = space.spec
    metrics: list[str] = ["custom"] if objective else list(spec.objective.metric)
    require_secrets(spec)
    patience.until_done(lambda: require_inputs(site))
    meaning = patience.until_done(lambda: meaning_of(space, site, metrics))
    with patience.bearing():
        check_launcher(space, site)

    database = storage or patience.until_done(lambda: connect(spec))
    if store := patience.until_done(lambda: Store.find(spec, database)):
        facts = store.study.facts
        lease.refuse_if_taken(spec, facts.lease)
        refuse_to_mix(space, store.study, meaning, objective)
        has_moved = _as_launched(spec, facts).cluster.model_dump() != spec.cluster.model_dump()
        if has_moved and store.study.outcomes["running"]:
            problem = "hold or ssh has changed under running jobs. Undo that, or `nemo-tune stop`."
            raise spec.error(("cluster",), problem)
        if facts.metrics != metrics or not facts.meaning:
            # It has no result, and Optuna cannot change a study's directions.
            patience.until_done(store.delete)
            store = None
        elif changes(facts.meaning, meaning):
            facts.description, facts.forgiven = None, [r.number for r in store.study.records]
    store = store or patience.until_done(lambda: Store.create(spec, database, metrics))
    facts = store.study.facts
    faults.forgive_mended(store.study, circumstances_of(spec))
    facts.uid = facts.uid or secrets.token_hex(3)
    facts.nemo_tune_version, facts.spec = nemo_tune.__version__, _without_secrets(spec)
    facts.meaning, facts.lease, facts.ending = meaning, lease.own_lease(), ""
    patience.until_done(store.flush)
    return store


def check_launcher(space: Space, site: Site) -> None:
    """Ask whether the study's largest job would be taken."""
    largest = max(space.valid, key=lambda candidate: candidate.nodes, default=None)
    job = Job(
        "check", "check", largest, time_limit_s=space.spec.cluster.time or DEFAULT_TIME_LIMIT_S
    )
    launcher_for(site, space, "check").check(job)


def require_secrets(spec: Spec) -> None:
    found = spec.cluster.secret_env()
    if unset := spec.cluster.env.keys() - spec.cluster.public_env.keys() - found.keys():
        problem = "names a variable that is not set. Export it first."
        raise spec.error(("cluster", "env", min(unset)), problem)
    if missing := [name for name in spec.cluster.secrets if name not in found]:
        raise spec.error(("cluster", "secrets"), f"{missing[0]} is not set. Export it first.")


def _as_launched(spec: Spec, facts: Facts) -> Spec:
    """With the way to the jobs that the last driver took, whose `--set` may be forgotten."""
    stored = facts.spec.get("cluster") or spec.cluster.model_dump()
    way = {key: stored[key] for key in ("executor", "hold")}
    way["ssh"] = stored["ssh"] and Ssh.model_construct(**stored["ssh"])
    return spec.model_copy(update={"cluster": spec.cluster.model_copy(update=way)})


def _without_secrets(spec: Spec) -> dict[str, Any]:
    dumped = spec.model_dump(mode="json", exclude={"storage"})
    dumped["cluster"]["env"] = spec.cluster.public_env
    return dumped
