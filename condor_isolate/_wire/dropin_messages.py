"""The records that pass between the drop-in and a worker.

Everything in the bindings is known by a *path* such as "htcondor.Schedd" or "classad.quote", which
is the same for both generations. A *packed* value is one that was encoded on its own, as bytes.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from .exceptions import ErrorDescription, Spec
from .messages import RECORDS as _COMMON_RECORDS
from .messages import Ad, Ads, AnyValue
from .values import Tagged

# What the bindings offer


class Member(NamedTuple):
    """Something in the body of a class."""

    kind: Literal["class", "property", "static", "method"]
    name: str  #: its `__name__`, or the path of a class
    doc: str | None


class ClassInfo(NamedTuple):
    module: str
    doc: str | None
    members: dict[str, Member]
    hashable: bool
    bases: list[str]  #: those from `collections.abc` and `enum`
    numbers: dict[str, int] | None  #: the members of an enum


class Offered(NamedTuple):
    """What a path stands for."""

    kind: Literal["class", "constant", "exception", "function", "instance", "module"]
    #: A constant's text, a function's or a module's name, or the path of an instance's class.
    text: str = ""
    doc: str | None = None
    class_info: ClassInfo | None = None
    exception: Spec | None = None


class ModuleInfo(NamedTuple):
    names: dict[str, str]  #: the path of each attribute
    folders: list[str]
    submodules: list[str]  #: those that the module imports for itself


class Surface(NamedTuple):
    """All that one generation of the bindings offers."""

    modules: dict[str, ModuleInfo]  #: for "htcondor" and "classad"
    offered: dict[str, Offered]  #: by path
    submit_parameters: dict[str, list[str]]  #: for each method that queues jobs, in order
    sorts_keys: bool  #: whether an ad lists its attributes by length and then by name
    version: str


class Parameter(NamedTuple):
    name: str
    kind: int  #: as in `inspect.Parameter`
    annotation: str | None
    has_default: bool
    default: AnyValue


# Calls and their results


class Recipe(NamedTuple):
    """How a worker builds the real object that a proxy stands for.

    As an argument it travels as the list of its fields. Keys are hashed from that, so it must not
    change.
    """

    path: str  #: of its class
    proxy_id: bytes  #: A worker may keep the real object under this id.
    #: The packed call of its constructor, or the number of an object that a pinned worker holds.
    origin: bytes | int
    fields: dict[str, AnyValue]  #: instance attributes
    changes: list[bytes]  #: the packed calls that have changed it since


class Constructed(NamedTuple):
    """What a new proxy must keep of the real object."""

    origin: bytes | int  #: as in `Recipe`; empty if the fields are the whole object
    fields: dict[str, AnyValue]
    location: dict[str, str] | None = None  #: of a Schedd
    #: If the settings chose the object's daemon, the argument that names that daemon outright.
    default_daemon: AnyValue = None


class Change(NamedTuple):
    """What a call changed in its receiver or in one of its arguments."""

    place: str  #: which object changed, as `MethodCall.participants` names it
    fields: dict[str, AnyValue]  #: its instance attributes that have new values
    calls: list[tuple[str, list[AnyValue]]]  #: the methods, with arguments, that repeat the change


class CaughtWarning(NamedTuple):
    category: str
    message: str
    file: str
    line: int
    module: str | None  #: of the bindings, or None for a warning that points at their caller


class Returned(NamedTuple):
    """A call's result, with whatever else the caller would have noticed of the call."""

    result: AnyValue
    warnings: Sequence[CaughtWarning] = ()
    #: For each file among the arguments, its new position, or the unread rest of its copy.
    files: Sequence[AnyValue] = ()
    changes: Sequence[Change] = ()


class AnswerNeeded(NamedTuple):
    """An evaluation called a function that the program registered, which only the parent has."""

    function: str
    arguments: bytes  #: args and kwargs, packed


class Repeated(NamedTuple):
    """An outcome that a repeated call had several times in a row."""

    result: AnyValue
    key_error: list[AnyValue] | None  #: If it raises `KeyError`, the arguments of that.
    times: int


class Operands(NamedTuple):
    receiver: bytes
    call: bytes


class SubmitText(NamedTuple):
    commands: dict[str, str]
    statement: str  #: what follows "queue", with any items that stand below it


class Printed(NamedTuple):
    """A call's outcome, with what it wrote to the standard streams."""

    stdout: bytes
    stderr: bytes
    returned: Returned | None
    error: ErrorDescription | None  #: if nothing was returned


class SettingTried(NamedTuple):
    result: AnyValue
    log_settings: dict[str, str]  #: the settings of the debug log, as the call saw them


# Submits and transactions


class QueuedByCall(NamedTuple):
    """The jobs that a call queued. Where its real result is a cluster id, there is no ad."""

    cluster: int
    first_proc: int | None = None
    size: int | None = None
    cluster_ad: Ad = None
    job_ads: Ads = None  #: for v1's `ad_results`
    warnings: Sequence[CaughtWarning] = ()
    resolved: str | None = None  #: as in `Found`


class TransactionCall(NamedTuple):
    submit: Recipe | None  #: the receiver, or None for the transaction's Schedd
    call: bytes
    queues: bool  #: whether it queues jobs, or only edits them


class DeferredCall(NamedTuple):
    """A call of a deferred transaction, with the context in which the program made it."""

    call: TransactionCall
    folder: str
    environment: dict[str, str] | None  #: None if it is that of the call before


# These are not in `messages.RECORDS`, so that a program without the drop-in need not import them.
RECORDS = {
    record.__name__: record
    for record in (
        *(Member, ClassInfo, Offered, ModuleInfo, Surface, Parameter),
        *(Recipe, Constructed, Change, CaughtWarning, Returned, AnswerNeeded, Repeated, Operands),
        *(SubmitText, Printed, SettingTried),
        *(QueuedByCall, TransactionCall, DeferredCall),
    )
}


def write_record(value: AnyValue) -> Tagged | None:
    """For an `extend` function: `value` tagged as a record, if it is one of these."""
    kind = type(value)
    if kind is Returned and not any(value[1:]):  # Most calls leave the rest at their defaults.
        value = value[:1]
    return Tagged("record", [kind.__name__, *value]) if RECORDS.get(kind.__name__) is kind else None


def read_record(fields: list[AnyValue]) -> object:
    """The reader of the tag "record", for these records and the common ones."""
    return (RECORDS.get(fields[0]) or _COMMON_RECORDS[fields[0]])(*fields[1:])
