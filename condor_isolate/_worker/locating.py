"""Find the schedd that a call is for, and find it again after it has restarted."""

from __future__ import annotations

import re
from contextlib import suppress

from .._wire.messages import Ad, Location, ScheddRef
from . import bindings, internals
from .state import Located

_ADDRESS = r"<\[?(?P<host>[^?>\]]+?)\]?:(?P<port>\d+)(?:.*\balias=(?P<alias>[^&>]+))?"


def locate(ref: ScheddRef) -> Located:
    where = ref.where
    if isinstance(where, Location):
        name = where.name or own_ad(where.address).get("Name") or ref.name or where.address
        fields = {"Name": name, "MyAddress": where.address, "CondorVersion": where.version}
        ad = bindings.classad.ClassAd(fields)
    else:
        ad = _look_up(where)
    # `ref.name` can be an address: a key holds that if the schedd's name could not be learnt.
    if ref.name is not None and ref.name.lower() not in (
        ad["Name"].lower(),
        ad["MyAddress"].lower(),
    ):
        if where is not None:
            raise ValueError(f"the request belongs to schedd {ref.name!r}, not {ad['Name']!r}")
        ad = _look_up(ref.name)
    return Located(bindings.htcondor.Schedd(ad), ad["Name"], ad)


def locate_again(ref: ScheddRef) -> Located:
    """Find a schedd after a failure, and see that it answers. Raises if it does not."""
    try:
        found = locate(ref)
        found.ping()
    except Exception:
        successor = isinstance(ref.where, Location) and _successor(ref, ref.where)
        if not successor:
            raise
        found = successor
        found.ping()
    return found


def _successor(ref: ScheddRef, old: Location) -> Located | None:
    """The schedd at `old` after a restart, if the default pool knows it.

    A location may be from another pool, and names are unique only within a pool. So a schedd of
    the same name must also be on the same machine, and must not have run beside the old one.
    """
    name, before = old.name or ref.name, re.match(_ADDRESS, old.address)
    if not name or not before or name == old.address:
        return None
    # A shared port stays open while the schedd behind it restarts, so it never refuses to connect.
    shared_port = "sock=" in old.address
    if not shared_port and not _refuses_connections(before["host"], int(before["port"])):
        return None
    with suppress(Exception):
        ad = _look_up(name)
        after = re.match(_ADDRESS, ad["MyAddress"])
        if not after or not any(
            before[part] and before[part] == after[part] for part in ("host", "alias")
        ):
            return None
        if ref.answered_at:
            if own_ad(ad["MyAddress"])["DaemonStartTime"] < int(ref.answered_at):
                return None
        elif shared_port and "sock=" in ad["MyAddress"] and before["port"] != after["port"]:
            return None
        return Located(bindings.htcondor.Schedd(ad), ad["Name"], ad)
    return None


def own_ad(address: str) -> Ad:
    """What the schedd at `address` says of itself, which is nothing if it does not answer."""
    with suppress(Exception):
        # A schedd answers a query for its own ad just as a collector does.
        schedd = bindings.htcondor.Collector(address)
        return schedd.query(bindings.enum("AdType", "Schedd"))[0]
    return {}


def _look_up(name: str | None) -> Ad:
    collector, kind = bindings.htcondor.Collector(), bindings.enum("DaemonType", "Schedd")
    try:
        ad = collector.locate(kind) if name is None else collector.locate(kind, name)
    except Exception as error:
        if name is None:
            raise
        raise type(error)(f"Unable to locate schedd {name!r}: {error}") from None
    if ad is None:
        error_class = getattr(bindings.htcondor, "HTCondorException", OSError)
        raise error_class(f"Unable to locate schedd {name!r}")
    if name is None and bindings.v1:  # It has put in its own version for the local schedd's.
        ad["CondorVersion"] = internals.address_and_version(bindings.htcondor.Schedd())[1]
    return ad


def _refuses_connections(host: str, port: int) -> bool:
    import socket

    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
