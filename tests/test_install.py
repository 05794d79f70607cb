"""The package as users install it: in a new environment, away from the checkout, without NeMo."""

import shutil
import subprocess
import sys

import pytest

from tests.studies import ROOT, SLURM

pytestmark = pytest.mark.slow


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree as it would be committed."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    commit = ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "Add everything"]
    for words in (["init"], ["add", "."], commit):
        run("git", *words, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder)
    yield folder / "bin"
    shutil.rmtree(folder)


def install(environment, source):
    run(environment / "pip", "uninstall", "-y", "nemo-tune")
    run(environment / "pip", "install", "-q", "--no-compile", source)
    installed = run(environment / "pip", "list", "--format=freeze").lower().splitlines()
    assert not {"torch", "nemo_toolkit", "nemo-toolkit"} & {i.split("==")[0] for i in installed}


def test_a_wheel_runs_a_command_study_on_slurm(repository, environment, new_study, slurm, tmp_path):
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, repository)
    install(environment, next(tmp_path.glob("*.whl")))
    study = new_study(cluster=SLURM)
    said = run(environment / "nemo-tune", "optimize", "study.yaml", cwd=study.folder)
    assert "Winner:" in said and study.outcomes() == [(1, "ok"), (2, "ok")]
    assert (study.output / "report.html").stat().st_size > 100_000


def test_a_git_url_runs_the_synthetic_study(repository, environment, tmp_path):
    install(environment, f"git+file://{repository}")
    shutil.copytree(ROOT / "studies", tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["runs"])
    tool = environment / "nemo-tune"
    assert "Winner:" in run(tool, "optimize", "synthetic-512-gpus/study.yaml", cwd=tmp_path)
    run(tool, "optimize", "llama3-8b-pretrain.yaml", "--dry-run", cwd=tmp_path)
    assert list(tmp_path.glob("runs/*/dry-run/*/worker.zip"))
