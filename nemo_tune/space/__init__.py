"""Knobs, candidate settings, model shapes, validity rules and users' constraints."""

from nemo_tune.space.listing import Space

space_of = Space

__all__ = ["Space", "space_of"]
