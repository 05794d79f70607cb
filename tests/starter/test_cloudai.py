import itertools

import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.frameworks.bridge.catalogue import description_of
from nemo_tune.spec import read
from nemo_tune.starter.cloudai import convert_cloudai

TEST = """\
name = "sweep"
test_template_name = "NeMoRun"
[cmd_args]
docker_image_url = "registry.example.com#team/nemo:25.10"
task = "pretrain"
recipe_name = "cloudai_llama3_8b_recipe"
num_layers = 16
data = {global_batch_size = 64, seq_length = 4096, micro_batch_size = [1, 2]}
log.ckpt.save_last = false
[cmd_args.trainer]
num_nodes = 1
max_steps = 100
strategy = {tensor_model_parallel_size = [1, 2], context_parallel_size = 1}
plugins = {fp8 = "hybrid", fp8_params = false, fp8_margin = 1}
[extra_env_vars]
SHARED = "test"
NCCL_ALGO = ["Ring", "Tree"]
"""
SCENARIO = """\
name = "night"
[[Tests]]
id = "first"
test_name = "sweep"
num_nodes = "2"
time_limit = "00:60:00"
"""
SYSTEM = """\
scheduler = "slurm"
default_partition = "big"
account = "007"
gpus_per_node = 4
mpi = "pmix"
output_path = "out"
extra_sbatch_args = ["--qos high", "--exclusive", "--nodes=3"]
[global_env_vars]
SHARED = "system"
DEVICES = "0,1"
"""


@pytest.fixture
def convert(tmp_path):
    """Converts files with these contents. Gives the study, and all that was printed or written."""
    counter = itertools.count()

    def convert(*texts, encoding="utf-8"):
        files = [tmp_path / f"{next(counter)}.toml" for _ in texts]
        for file, text in zip(files, texts, strict=True):
            file.write_bytes(text.encode(encoding))
        lines = convert_cloudai(files, output := files[0].with_suffix(".yaml"))
        return read(output), "\n".join([*lines, output.read_text()])

    return convert


@pytest.mark.parametrize("texts", [*itertools.permutations([TEST, SCENARIO, SYSTEM])], ids=range(6))
def test_three_files_in_any_order(convert, texts):
    spec, said = convert(*texts)
    workload, cluster, space = spec.workload, spec.cluster, build_space(spec)
    assert (workload.recipe, workload.model.layers) == ("llama3_8b", 16)
    assert (workload.global_batch_size, workload.seq_length) == (64, 4096)
    assert workload.overrides == {"trainer.plugins.fp8_margin": 1}
    assert (cluster.nodes, cluster.gpus_per_node, cluster.time) == (2, 4, 3600)
    assert (cluster.account, cluster.partition, cluster.srun) == ("007", "big", ("--mpi=pmix",))
    assert cluster.image == "registry.example.com#team/nemo:25.10"
    assert cluster.sbatch == {"qos": "high", "exclusive": True}
    assert cluster.env == {"SHARED": "test", "DEVICES": "0,1"}
    assert space.choices == {
        "switches": ("nvidia",),
        "env.NCCL_ALGO": ("Ring", "Tree"),
        "micro_batch_size": (1, 2),
        "tp": (1, 2),
        "cp": (1,),
        "precision": ("fp8",),
        "fp8_params": (False,),
    }
    assert len(space.valid) == 8
    lost = said.partition("Not carried over:")[2].partition("To know:")[0]
    assert all(name in lost for name in ("log.ckpt", "output_path", "--nodes", "cloudai_llama3"))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(convert, encoding):
    saved, _ = convert(TEST.replace("\n", "\r\n"), encoding=encoding)
    assert saved.model_dump() == convert(TEST)[0].model_dump()


