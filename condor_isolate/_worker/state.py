"""What a worker remembers from one call to the next.

A worker is a process with one thread, so it has exactly one `WorkerState`. Nothing in it is needed
for a correct result after a crash: a new worker learns it all again.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, NamedTuple

from .._wire.messages import Ad, Expiry, Release, Setup
from .dropin.state import DropinState


class Bindings:
    """The generation of the bindings that the current call uses."""

    htcondor: Any  #: the module `htcondor2` or `htcondor`
    classad: Any  #: the module `classad2` or `classad`
    v1 = False
    default = ""  #: the generation for calls that name none

    def use(self, generation: str | None) -> None:
        name = generation or self.default
        modules = import_module(name), import_module(name.replace("htcondor", "classad"))
        self.htcondor, self.classad = modules
        self.v1 = name == "htcondor"

    def enum(self, kind: str, member: str) -> object:
        """A member of one of the bindings' enums, by its name in any case."""
        members = getattr(self.htcondor, kind + "s", None) or getattr(self.htcondor, kind)
        names = members.names if self.v1 else members.__members__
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
        return state.bindings.htcondor.RemoteParam(self.ad)


class KeptAds(NamedTuple):
    """The ads that a daemon gave last, which the caller may be about to evaluate."""

    first_number: int
    ads: list[Ad]


class ScheddCache:
    """What has been learnt about schedds. It holds only while the settings stay the same."""

    def __init__(self) -> None:
        self.located: dict[Hashable, Located] = {}
        #: By a schedd's address: the name that it gives itself.
        self.own_names: dict[str, str] = {}
        #: By a schedd's address and a user's name: the constraint that matches that user's jobs.
        self.own_jobs: dict[tuple[str, str], str] = {}
        #: The names of the schedds on which a submit has been checked for a changed key or owner.
        self.checked: set[str] = set()


class AdoptedCredentials:
    """The credentials that this worker has taken on. It serves no others in its life."""

    def __init__(self) -> None:
        self.expiry: Expiry | None = None
        self.settings: dict[str, object] = {}  #: the security settings that must stay as they are
        self.token_files: dict[str, int] = {}  #: the descriptor of a file that holds each token
        self.security_manager: Any = None  #: v1's `SecMan`, if one was needed


class WorkerState:
    def __init__(self) -> None:
        self.bindings = Bindings()
        self.credentials = AdoptedCredentials()
        self.schedds = ScheddCache()
        self.dropin = DropinState()
        #: When each schedd's address first answered, in seconds since the epoch.
        self.answered_at: dict[str, float] = {}
        #: The `SubmitResult` of the last submit, if its input files are still to be sent.
        self.spooled_result: object = None
        #: These can take much memory. So they go before any call to a daemon, and in any pause.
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


state = WorkerState()
