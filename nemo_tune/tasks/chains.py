"""The speed of the chains that `train` launched."""

from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from shlex import quote

from nemo_tune.launch import LOG, Site
from nemo_tune.launch.host import Host
from nemo_tune.measure.long_run import NEW_JOB
from nemo_tune.reports.long_runs import Pace, pace_of
from nemo_tune.spec import Spec
from nemo_tune.storage import StoredStudy


def chain_paces(spec: Spec, study: StoredStudy) -> list[Pace]:
    """Each seed's jobs as one log, against the trial whose settings they run."""
    if not any(spec.output_folder.glob("train/trial-*/seeds.json")):
        return []
    site, paces = Site(spec), []
    for standing in study.standings + study.screened:
        records = (record for record in study.records if record.resolved == standing.resolved)
        for folder in (f"train/trial-{record.number}" for record in records):
            if not (spec.output_folder / folder).exists():
                continue
            for seed, logs in _logs_by_seed(site, folder).items():
                name = f"The run of {PurePosixPath(folder).name} with {seed}".replace("-", " ")
                paces.append(pace_of(name, _pieces(site.host, logs), study, standing))
    return list(filter(None, paces))


def _logs_by_seed(site: Site, folder: str) -> dict[str, list[str]]:
    """The oldest first. They are on the cluster, as no driver copies a chain's logs."""
    root = f"{site.root}/{folder}"
    listed = site.host.run(f"cd {quote(root)} && ls -dtr launch-*/seed-*/job-*/{LOG}")[1]
    logs: dict[str, list[str]] = {}
    for path in listed.splitlines():
        logs.setdefault(path.split("/")[1], []).append(f"{root}/{path}")
    return logs


def _pieces(host: Host, logs: Sequence[str]) -> Iterator[bytes]:
    for log in logs:
        offset = 0
        while piece := host.read(log, offset):
            offset += len(piece)
            yield piece
        yield NEW_JOB
