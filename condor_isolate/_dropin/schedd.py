"""`Schedd`: which of its calls need more than a worker, such as submits and callbacks.

A `Schedd` has v2's private `_addr` and `_version`: real pickles hold them, and programs set them.
"""

from __future__ import annotations

from .._daemons.worker.replays import Effect, rule_for
from .proxy import Proxy
from .routing import Receiver
from .worker.arguments import MethodCall

#: These calls become part of the thread's open transaction, although they do not name it.
_JOIN_TRANSACTION = ("edit", "edit_multiple", "submit", "submitMany")
#: These calls take a callback, as their third argument.
_TAKE_CALLBACK = ("query", "queryUserAds", "queryProjectAds")


class Schedd(Proxy):
    _proxy_location: dict[str, str] | None = None
    _addr: str
    _version: str

    def transaction(self, /, *args: object, **kwargs: object) -> object:
        transaction = self._proxy_dispatcher.catalogue.blank("htcondor.Transaction")
        transaction._prepare(self._schedd_location(), MethodCall("transaction", args, kwargs))
        return transaction

    def _schedd_location(self) -> dict[str, str]:
        """Where the constructor found the schedd, unless the program has set `_addr` since."""
        address = vars(self).get("_addr")
        if self._proxy_location and address in (None, self._proxy_location["MyAddress"]):
            return self._proxy_location
        return {"MyAddress": self._addr, "CondorVersion": self._version}

    def _receiver(self) -> Receiver:
        return Receiver(self, self._proxy_path, location=self._schedd_location())

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> object:
        dispatcher = self._proxy_dispatcher
        call = MethodCall(name, args, kwargs)
        if name in _JOIN_TRANSACTION:
            transaction = dispatcher.blocks.transaction
            if transaction and transaction._is_with(self._schedd_location()):
                return transaction._add_call(None, call)
        if name == "spool" or rule_for("Schedd", name).effect is Effect.SUBMIT:
            from . import submitting  # That is a quarter of the import, which a reader is spared.

            if name == "spool":
                return submitting.spool(dispatcher, self._schedd_location(), call)
            return submitting.submit(dispatcher, self._schedd_location(), call)
        if name in _TAKE_CALLBACK and call.argument(2, "callback") is not None:
            return _query_with_callback(self, call)
        return Proxy._call_real(self, name, *args, **kwargs)


def _query_with_callback(schedd: Schedd, call: MethodCall) -> list[object]:
    """Make the query without its callback, and then call that here for each ad."""
    callback = call.argument(2, "callback")
    args = list(call.args)
    if len(args) > 2:
        args[2] = None
    else:
        del call.kwargs["callback"]
    kept = []
    for ad in Proxy._call_real(schedd, call.name, *args, **call.kwargs):
        result = callback(ad)
        if result is None:
            continue
        if schedd._proxy_dispatcher.v1:
            kept.append(ad)
        else:
            kept.append(result)
    return kept
