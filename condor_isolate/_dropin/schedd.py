"""`Schedd` and `Submit`: callbacks stay in this process, and every submit is settled.

A `Schedd` has v2's private `_addr` and `_version`: real pickles hold them, and programs set them.
"""

from __future__ import annotations

from .._wire import dropin_operations as ops
from .._wire.dropin_messages import Constructed, Recipe, SubmitText
from .._wire.messages import AnyValue
from .._wire.method_calls import MethodCall
from .._wire.values import Tagged, encode
from . import results, submits, table, values
from .calls import Receiver
from .proxy import Proxy
from .table import Treatment

#: These calls become part of the thread's open transaction, although they do not name it.
_JOIN_TRANSACTION = ("edit", "edit_multiple", "submit", "submitMany")
#: These calls take a callback, as their third argument.
_TAKE_CALLBACK = ("query", "queryUserAds", "queryProjectAds")
_NO_ARGUMENTS = encode([*MethodCall("__call__", (), {})], values.extend)
_SPARE_CHANGES = 16
_MAX_LITERALS = 100  # Adding one takes time in proportion to their number.


class Schedd(Proxy):
    _proxy_location: dict[str, str] | None = None
    _addr: str
    _version: str

    def transaction(self, /, *args: object, **kwargs: object) -> object:
        transaction = self._gateway.catalogue.blank("htcondor.Transaction")
        transaction._prepare(self._schedd_location(), MethodCall("transaction", args, kwargs))
        return transaction

    def _schedd_location(self) -> dict[str, str]:
        address = vars(self).get("_addr")
        if self._proxy_location and address in (None, self._proxy_location["MyAddress"]):
            return self._proxy_location
        return {"MyAddress": self._addr, "CondorVersion": self._version}

    def _receiver(self) -> Receiver:
        return Receiver(self, self._proxy_path, location=self._schedd_location())

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        gateway, call = self._gateway, MethodCall(name, args, kwargs)
        transaction = gateway.blocks.transaction if name in _JOIN_TRANSACTION else None
        if transaction and transaction._is_with(self._schedd_location()):
            return transaction._add_call(None, call)
        if table.treatment("Schedd", name) is Treatment.SUBMIT:
            return submits.submit(gateway, self._schedd_location(), call)
        if name == "spool":
            return submits.spool(gateway, self._schedd_location(), call)
        callback = call.argument(2, "callback") if name in _TAKE_CALLBACK else None
        if callback is None:
            return Proxy._call_real(self, name, *args, **kwargs)
        if len(args) > 2:
            args = (*args[:2], None, *args[3:])
        else:
            del kwargs["callback"]
        pairs = ((ad, callback(ad)) for ad in Proxy._call_real(self, name, *args, **kwargs))
        return [ad if gateway.v1 else made for ad, made in pairs if made is not None]


def _is_plain(text: object) -> bool:
    """A macro function is not plain: a write can evaluate it, and a bad one ends the process."""
    return type(text) is str and text.isprintable() and text.count("$") == text.count("$(")


def _is_literal(key: str, value: str, others: dict[str, str]) -> bool:
    """Whether the bindings would add this plain command to the others, and keep it as it is."""
    lower = key.lower()
    mentions_itself = "$" in value and lower.rpartition(".")[2] in value.lower()
    is_new = len(others) < _MAX_LITERALS and lower not in map(str.lower, others)
    is_name = key.isascii() and key.replace(".", "").isidentifier()
    return is_name and is_new and not mentions_itself and value.strip() == value != ""


class Submit(Proxy):
    _proxy_change_names: tuple[str, ...] = ()  #: the method of each of `_proxy_changes`
    _proxy_max_changes = _SPARE_CHANGES

    #: All its commands, for as long as it began empty and has only had new literal ones set.
    #: These are not among its changes yet. The dict is replaced, and never changed.
    _proxy_literals: dict[str, str] | None = None

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        self._proxy_literals = None
        if args or kwargs:
            self._construct(*args, **kwargs)
        else:
            self._stand_for(Constructed(_NO_ARGUMENTS, {}))
            self._proxy_literals = {}

    def __setitem__(self, key: AnyValue, value: AnyValue) -> None:
        """The bindings accept any plain text, so such a write can wait for the next real use."""
        literals = self._proxy_literals
        if not (_is_plain(key) and key and _is_plain(value)):
            self._call_real("__setitem__", key, value)
        elif literals is not None and _is_literal(key, value, literals):
            self._proxy_literals = {**literals, key: value}
        else:
            self._note_write(key, value)

    def _note_write(self, key: str, value: str) -> None:
        call = MethodCall("__setitem__", (key, value), {})
        self._after_call(call.name, self._gateway.pack(call), Treatment.CHANGE)

    def _record_literals(self) -> None:
        """Turn the literals into changes. That is done on a copy, as other threads may read us."""
        if (literals := self._proxy_literals) is not None:
            other = self._gateway.catalogue.blank(self._proxy_path)
            other.__dict__.update(vars(self), _proxy_literals=None)
            for key, value in literals.items():
                other._note_write(key, value)
            vars(self).update(vars(other))

    def _recipe(self) -> Recipe:
        self._record_literals()
        return Proxy._recipe(self)

    def _wire(self) -> Tagged:
        if (literals := self._proxy_literals) is None:
            return Proxy._wire(self)
        update = self._gateway.pack(MethodCall("update", [literals], {}))
        return Tagged("object", list(Proxy._recipe(self)._replace(changes=[update])))

    def _as_description(self, with_statement: bool = True, exact_items: bool = True) -> SubmitText:
        if (literals := self._proxy_literals) is not None:
            return SubmitText(literals, "")
        return self._gateway.ask(ops.submit_text(self._recipe(), with_statement, exact_items))

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> AnyValue:
        if table.treatment("Submit", name) is Treatment.SUBMIT:
            bound = results.bound(self._gateway, MethodCall(name, args, kwargs))
            transaction: AnyValue = bound.given.get("txn")
            if hasattr(transaction, "_add_call"):
                return transaction._add_call(self._recipe(), bound.replacing("txn", None).call)
        return Proxy._call_real(self, name, *args, **kwargs)

    def _after_call(self, name: str, packed_call: bytes, treatment: Treatment) -> None:
        if treatment is Treatment.CHANGE:
            self._record_literals()
            self._proxy_changes += (packed_call,)
            self._proxy_change_names += (name,)
            if len(self._proxy_changes) > self._proxy_max_changes:
                self._merge_changes()

    def _merge_changes(self) -> None:
        """Replace the changes by their outcome, so that those made in a loop do not pile up."""
        commands = self._as_description(with_statement=False).commands
        last = dict(zip(self._proxy_change_names, self._proxy_changes))
        kept: dict[str, bytes] = {
            name: last[name] for name in ("setQArgs", "setSubmitMethod") if name in last
        }
        kept["update"] = self._gateway.pack(MethodCall("update", [commands], {}))
        self._proxy_change_names, self._proxy_changes = tuple(kept), tuple(kept.values())
        self._proxy_max_changes = _SPARE_CHANGES + 2 * (len(commands) // 4)
