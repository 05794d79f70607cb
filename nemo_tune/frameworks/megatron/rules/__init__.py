"""The validity rules. Each returns what is wrong with a candidate, with the arithmetic, or None.

A rule rejects what the framework or Megatron would refuse at start-up or in the first step. One
marked as ours rejects what they would accept, and then ignore, get wrong or leave untested.
A command's switches may be unknown, which is not the same as off: hence `is False`.
"""

from nemo_tune.frameworks.megatron.rules import (
    experts,
    fine_tuning,
    long_run,
    precision,
    sizes,
    switches,
)

_MODULES = (sizes, experts, precision, switches, fine_tuning, long_run)
RULES = [rule for module in _MODULES for rule in module.RULES]
