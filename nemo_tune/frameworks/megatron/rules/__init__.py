"""The validity rules. Each returns what is wrong with a candidate, with the arithmetic, or None.

A rule rejects what the framework or Megatron would refuse at start-up or in the first step. One
marked as ours rejects what they would accept, and then ignore, get wrong or leave untested.
A command's switches may be unknown, which is not the same as off: hence `is False`.
"""

from nemo_tune.frameworks.megatron.rules import fine_tuning, long_run, precision, sizes, switches

RULES = [*sizes.RULES, *precision.RULES, *switches.RULES, *fine_tuning.RULES, *long_run.RULES]
