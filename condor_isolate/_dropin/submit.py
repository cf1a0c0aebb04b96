"""`Submit`, which remembers the writes to it, so that any worker can build the real one.

A Submit that began empty and has only had plain commands set keeps those *literals* in a dict,
which it can describe without a worker. After any other change it keeps the packed calls instead.

All that a Submit remembers is one value in a `Cell`. A worker is only asked about a snapshot of
that value, and its answer is applied to the value as it is by then. So writes may overlap.
"""

from __future__ import annotations

from typing import Any, NamedTuple

from .._core.wire.values import Tagged, encode
from .._daemons.worker.replays import Effect, rule_for
from . import results, values
from .dispatcher import Dispatcher
from .proxy import CellAttribute, Proxy
from .worker import submit_text
from .worker.arguments import MethodCall, Recipe
from .worker.returning import Constructed
from .worker.submit_text import SubmitText

_NO_ARGUMENTS = encode([*MethodCall("__call__", (), {})], values.extend)
_SPARE_CHANGES = 16  # So many calls can pile up before they are merged.
_MAX_LITERALS = 100  # Adding one takes time in proportion to their number.


class _Changes(NamedTuple):
    """The calls that have changed a Submit since it was constructed."""

    names: tuple[str, ...] = ()  #: the method of each call
    calls: tuple[bytes, ...] = ()
    limit: int = _SPARE_CHANGES  #: Once there are more calls than this, they are merged.

    def adding(self, name: str, call: bytes) -> _Changes:
        return _Changes((*self.names, name), (*self.calls, call), self.limit)

    def replacing(self, start: _Changes, merged: _Changes) -> _Changes:
        """These changes with `merged` in place of `start`, if they still begin with that."""
        count = len(start.calls)
        if self.calls[:count] != start.calls:
            return self
        names = merged.names + self.names[count:]
        return _Changes(names, merged.calls + self.calls[count:], merged.limit)


def _is_plain(text: object) -> bool:
    """A macro function is not plain: a write can evaluate it, and a bad one ends the process."""
    if type(text) is not str or not text.isprintable():
        return False
    return "$" not in text or text.count("$") == text.count("$(")


def _is_literal(key: str, value: str, others: dict[str, str]) -> bool:
    """Whether the bindings would add this plain command to the others, and keep it as it is."""
    lower = key.lower()
    mentions_itself = "$" in value and lower.rpartition(".")[2] in value.lower()
    has_room = len(others) < _MAX_LITERALS
    is_new = has_room and lower not in map(str.lower, others)
    is_name = key.isascii() and key.replace(".", "").isidentifier()
    is_trimmed = value != "" and value.strip() == value
    return is_name and is_new and is_trimmed and not mentions_itself


