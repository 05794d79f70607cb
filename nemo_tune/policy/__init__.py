"""What to run next, which results count, and what is in doubt: decisions that change nothing."""
