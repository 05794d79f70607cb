"""What the forking server imports once, for all its jobs."""

import functools
import importlib
import multiprocessing

from nemo_tune.frameworks.nemo.worker.loading import load_nemo


def load():
    load_nemo(cpu=True)
    importlib.import_module("nemo_tune.frameworks.nemo.worker.preparing")
    # To save a checkpoint Megatron spawns a process, which would import torch all over again.
    saving = importlib.import_module("megatron.core.dist_checkpointing.strategies.filesystem_async")
    saving._get_write_results_queue = functools.cache(lambda: multiprocessing.Manager().Queue())
