"""A stored study's jobs, as the search learns from them."""

from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import framework_of
from nemo_tune.outcomes import Blame, Outcome
from nemo_tune.search import Observation
from nemo_tune.space.candidate import candidate_of
from nemo_tune.space.scenario import Scenario
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy, read_only_studies
from nemo_tune.storage.study import spec_as_run


class Unusable(Exception):
    """A source teaches nothing. The message is the reason, as a clause."""


class MadeUp(Unusable):
    """A replay's table may be made up, or of any cluster."""

    def __init__(self) -> None:
        super().__init__("it is a replay, which teaches only replays")


def is_replay(study: StoredStudy) -> bool:
    return bool(study.state.spec.get("cluster", {}).get("table"))


def stored_studies(url: str, name: str | None = None) -> list[StoredStudy]:
    try:
        return read_only_studies(url, name)
    except StudyError as reason:
        raise Unusable(str(reason)) from None


def as_run(study: StoredStudy) -> tuple[Spec, Scenario]:
    """The workload and the machines of a study's jobs, from what it stored."""
    if not study.state.spec:
        raise Unusable("it has not run yet")
    try:
        spec = spec_as_run(study.state.spec)
        return spec, framework_of(spec).scenario(study.state.description)
    except InputError as error:
        raise Unusable(f"its workload cannot be understood here ({error})") from None


def history_of(study: StoredStudy, scenario: Scenario) -> list[Observation]:
    """The jobs that ended by their own settings' doing."""
    return [
        Observation.of(record, candidate_of(record.resolved, scenario))
        for record in study.counted
        if record.outcome in (Outcome.OK, Outcome.STOPPED, Outcome.OOM, Outcome.FAILED)
        if record.blame in (None, Blame.SETTINGS)
    ]
