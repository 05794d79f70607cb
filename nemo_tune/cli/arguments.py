"""The commands and their flags."""

import argparse
from pathlib import Path

from nemo_tune import __version__

FORMATS = ("recipe", "overrides", "csv", "json", "trajectory")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="nemo-tune",
        description="Find the fastest parallelism and precision settings for NeMo on Slurm.",
        epilog="Start with: init, check, plan, optimize, report. "
        "Exit status: 0 done, 1 no result, 2 bad input, 130 interrupted.",
    )
    top.add_argument("--version", action="version", version=f"nemo-tune {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, does: str, study: bool = True) -> argparse.ArgumentParser:
        # No abbreviations: a flag added later would break those who used one.
        new = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        new.set_defaults(module=module)
        if study:
            new.add_argument("study", type=Path, metavar="STUDY", help="the study file")
            new.add_argument(
                "--set",
                action="append",
                default=[],
                metavar="KEY=VALUE",
                help="override a key, as in search.seed=3; may be repeated",
            )
        return new

    def flag(to: argparse.ArgumentParser, name: str, does: str) -> None:
        to.add_argument(name, action="store_true", help=does)

    init = command("init", "starting", "write a study file", study=False)
    init.add_argument(
        "recipe", nargs="?", metavar="RECIPE", help="a NeMo recipe (default: llama3_8b)"
    )
    init.add_argument(
        "--from-cloudai", nargs="+", type=Path, metavar="FILE", help="convert CloudAI's TOML files"
    )
    init.add_argument(
        "--from-script", type=Path, metavar="FILE", help="convert a Megatron-LM sbatch script"
    )
    init.add_argument(
        "--output",
        type=Path,
        default=Path("study.yaml"),
        metavar="STUDY",
        help="default: study.yaml",
    )

    check = command("check", "starting", "try the study's set-up, at no cost")
    flag(check, "--job", "also run one short job, to try the image, mounts and GPUs")

    plan = command("plan", "planning", "list the valid candidates with estimates; launches nothing")
    flag(plan, "--json", "print every candidate as JSON")

    optimize = command("optimize", "running", "run the study, or go on with it")
    flag(optimize, "--dry-run", "write the scripts, and neither submit nor store a trial")
    flag(optimize, "--detach", "run in the background, so that the terminal can close")

    command("status", "watching", "show the jobs, the best so far and what was spent")

    logs = command("logs", "watching", "print a trial's log")
    logs.add_argument(
        "trial", nargs="?", type=int, metavar="TRIAL", help="default: the last launched"
    )
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the trial ends")

    command("stop", "running", "end the study's driver and cancel its jobs")
    command("report", "reporting", "write report.html in the study's output folder")

    export = command("export", "reporting", "print the winner, or all the trials")
    export.add_argument("--format", choices=FORMATS, required=True, type=str.lower)

    dashboard = command("dashboard", "reporting", "serve optuna-dashboard on 127.0.0.1")
    dashboard.add_argument("--port", type=int, default=8080, help="default: 8080")

    train = command("train", "training", "launch the winner as a real run")
    profile = command("profile", "training", "run the winner under Nsight Systems")
    for each in (train, profile):
        each.add_argument("--trial", type=int, help="this trial's settings instead")
        flag(each, "--dry-run", "write the scripts, and submit nothing")
    profile.add_argument("--steps", default="10-12", help="default: 10-12")
    profile.add_argument(
        "--ranks", type=int, nargs="+", default=[0], metavar="RANK", help="default: 0"
    )

    measure = command("measure", "measuring", "the mean step time in a training log", study=False)
    measure.add_argument("log", type=Path, metavar="LOG")
    measure.add_argument("--steps", default="80-100", help="default: 80-100")
    flag(measure, "--json", "print JSON")
    return top
