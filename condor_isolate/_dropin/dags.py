"""`Submit.from_dag` and `from_dag_options`: their output is shown, and a lost call is finished."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from .._supervisor.reports import ReportKind
from .._supervisor.request import Note, Plan
from .._supervisor.retry import replaying
from .._wire import dropin_operations as ops
from .._wire import exceptions
from .._wire.dags import DagFiles, Printed, look_beside
from .._wire.replay import Replay
from ..errors import OutcomeUnknown, WorkerCrashed

if TYPE_CHECKING:
    from .._client.caller import Caller
    from .generation import Generation


def from_dag(generation: Generation, /, *args: Any, **kwargs: Any) -> Any:
    caller = generation.caller("Submit.from_dag")
    step = generation.pack(["from_dag", args, kwargs])
    dag = args[0] if args else kwargs.get("filename")
    # The bindings refuse any other name, before they write a file.
    plan = _writing(caller, step, look_beside(dag) if isinstance(dag, str) else None)
    return _shown(generation, Printed(*generation.wait(caller, plan)))


def from_dag_options(generation: Generation, /, *args: Any, **kwargs: Any) -> Any:
    caller = generation.caller("Submit.from_dag_options")
    plan = caller.plan(
        ops.call_for_dag(generation.pack(["from_dag_options", args, kwargs])).replayed_as(
            Replay.READ
        )
    )
    return _shown(generation, Printed(*generation.wait(caller, plan)))


def _writing(caller: Caller, step: bytes, before: DagFiles | None) -> Plan[Any]:
    policy = caller.client.policy
    try:
        return (yield from caller.plan(ops.call_for_dag(step)))
    except OutcomeUnknown as unknown:
        if not (before and policy.max_replays and isinstance(unknown.__cause__, WorkerCrashed)):
            raise
        yield Note(ReportKind.REPLAY, unknown.__cause__.cause)
        call = caller.call(ops.repeat_for_dag(step, list(before)))
        policy = policy._replace(max_replays=policy.max_replays - 1)
        printed = yield from replaying(call, policy, caller.what, Replay.HARMLESS)
        if printed is None:
            raise
        return printed


def _shown(generation: Generation, printed: Printed) -> Any:
    for stream, output in ((sys.stdout, printed.stdout), (sys.stderr, printed.stderr)):
        if stream and output:
            stream.write(output.decode(errors="replace"))
    if printed.reply is None:
        raise exceptions.rebuild(printed.error)
    return generation.result(printed.reply)
