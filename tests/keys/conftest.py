"""One schedd and one PostgreSQL for these tests, and a new store for each."""

import pytest

from condor_isolate.testing import LocalCondor
from support.postgres import Postgres


@pytest.fixture(scope="package")
def queue_only():
    with LocalCondor() as condor:
        yield condor


@pytest.fixture
def condor(queue_only, monkeypatch):
    monkeypatch.setenv("CONDOR_CONFIG", str(queue_only.config_file))
    monkeypatch.setattr("condor_isolate._keys.store._ATTEMPT_SECONDS", 5.0)
    return queue_only


@pytest.fixture(scope="package")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """A value for `key_store=`. A test may also ask for the parameter None."""
    if request.param == "postgresql":
        return request.getfixturevalue("postgres").new_database()
    return request.param and str(tmp_path / "keys.db")
