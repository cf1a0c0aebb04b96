"""Hosts that run out of something, and then get it back."""

import contextlib
import errno
import os
import resource
import threading

from condor_isolate import WorkerPool, WorkerStartError
from condor_isolate._core import starts
from support import wait_for

from . import OPTIONS, job, kill_workers, note


def _failure(pool):
    try:
        pool.submit(job("never")).result()
    except WorkerStartError as error:
        return str(error)


def _use_up_descriptors():
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.open(os.devnull, os.O_RDONLY))
    return taken


def has_no_descriptors():
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    taken = _use_up_descriptors()
    pool = WorkerPool(**OPTIONS)
    errors = [_failure(pool)]
    for _ in range(4):  # enough for the supervisor, and not for a worker
        os.close(taken.pop())
    errors.append(_failure(pool))
    for descriptor in taken:
        os.close(descriptor)
    note(errors=errors, cluster=pool.submit(job("after")).result().cluster())
    pool.shutdown()
    assert len(os.listdir("/proc/self/fd")) == 4


def has_no_processes():
    """Root is exempt from RLIMIT_NPROC, so this raises what the kernel would."""
    starts.OUTAGE_PATIENCE = 1  # in place of a minute
    pool = WorkerPool(**OPTIONS)
    pool.query("false").result()
    wait_for(lambda: len(pool.worker_pids()) == 2)

    def refuse(*arguments, **options):
        raise OSError(errno.EAGAIN, os.strerror(errno.EAGAIN))

    spawn, os.posix_spawn = os.posix_spawn, refuse
    kill_workers(pool)
    errors = [_failure(pool)]
    os.posix_spawn = spawn
    note(errors=errors, cluster=pool.submit(job("after")).result().cluster())
    pool.shutdown()
    assert len(os.listdir("/proc/self/fd")) == 4


def has_no_threads():
    threading.stack_size(2**46)  # more than can be mapped
    pool, called = WorkerPool(**OPTIONS), []
    future = pool.submit(job("without"))
    future.add_done_callback(called.append)
    assert called == [future]
    assert threading.active_count() == 1
    threading.stack_size(0)
    clusters = [future.result().cluster(), pool.submit(job("with")).result().cluster()]
    assert threading.active_count() > 1
    note(clusters=clusters)
