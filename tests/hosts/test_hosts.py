"""Every kind of host submits while its workers are killed: nothing lost, doubled or left over."""

import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import pytest

from hosts import Host, programs

pytestmark = pytest.mark.any_daemons

UWSGI = Path(sys.executable).with_name("uwsgi")


@pytest.fixture
def host(condor, tmp_path):
    with Host(condor, tmp_path) as host:
        yield host


def serve(host, command, requests, stop):
    """Run a server on a socket of ours, which `{fd}` stands for, and make requests all at once."""

    def get(_):
        connection = HTTPConnection(*address, timeout=90)
        try:
            connection.request("GET", "/")
            return connection.getresponse().read()
        finally:
            connection.close()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address, fd = listener.getsockname(), listener.fileno()
        host.start(*(str(word).format(fd=fd) for word in command), pass_fds=[fd])
    with ThreadPoolExecutor(requests) as clients:
        assert list(clients.map(get, range(requests))) == [b"done"] * requests
    host.process.send_signal(stop)
    host.await_end()
    host.check_work(requests)


@pytest.mark.parametrize(
    ("options", "requests"),
    [
        ("", 1),
        ("--threads 2", 2),
        ("--worker-class gevent", 2),
        ("--preload --workers 2", 2),
        ("--preload --worker-class gevent", 2),
    ],
)
def test_gunicorn(host, options, requests):
    """Each kind of gunicorn worker can use a pool, also one inherited from the master."""
    command = [sys.executable, "-m", "gunicorn", "--bind", "fd://{fd}", "--timeout", "120"]
    command += [*options.split(), "hosts.web"]
    serve(host, command, requests, signal.SIGTERM)


@pytest.mark.parametrize("options", ["--threads 2", "--lazy-apps"])
def test_uwsgi(host, options):
    """uWSGI embeds Python, so that sys.executable is no Python, and forks from C."""
    command = [UWSGI, "--master", "--http-socket", "fd://{fd}", "--virtualenv", sys.prefix]
    command += ["--need-app", "--module", "hosts.web", *options.split()]
    serve(host, command, 2, signal.SIGINT)
    assert {Path(each["executable"]).name for each in host.notes("executable")} == {"uwsgi"}


def test_the_drop_in_under_uwsgi(host):
    """It is imported and used in the master, which must have no thread when it forks."""
    command = [UWSGI, "--master", "--http-socket", "fd://{fd}", "--virtualenv", sys.prefix]
    command += ["--need-app", "--module", "hosts.web_dropin"]
    serve(host, command, 1, signal.SIGINT)


def test_celery(host):
    """A task in a prefork worker can use a pool that was made before the fork."""
    host.start(
        *(sys.executable, "-m", "celery", "--app", "hosts.tasks", "worker", "--pool", "prefork"),
        *("--concurrency", 1, "--without-mingle", "--without-gossip", "--without-heartbeat"),
        env={"C_FORCE_ROOT": "1"},
    )
    host.await_note("clusters")
    host.process.terminate()
    host.await_end()
    host.check_work(1)
    assert host.notes("clusters")[0]["pid"] != host.process.pid


def test_gevent_that_forks(host):
    """With gevent patched in from the start, a fork leaves the parent's calls to the parent."""
    program = "import gevent.monkey as m; m.patch_all(); from hosts import programs as p; "
    host.start(sys.executable, "-c", program + "p.gevent_that_forks()")
    host.await_end()
    host.check_work(1)


@pytest.mark.parametrize(
    "program",
    [
        programs.event_loop,
        programs.daemonic_child,
        programs.daemonises,
        programs.closes_all_without_a_fork,
        pytest.param(
            programs.drops_privileges,
            marks=pytest.mark.skipif(os.geteuid() != 0, reason="only root has privileges to drop"),
        ),
        programs.ignores_sigchld,
        programs.dies_of_sigpipe,
        programs.has_no_standard_streams,
        programs.has_many_files,
        programs.makes_pool_in_a_thread_that_ends,
        programs.works_in_a_done_callback,
        programs.works_in_a_finaliser,
        programs.works_at_exit,
    ],
)
def test_program(host, program):
    """A plain program may do any of these things to its process, and still use a pool."""
    host.start_function(program)
    host.await_end()
    host.check_work(1)


def test_finaliser_on_the_supervisors_thread(host):
    """A finaliser may submit and wait even on the thread that would have to serve it."""
    host.start_function(programs.submits_in_a_finaliser_on_the_supervisors_thread)
    host.await_end()
    assert host.jobs() == [("late", host.await_note("cluster"))]
