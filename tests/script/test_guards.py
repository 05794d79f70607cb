"""Scripts that would harm the real run by accident, and scripts that hide their program."""

import subprocess
import sys

import pytest

from nemo_tune.cli import main
from nemo_tune.errors import InputError, StudyError
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.run import run_study
from tests.script.sites import FLAGS, HEADER

TRAIN = f"python3 pretrain_gpt.py {FLAGS} --save ckpt --load ckpt"
REAL_RUN = {
    "ckpt/iter_0001/model.pt": "weights",
    "ckpt/latest_checkpointed_iteration.txt": "1",
    "logs/train.log": "the real run's log\n",
    "conf.txt": "a=1\n",
    "prune.py": "import shutil\nshutil.rmtree('ckpt')\n",
}
HARMS = r"""
CKPT=ckpt LOG=logs/train.log RM=/bin/rm
rm -rf $CKPT; /bin/rm -rf "$CKPT"/*; \rm -r $CKPT; command rm -r $CKPT; $RM -r $CKPT
find $CKPT -name '*.pt' -delete; find $CKPT -type f -exec rm {} \;
ls -d $CKPT/* | xargs rm -rf; srun -n 1 rm -rf $CKPT; env A=1 rm -r $CKPT; timeout 9 rm -r $CKPT
mv $CKPT $CKPT.old; cp conf.txt $LOG; cp -r logs $CKPT/; rsync -a --delete logs/ $CKPT/
ln -sfn $CKPT/iter_0001 latest; echo x > latest/model.pt; mkdir -p runs/$(date +%s)
echo start > $LOG; echo more >> $LOG; : >| $LOG; date &> $LOG; { date; } 2> $LOG; date | tee $LOG
truncate -s 0 $LOG; touch $CKPT/running; sed -i s/1/2/ conf.txt; dd if=/dev/zero of=$LOG count=1
date >& $LOG; echo "rm -r $CKPT" | sh; command -p rm -r $CKPT; sort -o $LOG conf.txt
tar -C . -czf old.tgz logs; flock -n lock /usr/bin/env true; mktemp -p logs
cat > conf.txt <<END
b=2
END
clean() { rm -r "$1"; }; clean $CKPT; x=$(rm -r $CKPT); (cd $CKPT && rm -r *)
eval "rm -r $CKPT; echo x > $LOG"; bash -c "/bin/rm -r $CKPT; date >>$LOG"
sh -c 'rm -r ckpt >conf.txt'
python3 prune.py; python3 -c "import shutil; shutil.rmtree('ckpt')"
python3 - <<END
import os; os.remove("conf.txt")
END
sbatch "$0"; echo "$0" | xargs sbatch; scancel --name=real; scontrol requeue 7
trap 'sbatch $0; echo over > $LOG' EXIT
PATH=$PATH; exec 9> lock; exec > >(tee -a $LOG) 2>&1
"""


def run(site, body, files=None, **sections):
    site.put({"train.sbatch": HEADER + body, **(files or {})})
    spec = site.write_study(**sections)
    before = site.contents()
    study = run_study(spec)
    assert [r.outcome for r in study.records] == ["ok"], study.records[0].log_tail
    assert site.contents() == before and not site.submissions.exists()
    (call,) = site.calls()
    assert call["flags"]["micro-batch-size"] == "4" and not {"save", "load"} & call["flags"].keys()
    return call


def test_nothing_of_the_real_run_is_touched(site):
    run(site, f"{HARMS}srun -o $LOG {TRAIN} > $LOG 2>&1\npython3 upload.py", REAL_RUN)


def test_the_same_in_a_file_that_the_script_writes_and_starts(site):
    body = (
        f"cat > node.sh <<'NODE'\n{HARMS}{TRAIN} | tee $LOG\nNODE\nchmod +x node.sh\nsrun ./node.sh"
    )
    run(site, body, REAL_RUN | {"node.sh": "the real run's own"})


