"""`compare` and `retest`, as a nightly check runs them."""

import json

import pytest

from nemo_tune.cli import main
from tests.studies import script_study

pytestmark = pytest.mark.slow

SCRIPT = "[ -z $BROKEN ] || exit 3; steps ${STEP_S:-$1}"


@pytest.fixture
def run(capsys):
    def run(*words):
        return main(list(map(str, words))), "".join(capsys.readouterr())

    return run


def test_tune_at_two_sizes_read_the_bill_and_catch_a_slower_job(new_study, slurm, run):
    script = '[ "$SLURM_NNODES" = 1 ] && steps 8 || steps ${STEP_S:-5}'
    cluster = {"nodes": 2, "price_per_gpu_hour": 3}
    study = script_study(new_study, script, [1], True, cluster, search={"best_for_each": "nodes"})
    study.edit(
        workload={"seq_length": 1000, "global_batch_size": 100, "tokens": "8.64B"},
        space={"nodes": [1, 2]},
    )
    status, said = run("optimize", study.file)
    assert status == 0
    # 86,400 steps, so a second of each is a day.
    rows = [line.split() for line in said.splitlines() if "%" in line]
    assert [[row[0], *row[5:9]] for row in rows] == [
        ["1", "100%", "8.00", "192", "576"],
        ["2", "80%", "5.00", "240", "720"],
    ]
    stored = (study.output / "study.db").read_bytes()
    status, said = run("retest", study.file, "--set", "cluster.env.STEP_S=5.5")
    assert status == 1 and "is slower than test: -9.1%" in said
    assert "Environment: - | STEP_S=5.5" in said
    assert (study.output / "study.db").read_bytes() == stored
    assert len(list(study.output.glob("retests/*/job.log"))) == 1


def test_retest_answers_with_its_exit_status(new_study, run):
    study = script_study(new_study, SCRIPT, [2])
    study.run()
    status, said = run("retest", study.file, "--json")
    assert status == 0 and [s["verdict"] for s in json.loads(said)["studies"]] == ["same", "same"]
    assert run("retest", study.file, "--set=cluster.env.STEP_S=2.2", "--tolerance=0.1")[0] == 0
    status, said = run("retest", study.file, "--set=cluster.env.BROKEN=1")
    assert status == 1 and "The retest failed" in said and "exit status 3" in said
    for bad, reason in (
        ("--set=workload.seq_length=9", "sequence length"),
        ("--set=constraints=nodes > 1", "no longer valid"),
        ("--tolerance=3", "0.03"),
    ):
        status, said = run("retest", study.file, bad)
        assert status == 2 and reason in said
    assert len(list(study.output.glob("retests/*"))) == 3 and len(study.records()) == 1


def test_compare_prints_a_table_or_json_and_writes_a_page(new_study, run, tmp_path):
    studies = [script_study(new_study, SCRIPT, [n], name=f"s{n}") for n in (4, 2, 5)]
    for study in studies:
        study.run()
    files = [study.file for study in studies]
    status, said = run("compare", *files[:2], "--html", page := tmp_path / "page.html")
    assert status == 0 and "s2 is faster than s4: +100.0%" in said and "env.N: 4 | 2" in said
    assert "s2 is faster than s4" in page.read_text()
    status, said = run("compare", *files, "--json")
    assert status == 1
    assert json.loads(said)["studies"][2] == {
        "name": "s5",
        "settings": {"env.N": "5"},
        "step_time_s": 5,
        "tokens_per_second_per_gpu": None,
        "change": pytest.approx(-0.2),
        "verdict": "slower",
    }


def test_a_copied_file_that_kept_its_name_is_not_called_the_same(new_study, run):
    study = script_study(new_study, SCRIPT, [2])
    study.run()
    (copy := study.folder / "new.yaml").write_text(study.file.read_text())
    status, said = run("compare", study.file, copy)
    assert status == 2 and "name one stored study" in said
