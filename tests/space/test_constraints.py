import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.errors import InputError
from nemo_tune.frameworks import build_space
from nemo_tune.spec import read

STUDY = {
    "workload": {"recipe": "llama3_8b", "global_batch_size": 16},
    "cluster": {"gpus_per_node": 8, "gpu": "h100"},
    "space": {"tp": [1, 2, 4], "precision": "fp8", "env.MODE": "1", "optim.config.lr": 0.1}
    | {"switches": "recipe"},
}


def kept(*expressions, functions=()):
    space = build_space(read(STUDY | {"constraints": expressions}), functions)
    return [candidate.tp for candidate in space.valid]


@pytest.mark.parametrize(
    ("expression", "tps"),
    [
        ("tp * cp < gpus_per_node", [1, 2]),  # the recipe's cp is 2
        ("1 < tensor_model_parallel_size <= 2", [2]),
        ("tp in (1, 4) and not sp", [1, 4]),
        ("dp >= 2 or tp ** 2 == 16", [1, 2, 4]),
        ("micro_batches == 8", [2]),
        ("hidden // tp >= seq_length / 4", [1, 2]),
        ("tp == 1 if precision == fp8 else true", [1]),
        ("max(tp, 2) == 2 * int(env.MODE)", [1, 2]),
        ("tp * optim.config.lr > 0.3", [4]),
        ("gc_interval == null and tp != 2", [1, 4]),
    ],
)
def test_expressions(expression, tps):
    assert kept(expression) == tps


@pytest.mark.parametrize(
    ("expression", "problem"),
    [
        ("tp = 2", "is not an expression"),
        ("tp > 1 && pp > 1", "is not an expression"),
        ("layer > 2", "layer is not known here. Did you mean layers"),
        ("__import__('os').getcwd()", "cannot be called"),
        ("tp.__class__", "is not known here"),
        ("(lambda: 1)", "Lambda is not allowed"),
        ("[n for n in (1, 2)]", "ListComp is not allowed"),
        ("1 << 9999999999", "LShift is not allowed"),
        ("9 ** 9 ** 9", "the power is too large"),
        ("'a' * 10 ** 12", "raised IterableTooLong"),
        ("tp + " * 100 + "1", "is over 500 characters"),
        ("(" * 240 + "1" + ")" * 240, "is not an expression"),
        ("-" * 499 + "1", "is not an expression: it is nested too deep|raised RecursionError"),
        ("1 / (tp - 2)", "raised ZeroDivisionError: .* for tp=2 "),
        ("absent.py:rule", "does not exist"),
    ],
    ids=lambda text: text[:20],
)
def test_refusals(expression, problem):
    with pytest.raises(InputError, match=rf"^study: constraints\[1\]: .*({problem})"):
        kept("true", expression)


WORDS = ["tp", "vp", "fp8", "null", "0", "9", "1e999", "'a'", "+", "*", "**", "/", "%", "<", "-"]
WORDS += ["(", ")", "[", "]", ",", ".", "in", "not", "min(", "int("]


@given(st.lists(st.sampled_from(WORDS), max_size=7).map(" ".join))
def test_any_expression_is_judged_or_refused(expression):
    try:
        assert set(kept(expression)) <= {1, 2, 4}
    except InputError as error:
        assert str(error).startswith("study: constraints[0]: ")


def test_a_function_in_a_file(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "site_limits.py").write_text("LEAST_DP = 2")
    (file := tmp_path / "checks.py").write_text(
        "from site_limits import LEAST_DP\ndef wide(settings): return settings.dp >= LEAST_DP"
    )
    assert (
        kept(f"{file}:wide") == kept("~/checks.py:wide") == kept("${HOME}/checks.py:wide") == [1, 2]
    )
    with pytest.raises(InputError, match=r"has no function wid\. Did you mean wide"):
        kept(f"{file}:wid")
    file.write_text("def wide(")
    with pytest.raises(InputError, match="raised SyntaxError"):
        kept(f"{file}:wide")


def test_functions_from_python_join_the_studys():
    def small(settings):
        return settings["tp"] < 4

    space = build_space(read(STUDY | {"constraints": "tp != 1"}), [small, lambda settings: False])
    assert space.rejected == {"tp != 1": 1, "small": 1, "constraints[1]": 1}
    with pytest.raises(InputError, match=r"constraints\[0\] raised AttributeError: tpp is not"):
        kept(functions=[lambda settings: settings.tpp])
