"""Which tests are slow, which go to one worker together, and which start first."""

from collections import Counter

import pytest

# A test that uses one of these waits for a server, a browser or a real framework.
SLOW_FIXTURES = {"start_server", "nemo", "bridge_python", "browser", "release", "apptainer"}
# These take minutes each. A folder stays on one worker, which then loads its framework once.
LONGEST = (
    "tests/frameworks/nemo/worker/test_releases.py",  # which loads other releases
    "tests/frameworks/nemo/worker/",
    "tests/frameworks/bridge/",
    "tests/test_real_nemo.py",
    "tests/verify/test_real_frameworks.py",
    "tests/run/test_chaos.py",
    "tests/test_install.py",
)


def schedule(items):
    """The longest start first, so that no worker is left to finish alone."""
    slow_tests = Counter()
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
        if SLOW_FIXTURES & set(item.fixturenames) or item.get_closest_marker("nemo"):
            item.add_marker(pytest.mark.slow)
        if item.get_closest_marker("slow"):
            slow_tests[_group(item)] += 1
    items.sort(key=lambda item: (_group(item) not in LONGEST, -slow_tests[_group(item)]))


def _group(item):
    file = item.nodeid.partition("::")[0]
    return next(filter(file.startswith, LONGEST), file)
