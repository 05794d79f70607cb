"""`plan`"""

import json
from argparse import Namespace
from collections.abc import Callable
from typing import Any

from rich.console import Console
from rich.table import Table

from nemo_tune.cli import DONE
from nemo_tune.cli.terminal import new_console, plain
from nemo_tune.frameworks import framework_of
from nemo_tune.launch import study_notes
from nemo_tune.policy.price import Price, grid_gpu_hours
from nemo_tune.reports.figures import STEPS_ALONE, amount, counted, short_count
from nemo_tune.space import Space
from nemo_tune.space.settings import Settings, spell
from nemo_tune.spec import read
from nemo_tune.tasks.plan import (
    Planned,
    known_space,
    learned_notes,
    one_of_each_kind,
    ranked_candidates,
    stand_in_notes,
    study_price,
)

_ROWS = 12
_SHORT = {"micro_batch_size": "mbs", "global_batch_size": "gbs", "sequence_parallel": "sp"}
# A figure's name: its heading, and how it is written.
_COLUMNS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "step_time_s": ("step s", "{:.3g}".format),
    "step_time_interval_s": ("90% in", lambda ends: f"{ends[0]:.3g}-{ends[1]:.3g}"),
    "memory_gb": ("memory GB", "{:.1f}".format),
    "fits": ("fits", str),
    "tokens_per_second_per_gpu": ("tokens/s/GPU", amount),
    "tflops_per_gpu": ("TFLOP/s/GPU", amount),
    "days": ("days", amount),
    "cost": ("cost", amount),
}


def plan(arguments: Namespace) -> int:
    space = known_space(read(arguments.study, arguments.set))
    ranked = ranked_candidates(space)
    price = study_price(space, ranked)
    if arguments.json:
        valid = [{"settings": p.settings(), **p.figures()} for p in ranked]
        print(json.dumps(_price_fields(price) | {"valid": valid, "rejected": space.rejected}))
    space.require_candidates()
    if not arguments.json:
        console = new_console()
        if price and not space.spec.cluster.is_cpu:
            console.print(plain(_price_tag(price, space, ranked)), end="\n\n")
        _print_candidates(console, space, ranked)
        for line in _remarks(space, ranked):
            console.print(plain(line))
    return DONE


def _price_fields(price: Price | None) -> dict[str, Any]:
    return {
        "study_gpu_hours": price and price.likely.gpu_hours,
        "study_gpu_hours_range": price and [price.low.gpu_hours, price.high.gpu_hours],
        "study_jobs": price and round(price.likely.jobs),
        "study_hours": price and price.likely.hours,
    }


def _price_tag(price: Price, space: Space, ranked: list[Planned]) -> str:
    likely, low, high = price.likely, price.low, price.high
    grid = grid_gpu_hours(space, {planned.candidate: planned.estimate for planned in ranked})
    return (
        f"The study should cost about {_about(likely.gpu_hours)} GPU-hours "
        f"({_about(low.gpu_hours)} to {_about(high.gpu_hours)}): "
        f"{counted(round(likely.jobs), 'job')}, and {_about(likely.hours)} hours "
        f"without the queue's waits. The whole grid would cost {_about(grid)}."
    )


def _print_candidates(console: Console, space: Space, ranked: list[Planned]) -> None:
    kinds = one_of_each_kind(ranked)
    is_thinned = len(ranked) > _ROWS and len(kinds) > 1
    shown = (kinds if is_thinned else ranked)[:_ROWS]
    rows = [(planned.settings(), _figures(planned)) for planned in shown]
    every = dict.fromkeys([*space.choices, *(knob for settings, _ in rows for knob in settings)])
    knobs = [knob for knob in every if len({settings.get(knob) for settings, _ in rows}) > 1]
    knobs = knobs or [*rows[0][0]]
    names = [name for name in _COLUMNS if any(name in figures for _, figures in rows)]
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    for title in [*(_SHORT.get(knob, knob) for knob in knobs), *(_COLUMNS[n][0] for n in names)]:
        table.add_column(title, justify="right", overflow="fold")
    for settings, figures in rows:
        table.add_row(
            *(plain(spell(settings[knob])) if knob in settings else "" for knob in knobs),
            *(_COLUMNS[name][1](figures[name]) if name in figures else "" for name in names),
        )
    console.print(table, soft_wrap=False)
    if shared := Settings({k: value for k, value in rows[0][0].items() if k not in knobs}):
        console.print(plain(f"In every row: {shared}"))
    if more := len(ranked) - len(shown):
        rule = "Each row is the best of its kind of layout. " * is_thinned
        console.print(f"{rule}There are {more:,} more, which --json lists.")


def _figures(planned: Planned) -> dict[str, Any]:
    """Those that are known, with `fits` as a word."""
    figures = planned.figures()
    if guess := planned.estimate:
        figures["fits"] = "border" if guess.is_on_border else "yes" if guess.fits else "unlikely"
    return {name: value for name, value in figures.items() if value is not None}


def _remarks(space: Space, ranked: list[Planned]) -> list[str]:
    spec = space.spec
    unlikely = sum(not planned.estimate.fits for planned in ranked if planned.estimate)
    border = sum(planned.estimate.is_on_border for planned in ranked if planned.estimate)
    lines = [
        "",
        counted(len(ranked), "valid candidate")
        + f", {unlikely:,} unlikely to fit" * bool(unlikely)
        + f", {border:,} on the border of fitting" * bool(border)
        + f". {space.rejected.total():,} rejected.",
    ]
    first = {example.rule: example.message for example in reversed(space.examples)}
    for rule, count in space.rejected.most_common():
        example = f", such as: {first[rule]}" if rule in space.rule_names else ""
        lines.append(f"  {count:,} by {rule}{example}")
    if spec.cluster.is_cpu:
        lines.append("The figures are rough estimates for a CPU, and say nothing about GPUs.")
    elif ranked[0].estimate:
        lines.append("The figures are estimates.")
    elif framework_of(spec).needs_probe and not space.scenario.shape:
        lines.append(
            "The recipe's shape is not known yet. "
            "`optimize` asks a short job, and then applies every rule."
        )
    else:
        lines.append(
            "No estimates: they need workload.model, seq_length, global_batch_size and cluster.gpu."
        )
    return [
        *lines,
        *_long_run(space, ranked[0]),
        *_starts(space),
        *learned_notes(spec),
        *stand_in_notes(spec),
        *study_notes(space),
    ]


def _long_run(space: Space, best: Planned) -> list[str]:
    figures = best.figures()
    if not (days := figures.get("days")):
        return []
    gpus, tokens = best.candidate.gpus, short_count(space.spec.workload.tokens or 0)
    cost = f", and cost {amount(figures['cost'])}" if "cost" in figures else ""
    return [
        f"The long run, estimated for the first row: {tokens} tokens would take {amount(days)} "
        f"days on {counted(gpus, 'GPU')}, {amount(days * 24 * gpus)} GPU-hours{cost}. {STEPS_ALONE}"
    ]


def _starts(space: Space) -> list[str]:
    starts = [("search.start_with", candidate) for candidate in space.requested()]
    if recommended := space.recommended():
        starts.append(("NVIDIA's settings", recommended))
    return [f"Runs first, from {source}: {c.settings or 'the defaults'}" for source, c in starts]


def _about(figure: float) -> str:
    return f"{float(f'{figure:.2g}'):,.10g}"
