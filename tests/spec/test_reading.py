import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.cli import main
from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import Spec, read
from nemo_tune.spec.cluster import Cluster
from nemo_tune.spec.study import Objective, SearchOptions, Train
from nemo_tune.spec.workload import Workload


def test_the_defaults(study, tmp_path):
    spec = study("search:\nobjective:\nname:")
    assert (spec.name, spec.workload.task, spec.cluster.executor) == ("study", "pretrain", "local")
    assert (spec.objective.metric, spec.objective.steps) == (("step_time",), (80, 100))
    assert spec.storage_url == f"sqlite:///{tmp_path}/runs/study/study.db"
    assert spec.cluster.gpus_per_node == 1
    assert study("cluster: {executor: slurm}").cluster.gpus_per_node == 8


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("serch: {}", "1: serch: is not a key. Did you mean search?"),
        (
            "search:\n  budget:\n    trails: 3",
            "3: search.budget.trails: is not a key. Did you mean trials?",
        ),
        (
            "cluster:\n  gpu: {name: h100, memory: 9}",
            "2: cluster.gpu.memory: is not a key. Did you mean memory_gb?",
        ),
        ("cluster:\n  nodes: two", "2: cluster.nodes: must be a valid integer, not two."),
        ("cluster:\n  nodes: 0", "2: cluster.nodes: must be greater than 0, not 0."),
        ("cluster:\n  gpu: h1000", "2: cluster.gpu: h1000 is not a known GPU. Did you mean h100?"),
        ("cluster:\n  time: soon", "2: cluster.time: soon is not a time. Write minutes"),
        (
            "cluster:\n  nodes: 2",
            "1: cluster: the local executor has 1 node, not 2. Set executor: slurm.",
        ),
        ("cluster: {executor: replay}", "1: cluster: the replay executor needs its measured rows."),
        ("cluster:\n  account: a;b", "2: cluster.account: 'a;b' holds ';'"),
        ("cluster:\n  sbatch: {job_name: x}", "2: cluster.sbatch: job-name is set for each job"),
        ("cluster:\n  sbatch: {exclude: [a, b]}", "2: cluster.sbatch.exclude: must be one word"),
        (
            "objective:\n  metric:\n  - step_time\n  - speed",
            "4: objective.metric[1]: must be 'step_time', ",
        ),
        ("objective: {steps: [100, 80]}", "1: objective.steps: steps 100-80 hold no step"),
        ("search: 3", "1: search: must be a mapping, not 3."),
        ("search: {budget: {hours: .inf}}", "1: search.budget.hours: must be a"),
        (
            "workload: {recipe: a, command: b}",
            "1: workload: has both a recipe and a command. Keep one.",
        ),
        ("workload: {recipe: my.py}", "1: workload.recipe: names a file and no function."),
        ("workload: {command: 'a \"b'}", "1: workload.command: cannot be split into words"),
        (
            "workload: {command: a, tokenizer: b}",
            "1: workload: tokenizer has no effect on a command.",
        ),
        (
            "workload: {recipe: a, task: sft, data: squad}",
            "1: workload: data.source is text. Give a tokenizer",
        ),
        (
            "train: {jobs: 2, save_at_end: false}",
            "1: train: a chain of 2 jobs that saves no checkpoint",
        ),
        ("output: ${NEMO_TUNE_UNSET}/a", "1: output: ${NEMO_TUNE_UNSET} is not set. Export it"),
    ],
)
def test_an_error_gives_the_file_line_key_and_fix(refusal, text, message):
    assert refusal(text).startswith(f"study.yaml:{message}")


def test_every_error_is_told_at_once(refusal):
    message = refusal("cluster: {executor: pbs}\nobjective: {metric: speed}\nsearch: {sed: 1}")
    assert [line.split(": ")[1] for line in message.splitlines()] == [
        *("cluster.executor", "objective.metric[0]", "search.sed")
    ]


