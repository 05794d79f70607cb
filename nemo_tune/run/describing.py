"""The recipe's description rides on a run's first trial.

That trial was chosen by a stand-in: the catalogue, or what the image said before. It counts only
if the image's own description gives the same job.
"""

import json
from contextlib import suppress
from dataclasses import replace

from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.worker.job import DESCRIPTION_FILE, Action
from nemo_tune.launch import Site
from nemo_tune.run.monitor import Watch
from nemo_tune.space import Space
from nemo_tune.storage import Record, StoredStudy

STALE = "its settings rested on other values than the image's recipe has"


class Redescribed(Exception):
    """The space must be built again, from the study's new description."""


class Describing:
    def __init__(self, space: Space, site: Site, study: StoredStudy) -> None:
        self._assumed, self._site, self._study = space, site, study
        self.is_due = Action.DESCRIBE in site.framework.actions and not space.spec.cluster.table
        self.space: Space | None = None  # where the image has told of another than was assumed

    def assume(self, space: Space) -> None:
        self._assumed, self.space = space, None

    def hear(self, watch: Watch) -> None:
        """Take the description that this job has left, if none has been heard yet."""
        if not (self.is_due and "environment" in watch.log.notes):
            return
        told = None
        with suppress(ValueError):  # it is not there yet, or not whole
            told = json.loads(
                self._site.host.read(f"{self._site.folder(watch.job)}/{DESCRIPTION_FILE}")
            )
        if not told:
            return
        self.is_due = False
        self._study.set_description(told)
        self._site.framework.remember(told)
        space = build_space(self._assumed.spec, description=told)
        if space.scenario != self._assumed.scenario:
            self.space = space

    def corrected(self, record: Record) -> Record | None:
        """The trial as the image's description has it. None if that gives another job."""
        if not self.space:
            return record
        assumed, true = (space.candidate(record.settings) for space in (self._assumed, self.space))
        # An optional knob that the job was not given had the image's own value.
        knobs = {*assumed.resolved, *true.resolved}
        is_same = all(k in assumed.resolved and assumed.resolved[k] == true.value(k) for k in knobs)
        variables = self._site.framework_variables
        if not is_same or variables(assumed) != variables(true) or self.space.rejection(true):
            return None
        if true.value("benchmark") and self._assumed.holds(assumed) and not self.space.holds(true):
            return None
        return replace(record, resolved=true.resolved) if assumed != true else record
