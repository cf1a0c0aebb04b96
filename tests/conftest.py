"""Fixtures for all tests, and the choice of tests that suit this environment."""

import contextlib
import os
import signal
import sys
import uuid

import pytest

import condor_isolate
from condor_isolate.testing import LocalCondor
from support import GENERATIONS
from support.sites import SITES, start_site
from support.tripwire import Tripwire


def pytest_addoption(parser):
    group = parser.getgroup("condor_isolate")
    group.addoption(
        "--require",
        action="append",
        default=[],
        choices=["v1", "v2"],
        help="fail unless these bindings are installed, so that their tests surely run",
    )
    group.addoption(
        "--secondary",
        action="store_true",
        help="leave out the tests marked `once` that the main environment runs",
    )
    group.addoption(
        "--other-daemons",
        action="store_true",
        help="like --secondary, but for another release of the daemons than the main run has: "
        "leave out the tests marked `any_daemons`, and run those for both generations with v1 only",
    )
    group.addoption(
        "--worker-python",
        help="run just the tests that use the `pool` or `worker_python` fixture, with workers on "
        "this interpreter; it must have the same version of the bindings",
    )


def pytest_configure(config):
    # A shell's background jobs ignore Ctrl-C, and programs that we interrupt would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for marker in config.getoption("require"):
        if marker not in GENERATIONS:
            raise pytest.UsageError(f"{sys.executable} does not have the {marker} bindings")


def pytest_collection_modifyitems(config, items):
    def applies(item):
        markers = {marker.name for marker in item.iter_markers()}
        if not markers & {"v1", "v2"} <= GENERATIONS:
            return False
        if config.getoption("worker_python"):
            return "worker_python" in item.fixturenames
        # The main environment has no v1, so it cannot stand in for a test that needs it.
        if "v1" in markers:
            return True
        if config.getoption("other_daemons") and _is_v2_of_both(item):
            return False
        if "any_daemons" in markers:
            return not (config.getoption("secondary") or config.getoption("other_daemons"))
        return not ("once" in markers and config.getoption("secondary"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    items[:] = filter(applies, items)


def _is_v2_of_both(item):
    return hasattr(item, "callspec") and any(mark.name == "v2" for mark in item.callspec.marks)


@pytest.fixture(scope="session", autouse=True)
def _no_daemons(tmp_path_factory):
    """Shut out the developer's own HTCondor settings, with a configuration that names no daemon."""
    for name in list(os.environ):
        if name.upper().startswith(("_CONDOR_", "CONDOR_ISOLATE_")):
            del os.environ[name]
    file = tmp_path_factory.mktemp("no-daemons") / "condor_config"
    file.write_text("NETWORK_INTERFACE = 127.0.0.1\nENABLE_IPV6 = false\nUSER_CONFIG_FILE =\n")
    os.environ["CONDOR_CONFIG"] = str(file)
    return file


@pytest.fixture(autouse=True)
def _condor_config(monkeypatch, _no_daemons):
    """Make sure that CONDOR_CONFIG is set, and put it back whatever the test does to it."""
    monkeypatch.setenv("CONDOR_CONFIG", os.environ.get("CONDOR_CONFIG") or str(_no_daemons))


@pytest.fixture(scope="session")
def condor():
    """An HTCondor that runs jobs. It is shared: never stop, kill or reconfigure its daemons."""
    with LocalCondor(execute=True) as condor:
        os.environ.update(condor.env)
        yield condor


@pytest.fixture
def private_condor(monkeypatch):
    """A function that starts a `LocalCondor(**options)` and points CONDOR_CONFIG at it."""
    with contextlib.ExitStack() as stack:

        def start(**options):
            condor = stack.enter_context(LocalCondor(**options))
            monkeypatch.setenv("CONDOR_CONFIG", str(condor.config_file))
            return condor

        yield start


@pytest.fixture(scope="module", params=SITES)
def site(request):
    """Each site in turn, shared by the module's tests. Its jobs only queue.

    `@pytest.mark.parametrize("site", ["job-router"], indirect=True)` picks some.
    """
    with start_site(request.param) as site:
        yield site


@pytest.fixture
def tripwire():
    """A way to kill workers around their commit: see `Site.pool`."""
    with Tripwire() as tripwire:
        yield tripwire


@pytest.fixture(scope="session")
def worker_python(pytestconfig):
    """The interpreter for workers: this one, unless --worker-python names another."""
    return os.path.abspath(pytestconfig.getoption("worker_python") or sys.executable)


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("htcondor2", marks=pytest.mark.v2),
        pytest.param("htcondor", marks=pytest.mark.v1),
    ],
)
def bindings(request):
    """The name of each generation that this environment has, in turn."""
    return request.param


@pytest.fixture
def pool(condor, worker_python):
    """A fresh pool with default options, for the shared HTCondor."""
    with condor_isolate.WorkerPool(python=worker_python) as pool:
        yield pool


@pytest.fixture
def tag():
    """A text that no other test uses, to mark this test's jobs with."""
    return f"t{uuid.uuid4().hex}"


@pytest.fixture
def job_folder(condor, tag, monkeypatch):
    """A new working directory, in which the shared HTCondor's jobs can read and write."""
    folder = condor.work_dir / tag
    folder.mkdir()
    folder.chmod(0o777)
    monkeypatch.chdir(folder)
    return folder