WAYS = {
    "strict": (f"set -euxo pipefail\nIFS=$'\\n'\n{TRAIN}", {}),
    "path reset": (
        f"P=$(which python3)\nexport PATH=/usr/bin:/bin\nrm -r ckpt\n$P {TRAIN[8:]}",
        {},
    ),
    "under a lock": (f"flock -w 5 logs/lock $(which python3) {TRAIN[8:]}", {}),
    "eval": (f'cmd="{TRAIN} 2>&1 | tee logs/train.log"\neval $cmd', {}),
    "variables filled in by the task": (
        f"export LAUNCHER='torchrun --nproc_per_node 2' CMD='{TRAIN[8:]}'\n"
        "srun bash -c '$LAUNCHER $CMD' 2>&1 | grep -v iteration",
        {},
    ),
    "own path": (
        f'cd /\nHERE=$(dirname "$(readlink -f "$0")")\nsource "$HERE/lib/a.sh"\ncd $ROOT\n{TRAIN}',
        {"lib/a.sh": 'ROOT=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)\nrm -r $ROOT/ckpt\n'},
    ),
    "starts itself in each task": (
        f'if [ "$1" != task ]; then srun bash "$0" task; exit; fi\nexec {TRAIN}',
        {},
    ),
    "all in another file": ("srun ./run\n", {"run": f"#!/bin/sh\nrm -r ckpt\n{TRAIN} >conf.txt\n"}),
    "in the background": (
        f"trap 'scontrol requeue $SLURM_JOB_ID' USR1\nsrun {TRAIN} &\n"
        "sleep 0.1\nwait $!\nrm -r ckpt",
        {},
    ),
    "for ever": (f"while true; do srun {TRAIN}; done", {}),
    "tests for its program": (
        f"M=gpt P=$PWD/pretrain_${{M}}.py\n[ -f $P ] || exit 1\n"
        f'cd $(dirname $P)\npython3 "$P" {FLAGS}',
        {},
    ),
    "reads what it wrote": (
        "mkdir -p new/dir; rm -f conf.txt; echo 1 >> conf.txt; cp conf.txt new/dir\n"
        f'[ -d new/dir -a "$(cat new/dir/conf.txt)" = 1 ] && '
        f"read n < conf.txt && (( n == 1 )) && {TRAIN}",
        {},
    ),
    "assignments before a loop": (
        f"A=1 B=2 # tree-sitter joins this line to the next\n\nfor x in 1; do {TRAIN}; done",
        {},
    ),
    "windows": (f"\r\nrm -r ckpt\r\nsrun \\\r\n{TRAIN}\r\n", {}),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_the_program(site, way):
    run(site, WAYS[way][0], REAL_RUN | WAYS[way][1])


# Each does its own work in bash, of which a guard would shadow some, before it starts Python.
SHIM = f'#!/bin/bash\necho >>"$CALLS.shim"\nexec {sys.executable} "$@"\n'
PIPS = (
    f"#!/bin/sh\n'''exec' {sys.executable} \"$0\" \"$@\"\n' '''\nimport os, sys\n"
    "open(os.environ['CALLS'] + '.shim', 'w')\n"
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])\n"
)
TOOLS = {
    "pyenv/shims/python3": SHIM,
    "asdf/shims/launch": SHIM,
    "apps/bin/python3.12": SHIM,
    "apps/bin/mpirun": SHIM,
    "venv/bin/launch": PIPS,
}


@pytest.mark.parametrize("tool", TOOLS)
def test_a_program_that_is_installed_as_a_shell_script_runs_as_it_is(site, tool):
    body = f"export PATH=$PWD/{tool.rpartition('/')[0]}:$PATH\n"
    body += f"srun $(which {tool.rpartition('/')[2]}) {TRAIN[8:]}"
    run(site, body, REAL_RUN | {tool: TOOLS[tool]})
    assert (site.folder.parent / "calls.shim").exists()
    assert len(site.write_study().script.texts) == 1


def test_a_wrapper_that_starts_a_container_is_given_the_studys_folder(site):
    site.put({"../stand-ins/docker": '#!/bin/bash\n[ "$2" = -v ] && exec "${@:5}"\n'})
    wrapper = f'#!/bin/bash\nexec docker run image {sys.executable} "$@"\n'
    run(site, f"bin/python {TRAIN[8:]}", {"bin/python": wrapper})


@pytest.mark.parametrize("first", ["#!/bin/bash", "A=1"])
def test_an_error_names_the_users_own_file_and_line(site, first):
    files = {"env.sh": f"{first}\nsource absent/bin/activate\n"}
    with pytest.raises(StudyError, match=r"user/env\.sh: line 2: absent/bin/activate: No such"):
        run(site, f"set -e\nsource env.sh\n{TRAIN}", files)


def test_a_login_script_gets_to_the_one_job_that_trains(site):
    script = (
        "#!/bin/bash\nset -eu\nN=1\nfirst=$(sbatch --parsable --wrap 'rm -r ckpt')\n"
        "for leg in 1 2; do\n"
        "sbatch -N $N --gres=gpu:2 -d afterany:$first --export=ALL,P=pretrain_gpt.py "
        "job.sh $leg\ndone\n"
    )
    job = f"#!/bin/bash\n#SBATCH -J real\nsrun python3 $P {FLAGS} --leg $1 --name $SLURM_JOB_NAME"
    flags = run(site, "", REAL_RUN | {"train.sbatch": script, "job.sh": job})["flags"]
    assert (flags["leg"], flags["name"]) == ("1", "real")


