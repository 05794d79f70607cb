"""Jobs that run once before the trials: describe the recipe, import weights, prepare data."""

import json
import logging
from collections.abc import Callable
from pathlib import PurePosixPath
from shlex import quote
from typing import Any

from nemo_tune.driver.meaning import content_stamp, digest
from nemo_tune.driver.monitor import Monitor, Watch
from nemo_tune.driver.result import failure_of, fault_of
from nemo_tune.launch import Job, Site
from nemo_tune.space.catalogue import needs_probe
from nemo_tune.spec.document import KeyPath
from nemo_tune.storage import Facts

logger = logging.getLogger(__name__)

_JOBS = {"checkpoint": "import_checkpoint", "data": "prepare_data"}


def require_inputs(site: Site) -> None:
    """Refuse a path that the study names and the cluster lacks."""
    spec = site.spec
    workload, cluster = spec.workload, spec.cluster
    named: list[tuple[str | None, KeyPath]] = [
        (workload.tokenizer, ("workload", "tokenizer")),
        (workload.checkpoint, ("workload", "checkpoint")),
        (workload.data.source, ("workload", "data", "source")),
        *(
            (p + end, ("workload", "data", "files"))
            for p in workload.data.files
            for end in (".bin", ".idx")
        ),
        (cluster.image, ("cluster", "image")),
    ]
    paths = {path: key for path, key in named if path and path.startswith("/")}
    if missing := site.missing(list(paths)):
        raise spec.error(paths[missing[0]], f"{missing[0]} does not exist. Check the path.")


def prepared_folders(site: Site) -> dict[str, str]:
    """Each is named after all that its contents depend on, so studies can share them."""
    workload, folders = site.spec.workload, {}

    def identity(name_or_path: str | None) -> str | None:
        is_path = name_or_path and name_or_path.startswith("/")
        return content_stamp(site, name_or_path) if name_or_path and is_path else name_or_path

    if workload.checkpoint:
        key = digest([identity(workload.checkpoint), workload.recipe])
        name = PurePosixPath(workload.checkpoint).name
        folders["checkpoint"] = f"{site.caches['NEMO_HOME']}/models/nemo-tune/{name}-{key}"
    if workload.data.source:
        tokenizer = workload.checkpoint if workload.tokenizer == "null" else workload.tokenizer
        shaping = workload.model_dump(include={"recipe", "task", "seq_length", "overrides"})
        packing = [identity(tokenizer), shaping] if workload.data.packed else None
        key = digest([identity(workload.data.source), packing])
        folders["data"] = f"{site.caches['NEMO_DATASETS_CACHE']}/nemo-tune/{key}"
    if workload.data.files:
        folders["index"] = workload.data.index_folder or f"{site.root}/index"
    return folders


def is_whole(site: Site, folder: str) -> bool:
    """A job writes whole.json last, with the size of each file."""
    try:
        sizes = json.loads(site.host.read(f"{folder}/whole.json"))
    except ValueError:
        return False
    script = "\n".join(f"wc -c <{quote(f'{folder}/{name}')}" for name in sizes)
    return bool(sizes) and site.host.run(script)[1].split() == [
        str(size) for size in sizes.values()
    ]


class Preparation:
    def __init__(self, site: Site, monitor: Monitor, facts: Facts) -> None:
        self._site, self._monitor, self._facts = site, monitor, facts

    def run(self) -> None:
        site, facts, patiently = self._site, self._facts, self._monitor.patience.until_done
        if needs_probe(site.spec) and not facts.description:
            watch = self._run("describe", {}, lambda watch: "result" in watch.log.notes)
            facts.description = watch.log.notes["result"]
        facts.prepared = patiently(lambda: prepared_folders(site))
        for kind, action in _JOBS.items():
            if folder := facts.prepared.get(kind):

                def is_done(_: object = None, folder: str = folder) -> bool:
                    return patiently(lambda: is_whole(site, folder))

                if not is_done():
                    self._run(action, {"output": folder, "prepared": facts.prepared}, is_done)

    def pending_job(self) -> Job:
        """The name under which a preparation job runs, if one does."""
        spec, facts = self._site.spec, self._facts
        label = f"{facts.preparation_jobs}-{facts.uid}"
        return Job(spec.job_name(f"prepare-{label}"), f"preparation/{label}", action="describe")

    def _run(self, action: str, details: dict[str, Any], is_done: Callable[[Watch], bool]) -> Watch:
        spec, facts, words = self._site.spec, self._facts, action.replace("_", " ")
        for _ in range(spec.cluster.max_retries + 1):
            pending = self.pending_job()
            logger.info(f"Preparation: {words}.")
            self._monitor.on_wait()  # store the count that names the job, for the next driver
            job = Job(pending.name, pending.folder, None, action, details)
            watch = self._monitor.run(job, adopt=True)
            facts.preparation_jobs += 1
            facts.overhead_gpu_hours += watch.gpu_hours
            if is_done(watch):
                return watch
            if fault_of(watch, watch.log.fault).cause.blame != "cluster":
                break
        raise failure_of(f"The job to {words}", watch, spec)
