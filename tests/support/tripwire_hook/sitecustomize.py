"""The workers' half of `support.tripwire`: report before and after each `Schedd.submit`.

Python runs this file at start when its folder is on PYTHONPATH.
"""

import functools
import os
import socket
from importlib.machinery import SourceFileLoader

_ADDRESS = os.environ["TRIPWIRE_SOCKET"]
_execute = SourceFileLoader.exec_module


def _report(moment):
    """Wait until the tripwire closes the connection, or kills this process."""
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(_ADDRESS)
        connection.sendall(f"{moment} {os.getpid()}\n".encode())
        connection.recv(1)


def _reporting(submit):
    @functools.wraps(submit)
    def wrapper(*args, **kwargs):
        _report("before")
        result = submit(*args, **kwargs)
        _report("after")
        return result

    return wrapper


def _execute_and_wrap(loader, module):
    _execute(loader, module)
    if module.__name__ in ("htcondor", "htcondor2"):
        module.Schedd.submit = _reporting(module.Schedd.submit)


# Importing the bindings here would make them read their configuration before the worker has set it.
SourceFileLoader.exec_module = _execute_and_wrap

if "REACHED_LINES" in os.environ:  # This file hides the `sitecustomize` of `make coverage`.
    import reached_lines

    reached_lines.record()
