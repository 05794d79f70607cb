"""A stored trial's job, to run again outside its study."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from nemo_tune.launch import Site
from nemo_tune.space import Space
from nemo_tune.space.candidate import Candidate, candidate_of
from nemo_tune.space.settings import Settings
from nemo_tune.storage import Record, StoredStudy
from nemo_tune.storage.study import spec_as_run


def as_measured(
    study: StoredStudy, record: Record, space: Space
) -> tuple[Candidate, dict[str, str]]:
    """Its candidate and variables: the record's, but for what the study file has changed since.

    Its settings are resolved under the stored file and under today's. A later release's defaults
    move both alike, so only the user's changes tell them apart.
    """
    site, now = Site(space.spec, connect=False), space.candidate(record.settings)
    if not record.is_launched:
        return now, site.framework_variables(now)
    old_site = Site(spec_as_run(study.state.spec), connect=False)
    then = candidate_of(record.settings, old_site.framework.scenario(study.state.description))
    resolved = _with_changes(record.resolved, then.resolved, now.resolved)
    candidate = replace(record, resolved=Settings(resolved)).candidate_in(space)
    old_variables, variables = old_site.framework_variables(then), site.framework_variables(now)
    return candidate, _with_changes(record.variables, old_variables, variables)


def _with_changes(
    stored: Mapping[str, Any], then: Mapping[str, Any], now: Mapping[str, Any]
) -> dict[str, Any]:
    kept = {name: value for name, value in stored.items() if name in now or name not in then}
    return kept | {name: value for name, value in now.items() if (name, value) not in then.items()}
