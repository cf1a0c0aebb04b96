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
_TEXT_OPTIONS = ("bindings", "key_store", "python", "transactions")


class _Shared(NamedTuple):
    client: Client
    transactions: str  #: "live" or "deferred"


_given: dict[str, object] = {}  # the options from all calls of `configure`
# It has one entry at most. `setdefault` lets threads agree on a client without taking a lock.
_current: dict[str, _Shared] = {}
_ONLY = "only"


@public
def configure(**options: Any) -> None:
    """Set up the pool behind the drop-in modules.

    The options override the CONDOR_ISOLATE_* environment variables and earlier calls. This can be
    called at any time outside a transaction, except that `python` must be set before a drop-in
    module is imported. Calls in progress end on the old workers.

    Args:
        **options: Those of `WorkerPool`, except that `retry_for` is 0 by default, so that a call
            fails at once if its daemon is down, as with the bindings. There is also
            `transactions`, for the v1 bindings: "live", the default, holds a real transaction open
            in one worker, and "deferred" records the jobs and submits them when the block ends.

    Raises:
        TypeError: An option does not exist, or has a value of the wrong type.
        ValueError: An option is out of range, or a CONDOR_ISOLATE_* variable is wrong.

    Example:
        condor_isolate.configure(workers=4, timeout=120)
    """
    for name in options:
        if name not in _NAMES:
            raise TypeError(f"configure() has no option {name!r}{_hint(name, _NAMES)}")
    new = _build({**_given, **options})
    _given.update(options)
    old = _current.get(_ONLY)
    if old:
        new.client.context.take_settings(old.client.context)
        new.client.supervisor.observer.echo = old.client.supervisor.observer.echo
    _current[_ONLY] = new
    if old:
        old.client.supervisor.close()


@public
def dropin_requests() -> list[PendingRequest]:
    """List the unfinished calls of the drop-in modules, as `WorkerPool.requests` does for a pool.

    Any thread may call this. It never waits for a worker or a daemon.

    Returns:
        A `PendingRequest` for each call, oldest first.
    """
    if not _current:
        return []
    return shared_client().supervisor.requests()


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
    options, _ = _checked(_from_environment())
    return options


def _shared() -> _Shared:
    if not _current:
        _current.setdefault(_ONLY, _build(_given))
    return _current[_ONLY]


def _build(given: dict[str, object]) -> _Shared:
    options, transactions = _checked({**_from_environment(), **given})
    return _Shared(Client(options), transactions)


def _checked(given: dict[str, Any]) -> tuple[Options, str]:
    """The options of the pool, and the value of `transactions`."""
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
        options[name] = _value(name, text)
        try:
            if not text:
                raise ValueError("it is empty")
            _checked({name: options[name]})
        except (TypeError, ValueError) as error:
            raise ValueError(f"the variable {variable} is wrong: {error}") from None
    return options


def _value(name: str, text: str) -> object:
    """An option's value, from its variable. Text that makes no sense is left for `_checked`."""
    if name in _TEXT_OPTIONS:
        return text
    words = {"none": None, "inf": float("inf")}
    try:
        return json.loads(text)
    except ValueError:
        return words.get(text.strip().lower(), text)


def _hint(name: str, known: Sequence[str]) -> str:
    from difflib import get_close_matches

    close = get_close_matches(name, known, n=1, cutoff=0.8)
    if close:
        return f"; did you mean {close[0]}?"
    return f"; there are {', '.join(known)}"
