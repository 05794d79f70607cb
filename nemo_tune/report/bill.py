"""The long run's bill: the days, GPU-hours and cost of `workload.tokens` at a measured speed."""

from collections.abc import Sequence
from dataclasses import replace

from nemo_tune.estimate import LongRun, long_run
from nemo_tune.report import about
from nemo_tune.report.figures import STEPS_ALONE, amount, counted, short_count
from nemo_tune.report.starts import measured_starts
from nemo_tune.spec import Spec
from nemo_tune.storage import Standing, StoredStudy


def priced(study: StoredStudy, spec: Spec) -> StoredStudy:
    """With the tokens and the price that the study file has now. They change no result."""
    stored = study.state.spec
    if not stored:
        return study
    sections = {
        "workload": stored["workload"] | {"tokens": spec.workload.tokens},
        "cluster": stored["cluster"] | {"price_per_gpu_hour": spec.cluster.price_per_gpu_hour},
    }
    return replace(study, state=replace(study.state, spec=stored | sections))


def long_run_of(study: StoredStudy, standing: Standing) -> LongRun | None:
    """None without `workload.tokens`, the sequence length or the global batch."""
    tokens, rate = _tokens(study), standing.mean("tokens_per_second_per_gpu")
    if not (tokens and rate):
        return None
    return long_run(tokens, rate, standing.gpus, _price(study))


def columns(study: StoredStudy, standings: Sequence[Standing]) -> dict[str, list[str]]:
    """For a table with a row for each standing. Empty where there is no long run."""
    runs = [long_run_of(study, standing) for standing in standings]
    fields = {"days": "days", "GPU-hours": "gpu_hours", "cost": "cost"}
    values = {title: [run and getattr(run, f) for run in runs] for title, f in fields.items()}
    return {
        title: [amount(value) if value else "-" for value in column]
        for title, column in values.items()
        if any(column)
    }


def basis(study: StoredStudy) -> str:
    how = "replayed" if about.is_replay(study) else "measured"
    return f"The long run is estimated from the {how} step time. {STEPS_ALONE}"


def sentences(study: StoredStudy, winner: Standing) -> list[str]:
    """The winner's long run, and what it saves beside what the study cost."""
    tokens, run = _tokens(study), long_run_of(study, winner)
    if not tokens:
        return []
    if not run:
        return ["The long run's days need workload.seq_length and workload.global_batch_size."]
    lines = [
        f"Long run: {short_count(tokens)} tokens take {amount(run.days)} days on "
        f"{counted(winner.gpus, 'GPU')}: {_gpu_hours(study, run.gpu_hours)}."
    ]
    for name, start in measured_starts(study).items():
        other = long_run_of(study, start)
        if other and other != run:
            days, gpu_hours = other.days - run.days, other.gpu_hours - run.gpu_hours
            lines.append(
                f"Against {name} it {_saves(days)} {amount(abs(days))} days, and "
                f"{_saves(gpu_hours)} {_gpu_hours(study, abs(gpu_hours))}."
            )
    return [*lines, f"The study took {_gpu_hours(study, study.gpu_hours)}.", basis(study)]


def _saves(difference: float) -> str:
    return "saves" if difference >= 0 else "adds"


def _gpu_hours(study: StoredStudy, gpu_hours: float) -> str:
    said, price = f"{amount(gpu_hours)} GPU-hours", _price(study)
    return f"{said} (cost {amount(gpu_hours * price)})" if price else said


def _tokens(study: StoredStudy) -> int | None:
    return about.section(study, "workload").get("tokens")


def _price(study: StoredStudy) -> float | None:
    return about.section(study, "cluster").get("price_per_gpu_hour")
