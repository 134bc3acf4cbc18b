import pytest

from evil_lib.studies.records import Records


@pytest.fixture(scope="session")
def shipped():
    return Records()