@pytest.mark.parametrize("place", ["", "test_spec."])
def test_a_test_inside_its_scenario(convert, place):
    spec, said = convert(f"""
        [[Tests]]
        id = "network"
        test_template_name = "NcclTest"
        [[Tests]]
        id = "scale"
        num_nodes = [1, 2]
        {place}test_template_name = "NeMoRun"
        {place}cmd_args = {{recipe_name = "llama3_8b", trainer.max_steps = 10}}
    """)
    assert build_space(spec).choices == {"switches": ("nvidia",), "nodes": (1, 2)}
    assert spec.objective.metric == ("tokens_per_second_per_gpu",)
    assert spec.objective.steps == (5, 9)
    assert "test network: it is no NeMoRun or MegatronBridge or MegatronRun test" in said


def test_a_scenario_changes_its_test(convert):
    spec, _ = convert(TEST, SCENARIO + "cmd_args.trainer.strategy.context_parallel_size = [1, 2]")
    assert (build_space(spec).choices["tp"], build_space(spec).choices["cp"]) == ((1, 2), (1, 2))


def test_arguments_written_as_text(convert):
    extra = '[extra_cmd_args]\n"trainer.max_steps" = "6"\n"model.config.qk_layernorm" = "False"'
    spec, _ = convert(TEST + extra)
    assert spec.objective.steps == (3, 5)
    assert spec.workload.overrides["model.config.qk_layernorm"] is False


def test_a_test_that_sets_no_knob_sweeps_none(convert):
    spec, said = convert('test_template_name = "NeMoRun"\ncmd_args.recipe_name = "llama3_8b"')
    assert len(build_space(spec).valid) == 1
    assert "sweeps nothing" in said


def test_fine_tuning(convert):
    test = TEST.replace('"pretrain"', '"finetune"')
    spec, _ = convert(test + "[cmd_args.peft]\ntarget_modules = \"\\\"['qkv', 'fc1']\\\"\"")
    assert spec.workload.task == "lora"
    assert build_space(spec).choices["lora_targets"] == ("qkv,fc1",)
    assert convert(test.replace("num_layers = 16", 'peft = "None"'))[0].workload.task == "sft"


def test_secrets_are_neither_written_nor_printed(convert):
    test = TEST.replace("num_layers", 'model.hf_token = "hush"\nnum_layers')
    test += 'HF_TOKEN = "hush"\nMY_API_KEY = ["hush"]\nPROXY = "http://me:hush@proxy.example.com"'
    system = 'extra_srun_args = "--export=ALL,HF_TOKEN=hush --label"\n' + SYSTEM
    spec, said = convert(test, system + 'RUN = "$SLURM_JOB_ID"')
    assert "hush" not in said
    assert set(spec.cluster.secrets) == {"HF_TOKEN", "MY_API_KEY", "PROXY"}
    assert spec.cluster.srun == ("--mpi=pmix", "--label")
    assert "RUN: it needs a shell" in said


@pytest.mark.parametrize(
    ("texts", "problem"),
    [
        (["name = "], r"0\.toml: is not TOML"),
        (["a = " + "[" * 30 + "]" * 30], r"0\.toml: is nested over 20 deep"),
        (["a = " + "[" * 5000 + "]" * 5000], r"0\.toml: is nested over 20 deep"),
        ([TEST + "a." * 100_000 + "a = 1"], r"0\.toml: has a key that is nested over 20 deep"),
        (['name = "x"'], "no CloudAI test, scenario or system"),
        ([SYSTEM], "hold no test"),
        ([SCENARIO], "test sweep: .* its file was not given"),
        ([TEST, SYSTEM, SYSTEM], "both system files"),
        (["Tests = 3"], r"Start each with \[\[Tests\]\]"),
        (['test_template_name = "NeMoRun"\ncmd_args = 3'], "cmd_args .* is not a table"),
        ([TEST.replace("llama3", "lama3")], "Did you mean llama3_8b"),
        ([TEST.replace("num_nodes = 1", "num_nodes = 1.5")], "num_nodes is 1.5"),
        ([TEST.replace("context_parallel_size = 1", "context_parallel_size = 0")], "space.cp"),
    ],
)
def test_bad_files_are_refused_and_nothing_is_written(convert, tmp_path, texts, problem):
    with pytest.raises(InputError, match=problem):
        convert(*texts)
    assert not list(tmp_path.glob("*.yaml"))


