"""The options of a pool: their defaults, and the checks on their values.

Take numpy's scalars as the numbers and booleans that they are, without importing numpy.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, cast

from .observer import PoolEvent


class Options(NamedTuple):
    workers: int = 2
    bindings: str = "auto"
    python: str | os.PathLike[str] | None = None
    config: Mapping[str, object] | None = None
    env: Mapping[str, str | os.PathLike[str] | None] | None = None
    timeout: float | None = None
    hang_timeout: float | None = 300
    max_replays: int = 3
    retry_for: float = 60
    settle_for: float = 300
    max_calls: int | None = 2000
    max_rss_mb: float | None = 512
    max_pending: int | None = 100_000
    on_event: Callable[[PoolEvent], object] | None = None
    key_store: str | os.PathLike[str] | None = None

    def check(self) -> None:
        number("workers", self.workers, whole=True)
        number("max_replays", self.max_replays, whole=True, zero=True)
        number("retry_for", self.retry_for, zero=True)
        number("settle_for", self.settle_for, zero=True)
        for name in ("timeout", "hang_timeout", "max_calls", "max_rss_mb", "max_pending"):
            if getattr(self, name) is not None:
                number(name, getattr(self, name), whole=name in ("max_calls", "max_pending"))
        if self.bindings not in ("auto", "htcondor2", "htcondor"):
            raise ValueError(
                f"bindings must be 'auto', 'htcondor2' or 'htcondor', not {self.bindings!r}"
            )
        if self.on_event is not None and not callable(self.on_event):
            raise TypeError(f"on_event must be callable, not {self.on_event!r}")
        if not isinstance(self.python, (str, os.PathLike, type(None))):
            raise TypeError(f"python must be the path of an interpreter, not {self.python!r}")
        key_store_place(self.key_store)
        variables("config", self.config)
        variables("env", self.env)

    def interpreter(self) -> tuple[str, bool]:
        """The workers' Python, and whether it is another than ours."""
        if self.python is None:
            return _own_python(), False
        python = os.path.expanduser(self.python)
        if os.sep not in python:
            python = _which(python) or python
        python = os.path.abspath(python) if os.sep in python else python
        return python, python != sys.executable


DEFAULTS = Options()


def key_store_place(given: object) -> str | None:
    """A URL, or an absolute path. Errors do not quote `given`, which may hold a password."""
    if given is None:  # Every pool heeds the variable, or one would bypass the store unnoticed.
        given = os.environ.get("CONDOR_ISOLATE_KEY_STORE") or None
    if given is None:
        return None
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"key_store must be a path or a URL, not {type(given).__name__}")
    place = os.fsdecode(given)
    if place.startswith(("postgresql://", "postgres://")):
        return place
    # SQLite's name for a database in memory, and PostgreSQL's other forms, would make odd files.
    if not place or place == ":memory:" or re.search(r":/|\0|\b(host|dbname|password)=", place):
        raise ValueError("key_store must be the path of an SQLite file, or a postgresql:// URL")
    return os.path.abspath(os.path.expanduser(place))


def number(name: str, value: object, *, whole: bool = False, zero: bool = False) -> None:
    """Raise unless `value` is a number above 0, or with `zero` at least 0."""
    is_number = isinstance(value, int) or (isinstance(value, float) and not whole)
    if isinstance(value, bool) or not is_number:
        raise TypeError(f"{name} must be a {'whole ' * whole}number, not {value!r}")
    amount = cast("float", value)
    if not (amount >= 0 if zero else amount > 0):
        raise ValueError(f"{name} must be {'at least' if zero else 'above'} 0, not {value!r}")


def variables(option: str, mapping: Mapping[str, object] | None) -> dict[str, str | None]:
    """Settings or environment variables as text. Errors quote no value, which may be secret."""
    if not isinstance(mapping, (Mapping, type(None))):
        raise TypeError(f"{option} must be a mapping, not {type(mapping).__name__}")
    texts: dict[str, str | None] = {}
    for name, value in (mapping or {}).items():
        if not isinstance(name, str) or not name or "=" in name or "\0" in name:
            raise ValueError(f"{name!r} cannot be a name in {option}")
        if not isinstance(value, (str, int, float, os.PathLike, type(None))):
            raise TypeError(
                f"{option}[{name!r}] must be text or a number, not {type(value).__name__}"
            )
        text = os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)
        if "\0" in text or ("\n" in text and option != "env"):
            raise ValueError(f"{option}[{name!r}] must be one line with no NUL")
        texts[name] = None if value is None else text
    return texts


def _own_python() -> str:
    """This Python's executable. If Python is embedded, as in uWSGI, `sys.executable` is not it."""
    if os.path.basename(sys.executable or "").lower().startswith(("python", "platform-python")):
        return sys.executable
    name = "python{}.{}".format(*sys.version_info)
    prefixes = (sys.prefix, sys.base_prefix, sys.base_exec_prefix)
    candidates = [*(os.path.join(prefix, "bin", name) for prefix in prefixes), name]
    return next(filter(None, map(_which, candidates)), name)


def _which(command: str) -> str | None:
    import shutil  # It is slow to import, and few programs come here.

    return shutil.which(command)


def plain_number(value: Any) -> Any:
    """Python's own bool, int or float for one of numpy's. Any other value is returned as it is."""
    numpy = sys.modules.get("numpy")  # No value can be numpy's before the program has imported it.
    # Another thread may be halfway through that import.
    is_numpys = isinstance(value, getattr(numpy, "generic", ()))
    if numpy is None or not is_numpys:
        return value
    if isinstance(value, float):  # numpy's float64 is a float already.
        return value
    # The classes would mislead, as numpy derives its durations from its integers.
    kind = value.dtype.kind
    if kind == "b":
        return bool(value)
    if kind in "iu":
        return int(value)
    if kind == "f":
        # float() would turn a float32 of 0.1 into 0.10000000149011612.
        return float(numpy.format_float_scientific(value))
    return value
