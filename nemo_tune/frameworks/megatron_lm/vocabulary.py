"""Megatron pads the vocabulary to a multiple that grows with tp. Its rows add to the loss."""

from nemo_tune.frameworks.megatron_lm.arguments import TP, Arguments

FLAG = "--make-vocab-size-divisible-by"
_USUAL = 128  # Megatron's default, for each rank


def padding_as(own: Arguments, padded_tp: int, tp: int) -> int | None:
    """The flag's value with which `tp` pads as `padded_tp` does. None if there is no other."""
    multiple = own.count("make_vocab_size_divisible_by", _USUAL) * padded_tp
    return multiple // tp if padded_tp != tp and multiple % tp == 0 else None


def kept_padding(own: Arguments, tp: int) -> int | None:
    """For a job that loads a checkpoint, in which new rows would be untrained."""
    loads = own["load"] or own["pretrained_checkpoint"]
    return padding_as(own, own.count(TP, 1), tp) if loads else None
