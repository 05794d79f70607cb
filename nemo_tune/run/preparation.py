"""Jobs that run once before the trials: for the image, the recipe's description, weights, data."""

import json
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from shlex import quote
from typing import Any

from nemo_tune.frameworks.worker.job import Action
from nemo_tune.launch import LOG, Job, Site
from nemo_tune.launch.host import PIECE_BYTES
from nemo_tune.outcomes import Blame
from nemo_tune.run.monitor import Monitor, Watch
from nemo_tune.run.result import failure_of, fault_of
from nemo_tune.spec import Spec
from nemo_tune.spec.document import KeyPath
from nemo_tune.storage import StoredStudy

logger = logging.getLogger(__name__)

_IMPORT_LIMIT_S = 3600
_JOBS = {"checkpoint": Action.IMPORT_CHECKPOINT, "data": Action.PREPARE_DATA}


def require_secrets(spec: Spec) -> None:
    found = spec.cluster.secret_env()
    if unset := spec.cluster.env.keys() - spec.cluster.public_env.keys() - found.keys():
        problem = "names a variable that is not set. Export it first."
        raise spec.error(("cluster", "env", min(unset)), problem)
    if missing := [name for name in spec.cluster.secrets if name not in found]:
        raise spec.error(("cluster", "secrets"), f"{missing[0]} is not set. Export it first.")


def require_inputs(site: Site) -> None:
    """Refuse a secret that is not set, and a path that the study names and the cluster lacks."""
    spec = site.spec
    workload, cluster = spec.workload, spec.cluster
    require_secrets(spec)
    data_files = [prefix + end for prefix in workload.data.files for end in (".bin", ".idx")]
    named: list[tuple[str | None, KeyPath]] = [
        (workload.tokenizer, ("workload", "tokenizer")),
        (workload.checkpoint, ("workload", "checkpoint")),
        (workload.data.source, ("workload", "data", "source")),
        *((file, ("workload", "data", "files")) for file in data_files),
        (cluster.image, ("cluster", "image")),
    ]
    paths = {path: key for path, key in named if path and path.startswith("/")}
    if missing := site.missing(list(paths)):
        raise spec.error(paths[missing[0]], f"{missing[0]} does not exist. Check the path.")
    if workload.data.source in paths:
        _require_examples(site, workload.data.source)


def _require_examples(site: Site, file: str) -> None:
    status = site.host.run(f"[ -f {quote(file)} ] && [ -r {quote(file)} ]")[0]
    if status:  # a failed read would be taken for an outage, and waited out
        problem = f"{file} is no file that can be read. Give one file of JSON or JSON lines."
        raise site.spec.error(("workload", "data", "source"), problem)
    start = site.host.read(file)
    site.framework.check_data(start, is_whole=len(start) < PIECE_BYTES)


def is_whole(site: Site, folder: str) -> bool:
    """A job writes whole.json last, with the size of each file."""
    try:
        sizes = json.loads(site.host.read(f"{folder}/whole.json"))
    except ValueError:
        return False
    script = "\n".join(f"wc -c <{quote(f'{folder}/{name}')}" for name in sizes)
    found = site.host.run(script)[1].split() if sizes else None
    return found == [str(size) for size in sizes.values()]


def pending_job(spec: Spec, study: StoredStudy) -> Job:
    """The name under which a preparation job runs, if one does."""
    label = f"{study.state.preparation_jobs}-{study.state.uid}"
    return Job(spec.job_name(f"prepare-{label}"), f"preparation/{label}", action=Action.DESCRIBE)


class Preparation:
    def __init__(self, site: Site, monitor: Monitor, study: StoredStudy) -> None:
        self._site, self._monitor, self._study = site, monitor, study

    def run(self) -> None:
        site, study = self._site, self._study
        if self._monitor.launcher.is_simulated:
            return
        self.import_image()
        study.set_description(study.state.description or site.framework.recall())
        if site.framework.needs_probe and not study.state.description:
            watch = self._run(
                "describe",
                lambda watch: "result" in watch.log.notes,
                size=site.framework.probe_size,
            )
            study.set_description(watch.log.notes["result"])
            if Action.DESCRIBE in site.framework.actions:
                site.framework.remember(watch.log.notes["result"])
        study.set_prepared(self._monitor.retry.until_done(site.prepared_folders))
        for kind, action in _JOBS.items():
            if folder := study.state.prepared.get(kind):
                self._fill(folder, action)

    def import_image(self) -> None:
        needs_import = partial(self._monitor.retry.until_done, self._site.image.needs_import)

        def is_done(watch: Watch) -> bool:
            """With no enroot on the node, or no room for the file, jobs can still fetch it."""
            has_no_room = fault_of(watch, watch.log.fault).cause.name == "disk_full"
            return watch.status.exit_code == 0 or has_no_room or not needs_import()

        cluster = self._site.spec.cluster
        if needs_import():
            limit_s = min(cluster.time or _IMPORT_LIMIT_S, _IMPORT_LIMIT_S)
            watch = self._run("import the image", is_done, imports_image=True, time_limit_s=limit_s)
            if needs_import():
                log = self._site.spec.output_folder / watch.job.folder / LOG
                logger.warning(
                    f"Each job will fetch {cluster.image} again, as it was not imported: "
                    f"see {log}. To spare that, give a .sqsh file as cluster.image."
                )

    def _fill(self, folder: str, action: Action) -> None:
        def is_done(_: object = None) -> bool:
            return self._monitor.retry.until_done(lambda: is_whole(self._site, folder))

        if not is_done():
            self._run(action.value.replace("_", " "), is_done, action=action, output=folder)

    def _run(self, words: str, is_done: Callable[[Watch], bool], **fields: Any) -> Watch:
        """`words` say what the job does, and `fields` are the Job's."""
        spec, study = self._site.spec, self._study
        # A dead driver's job is seen to its end first. It may have had other work, so if this work
        # is still undone after it, that is no failure.
        find = partial(self._monitor.launcher.find, pending_job(spec, study))
        inherited = 1 if self._monitor.retry.until_done(find) else 0
        for attempt in range(-inherited, spec.cluster.max_retries + 1):
            logger.info(f"Preparation: {words}.")
            job = replace(pending_job(spec, study), prepared=study.state.prepared, **fields)
            watch = self._monitor.run(job, adopt=True)
            study.count_preparation_jobs()
            study.spend(gpu_hours=watch.gpu_hours)
            if is_done(watch):
                return watch
            if attempt >= 0 and fault_of(watch, watch.log.fault).cause.blame != Blame.CLUSTER:
                break
        raise failure_of(f"The job to {words}", watch, spec)
