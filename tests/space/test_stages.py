import pytest
from hypothesis import given
from hypothesis import strategies as st

from nemo_tune.space.stages import Stages, fitting_stages, miscount, misfit


@pytest.mark.parametrize(
    ("layers", "pp", "vp", "expected"),
    [
        (32, 4, 2, Stages()),
        (126, 8, 8, Stages(embedding=True, loss=True)),
        (31, 4, 1, Stages(loss=True)),
        (61, 16, 1, Stages(first=3, last=2)),
        (20, 2, 4, Stages(last=8)),
        (32, 1, 1, Stages()),
    ],
)
def test_the_split_that_is_chosen(layers, pp, vp, expected):
    assert fitting_stages(layers, pp, vp, Stages(), ()) == expected


def test_the_recipes_own_split_is_kept_where_it_fits():
    own = Stages(first=6, last=6)
    assert fitting_stages(32, 4, 1, own, ()) == own
    assert fitting_stages(32, 4, 4, own, ()) == Stages()


def test_a_value_that_the_study_fixes_stays_even_where_it_does_not_fit():
    stages = fitting_stages(32, 4, 1, Stages(), ((0, 6),))
    assert stages == Stages(first=6)
    assert "26 layers" in misfit(32, 4, 1, stages)


@given(st.integers(2, 130), st.integers(2, 16), st.integers(1, 8))
def test_an_accepted_split_holds_every_layer_in_whole_chunks(layers, pp, vp):
    stages = fitting_stages(layers, pp, vp, Stages(), ())
    if misfit(layers, pp, vp, stages) or miscount(layers, pp, stages):
        return
    slots = layers + stages.embedding + stages.loss
    middle = pp - len(stages.ends)
    counts = stages.ends + [(slots - sum(stages.ends)) // max(middle, 1)] * middle
    assert sum(counts) == slots
    assert all(count > 0 and count % vp == 0 for count in counts)
