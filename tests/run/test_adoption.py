"""What a killed command left is taken up as it was, and paid for once."""

import json
import subprocess

import pytest

from nemo_tune.cli import main
from nemo_tune.errors import Unavailable
from nemo_tune.launch.local import LocalLauncher
from nemo_tune.run.monitor import Monitor
from tests.manual import JOB_PYTHON
from tests.studies import NEMO_TUNE, script_study, until

WAITS = """if [ -e retesting ]; then
  echo >>began
  until [ -e go ] || [ -n "$OTHER" ]; do sleep 0.05; done
  echo >>paid
fi
steps 1"""


class Killed(BaseException):
    pass


@pytest.mark.parametrize("is_written", [True, False])
def test_a_trial_adopted_before_its_submission_runs_as_it_was_meant(
    new_study, tmp_path, monkeypatch, is_written
):
    (python := tmp_path / "python").write_text(f"#!/bin/bash\n{JOB_PYTHON}")
    python.chmod(0o755)
    study = new_study(
        workload={"recipe": "llama32_1b", "global_batch_size": 16},
        space={"switches": "benchmark", "micro_batch_size": 1},
        cluster={"gpu": "h100", "gpus_per_node": 1, "python": str(python)},
        search={"baseline": False, "budget": {"trials": 1}},
    )

    def refuse(launcher, job):
        launcher.write(job)
        raise Unavailable("the queue is full")

    def die(_):
        raise Killed

    with monkeypatch.context() as patch, pytest.raises(Killed):
        patch.setattr(LocalLauncher, "submit", refuse)
        patch.setattr(Monitor, "wait", die)
        study.run()
    (folder,) = study.output.glob("trials/*")
    files = [folder / "job.json", folder / "task.sh"]
    meant, inode = [file.read_text() for file in files], files[1].stat().st_ino
    if not is_written:
        files[0].unlink()
    winner = study.run().winner
    assert [file.read_text() for file in files] == meant
    assert winner.resolved == json.loads(meant[0])["settings"]
    assert winner.settings["switches"] == "benchmark"
    assert files[1].stat().st_ino == inode or not is_written


@pytest.mark.slow
@pytest.mark.parametrize("is_same", [True, False], ids=["adopted", "cancelled"])
def test_the_job_of_a_killed_retest_is_adopted_or_cancelled(new_study, is_same):
    study = script_study(new_study, WAITS, [1])
    study.run()
    (study.folder / "retesting").touch()
    study.drivers.append(first := subprocess.Popen([*NEMO_TUNE, "retest", study.file]))
    until((study.folder / "began").exists)
    first.kill()
    first.wait()
    (job,) = study.output.glob("retests/*")
    if is_same:
        (study.folder / "go").touch()
    changes = [] if is_same else ["--set=cluster.env.OTHER=1"]
    assert main(["retest", str(study.file), *changes]) == 0
    assert (study.folder / "paid").read_text() == "\n"
    assert (job / "ended").read_text().split()[0] == ("0" if is_same else "lost")
    assert not list(study.output.glob("pending/*"))
