"""Find the schedd that a call is for, and find it again after it has restarted."""

from __future__ import annotations

import re
from collections.abc import Hashable
from contextlib import suppress
from typing import Any, NamedTuple, cast

from ..._core.wire.protocol import Ad
from ..._core.wire.values import record
from ..._core.worker import internals
from ..._core.worker.bindings import bindings, new_ad
from ..._core.worker.state import state

_ADDRESS = r"<\[?(?P<host>[^?>\]]+?)\]?:(?P<port>\d+)(?:.*\balias=(?P<alias>[^&>]+))?"


@record
class Location(NamedTuple):
    """A schedd as a location ad gives it."""

    name: str | None
    address: str
    version: str


@record
class ScheddRef(NamedTuple):
    """The schedd that a call is for."""

    #: What the caller gave: a location, a name, or None for the local schedd.
    where: Location | str | None
    #: The name that it must turn out to have. It keeps a replay on the first attempt's schedd.
    name: str | None = None
    #: When the location's address was known to answer, in seconds since the epoch.
    answered_at: float | None = None
    #: Ping before the call. A network error after that leaves the call in doubt.
    ping_first: bool = False
    #: Where it was when its name was learnt, with the name that it gives itself.
    last_seen: Location | None = None
    #: In the replay of a change, the `time.monotonic()` at which that change was first sent.
    first_sent: float | None = None

    @property
    def own_name(self) -> str:
        """The best name that is known. `name` may be a guess from the client's host name."""
        if self.last_seen and self.last_seen.name:
            return self.last_seen.name
        if isinstance(self.where, Location):
            return self.name or self.where.name or self.where.address
        return self.name or self.where or ""


class Located(NamedTuple):
    """A schedd whose address is known."""

    schedd: Any  #: the bindings' `Schedd`
    name: str
    ad: Ad  #: its location ad

    @property
    def address(self) -> str:
        return str(self.ad["MyAddress"])

    def ping(self) -> None:
        self.schedd.query("false", ["ClusterId"], limit=1)

    def settings(self) -> Any:
        """The schedd's own configuration, as a mapping."""
        return bindings.htcondor.RemoteParam(self.ad)


class ScheddCache:
    """What has been learnt about schedds. It holds only while the settings stay the same."""

    def __init__(self) -> None:
        self.located: dict[Hashable, Located] = {}
        #: By a schedd's address: the name that it gives itself.
        self.own_names: dict[str, str] = {}


def locate(ref: ScheddRef) -> Located:
    """Find a schedd. Raises `ValueError` if it has another name than the request belongs to."""
    if isinstance(ref.where, Location):
        ad = _at_given_address(ref, ref.where)
    else:
        ad = _by_name_or_last_address(ref)
    return Located(bindings.htcondor.Schedd(ad), ad["Name"], ad)


def _at_given_address(ref: ScheddRef, where: Location) -> Ad:
    name = where.name or own_ad(where.address).get("Name") or ref.name or where.address
    ad = _location_ad(where._replace(name=name))
    _check_name(ref, ad)
    return ad


def _by_name_or_last_address(ref: ScheddRef) -> Ad:
    """Under other settings a name can lead nowhere, or to a namesake in another pool.

    So a schedd that still answers where it was last seen is preferred to what its name leads to.
    """
    last = ref.last_seen
    try:
        ad = _by_name(ref)
    except Exception:
        if last and _is_still_at(last):
            return _location_ad(last._replace(name=ref.name))
        raise
    if last and last.address != ad["MyAddress"] and _is_still_at(last):
        return _location_ad(last._replace(name=ref.name))
    return ad


def _by_name(ref: ScheddRef) -> Ad:
    if isinstance(ref.where, str):
        ad = _look_up(ref.where)
        _check_name(ref, ad)
        return ad
    ad = _look_up_local_or(ref.last_seen)
    if _is_meant(ref, ad):
        return ad
    return _look_up(ref.own_name)


def _look_up_local_or(last_seen: Location | None) -> Ad:
    """An id of the local schedd may have been brought to a machine that has no schedd."""
    try:
        return _look_up(None)
    except Exception:
        if last_seen is None:
            raise
        return _ask_collector(last_seen.name)


