import pytest

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import read

STUDY = "workload: {recipe: llama3_8b}\ncluster: {executor: slurm, nodes: 2, gpu: h100}\n"


@pytest.fixture
def choices(tmp_path):
    def choices(*lines, changes=()):
        section = "".join(f"\n  {line}" for line in lines)
        (file := tmp_path / "study.yaml").write_text(f"{STUDY}space:{section}")
        return build_space(read(file, changes)).choices

    return choices


@pytest.mark.parametrize(
    ("line", "knob", "values"),
    [
        ("tp: 2", "tp", (2,)),
        ("tp: [2, 1, 2]", "tp", (2, 1)),
        ("tp: 1, 2 4", "tp", (1, 2, 4)),
        ("tp: AUTO", "tp", (1, 2, 4, 8)),
        ("nodes: auto", "nodes", (1, 2)),
        ("tensor_model_parallel_size: 2", "tp", (2,)),
        ("trainer.strategy.context_parallel_size: 2", "cp", (2,)),
        ("vp: [null, 1, 2]", "vp", (1, 2)),
        ("sp: [off, yes]", "sequence_parallel", (False, True)),
        ("recompute: [None, Full]", "recompute", ("none", "full")),
        ("env.DEVICES: 0,1", "env.DEVICES", ("0,1",)),
        ("env.MODE: [auto, no, 1.10]", "env.MODE", ("auto", "no", "1.10")),
        ("optim.config.lr: [1e-4, null]", "optim.config.lr", (1e-4, None)),
    ],
)
def test_spellings(choices, line, knob, values):
    assert choices(line) == {"switches": ("nvidia",), knob: values}


def test_with_no_section_the_usual_knobs_are_auto(choices):
    assert choices()["precision"] == ("bf16", "fp8")
    assert choices(changes=["cluster.gpu=a100"])["precision"] == ("bf16",)
    assert "ep" not in choices()
    assert choices(changes=["workload.recipe=mixtral_8x7b"])["ep"] == (1, 2, 4, 8)
    assert choices("{}") == {"switches": ("nvidia",)}


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        ("tensor_paralel: 2", "is not a knob. Did you mean tp?"),
        ("dp: 2", "is not a knob: data parallelism is what tp, pp and cp leave."),
        ("pipeline_model_parallel_size: 2", "is another name for pp"),
        ("tp: []", "is an empty list."),
        ("tp:", "must be a whole number of 1 or more, not null."),
        ("tp: 1.5", "must be a whole number of 1 or more, not 1.5."),
        ("global_batch_size: 1,024", "1,024 is read as a list."),
        ("global_batch_size: auto", "has no automatic values."),
        ("precision: fp16", "fp16 is not a value."),
        ("env.HF_TOKEN: [a]", "looks like a secret"),
        ("nodes: [1, 4]", "asks for 4 nodes, and cluster.nodes is 2."),
    ],
)
def test_an_error_is_one_line_with_its_place(choices, line, problem):
    with pytest.raises(InputError) as raised:
        choices("pp: 1", line)
    [message] = str(raised.value).splitlines()
    assert f"study.yaml:5: space.{line.partition(':')[0]}: {problem}" in message
