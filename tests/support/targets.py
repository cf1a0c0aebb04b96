"""Functions for `pool.call` to run in a worker."""

import ctypes
import os
import sys
import time
from pathlib import Path


def echo(*args, **kwargs):
    return args, kwargs


def attempts(path):
    """Note one more attempt in a file, and return how many there have been."""
    with open(path, "a") as file:
        file.write(".")
    return os.path.getsize(path)


def abort_at_first(path, times=1):
    if attempts(path) <= times:
        os.abort()
    return "survived"


def sleep_at_first(path):
    if attempts(path) == 1:
        time.sleep(1000)
    return "survived"


def wait_until_exists(path):
    Path(f"{path}.{os.getpid()}").touch()
    while not os.path.exists(path):
        time.sleep(0.005)
    return os.getpid()


def free_twice():
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(64))
    libc.free(block)
    libc.free(block)


def fatal_python_error():
    ctypes.pythonapi.Py_FatalError(b"on purpose")


def kill_self():
    os.kill(os.getpid(), 9)


_hoard = []


def hoard(megabytes):
    _hoard.append(b"x" * (megabytes << 20))
    return os.getpid()


def setting(name):
    return (sys.modules.get("htcondor2") or sys.modules["htcondor"]).param.get(name)


def parse(text):
    return (sys.modules.get("classad2") or sys.modules["classad"]).ClassAd(text)


class Refused(LookupError):
    def __init__(self, who, why):
        super().__init__(f"{who} refused: {why}")


def refuse():
    raise Refused("someone", "no reason")
