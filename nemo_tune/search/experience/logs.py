"""Read an old log that states its settings as one job."""

import sys
from pathlib import Path

from nemo_tune.frameworks.megatron_lm import candidate_in_log
from nemo_tune.measure import Log
from nemo_tune.outcomes import Outcome
from nemo_tune.search import Observation
from nemo_tune.search.experience import bridge_log
from nemo_tune.search.experience.studies import Unusable
from nemo_tune.spec.cluster import Cluster
from nemo_tune.spec.text import log_pieces

_GROWING_BATCH = ("rampup_batch_size", "step_batch_size_schedule")


def job_in_log(path: Path, cluster: Cluster) -> tuple[Observation, str]:
    """The job, and its framework. A log names no GPU, so it is taken to be of this cluster."""
    log, head = _read(path)
    try:
        arguments = log.arguments or bridge_log.arguments_in(head)
        if not arguments:
            raise ValueError("it does not state its settings, as Megatron-LM's and Bridge's do")
        if any(arguments.get(name, "None") != "None" for name in _GROWING_BATCH):
            raise ValueError("its batch grows during the run")
        candidate = candidate_in_log(arguments, cluster)
    except ValueError as error:
        raise Unusable(str(error)) from None
    framework = "megatron" if log.arguments else "bridge"
    if len(log.step_times) > 1:  # read as a screen is, whatever steps it covers
        times, peak_gb = log.step_times, log.peak_memory_gb
        return Observation(candidate, Outcome.STOPPED, None, None, times, peak_gb), framework
    if log.fault and log.fault.cause.outcome == Outcome.OOM:
        return Observation(candidate, Outcome.OOM), framework
    raise Unusable("it has no timed step after its first")


def _read(path: Path) -> tuple[Log, str]:
    log, head = Log((0, sys.maxsize)), ""
    try:
        for text in log_pieces(path):
            head = head or text
            log.feed(text.encode())
    except ValueError as error:
        raise Unusable(f"it {error}".rstrip(".")) from None
    log.close()
    return log, head
