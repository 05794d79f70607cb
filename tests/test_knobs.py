"""A knob is one row."""

import json
import shutil
import subprocess
import sys

from tests.frameworks.megatron_lm.commands import DENSE
from tests.studies import ROOT

SOURCE = ROOT / "nemo_tune"
NEW_ROW = """
    _row("fused_swiglu", "switch", "nothing", _field("model", "bias_swiglu_fusion"), optional=True),
)  # fmt: skip
"""
EXPORTS = """
import json, sys
from nemo_tune.frameworks import build_space, framework_of
from nemo_tune.frameworks.worker.job import JobSpec
from nemo_tune.knobs import places_in
from nemo_tune.spec import read

print(places_in("live")["fused_swiglu"].path)
for workload in json.loads(sys.argv[1]):
    cluster = {"gpu": "h100", "gpus_per_node": 8}
    spec = read({"workload": workload, "cluster": cluster, "space": {"fused_swiglu": True}})
    space = build_space(spec)
    assert "fused_swiglu" not in space.candidate(type(space.valid[0].settings)()).resolved
    job = JobSpec(spec.workload.model_dump(mode="json"), settings=dict(space.valid[0].resolved))
    print(framework_of(spec).export_overrides(job, None))
"""


def test_a_plain_knob_is_named_in_few_files():
    files = [file for file in SOURCE.rglob("*") if file.suffix in (".py", ".json")]
    naming = [file.name for file in files if "gc_interval" in file.read_text()]
    assert "knobs.py" in naming
    assert len(naming) <= 4, naming


def test_the_rows_need_only_the_standard_library():
    subprocess.run([sys.executable, "-I", "-S", SOURCE / "knobs.py"], check=True)


def test_one_new_row_reaches_all_three_frameworks_and_the_read_back(tmp_path):
    rows = shutil.copytree(SOURCE, tmp_path / "nemo_tune") / "knobs.py"
    rows.write_text(rows.read_text().replace("\n)  # fmt: skip\n", NEW_ROW))
    workloads = [
        {"recipe": "llama3_8b"},
        {"framework": "bridge", "recipe": "llama3_8b"},
        {"framework": "megatron", "command": f"python pretrain_gpt.py {DENSE}"},
    ]
    command = [sys.executable, "-c", EXPORTS, json.dumps(workloads)]
    words = subprocess.check_output(command, cwd=tmp_path, text=True).split()
    assert {
        "model.bias_swiglu_fusion",
        "model.config.bias_swiglu_fusion=True",
        "model.bias_swiglu_fusion=true",
        "--bias-swiglu-fusion",
    } <= set(words)
