"""Code that logs and prints, in workers and in a daemon's children."""

import logging
import multiprocessing
import os
import time

from condor_isolate import WorkerPool


def talk(word):
    print("printed", word)
    os.write(2, b"from C \xff\n")
    logging.getLogger("my.module").info("logged %s\non two lines", word)
    try:
        raise KeyError(word)
    except KeyError:
        logging.exception("caught")
    return os.getpid()


def flood(megabytes):
    for _ in range(megabytes):
        os.write(1, b"x" * (2**20 - 1) + b"\n")


def count(lines):
    for number in range(lines):
        logging.getLogger("count").warning("%d", number)


def _child(name):
    pool = WorkerPool(workers=1)
    pool.call("os:_exit", [1]).exception()
    pool.call("hosts.talkers:talk", [name]).result()


class _Slow(logging.Filter):
    """Keeps a child's records on their way until after its function has returned."""

    def filter(self, record):
        time.sleep(0.05)
        return True


def gathers_logs():
    from condor_isolate import logs

    class Signed(logging.FileHandler):
        def format(self, record):
            return f"{os.getpid()} {record.processName} {record.getMessage()!r}"

    multiprocessing.set_start_method("fork")
    logging.basicConfig(level=logging.DEBUG, handlers=[Signed("log")])
    logging.getLogger("condor_isolate.output").addFilter(_Slow())
    logs.gather()
    logs.gather()
    children = [multiprocessing.Process(target=_child, args=[n], name=n) for n in ("ann", "bob")]
    for child in children:
        child.start()
    for child in children:
        child.join()
