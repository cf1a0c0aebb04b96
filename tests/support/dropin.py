"""Fixtures for using the drop-in in the test process, which must leave no shared pool behind."""

import os
from importlib import import_module
from types import SimpleNamespace

import pytest

from condor_isolate._core import shared as _shared
from support import assert_no_bindings
from support.settling import kill, kill_busy


def _reset():
    if _shared._current:
        _shared.shared_client().supervisor.close(wait=True)
    _shared._current.clear()
    _shared._given.clear()


@pytest.fixture(scope="module")
def shared_pool():
    """One pool for a module's tests, as starting workers is most of their cost."""
    _reset()
    yield
    _reset()


class Dropin(SimpleNamespace):
    def stats(self):
        return _shared.shared_client().supervisor.stats()

    def worker_pids(self):
        return _shared.shared_client().supervisor.worker_pids()

    def kill_workers(self):
        pids = self.worker_pids()
        assert pids
        for pid in pids:
            kill(pid)

    def kill_busy(self):
        kill_busy(self)

    def job(self, tag, **more):
        commands = {"executable": "/bin/true", "hold": "true", "MY.Tag": f'"{tag}"', **more}
        submit = self.htcondor.Submit(commands)
        if not self.v1:
            submit.setQArgs("01")  # 24.0 fails on a shorter one.
        return submit


def _serve(name):
    if not _shared._current:
        _shared.configure(workers=1)
    given, environment = dict(_shared._given), dict(os.environ)
    yield Dropin(
        htcondor=import_module(f"condor_isolate.{name}"),
        classad=import_module(f"condor_isolate.{name.replace('htcondor', 'classad')}"),
        v1=name == "htcondor",
    )
    assert_no_bindings()
    changed = (given, environment.get("CONDOR_CONFIG")) != (
        _shared._given,
        os.getenv("CONDOR_CONFIG"),
    )
    if changed or _shared.shared_client().context.settings:
        _reset()


@pytest.fixture
def dropin(bindings, condor, shared_pool):
    yield from _serve(bindings)


@pytest.fixture(params=[pytest.param("htcondor", marks=pytest.mark.v1)])
def dropin_v1(request, condor, shared_pool):
    yield from _serve(request.param)