class Submit(Proxy):
    #: The literals, or else the changes. Once it holds changes, it never holds literals again.
    _proxy_writes: CellAttribute[dict[str, str] | _Changes] = CellAttribute(_Changes())

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        if args or kwargs:
            self._construct(*args, **kwargs)
            self._proxy_writes = _Changes()
        else:
            self._stand_for(Constructed(_NO_ARGUMENTS, {}))
            self._proxy_writes = {}

    def __setitem__(self, key: Any, value: Any) -> None:
        """The bindings accept any plain text, so such a write can wait for the next real use."""
        if not (_is_plain(key) and key and _is_plain(value)):
            self._call_real("__setitem__", key, value)
            return
        cell = Submit._proxy_writes.cell(self)
        writes = cell.get()
        if isinstance(writes, dict) and _is_literal(key, value, writes):
            if cell.replace(writes, {**writes, key: value}):
                return
        self._after_call("__setitem__", self._packed_write(key, value), Effect.OWN_OBJECT)

    @property
    def _proxy_literals(self) -> dict[str, str] | None:
        writes = self._proxy_writes
        if isinstance(writes, dict):
            return writes
        return None

    def _recipe(self) -> Recipe:
        return self._recipe_with(self._as_changes().calls)

    def _recipe_with(self, calls: tuple[bytes, ...]) -> Recipe:
        return Proxy._recipe(self)._replace(changes=list(calls))

    def _wire(self) -> Tagged:
        literals = self._proxy_literals
        if literals is None:
            return Proxy._wire(self)
        return Tagged("object", list(self._recipe_with((self._packed_update(literals),))))

    def _as_description(self, with_statement: bool = True, exact_items: bool = True) -> SubmitText:
        """The commands and the queue statement. `_submit/description.py` calls this too."""
        literals = self._proxy_literals
        if literals is not None:
            return SubmitText(literals, "")
        invocation = submit_text.submit_text(self._recipe(), with_statement, exact_items)
        return self._proxy_dispatcher.ask(invocation)

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> Any:
        if rule_for("Submit", name).effect is Effect.SUBMIT:
            bound = results.bound(self._proxy_dispatcher, MethodCall(name, args, kwargs))
            transaction: Any = bound.given.get("txn")
            if hasattr(transaction, "_add_call"):
                return transaction._add_call(self._recipe(), bound.replacing("txn", None).call)
        if name == "setdefault" and args:
            return self._set_default(*args, **kwargs)
        return Proxy._call_real(self, name, *args, **kwargs)

    def _set_default(self, key: object, /, *args: object, **kwargs: object) -> object:
        before = self._as_changes()
        result = Proxy._call_real(self, "setdefault", key, *args, **kwargs)
        if self._as_changes().calls[:-1] == before.calls:
            return result
        return Proxy._call_real(self, "get", key, result)  # Another write may have come first.

    def _after_call(self, name: str, packed_call: bytes, effect: Effect) -> None:
        if effect is not Effect.OWN_OBJECT:
            return
        cell = Submit._proxy_writes.cell(self)
        while True:
            before = self._as_changes()
            changes = before.adding(name, packed_call)
            if cell.replace(before, changes):
                break
        if len(changes.calls) > changes.limit:
            merged = self._merged(changes)
            cell.update(lambda _: self._as_changes().replacing(changes, merged))

    def _as_changes(self) -> _Changes:
        """The changes, after turning any literals into changes for good."""
        writes = self._proxy_writes
        while isinstance(writes, dict):
            changes = _Changes()
            for key, value in writes.items():
                changes = changes.adding("__setitem__", self._packed_write(key, value))
                if len(changes.calls) > changes.limit:
                    changes = self._merged(changes)
            Submit._proxy_writes.cell(self).replace(writes, changes)
            writes = self._proxy_writes
        return writes

    def _merged(self, changes: _Changes) -> _Changes:
        """A few changes with the outcome of these, so that those made in a loop do not pile up."""
        listing = submit_text.submit_text(self._recipe_with(changes.calls), False, True)
        commands = self._proxy_dispatcher.ask(listing).commands
        # Merging takes longer the more commands there are, so a long Submit is merged less often.
        merged = _Changes(limit=_SPARE_CHANGES + 2 * (len(commands) // 4))
        last = dict(zip(changes.names, changes.calls))
        for name in ("setQArgs", "setSubmitMethod"):  # What these set is not among the commands.
            if name in last:
                merged = merged.adding(name, last[name])
        return merged.adding("update", self._packed_update(commands))

    def _packed_write(self, key: str, value: str) -> bytes:
        return self._proxy_dispatcher.pack(MethodCall("__setitem__", (key, value), {}))

    def _packed_update(self, commands: dict[str, str]) -> bytes:
        return self._proxy_dispatcher.pack(MethodCall("update", [commands], {}))


# Submit's static methods. Few programs call them, and `dags.py` is slow to import.


def from_dag(dispatcher: Dispatcher, /, *args: object, **kwargs: object) -> object:
    from . import dags

    return dags.from_dag(dispatcher, MethodCall("from_dag", args, kwargs))


def from_dag_options(dispatcher: Dispatcher, /, *args: object, **kwargs: object) -> object:
    from . import dags

    return dags.from_dag_options(dispatcher, MethodCall("from_dag_options", args, kwargs))
