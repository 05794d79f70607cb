import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

from tests.search.replays import run


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_the_search_computes_on_one_thread_and_restores_the_users_limit(sweep, monkeypatch):
    seen, cholesky = set(), np.linalg.cholesky

    def watched(matrix):
        seen.update(blas_threads())
        return cholesky(matrix)

    monkeypatch.setattr(np.linalg, "cholesky", watched)
    with threadpool_limits(2, user_api="blas"):
        before = blas_threads()
        run(sweep, "search.budget.trials=2")
        assert blas_threads() == before
    assert seen == {1}
