"""The search, measured through the real driver on replayed sweeps."""
