"""One generation of the bindings: what it offers, and the way to call it."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from .._client.caller import Caller
from .._client.client import Client
from .._shared import shared_client
from .._supervisor.observer import log
from .._supervisor.request import Crash, Lease, Plan
from .._supervisor.retry import crashed
from .._wire import dropin_operations as ops
from .._wire.changes import Change, participants
from .._wire.exceptions import class_for
from .._wire.invocation import Invocation
from .._wire.replay import Replay, rule_for
from .._wire.values import Decoder, Tagged, encode
from ..errors import IsolateError, OutcomeUnknown, WorkerStartError
from . import classes, settings, table, values, warning
from .proxy import Proxy, versioned

PACKAGE = __name__.rpartition("._dropin")[0]

_generations: dict[str, Generation] = {}


class _Context(threading.local):
    """The `with` blocks that a thread is in."""

    transaction: Any = None
    managers: tuple[Any, ...] = ()


class Residence:
    """A worker that is kept for objects that cannot be built again, until the last one is gone."""

    def __init__(self, client: Client) -> None:
        self.client, self.lease, self._pid = client, Lease(), os.getpid()
        self.end = weakref.finalize(self, client.supervisor.release, self.lease, keep_worker=False)
        self.end.atexit = False

    def keep_worker(self) -> None:
        self.end.detach()
        self.client.supervisor.release(self.lease, keep_worker=True)

    @property
    def lost(self) -> Crash | None:
        return self.lease.lost if self._pid == os.getpid() else Crash("left behind by a fork")


def generation_named(name: str) -> Generation:
    """Raises `ImportError` if the workers lack it."""
    return _generations.get(name) or _generations.setdefault(name, Generation(name))


class Generation:
    def __init__(self, name: str) -> None:
        self.name, self.v1 = name, name == "htcondor"
        self.context = _Context()
        self.functions: dict[str, Callable[..., Any]] = {}  #: registered for ClassAd expressions
        self._built: dict[object, Any] = {}
        shared = shared_client()
        self.described = self._describe(shared)
        self._clients = shared, self._speaking(shared)

    @property
    def client(self) -> Client:
        shared = shared_client()
        before = self._clients[0]
        if before is not shared:  # `configure` was called.
            ours = version = self.described["version"]
            if shared.options.python != before.options.python:
                version = self._describe(shared)["version"]
            if version != ours:
                raise WorkerStartError(
                    f"{self.name} was imported as {ours}, but the workers now have {version}; "
                    "call configure(python=...) before the import"
                )
            self._clients = shared, self._speaking(shared)
        return self._clients[1]

    def _speaking(self, shared: Client) -> Client:
        return shared.speaking(self.name, values.extend, lambda _: values.readers(self))

    def _describe(self, shared: Client) -> dict[str, Any]:
        caller = Caller(shared, f"import {self.name}", timeout=math.inf)
        plan = caller.plan(ops.describe(self.name))
        try:
            described: dict[str, Any] | None = caller.wait(plan, even_if_closed=True)
        except WorkerStartError as error:
            if "cannot import the bindings" not in error.stderr:
                raise
            raise ModuleNotFoundError(f"No module named {self.name!r}", name=self.name) from error
        if described is None:
            raise ModuleNotFoundError(f"No module named {self.name!r}", name=self.name)
        return described

    # What it offers

    def module_name(self, package: str) -> str:
        return f"{PACKAGE}.{self.name.replace('htcondor', package)}"

    def find(self, path: str) -> Any:
        """The look-alike of what `path` names. It is built when it is first needed."""
        if path not in self._built:
            self._built.setdefault(path, self._build(path, *self.described["things"][path]))
        return self._built[path]

    def _build(self, path: str, kind: str, content: Any) -> Any:
        if path in ("htcondor.JobEvent", "htcondor.JobEventLog"):
            import_module(".events", __package__)  # Late, as many programs read no log.
        if kind == "class":
            return classes.build(self, path, content)
        if kind == "function":
            return classes.function(self, path, *content)
        if kind == "instance":
            instance = object.__new__(self.find(content))
            instance._wire = partial(Tagged, "name", path)
            return instance
        if kind == "module":
            return import_module(f"{PACKAGE}.{content}")
        return class_for(content) if kind == "exception" else content

    def catchable(self, error: Exception) -> Exception:
        """One of our errors, as an `HTCondorException` too."""
        if isinstance(error, OutcomeUnknown) or isinstance(error, self.exception()):
            return error
        kind = type(error)
        if kind not in self._built:
            name = self.name
            namespace = {
                "__module__": kind.__module__,
                "__reduce__": lambda self: (restore_error, (1, name, kind, self.args, vars(self))),
            }
            self._built.setdefault(kind, type(kind.__name__, (kind, self.exception()), namespace))
        both: Exception = self._built[kind](*error.args)
        vars(both).update(vars(error))
        return both

    def exception(self, name: str = "HTCondorException") -> type[Exception]:
        kind: type[Exception] = self.find(f"htcondor.{name}")
        return kind

    # Calling it

    def pack(self, value: object, files: list[values.Borrowed] | None = None) -> bytes:
        return encode(value, partial(values.extend, files=files))

    def caller(self, label: str, residence: Residence | None = None, **options: Any) -> Caller:
        if residence:
            options["lease"] = residence.lease
        if self.context.managers and options.get("lane"):
            options.setdefault("credentials", self.context.managers[-1])
        return Caller(residence.client if residence else self.client, label, **options)

    def wait(self, caller: Caller, plan: Plan[Any], *more: Any) -> Any:
        try:
            return caller.wait(plan, *more, even_if_closed=True)
        except IsolateError as error:
            raise self.catchable(error) from error.__cause__

    def ask(self, invocation: Invocation[Any], label: str = "") -> Any:
        """A read that needs no daemon."""
        caller = self.caller(label or invocation.name)
        return self.wait(caller, caller.plan(invocation))

    def construct(self, path: str, args: Any, kwargs: Any) -> dict[str, Any]:
        """The state of a new proxy."""
        owner = path.rpartition(".")[2]
        label = _label(owner, "__call__")
        residence = Residence(self.client) if label in table.RESIDENT else None
        step = self.pack(["__call__", args, kwargs])
        caller = self.caller(label, residence, lane=_lane(path))
        rule = rule_for(owner, "__call__")
        plan = caller.plan(ops.construct(path, step, bool(residence)).replayed_as(rule))
        state: dict[str, Any] = self.result(self.wait(caller, plan))
        if default := state.get("_proxy_default"):  # Later settings must not choose another daemon.
            others = {keyword: each for keyword, each in kwargs.items() if each}
            state["_proxy_origin"] = self.pack(["__call__", [default, *args[1:]], others])
        return {**state, "_residence": residence} if residence else state

    def call(self, receiver: Any, path: str, name: str, args: Any, kwargs: Any) -> Any:
        """Call a method, or a function of what `path` names, as the table says."""
        owner = path.rpartition(".")[2]
        action = (
            getattr(args[0] if args else kwargs.get("action"), "name", "") if name == "act" else ""
        )
        treatment = table.treatment(owner, f"{name}:{action}" if action else name)
        if treatment == table.SETTING:
            return settings.change(self, receiver, name, args, kwargs)
        files: list[values.Borrowed] = []
        step, label = self.pack([name, args, kwargs], files), _label(owner, name)
        safety = Replay(
            {table.CHANGE: Replay.READ, table.SUBMIT: Replay.ONCE}.get(treatment, treatment)
        )
        residence = getattr(receiver, "_residence", None)
        if residence and residence.lost:
            raise self.catchable(crashed(f"this {owner} was lost with its worker", residence.lost))
        if label in table.RESIDENT:
            residence = Residence(self.client)
        if residence:
            safety = Replay.ONCE
        if owner == "Schedd" and isinstance(receiver, Proxy):
            where = receiver._schedd_location()  # type: ignore[attr-defined]
            caller = self.caller(label, residence, schedd=where, lane="schedd")
            if safety == Replay.READ or residence:
                plan = caller.plan(
                    ops.on_schedd(caller.schedd, step, bool(residence)).replayed_as(safety)
                )
            elif name in ("edit", "edit_multiple"):
                unmatched = {"result": self._nothing_edited()}
                plan = caller.write(
                    lambda to: ops.edit_on_schedd(to, step).replayed_as(safety), unmatched
                )
            else:
                plan = caller.write(lambda to: ops.on_schedd(to, step, False).replayed_as(safety))
            reply = self.wait(caller, plan)
        else:
            patience = math.inf if residence and name in table.WAITING else None
            caller = self.caller(label, residence, lane=_lane(path, name), hang_timeout=patience)
            if owner == "Collector":
                plan = caller.plan(ops.on_collector(self.pack(receiver), step).replayed_as(safety))
                reply = self.wait(caller, plan)
            else:
                # Ads make their own changes, and a proxy repeats the calls that are a CHANGE.
                watched = path.startswith("htcondor") and treatment != table.CHANGE
                call = self.pack(receiver), step, bool(residence), watched
                reply = self._invoke(caller, safety, call)
        if isinstance(receiver, Proxy):
            receiver._called(name, step, treatment)
        if "changes" in reply:
            objects = dict(participants(receiver, args, kwargs))
            for change in map(Change._make, reply["changes"]):
                if isinstance(changed := objects.get(change.place), Proxy):
                    changed._take_over(change)
        result = self.result(reply, files)
        if residence and isinstance(getattr(result, "_proxy_origin", None), int):
            result._residence = residence
        return result

    def _nothing_edited(self) -> Any:
        """What `edit` would return for a count of 0."""
        if not self.v1:
            return 0
        result = object.__new__(self.find("htcondor.EditResult"))
        result._answers = {"__int__": 0, "__str__": "edited 0 jobs"}
        return result

    def _invoke(self, caller: Caller, safety: Replay, call: tuple[bytes, bytes, bool, bool]) -> Any:
        answers: list[Any] = []
        while True:
            plan = caller.plan(
                ops.invoke(*call, self.pack(answers) if answers else b"").replayed_as(safety)
            )
            reply = self.wait(caller, plan)
            if "wanted" not in reply or safety not in (Replay.READ, Replay.HARMLESS):
                return reply
            name, arguments = reply["wanted"]
            args, kwargs = Decoder(caller.client.readers).decode(arguments)
            answers.append(self.functions[name](*args, **kwargs))

    def result(
        self, reply: dict[str, Any], files: Sequence[values.Borrowed] = (), *, queued: bool = False
    ) -> Any:
        """The result in a reply, once its side effects are ours too."""
        for borrowed, progress in zip(files, reply.get("files", ())):
            borrowed.advance(progress)
        for each in reply.get("warnings", ()):
            try:
                warning.repeat(*each)
            except Warning as error:
                if not queued:
                    raise
                log.warning("%r", error)  # On an error a daemon would submit the jobs again.
        return reply["result"]


def _label(owner: str, name: str) -> str:
    return f"{owner}()" if name == "__call__" else f"{owner}.{name}"


def _lane(path: str, name: str = "") -> str | None:
    """What a call may have to wait for. Those that wait for nothing are not held up by the rest."""
    package, _, owner = path.partition(".")
    if package == "classad" or owner in ("Submit", "_Param") or name in ("log", "version"):
        return None
    return path


def restore_error(version: int, name: str, kind: type[Exception], args: Any, fields: Any) -> Any:
    """Pickles name this function, so it must stay where it is."""
    error = kind(*versioned((version, args)))
    vars(error).update(fields)
    return generation_named(name).catchable(error)
