"""End a study's driver and cancel its jobs, whatever has become of the study file."""

import time
from dataclasses import replace

from nemo_tune.errors import StudyError
from nemo_tune.frameworks import build_space
from nemo_tune.launch import Site
from nemo_tune.measure import CAUSES
from nemo_tune.metrics import CUSTOM
from nemo_tune.run.interrupt import Stopped
from nemo_tune.run.lock import driver_file, locked
from nemo_tune.run.objective import scored
from nemo_tune.run.preparation import pending_job
from nemo_tune.run.retry import Retry
from nemo_tune.run.study import driving
from nemo_tune.run.trials import Trials
from nemo_tune.spec import Spec
from nemo_tune.spec.reading import LOCATED_ONLY, restored
from nemo_tune.storage import Record, Store, StoredStudy, read_study
from nemo_tune.storage.database import connect
from nemo_tune.storage.lease import is_live

_DRIVER_PATIENCE_S = 150


def stop_study(spec: Spec) -> StoredStudy:
    """`spec` only says where the study is. Its jobs are reached as they were launched."""
    _stop_driver(spec)
    lacks_script = spec.workload.script and not spec.has_script
    # Else they cannot be masked.
    knows_secrets = spec.workload.command != LOCATED_ONLY and not lacks_script
    retry = Retry()
    with locked(spec, patience_s=10):
        store = retry.until_done(lambda: Store.find(spec, connect(spec)))
        assert store
        study, state = store.study, store.study.state
        if not state.spec:  # it was made, and never run
            return study
        spec = study.resumed(restored(state.spec, spec))
        space = build_space(spec, description=state.description)

        def score(record: Record) -> Record:
            record = scored(record, spec, None)
            return record if knows_secrets else _unquoted(record)

        trials = Trials(space, Site(spec), store, retry, score=score)
        with driving(store, trials):
            if not state.ending:  # its driver died
                trials.monitor.add(pending_job(spec, study))
            trials.adopt(space)
            if CUSTOM.name in state.metrics:
                trials.running.clear()  # only a driver that has the objective can score them
            if trials.monitor.watches:
                raise Stopped
    return study


def _unquoted(record: Record) -> Record:
    reason = CAUSES[record.cause].summary if record.cause else record.reason
    return replace(record, reason=reason, line="", log_tail="")


def _stop_driver(spec: Spec) -> None:
    stop_file, deadline = driver_file(spec, "stop"), time.monotonic() + _DRIVER_PATIENCE_S
    while holder := read_study(spec).state.lease:
        if not is_live(holder):
            break
        stop_file.touch()
        if time.monotonic() > deadline:
            raise StudyError(
                f"The driver has not stopped. End process {holder['pid']} on {holder['host']}."
            )
        time.sleep(0.5)
    stop_file.unlink(missing_ok=True)
