"""The *shared client*, and its options. It serves the drop-in, and ads that came from no pool.

It is made on first use, from the CONDOR_ISOLATE_* variables and what `configure` was given.
"""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from typing import Any, NamedTuple

from .client import Client
from .inspection import PendingRequest
from .options import Options
from .wire.naming import public

_PREFIX = "CONDOR_ISOLATE_"
_NOT_OPTIONS = {"CORE_DUMPS"}  # variables that other parts of this package read
_NAMES = (*Options._fields, "transactions")
_TEXTS = ("bindings", "key_store", "python", "transactions")


class _Shared(NamedTuple):
    client: Client
    transactions: str  #: "live" or "deferred"


_given: dict[str, object] = {}  # the options from all calls of `configure`
# It has one entry at most. `setdefault` lets threads agree on a client without taking a lock.
_current: dict[str, _Shared] = {}


@public
def configure(**options: Any) -> None:
    """Set up the pool behind the drop-in modules.

    The options are those of `WorkerPool`, and `transactions`: "live" or "deferred". They override
    the CONDOR_ISOLATE_* variables and earlier calls. Calls in progress end on the old workers.
    """
    for name in options.keys() - set(_NAMES):
        raise TypeError(f"configure() has no option {name!r}{_hint(name, _NAMES)}")
    new = _build({**_given, **options})
    _given.update(options)
    old = _current.get("")
    if old:
        new.client.context.take_settings(old.client.context)
        new.client.supervisor.observer.echo = old.client.supervisor.observer.echo
    _current[""] = new
    if old:
        old.client.supervisor.close()


@public
def dropin_requests() -> list[PendingRequest]:
    """What `WorkerPool.requests` gives, for the pool behind the drop-in modules."""
    return shared_client().supervisor.requests() if _current else []


def refresh_configuration() -> None:
    """Replace the workers, if HTCondor's configuration has changed since their pool was made."""
    if _current and shared_client().context.is_outdated():
        configure()


def shared_client() -> Client:
    return _shared().client


def defers_transactions() -> bool:
    return _shared().transactions == "deferred"


def configured() -> dict[str, Any]:
    """The options that `configure` has been given so far."""
    return dict(_given)


def options_from_environment() -> Options:
    """Raises `ValueError` for a variable that is wrong."""
    return _checked(_from_environment())[0]


def _shared() -> _Shared:
    return _current.get("") or _current.setdefault("", _build(_given))


def _build(given: dict[str, object]) -> _Shared:
    options, transactions = _checked({**_from_environment(), **given})
    return _Shared(Client(options), transactions)


def _checked(given: dict[str, Any]) -> tuple[Options, str]:
    values = {"retry_for": 0, **given}  # Like the bindings, fail at once if a daemon is down.
    transactions = values.pop("transactions", "live")
    if transactions not in ("live", "deferred"):
        raise ValueError(f"transactions must be 'live' or 'deferred', not {transactions!r}")
    options = Options(**values)
    options.check()
    return options, transactions


def _from_environment() -> dict[str, object]:
    known = [_PREFIX + name.upper() for name in _NAMES if name != "on_event"]
    options: dict[str, object] = {}
    for variable, text in os.environ.items():
        if not variable.upper().startswith(_PREFIX) or variable[len(_PREFIX) :] in _NOT_OPTIONS:
            continue
        if variable not in known:
            raise ValueError(
                f"the variable {variable} sets nothing{_hint(variable.upper(), known)}"
            )
        name = variable[len(_PREFIX) :].lower()
        options[name] = text if name in _TEXTS else _value(text)
        try:
            if not text:
                raise ValueError("it is empty")
            _checked({name: options[name]})
        except (TypeError, ValueError) as error:
            raise ValueError(f"the variable {variable} is wrong: {error}") from None
    return options


def _value(text: str) -> object:
    """A number, None or a JSON object. Other text is left for the option's check to refuse."""
    words = {"none": None, "inf": float("inf")}
    try:
        return json.loads(text)
    except ValueError:
        return words.get(text.strip().lower(), text)


def _hint(name: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, known, 1, 0.8)
    return f"; did you mean {close[0]}?" if close else f"; there are {', '.join(known)}"
