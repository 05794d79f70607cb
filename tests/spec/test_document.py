import json
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.errors import InputError
from nemo_tune.spec.document import parse, typed


def test_the_key_decides_a_values_type(study):
    spec = study(
        "name: 25.10\n"
        "cluster:\n  time: 4:00:00\n  account: 0123\n  partition: no\n  image: a#b:25.10\n"
        "  env: {A: no, B: 1.10, C: 0x1F, D: 2025-01-01, E: True}\n"
        "  sbatch: {reservation: 007, comment: 25.10, mem: 0, exclusive: true}\n"
    )
    cluster = spec.cluster
    assert (spec.name, cluster.time, cluster.account) == ("25.10", 14400, "0123")
    assert (cluster.partition, cluster.image) == ("no", "a#b:25.10")
    assert list(cluster.env.values()) == ["no", "1.10", "0x1F", "2025-01-01", "True"]
    assert list(cluster.sbatch.values()) == ["007", "25.10", 0, True]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        *(("1e-4", 1e-4), ("8_192", 8192), ("-3", -3), ("False", False), ("no", "no")),
        *(("null", None), ("None", None), ("none", "none"), ("'1'", "1"), ("[1, a]", [1, "a"])),
        ("\u201c1\u201d", "1"),
    ],
)
def test_an_override_has_no_key_to_decide(study, text, value):
    spec = study(f"workload:\n  recipe: llama3_8b\n  overrides:\n    a.b: {text}")
    assert repr(spec.workload.overrides["a.b"]) == repr(value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "search:\n  seed: 1\n  seed: 2",
            "3: seed is given twice. Keep one.",
        ),
        ("search:\n\tseed: 1", "2: is not YAML: * Use spaces, not tabs."),
        (
            "search:\n    seed: 1\n  parallel: 2",
            "3: is not YAML: * Check its indentation and quotes.",
        ),
        ("name: a\n---\nname: b", "2: is not YAML: *"),
        ("search: *absent", "1: is not YAML: *"),
        ("name: a\noutput: !env HOME", "2: a YAML tag, *"),
        ("name: !!python/object/apply:os.getcwd []", "1: a YAML tag, *"),
        ("search: {[a]: 1}", "1: search: has a key that is not a word. Quote it."),
        ("search: {<<: 1}", "1: is not YAML: *"),
        ("a: &a {x: 1}\nb: {<<: *a, y: s3cret,\n  y: 2}", "3: y is given twice. Keep one."),
    ],
)
def test_bad_yaml(refusal, text, message):
    start, _, end = f"study.yaml:{message}".partition("*")
    assert refusal(text).startswith(start)
    assert refusal(text).endswith(end)


def test_anchors_merges_and_no_break_spaces():
    text = "a: &a {x: 1, y: 2}\nb:\n\xa0\xa0y: 3\n\xa0\xa0<<: *a\n"
    assert typed(parse(text, "f").data["b"]) == {"x": 1, "y": 3}


BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(15))


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("name: " + "[" * 100_000, ":1: is nested over 20 deep"),
        ("name:\n" + "- 1\n" * 200_000, "has over 10,000 values"),
        (BOMB, "with its aliases expanded"),
        ("name: &a [*a]", "with its aliases expanded"),
        ("search: &a {<<: *a}", "with its aliases expanded"),
    ],
    ids=["nesting", "values", "aliases", "a list in itself", "a mapping merged into itself"],
)
def test_limits(refusal, text, problem):
    assert problem in refusal(text)


words = st.text(max_size=6)
data = st.recursive(
    st.none() | st.booleans() | st.integers(-(10**20), 10**20) | words,
    lambda inner: st.lists(inner) | st.dictionaries(words.filter(lambda key: key != "<<"), inner),
    max_leaves=8,
)


@given(data)
def test_json_is_read_as_json_reads_it(value):
    assert typed(parse(json.dumps(value), "f").data) == value


@given(st.text("a1:-,[]{}&*!|>'\"#%?<\\ \t\n\x85\u2028", max_size=20) | st.text(max_size=10))
def test_any_text_is_read_or_refused(text):
    with suppress(InputError):
        typed(parse(text, "f").data)
