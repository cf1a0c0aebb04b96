"""With `python=`, workers run on an interpreter that has the bindings and nothing else."""

import os
import signal
from pathlib import Path

import pytest

from condor_isolate import WorkerPool, WorkerStartError
from support import assert_no_bindings, run_program, wait_for

SITE_PACKAGES = "import sysconfig; print(sysconfig.get_path('platlib'))"


def empty_environment(base, folder):
    run_program(["-m", "venv", "--without-pip", folder], python=base)
    return str(folder / "bin/python")


@pytest.fixture(scope="module")
def bare_python(worker_python, tmp_path_factory):
    python = empty_environment(worker_python, tmp_path_factory.mktemp("bare"))
    source, target = (
        Path(run_program(SITE_PACKAGES, python=each).stdout.strip())
        for each in (worker_python, python)
    )
    for entry in (*source.glob("htcondor*"), *source.glob("classad*")):
        (target / entry.name).symlink_to(entry)
    for module in ("condor_isolate", "psutil"):
        done = run_program(f"import {module}", python=python, cwd=target, check=False)
        assert "ModuleNotFoundError" in done.stderr
    return python


def test_jobs_go_through_a_bare_interpreter(condor, bare_python, tag):
    """Submit and query work, and really run there, without this package or psutil installed."""
    job = {"executable": "/bin/true", "hold": "true", "My.Tag": f'"{tag}"', "My.Real": "0.1"}
    with WorkerPool(python=bare_python) as pool:
        prefix = pool.call("sysconfig:get_path", ("data",)).result()
        cluster = pool.submit(job).result().cluster()
        [ad] = pool.query(f'Tag == "{tag}"', ["ClusterId", "Real"]).result()
    assert Path(prefix) == Path(bare_python).parents[1]
    assert (ad["clusterid"], ad["Real"]) == (cluster, 0.1)
    assert [job["ClusterId"] for job in condor.jobs(f'Tag == "{tag}"')] == [cluster]
    assert_no_bindings()


def test_workers_use_their_own_library_and_our_modules(bare_python):
    """The caller's modules are found, but never shadow that interpreter's standard library."""
    expected = run_program("import colorsys; print(colorsys.__file__)", python=bare_python).stdout
    with WorkerPool(python=bare_python) as pool:
        assert pool.call("support:alive", (os.getpid(),)).result() is True
        found = pool.call("builtins:eval", ("__import__('colorsys').__file__", {})).result()
    assert found == expected.strip()


def test_bare_worker_is_replaced(condor, bare_python):
    """A killed worker's successor runs on the same interpreter."""
    with WorkerPool(python=bare_python, workers=1) as pool:
        first = pool.call("os:getpid").result()
        os.kill(first, signal.SIGKILL)
        wait_for(lambda: first not in pool.worker_pids())
        assert pool.query("false").result() == []
        prefix = pool.call("sysconfig:get_path", ("data",)).result()
    assert Path(prefix) == Path(bare_python).parents[1]


def test_interpreter_without_bindings_is_named(worker_python, tmp_path):
    """Workers do not borrow the parent's bindings: the error says that theirs are missing."""
    python = empty_environment(worker_python, tmp_path)
    with pytest.raises(WorkerStartError, match="htcondor"), WorkerPool(python=python) as pool:
        pool.query("false").result()
