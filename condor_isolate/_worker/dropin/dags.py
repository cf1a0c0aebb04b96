"""`Submit.from_dag` and `from_dag_options`, which print for the user to read."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

from ..._wire import exceptions
from ..._wire.dags import SUBMIT_FILE, DagFiles, look_beside
from ..._wire.dropin_messages import Printed
from .. import bindings
from ..scratch import nameless_file
from .arguments import make_call
from .results import portable, reporting


def call_printing(call: bytes) -> Printed:
    returned = error = None
    with _captured(1) as stdout, _captured(2) as stderr:
        try:
            returned = reporting(lambda: portable(make_call(bindings.htcondor.Submit, call)))
        except Exception as raised:
            error = exceptions.describe(raised)
        ctypes.CDLL(None).fflush(None)
        stdout.seek(0)
        stderr.seek(0)
        return Printed(stdout.read(), stderr.read(), returned, error)


def repeat(call: bytes, before: DagFiles) -> Printed | None:
    if not look_beside(before.dag).run_files.items() <= before.run_files.items():
        return None
    if not before.has_submit_file:  # The bindings would refuse the file that the attempt left.
        with suppress(FileNotFoundError):
            os.remove(before.dag + SUBMIT_FILE)
    return call_printing(call)


@contextmanager
def _captured(descriptor: int) -> Iterator[BinaryIO]:
    saved = os.dup(descriptor)
    with open(nameless_file(f"output-{descriptor}"), "rb") as file:
        os.dup2(file.fileno(), descriptor)
        try:
            yield file
        finally:
            os.dup2(saved, descriptor)
            os.close(saved)
