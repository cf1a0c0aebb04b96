"""`Schedd`, `Submit` and `SubmitResult`: callbacks stay here, and every submit is settled."""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any

from .._submit import description as descriptions
from .._submit.itemdata import rows_of
from .._submit.single import submitter_for, submitting, writing
from .._supervisor.replay import HARMLESS, ONCE
from .._wire.values import Tagged
from ..errors import OutcomeUnknown
from . import table
from .proxy import Proxy, overrides
from .results import queued_result
from .transactions import Transaction

if TYPE_CHECKING:
    from .generation import Generation

_JOINING = ("edit", "edit_multiple", "submit", "submitMany")  # an open transaction, unasked
_CALLBACK = ("query", "queryUserAds", "queryProjectAds")  # as their third argument
_SPARE_STEPS = 16


@overrides
class Schedd(Proxy):
    _proxy_location: dict[str, str] | None = None
    _addr: str
    _version: str

    def transaction(self, /, *args: Any, **kwargs: Any) -> Any:
        transaction: Transaction = object.__new__(self._generation.find("htcondor.Transaction"))
        transaction._prepare(self, args, kwargs)
        return transaction

    def _schedd_location(self) -> dict[str, str]:
        """A pickle from the real bindings has only the address, and programs assign to that."""
        address = vars(self).get("_addr")
        if self._proxy_location and address in (None, self._proxy_location["MyAddress"]):
            return self._proxy_location
        return {"MyAddress": self._addr, "CondorVersion": self._version}

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        transaction = self._generation.context.transaction
        if name in _JOINING and transaction and transaction._is_with(self):
            return transaction._take(None, name, args, kwargs)
        if table.treatment("Schedd", name) == table.SUBMIT:
            return _submit(self, name, args, kwargs)
        if name == "spool":
            return _spool(self, args, kwargs)
        if name not in _CALLBACK:
            return Proxy._call_real(self, name, *args, **kwargs)
        callback = kwargs.pop("callback", None) if len(args) < 3 else args[2]
        ads = Proxy._call_real(self, name, *args[:2], *[None][: len(args[2:])], *args[3:], **kwargs)
        if callback is None:
            return ads
        pairs = ((ad, callback(ad)) for ad in ads)
        return [ad if self._generation.v1 else made for ad, made in pairs if made is not None]


def _submit(schedd: Schedd, name: str, args: Any, kwargs: dict[str, Any]) -> Any:
    generation = schedd._generation
    caller = generation.caller(name, schedd=schedd._schedd_location(), lane="schedd")
    submitter = submitter_for(caller, kwargs.pop("key", None))
    names = ["description", "count", "spool", *["ad_results"] * generation.v1, "itemdata"]
    given = {**dict(zip(names, args)), **kwargs} if name == "submit" else {}
    rows = given.get("itemdata")
    if hasattr(rows, "__next__"):  # It is needed twice.
        given["itemdata"] = [row.copy() if type(row) is dict else row for row in rows]  # type: ignore[union-attr]
        wired = Tagged("iterator", given["itemdata"])
        args = [wired if each is rows else each for each in args]
        kwargs = {keyword: wired if each is rows else each for keyword, each in kwargs.items()}
    step = generation.pack([name, args, kwargs])
    identity = _identity(given, generation.v1) or _without_tokens(generation, [name, args, kwargs])
    plan = submitting(caller, submitter, "dropin.submits:single", [step], identity)
    result = generation.wait(caller, plan, submitter.key.id, submitter.token)
    if type(result._ad) is dict:
        queued = generation.result(result._ad, queued=True)
    else:  # It was found by its key.
        queued = [result.cluster(), 0, result.num_procs(), [result._ad], None]
    return queued_result(generation, caller, submitter, name, args, kwargs, queued)


def _identity(given: dict[str, Any], v1: bool) -> Any:
    """That which `WorkerPool.submit` gives the same jobs, so that either can finish the other's."""
    if not hasattr(given.get("description"), "_as_description"):
        return None
    try:
        job = descriptions.read(given["description"])
        rows = given.get("itemdata")
        rows = None if rows is None else rows_of(rows)
        # v1 takes no number from the queue statement.
        count = int(given.get("count") or v1) or None
        return descriptions.identity_of(job, count, rows)
    except (TypeError, ValueError):  # The bindings are less strict.
        return None