@pytest.mark.parametrize("command", ["plan", "optimize", "check", "report", "status", "train"])
def test_bad_input_exits_with_2_and_writes_nothing(tmp_path, capsys, command):
    (file := tmp_path / "study.yaml").write_text("workload:\n  recipie: llama3_8b\n")
    assert main([command, str(file)]) == 2
    message = f"{file}:2: workload.recipie: is not a key. Did you mean recipe?\n"
    assert capsys.readouterr() == ("", message)
    assert list(tmp_path.iterdir()) == [file]


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (None, "cannot be read: No such file"),
        (b"", "holds no `key: value` lines"),
        (b"- a\n- b\n", "holds no `key: value` lines"),
        (b"PK\x03\x04\0\0\0\0", "is not a text file"),
        (b"name: a\n", "has nothing to run"),
        (b"#" * (2**20 + 1), "is over the limit of 1 MB"),
    ],
    ids=range(6),
)
def test_a_file_that_is_no_study(tmp_path, content, problem):
    file = tmp_path / "study.yaml"
    if content is not None:
        file.write_bytes(content)
    with pytest.raises(InputError, match=f"{file}: .*{problem}"):
        read(file)


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
def test_encodings_and_line_ends(tmp_path, encoding, newline):
    text = "name: größe\nworkload:\n  command: >-\n    a\n    b\n".replace("\n", newline)
    (file := tmp_path / "study.yaml").write_bytes(text.encode(encoding))
    assert (read(file).name, read(file).workload.command) == ("größe", ("a", "b"))


def test_a_mapping_that_holds_itself_is_refused():
    study = {"workload": {"recipe": "llama3_8b"}}
    study["workload"]["overrides"] = study
    with pytest.raises(InputError, match="study: is nested over 20 deep"):
        read(study)


def listed_in(spec):
    return {k: values for k, values in build_space(spec).choices.items() if k != "switches"}


def test_spellings(study):
    spec = study(
        "workload: {recipe: Llama3_8B, task: LoRA}\n"
        "cluster: {executor: Slurm, gpu: H100, ssh: login}\n"
        "space:\n  tp: 1,2,4\n  precision: BF16\n"
        "objective:\n  metric: Step_Time, peak_memory\n"
        "search: {early_stop: no}"
    )
    assert (spec.workload.task, spec.cluster.gpu.name) == ("lora", "h100")
    assert (spec.cluster.ssh.host, spec.search.early_stop) == ("login", False)
    assert spec.objective.metric == ("step_time", "peak_memory")
    assert listed_in(spec) == {"tp": (1, 2, 4), "precision": ("bf16",)}


def test_paths(study, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("SCRATCH", "/scratch")
    spec = study(
        "workload: {recipe: 'mine/my.py:tiny', tokenizer: ORG/MODEL}\n"
        "output: ~/runs\nstorage: sqlite:///a.db\n"
        "cluster:\n  image: ${SCRATCH}/nemo.sqsh\n  mounts: ['~/data:/data', code]"
    )
    assert (spec.workload.recipe_file, spec.output) == (f"{tmp_path}/mine/my.py", "/home/me/runs")
    assert spec.storage_url == f"sqlite:///{tmp_path}/a.db"
    assert (spec.cluster.image, spec.workload.tokenizer) == ("/scratch/nemo.sqsh", "ORG/MODEL")
    assert spec.cluster.mounts == ("/home/me/data:/data", f"{tmp_path}/code:{tmp_path}/code")


def test_over_ssh_a_path_is_the_clusters(refusal):
    text = "cluster: {executor: slurm, ssh: login, nemo_home: ~/nemo}"
    assert refusal(text).endswith("reached by SSH. Write it from /.")


@pytest.mark.parametrize(
    ("name", "folder"), [("../../a b", "a-b"), ("調整", "調整"), ("e\u0301", "\xe9")]
)
def test_a_name_has_its_own_folder_in_runs(study, tmp_path, name, folder):
    assert study(f"name: {name}").output_folder == tmp_path / "runs" / folder


@pytest.mark.parametrize("heading", ["", "cluster:\n"])
def test_the_cluster_as_a_file(study, refusal, tmp_path, heading):
    (file := tmp_path / "site" / "big.yaml").parent.mkdir()
    file.write_text(f"{heading}  executor: slurm\n  nodes: 4\n  image: nemo.sqsh\n")
    cluster = study("cluster: site/big.yaml", "cluster.gpu=a100").cluster
    assert (cluster.nodes, cluster.gpu.name) == (4, "a100")
    assert cluster.image == f"{tmp_path}/site/nemo.sqsh"
    assert study("", "cluster.nodes=2", "cluster=site/big.yaml").cluster.nodes == 2

    file.write_text(f"{heading}  executor: slurm\n  node: 4\n")
    line = 2 + bool(heading)
    assert refusal("cluster: site/big.yaml").startswith(f"site/big.yaml:{line}: cluster.node: ")
    assert refusal("cluster: no.yaml").startswith("study.yaml:1: cluster: no.yaml: cannot be read")


def test_set(study):
    spec = study(
        "search: {seed: 1, parallel: 2}\nspace: {tp: 1}",
        *("search.seed=2", "search.seed=3", "search.budget.trials=5", "cluster.env.A=b=c"),
        *("space.tp=[2, 4]", "space.env.B=1", "workload.overrides.optim.config.lr=1e-4"),
    )
    assert (spec.search.seed, spec.search.parallel, spec.search.budget.trials) == (3, 2, 5)
    assert (spec.cluster.env, spec.workload.overrides) == ({"A": "b=c"}, {"optim.config.lr": 1e-4})
    assert listed_in(spec) == {"tp": (2, 4), "env.B": ("1",)}
    assert study("search: {seed: 1}", "search.seed=").search.seed == 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("search.seed", "--set search.seed: has no value."),
        ("search.sed=1", "--set: search.sed: is not a key. Did you mean seed?"),
        ("serch.seed=1", "--set: serch: is not a key. Did you mean search?"),
        ("search.seed=x", "--set: search.seed: must be a valid integer, not x."),
        ("name.first=x", "--set name.first: name is one value"),
        ("space.tp=[1,", "--set space.tp:1: is not YAML"),
    ],
)
def test_a_bad_set(refusal, change, message):
    assert refusal("search: {seed: 1}", change).startswith(message)


