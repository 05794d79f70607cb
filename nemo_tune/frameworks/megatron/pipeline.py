"""Split the layers over the pipeline in a way that fits, where the study leaves it open."""

from typing import Any

from nemo_tune.frameworks.megatron.families import family_of
from nemo_tune.space.pipeline_layout import balanced_layout, chunks_of, layout_misfit
from nemo_tune.space.scenario import Scenario, Shape
from nemo_tune.space.settings import Settings
from nemo_tune.space.stages import STAGE_KNOBS, Stages, fitting_stages, misfit


def settle_pipeline(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, shape: Shape
) -> None:
    pp, defaults = values.get("pp", 1), scenario.defaults
    if chosen.get("pipeline_layout") and "vp" not in chosen:
        values["vp"] = max(1, len(chunks_of(chosen["pipeline_layout"])) // pp)
    vp = values.get("vp", 1)
    recipes_pipeline = pp == defaults.get("pp") and vp == defaults.get("vp")
    if _keeps_layout(values, chosen, scenario, shape, recipes_pipeline):
        values.update(zip(STAGE_KNOBS, Stages.of(chosen), strict=True))
        return
    fixed = tuple(
        (place, values[knob])
        for place, knob in enumerate(STAGE_KNOBS)
        if knob in chosen or (pp > 1 and knob in scenario.overridden)
    )
    fixed += tuple(  # those that the release lacks stay off
        (place, Stages()[place])
        for place, knob in enumerate(STAGE_KNOBS)
        if knob in scenario.release.lacks and knob not in chosen
    )
    preferred = Stages.of(defaults) if recipes_pipeline else Stages()
    stages = fitting_stages(shape.layers, pp, vp, preferred, fixed)
    values.update(zip(STAGE_KNOBS, stages, strict=True))
    # The stage knobs come first, since more releases have them.
    needs_layout = pp > 1 and stages == Stages() and misfit(shape.layers, pp, vp, stages)
    if needs_layout and _may_choose_layout(chosen, scenario):
        values["pipeline_layout"] = balanced_layout(shape.layers, pp * vp, shape.mtp_layers)


def _keeps_layout(
    values: dict[str, Any], chosen: Settings, scenario: Scenario, shape: Shape, is_recipes: bool
) -> bool:
    """Whether the study's or the recipe's layout stands. One that does not is cleared."""
    layout = values.get("pipeline_layout")
    if not layout:
        return False
    if "pipeline_layout" in chosen or "pipeline_layout" in scenario.overridden:
        return True
    pp, vp = values.get("pp", 1), values.get("vp", 1)
    # The study may have changed the model's depth.
    if is_recipes and not layout_misfit(layout, pp, vp, shape.layers, shape.mtp_layers):
        return True
    values["pipeline_layout"] = None
    return False


def _may_choose_layout(chosen: Settings, scenario: Scenario) -> bool:
    return (
        scenario.release.has("pipeline_layout", True)
        and family_of(scenario).is_gpt
        and "pipeline_layout" not in chosen
        and "pipeline_layout" not in scenario.overridden
    )
