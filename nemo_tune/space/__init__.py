"""Knobs, candidate settings, model shapes, validity rules and users' constraints."""

from nemo_tune.space.space import Space

__all__ = ["Space"]
