from contextlib import closing

import pytest

from driftprint.storage.checkpoint import open_state_database
from driftprint.storage.directory import DataDirectory


@pytest.fixture
def directory(tmp_path):
    directory = DataDirectory(tmp_path / "odd ?name#")
    with directory.acquire_lock():
        yield directory


@pytest.fixture
def database(directory):
    with closing(open_state_database(directory.state_path)) as database:
        yield database
