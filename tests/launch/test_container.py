"""The image and the container. Slurm is real; pyxis only records its options, and enroot is a
stand-in."""

import re

import pytest

from nemo_tune import StudyError
from nemo_tune.launch import Job, Site
from nemo_tune.launch.container import container_flags, mounts_of
from nemo_tune.spec import read
from tests.studies import SLURM, TINY_LLAMA

IMAGE = "nvcr.io#nvidia/nemo:25.11"
ENROOT = """\
echo "$SLURM_JOB_ID $*" >>{calls}
[ "$1" = import ] && echo squash >"$3"
{end}"""


@pytest.fixture
def enroot(wrap, tmp_path):
    def install(end=""):
        wrap("enroot", ENROOT.format(calls=tmp_path / "calls", end=end))
        return lambda: (tmp_path / "calls").read_text().splitlines()

    return install


def pyxis_options(slurm, job_id):
    lines = (slurm.folder / "log/pyxis.log").read_text().splitlines()
    return [line.split()[1] for line in lines if line.split()[0] == job_id]


def test_a_registrys_image_is_imported_once_and_outside_any_container(new_study, slurm, enroot):
    calls = enroot()
    srun = "--container-workdir /tmp --mpi=none"
    study = new_study(space={"tp": 1}, cluster=SLURM | {"image": IMAGE, "srun": srun})
    study.run()
    study.edit(space={"tp": [1, 2]})
    stored = study.run()
    (call,) = calls()
    (file,) = study.output.glob("images/*")
    assert call.endswith(f" docker://{IMAGE}") and not pyxis_options(slurm, call.split()[0])
    assert stored.outcomes == {"ok": 2}
    for record in stored.records:
        wanted = {f"--container-image={file}", "--container-writable"}
        assert wanted <= set(pyxis_options(slurm, record.job_id))


def test_an_import_that_fails_stops_the_study_before_any_trial(new_study, slurm, enroot):
    enroot("echo '[ERROR] URL returned error code: 401 Unauthorized'; exit 1")
    study = new_study(cluster=SLURM | {"image": IMAGE, "max_retries": 0})
    with pytest.raises(StudyError, match=r"import the image failed.*could not import nvcr"):
        study.run()
    assert not study.records() and not list(study.output.glob("images/*"))


@pytest.mark.exhaustive
def test_with_no_room_for_the_file_each_job_fetches_the_image(new_study, slurm, enroot, caplog):
    enroot("echo 'Write failed because No space left on device'; exit 1")
    (record,) = new_study(space={"tp": 1}, cluster=SLURM | {"image": IMAGE}).run().records
    assert f"--container-image={IMAGE}" in pyxis_options(slurm, record.job_id)
    assert "Each job will fetch" in caplog.text


def test_a_held_allocation_reuses_its_container_and_then_removes_it(new_study, slurm, enroot):
    calls = enroot()
    stored = new_study(cluster=SLURM | {"image": IMAGE, "hold": True, "nodes": 2}).run()
    options = pyxis_options(slurm, stored.records[0].job_id)
    first, second = (option.split("=")[1] for option in options if "container-name" in option)
    assert first == second
    assert [call.split()[-1] for call in calls() if " remove " in call] == [f"pyxis_{first}"] * 2


def test_only_a_job_that_fetches_its_image_may_be_silent_for_longer(new_jobs):
    def allowance_s(jobs):
        jobs.site.image.for_jobs()
        return jobs.launcher.import_allowance_s(jobs.job)

    assert allowance_s(new_jobs()) == allowance_s(new_jobs(image="/nemo.sqsh")) == 0
    jobs = new_jobs(image=IMAGE)
    assert allowance_s(jobs) == 35 * 60
    jobs.site.host.write("/", {jobs.site.image.file: b"squash"})
    assert allowance_s(jobs) == 0


def script_of(jobs):
    jobs.launcher.write(jobs.job)
    return (jobs.folder / "job.sbatch").read_text()


def test_the_user_has_the_last_word_on_the_flags():
    def flags(workload, srun=()):
        return container_flags(read({"workload": workload, "cluster": {"srun": srun}}))

    recipe = {"recipe": "llama3_8b"}
    assert flags(recipe) == ["--container-writable", "--no-container-mount-home"]
    assert flags(recipe, "--container-mount-home") == ["--container-writable"]
    assert flags({"command": "train.sh"}) == ["--container-writable"]


@pytest.mark.parametrize(
    ("cluster", "segment"),
    [
        ({"nodes": 4}, ["4"]),
        ({"nodes": 32}, ["16"]),
        ({"nodes": 54, "gpu": "gb300"}, ["18"]),
        ({"nodes": 1}, []),
        ({"nodes": 32, "gpu": "b200"}, []),
        ({"nodes": 32, "sbatch": {"segment": 8}}, ["8"]),
        ({"nodes": 32, "sbatch": {"segment": False}}, []),
    ],
)
def test_a_segment_is_at_most_a_rack_and_divides_the_job(new_jobs, slurm, cluster, segment):
    script = script_of(new_jobs(**{"gpu": "gb200", "gpus_per_node": 4} | cluster))
    assert re.findall(r"--segment=(\d+)", script) == segment


def test_a_recipes_caches_are_mounted_since_the_home_is_not(new_study, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hub"))
    spec = new_study(workload=TINY_LLAMA, cluster=SLURM | {"image": IMAGE}).spec
    assert f"{tmp_path}/hub:{tmp_path}/hub" in mounts_of(Site(spec), Job("t-0", "trials/0"))
