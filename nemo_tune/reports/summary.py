"""The summary that a terminal shows when a study ends, and the same as plain data."""

import dataclasses
from typing import Any

from rich.console import Console

from nemo_tune.reports import about, bill, outcome
from nemo_tune.reports.breakdown import breakdowns_of, holding_back
from nemo_tune.reports.cautions import (
    best_with_own_numerics,
    cautions,
    changes_data,
    doubts,
    proof,
    resume_step,
    resumes,
)
from nemo_tune.reports.failures import failures_of
from nemo_tune.reports.figures import counted, tflops_of
from nemo_tune.reports.leaders import (
    groups_in_order,
    leaders,
    scaling_efficiency,
    tables_of,
    why_none,
)
from nemo_tune.reports.printer import Printer
from nemo_tune.reports.settings import settings_text
from nemo_tune.reports.starts import measured_starts, speed_ups
from nemo_tune.storage import Standing, StoredStudy
from nemo_tune.verify.verdict import verification_of

_MEANS = ("spread_s", "tokens_per_second_per_gpu", "mfu", "peak_memory_gb")
_DERIVED = ("step_time_s", "approximate", "tflops_per_gpu", "long_run")
_NO_RESULT = dict.fromkeys(
    ("trial", "role", "settings", "values", "gpus", "runs", *_MEANS, *_DERIVED)
)


def print_summary(study: StoredStudy, console: Console) -> None:
    out = Printer(console)
    out.line()
    out.prose(f"Study {study.name}", "bold")
    out.prose(study.state.ending, rest="")
    out.prose(about.provenance(study), "yellow", rest="")
    for table in tables_of(study):
        out.table(table)
    if study.winner and (long_run := bill.table(study, study.winner)):
        out.table(long_run)
    _print_failures(study, out)

    out.line()
    counts = ", ".join(f"{n} {name}" for name, n in outcome.outcome_counts(study).items())
    out.prose(f"Trials: {counts or 'none'}")
    out.prose(f"Space: {outcome.space_size(study)}")
    out.prose(f"Spent: {outcome.spent(study)}")
    for remark in outcome.remarks(study):
        out.prose(f"Note: {remark}")

    out.line()  # the decision comes last, where it stays in view
    if winner := study.winner:
        _print_decision(study, winner, out)
    else:
        out.prose(f"No winner. {outcome.no_winner(study)}", "bold red")
    for doubt in doubts(study):
        out.prose(f"In doubt: {doubt}", "bold red")


def summary_data(study: StoredStudy) -> dict[str, Any]:
    winner, has_groups = study.winner, about.section(study, "search").get("best_for_each")
    verification = verification_of(study)

    def data(standing: Standing | None) -> dict[str, Any] | None:
        return _standing_data(study, standing) if standing else None

    return {
        "name": study.name,
        "ending": study.state.ending,
        "timings": about.timings(study),
        "metrics": study.state.metrics,
        "winner": data(winner),
        "best_with_own_numerics": data(best_with_own_numerics(study)),
        "best_for_each": [
            {"for": dict(group), "scaling_efficiency": scaling_efficiency(study, group)}
            | (data(standing) or _NO_RESULT | {"reason": why_none(study, group)})
            for group, standing in (groups_in_order(study) if has_groups else ())
        ],
        "leaders": list(map(data, leaders(study))),
        "starts": list(map(data, measured_starts(study).values())),
        "changes": changes_data(study, winner) if winner else [],
        "verified": verification and verification.verdict,
        "doubts": doubts(study),
        "cautions": cautions(study, winner) if winner else [],
        "notes": outcome.remarks(study),
        "outcomes": outcome.outcome_counts(study),
        "failures": [
            {"trials": [r.number for r in f.records], "cause": f.latest.cause, "line": f.line}
            | {"advice": f.advice, "log": f.latest.log}
            for f in failures_of(study)
        ],
        "gpu_hours": study.gpu_hours,
        "hours": study.state.hours,
    }


def _standing_data(study: StoredStudy, standing: Standing) -> dict[str, Any]:
    run = bill.long_run_of(study, standing)
    return {
        "trial": standing.number,
        "role": standing.records[0].role,
        "settings": dict(standing.settings),
        "values": standing.values,
        "gpus": standing.gpus,
        "runs": len(standing.records),
        **{name: standing.mean(name) for name in _MEANS},
        "step_time_s": standing.step_time_s,
        "approximate": not standing.is_measured,
        "tflops_per_gpu": tflops_of(study).value_of(standing),
        "long_run": run and dataclasses.asdict(run),
    }


def _print_decision(study: StoredStudy, winner: Standing, out: Printer) -> None:
    settings = settings_text(winner.settings)
    out.line(f"Winner: {settings} (trial {winner.number})", "bold green")
    held_back = holding_back(study, breakdowns_of(study))
    for text in (*speed_ups(study, winner), held_back, bill.lacking(study, winner)):
        out.prose(text, first="  ")
    for caution in cautions(study, winner):
        out.prose(caution, "yellow", first="  ")
    if resumes(study):
        out.prose(resume_step(study) or "", "yellow", first="  ")
    out.prose(proof(study, winner), first="  ")


def _print_failures(study: StoredStudy, out: Printer) -> None:
    if failures := failures_of(study):
        out.line()
        out.line("Failures", "bold")
    for failure in failures:
        out.prose(f"{counted(len(failure.records), 'trial')}: {failure.summary}", "red", "  ")
        out.prose(failure.line, "dim", first="    ", rest="    ")
        if failure.latest.log:
            out.line(f"    Log: {failure.latest.log}")
        out.prose(failure.advice, first="    ", rest="    ")
