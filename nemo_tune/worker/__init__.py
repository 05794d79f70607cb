"""Holds only the name under which recipes exported for the CPU start NeMo's shim."""
