import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import read
from nemo_tune.starter.schema import json_schema

ROOT = Path(__file__).parents[2]
STUDIES = sorted([*ROOT.glob("studies/*.yaml"), *ROOT.glob("studies/*/study.yaml")])
validator = Draft7Validator(json_schema())


def test_the_copy_in_the_docs_is_current():
    Draft7Validator.check_schema(json_schema())
    stored = json.loads((ROOT / "docs/study.schema.json").read_text())
    assert stored == json_schema(), "python -m nemo_tune.starter.schema > docs/study.schema.json"


def keys_of(section, prefix=""):
    for name, key in section["properties"].items():
        yield prefix + name
        for inner in re.findall(r'#/\$defs/(?!Space)(\w+)"', json.dumps(key)):
            yield from keys_of(validator.schema["$defs"][inner], f"{prefix}{name}.")


def test_the_manual_lists_every_key_and_no_other():
    page = (ROOT / "docs/study-file.md").read_text()
    tables = page.partition("\n## Keys")[2].partition("\n## ")[0]
    first_cells = " ".join(re.findall(r"^\|(.*?)\|", tables, re.M))
    assert sorted(re.findall("`(.*?)`", first_cells)) == sorted(keys_of(validator.schema))


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: str(file.relative_to(ROOT)))
def test_it_accepts_the_example_studies(file):
    study = YAML(typ="safe").load(file)
    validator.validate(study)
    if isinstance(study.get("cluster"), str):
        validator.validate({"cluster": YAML(typ="safe").load(file.parent / study["cluster"])})


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("cluster: {executor: Slurm, gpu: H100, ssh: login, account: 1234, mounts: /a}", True),
        ("cluster: {gpu: {name: h100, memory_gb: 94}, env: {A: 1}, time: 90}", True),
        ("space: {tp: auto, pp: '1,2', vp: [null, 2], precision: BF16, sp: on, mbs: 2}", True),
        ("space: {env.A: [1, 2], model.config.bias_activation_fusion: true}", True),
        ("constraints: tp < 4\nobjective: {metric: peak_memory, steps: 10-20}\nsearch:", True),
        ("space: {tensor_paralel: 2}", False),
        ("space: {tp: 0}", False),
        ("space: {global_batch_size: auto}", False),
        ("cluster: {executor: pbs}", False),
        ("search: {budget: {trails: 3}}", False),
        ("objective: {metric: speed}", False),
    ],
)
def test_it_agrees_with_the_reader(tmp_path, text, is_valid):
    (file := tmp_path / "study.yaml").write_text(f"workload: {{recipe: llama3_8b}}\n{text}\n")
    assert validator.is_valid(YAML(typ="safe").load(file)) == is_valid
    if is_valid:
        build_space(read(file))
    else:
        with pytest.raises(InputError):
            build_space(read(file))


def test_it_offers_names():
    sections = json_schema()["$defs"]
    assert '"gb200"' in json.dumps(sections["Cluster"]["properties"]["gpu"])
    assert '"mixtral_8x7b"' in json.dumps(sections["Workload"]["properties"]["recipe"])
    assert '"selective"' in json.dumps(sections["knob.recompute"])
