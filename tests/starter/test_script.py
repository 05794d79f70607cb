"""`init --from-script`, and what follows it before any trial."""

import json

import pytest

from nemo_tune.cli import main
from nemo_tune.run import run_study
from nemo_tune.spec import read
from tests.script.conftest import site  # noqa: F401
from tests.script.sites import FLAGS, HEADER


@pytest.fixture
def user(site, monkeypatch):  # noqa: F811
    monkeypatch.chdir(site.folder)
    return site


def test_the_study_is_a_few_lines_and_the_script_gives_the_cluster(user, capsys):
    options = "#SBATCH -A lab -p big --gres=gpu:a100:4 -t 2:00:00 -N 3 -J 'my run'\n"
    user.put({"train.sbatch": f"{HEADER}{options}rm -r data\npython train.py {FLAGS} --seed $2\n"})
    user.put({"data/kept": ""})
    assert main(["init", "--from-script", "train.sbatch", "two words", "7"]) == 0
    lines = [line for line in user.study.read_text().splitlines() if not line.startswith("#")]
    assert lines == [
        *("name: my-run", "workload:", "  script: train.sbatch 'two words' 7"),
        *("  program: train.py", "cluster:", "  gpu: a100"),
    ]
    cluster = read(user.study, ["cluster.partition=small"]).cluster
    assert (cluster.executor, cluster.nodes, cluster.gpus_per_node) == ("slurm", 3, 4)
    assert (cluster.account, cluster.partition, cluster.time) == ("lab", "small", 7200)
    assert main(["plan", "study.yaml"]) == 0 and (user.folder / "data/kept").exists()


def test_a_held_allocation_is_refused_plainly(user, capsys):
    user.put({"train.sbatch": f"{HEADER}python pretrain_gpt.py {FLAGS}\n"})
    user.write_study()
    assert main(["plan", "study.yaml", "--set=cluster={executor: slurm, hold: true}"]) == 2
    assert "cluster.hold does not work with a script" in capsys.readouterr().err


def test_flags_that_only_the_cluster_knows_come_from_a_log_or_from_check(user, capsys):
    flags = FLAGS.replace("layers 4", "layers $(./depth)")
    user.put({"train.sbatch": f"{HEADER}python3 pretrain_gpt.py {flags}\n"})
    user.put({"depth": "#!/usr/bin/env python3\nprint(6)\n"})
    table = {"num_layers": 6, "hidden_size": 64, "num_attention_heads": 4, "seq_length": 128}
    table |= {"micro_batch_size": 1, "global_batch_size": 16, "bf16": True}
    rows = "".join(f"  {name} ......... {value}\n" for name, value in table.items())
    user.put({"old.log": f"---- arguments ----\n{rows}---- end of arguments ----\n"})
    user.write_study(cluster={"gpu": "cpu"})

    def estimate(*changes):
        capsys.readouterr()
        assert main(["plan", "study.yaml", "--json", *changes]) == 0
        return json.loads(capsys.readouterr().out)["valid"][0]["step_time_s"]

    assert estimate() is None and estimate("--set=workload.log=old.log")
    assert main(["check", "study.yaml", "--job"]) == 0
    assert "The program gets: --num-layers 6" in capsys.readouterr().out
    assert estimate() and not user.calls()


def test_an_edit_sets_results_aside_and_a_comment_does_not(user):
    script = f"{HEADER}source shape.sh\npython3 pretrain_gpt.py {FLAGS} --seed $SEED\n"
    user.put({"train.sbatch": script, "shape.sh": "SEED=1\n"})
    run_study(user.write_study())
    user.put({"train.sbatch": f"{script}# A comment.\n\necho done\n", "shape.sh": "SEED=1 # too\n"})
    assert len(run_study(user.write_study()).records) == 1
    assert "# A comment." in user.cli("export", "--format=script").stdout

    user.put({"shape.sh": "SEED=2\n"})
    assert "has been edited" in user.cli("export", "--format=script").stderr
    study = run_study(user.write_study())
    assert (len(study.records), study.winner.number) == (2, 1)
    assert user.calls()[-1]["flags"]["seed"] == "2"
