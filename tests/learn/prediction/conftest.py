import shutil

import pytest
import torch
from support.prediction import attempts, released

from recoup.learn.prediction.training import train_predictor


@pytest.fixture(scope="package", autouse=True)
def _one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


@pytest.fixture(scope="package")
def carries(tmp_path_factory):
    """A store with the release `carries`: six sessions to train on and two to test."""
    folder = tmp_path_factory.mktemp("carries") / "store"
    split = {"by": "session", "assign": {"test": {"metadata": {"session": ["s6", "s7"]}}}}
    released(folder, attempts(80), split=split)
    return folder


@pytest.fixture
def store(carries, tmp_path):
    return shutil.copytree(carries, tmp_path / "store")


@pytest.fixture(scope="package")
def trained(carries):
    return train_predictor("carries", store=carries, false_alarm=0.1, updates=200, width=24)


@pytest.fixture(scope="package")
def model(trained):
    return trained.model
