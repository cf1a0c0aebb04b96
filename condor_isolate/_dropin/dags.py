"""`Submit.from_dag` and `from_dag_options`: their output is shown, and a lost call is finished."""

from __future__ import annotations

import sys

from .._core.client import Caller
from .._core.plans import Note, Plan, ReportKind, replaying
from .._core.wire import exceptions
from .._core.wire.protocol import Replay
from .._submit.worker.dags import DagFiles, look_beside
from ..errors import OutcomeUnknown, WorkerCrashed
from .dispatcher import Dispatcher, result_of
from .worker.arguments import MethodCall
from .worker.from_dag import Printed, call_for_dag, repeat_for_dag


def from_dag(dispatcher: Dispatcher, call: MethodCall) -> object:
    caller = dispatcher.caller("Submit.from_dag")
    dag = call.argument(0, "filename")
    before = None
    if isinstance(dag, str):  # The bindings refuse any other name, before they write a file.
        before = look_beside(dag)
    plan = _write_submit_file(caller, dispatcher.pack(call), before)
    return _show_and_return(dispatcher.wait(caller, plan))


def from_dag_options(dispatcher: Dispatcher, call: MethodCall) -> object:
    invocation = call_for_dag(dispatcher.pack(call))
    printed = dispatcher.ask(invocation.replayed_as(Replay.READ), "Submit.from_dag_options")
    return _show_and_return(printed)


def _write_submit_file(caller: Caller, packed: bytes, before: DagFiles | None) -> Plan[Printed]:
    """The plan for `from_dag`, given the DAG's files from `before` it.

    It runs `replaying` twice, as no one rule fits: the first call must not be repeated, and the
    replay, which may be, can find that the DAG has run since. Then the first error stands.
    """
    try:
        return (yield from caller.plan(call_for_dag(packed)))
    except OutcomeUnknown as unknown:
        crash = unknown.__cause__
        policy = caller.policy
        if not (before and policy.max_replays and isinstance(crash, WorkerCrashed)):
            raise
        yield Note(ReportKind.REPLAY, crash.cause)
        call = caller.call(repeat_for_dag(packed, before))
        policy = policy._replace(max_replays=policy.max_replays - 1)
        printed: Printed | None = yield from replaying(call, policy, caller.what, Replay.HARMLESS)
        if printed is None:
            raise
        return printed


def _show_and_return(printed: Printed) -> object:
    """Write what the call printed to the program's streams. Then return or raise as it did."""
    for stream, output in ((sys.stdout, printed.stdout), (sys.stderr, printed.stderr)):
        if stream and output:
            stream.write(output.decode(errors="replace"))
    if printed.error:
        raise exceptions.rebuild(printed.error)
    assert printed.returned
    return result_of(printed.returned)
