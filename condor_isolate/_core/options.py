"""The options of a pool with their defaults, and the checks on the values that callers pass."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from .observer import PoolEvent


class Options(NamedTuple):
    """The arguments of `WorkerPool`, which explains them."""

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
    publish_status: bool | None = None

    def check(self) -> None:
        """Raise `TypeError` or `ValueError` for an option that is wrong."""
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
        if self.publish_status not in (None, True, False):
            raise TypeError(f"publish_status must be true or false, not {self.publish_status!r}")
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
        if os.sep in python:
            python = os.path.abspath(python)
        return python, python != sys.executable


DEFAULTS = Options()


def key_store_place(given: object) -> str | None:
    """A URL, or an absolute path. Errors do not quote `given`, which may hold a password."""
    if given is None:  # Every pool heeds the variable, or one would bypass the store unnoticed.
        given = os.environ.get("CONDOR_ISOLATE_KEY_STORE")
        if not given:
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
    if whole and (isinstance(value, bool) or not isinstance(value, int)):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if isinstance(value, bool) or not isinstance(value, (int, float)):
        raise TypeError(f"{name} must be a number, not {value!r}")
    # These say `not`, so that they refuse NaN too.
    if zero and not value >= 0:
        raise ValueError(f"{name} must be at least 0, not {value!r}")
    if not zero and not value > 0:
        raise ValueError(f"{name} must be above 0, not {value!r}")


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


def variables(option: str, mapping: Mapping[str, object] | None) -> dict[str, str | None]:
    """Settings or environment variables as text. Errors quote no value, which may be secret."""
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise TypeError(f"{option} must be a mapping, not {type(mapping).__name__}")
    return {name: _variable(option, name, value) for name, value in mapping.items()}


def _variable(option: str, name: object, value: object) -> str | None:
    if not isinstance(name, str) or not name or "=" in name or "\0" in name:
        raise ValueError(f"{name!r} cannot be a name in {option}")
    if value is None:
        return None
    if isinstance(value, os.PathLike):
        text = os.fsdecode(value)
    elif isinstance(value, (str, int, float)):
        text = str(value)
    else:
        raise TypeError(f"{option}[{name!r}] must be text or a number, not {type(value).__name__}")
    if "\0" in text or ("\n" in text and option != "env"):
        raise ValueError(f"{option}[{name!r}] must be one line with no NUL")
    return text


def _own_python() -> str:
    """This Python's executable. If Python is embedded, as in uWSGI, `sys.executable` is not it."""
    if os.path.basename(sys.executable or "").lower().startswith(("python", "platform-python")):
        return sys.executable
    name = f"python{sys.version_info.major}.{sys.version_info.minor}"
    for prefix in (sys.prefix, sys.base_prefix, sys.base_exec_prefix):
        if found := _which(os.path.join(prefix, "bin", name)):
            return found
    return _which(name) or name


def _which(command: str) -> str | None:
    import shutil  # It is slow to import, and few programs come here.

    return shutil.which(command)
