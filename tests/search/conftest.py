import pytest

from tests.search.replays import made_up


@pytest.fixture(scope="session")
def sweep(tmp_path_factory):
    """72 rows, some of them out of memory."""
    return made_up(tmp_path_factory.mktemp("sweep"))
