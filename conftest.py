"""Tests, doctests and notebooks all start with an empty cache, and can reach no real mirror."""

import os
import shutil
import socket
import tempfile
from dataclasses import replace

import pytest
import torch

import data_prep
from evil_lib.methods import PARTS
from evil_lib.networks.catalogue import OWN_NETWORKS


def pytest_configure(config):
    if hasattr(config, "workerinput"):  # one of several workers, which share the cores
        os.environ["OMP_NUM_THREADS"] = "1"
        torch.set_num_threads(1)
    cache = tempfile.mkdtemp(prefix="evil-cache-")
    config.add_cleanup(lambda: shutil.rmtree(cache, ignore_errors=True))
    # Bound but never listening, so connections to it are refused.
    closed = socket.socket()
    closed.bind(("127.0.0.1", 0))
    config.add_cleanup(closed.close)
    os.environ.update(
        EVIL_CACHE=cache,
        EVIL_PROGRESS="off",
        EVIL_MNIST_URL=f"http://127.0.0.1:{closed.getsockname()[1]}",
        EVIL_COCO_URL=f"http://127.0.0.1:{closed.getsockname()[1]}",
        no_proxy="127.0.0.1",
        MALLOC_MMAP_THRESHOLD_=str(2**25),  # the lessons' kernels then keep freed memory, and train faster
        MALLOC_TRIM_THRESHOLD_=str(2**30),
        PYTHONWARNINGS="error::DeprecationWarning:__main__,error::FutureWarning:__main__",  # in the lessons
    )


def shrunk(name):
    data = data_prep.load(name, digits="sample")
    return replace(
        data, train=data.train.sample(200), validation=data.validation.sample(50), test=data.test[::5]
    )


@pytest.fixture(scope="session")
def coloured():
    return shrunk("full-colored-mnist")


@pytest.fixture(scope="session")
def rotated():
    return shrunk("rotated-mnist")


@pytest.fixture
def registry():
    """Forgets what a test registers."""
    before = [(table, dict(table)) for table in (PARTS, OWN_NETWORKS)]
    yield
    for table, entries in before:
        table.clear()
        table.update(entries)


@pytest.fixture(autouse=True)
def examples_run_as_when_copied(request):
    """A docstring's example does not get its module's globals, which would hide a missing import."""
    if isinstance(request.node, pytest.DoctestItem):
        request.node.dtest.globs.clear()
        request.node.dtest.globs["__name__"] = "__main__"
