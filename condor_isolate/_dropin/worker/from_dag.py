"""Call `Submit.from_dag` or `from_dag_options`, and bring back what they print for the user."""

from __future__ import annotations

from typing import NamedTuple

from ..._core.wire import exceptions
from ..._core.wire.exceptions import ErrorDescription
from ..._core.wire.protocol import Replay, operation
from ..._core.wire.values import record
from ..._core.worker.runtime import bindings
from ..._core.worker.scratch import captured
from ..._submit.worker.dags import DagFiles, clear_lost_attempt
from .arguments import make_call
from .returning import Returned, portable, reporting

_STDOUT = 1
_STDERR = 2


@record
class Printed(NamedTuple):
    """A call's outcome, with what it wrote to the standard streams."""

    stdout: bytes
    stderr: bytes
    returned: Returned | None
    error: ErrorDescription | None  #: if nothing was returned


@operation(Replay.ONCE)
def call_for_dag(call: bytes) -> Printed:
    """Call `Submit.from_dag` or `from_dag_options`, and keep what it prints."""
    returned = error = None
    with captured(_STDOUT) as stdout, captured(_STDERR) as stderr:
        try:
            returned = reporting(lambda: portable(make_call(bindings.htcondor.Submit, call)))
        except Exception as raised:
            error = exceptions.describe(raised)
        return Printed(stdout(), stderr(), returned, error)


@operation(Replay.HARMLESS)
def repeat_for_dag(call: bytes, before: DagFiles) -> Printed | None:
    """Call `from_dag` again, given the DAG's files from before the attempt that was lost.

    The result is None, and no file is touched, if the DAG has been submitted or has run since.
    """
    if not clear_lost_attempt(before):
        return None
    return call_for_dag.function(call)
