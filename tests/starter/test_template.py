import json

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import FRAMEWORKS, build_space, framework_of
from nemo_tune.frameworks.nemo.catalogue import recipe_names
from nemo_tune.spec import read
from nemo_tune.starter.sinfo import Partition, best_partition
from nemo_tune.starter.template import write_study


@pytest.fixture
def output(tmp_path, monkeypatch):
    """A study file's path, on a machine with no Slurm."""
    monkeypatch.setenv("PATH", str(tmp_path))
    return tmp_path / "new folder" / "study.yaml"


SAMPLED = ("gemma2_9b", "gpt_oss_20b", "mamba2_130m", "mixtral_8x7b", "t5_220m")
LLAMA_70B = {
    "model_type": "llama",
    "num_hidden_layers": 80,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}


@pytest.mark.parametrize(
    "recipe",
    [pytest.param(n, marks=[] if n in SAMPLED else pytest.mark.exhaustive) for n in recipe_names()],
)
def test_every_recipe_gets_a_study_with_valid_candidates(output, recipe):
    write_study(recipe, output)
    space = build_space(read(output))
    assert space.spec.workload.recipe == recipe
    assert space.baseline() or space.valid


def test_the_default_study(output):
    lines = write_study(None, output)
    assert f"`nemo-tune check '{output}'`" in lines[-1]
    first_line = output.read_text().splitlines()[0]
    assert (output.parent / first_line.partition("$schema=")[2]).is_file()
    assert len(build_space(read(output)).valid) > 10
    assert build_space(read(output, ["workload.task=lora"])).valid


def test_every_commented_key_works_once_uncommented(output):
    write_study(None, output)
    text = output.read_text().replace("task: pretrain", "task: lora")
    keys = ("checkpoint", "data", "account", "partition", "time")
    for key in (*keys, "python", "constraints", "  - "):
        assert f"# {key}" in text
        text = text.replace(f"# {key}", key)
    output.write_text(text)
    assert (spec := read(output)).cluster.account == "my-account"
    assert build_space(spec).valid


@pytest.mark.parametrize("framework", ["nemo", "bridge"])
def test_it_writes_the_space_of_a_study_that_has_none(output, framework):
    write_study("llama3_8b", output, framework)
    written = build_space(read(output))
    assert written.spec.workload.framework == framework
    assert written.valid == build_space(written.spec.model_copy(update={"space": None})).valid
    assert written.recommended()


@pytest.mark.parametrize(
    ("source", "framework", "recipe"),
    [("my llama", None, None), ("my llama/config.json", "nemo", "llama3_8b")],
)
def test_a_hugging_face_config(output, tmp_path, monkeypatch, source, framework, recipe):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my llama").mkdir()
    (tmp_path / "my llama" / "config.json").write_text(json.dumps(LLAMA_70B))
    write_study(source, output, framework)
    spec = read(output)
    assert (spec.name, spec.workload.framework) == ("my llama", framework or "bridge")
    assert (spec.workload.recipe, framework_of(spec).scenario().layers) == (recipe, 80)
    assert spec.cluster.nodes == 8


@pytest.mark.parametrize(
    ("model", "gpu", "nodes", "sizes", "said"),
    [
        ("meta-llama/Meta-Llama-3-70B", "H100", 8, (8192, 256), "as NVIDIA benchmarks"),
        ("llama3_70b", "h100", 16, (8192, 512), "as NVIDIA benchmarks"),
        ("Qwen/Qwen3-8B", "gb200", 3, (4096, 768), "in place of the recipe's 4,096 tokens"),
        ("llama3_8b_128k", "h100", 4, (131072, 512), "the recipe's own"),
    ],
)
def test_a_steps_sizes_are_stated_with_their_source(output, model, gpu, nodes, sizes, said):
    lines = write_study(model, output, None, gpu, nodes)
    spec = read(output)
    assert (spec.cluster.gpu.name, spec.cluster.nodes) == (gpu.lower(), nodes)
    assert (spec.workload.seq_length, spec.workload.global_batch_size) == sizes
    assert said in " ".join(lines) and said in output.read_text()


def test_a_name_on_the_hub_gets_the_benchmark_of_its_shape(output, tmp_path, monkeypatch):
    cached = tmp_path / "hub/models--maker--large"
    (cached / "snapshots/abc").mkdir(parents=True)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("abc")
    (cached / "snapshots/abc/config.json").write_text(json.dumps(LLAMA_70B))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    write_study("maker/large", output, nodes=8)
    assert "model: maker/large" in output.read_text()
    assert (read(output).name, read(output).workload.seq_length) == ("large", 8192)


