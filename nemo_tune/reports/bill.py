"""The long run's bill: the days, GPU-hours and cost of `workload.tokens` at a measured speed."""

from collections.abc import Sequence
from dataclasses import replace

from nemo_tune.estimate import LongRun, long_run
from nemo_tune.reports import about
from nemo_tune.reports.figures import STEPS_ALONE, Table, amount, short_count
from nemo_tune.reports.stalls import steady
from nemo_tune.reports.starts import measured_starts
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
    tokens, rate = _tokens(study), steady(study, standing).mean("tokens_per_second_per_gpu")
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


def table(study: StoredStudy, winner: Standing) -> Table | None:
    """The winner's long run beside each start's. None where there is no long run."""
    tokens, run = _tokens(study), long_run_of(study, winner)
    if not (tokens and run):
        return None
    starts = measured_starts(study).items()
    rows = {"the winner": winner} | {n: s for n, s in starts if s.resolved != winner.resolved}
    standings = list(rows.values())
    shown = {"GPUs": [f"{standing.gpus:,}" for standing in standings]} | columns(study, standings)
    if len(rows) > 1:
        others = [long_run_of(study, standing) for standing in standings[1:]]
        saved = [amount(other.days - run.days) if other else "-" for other in others]
        shown["days saved"] = ["-", *saved]
    names = [name + " (from a screen)" * (not s.is_measured) for name, s in rows.items()]
    notes = [f"The study took {_gpu_hours(study, study.gpu_hours)}.", basis(study)]
    return Table.of(f"Long run: {short_count(tokens)} tokens", shown | {"with": names}, notes)


def lacking(study: StoredStudy, winner: Standing) -> str:
    """Why `workload.tokens` gives no long run, or nothing."""
    if _tokens(study) and not long_run_of(study, winner):
        return "The long run's days need workload.seq_length and workload.global_batch_size."
    return ""


def _gpu_hours(study: StoredStudy, gpu_hours: float) -> str:
    said, price = f"{amount(gpu_hours)} GPU-hours", _price(study)
    return f"{said} (cost {amount(gpu_hours * price)})" if price else said


def _tokens(study: StoredStudy) -> int | None:
    return about.section(study, "workload").get("tokens")


def _price(study: StoredStudy) -> float | None:
    return about.section(study, "cluster").get("price_per_gpu_hour")
