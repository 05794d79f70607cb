"""End a study's driver and cancel its jobs, whatever has become of the study file."""

import time

from nemo_tune.errors import StudyError
from nemo_tune.frameworks import build_space
from nemo_tune.launch import Site, launcher_for
from nemo_tune.metrics import CUSTOM
from nemo_tune.run import lease
from nemo_tune.run.heartbeat import Heartbeat
from nemo_tune.run.interrupt import Stopped
from nemo_tune.run.monitor import Monitor
from nemo_tune.run.preparation import pending_job
from nemo_tune.run.retry import Retry
from nemo_tune.run.study import driving
from nemo_tune.run.trials import Trials
from nemo_tune.spec import Spec
from nemo_tune.spec.reading import LOCATED_ONLY, restored
from nemo_tune.storage import Store, StoredStudy, read_study
from nemo_tune.storage.database import connect

_DRIVER_PATIENCE_S = 150


def stop_study(spec: Spec) -> StoredStudy:
    """`spec` only says where the study is. Its jobs are reached as they were launched."""
    _stop_driver(spec)
    knows_secrets = spec.workload.command != LOCATED_ONLY  # else they cannot be masked
    retry = Retry()
    with lease.locked(spec, patience_s=10):
        store = retry.until_done(lambda: Store.find(spec, connect(spec)))
        assert store
        study, state = store.study, store.study.state
        if not state.spec:  # it was made, and never run
            return study
        site = Site(spec := study.as_begun(restored(state.spec, spec)))
        space = build_space(spec, description=state.description)
        monitor = Monitor(spec, launcher_for(site, space, state.uid), retry)
        trials = Trials(store, monitor, quotes_logs=knows_secrets)
        with driving(store, monitor, trials, Heartbeat(store, monitor)):
            if not state.ending:  # its driver died
                monitor.add(pending_job(spec, study))
            trials.adopt(space)
            if CUSTOM.name in state.metrics:
                trials.running.clear()  # only a driver that has the objective can score them
            if monitor.watches:
                raise Stopped
    return study


def _stop_driver(spec: Spec) -> None:
    stop_file, deadline = lease.driver_file(spec, "stop"), time.monotonic() + _DRIVER_PATIENCE_S
    while lease.is_live(holder := read_study(spec).state.lease):
        stop_file.touch()
        if holder and time.monotonic() > deadline:
            raise StudyError(
                f"The driver has not stopped. End process {holder['pid']} on {holder['host']}."
            )
        time.sleep(0.5)
    stop_file.unlink(missing_ok=True)
