"""A user's sbatch script: its guarded copy, a walk through it, and edits that a walk proves.

Only bash ever interprets the script. tree-sitter finds where its words are.
"""
