"""Every file in studies/ works as it stands. The workers' tests build their recipes."""

import json
import subprocess

import pytest

from nemo_tune.cli import main
from tests.studies import ROOT

STUDIES = sorted([*ROOT.glob("studies/*.yaml"), *ROOT.glob("studies/*/study.yaml")])


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: str(file.relative_to(ROOT)))
def test_it_plans_and_writes_its_scripts(file, tmp_path, capsys):
    output = f"--set=output={tmp_path}"
    assert main(["plan", str(file), "--json", output]) == 0
    valid = json.loads(capsys.readouterr().out)["valid"]
    assert len(valid) > 1 and any(candidate["fits"] for candidate in valid)
    assert main(["plan", str(file), output]) == 0
    assert f"{len(valid):,} valid candidates" in capsys.readouterr().out

    assert main(["optimize", str(file), "--dry-run", output]) == 0
    scripts = [*tmp_path.glob("dry-run/*/task.sh"), *tmp_path.glob("dry-run/*/job.sbatch")]
    assert bool(scripts) != ("executor: replay" in file.read_text())
    for script in scripts:
        subprocess.run(["bash", "-n", script], check=True)
    assert not (tmp_path / "study.db").exists()
