"""What an operation runs with: the current `bindings`, and the worker's `state`.

A *path* such as "htcondor.Schedd" names something in the bindings. It is the same for both
generations, so it starts with "htcondor" or "classad" even where the module is `htcondor2`.

A worker is a process with one thread, so it has exactly one `WorkerState`. Nothing in that is
needed for a correct result after a crash: a new worker learns it all again. An operation that fails
can raise `ClassifiedError`, to tell the parent what the failure means for the call.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from importlib import import_module
from typing import Any, NamedTuple, TypeVar, cast

from ..wire.protocol import Ad, ErrorKind, Setup
from ..wire.values import record

T = TypeVar("T")


@record
class Release(NamedTuple):
    module: str  #: "htcondor2" or "htcondor"
    version: str

    @property
    def series(self) -> tuple[int, ...]:
        """The first two numbers of the version, such as (25, 0)."""
        return tuple(map(int, self.version.split(".")[:2]))


class Bindings:
    """The generation of the bindings that the current call uses."""

    htcondor: Any  #: the module `htcondor2` or `htcondor`
    classad: Any  #: the module `classad2` or `classad`
    v1 = False
    default = ""  #: the generation for calls that name none

    def use(self, generation: str | None) -> None:
        """Switch to "htcondor2" or "htcondor", or to the default for None."""
        name = generation or self.default
        # Import both before changing either, since an import can fail.
        htcondor = import_module(name)
        classad = import_module(name.replace("htcondor", "classad"))
        self.htcondor = htcondor
        self.classad = classad
        self.v1 = name == "htcondor"

    def enum(self, kind: str, member: str) -> object:
        """A member of one of the bindings' enums, by its name in any case."""
        # v1 has plural names for some enums, such as `DaemonTypes`.
        members = getattr(self.htcondor, kind + "s", None) or getattr(self.htcondor, kind)
        if self.v1:
            names = members.names
        else:
            names = members.__members__
        for name, value in names.items():
            if name.lower() == member.lower():
                return value
        raise ValueError(f"{member!r} is no {kind}; try one of {', '.join(names)}")

    @contextmanager
    def settings(self, values: dict[str, str]) -> Iterator[None]:
        """Change these settings for the length of the block."""
        param = self.htcondor.param
        before = {name: str(param.get(name, "")) for name in values}
        try:
            for name, value in values.items():
                param[name] = value
            yield
        finally:
            for name, value in before.items():
                param[name] = value

    def release(self) -> Release:
        return Release(self.htcondor.__name__, str(self.htcondor.version()).split()[1])


#: The bindings that the current call uses, as in `bindings.htcondor.Schedd()`.
bindings = Bindings()


def new_ad(content: Mapping[str, object] | str) -> Ad:
    """An ad of the bindings, from its attributes or from its text."""
    ad: Ad = bindings.classad.ClassAd(content)
    return ad


#: What the bindings raise for a value that they cannot turn into one of Python's.
UNREADABLE = (ValueError, OverflowError, OSError, SystemError)


def attribute(ad: Ad, name: str) -> object:
    """The value of an attribute, or None if the ad lacks it.

    Anyone can put anything into an ad. The bindings raise for text that is not UTF-8, which is then
    read as well as it can be, and for a date that Python cannot hold, which counts as missing.
    """
    try:
        return ad.get(name)
    except UnicodeDecodeError as error:
        return error.object.decode(errors="replace")
    except UNREADABLE:
        return None


def resolve(path: str) -> Any:
    """The object of the bindings that a path names."""
    return reduce(getattr, path.split("."), bindings)


def path_of(kind: type) -> str:
    if kind.__module__.startswith("classad"):
        return f"classad.{kind.__qualname__}"
    return f"htcondor.{kind.__qualname__}"


def is_theirs(value: object) -> bool:
    """Whether `value` is an instance of one of the bindings' classes."""
    return type(value).__module__.startswith(("htcondor", "classad"))


class KeptAds(NamedTuple):
    """The ads that a daemon gave last, which the caller may be about to evaluate."""

    first_number: int
    ads: list[Ad]


class WorkerState:
    def __init__(self) -> None:
        self._learnt: dict[type, object] = {}
        #: Each call is made within this. It raises if the worker's token has expired.
        self.around_call: Callable[[], AbstractContextManager[None]] = nullcontext
        #: These can take much RAM. So they go before any call to a daemon, and in any pause.
        self.kept_ads: KeptAds | None = None

        # The caller's context: see context.py.
        self.boot_environment = dict(os.environ)
        self.boot_path = sys.path.copy()
        self.setup: Setup | None = None  #: the context that the parent sent last
        self.setup_in_force = True  #: False if the next call must first apply `setup`
        self.applied_settings: dict[str, int] = {}  #: the serial number of each, by its key

        # The current call.
        self.must_retire = False  #: Set this to have the worker replaced after its reply.
        self.has_asked_daemon = False
        #: Sends part of a list ahead of the reply. None once a list has been sent that way.
        self.send_piece: Callable[[object], None] | None = None

    def before_asking_daemon(self) -> None:
        self.kept_ads = None
        self.has_asked_daemon = True

    def learnt(self, kind: type[T]) -> T:
        """The worker's one instance of `kind`, which is made anew after the settings change.

        A feature keeps facts there that depend on the settings, such as a daemon's address.
        """
        if kind not in self._learnt:
            self._learnt[kind] = kind()
        return cast("T", self._learnt[kind])

    def forget_what_was_learnt(self) -> None:
        self._learnt.clear()


state = WorkerState()


class ClassifiedError(Exception):
    """Raised to send `error` with a kind. Any other exception is sent as `ErrorKind.FINAL`."""

    def __init__(self, error: Exception, kind: ErrorKind) -> None:
        self.error = error
        self.kind = kind
