"""Call daemons from a worker: find the schedd, make the call, and classify its error.

A `ScheddRef` says which schedd a call is for. `locate` finds it, and `locate_again` finds it after
it has restarted. Every operation on a schedd goes through `with_schedd`, which tells the parent
whether a failure was the network's fault, and whether the call may have taken effect.
"""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast

from ..._core.wire.protocol import Ad, ErrorKind, Replay, operation
from ..._core.wire.values import record
from ..._core.worker import internals
from ..._core.worker.runtime import ClassifiedError, bindings, new_ad, state
from . import authentication, symptoms
from .symptoms import Stage

T = TypeVar("T")

_ADDRESS = r"<\[?(?P<host>[^?>\]]+?)\]?:(?P<port>\d+)(?:.*\balias=(?P<alias>[^&>]+))?"
# The bindings give up on a stalled daemon after 20 s. So a call that failed after more than this
# many seconds probably timed out, and a probe would only wait as long again.
_SLOW = 10.0
_MAX_LOCATED = 1000
#: When each schedd's address first answered, in seconds since the epoch.
_answered_at: dict[str, float] = {}
#: These errors give no reason to look for the schedd again.
_ANSWERED = (ErrorKind.HISTORY_OFF, ErrorKind.CONTENDED, ErrorKind.FULL)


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


@record
class Introduction(NamedTuple):
    """What a schedd has said of itself."""

    ref: ScheddRef
    own_name: str  #: A location ad may call it something else.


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
        #: By a schedd's address: what holds for as long as the security session with it does. The
        #: first call after a schedd's restart fails, so any failure of a call ends all of this.
        self.sessions: dict[str, Any] = {}


def forget_sessions() -> None:
    """Call this after a failure, and before the program's own code may ping a schedd."""
    state.learnt(ScheddCache).sessions.clear()


# Making a call


def with_schedd(
    ref: ScheddRef, action: Callable[[Located], T], *, edited: Callable[[], str] | None = None
) -> T:
    """Run `action` on a schedd, and classify its error. For an edit, `edited` gives its jobs."""
    state.before_asking_daemon()
    located = state.learnt(ScheddCache).located
    started = time.monotonic()
    is_acting = False
    try:
        found = _locate_once(ref)
        if ref.ping_first:
            found.ping()
        is_acting = True
        result = action(found)
    except ClassifiedError as classified:
        if classified.kind not in _ANSWERED:
            located.pop(_key(ref), None)
            forget_sessions()
        raise
    except Exception as error:
        forget_sessions()
        stage = symptoms.stage_of(error)
        if stage is None or symptoms.is_refusal(error):
            raise
        old = located.pop(_key(ref), None)
        if symptoms.is_denial(error) and not (old and symptoms.is_broken_handshake(error)):
            kind = ErrorKind.DENIED
        elif stage is Stage.COMMITTING or (ref.ping_first and stage is Stage.ACTING):
            kind = ErrorKind.IN_DOUBT
        elif ref.ping_first and is_acting and stage is not Stage.CONNECTING:
            kind = ErrorKind.FINAL  # The call was sent, and is not one that may be sent again.
        elif old is None or time.monotonic() - started > _SLOW:
            kind = ErrorKind.UNREACHABLE
        else:
            kind = _probe(ref, old, error, stage, edited)
        if kind is ErrorKind.DENIED:
            authentication.explain(error)
        raise ClassifiedError(error, kind) from None
    _answered_at.setdefault(found.address, time.time())
    return result


def _locate_once(ref: ScheddRef) -> Located:
    """A schedd stays where it was found, until a call to it fails."""
    located = state.learnt(ScheddCache).located
    key = _key(ref)
    if key not in located:
        if len(located) > _MAX_LOCATED:
            located.clear()
            _answered_at.clear()
        located[key] = locate(ref)
    return located[key]


def _probe(
    ref: ScheddRef, old: Located, error: Exception, stage: Stage, edited: Callable[[], str] | None
) -> ErrorKind:
    """Ask the schedd again, to learn whether the network was to blame for `error`."""
    if isinstance(ref.where, Location) and not ref.answered_at:
        ref = ref._replace(answered_at=_answered_at.get(ref.where.address))
    try:
        new = locate_again(ref)
        unmatched = stage is Stage.EDITING and edited is not None and not _matches(new, edited())
    except Exception as second:
        if not symptoms.is_denial(second):
            return ErrorKind.UNREACHABLE
        error.__cause__ = error.__cause__ or second  # v1 gives its reason only for a query.
        return ErrorKind.DENIED
    state.learnt(ScheddCache).located[_key(ref)] = new
    if new.address != old.address:
        return ErrorKind.MOVED
    if unmatched:
        return ErrorKind.UNMATCHED
    if stage is Stage.CONNECTING:
        return ErrorKind.UNCONNECTED
    return ErrorKind.SUSPECT


