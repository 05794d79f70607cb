"""Megatron Core's rules, defaults and read-back, for every framework that is built on it."""
