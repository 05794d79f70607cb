import pytest

from nemo_tune.frameworks import build_space
from nemo_tune.space.knobs import KNOBS
from nemo_tune.space.pipeline_layout import (
    balanced_layout,
    chunks_of,
    layers_per_rank,
    layout_misfit,
)
from nemo_tune.spec import read


def deepseek(knobs, framework="nemo"):
    cluster = {"executor": "slurm", "gpu": "gb200", "nodes": 64}
    workload = {"framework": framework, "recipe": "deepseek_v3"}
    return read({"workload": workload, "cluster": cluster, "space": {"tp": 1, "ep": 32, **knobs}})


def test_repeats_commas_and_lists():
    assert chunks_of("Et*3|(tt|)*2,m|L") == ("Ettt", "tt", "tt", "m", "L")
    assert chunks_of([["embedding", "decoder"], ["decoder", "loss"]]) == ("Et", "tL")
    assert layers_per_rank("Et*3|(tt|)*2,tL", pp=2) == [5, 3]


@pytest.mark.parametrize("text", ["Ex|L", "E(tt|L", "Et*|L", "((t*999)*999)*999", "Et*99999L"])
def test_what_is_no_layout(text):
    with pytest.raises(ValueError, match="is not a pipeline layout"):
        KNOBS["pipeline_layout"].parse(text)


def test_every_balanced_layout_is_one_that_megatron_takes():
    layouts = [(n, c, balanced_layout(n, c, 1)) for n in range(1, 130) for c in range(2, 65)]
    assert sum(layout is not None for *_, layout in layouts) > 1000
    for layers, chunks, layout in layouts:
        if layout:
            assert layout_misfit(layout, chunks, 1, layers, 1) is None
            assert all(chunks_of(layout))
            assert max(layers_per_rank(layout, chunks)) == -(-layers // chunks)


@pytest.mark.parametrize("framework", ["nemo", "bridge"])
@pytest.mark.parametrize(
    ("pp", "vp", "chunks"),
    [(4, 4, ("Etttt", *["tttt"] * 14, "tmL")), (8, 4, ("Et", *["tt"] * 30, "mL"))],
)
def test_deepseek_gets_nvidias_layout(framework, pp, vp, chunks):
    [candidate] = build_space(deepseek({"pp": pp, "vp": vp}, framework)).valid
    assert chunks_of(candidate.resolved.pipeline_layout) == chunks
    assert candidate.stages == (None, None, False, False)


def test_a_layout_sets_vp():
    [candidate] = build_space(deepseek({"pp": 2, "pipeline_layout": "E(t*16|)*3, t*13 mL"})).valid
    assert candidate.vp == 2


def test_none_is_chosen_against_the_study():
    knobs = {"pp": 4, "vp": 4}
    assert build_space(deepseek(knobs | {"pipeline_layout": None})).rejected == {"layers": 1}
