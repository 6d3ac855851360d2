import pytest

from tests.support.hall import Hall


@pytest.fixture
def hall(start_daemon, relay_for, tmp_path):
    return Hall(start_daemon, relay_for, tmp_path)
