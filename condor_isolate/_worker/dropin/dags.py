"""`Submit.from_dag` and `from_dag_options`, which print for the user to read."""

from __future__ import annotations

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from ..._wire import exceptions
from ..._wire.dags import SUBMIT_FILE, DagFiles, Printed, look_beside
from .. import bindings
from ..scratch import nameless_file
from .calls import reporting
from .values import portable, take


def call(step: bytes) -> Printed:
    reply = error = None
    with _captured(1) as stdout, _captured(2) as stderr:
        try:
            reply = reporting(lambda: portable(take(bindings.htcondor.Submit, step)))
        except Exception as raised:
            error = exceptions.describe(raised)
        ctypes.CDLL(None).fflush(None)
        stdout.seek(0)
        stderr.seek(0)
        return Printed(stdout.read(), stderr.read(), reply, error)


def repeat(step: bytes, files: list[Any]) -> Printed | None:
    """Call `from_dag` again, given the `DagFiles` from before the attempt that was lost.

    The result is None, and no file is touched, if the DAG has been submitted or has run since.
    """
    before = DagFiles(*files)
    if not look_beside(before.dag).run_files.items() <= before.run_files.items():
        return None
    if not before.has_submit_file:  # The bindings would refuse the file that the attempt left.
        with suppress(FileNotFoundError):
            os.remove(before.dag + SUBMIT_FILE)
    return call(step)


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
