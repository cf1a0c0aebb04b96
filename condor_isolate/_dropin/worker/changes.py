"""Notice what a call changes in its receiver and its arguments, so that their proxies can follow.

The real objects are built anew for each call. A change that is not reported is therefore lost.
Only what differs is reported, since other calls may be changing the same proxy at the same time.
"""

from __future__ import annotations

import json
from contextlib import suppress
from copy import copy
from typing import Any, NamedTuple, TypeVar

from ..._core.worker import codec
from ..._core.worker.runtime import bindings, is_theirs
from ..._daemons.worker.replays import Effect, rule_for
from .arguments import MethodCall
from .returning import Change, plain_fields

T = TypeVar("T")


class _State(NamedTuple):
    """All that can change in one object, at one moment."""

    fields: dict[str, object]  #: its instance attributes
    contents: dict[str, Any]  #: a copy of each field that is a dict or a list
    items: dict[str, object]  #: a Submit's commands, or an ad's attributes
    setters: dict[str, list[object]]  #: by method, the arguments that would restore the rest


class Watch:
    """Make one before a call, and ask it for the `changes` afterwards."""

    def __init__(self, receiver: object, call: MethodCall) -> None:
        self._is_read = rule_for(type(receiver).__name__, call.name).effect is Effect.NOTHING
        self._watched = [
            (place, value, _state(value))
            for place, value in call.participants(receiver)
            if is_theirs(value) and not isinstance(value, int)
        ]

    def changes(self) -> list[Change]:
        found = (_change(place, value, old, self._is_read) for place, value, old in self._watched)
        return [change for change in found if change.fields or change.calls]


def _state(value: Any) -> _State:
    fields = plain_fields(value)
    contents = {name: copy(each) for name, each in fields.items() if type(each) in (dict, list)}
    if isinstance(value, bindings.classad.ClassAd):
        return _State({}, {}, json.loads(codec.ad_json(value), strict=False), {})
    if isinstance(value, bindings.htcondor.Submit):
        with suppress(UnicodeDecodeError):  # Text that is not UTF-8 must not fail every call.
            setters = {
                "setQArgs": [value.getQArgs()],
                "setSubmitMethod": [value.getSubmitMethod(), True],
            }
            return _State(fields, contents, commands_of(value), setters)
    return _State(fields, contents, {}, {})


def _change(place: str, value: object, before: _State, is_read: bool) -> Change:
    after = _state(value)
    calls = list(_differing(before.setters, after.setters).items())
    calls += [("__delitem__", [key]) for key in before.items if key not in after.items]
    if items := _differing(before.items, after.items):
        if isinstance(value, bindings.classad.ClassAd):
            calls.append(("update", [codec.real_ad(items)]))
        else:
            calls.append(("update", [items]))
    for name, old in before.contents.items():
        field = after.fields.get(name)
        if field is before.fields[name] and field != old:
            calls.append(_edit(name, old, field, is_read))
    return Change(place, _differing(before.fields, after.fields), calls)


def _edit(name: str, old: Any, new: Any, is_read: bool) -> tuple[str, list[object]]:
    """The call of a proxy's method that repeats what was done in place to a dict or a list."""
    old_items = set(old)
    removed = list(old_items.difference(new))
    if type(new) is dict:
        return "_edit_dict_field", [name, removed, _differing(old, new), is_read]
    added = [item for item in new if item not in old_items]
    return "_edit_list_field", [name, removed, added]


def _differing(before: dict[str, T], after: dict[str, T]) -> dict[str, T]:
    """The entries that are new or have another value."""
    return {
        key: value
        for key, value in after.items()
        if key not in before or (before[key] is not value and before[key] != value)
    }


def commands_of(submit: Any) -> dict[str, Any]:
    # The items must only be iterated over, since `len()` recurses in release 24.0.
    return dict(iter(submit.items()))
