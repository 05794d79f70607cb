"""What every command promises: exit statuses, plain output, and no traceback."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress

import pytest

from nemo_tune.cli import main
from tests.studies import NEMO_TUNE, TINY_LLAMA, nemo_tune

READERS = (
    ["status"],
    ["logs"],
    ["report"],
    ["export", "--format=csv"],
    ["dashboard"],
    ["retest"],
)
COLOUR = re.compile(r"\x1b\[[\d;]*(3[0-8]|9[0-7])(;[\d;]*)?m")


def in_terminal(*words, **variables):
    near, far = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"}
    environment |= {"TERM": "xterm", "COLUMNS": "120", **variables}
    shown = b""
    with subprocess.Popen([*NEMO_TUNE, *words], stdout=far, stderr=far, env=environment):
        os.close(far)
        with suppress(OSError):  # how a terminal says that its program has ended
            while piece := os.read(near, 4096):
                shown += piece
    os.close(near)
    return shown.decode()


def test_help_imports_no_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "nemo_tune", "--help"],
        capture_output=True,
        text=True,
    )
    assert "optimize" in done.stdout and "nemo_tune.cli" in done.stderr
    assert not re.search(r"\b(optuna|pydantic|numpy|rich|ruamel\.yaml)$", done.stderr, re.M)


@pytest.mark.parametrize("words", [*READERS, ["check"], ["plan"], ["optimize"], ["train"]])
def test_bad_input_exits_2_before_anything_is_launched(new_study, capsys, words):
    study = new_study(search={"samplr": "grid"})
    assert main([*words, str(study.file)]) == 2
    said = capsys.readouterr()
    assert re.search(r"study.yaml:\d+: search.samplr.*Did you mean sampler", said.err)
    assert not said.out and not study.output.exists()


@pytest.mark.parametrize("words", [*READERS, ["stop"]])
def test_a_study_that_has_not_run_says_so_and_exits_1(new_study, capsys, words):
    study = new_study()
    assert main([*words, str(study.file)]) == 1
    assert "nemo-tune optimize" in capsys.readouterr().err
    assert not study.output.exists()


def test_plan_prints_only_json_when_asked(new_study):
    study = new_study(space={"tp": [1, 2, 3], "global_batch_size": [8, 16]})
    plan = json.loads(study.cli("plan", "--json", "--set", "space.tp=[2, 3]").stdout)
    assert [candidate["settings"]["tp"] for candidate in plan["valid"]] == [2, 2]
    assert list(plan["valid"][0])[:4] == ["settings", "step_time_s", "memory_gb", "fits"]
    assert sum(plan["rejected"].values()) == 2


def test_plan_gives_the_long_run_and_marks_the_border(new_study, capsys):
    study = new_study(
        workload={
            "recipe": "llama3_8b",
            "seq_length": 8192,
            "global_batch_size": 256,
            "tokens": "1T",
        },
        cluster={"executor": "slurm", "gpu": "h100", "gpus_per_node": 8, "price_per_gpu_hour": 2},
        space={"tp": [1, 2, 4], "cp": [1, 2], "micro_batch_size": [1, 2], "precision": "bf16"},
    )
    assert main(["plan", str(study.file), "--json"]) == 0
    valid = json.loads(capsys.readouterr().out)["valid"]
    days = 1e12 / (256 * 8192) * valid[0]["step_time_s"] / 86400
    assert (valid[0]["days"], valid[0]["cost"]) == pytest.approx((days, days * 24 * 8 * 2))
    assert main(["plan", str(study.file)]) == 0
    text = capsys.readouterr().out
    assert f"estimated for the first row: 1T tokens would take {days:.0f} days" in text
    assert "no checkpoints" in text and "In every row: switches=nvidia precision=bf16" in text
    assert len(re.findall(r" border +\d", text)) == sum(each["on_border"] for each in valid) > 0


def test_a_report_that_cannot_be_written_is_only_a_warning(new_study, capsys):
    study = new_study(space={"tp": 1})
    (study.output / "report.html").mkdir(parents=True)
    assert main(["optimize", str(study.file)]) == 0
    said = capsys.readouterr().out
    assert "Winner: tp=1" in said and "The report was not written" in said


@pytest.mark.slow
def test_a_terminal_shows_each_jobs_step_and_the_budget_and_a_pipe_gets_plain_lines(new_study):
    options = {"trainer": {"pace": 0.03}, "search": {"budget": {"gpu_hours": 50}}}
    shown = in_terminal("optimize", new_study(**options).file)
    assert re.search(r"running +\d+ +2 +tp=2", shown)
    assert "Best so far: 1 s a step" in shown and "of 50 GPU-hours" in shown
    piped = new_study().cli("optimize").stdout
    assert "Trial 1 ok: 2 s a step" in piped and "\x1b" not in piped


def test_no_color_is_honoured(new_study):
    file = new_study().file
    assert COLOUR.search(in_terminal("check", file))
    assert not COLOUR.search(in_terminal("check", file, NO_COLOR="1"))


def test_a_database_that_is_none_is_refused_and_kept(new_study):
    study = new_study()
    study.output.mkdir(parents=True)
    (database := study.output / "study.db").write_text("my notes, long enough to be read " * 9)
    done = nemo_tune("optimize", study.file)
    assert done.returncode == 2 and "storage" in done.stderr and "Traceback" not in done.stderr
    assert database.read_text().startswith("my notes")


@pytest.mark.parametrize("url", ["sqlite://", "sqlite:///:memory:"])
def test_a_database_in_memory_is_refused(new_study, capsys, url):
    assert main(["optimize", str(new_study(storage=url).file)]) == 2
    assert "in memory" in capsys.readouterr().err


def test_set_overrides_a_knob_by_any_of_its_names(new_study, capsys):
    assert (
        main(["plan", str(new_study().file), "--json", "--set=space.tensor_model_parallel_size=4"])
        == 0
    )
    assert [c["settings"] for c in json.loads(capsys.readouterr().out)["valid"]] == [{"tp": 4}]


def test_check_finds_a_python_without_nemo(new_study, capsys):
    study = new_study(workload=TINY_LLAMA, cluster={"python": "/bin/false"})
    assert main(["check", str(study.file), "--job"]) == 2
    said = capsys.readouterr().out
    assert "/bin/false has no NeMo" in said and "test job" not in said


@pytest.mark.slow
def test_a_mended_failure_gets_no_more_advice(new_study):
    study = new_study(trainer={"fault": "import", "tries": 1}, space={"tp": 1})
    assert "Mend what the line names" in study.cli("optimize").stdout
    assert "Mend what the line names" not in study.cli("optimize").stdout


@pytest.mark.parametrize(
    ("cluster", "knobs", "value"),
    [
        ({"gpu": "h100"}, {"tp": 2}, ["1"]),
        ({"gpu": "b200"}, {"cp": 2}, ["32"]),
        ({"gpu": "h100", "env": {"CUDA_DEVICE_MAX_CONNECTIONS": 8}}, {"tp": 2}, ["8"]),
        ({"gpu": "h100"}, {"tp": 2, "fsdp": True}, []),
        ({"gpu": "h100"}, {}, []),
    ],
)
def test_a_recipes_job_gets_the_connections_that_nemo_advises(new_study, cluster, knobs, value):
    study = new_study(workload=TINY_LLAMA, cluster=cluster, space={"cp": 1} | knobs)
    study.edit(search={"baseline": False})
    assert main(["optimize", str(study.file), "--dry-run"]) == 0
    script = next(study.output.glob("dry-run/*/task.sh")).read_text()
    assert re.findall(r"CUDA_DEVICE_MAX_CONNECTIONS=(\d+)", script) == value


@pytest.mark.parametrize(
    "words",
    [
        ["llama3_8b", "--from-script", "job.sh"],
        ["--from-cloudai", "test.toml", "--framework", "bridge"],
        ["--from-script", "job.sh", "--framework", "nemo"],
    ],
)
def test_init_refuses_flags_that_contradict_each_other(tmp_path, capsys, words):
    assert main(["init", *words, "--output", str(tmp_path / "study.yaml")]) == 2
    assert "--fr" in capsys.readouterr().err and not list(tmp_path.iterdir())
