"""Each export is run by bash alone, and its program must get the winner's flags and no others."""

import difflib
import subprocess

import pytest

from nemo_tune.frameworks.megatron_lm.script_export import tuned_script
from tests.script.sites import HEADER

OTHERS = "--num-layers 4 --train-iters 1"
LAYOUT = "Et*2|t*2L"
STATED = {"--micro-batch-size": ["4"], "--tp": ["1"], "--sp": None, "--layout": [LAYOUT]}
WANTED = {
    "num-layers": "4",
    "train-iters": "1",
    "micro-batch-size": "4",
    "tp": "1",
    "layout": LAYOUT,
}
PROGRAM = "python3 pretrain_gpt.py"
# The script, the files that it uses, and how many of its lines may change.
SCRIPTS = {
    "variables": (
        f'TP=2 MBS=$((TP / 2))\n(( TP > 1 )) && SP="--sp"\n{PROGRAM} {OTHERS} \\\n'
        '  --tp "${TP:-1}" $SP \\\n  --micro-batch-size=$(( MBS * (3 - 2) )) --name tp$TP\n',
        {},
        3,
    ),
    "array": (
        f'A=(\n  "--tp" "2"\n  --sp\n  # --micro-batch-size 9\n  "--micro-batch-size=1"\n)\n'
        f'{PROGRAM} {OTHERS} "${{A[@]}}" --name tp2\n',
        {},
        2,
    ),
    "string read twice": (
        f'C="{PROGRAM} {OTHERS} \\\n  --sp \\\n  --tp 2 --micro-batch-size 1 --name tp2"\n'
        'srun bash -c "$C"\n',
        {},
        1,
    ),
    "string split once": (
        f'A="--tp 2 --sp --micro-batch-size 1"\n{PROGRAM} {OTHERS} $A --name tp2\n',
        {},
        1,
    ),
    "branches": (
        "case big in\n  small) A=(--tp 8 --sp --micro-batch-size 8);;\n"
        "  big) A=(--tp 2 --sp --micro-batch-size 1);;\nesac\n"
        f'{PROGRAM} {OTHERS} "${{A[@]}}" --name tp2\n',
        {},
        1,
    ),
    "flags in a list": (
        f"{PROGRAM} {OTHERS} $(cat flags.txt) --name tp2\n",
        {"flags.txt": "--tp 2\n--sp\n--micro-batch-size 1\n"},
        2,
    ),
    "flags in another file": (
        "srun bash bin/run.sh\n",
        {
            "bin/run.sh": f"cd $(dirname $0)/..\n{PROGRAM} {OTHERS} \\\n"
            " --tp 2 --sp --micro-batch-size 1 --name tp2"
        },
        2,
    ),
}


def exported(site, body, files, stated=STATED, variables=None, size=(1, 2)):
    site.put({"train.sbatch": HEADER + body, **files})
    text = tuned_script(site.write_study().script, stated, variables or {}, {}, size)
    site.put({"tuned.sbatch": text})
    subprocess.run(["bash", "tuned.sbatch"], cwd=site.folder, check=True)
    lines = difflib.ndiff((HEADER + body).splitlines(), text.splitlines())
    return site.calls()[0], [line[2:] for line in lines if line[0] == "+"]


@pytest.mark.parametrize("name", SCRIPTS)
def test_the_program_gets_the_winners_flags_in_the_fewest_lines(site, name):
    body, files, count = SCRIPTS[name]
    call, changed = exported(site, body, files)
    assert call["flags"] == WANTED | {"name": "tp2"}
    assert len(changed) == count, changed


def test_a_flag_whose_name_is_made_as_it_runs_is_given_again(site):
    body = f"for size in micro; do A=--$size-batch-size=1; done\n{PROGRAM} {OTHERS} $A\n"
    call, _ = exported(site, body, {}, {"--micro-batch-size": ["4"]})
    assert call["flags"]["micro-batch-size"] == "4"


def test_an_edit_that_cannot_be_proved_is_not_given(site):
    with pytest.raises(ValueError, match="no edit of its text gives the program --sp"):
        exported(
            site, f"A=s; {PROGRAM} {OTHERS} --micro-batch-size 1 --${{A}}p\n", {}, {"--sp": None}
        )


@pytest.mark.parametrize("where", ["export {}=1\n", "source site.sh\n", ""])
def test_a_variable_reaches_the_program(site, where):
    name = "CUDA_DEVICE_MAX_CONNECTIONS"
    body = f"{where.format(name)}{PROGRAM} {OTHERS} --micro-batch-size 1\necho done\n"
    call, changed = exported(site, body, {"site.sh": f"export {name}=1\n"}, {}, {name: "8"})
    assert (call["variables"][name], changed) == ("8", [f"export {name}=8"])


def test_on_more_nodes_a_flag_that_follows_them_is_written_out(site):
    body = f"{PROGRAM} {OTHERS} --micro-batch-size ${{SLURM_NNODES:-1}}\n"
    _, changed = exported(site, body, {}, {"--micro-batch-size": ["1"]}, size=(2, 2))
    assert changed == [
        "#SBATCH --nodes=2 --ntasks-per-node=1",
        f"{PROGRAM} {OTHERS} --micro-batch-size 1",
    ]
