"""Hosts that fork, exit, are interrupted or are killed at an awkward moment."""

import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import threading
import time

from condor_isolate import IsolateError, WorkerPool
from condor_isolate._core import program_exit
from support import wait_for

from . import OPTIONS, job, kill_workers, note
from .programs import used_pool


def _stall(pool, schedd):
    """Leave the next submit in doubt: all that it must know beforehand is known."""
    pool.submit(job("first")).result()
    os.kill(schedd, signal.SIGSTOP)


def _note_once_running(pool):
    def watch():
        wait_for(lambda: pool.stats()["running"])
        note(running=True)

    threading.Thread(target=watch, daemon=True).start()


def spin_in_c(marker):
    """For a worker: start a program, then hold the GIL for ever."""
    os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "600")
    open(marker, "w").close()
    sum(range(10**18))


def waits_for_a_worker_stuck_in_c(fork):
    """A fork from C runs no hooks, so that child keeps the worker's sockets open."""
    pool = WorkerPool(**OPTIONS)
    stuck = pool.call("hosts.endings:spin_in_c", ["spinning"])
    wait_for(lambda: os.path.exists("spinning"))
    child = {"none": lambda: None, "python": os.fork, "c": ctypes.PyDLL(None).fork}[fork]()
    if child != 0:
        note(child=child)
        stuck.result()
    time.sleep(600)


def dies_while_its_worker_starts():
    """The worker waits in a wrapper script until the test has seen this process die."""
    with open("python", "w") as file:
        file.write("#!/bin/sh\nuntil [ -e go ]; do sleep 0.01; done\n")
        file.write(f'exec {sys.executable} "$@"\n')
    os.chmod("python", 0o755)
    pool = WorkerPool(workers=1, python=os.path.abspath("python"))
    wait_for(pool.worker_pids)
    if child := ctypes.PyDLL(None).fork():
        note(child=child)
    time.sleep(600)


def leaves_submits_behind():
    pool = WorkerPool(**{**OPTIONS, "workers": 2})
    pool.call("time:sleep", [600]).add_done_callback(lambda _: time.sleep(600))
    pool.call("os:getpid").result()  # So the sleep has begun. If it had not, nothing would be said.
    for name in "abc":
        pool.submit(job(name))
    pool.submit({**job("refused"), "universe": "nonsense"})


def _submit_from_a_thread(pool):
    def later():
        wait_for(lambda: not threading.main_thread().is_alive())
        pool.query("false").result()
        pool.submit(job("thread"))

    pool.submit(job("main"))
    threading.Thread(target=later).start()


def has_a_child_that_leaves_submits_behind():
    context = multiprocessing.get_context("fork")
    child = context.Process(target=_submit_from_a_thread, args=[WorkerPool(**OPTIONS)])
    child.start()
    child.join()


def exits_during_a_stall(schedd):
    program_exit.PATIENCE = 0.3
    pool = WorkerPool(**OPTIONS)
    _stall(pool, schedd)
    pool.submit(job("doubtful"))
    wait_for(lambda: pool.stats()["running"])


def ends_with_ctrl_c_during_a_stall(schedd):
    program_exit.PATIENCE = 0.3
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with WorkerPool(**OPTIONS) as pool:
        _stall(pool, schedd)
        pool.submit(job("doubtful"))
        wait_for(lambda: pool.stats()["running"])
        signal.raise_signal(signal.SIGINT)


def is_interrupted(schedd):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    pool = WorkerPool(workers=2)
    _stall(pool, schedd)
    try:
        _note_once_running(pool)
        pool.submit(job("doubtful")).result()
    except KeyboardInterrupt as interrupt:
        key = interrupt.key
        assert key in interrupt.__notes__[0]
    assert pool.call("operator:add", [1, 2]).result() == 3
    again = pool.submit(job("doubtful"), key=key)
    os.kill(schedd, signal.SIGCONT)
    note(cluster=again.result().cluster(), crashes=pool.stats()["crashes"])


def is_interrupted_in_the_drop_in(pid):
    import importlib

    from condor_isolate._core.shared import shared_client
    from support import GENERATIONS

    signal.signal(signal.SIGINT, signal.default_int_handler)
    name = "htcondor2" if "v2" in GENERATIONS else "htcondor"
    htcondor = importlib.import_module(f"condor_isolate.{name}")
    schedd = htcondor.Schedd()
    schedd.submit(htcondor.Submit(job("first")))
    os.kill(pid, signal.SIGSTOP)
    _note_once_running(shared_client().supervisor)
    with contextlib.suppress(KeyboardInterrupt):
        schedd.history("true", [])
        raise AssertionError("the schedd answered")
    os.kill(pid, signal.SIGCONT)
    note(jobs=len(schedd.query(f'Tag == "{os.environ["HOST_TAG"]}"')))


def forks_with_a_submit_pending():
    pool = used_pool()
    blocker = pool.call("time:sleep", [600], replay=False)
    wait_for(lambda: pool.stats()["running"])
    pending, called = pool.submit(job("pending")), []
    pending.add_done_callback(called.append)
    theirs = pool.worker_pids()
    if not (child := os.fork()):
        assert isinstance(pending.exception(0), IsolateError)
        assert "before the fork" in str(pending.exception())
        assert sorted(os.listdir("/proc/self/fd")) == ["0", "1", "2", "3"]
        assert pool.worker_pids() == called == []
        assert pool.call("os:getppid").result() == os.getpid()
        pool.shutdown(cancel_futures=True)
        sys.exit()
    assert os.waitpid(child, 0)[1] == 0
    assert set(theirs) <= set(pool.worker_pids())
    assert not blocker.done()
    kill_workers(pool)
    note(cluster=pending.result().cluster())


def _fork_and_count_descriptors(counts):
    if not (child := os.fork()):
        names = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
        os._exit(sum("socket:" in name or "pipe:" in name for name in names))
    counts.append(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))


def forks_while_a_worker_starts():
    """A child that kept a worker's end of its socket would hide that worker's death."""
    counts, forkers, fstat = [], [], os.fstat

    def let_others_fork(descriptor):
        """The pool calls `fstat` in the middle of making a descriptor, and of closing one."""
        if len(forkers) < 11:  # It makes four pairs, and closes the worker's three ends.
            forkers.append(threading.Thread(target=_fork_and_count_descriptors, args=[counts]))
            forkers[-1].start()
            forkers[-1].join(0.01)
        return fstat(descriptor)

    os.fstat = let_others_fork
    used_pool()
    wait_for(lambda: len(counts) == 11)
    note(counts=counts)
