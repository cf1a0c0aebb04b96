"""The two mappings of settings: `htcondor.param` has our own, and a `RemoteParam` a daemon's."""

from __future__ import annotations

from typing import Any

from .proxy import CellAttribute, Proxy, call_repeatable


class Param(Proxy):
    """The class of `htcondor.param`. A write to it goes into the log of `settings.py`."""

    def update(self, source: Any) -> None:
        pairs = source
        if hasattr(source, "items"):
            pairs = source.items()
        for key, value in pairs:
            self._call_real("__setitem__", key, value)

    def setdefault(self, key: object, default: object = None) -> object:
        """The write is logged as a default, so that it cannot undo a write that overlaps it."""
        before = self._proxy_dispatcher.client.context.settings
        if key in self:  # type: ignore[operator]
            return self._call_real("__getitem__", key)
        self._call_real("setdefault", key, default)
        if self._proxy_dispatcher.client.context.settings[:-1] == before:
            return default
        return self._call_real("get", key, default)  # Another write may have come first.

    def _call_real(self, name: str, /, *args: object, **kwargs: object) -> Any:
        if name in ("__getitem__", "get", "__contains__"):
            dispatcher = self._proxy_dispatcher
            return call_repeatable(dispatcher, "htcondor.param", name, args, kwargs, self)
        return Proxy._call_real(self, name, *args, **kwargs)


class RemoteParam(Proxy):
    """The bindings read back what was written, although the daemon shows it only once reconfigured.

    v2 remembers the writes in its fields. v1 remembers them where a worker cannot see them, so the
    proxy does that for v1.
    """

    _proxy_written: CellAttribute[dict[str, object]] = CellAttribute({})

    def update(self, /, *args: Any, **kwargs: object) -> None:
        for key, value in dict(*args, **kwargs).items():
            self._call_real("__setitem__", key, value)

    def _call_real(self, name: str, /, *args: Any, **kwargs: object) -> object:
        written = self._proxy_written
        if args and isinstance(args[0], str) and args[0] in written:
            if name == "__contains__":
                return True
            if name in ("__getitem__", "get", "setdefault"):
                return written[args[0]]
        if written and name in ("keys", "__iter__", "__len__"):
            keys = list(dict.fromkeys([*Proxy._call_real(self, "keys"), *written]))
            if name == "__iter__":
                return iter(keys)
            if name == "__len__":
                return len(keys)
            return keys
        result = self._call_noting_writes(name, args, kwargs)
        if written and name == "items":
            return list({**dict(result), **written}.items())
        return result

    def _call_noting_writes(
        self, name: str, args: tuple[Any, ...], kwargs: dict[str, object]
    ) -> Any:
        sets_default = False
        if name == "setdefault" and args:
            sets_default = not self._call_real("__contains__", args[0])
        result = Proxy._call_real(self, name, *args, **kwargs)
        cell = RemoteParam._proxy_written.cell(self)
        if self._proxy_dispatcher.v1 and name == "__setitem__":
            cell.update(lambda latest: {**latest, args[0]: args[1]})
        elif self._proxy_dispatcher.v1 and sets_default:
            cell.update(lambda latest: {**latest, args[0]: result})
        elif name == "refresh":
            cell.update(lambda _: {})
        return result
