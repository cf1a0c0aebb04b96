"""`Submit.from_dag` and `from_dag_options`, which print for the user to read."""

from __future__ import annotations

from ..._wire import exceptions
from ..._wire.dags import DagFiles
from ..._wire.dropin_messages import Printed
from .. import bindings
from ..dags import clear_lost_attempt
from ..scratch import captured
from .arguments import make_call
from .results import portable, reporting


def call_printing(call: bytes) -> Printed:
    returned = error = None
    with captured(1) as stdout, captured(2) as stderr:
        try:
            returned = reporting(lambda: portable(make_call(bindings.htcondor.Submit, call)))
        except Exception as raised:
            error = exceptions.describe(raised)
        return Printed(stdout(), stderr(), returned, error)


def repeat(call: bytes, before: DagFiles) -> Printed | None:
    return call_printing(call) if clear_lost_attempt(before) else None
