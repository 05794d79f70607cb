"""The one table that ends a suite of studies."""

from collections.abc import Sequence
from dataclasses import dataclass

from nemo_tune.reports import about, bill, outcome
from nemo_tune.reports.cautions import doubts
from nemo_tune.reports.failures import failures_of
from nemo_tune.reports.figures import STEP_TIME, TOKENS_PER_GPU, Table, amount, tflops_of
from nemo_tune.reports.settings import settings_text
from nemo_tune.storage import StoredStudy


@dataclass(frozen=True)
class Turn:
    """How one study of a suite went."""

    name: str
    study: StoredStudy | None = None
    problem: str = "It was not run."  # why there is no study


def suite_table(turns: Sequence[Turn]) -> Table:
    rows = [_row(turn) for turn in turns]
    known = dict.fromkeys(heading for row in sorted(rows, key=len, reverse=True) for heading in row)
    headings = [*(heading for heading in known if heading != "winner"), "winner"]
    columns = {heading: [row.get(heading, "-") for row in rows] for heading in headings}
    studies = [turn.study for turn in turns if turn.study]
    notes = [f"Spent is in GPU-hours: {amount(sum(s.gpu_hours for s in studies))} in all."]
    notes += [bill.basis(study) for study in studies if "days" in columns]
    notes += filter(None, map(about.provenance, studies))
    notes += (f"In doubt, in {s.name}: {doubt}" for s in studies for doubt in doubts(s))
    won = sum(bool(study.winner) for study in studies)
    return Table.of(
        f"{won} of {len(turns)} studies have a winner", columns, [*dict.fromkeys(notes)]
    )


def _row(turn: Turn) -> dict[str, str]:
    study = turn.study
    if not study:
        return {"study": turn.name, "winner": f"None. {turn.problem}"}
    row = {"study": turn.name, "spent": amount(study.gpu_hours)}
    winner = study.winner
    if not winner:
        why = [f"The commonest failure: {failure.summary}." for failure in failures_of(study)[:1]]
        return row | {"winner": " ".join(["None.", outcome.no_winner(study), *why])}
    row["GPUs"] = f"{winner.gpus:,}"
    for figure in (STEP_TIME, TOKENS_PER_GPU, tflops_of(study)):
        if figure.value_of(winner):
            row[figure.label] = figure.text_of(winner)
    row |= {name: cells[0] for name, cells in bill.columns(study, [winner]).items()}
    return row | {"winner": settings_text(winner.settings)}
