"""Notice what a call changes in its receiver and its arguments, so that their proxies can follow.

The real objects are built anew for each call. A change that is not reported is therefore lost.
"""

from __future__ import annotations

import json
from contextlib import suppress
from copy import copy
from typing import NamedTuple, TypeVar

from ..._wire.dropin_messages import Change
from ..._wire.messages import AnyValue
from ..._wire.method_calls import MethodCall
from .. import bindings, codec
from ..paths import is_theirs
from .results import plain_fields

T = TypeVar("T")


class _State(NamedTuple):
    fields: dict[str, object]
    items: dict[str, object]  #: a Submit's commands, or an ad's attributes
    setters: dict[str, list[object]]  #: by method, the arguments that would restore the rest


class Watch:
    """Make one before a call, and ask it for the `changes` afterwards."""

    def __init__(self, receiver: object, call: MethodCall) -> None:
        self._watched = [
            (place, value, _state(value))
            for place, value in call.participants(receiver)
            if is_theirs(value) and not isinstance(value, int)
        ]

    def changes(self) -> list[Change]:
        found = (_change(place, value, before) for place, value, before in self._watched)
        return [change for change in found if change.fields or change.calls]


def _state(value: AnyValue) -> _State:
    # An ad among the fields is compared by identity, as its own `==` can evaluate expressions.
    fields = {
        name: each if is_theirs(each) else copy(each) for name, each in plain_fields(value).items()
    }
    if isinstance(value, bindings.classad.ClassAd):
        return _State({}, json.loads(codec.ad_json(value), strict=False), {})
    if isinstance(value, bindings.htcondor.Submit):
        with suppress(UnicodeDecodeError):  # Text that is not UTF-8 must not fail every call.
            method, statement = value.getSubmitMethod(), value.getQArgs()
            setters = {"setQArgs": [statement], "setSubmitMethod": [method, True]}
            return _State(fields, dict(iter(value.items())), setters)  # 24.0's len() recurses
    return _State(fields, {}, {})


def _change(place: str, value: object, before: _State) -> Change:
    after = _state(value)
    calls = list(_differing(before.setters, after.setters).items())
    calls += [("__delitem__", [key]) for key in before.items if key not in after.items]
    if items := _differing(before.items, after.items):
        if isinstance(value, bindings.classad.ClassAd):
            items = codec.real_ad(items)
        calls.append(("update", [items]))
    return Change(place, _differing(before.fields, after.fields), calls)


def _differing(before: dict[str, T], after: dict[str, T]) -> dict[str, T]:
    """The entries that are new or have another value."""
    return {
        key: value
        for key, value in after.items()
        if key not in before or (before[key] is not value and before[key] != value)
    }
