"""Run the caller's own function, for `WorkerPool.call`."""

from __future__ import annotations

import sys
import traceback
from contextlib import suppress
from importlib import import_module, invalidate_caches
from types import ModuleType
from typing import Any, NamedTuple

from ..._core.wire import exceptions
from ..._core.wire.operations import Replay, operation
from ..._core.wire.protocol import Ad, AnyValue, raw_environment
from ..._core.wire.values import Tagged, encode, record
from ..._core.worker import codec
from ..._core.worker.state import state
from ..._credentials.worker import retire_if_changed
from ..._jobs.worker.marks import SubmittedJobs
from . import objects

_extend = objects.extending(codec.extend)


@record
class Raised(NamedTuple):
    """The error of the caller's own function."""

    error: list[object]  #: the fields of an `ErrorDescription`
    attributes: dict[str, bytes]  #: each encoded apart
    traceback: str


class SubmitResult(SubmittedJobs):
    """Stands for the parent's `SubmitResult`. Python cannot make the one that v1 has."""

    def __init__(
        self, cluster: int, first_proc: int, num_procs: int, ad: Ad, origin: object
    ) -> None:
        self._ids = cluster, first_proc, num_procs
        self._ad = ad
        self._origin = origin

    def clusterad(self) -> Ad:
        return self._ad


@operation(Replay.ONCE)
def call_function(target: str, arguments: bytes | None) -> Raised | AnyValue:
    """Run the caller's "module:function". The caller says whether it may be replayed.

    `arguments` has a list and a dict. They and the result are encoded as `objects.py` says.
    """
    before = dict(raw_environment()), sys.path.copy()
    try:
        module, _, name = target.partition(":")
        function: Any = _imported(module)
        for part in name.split("."):
            function = getattr(function, part)
        args, kwargs = _decoder.decode(arguments) if arguments else ((), {})
        result = function(*args, **kwargs)
    except Exception as error:
        return _raised(error)
    finally:
        if before != (raw_environment(), sys.path):
            state.setup_in_force = False
        retire_if_changed()
    if result is None or type(result) is int:  # Most small calls need no more.
        return result
    try:
        return Tagged(objects.RESULT, encode(result, _extend))
    except (TypeError, ValueError) as error:
        kind = TypeError if isinstance(error, TypeError) else ValueError
        raise kind(f"{target} did run, but its result is lost: {error}") from None


def _raised(error: Exception) -> Raised:
    attributes = {}
    for name, value in {"args": error.args, **vars(error)}.items():
        with suppress(Exception):  # What cannot be sent is left out.
            attributes[name] = encode(value, _extend)
    frames = error.__traceback__ and error.__traceback__.tb_next  # The first is this file's.
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Raised(exceptions.describe(error).as_list(), attributes, text)


def _imported(module: str) -> ModuleType:
    if module not in sys.modules:
        invalidate_caches()  # It may have been written since we last looked in its folder.
    return sys.modules.get(module) or import_module(module)


def _find_class(module: str, name: str) -> type | None:
    with suppress(ImportError):  # Another interpreter need not have the parent's packages.
        getattr(_imported(module), name, None)  # A module may load its names only on first use.
    return exceptions.loaded_class(module, name)


_decoder = objects.ObjectDecoder(codec.READERS, _find_class, SubmitResult)
