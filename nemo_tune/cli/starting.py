"""`init` and `check`"""

from argparse import Namespace

from nemo_tune.cli import BAD_INPUT, DONE
from nemo_tune.cli.terminal import new_console, plain, showing_events
from nemo_tune.errors import InputError
from nemo_tune.spec import read


def init(arguments: Namespace) -> int:
    from nemo_tune.starter.cloudai import convert_cloudai
    from nemo_tune.starter.script import write_script_study
    from nemo_tune.starter.template import write_study

    sources = (arguments.recipe, arguments.from_cloudai, arguments.from_script)
    if sum(map(bool, sources)) > 1:
        raise InputError(
            "Each names the whole workload. Give one of MODEL, --from-cloudai and --from-script."
        )
    if arguments.from_script and arguments.framework not in (None, "megatron"):
        raise InputError("--from-script reads a Megatron-LM script. Leave --framework out.")
    if arguments.log and not arguments.from_script:
        raise InputError("--log is a log of your script. Give --from-script too.")
    if arguments.from_cloudai and arguments.framework:
        raise InputError("CloudAI's files name the framework. Leave --framework out.")
    if (arguments.gpu or arguments.nodes is not None) and any(sources[1:]):
        raise InputError("Those files give the cluster. Leave --gpu and --nodes out.")
    if arguments.from_cloudai:
        lines = convert_cloudai(arguments.from_cloudai, arguments.output)
    elif arguments.from_script:
        lines = write_script_study(arguments.from_script, arguments.log, arguments.output)
    else:
        lines = write_study(
            arguments.recipe, arguments.output, arguments.framework, arguments.gpu, arguments.nodes
        )
    print(plain("\n".join(lines)))
    return DONE


def check(arguments: Namespace) -> int:
    from nemo_tune.tasks.check import checks

    console, status = new_console(), DONE
    with showing_events(console):
        for has_passed, found in checks(read(arguments.study, arguments.set), arguments.job):
            console.print(
                "ok  " if has_passed else "FAIL", style="green" if has_passed else "red", end=" "
            )
            console.print(plain(found))
            status = status if has_passed else BAD_INPUT
    return status
