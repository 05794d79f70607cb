"""A job that loads a checkpoint keeps its padded vocabulary, and a verification compares alike."""

import pytest

from nemo_tune.frameworks.megatron_lm.arguments import TP, Arguments
from nemo_tune.frameworks.megatron_lm.base import own_flags_in, with_settings
from nemo_tune.frameworks.megatron_lm.flags import Flags
from nemo_tune.frameworks.megatron_lm.verification import verifying_edits
from nemo_tune.frameworks.worker.job import Stretch
from tests.frameworks.megatron_lm.commands import DENSE, Tuned


def multiple(flags):
    arguments = Arguments.of(flags)
    return arguments.count("make_vocab_size_divisible_by", 128) * arguments.count(TP, 1)


@pytest.mark.parametrize(
    ("more", "tp", "expected"),
    [
        ("", 4, 512),
        ("--load /run", 4, 128),
        ("--pretrained-checkpoint /run --make-vocab-size-divisible-by 64", 2, 64),
        ("--load /run --tensor-model-parallel-size 4", 1, 512),
    ],
)
def test_the_export_and_its_reference_pad_alike(more, tp, expected):
    tuned = Tuned(f"{DENSE} {more}")
    own = own_flags_in(tuned.space.scenario)
    assert multiple(with_settings(own, tuned.job(tuned.candidate(tp=tp)))) == expected
    _, added = verifying_edits(Stretch("", steps=1, vocab_tp=tp), Arguments.of(own))
    assert multiple(Flags([*own.words(), *added])) == expected