MEGATRON_RUN = """\
name = "gpt"
test_template_name = "MegatronRun"
extra_env_vars = {RANK = "$SLURM_PROCID", MASTER_PORT = "1234", NCCL_DEBUG = "WARN"}
[cmd_args]
docker_image_url = "nvcr.io#nvidia/nemo:26.06"
run_script = "/opt/lm/pretrain_gpt.py"
num_layers = 8
micro_batch_size = [1, 2]
tensor_model_parallel_size = [2, 4]
lr = [0.1, 0.2]
bf16 = ""
data_path = "1 /a 2 /b"
hf_token = "hush"
train_iters = 20
[extra_cmd_args]
"--swiglu" = ""
"""
MEGATRON_BRIDGE = """\
name = "qwen"
test_template_name = "MegatronBridge"
git_repos = [{url = "https://example.com/Megatron-Bridge.git", commit = "v0.3.0"}]
[cmd_args]
gpu_type = "gb200"
container_image = "nvcr.io#nvidia/nemo:26.06"
model_family_name = "qwen"
model_recipe_name = "qwen3_30b_a3b"
gpus_per_node = 4
num_gpus = 8
compute_dtype = "fp8_mx"
hf_token = "hush"
enable_vboost = true
mb = [1, 2]
gb = 64
ep = [4, 8]
et = 1
pp = 1
recompute_modules = ["[mlp, moe_act]", "[]"]
cuda_graph_impl = "none"
use_megatron_fsdp = false
"""


def test_a_megatron_run_test_becomes_its_command(convert):
    spec, said = convert(MEGATRON_RUN, SYSTEM)
    space = build_space(spec)
    assert space.choices == {"switches": ("nvidia",), "tp": (2, 4), "micro_batch_size": (1, 2)}
    shape, baseline = space.scenario.shape, space.baseline().resolved
    assert (shape.layers, shape.hidden, shape.gated_mlp) == (8, 4096, True)
    assert (baseline.recompute, baseline.global_batch_size) == ("selective", 16)  # CloudAI's own
    assert " --bf16 --data-path 1 /a 2 /b " in " ".join(spec.workload.command)
    assert (spec.objective.steps, spec.cluster.env.keys() & {"RANK", "MASTER_PORT"}) == (
        (10, 20),
        set(),
    )
    assert "lr: it is no knob" in said and "hush" not in said


def test_a_megatron_bridge_test_becomes_its_recipe(convert):
    spec, said = convert(MEGATRON_BRIDGE)
    workload, cluster, space = spec.workload, spec.cluster, build_space(spec)
    assert (workload.framework, workload.global_batch_size) == ("bridge", 64)
    assert (cluster.gpu.name, cluster.nodes, cluster.gpus_per_node) == ("gb200", 2, 4)
    assert workload.recipe == "qwen3_30b_a3b_pretrain_8gpu_gb200_fp8mx_config"
    assert "perf_recipes" in description_of(workload.recipe, "pretrain")["parts"]["source"]
    assert {c.resolved.fp8_recipe for c in space.valid} == {"mxfp8"}
    assert {c.resolved.get("recompute_modules") for c in space.valid} == {None, "mlp,moe_act"}
    assert len(space.valid) == 8
    assert (space.choices["cuda_graphs"], space.choices["fsdp"]) == ((False,), (False,))
    assert "enable_vboost: has no counterpart" in said and "hush" not in said


def test_a_gpu_that_the_table_lacks_gets_no_figures(convert):
    spec, said = convert(MEGATRON_BRIDGE.replace("gb200", "b100"))
    assert spec.cluster.gpu is None and "The GPU b100 is not a known one" in said


def test_a_model_with_no_benchmark_takes_its_recipe_and_nvidias_switches(convert):
    test = MEGATRON_BRIDGE.replace("qwen3_30b_a3b", "olmoe_7b")
    spec, said = convert(test)
    assert spec.workload.recipe == "olmoe_7b" and "switches" not in spec.space
    assert "has no such benchmark" in said
