"""Which runtime a study gets, with stand-ins for the programs that show what a cluster has."""

import pytest

from nemo_tune import InputError
from nemo_tune.launch.runtimes import APPTAINER
from nemo_tune.tasks.check import checks

NAME = "nvcr.io#nvidia/nemo:25.11"


@pytest.fixture
def install(wrap):
    def put(programs):
        wrap("srun", "echo --container-image" if "pyxis" in programs else "echo Usage")
        for program in set(programs.split()) - {"pyxis"}:
            wrap(program, "")

    return put


@pytest.mark.parametrize(
    ("has", "cluster", "wanted"),
    [
        ("pyxis apptainer", {"image": NAME}, "pyxis"),
        ("pyxis apptainer", {"image": NAME, "container": "apptainer"}, "apptainer"),
        ("singularity", {"image": NAME}, "apptainer"),
        ("", {"image": NAME}, "pyxis"),
        ("apptainer", {"image": "nemo.sqsh"}, "pyxis"),
        ("pyxis", {"image": "nemo.sif"}, "apptainer"),
        ("pyxis", {"image": "/usr"}, "apptainer"),
        ("pyxis", {"image": "oras://example.org/nemo.sif"}, "apptainer"),
        ("pyxis apptainer", {"image": NAME, "executor": "local"}, "apptainer"),
        ("pyxis", {"image": NAME, "executor": "local"}, None),
        ("apptainer", {"image": "nemo.sqsh", "executor": "local"}, None),
        ("pyxis apptainer", {"container": "apptainer"}, None),
    ],
)
def test_the_runtime_follows_from_the_image_and_the_cluster(
    new_jobs, install, has, cluster, wanted
):
    install(has)
    runtime = new_jobs(**cluster).site.image.runtime
    assert (runtime and runtime.name) == wanted


def test_an_image_is_spelled_as_for_pyxis_or_for_docker():
    for name in (NAME, NAME.replace("#", "/"), f"docker://{NAME}"):
        assert APPTAINER.address(name) == "docker://nvcr.io/nvidia/nemo:25.11"


@pytest.mark.parametrize(
    ("gpu", "flags"), [("h100", ["--nv"]), ("mi300x", ["--rocm"]), ("cpu", [])]
)
def test_singularity_is_given_the_gpus_of_their_maker(new_jobs, wrap, gpu, flags):
    wrap("singularity", 'echo "$@"')
    jobs = new_jobs(executor="local", image="/nemo.sif", gpu=gpu)
    jobs.start()
    jobs.status("ended")
    assert [word for word in jobs.log().split() if word in ("--nv", "--rocm")] == flags


def test_a_node_without_the_runtime_says_so(new_jobs):
    jobs = new_jobs(executor="local", image="/nemo.sif")
    jobs.start()
    assert jobs.status("ended").exit_code == 1 and "has no Apptainer" in jobs.log()


def test_check_names_the_runtime_that_the_cluster_has(new_study, install):
    install("apptainer")
    study = new_study(cluster={"executor": "slurm", "image": "/nemo.sqsh"})
    failed = [said for passed, said in checks(study.spec, with_job=False) if not passed]
    assert any("needs pyxis" in said and ".sif file" in said for said in failed)


def test_pyxis_needs_slurm(new_jobs):
    with pytest.raises(InputError, match="pyxis is part of Slurm"):
        new_jobs(executor="local", container="pyxis")
