"""The recipe's description rides on a run's first trial.

That trial was chosen by a stand-in: the catalogue, or what the image said before. It counts only
if the image's own description gives the same job.
"""

import json
from contextlib import suppress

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
        self._is_due = Action.DESCRIBE in site.framework.actions and not space.spec.cluster.table
        self.space: Space | None = None  # where the image has told of another than was assumed

    def assume(self, space: Space) -> None:
        self._assumed, self.space = space, None

    def hear(self, watch: Watch) -> None:
        """Take the description that this job has left, if none has been heard yet."""
        if not (self._is_due and "environment" in watch.log.notes):
            return
        told = None
        with suppress(ValueError):  # it is not there yet, or not whole
            told = json.loads(
                self._site.host.read(f"{self._site.folder(watch.job)}/{DESCRIPTION_FILE}")
            )
        if not told:
            return
        self._is_due = False
        self._study.set_description(told)
        self._site.framework.remember(told)
        space = build_space(self._assumed.spec, description=told)
        if space.scenario != self._assumed.scenario:
            self.space = space

    def is_stale(self, record: Record) -> bool:
        if not self.space:
            return False
        assumed, true = (space.candidate(record.settings) for space in (self._assumed, self.space))
        variables = self._site.framework_variables
        if assumed != true or variables(assumed) != variables(true) or self.space.rejection(true):
            return True
        return bool(true.value("benchmark")) and self._assumed.holds(assumed) > self.space.holds(
            true
        )
