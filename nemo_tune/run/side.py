"""Jobs beside a study, such as a retest's. They are no trials of its, and are not stored.

While they run, a ticket in the study's folder names them. The next command of that kind finds the
ticket of one that was killed. If it asks for the same work it takes the ticket's uid, so that its
jobs have the same names and are adopted. If not, it cancels them.
"""

import json
import logging
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from nemo_tune.digest import digest
from nemo_tune.launch import Job, Site
from nemo_tune.launch.host import Host
from nemo_tune.run.fingerprint import retry_key
from nemo_tune.run.trials import Trials
from nemo_tune.space import Space
from nemo_tune.storage import Ledger, StoredStudy, StudyState
from nemo_tune.storage.lease import RENEW_S, is_live, own_lease

logger = logging.getLogger(__name__)


@contextmanager
def side_trials(
    space: Space, site: Site, folder: str, work: object = None, known: StudyState | None = None
) -> Iterator[Trials]:
    """Their jobs are cancelled on any way out.

    `folder` holds the jobs of this kind. `work` is whatever decides them besides the study file.
    `known` is what they may take over from a study, such as the recipe's description.
    """
    spec = space.spec
    key = digest([spec.public_dump(), retry_key(spec), str(work)])
    orphans = _orphans(spec.output_folder / "pending", f"{spec.slug}.{folder}")
    same = next((ticket for ticket in orphans.values() if ticket["key"] == key), None)
    state = replace(known or StudyState(), uid=secrets.token_hex(3))
    if same:
        logger.info("Adopting the jobs of the same command, which was killed.")
        state = StudyState.of(same["state"])
    trials = Trials(space, site, Ledger(StoredStudy(spec.name, state, [])), folder=folder)
    for file, ticket in orphans.items():
        if ticket is not same:
            for name, job_folder in ticket["jobs"].items():
                trials.monitor.add(Job(name, job_folder))
            trials.monitor.cancel_all("the command that launched it was killed")
            file.unlink(missing_ok=True)

    file = spec.output_folder / "pending" / f"{spec.slug}.{folder}.{state.uid}"
    trials.monitor.each_poll = _Ticket(file, key, trials).renew
    try:
        with trials.monitor:
            yield trials
    finally:
        trials.monitor.each_poll = lambda: None
        if not trials.monitor.watches:
            file.unlink(missing_ok=True)


def _orphans(folder: Path, kind: str) -> dict[Path, dict[str, Any]]:
    tickets = {}
    for file in folder.glob(f"{kind}.??????"):
        with suppress(OSError, ValueError):  # its command has just ended
            tickets[file] = json.loads(file.read_text())
    return {file: ticket for file, ticket in tickets.items() if not is_live(ticket["lease"])}


class _Ticket:
    def __init__(self, file: Path, key: str, trials: Trials) -> None:
        self._file, self._key, self._trials = file, key, trials
        self._written: object = None

    def renew(self) -> None:
        monitor, state = self._trials.monitor, self._trials.study.state
        jobs = {watch.job.name: watch.job.folder for watch in monitor.watches}
        news = (jobs, time.monotonic() // RENEW_S)
        if news != self._written:
            ticket = {"key": self._key, "lease": own_lease(), "jobs": jobs, "state": vars(state)}
            with monitor.retry.skipping_outages():
                Host().write(str(self._file.parent), {self._file.name: json.dumps(ticket).encode()})
                self._written = news
