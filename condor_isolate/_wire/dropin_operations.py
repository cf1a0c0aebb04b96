"""The worker's operations for the drop-in. They are declared as those in `operations.py` are.

A `receiver` is a packed object, and a `call` a packed `MethodCall`. Where the rule for replays
depends on the method, the operation has the safest rule, and its caller gives the true one.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from .dags import DagFiles
from .dropin_messages import (
    AnswerNeeded,
    DeferredCall,
    Operands,
    Parameter,
    Printed,
    QueuedByCall,
    Recipe,
    Repeated,
    Returned,
    SettingTried,
    SubmitText,
    Surface,
    TransactionCall,
)
from .invocation import operation
from .messages import Ads, AnyValue, KeySearch, ScheddRef, Stamp
from .replay import Replay

# What the bindings offer


@operation(Replay.READ)
def describe(generation: str) -> Surface | None:
    """What "htcondor" or "htcondor2" offers, with its ClassAd module. None if not installed."""


@operation(Replay.READ)
def signature(path: str) -> list[Parameter]:
    """The parameters of a function. Raises `ValueError` if it has no signature."""


# Calls


@operation(Replay.ONCE)
def construct(path: str, call: bytes, pinned: bool) -> Returned:
    """Call a constructor. The result is a `Constructed`. A `pinned` worker keeps the object."""


@operation(Replay.ONCE)
def invoke(
    receiver: bytes, call: bytes, pinned: bool, watched: bool, answers: bytes
) -> Returned | AnswerNeeded:
    """Call a method or a function.

    A `pinned` worker keeps the result. The reply to a `watched` call says what it changed in the
    objects involved. `answers` is the packed list of what the program's registered functions have
    returned so far in this evaluation, or empty.
    """


@operation(Replay.READ)
def repeat_call(receiver: bytes, call: bytes, times: int) -> list[Repeated]:
    """The outcomes of making a call so many times. There are none if it fails or warns."""


@operation(Replay.ONCE)
def on_schedd(schedd: ScheddRef, call: bytes, pinned: bool) -> Returned:
    """Call a method of a Schedd. An error's kind says whether the network is to blame."""


@operation(Replay.READ)
def may_repeat_release(schedd: ScheddRef, since: float, call: bytes) -> bool:
    """Like the pool's `may_release_again`, for a call of `act`."""


@operation(Replay.ONCE)
def edit_on_schedd(schedd: ScheddRef, call: bytes) -> Returned:
    """Like `on_schedd`, but an error that means "no job matches" has the kind UNMATCHED."""


@operation(Replay.ONCE)
def on_collector(receiver: bytes, call: bytes) -> Returned:
    """Call a method of a Collector. An error's kind says whether the network is to blame."""


@operation(Replay.READ)
def change_ad(call: bytes) -> Returned:
    """Call a method of an empty ad. The result is a list of the method's result and that ad."""


@operation(Replay.READ)
def combine(printed: Operands, enclosed: Operands) -> Returned:
    """Apply an operator of v1 to expressions, given as they print and in parentheses.

    v1 prints `(a + 1) * 2` without the parentheses. So the first form gives the text that the
    result prints as, and the second gives a text that parses to the right tree.
    """


@operation(Replay.READ)
def check_pickle(receiver: bytes) -> None:
    """Raise what pickling the real object raises, if anything."""


@operation(Replay.READ)
def submit_text(submit: Recipe, with_statement: bool, exact_items: bool) -> SubmitText:
    """A Submit's commands, and its queue statement if that is asked for.

    The items below the statement are those that `itemdata()` lists. That can lose some, which
    `exact_items` prevents.
    """


@operation(Replay.ONCE)
def call_for_dag(call: bytes) -> Printed:
    """Call `Submit.from_dag` or `from_dag_options`, and keep what it prints."""


@operation(Replay.HARMLESS)
def repeat_for_dag(call: bytes, before: DagFiles) -> Printed | None:
    """Call `from_dag` again, given the DAG's files from before the attempt that was lost.

    The result is None, and no file is touched, if the DAG has been submitted or has run since.
    """


# The bindings' global state


@operation(Replay.READ)
def try_setting(
    receiver: bytes, call: bytes, environment: dict[str, str], retire: bool
) -> SettingTried:
    """Change a setting for the first time, in `environment` unless that is empty.

    `retire` ends the worker afterwards, for a change that must not be made twice in one process.
    """


@operation(Replay.READ)
def apply_setting(
    receiver: bytes, call: bytes, environment: dict[str, str], log_settings: dict[str, str]
) -> AnyValue:
    """Repeat a change, with the environment and the settings of the log that it first had."""


@operation(Replay.READ)
def register(name: str, wants_state: bool) -> None:
    """Register a stand-in for a ClassAd function of the program's. See `AnswerNeeded`."""


@operation(Replay.READ)
def enter_security(changes: list[bytes]) -> None:
    """Be inside a v1 `with SecMan()` from now on, after making these calls of the SecMan."""


# Submits


@operation(Replay.ONCE)
def submit_call(schedd: ScheddRef, stamp: Stamp, call: bytes) -> QueuedByCall:
    """Call `Schedd.submit` or `submitMany`, with the stamp on the jobs."""


@operation(Replay.READ)
def resolve_call(call: bytes) -> str:
    """What `submit_call` would store in `RESOLVED`, or only its beginning if the items are gone."""


@operation(Replay.READ)
def job_ads(schedd: ScheddRef, search: KeySearch, cluster: int, size: int) -> Ads:
    """An ad for each of a cluster's jobs. That of a job which the history has lost has only ids."""


@operation(Replay.READ)
def queued_under(schedd: ScheddRef, search: KeySearch) -> dict[int, QueuedByCall]:
    """What the calls of a transaction would have answered, had their worker lived.

    The dict's keys are the calls' positions in their deferred transaction.
    """


# v1's transactions


@operation(Replay.READ)
def begin_transaction(schedd: ScheddRef, stamp: Stamp, opening: bytes) -> Returned:
    """Open a live transaction. `opening` is the call of `Schedd.transaction`."""


@operation(Replay.ONCE)
def within_transaction(call: TransactionCall) -> Returned:
    """Make a call in the open transaction. If it queues jobs, the result is a `QueuedByCall`."""


@operation(Replay.ONCE)
def commit_transaction() -> bool:
    """Commit the open transaction. False if the schedd had dropped it."""


@operation(Replay.ONCE)
def whole_transaction(
    schedd: ScheddRef, stamp: Stamp | None, opening: bytes, calls: list[DeferredCall]
) -> list[AnyValue]:
    """Run a deferred transaction, and return each call's result. One that queues has a stamp."""
