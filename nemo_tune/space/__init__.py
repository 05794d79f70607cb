"""Knobs, candidate settings, model shapes, validity rules and users' constraints."""

from nemo_tune.space.listing import Space

__all__ = ["Space"]
