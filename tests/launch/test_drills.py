"""Whole studies on real Slurm, under faults. The launchers' own tests have each fault by itself,
so `make test` runs only a sample of these."""

import shutil

import pytest

from tests.servers import rare, shell, srun_of
from tests.studies import SLURM, until

# The first job of the best candidate stalls, so that the fault surely meets it.
STALLS_ONCE = {"fault": "stall", "on": 1, "tries": 1}
HELD = SLURM | {"hold": True}


@pytest.fixture
def under_way(new_study, slurm):
    def start(cluster):
        study = new_study(trainer=STALLS_ONCE, cluster=cluster, search={"confirm": 0})
        driver = study.start()
        until(lambda: 1 in study.launched())
        return study, driver, max(study.spec.output_folder.glob("trials/*"))

    return start


def the_best_wins(study):
    return study.run().winner.settings["tp"] == 1


@pytest.mark.exhaustive
def test_the_node_under_a_held_trial_fails(under_way):
    study, driver, _ = under_way(HELD)
    node = study.launches()[-1][1]
    shell(f"scontrol update nodename={node} state=down reason=test")
    assert driver.wait() == 0 and the_best_wins(study)
    assert [record.suspect_nodes for record in study.records() if record.cause] == [(node,)]


def test_the_login_node_ends_the_driver_and_its_srun(under_way):
    study, driver, folder = under_way(HELD)
    driver.terminate()
    srun_of(folder).terminate()
    driver.wait()
    assert the_best_wins(study) and study.launched() == [1, 1, 2]


@pytest.mark.exhaustive
def test_the_disk_fills_under_a_job(new_study, slurm, small_disk, tmp_path):
    steps = 'for i in $(seq 0 100); do echo "global_step: $i | train_step_timing in s: {tp}"; done'
    script = f"touch {tmp_path}/up; until [ -e {tmp_path}/full ]; do sleep 0.1; done; {steps}"
    workload, space = {"command": ["bash", "-c", script]}, {"tp": [1, 2]}
    study = new_study(workload=workload, space=space, cluster=SLURM, output=small_disk)
    driver = study.start()
    until((tmp_path / "up").exists)
    (job,) = slurm.jobs()
    shell(f"cat /dev/zero >{small_disk}/filler; touch {tmp_path}/full")
    until(lambda: job not in slurm.jobs())
    (small_disk / "filler").unlink()
    assert driver.wait() == 0 and the_best_wins(study)
    assert "disk_full" in [record.cause for record in study.records()]


@pytest.mark.parametrize("cluster", [rare(SLURM), HELD])
def test_the_output_is_moved_under_the_driver(under_way, slurm, cluster):
    study, driver, _ = under_way(cluster)
    (study.folder / "runs").rename(study.folder / "elsewhere")
    assert driver.wait() != 0 and "Traceback" not in study.said()
    until(lambda: not slurm.jobs())


@pytest.mark.exhaustive
def test_the_trials_folder_is_deleted_while_no_driver_runs(under_way, slurm):
    study, driver, folder = under_way(SLURM)
    driver.kill()
    driver.wait()
    shutil.rmtree(folder.parent)
    assert the_best_wins(study) and not slurm.jobs()
    assert [record.gpu_hours > 0 for record in study.records() if record.cause] == [True]


@pytest.mark.exhaustive
def test_a_copy_is_stopped_while_the_original_runs(under_way, new_study, slurm):
    study, driver, _ = under_way(SLURM)
    driver.kill()
    driver.wait()
    (job,), copy = slurm.jobs(), new_study()
    shutil.copytree(study.folder, copy.folder, dirs_exist_ok=True)
    assert copy.cli("stop").returncode == 0 and slurm.jobs() == [job]
    assert study.cli("stop").returncode == 0 and not slurm.jobs()
