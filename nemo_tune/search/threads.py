"""Keeps the search's linear algebra on one core.

On matrices this small, BLAS threads mostly spin. They would take every core of a shared login
node, and choose no sooner.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_LOCK = threading.RLock()  # the limit is global: overlapping uses would restore it wrongly
_thread_pools = cache(ThreadpoolController)  # finding them is slow


@contextmanager
def one_blas_thread() -> Iterator[None]:
    with _LOCK, _thread_pools().limit(limits=1, user_api="blas"):
        yield
