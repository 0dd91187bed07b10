import shutil

import pytest
from support.store import fill_store

from recoup.store.store import Store

ATTEMPTS = [
    {"outcome": "success", "metadata": {"operator": "ana", "recorded_at": "2026-03-01T09:00Z"}},
    {"outcome": "failure", "mode": "drop", "cause": "grasp", "metadata": {"operator": "ben"}},
    {"outcome": "failure", "broken": True, "metadata": {"objects": ["cube", "cup"], "mass_g": 80}},
    None,
]


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    fill_store(folder, ATTEMPTS, version="v2.1", frames=[60, 45, 60, 90]).close()
    return folder


@pytest.fixture
def store(original, tmp_path):
    """A copy of a store with a success, a negative, a rig artifact and an unknown."""
    with Store.open(shutil.copytree(original / "store", tmp_path / "store")) as opened:
        yield opened