@pytest.mark.parametrize("name", ["meta-llama/Llama-3.1-8B", "meta-llama/Meta-Llama-3.1-8B"])
def test_a_gated_model_that_has_a_recipe_needs_no_hub(output, name):
    write_study(name, output)
    assert read(output).workload.recipe == "llama31_8b"


def test_a_large_model_gets_the_nodes_that_it_needs(output):
    write_study("Llama3-70B", output)
    assert read(output).cluster.nodes >= 4


def test_a_users_own_recipe_is_found_from_the_study(output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my #1.py").touch()
    write_study("my #1.py:tiny", output)
    assert read(output).workload.recipe == f"{tmp_path}/my #1.py:tiny"


def test_refusals(output):
    with pytest.raises(InputError, match="Did you mean llama3_8b"):
        write_study("lama3_8b", output)
    with pytest.raises(InputError, match="is no file"):
        write_study("absent.py:tiny", output)
    with pytest.raises(InputError, match="does not exist"):
        write_study("absent/config.json", output)
    with pytest.raises(InputError, match="Did you mean h100"):
        write_study(None, output, given_gpu="h1000")
    with pytest.raises(InputError, match="--nodes"):
        write_study(None, output, nodes=0)
    with pytest.raises(InputError, match="Did you mean bridge"):
        write_study(None, output, "brige")
    with pytest.raises(InputError, match="--from-script"):
        write_study(None, output, "megatron")
    output.parent.mkdir()
    output.write_text("mine")
    with pytest.raises(InputError, match="exists already"):
        write_study(None, output)
    with pytest.raises(InputError, match="cannot be written"):
        write_study(None, output / "study.yaml")
    assert output.read_text() == "mine"


def test_the_partition_comes_from_real_sinfo(slurm, tmp_path):
    said = write_study(None, file := tmp_path / "study.yaml", nodes=64)
    assert any(line.startswith("The study asks for 64 nodes, and the partition") for line in said)
    cluster = read(file).cluster
    assert (cluster.partition, cluster.gpus_per_node) == ("gpu", 8)
    assert cluster.image  # the sandbox's srun takes pyxis' options


@pytest.mark.parametrize("program", ["apptainer", "singularity"])
def test_a_cluster_with_apptainer_keeps_the_image(wrap, tmp_path, program):
    wrap("sinfo", "echo 'big*|up|4|gpu:a100:4|'")
    wrap("srun", "echo 'Usage: srun'")
    wrap(program, "")
    lines = write_study(None, file := tmp_path / "study.yaml")
    assert read(file).cluster.image and "The image will run in Apptainer or Singularity." in lines


def test_a_cluster_with_no_containers(wrap, tmp_path):
    wrap("sinfo", "echo 'big*|up|4|gpu:a100:4|'")
    wrap("srun", "echo 'Usage: srun'")
    lines = write_study(None, file := tmp_path / "study.yaml")
    cluster = read(file).cluster
    assert (cluster.partition, cluster.gpu.name, cluster.image) == ("big", "a100", None)
    assert any("cluster.python" in line for line in lines)


@pytest.mark.parametrize(
    ("sinfo", "partition"),
    [
        ("cpu*|up|90|(null)|x\ng|up|4|gpu:h100:8(S:0-1)|(null)", ("g", False, 4, 8, "h100")),
        ("a*|up|2|gpu:4|ib,A100-40GB\nb|up|50|gpu:8|", ("a", True, 2, 4, "a100-40gb")),
        ("a|up|2|nvme:1,gpu:nvidia_h100_80gb_pcie:2|\n" * 2, ("a", False, 4, 2, "h100-pcie")),
        ("a*|down|9|gpu:8|\nb|up|1|gpu:v100:4|cpu", ("b", False, 1, 4, None)),
        ("a|up|1|gpu:1g.10gb:7,shard:gpu:8|", ("a", False, 1, 7, None)),
        ("sinfo: a banner\ncpu*|up|3|(null)|(null)", None),
    ],
)
def test_sinfo_as_clusters_print_it(sinfo, partition):
    assert best_partition(sinfo) == (partition and Partition(*partition))


def test_a_recipes_longest_context_is_not_taken_over(output):
    lines = write_study("llama31_70b", output, "bridge", "a100")
    assert read(output).workload.seq_length == 8192
    assert "in place of the recipe's 131,072 tokens" in " ".join(lines)


def test_a_framework_that_is_only_registered_reads_and_has_no_template(output, monkeypatch):
    monkeypatch.setitem(FRAMEWORKS, "other", FRAMEWORKS["nemo"])
    workload = {"framework": "other", "recipe": "llama3_8b"}
    assert build_space(read({"workload": workload, "space": {"cp": 1}})).valid
    with pytest.raises(InputError, match="init has no template for other"):
        write_study("llama3_8b", output, "other")
