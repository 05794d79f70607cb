"""Scripts as people write them, unedited: tuned, exported, and the export run by itself."""

import subprocess

import pytest

from nemo_tune.reports.export import export
from nemo_tune.run import run_study
from tests.script.sites import EXAMPLES
from tests.servers import rare
from tests.studies import until

SPACE = {"switches": "recipe", "tp": [2], "micro_batch_size": [1, 4], "sequence_parallel": True}
WINNER = {"tensor-model-parallel-size": "2", "micro-batch-size": "4", "sequence-parallel": True}


def tune_and_export(site, name, cluster):
    expected = site.take_example(name)
    spec = site.write_study(expected["arguments"], cluster=cluster, space=SPACE)
    before = site.contents()
    study = run_study(spec)
    assert [record.outcome for record in study.records] == ["ok", "ok"], study.records[0].log_tail
    assert site.contents() == before
    assert len(site.calls()) == 2  # describing trains nothing

    diff = export(study, spec, "diff").splitlines()
    added = [line for line in diff if line[0] == "+" and line[1] not in "+#"]
    assert len(added) == 2, diff
    site.put({"tuned.sbatch": (text := export(study, spec, "script"))})
    assert "nemo" not in text.lower()
    # A run that resumes keeps its padded vocabulary at another tp.
    padding = {"make-vocab-size-divisible-by": "64"} if "load" in expected["flags"] else {}
    return expected["arguments"], expected["flags"] | WINNER | padding


@pytest.mark.slow
@pytest.mark.parametrize("name", EXAMPLES)
def test_in_an_allocation(site, name):
    arguments, flags = tune_and_export(site, name, {})
    assert not site.submissions.exists()
    how = "bash" if name == "heredoc" else "sbatch"
    subprocess.run([how, "tuned.sbatch", *arguments], cwd=site.folder, check=True)
    assert site.calls()[-1]["flags"] == flags


@pytest.mark.parametrize(
    "name", [name if name in ("heredoc", "resubmits") else rare(name) for name in EXAMPLES]
)
def test_on_slurm(cluster_site, slurm, name):
    cluster = {"executor": "slurm", "account": "sandbox", "partition": "gpu", "poll": 0.3}
    arguments, flags = tune_and_export(cluster_site, name, cluster)
    assert not slurm.shell("squeue -h")
    how = "bash" if name in ("heredoc", "arguments") else "sbatch"
    subprocess.run([how, "tuned.sbatch", *arguments], cwd=cluster_site.folder, check=True)
    assert until(lambda: cluster_site.calls()[2:])[0]["flags"] == flags
