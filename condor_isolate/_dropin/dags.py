"""`Submit.from_dag` and `from_dag_options`: their output is shown, and a lost call is finished."""

from __future__ import annotations

import sys

from .._core.client import Caller
from .._core.plans import Note, Plan, ReportKind
from .._core.retry import replaying
from .._core.wire import exceptions
from .._core.wire.operations import Replay
from .._submit.worker.dags import DagFiles, look_beside
from ..errors import OutcomeUnknown, WorkerCrashed
from .gateway import Gateway, result_of
from .worker.arguments import MethodCall
from .worker.from_dag import Printed, call_for_dag, repeat_for_dag


def from_dag(gateway: Gateway, /, *args: object, **kwargs: object) -> object:
    call = MethodCall("from_dag", args, kwargs)
    caller, dag = gateway.caller("Submit.from_dag"), call.argument(0, "filename")
    # The bindings refuse a name that is not text, before they write any file.
    before = look_beside(dag) if isinstance(dag, str) else None
    return _shown(gateway.wait(caller, _writing(caller, gateway.pack(call), before)))


def from_dag_options(gateway: Gateway, /, *args: object, **kwargs: object) -> object:
    invocation = call_for_dag(gateway.pack(MethodCall("from_dag_options", args, kwargs)))
    return _shown(gateway.ask(invocation.replayed_as(Replay.READ), "Submit.from_dag_options"))


def _writing(caller: Caller, packed: bytes, before: DagFiles | None) -> Plan[Printed]:
    """The plan for `from_dag`, which writes a submit file and so cannot simply be replayed."""
    policy = caller.client.policy
    try:
        return (yield from caller.plan(call_for_dag(packed)))
    except OutcomeUnknown as unknown:
        if not (before and policy.max_replays and isinstance(unknown.__cause__, WorkerCrashed)):
            raise
        yield Note(ReportKind.REPLAY, unknown.__cause__.cause)
        call = caller.call(repeat_for_dag(packed, before))
        policy = policy._replace(max_replays=policy.max_replays - 1)
        printed: Printed | None = yield from replaying(call, policy, caller.what, Replay.HARMLESS)
        if printed is None:
            raise
        return printed


def _shown(printed: Printed) -> object:
    for stream, output in ((sys.stdout, printed.stdout), (sys.stderr, printed.stderr)):
        if stream and output:
            stream.write(output.decode(errors="replace"))
    if printed.error:
        raise exceptions.rebuild(printed.error)
    assert printed.returned
    return result_of(printed.returned)
