import pytest

from tests.search.replays import made_up, slowed


@pytest.fixture(scope="session")
def earlier(tmp_path_factory):
    """A stored study, in runs/test, of a cluster on which every job is 40% slower."""
    sweep = made_up(
        tmp_path_factory.mktemp("earlier") / "a b?#%20", change=lambda r: slowed(r, 1.4)
    )
    sweep.store(sweep.study.parent / "runs" / "test")
    return sweep
