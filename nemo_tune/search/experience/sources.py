"""`search.learn_from` → the experience that a study keeps."""

import glob
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from nemo_tune.digest import digest
from nemo_tune.errors import InputError
from nemo_tune.search import Experience, History
from nemo_tune.search.experience.logs import job_in_log
from nemo_tune.search.experience.studies import (
    MadeUp,
    Unusable,
    as_run,
    history_of,
    is_replay,
    stored_studies,
)
from nemo_tune.search.past import PastStudy, past_jobs
from nemo_tune.spec import Spec, read
from nemo_tune.storage import StoredStudy

_STUDY_FILE_SUFFIXES = (".yaml", ".yml", ".json")


def gather(spec: Spec, study: StoredStudy | None = None) -> Experience:
    """Each source as it is now. One that is gone counts as the stored study has kept it."""
    entries = {_shown(entry, spec.folder): entry for entry in spec.search.learn_from}
    kept = Experience.of(study.state.experience if study else None).sources
    sources: dict[str, PastStudy] = {}
    unused, settled = {}, set()
    for entry, pattern in entries.items():
        paths = [pattern] if os.path.exists(pattern) else sorted(glob.glob(pattern, recursive=True))
        if not paths and all(source.entry != entry for source in kept):
            unused[entry] = "there is no such file or folder"
        for path in paths:
            name = _shown(path, spec.folder)
            try:
                for source in _read(Path(path), name, entry, spec):
                    sources.setdefault(source.uid, source)
                settled.add(name)
            except Unusable as reason:
                if isinstance(reason, MadeUp) or all(source.name != name for source in kept):
                    unused[name] = str(reason)
    for source in kept:
        if source.entry in entries and source.name not in {*settled, *unused}:
            sources.setdefault(source.uid, source)
    return Experience(tuple(sources.values()), unused)


def studies_beside(folder: Path) -> list[str]:
    """The output folders in `folder`/runs that a new study there can learn from."""
    usable = []
    for database in sorted(folder.glob("runs/*/study.db")):
        with suppress(Unusable):
            for study in stored_studies(f"sqlite:///{database.absolute()}"):
                if is_replay(study):
                    raise MadeUp
                source_of(study, "", "")
            usable.append(database.parent.relative_to(folder).as_posix())
    return usable


def source_of(study: StoredStudy, name: str, entry: str) -> PastStudy:
    spec, scenario = as_run(study)
    history = history_of(study, scenario)
    return _source(history, spec.workload.framework, study.state.uid, name, entry)


def _read(path: Path, name: str, entry: str, spec: Spec) -> Iterator[PastStudy]:
    """A study never learns from itself, though a glob may match it."""
    if path.is_dir():
        url, wanted = _stored_for(path, spec)
    elif path.suffix == ".db":
        url, wanted = f"sqlite:///{path}", None
    elif path.suffix.lower() in _STUDY_FILE_SUFFIXES:
        try:
            earlier = read(path)
        except InputError as error:
            raise Unusable(f"it is no study file ({str(error).splitlines()[0]})") from None
        url, wanted = earlier.storage_url, earlier.name
    else:
        job, framework = job_in_log(path, spec.cluster)
        yield _source([job], framework, digest(sorted(job.step_times.items()) or name), name, entry)
        return
    is_ours = url == spec.storage_url
    try:
        found = stored_studies(url, wanted)
    except Unusable:
        if is_ours and wanted in (None, spec.name):  # this study is about to begin
            return
        raise
    for study in found:
        if not (is_ours and study.name == spec.name):
            if is_replay(study) and not spec.cluster.table:
                raise MadeUp
            yield source_of(study, name, entry)


def _stored_for(folder: Path, spec: Spec) -> tuple[str, str | None]:
    """An output folder's database, and its study's name if the database is a shared one."""
    if (database := folder / "study.db").exists():
        return f"sqlite:///{database}", None
    if folder == spec.output_folder:
        return spec.storage_url, spec.name
    if spec.storage and (folder / "trials").is_dir():
        return spec.storage_url, folder.name
    raise Unusable("it holds no study.db; name a study's file, or logs as FOLDER/*.log")


def _source(history: History, framework: str, uid: str, name: str, entry: str) -> PastStudy:
    if not history:
        raise Unusable("it has no job that trained or ran out of memory")
    gpu, jobs = history[0].candidate.scenario.gpu, past_jobs(history)
    if not (gpu and jobs):
        raise Unusable(
            "its jobs have no estimates to correct, which need the model's shape, "
            "the sequence length, the global batch and cluster.gpu"
        )
    return PastStudy(uid, name, entry, framework, gpu.name, gpu.memory_gb, jobs)


def _shown(path: str, folder: Path) -> str:
    """From the study's folder if it is near, so that both may move together."""
    relative = os.path.relpath(path, folder)
    return relative if len(relative) <= len(path) else path
