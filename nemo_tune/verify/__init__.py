"""Whether an export trains as the user's own job does: loss curves, their rule, and the verdict."""
