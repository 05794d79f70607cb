"""Applying a change to a recipe's objects."""

from types import SimpleNamespace

import pytest

from nemo_tune.frameworks.nemo.worker.recipe_edits import EDITOR
from nemo_tune.frameworks.worker.edits import Change
from nemo_tune.frameworks.worker.messages import SetupError


def test_a_word_that_only_looks_like_a_switch_is_refused_where_a_switch_stands():
    recipe = SimpleNamespace(fusion=True, save_last=True, language="en")
    EDITOR.apply(recipe, [Change("save_last", "link"), Change("language", "no")])
    assert (recipe.save_last, recipe.language) == ("link", "no")
    with pytest.raises(SetupError, match="Give true or false"):
        EDITOR.apply(recipe, [Change("fusion", "no")])