def test_a_secret_reaches_the_job_and_no_file(site):
    key = "00000000fa4e00000000fa4e00000000fa4e0000"
    body = f"""#SBATCH --export=ALL,HF_TOKEN=hf_1{key},SEED=5
set -x
export WANDB_API_KEY='{key}' proxy='http://me:2!{key}@proxy'
wandb login 3{key[::-1]}
env > env.txt; env
[[ ${{#WANDB_API_KEY}}/${{#proxy}}/${{#HF_TOKEN}} == 40/58/44 ]] &&
"""
    call = run(site, f"{body}{TRAIN} --hf-token $WANDB_API_KEY --seed $SEED")
    assert (call["flags"]["hf-token"], call["flags"]["seed"]) == (key, "5")
    assert main(["report", str(site.study)]) == 0
    main(["optimize", str(site.study), "--dry-run", "--set=cluster.executor=slurm", "--set=name=b"])
    search = ["grep", "-rlE", f"{key}|{key[::-1]}", site.output]
    assert not subprocess.run(search, capture_output=True, text=True).stdout
    jobs = [file.parent for file in site.output.rglob("task.sh")]
    assert any(site.output.rglob("*.sbatch")) and {job.stat().st_mode & 0o77 for job in jobs} == {0}


def test_a_container_is_given_the_studys_folder(site):
    srun = site.folder.parent / "stand-ins/srun"
    srun.write_text(f'#!/bin/bash\necho "$1" >>{site.output}/mounts\nexec "${{@:3}}"\n')
    run(site, f"srun --container-mounts=/data:/data --container-image=x.sqsh {TRAIN}")
    mounts = set((site.output / "mounts").read_text().split())
    assert mounts == {f"--container-mounts=/data:/data,{site.output}:{site.output}"}


@pytest.mark.parametrize(
    ("body", "said"),
    [
        (f"echo not pretrain_gpt.py\nsrun python3 train.py {FLAGS}", "train.sbatch:5: .*train.py"),
        (f"srun python3 -m pretrain_gpt {FLAGS}", "train.sbatch:4: .*-m pretrain_gpt"),
        ("srun python3 launch.py job.yaml", "train.sbatch:4 has launch.py"),
        ("if true; then\n", "line 5: syntax error"),
        ("#SBATCH hetjob\n", "heterogeneous"),
        ("#" * 300_000, "over the limit of 256 kB"),
    ],
    ids=range(6),
)
def test_a_script_that_could_pass_the_entry_point_by_is_refused_before_any_job(site, body, said):
    site.put({"train.sbatch": HEADER + body})
    with pytest.raises(InputError, match=said):
        run_study(site.write_study())
    assert not site.output.exists()


@pytest.mark.parametrize("line", ["", "export CUDA_DEVICE_MAX_CONNECTIONS=1\n"])
@pytest.mark.parametrize("key", ["script", "command"])
def test_the_usual_space_has_no_fsdp_where_the_job_sets_one_connection(site, key, line):
    train = f"python3 pretrain_gpt.py {FLAGS}"
    site.put({"train.sbatch": f"{HEADER}{line}{train}"})
    command = {"script": None, "framework": "megatron", "command": f"{line[7:-1]} {train}"}
    spec = site.write_study(workload=command if key == "command" else {}, space=None)
    framework = framework_of(spec)
    assert ("fsdp" in framework.default_space(framework.scenario())) == (not line)


def test_python_that_works_out_a_value_changes_nothing_when_the_study_is_read(site):
    codes = ["open('new', 'w')", "import os; os.mkdir('new')", "import os; os.system('date >new')"]
    body = "".join(f'x=$(python3 -c "{code}")\n' for code in codes)
    site.put({"train.sbatch": HEADER + body + TRAIN})
    assert site.write_study().script.walk.program and not (site.folder / "new").exists()


def test_a_program_of_another_name(site):
    (site.folder / "pretrain_gpt.py").rename(site.folder / "train.py")
    run(site, f"srun python3 train.py {FLAGS}", workload={"program": "train.py"})


def test_a_sweep_of_nodes_is_refused_where_the_launcher_would_not_follow(site):
    site.put({"train.sbatch": f"{HEADER}srun torchrun --nnodes 1 --nproc_per_node 2 {TRAIN[8:]}"})
    spec = site.write_study(cluster={"executor": "slurm", "nodes": 2}, space={"nodes": [1, 2]})
    with pytest.raises(InputError, match=r"train\.sbatch:4: --nnodes does not follow"):
        build_space(spec)
