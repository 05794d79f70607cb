"""Jobs on Slurm: each queued by itself, or as a step of one held allocation."""
