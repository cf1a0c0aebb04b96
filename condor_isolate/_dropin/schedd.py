"""`Schedd`: callbacks stay in this process, and every submit is settled.

A `Schedd` has v2's private `_addr` and `_version`: real pickles hold them, and programs set them.
"""

from __future__ import annotations

from .._daemons.worker.replays import Effect, rule_for
from . import submits
from .calls import Receiver
from .proxy import Proxy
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
        if rule_for("Schedd", name).effect is Effect.SUBMIT:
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