def _is_meant(ref: ScheddRef, ad: Ad) -> bool:
    """`ref.name` can be an address: a key holds that if the schedd's name could not be learnt."""
    if ref.name is None:
        return True
    names = {ref.name.lower(), ref.own_name.lower()}
    return not names.isdisjoint([ad["Name"].lower(), ad["MyAddress"].lower()])


def _check_name(ref: ScheddRef, ad: Ad) -> None:
    if not _is_meant(ref, ad):
        raise ValueError(f"the request belongs to schedd {ref.name!r}, not {ad['Name']!r}")


def _is_still_at(location: Location) -> bool:
    return str(own_ad(location.address).get("Name")).lower() == str(location.name).lower()


def _location_ad(location: Location) -> Ad:
    name, address, version = location
    return new_ad({"Name": name, "MyAddress": address, "CondorVersion": version})


def own_name(address: str) -> str | None:
    """The name that a schedd gives itself. The bindings guess the local one's from our host."""
    names = state.learnt(ScheddCache).own_names
    if address not in names and (name := own_ad(address).get("Name")):
        names[address] = str(name)
    return names.get(address)


def locate_again(ref: ScheddRef) -> Located:
    """Find a schedd after a failure, and see that it answers. Raises if it does not."""
    try:
        found = locate(ref)
        found.ping()
    except Exception:
        if not isinstance(ref.where, Location):
            raise
        successor = _successor(ref, ref.where)
        if successor is None:
            raise
        found = successor
        found.ping()
    return found


def _successor(ref: ScheddRef, old: Location) -> Located | None:
    """The schedd at `old` after a restart, if the default pool knows it.

    A location may be from another pool, and names are unique only within a pool. So a schedd of
    the same name must also be on the same machine, and must not have run beside the old one.
    """
    name = old.name or ref.name
    before = re.match(_ADDRESS, old.address)
    if not name or not before or name == old.address:
        return None
    # A shared port stays open while the schedd behind it restarts, so it never refuses to connect.
    shared_port = "sock=" in old.address
    if not shared_port and not _refuses_connections(before["host"], int(before["port"])):
        return None
    with suppress(Exception):
        ad = _look_up(name)
        after = re.match(_ADDRESS, ad["MyAddress"])
        if not after or not _is_same_machine(before, after):
            return None
        if ref.answered_at:
            if own_ad(ad["MyAddress"])["DaemonStartTime"] < int(ref.answered_at):
                return None
        elif shared_port and "sock=" in ad["MyAddress"] and before["port"] != after["port"]:
            return None
        return Located(bindings.htcondor.Schedd(ad), ad["Name"], ad)
    return None


def _is_same_machine(before: re.Match[str], after: re.Match[str]) -> bool:
    return any(before[part] and before[part] == after[part] for part in ("host", "alias"))


def own_ad(address: str) -> Ad:
    """What the schedd at `address` says of itself, which is nothing if it does not answer."""
    with suppress(Exception):
        # A schedd answers a query for its own ad just as a collector does.
        schedd = bindings.htcondor.Collector(address)
        ad: Ad = schedd.query(bindings.enum("AdType", "Schedd"))[0]
        return ad
    return new_ad({})


def _look_up(name: str | None) -> Ad:
    """The local schedd, or a named one. The collector need not know the local one by its name."""
    try:
        return _ask_collector(name)
    except Exception:
        with suppress(Exception):
            local = _ask_collector(None)
            if name and name.lower() == (own_name(local["MyAddress"]) or "").lower():
                local["Name"] = name
                return local
        raise


def _ask_collector(name: str | None) -> Ad:
    collector = bindings.htcondor.Collector()
    kind = bindings.enum("DaemonType", "Schedd")
    if name is None:
        ad = collector.locate(kind)
    else:
        try:
            ad = collector.locate(kind, name)
        except Exception as error:
            raise type(error)(f"Unable to locate schedd {name!r}: {error}") from None
    if ad is None:
        error_class = getattr(bindings.htcondor, "HTCondorException", OSError)
        raise error_class(f"Unable to locate schedd {name!r}")
    if name is None and bindings.v1:  # It has put in its own version for the local schedd's.
        ad["CondorVersion"] = internals.address_and_version(bindings.htcondor.Schedd())[1]
    return cast("Ad", ad)


def _refuses_connections(host: str, port: int) -> bool:
    import socket  # It is slow to import, and few workers need it.

    try:
        socket.create_connection((host, port), timeout=2).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
