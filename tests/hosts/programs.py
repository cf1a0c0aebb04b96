"""Hosts that need no framework. Each runs in a process of its own, and does `work` there."""

import atexit
import ctypes
import gc
import os
import pwd
import resource
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from condor_isolate import WorkerPool
from support import alive, wait_for

from . import OPTIONS, job, kill_workers, note, start_round, work


def used_pool():
    pool = WorkerPool(**OPTIONS)
    pool.query("false").result()
    return pool


def event_loop():
    import asyncio

    async def main():
        pool, clusters = WorkerPool(**OPTIONS), {}
        while not pool.stats()["settled"]:
            futures = start_round(pool)
            first, second, *_ = futures.values()
            await first
            started = time.monotonic()
            await second
            await asyncio.sleep((time.monotonic() - started) / 2)
            kill_workers(pool)
            results = await asyncio.gather(*futures.values())
            clusters.update(zip(futures, (result.cluster() for result in results)))
        note(clusters=clusters, crashes=pool.stats()["crashes"])

    asyncio.run(main())


def daemonic_child():
    import multiprocessing

    child = multiprocessing.get_context("fork").Process(
        target=work, args=[used_pool()], daemon=True
    )
    child.start()
    child.join()


def gevent_that_forks():
    """The supervisor is then a greenlet, which unlike a thread lives on in the child."""
    pool = used_pool()
    running = pool.call("time:sleep", [0.2])
    wait_for(running.running)
    if not (child := os.fork()):
        work(pool)
        sys.exit()
    assert running.result() is None
    assert os.waitpid(child, 0)[1] == 0
    assert pool.stats()["crashes"] == 0


def _close_all_and_work(pool):
    """Files that take the numbers of those closed must come to no harm."""
    os.closerange(0, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    for _ in range(3):
        os.open("output", os.O_RDWR | os.O_APPEND)
    pairs = [socket.socketpair() for _ in range(20)]
    for pair in pairs:
        for end in pair:
            end.send(b"mine")
    work(pool)
    pool.shutdown()
    assert all(end.recv(100) == b"mine" for pair in pairs for end in pair)


def daemonises():
    pool = used_pool()
    if os.fork():
        sys.exit()
    os.setsid()
    if os.fork():
        os._exit(0)
    _close_all_and_work(pool)


def closes_all_without_a_fork():
    pool = used_pool()
    wait_for(lambda: len(pool.worker_pids()) == 2)
    running = pool.call("time:sleep", [0.1], replay=True)
    wait_for(running.running)
    _close_all_and_work(pool)
    assert running.result() is None


def drops_privileges():
    # It keeps access to files, as Python may live in root's home, but cannot signal root's workers.
    libc = ctypes.CDLL(None)
    set_securebits, no_setuid_fixup, ambient, add, file_access, set_ids = 28, 4, 47, 2, 1, 0b11 << 6
    assert libc.prctl(set_securebits, no_setuid_fixup, 0, 0, 0) == 0
    kept = (ctypes.c_uint32 * 6)(*[1 << file_access | set_ids] * 3)
    assert libc.capset((ctypes.c_uint32 * 2)(0x20080522), kept) == 0
    assert libc.prctl(ambient, add, file_access, 0, 0) == 0

    pool = used_pool()
    wait_for(lambda: len(pool.worker_pids()) == 2)
    privileged = pool.worker_pids()
    nobody = pwd.getpwnam("nobody")
    os.setgid(nobody.pw_gid)
    assert pool.call("os:getgid").result() == nobody.pw_gid
    privileged += pool.worker_pids()
    os.setuid(nobody.pw_uid)
    assert pool.call("os:getuid").result() == nobody.pw_uid
    wait_for(lambda: not any(map(alive, privileged)))
    work(pool)


def ignores_sigchld():
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    work(WorkerPool(**OPTIONS))
    assert signal.getsignal(signal.SIGCHLD) == signal.SIG_IGN


def dies_of_sigpipe():
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    pool = used_pool()
    # A request too large for the socket is still being written when its worker dies.
    wait_for(lambda: len(pool.worker_pids()) == 2)
    for pid in pool.worker_pids():
        os.kill(pid, signal.SIGSTOP)
    large = pool.call("builtins:len", ["x" * 2**22])
    wait_for(lambda: pool.stats()["running"])
    kill_workers(pool)
    assert large.result() == 2**22
    work(pool)


def has_no_standard_streams():
    os.closerange(0, 3)
    sys.stdin = sys.stdout = sys.stderr = None
    pool = used_pool()
    assert pool.call("builtins:print", ["hello"]).result() is None
    work(pool)


def has_many_files():
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (2048, hard))
    for _ in range(1100):
        os.set_inheritable(os.open(os.devnull, os.O_RDONLY), True)
    pool = used_pool()
    assert len(pool.call("os:listdir", ["/proc/self/fd"]).result()) < 20
    work(pool)


def makes_pool_in_a_thread_that_ends():
    pools = []
    thread = threading.Thread(target=lambda: pools.append(used_pool()))
    thread.start()
    thread.join()
    wait_for(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists())
    pools[0].query("false").result()
    assert pools[0].stats()["crashes"] == 0
    work(pools[0])


def works_in_a_done_callback():
    pool, done = WorkerPool(**OPTIONS), threading.Event()
    pool.query("false").add_done_callback(lambda _: (work(pool), done.set()))
    assert done.wait(60)


class _Finalised:
    def __init__(self, function):
        self.function = function

    def __del__(self):
        self.function()


def works_in_a_finaliser():
    pool = WorkerPool(**OPTIONS)
    garbage = _Finalised(lambda: work(pool))
    garbage.cycle = garbage
    del garbage
    gc.collect()


def works_at_exit():
    pool = WorkerPool(**OPTIONS)
    atexit.register(work, pool)


def submits_in_a_finaliser_on_the_supervisors_thread():
    """The collector runs on whichever thread happens to allocate."""
    pool, threads = used_pool(), []

    def submit():
        threads.append(threading.current_thread().name)
        note(cluster=pool.submit(job("late")).result().cluster())

    def collect_here(phase, info):
        if bait and threading.current_thread().name == "condor_isolate supervisor":
            bait.clear()

    bait = [_Finalised(submit)]
    gc.callbacks.append(collect_here)
    gc.set_threshold(1)
    while bait:
        pool.query("false").result()
    pool.shutdown()
    assert threads == ["condor_isolate supervisor"]
