"""`Schedd`, `Submit` and `SubmitResult`: callbacks stay here, and every submit is settled."""

from __future__ import annotations

from typing import Any

from .._wire import dropin_operations as ops
from . import dags, submits, table
from .proxy import Proxy, overrides
from .transactions import Transaction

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
            return submits.submit(self, name, args, kwargs)
        if name == "spool":
            return submits.spool(self, args, kwargs)
        if name not in _CALLBACK:
            return Proxy._call_real(self, name, *args, **kwargs)
        callback = kwargs.pop("callback", None) if len(args) < 3 else args[2]
        ads = Proxy._call_real(self, name, *args[:2], *[None][: len(args[2:])], *args[3:], **kwargs)
        if callback is None:
            return ads
        pairs = ((ad, callback(ad)) for ad in ads)
        return [ad if self._generation.v1 else made for ad, made in pairs if made is not None]


@overrides
class Submit(Proxy):
    _step_names: tuple[str, ...] = ()  # of its steps
    _compact = 0

    from_dag = staticmethod(dags.from_dag)
    from_dag_options = staticmethod(dags.from_dag_options)

    def _as_description(self, with_statement: bool = True) -> Any:
        packed = self._generation.pack(self)
        return self._generation.ask(ops.description(packed, with_statement))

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
