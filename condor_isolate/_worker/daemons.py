"""Find schedds, and judge whether an error means that a daemon is out of reach."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from . import bindings, context
from .operations import Judged

T = TypeVar("T")
#: Where the caller said the schedd is (None, a name, or [name, address, version]), and the name
#: that it must turn out to have, if that is known.
Target = list[Any]

# The bindings have one class for all errors, so their text is all there is to go by.
_NETWORK = re.compile(
    r"CEDAR|SECMAN|[Ff]ailed (to (connect|fetch|create new|send|read|receive|get|abort)|communic)"
    r"|Failed to start command"
    r"|Schedd says -1\b|failed to set |Unable to (locate|edit|commit|find|connect|send|start)"
    r"|Error when performing|DCSchedd::|Failed to commit|Can't find address|[Tt]imed? ?out"
)
_DENIED = re.compile(
    r"AUTHENTICATE:|DENIED|SECMAN:2010|No auth methods|SCHEDD:\d+:|Failed to create job ad"
)
# A connection that breaks while it is being authenticated is reported as a failure to do that.
_HANDSHAKE = re.compile(r"AUTHENTICATE:")
_SLOW = 10.0  # The bindings give up on a stalled daemon after 20 s.


class Located(NamedTuple):
    schedd: Any
    name: str
    ad: Any

    def ping(self) -> None:
        self.schedd.query("false", ["ClusterId"], limit=1)

    def settings(self) -> Any:
        return bindings.htcondor.RemoteParam(self.ad)


_located: dict[str, Located] = {}
context.on_change.append(_located.clear)


def with_schedd(target: Target, action: Callable[[Located], T]) -> T:
    """Run `action`, and raise its error with a verdict."""
    key, started = _key(target), time.monotonic()
    try:
        if key not in _located:
            if len(_located) > 1000:
                _located.clear()
            _located[key] = _locate(*target)
        return action(_located[key])
    except Judged as judged:
        if judged.verdict != "off":
            _located.pop(key, None)
        raise
    except Exception as error:
        if not (looks_like_network(error) or (key in _located and _HANDSHAKE.search(str(error)))):
            raise
        old = _located.pop(key, None)
        if old is None or time.monotonic() - started > _SLOW:
            raise Judged(error, "unreachable") from None
        try:
            new = _locate(target[0], target[1], old)
            new.ping()
        except Exception as second:
            denied = _DENIED.search(text_of(second))
            if denied:  # v1 says why only when it queries.
                error.__cause__ = error.__cause__ or second
            raise Judged(error, "final" if denied else "unreachable") from None
        _located[key] = new
        moved = new.ad["MyAddress"] != old.ad["MyAddress"]
        raise Judged(error, "moved" if moved else "suspect") from None


def schedd_name(target: Target) -> str:
    if target[0] is None:  # The local schedd can come back under another name.
        _located.pop(_key(target), None)
    return with_schedd(target, lambda found: found.name)


def with_collector(pool: Any, action: Callable[[Any], T]) -> T:
    try:
        return action(bindings.htcondor.Collector(pool))
    except Exception as error:
        if looks_like_network(error) and "Unable to find daemon" not in str(error):
            raise Judged(error, "unreachable") from None
        raise


def text_of(error: BaseException) -> str:
    return f"{error} {text_of(error.__cause__)}" if error.__cause__ else str(error)


def looks_like_network(error: Exception) -> bool:
    text = text_of(error)
    return bool(_NETWORK.search(text)) and not _DENIED.search(text)


def _key(target: Target) -> str:
    return f"{bindings.v1}{target}"


def _locate(where: Any, name: str | None, failed: Located | None = None) -> Located:
    if isinstance(where, list):
        fields = dict(zip(("Name", "MyAddress", "CondorVersion"), where))
        ad = bindings.classad.ClassAd(fields)
        # Names are unique only within a pool, so the address holds while anyone listens there.
        if failed and where[0] != where[1] and _abandoned(where[1]):
            ad = _look_up(where[0])
    else:
        ad = _look_up(where)
    if name is not None and ad["Name"].lower() != name.lower():
        if where is not None:
            raise ValueError(f"the request belongs to schedd {name!r}, not {ad['Name']!r}")
        ad = _look_up(name)
    return Located(bindings.htcondor.Schedd(ad), ad["Name"], ad)


def _look_up(name: str | None) -> Any:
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
    return ad


def _abandoned(address: str) -> bool:
    import socket

    parts = re.match(r"<\[?([^?>\]]+?)\]?:(\d+)", address)
    if not parts or "sock=" in address:  # A shared port outlives the daemons behind it.
        return True
    try:
        socket.create_connection((parts[1], int(parts[2])), timeout=2).close()
    except OSError as error:
        return isinstance(error, ConnectionRefusedError)
    return False