def _matches(found: Located, constraint: str) -> bool:
    return bool(found.schedd.query(constraint, ["ProcId"], limit=1))


@operation(Replay.READ)
def name_schedd(schedd: ScheddRef) -> ScheddRef:
    """`schedd` with its name and place, and with the time if its given address answers."""
    if schedd.where is None and not _default_is_remote():  # It can come back under another name.
        state.learnt(ScheddCache).located.pop(_key(schedd), None)
    if not isinstance(schedd.where, Location):
        found = with_schedd(schedd, lambda found: found)
        name = found.name
        if schedd.where is None:
            name = own_name(found.address) or name
        last_seen = Location(name, found.address, str(found.ad.get("CondorVersion", "")))
        return schedd._replace(name=found.name, last_seen=last_seen)
    found = locate(schedd)
    if not schedd.answered_at:
        with suppress(Exception):  # The call that follows will report it.
            found.ping()
            schedd = schedd._replace(answered_at=time.time())
    return schedd._replace(name=found.name)


@operation(Replay.READ)
def introduce(schedd: ScheddRef) -> Introduction:
    """Like `name_schedd`, but it raises unless the schedd answers now. That takes one request."""

    def ask(found: Located) -> Introduction:
        try:
            own = ask_for_own_ad(found.address)
        except Exception:
            found.ping()  # Its error says why.
            own = ask_for_own_ad(found.address)
        name = str(own["Name"])
        named = schedd._replace(name=found.name)
        if isinstance(schedd.where, Location):
            if not schedd.answered_at and found.address == schedd.where.address:
                named = named._replace(answered_at=time.time())
            return Introduction(named, name)
        last_seen = Location(name, found.address, str(own.get("CondorVersion", "")))
        return Introduction(named._replace(last_seen=last_seen), name)

    return with_schedd(schedd, ask)


@operation(Replay.READ)
def own_address(schedd: ScheddRef) -> str:
    """The address that a schedd gives itself. It can be reached by others too."""

    def ask(found: Located) -> str:
        found.ping()  # This finds the schedd again if it has moved.
        return str(own_ad(found.address).get("MyAddress", found.address))

    return with_schedd(schedd, ask)


def with_collector(collector: Callable[[], Any], action: Callable[[Any], T]) -> T:
    """Run `action` on `collector()`. An error of the network gets the kind UNREACHABLE."""
    state.before_asking_daemon()
    started = time.monotonic()
    try:
        return action(collector())
    except Exception as error:
        if not symptoms.stage_of(error) or str(error).startswith("Unable to find daemon"):
            raise
        if time.monotonic() - started < _SLOW:
            authentication.add_collectors_refusal(error, collector)
        if not symptoms.is_denial(error):
            raise ClassifiedError(error, ErrorKind.UNREACHABLE) from None
        raise ClassifiedError(error, ErrorKind.DENIED) from None


def _key(ref: ScheddRef) -> Hashable:
    return bindings.v1, ref.where, ref.name, ref.last_seen


@operation(Replay.READ)
def ping(schedd: ScheddRef) -> None:
    """Raise unless the schedd answers."""
    with_schedd(schedd, Located.ping)


# Finding a schedd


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
        return ask_for_own_ad(address)
    return new_ad({})


def ask_for_own_ad(address: str) -> Ad:
    """A schedd answers a query for its own ad just as a collector does."""
    schedd = bindings.htcondor.Collector(address)
    ad: Ad = schedd.query(bindings.enum("AdType", "Schedd"))[0]
    return ad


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


def _default_is_remote() -> bool:
    """Whether the settings name the default schedd, which is then found through the collector."""
    return bool(bindings.htcondor.param.get("SCHEDD_HOST"))


def _ask_collector(name: str | None) -> Ad:
    return locating(name, partial(_ask_collector_once, name))


def locating(name: str | None, find: Callable[[], T]) -> T:
    """Call `find`, which looks up the schedd with this name, or the default one.

    A first failure may only mean that the collector has restarted, and has forgotten our session.
    """
    started = time.monotonic()
    try:
        return find()
    except Exception:
        is_local = name is None and not _default_is_remote()
        if is_local or time.monotonic() - started > _SLOW:
            raise
    try:
        return find()
    except Exception as error:
        authentication.add_collectors_refusal(error, bindings.htcondor.Collector)
        raise


def _ask_collector_once(name: str | None) -> Ad:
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
