"""Run the caller's own function, for `WorkerPool.call`."""

from __future__ import annotations

import sys
import traceback
from contextlib import suppress
from functools import reduce
from importlib import import_module, invalidate_caches
from types import ModuleType
from typing import Any, NamedTuple

from ..._core.wire import exceptions
from ..._core.wire.protocol import Ad, Replay, operation, raw_environment
from ..._core.wire.values import Tagged, encode, record
from ..._core.worker import codec
from ..._core.worker.runtime import state
from ..._credentials.worker import retire_if_changed
from ..._daemons.worker.calling import forget_sessions
from ..._jobs.worker.marks import SubmittedJobs
from . import objects

_extend = objects.extending(codec.extend)


@record
class Raised(NamedTuple):
    """The error of the caller's own function."""

    error: list[object]  #: the fields of an `ErrorDescription`
    attributes: dict[str, bytes]  #: each encoded on its own, so that one can fail alone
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
def call_function(target: str, arguments: bytes | None) -> object:
    """Run the caller's "module:function". The caller says whether it may be replayed.

    `arguments` has a list and a dict. They and the result are encoded as `objects.py` says. If the
    function raises, the result is a `Raised`.
    """
    forget_sessions()
    environment_before = dict(raw_environment())
    path_before = sys.path.copy()
    try:
        module, _, name = target.partition(":")
        function: Any = reduce(getattr, name.split("."), _imported(module))
        if arguments:
            args, kwargs = _decoder.decode(arguments)
            result = function(*args, **kwargs)
        else:
            result = function()
    except Exception as error:
        return _raised(error)
    finally:
        if environment_before != raw_environment() or path_before != sys.path:
            state.setup_in_force = False  # The next call puts back what the function changed.
        retire_if_changed()
    if (
        result is None or type(result) is int
    ):  # These are common, and need no encoding of their own.
        return result
    try:
        return Tagged(objects.RESULT, encode(result, _extend))
    except TypeError as error:
        raise TypeError(f"{target} did run, but its result is lost: {error}") from None
    except ValueError as error:
        raise ValueError(f"{target} did run, but its result is lost: {error}") from None


def _raised(error: Exception) -> Raised:
    attributes = {}
    # The function may have set any attribute on its error, and only `vars` lists those.
    for name, value in {"args": error.args, **vars(error)}.items():
        with suppress(Exception):  # What cannot be sent is left out.
            attributes[name] = encode(value, _extend)
    frames = error.__traceback__
    if frames is not None:
        frames = frames.tb_next  # The first frame is that of `call_function`.
    text = "".join(traceback.format_exception(type(error), error, frames))
    return Raised(exceptions.describe(error).as_list(), attributes, text)


def _imported(module: str) -> ModuleType:
    if module not in sys.modules:
        invalidate_caches()  # The file may be newer than what Python remembers of its folder.
    return sys.modules.get(module) or import_module(module)


def _find_class(module: str, name: str) -> type | None:
    with suppress(ImportError):  # Another interpreter need not have the parent's packages.
        getattr(_imported(module), name, None)  # A module may load its names only on first use.
    return exceptions.loaded_class(module, name)


_decoder = objects.ObjectDecoder(codec.READERS, _find_class, SubmitResult)
