"""What `verify` found, in words and as the page's panel."""

from nemo_tune.reports.charts import BLUE, GREEN, GREY, Chart, Panel, axes
from nemo_tune.reports.figures import number, printable
from nemo_tune.storage import StoredStudy
from nemo_tune.verify.curves import SPAN
from nemo_tune.verify.verdict import Run, Verdict, Verification, verification_of

_COLOURS = {"workload": GREY, "export": GREEN, "resumed": BLUE}


def verdict_lines(found: Verification) -> list[str]:
    lines = [f"{found.verdict}: {found.reason}"]
    if found.loss_gap is not None:
        lines.append(
            f"Over {found.steps} steps, the widest gap between means of {SPAN} losses is "
            f"{abs(found.loss_gap):.2%}. The limit is {found.loss_gap_limit:.0%}."
        )
    for name in ("workload", "export"):
        lines.append(f"The {name}: {_figures(found.runs[name], found.steps)}.")
    if found.speed_up:
        lines.append(f"The export is {found.speed_up:.2f}× as fast.")
    return list(map(printable, lines))


def terminal_lines(found: Verification) -> list[str]:
    lines = verdict_lines(found)
    if found.verdict == Verdict.SAFE:
        lines += ["Not proved:", *(f"  {sentence}" for sentence in found.unproved)]
    else:
        lines.append(f"Log: {list(found.runs.values())[-1].log}")
    if found.checkpoint:
        lines.append(f"Its checkpoint, which you may delete: {found.checkpoint}")
    return lines


def verification_panels(study: StoredStudy) -> list[Panel]:
    found = verification_of(study)
    if not found:
        return []
    curves = [
        {"name": name, "x": run.steps, "y": run.losses, "line": {"color": _COLOURS[name]}}
        | {"mode": "lines"}
        for name, run in found.runs.items()
    ]
    caption = " ".join([*verdict_lines(found), *found.unproved])
    chart = Chart("", curves, axes("step", "training loss") | {"showlegend": True})
    return [Panel(f"The export, verified: {found.verdict}", caption, [chart], is_wide=True)]


def _figures(run: Run, last_step: int) -> str:
    """The workload trains on past the export's last step, where the two losses are compared."""
    pairs = zip(run.steps, run.losses, strict=True)
    step, loss = max((pair for pair in pairs if pair[0] <= last_step), default=(0, None))
    figures = {
        "{} s a step": run.step_time_s,
        "peak memory {} GB": run.peak_memory_gb,
        f"loss {{}} at step {step}": loss,
        "validation loss {}": run.validation_loss,
    }
    known = [words.format(number(value)) for words, value in figures.items() if value]
    return ", ".join(known) or "no step"
