"""What to know before training with the winner."""

from collections.abc import Mapping
from typing import Any

from nemo_tune.frameworks import framework_class
from nemo_tune.frameworks.worker.job import Action
from nemo_tune.reports import about
from nemo_tune.reports.figures import STEP_TIME, amount, metrics_of
from nemo_tune.reports.sentences import sentence
from nemo_tune.reports.settings import settings_text
from nemo_tune.space.settings import spell
from nemo_tune.storage import Standing, StoredStudy
from nemo_tune.storage.safety import Change
from nemo_tune.verify.verdict import estimated_gpu_hours, verification_of

_CHANGED = {
    "numerics": "the numerics",
    "checkpoint": "the checkpoint's layout or format",
    "batch": "the batch",
}


def doubts(study: StoredStudy) -> list[str]:
    """Why the winner may be the wrong one."""
    return list(map(sentence, study.state.doubts))


def changes(study: StoredStudy, winner: Standing) -> list[Change]:
    """What it changes besides speed. A layout counts only where a run goes on from a checkpoint."""
    found = study.safety.changes(winner.resolved)
    if any(change.affects == "layout" for change in found) and resumes(study):
        return [c._replace(affects="checkpoint") if c.affects == "layout" else c for c in found]
    return [change for change in found if change.affects != "layout"]


def changes_data(study: StoredStudy, standing: Standing) -> list[dict[str, object]]:
    fields = ("knob", "from", "to", "affects")
    return [dict(zip(fields, change, strict=True)) for change in changes(study, standing)]


def cautions(study: StoredStudy, winner: Standing) -> list[str]:
    """Its changes in words, and its memory where little is left."""
    found, said = changes(study, winner), []
    for kind, changed in _CHANGED.items():
        listed = ", ".join(_text(change) for change in found if change.affects == kind)
        if listed:
            said.append(f"The winner changes {changed} ({listed}).{_sequel(study, kind)}")
    if paths := [knob for knob in winner.settings if "." in knob and not knob.startswith("env.")]:
        said.append(f"What {', '.join(paths)} changes besides speed is not known. Check it.")
    if _is_one_graph(winner.resolved) and not _is_one_graph(study.safety.own):
        said.append("The winner makes each step one CUDA graph, which cannot check for NaN.")
    if study.safety.risk(winner).is_full:
        router = ", with room for an unbalanced router" if winner.mean("router_room_gb") else ""
        said.append(
            f"The winner needs {study.safety.needed_gb(winner):.1f} GB of each GPU{router}, "
            "which leaves under 3%. No candidate with room was as safe and within 3% of its speed."
        )
    return said


def proof(study: StoredStudy, winner: Standing) -> str:
    """What `verify` said of the export or, if the winner changes something, its cost."""
    if found := verification_of(study):
        return f"`nemo-tune verify` said {found.verdict}: {found.reason}"
    if not changes(study, winner):
        return ""
    cost = f"{amount(estimated_gpu_hours(study, winner))} {about.cost_unit(study)}"
    offer = f"`nemo-tune verify` trains the export beside your own job, for about {cost}."
    if _can_verify(study):
        return offer
    return f"{offer} It needs real jobs of a recipe or of Megatron-LM."


def awaits_proof(study: StoredStudy, winner: Standing) -> bool:
    return bool(changes(study, winner)) and _can_verify(study) and not verification_of(study)


def _can_verify(study: StoredStudy) -> bool:
    framework = framework_class(about.section(study, "workload"))
    return Action.VERIFY in framework.actions and not about.is_replay(study)


def resume_step(study: StoredStudy) -> str | None:
    """What a run that is under way must do before it goes on with the winner."""
    if not study.winner or about.is_replay(study):
        return None
    changed = [change.knob for change in study.safety.differences(study.winner.resolved)]
    scenario = about.scenario(study)
    return scenario.resume_step(scenario, changed) if scenario.resume_step else None


def best_with_own_numerics(study: StoredStudy) -> Standing | None:
    return next(iter(study.winner_first(_keeping_numerics(study, study.standings))), None)


def resumes(study: StoredStudy) -> bool:
    starts_from = about.section(study, "train").get("start_from")
    return bool(starts_from) or about.scenario(study).options.loads_optimizer


def _is_one_graph(settings: Mapping[str, Any]) -> bool:
    return bool(settings.get("cuda_graphs")) and settings.get("cuda_graph_scope") == "step"


def _text(change: Change) -> str:
    return f"{change.knob} {spell(change.before)} to {spell(change.after)}"


def _sequel(study: StoredStudy, kind: str) -> str:
    if kind == "batch":
        return " Check the learning rate and the number of steps."
    return f" {_alternative(study)}" if kind == "numerics" else ""


def _alternative(study: StoredStudy) -> str:
    figure, best = metrics_of(study)[0], best_with_own_numerics(study)
    if figure is STEP_TIME:  # a screen may have done better
        keeping = _keeping_numerics(study, study.screened)
        rivals = [best, *keeping] if best else keeping
        best = min(rivals, key=lambda standing: standing.step_time_s, default=None)
    if not best:
        return "No trial that keeps them has a result: see search.best_for_each."
    verb = "is" if best.is_measured else "was stopped early:"
    return (
        f"The best that keeps them {verb} trial {best.number}, with {figure.label} "
        f"{figure.text_of(best)}: {settings_text(best.settings)}"
    )


def _keeping_numerics(study: StoredStudy, standings: list[Standing]) -> list[Standing]:
    changes_in = study.safety.changes
    return [s for s in standings if all(c.affects != "numerics" for c in changes_in(s.resolved))]
