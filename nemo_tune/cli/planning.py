"""`plan`"""

import json
from argparse import Namespace

from rich.console import Console
from rich.table import Table

from nemo_tune.cli import DONE
from nemo_tune.cli.terminal import new_console, plain
from nemo_tune.frameworks import framework_of
from nemo_tune.launch import study_notes
from nemo_tune.report.figures import counted
from nemo_tune.search import expected_cost_gpu_hours
from nemo_tune.space import Space
from nemo_tune.space.settings import spell
from nemo_tune.spec import read
from nemo_tune.tasks.plan import Planned, known_space, ranked_candidates

_ROWS = 30
_SHORT = {"micro_batch_size": "mbs", "global_batch_size": "gbs", "sequence_parallel": "sp"}


def plan(arguments: Namespace) -> int:
    space = known_space(read(arguments.study, arguments.set))
    ranked = ranked_candidates(space)
    if arguments.json:
        valid = [{"settings": dict(p.candidate.settings), **p.figures()} for p in ranked]
        print(json.dumps({"valid": valid, "rejected": space.rejected}))
    space.require_candidates()
    if not arguments.json:
        console = new_console()
        _print_candidates(console, space, ranked)
        for line in _remarks(space, ranked):
            console.print(plain(line))
    return DONE


def _print_candidates(console: Console, space: Space, ranked: list[Planned]) -> None:
    knobs = [knob for knob, values in space.choices.items() if len(values) > 1] or [*space.choices]
    has_estimates = any(planned.estimate for planned in ranked)
    table = Table(box=None, pad_edge=False, collapse_padding=True)
    for title in [
        *(_SHORT.get(knob, knob) for knob in knobs),
        *["step s", "memory GB", "fits"] * has_estimates,
    ]:
        table.add_column(title, justify="right", overflow="fold")
    for planned in ranked[:_ROWS]:
        settings, guess = planned.candidate.settings, planned.estimate
        cells = [plain(spell(settings[knob])) if knob in settings else "" for knob in knobs]
        if guess:
            cells += [
                f"{guess.step_time_s:.3g}",
                f"{guess.memory_gb:.1f}",
                "yes" if guess.fits else "unlikely",
            ]
        table.add_row(*cells)
    console.print(table, soft_wrap=False)
    if len(ranked) > _ROWS:
        console.print(f"... and {len(ranked) - _ROWS:,} more. --json lists them all.")


def _remarks(space: Space, ranked: list[Planned]) -> list[str]:
    spec = space.spec
    unlikely = sum(not planned.estimate.fits for planned in ranked if planned.estimate)
    lines = [
        "",
        counted(len(ranked), "valid candidate")
        + f", {unlikely:,} unlikely to fit" * bool(unlikely)
        + f". {space.rejected.total():,} rejected.",
    ]
    first = {example.rule: example.message for example in reversed(space.examples)}
    for rule, count in space.rejected.most_common():
        example = f", such as: {first[rule]}" if rule in space.rule_names else ""
        lines.append(f"  {count:,} by {rule}{example}")
    if spec.cluster.is_cpu:
        lines.append("The figures are rough estimates for a CPU, and say nothing about GPUs.")
    elif cost := expected_cost_gpu_hours(spec, space.valid):
        lines.append(
            f"The figures are estimates. The study should cost about {_about(cost[0])} GPU-hours, "
            f"and the whole grid {_about(cost[1])}."
        )
    elif framework_of(spec).needs_probe and not space.scenario.shape:
        lines.append(
            "The recipe's shape is not known yet. "
            "`optimize` asks a short job, and then applies every rule."
        )
    else:
        lines.append(
            "No estimates: they need workload.model, seq_length, global_batch_size and cluster.gpu."
        )
    return lines + study_notes(space)


def _about(figure: float) -> str:
    return f"{float(f'{figure:.2g}'):,.10g}"
