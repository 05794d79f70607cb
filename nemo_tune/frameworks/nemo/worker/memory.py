"""Put the peak memory of the fullest rank into NeMo's step lines."""

import resource
from typing import Any

import torch
from lightning.pytorch import Callback

_KEY = "nemo-tune/peak-memory"


class LogPeakMemory(Callback):
    """The ranks share their peaks through the rendezvous store, and only when a peak grows.

    A collective would make the ranks wait for each other, and so change the step's time.
    """

    def __init__(self, cpu: bool) -> None:
        self._cpu = cpu
        self._shared_bytes = 0

    def on_train_batch_end(self, trainer: Any, pl_module: Any, *_: Any, **__: Any) -> None:
        store = torch.distributed.distributed_c10d._get_default_store()
        if (peak := self._peak_bytes()) > self._shared_bytes:
            seen = ""  # which compare_set takes for a key that is not yet there
            while int(seen or 0) < peak:
                seen = store.compare_set(_KEY, seen, str(peak)).decode()
            self._shared_bytes = int(seen)
        if trainer.is_global_zero:
            trainer.progress_bar_metrics["peak_memory_usage"] = float(store.get(_KEY))

    def _peak_bytes(self) -> int:
        if self._cpu:
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return int(torch.cuda.max_memory_reserved())
