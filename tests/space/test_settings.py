import copy

import pytest

from nemo_tune.space.settings import Settings


def test_settings_are_a_frozen_mapping_with_attributes():
    settings = Settings({"tp": 2}, vp=None, sequence_parallel=True)
    assert (settings.tp, settings["vp"], settings.get("pp", 1)) == (2, None, 1)
    assert str(settings) == "tp=2 vp=null sequence_parallel=true"
    assert copy.deepcopy(settings) == dict(settings) == {**settings}
    with pytest.raises(AttributeError, match="pp is not among these settings"):
        _ = settings.pp
    with pytest.raises(AttributeError):
        settings.tp = 4


def test_the_order_of_the_knobs_does_not_matter():
    assert len({Settings(tp=2, pp=1), Settings(pp=1, tp=2), Settings(tp=1, pp=2)}) == 2