def _without_tokens(generation: Generation, call: Any) -> str:
    """A call as text that is the same in any process."""
    packed = generation.pack(call)
    for each in (*call[1], *call[2].values()):
        if isinstance(each, Proxy) and each._proxy_token:
            packed = packed.replace(each._proxy_token, b"")
    return packed.decode("latin-1")


def _spool(schedd: Schedd, args: Any, kwargs: dict[str, Any]) -> Any:
    """The worker that made the jobs may be gone, so they are spooled by their cluster."""
    generation, given = schedd._generation, next(iter([*args, *kwargs.values()]), None)
    if getattr(given, "_spooledProcAds", None) is True:
        clusters = {given._cluster}  # type: ignore[union-attr]
    else:
        caller = generation.caller("spool", schedd=schedd._schedd_location(), lane="schedd")
        step = generation.pack(["spool", args, kwargs])
        try:
            plan = writing(caller, ONCE, "dropin.calls:on_schedd", step)
            return generation.result(generation.wait(caller, plan))
        except OutcomeUnknown:
            if not isinstance(given, list):
                raise
            clusters = {ad["ClusterId"] for ad in given}
    for cluster in sorted(clusters):
        caller = generation.caller("spool", schedd=schedd._schedd_location(), lane="schedd")
        generation.wait(caller, writing(caller, HARMLESS, "spool:transfer", cluster))
    return None


@overrides
class Submit(Proxy):
    _step_names: tuple[str, ...] = ()  # of its steps
    _compact = 0

    @staticmethod
    def from_dag_options(generation: Generation) -> None:
        call = Tagged("name", "htcondor.Submit"), ["from_dag_options", [], {}]
        sys.stdout.write(
            os.fsdecode(generation.ask("dropin.calls:printing", *map(generation.pack, call)))
        )

    def _as_description(self, with_statement: bool = True) -> Any:
        packed = self._generation.pack(self)
        return self._generation.ask("dropin.calls:description", packed, with_statement)

    def _call_real(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        transaction = args[0] if args else kwargs.get("txn")
        if table.treatment("Submit", name) == table.SUBMIT and hasattr(transaction, "_take"):
            args, kwargs = ((None, *args[1:]), kwargs) if args else ((), {**kwargs, "txn": None})
            return transaction._take(self, name, args, kwargs)  # type: ignore[union-attr]
        return Proxy._call_real(self, name, *args, **kwargs)

    def _called(self, name: str, step: bytes, treatment: str) -> None:
        """A Submit that is changed in a loop must not drag all its past along."""
        if treatment != table.CHANGE:
            return
        self._proxy_steps += (step,)
        self._step_names += (name,)
        if len(self._proxy_steps) > 2 * self._compact + _SPARE_STEPS:
            commands, _ = self._as_description(with_statement=False)
            last = dict(zip(self._step_names, self._proxy_steps))
            kept: dict[str, bytes] = {
                name: last[name] for name in ("setQArgs", "setSubmitMethod") if name in last
            }
            kept["update"] = self._generation.pack(["update", [commands], {}])
            self._step_names, self._proxy_steps = tuple(kept), tuple(kept.values())
            self._compact = len(commands) // 4


@overrides
class SubmitResult(Proxy):
    _cluster: int
    _first_proc: int
    _num_procs: int
    _clusterad: Any

    def cluster(self) -> int:
        return self._cluster

    def first_proc(self) -> int:
        return self._first_proc

    def num_procs(self) -> int:
        return self._num_procs

    def clusterad(self) -> Any:
        return self._clusterad

    def __int__(self) -> int:
        return int(self._cluster)

    def __str__(self) -> str:
        if not self._generation.v1:
            return str(self._call_real("__str__"))
        ids = f"{self._num_procs} jobs into cluster {self._cluster},{self._first_proc}"
        return f"Submitted {ids} :\n{self._clusterad.printOld()}"