def test_a_dict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = {"workload": {"recipe": "llama3_8b"}, "space": {"tp": range(1, 3)}, "output": Path("a")}
    spec = read(data, ["workload.task=lora"])
    assert (listed_in(spec), spec.output_folder) == ({"tp": (1, 2)}, tmp_path / "a")
    assert data["workload"] == {"recipe": "llama3_8b"}
    with pytest.raises(InputError, match=r"^study: search\.seed: must be greater than or equal"):
        read(data | {"search": {"seed": -1}})


@pytest.mark.parametrize(
    "text",
    [
        "storage: [postgresql://me:hush@db/a]",
        "storage: postgresql://me:hush@db/${NEMO_TUNE_UNSET}",
        "search: postgresql://me:hush@db/a",
        "search: postgresql://me:" + "hush" * 30 + "@db/a",
        "cluster: {env: HF_TOKEN=hush}",
        "cluster: {env: {HF_TOKEN=hush}}",
        "cluster: {env: {HF_TOKEN:hush}}",
        "cluster: {env: {HF_TOKEN: [hush]}}",
        "cluster: {secrets: [HF_TOKEN=hush]}",
        "cluster: {secrets: [hush-hush]}",
        "cluster: {ssh: {host: a, password: hush}}",
        "cluster: {image: 'docker://me:hush!@registry/a'}",
        "cluster: {sbatch: {export: 'A=b HF_TOKEN=hush'}}",
        "cluster:\n  env:\n    HF_TOKEN: hush\n    HF_TOKEN: hush",
        'cluster:\n  env:\n    HF_TOKEN: "hush',
    ],
)
def test_an_error_never_shows_a_secret(refusal, text):
    assert "hush" not in refusal(text)


def test_a_secret_is_kept_apart(study, monkeypatch):
    monkeypatch.setenv("MINE", "hush")
    spec = study("cluster: {env: {A: b, HF_TOKEN: '${MINE}'}}\nstorage: postgres://me:hush@db/a")
    assert (spec.cluster.public_env, spec.cluster.secret_env()["HF_TOKEN"]) == ({"A": "b"}, "hush")
    assert "hush" not in repr(spec)


SECTIONS = {"workload": Workload, "cluster": Cluster, "objective": Objective}
SECTIONS |= {"search": SearchOptions, "train": Train}
KEYS = [*Spec.model_fields, "space.tp", "space.a.b", "space.env.A", "workload.data.files"]
KEYS += [f"{name}.{key}" for name, section in SECTIONS.items() for key in section.model_fields]
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2)
    ),
    max_leaves=3,
)


@pytest.mark.parametrize("section", ["", *SECTIONS, "space"])
@given(data=st.data())
def test_any_value_at_any_key_is_taken_or_refused(section, data):
    keys = [key for key in KEYS if (key.split(".")[0] if "." in key else "") == section]
    change = f"{data.draw(st.sampled_from(keys))}={json.dumps(data.draw(values))}"
    try:
        build_space(read({"workload": {"recipe": "llama3_8b"}}, [change]))
    except InputError as error:
        assert str(error).startswith(("--set", "study: "))
