"""`train` and `profile`"""

from argparse import Namespace

from nemo_tune.cli import DONE
from nemo_tune.cli.measuring import steps_flag
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.spec import read
from nemo_tune.tasks.profile import profile as run_profile
from nemo_tune.tasks.train import train as run_training


def train(arguments: Namespace) -> int:
    with showing_events(new_console()):
        lines = run_training(
            read(arguments.study, arguments.set), arguments.trial, arguments.dry_run
        )
    print(plain("\n".join(lines)))
    return DONE


def profile(arguments: Namespace) -> int:
    spec, steps = read(arguments.study, arguments.set), steps_flag(arguments.steps)
    with showing_events(new_console()):
        folder = run_profile(spec, arguments.trial, steps, arguments.ranks, arguments.dry_run)
    print(plain(f"The {'scripts' if arguments.dry_run else 'profiles'} are in {folder}"))
    return DONE
