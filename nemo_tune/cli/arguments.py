"""The commands and their flags."""

import argparse
from pathlib import Path

from nemo_tune import __version__

FORMATS = ("recipe", "overrides", "script", "diff", "csv", "json", "trajectory")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="nemo-tune",
        description="Find the fastest parallelism and precision for LLM training on Slurm.",
        epilog="Start with: init, check, plan, optimize, report. "
        "Exit status: 0 done, 1 no result or slower, 2 bad input, 130 interrupted.",
    )
    top.add_argument("--version", action="version", version=f"nemo-tune {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(
        name: str, module: str, does: str, study: bool = True, several: bool = False
    ) -> argparse.ArgumentParser:
        # No abbreviations: a flag added later would break those who used one.
        new = commands.add_parser(name, help=does, description=does, allow_abbrev=False)
        new.set_defaults(module=module)
        if several:
            new.add_argument("studies", nargs="+", type=Path, metavar="STUDY", help="study files")
        elif study:
            new.add_argument("study", type=Path, metavar="STUDY", help="the study file")
        if study:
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
        "recipe",
        nargs="?",
        metavar="MODEL",
        help="a recipe (default: llama3_8b), a config.json, its folder, or a name on the hub",
    )
    init.add_argument("--framework", metavar="F", type=str.lower, help="nemo or bridge")
    init.add_argument("--gpu", metavar="G", help="such as h100 (default: what Slurm has)")
    init.add_argument("--nodes", metavar="N", type=int, help="default: the fewest that should fit")
    init.add_argument(
        "--from-cloudai", nargs="+", type=Path, metavar="FILE", help="convert CloudAI's TOML files"
    )
    init.add_argument(
        "--from-script",
        nargs="+",
        metavar=("FILE", "ARG"),
        help="tune your Megatron-LM sbatch script; quote all its words if one starts with -",
    )
    init.add_argument("--log", type=Path, help="a log of that script, so that plan needs no job")
    init.add_argument(
        "--output",
        type=Path,
        default=Path("study.yaml"),
        metavar="STUDY",
        help="default: study.yaml",
    )

    check = command("check", "starting", "try the study's set-up, at no cost")
    flag(check, "--job", "also try the image, mounts and GPUs, and train a cut-down model")

    plan = command("plan", "planning", "list the valid candidates with estimates; launches nothing")
    flag(plan, "--json", "print every candidate as JSON")

    optimize = command(
        "optimize", "running", "run the studies in order, or go on with them", several=True
    )
    flag(optimize, "--dry-run", "write the scripts, and neither submit nor store a trial")
    flag(optimize, "--detach", "run in the background, so that the terminal can close")

    status = command("status", "watching", "show the jobs, the best so far and what was spent")
    flag(status, "--json", "print the summary as JSON")

    logs = command("logs", "watching", "print a trial's log")
    logs.add_argument(
        "trial", nargs="?", type=int, metavar="TRIAL", help="default: the last launched"
    )
    logs.add_argument("-f", "--follow", action="store_true", help="go on until the trial ends")

    command("stop", "running", "end the study's driver and cancel its jobs")
    command("report", "reporting", "write report.html in the study's output folder")

    export = command("export", "reporting", "print the winner, or all the trials")
    export.add_argument("--format", choices=FORMATS, required=True, type=str.lower)

    compare = command("compare", "comparing", "each study's winner against the first", several=True)
    retest = command("retest", "comparing", "measure the winner again, and say if it got slower")
    for each in (compare, retest):
        flag(each, "--json", "print JSON")
        each.add_argument("--html", type=Path, metavar="FILE", help="also write a page")
        each.add_argument(
            "--tolerance",
            type=float,
            default=0.03,
            metavar="SHARE",
            help="the change in speed that still counts as the same; default: 0.03",
        )

    verify = command("verify", "verifying", "run the export beside the workload's own settings")
    verify.add_argument("--steps", type=int, metavar="N", help="default: 300")
    flag(verify, "--json", "print JSON")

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
