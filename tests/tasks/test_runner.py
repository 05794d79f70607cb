"""Runner under Optuna's threads."""

import sys
from concurrent.futures import ThreadPoolExecutor

from nemo_tune.frameworks import build_space
from nemo_tune.space.settings import Settings


def test_threads_do_not_share_a_constraints_names(new_study):
    space = build_space(new_study(constraints=["tp + tp + tp + tp + tp == 5"]).spec)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(2) as pool:
            verdicts = list(pool.map(lambda tp: space.judge(Settings(tp=tp)), [1, 2] * 1000))
    finally:
        sys.setswitchinterval(interval)
    assert [verdict is not None for verdict in verdicts] == [True, False] * 1000
