"""Find the fastest parallelism and precision settings for NeMo training on Slurm."""

__version__ = "0.1.0"
