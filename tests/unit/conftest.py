"""Keep the tests of this folder free of HTCondor daemons."""

import pytest

import condor_isolate
from condor_isolate.testing import LocalCondor

NO_DAEMON = "A unit test may not use an HTCondor daemon. Move this test to tests/integration."


@pytest.fixture(autouse=True)
def _forbid_daemons(request, monkeypatch, _no_daemons):
    """Fail a test that asks for a daemon, and hide any daemon that an earlier test started."""
    if {"condor", "private_condor", "site"} & set(request.fixturenames):
        pytest.fail(NO_DAEMON)
    monkeypatch.setattr(LocalCondor, "start", lambda self: pytest.fail(NO_DAEMON))
    monkeypatch.setenv("CONDOR_CONFIG", str(_no_daemons))


@pytest.fixture
def pool(worker_python):
    """A fresh pool with default options, whose configuration names no daemon."""
    with condor_isolate.WorkerPool(python=worker_python) as pool:
        yield pool
