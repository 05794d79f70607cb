"""Where the leaders' time and memory go, by the estimates that the study's jobs have corrected."""

from nemo_tune.reports import about
from nemo_tune.reports.leaders import leading_trials
from nemo_tune.search.experience import Corrected, corrected_trials
from nemo_tune.storage import StoredStudy

# The parts of a step beside the model's own kernels: each one's name, and what shrinks it.
_OVERHEADS = {
    "host": ("waiting for the host", "a larger micro batch, a lower tp or CUDA graphs"),
    "recompute": ("recomputation", "more memory to spare"),
    "tensor_traffic": ("tensor-parallel traffic", "a lower tp or tp_comm_overlap"),
    "context_traffic": ("context-parallel traffic", "a lower cp"),
    "expert_traffic": ("expert traffic", "an ep that stays within the fast links"),
    "pipeline_traffic": ("pipeline traffic", "a lower pp or vp"),
    "bubble": ("the pipeline's bubble", "a higher vp, a lower pp or a larger global batch"),
    "data_traffic": ("data-parallel traffic", "a larger global batch or fewer nodes"),
    "optimizer": ("the optimizer's step", "a larger global batch"),
}
_NEARLY_FULL = 0.9  # of the GPU's memory

Breakdowns = dict[int, Corrected]  # by trial, the winner first


def breakdowns_of(study: StoredStudy) -> Breakdowns:
    """Empty without a winner or estimates, and on CPU, which the estimates do not describe."""
    if not study.winner or about.is_cpu(study):
        return {}
    corrected, shown = corrected_trials(study), leading_trials(study)
    return {
        trial.number: corrected[trial.resolved] for trial in shown if trial.resolved in corrected
    }


def holding_back(study: StoredStudy, breakdowns: Breakdowns) -> str:
    """A sentence on what holds the winner back, or nothing."""
    if not study.winner or study.winner.number not in breakdowns:
        return ""
    winner = breakdowns[study.winner.number]
    shares = {name: part / winner.step_time_s for name, part in winner.time._asdict().items()}
    largest = max(_OVERHEADS, key=shares.__getitem__)
    name, remedy = _OVERHEADS[largest]
    kernels = shares["matmul"] + shares["attention"] + shares["memory_bound"]
    said = (
        f"By the estimates, the model's own kernels take {kernels:.0%} of the winner's step. What "
        f"holds it back most is {name}, at {shares[largest]:.0%}, which shrinks with {remedy}."
    )
    peak_gb = study.winner.mean("peak_memory_gb")
    gpu_gb = about.section(study, "cluster")["gpu"]["memory_gb"]
    fullness = (peak_gb or winner.memory_gb) / gpu_gb
    if fullness < _NEARLY_FULL:
        return said
    # An estimate gets no figure: it may exceed the GPU that the winner did fit.
    how_full = f"{fullness:.0%}" if peak_gb else "probably almost"
    return f"{said} Its memory is {how_full} full."
