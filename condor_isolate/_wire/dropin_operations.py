"""The worker's operations for the drop-in. They are declared as those in `operations.py` are.

A `receiver` is an encoded object of the bindings, and a `step` an encoded call of a method.
"""

# mypy: disable-error-code="empty-body"

from __future__ import annotations

from typing import Any

from .dags import Printed
from .invocation import operation
from .messages import KeySearch, QueuedByCall, ScheddRef, Stamp
from .replay import Replay


@operation(Replay.READ)
def describe(name: str) -> dict[str, Any] | None:
    """What a generation of the bindings offers, or None if it is not installed."""


@operation(Replay.READ)
def signature(path: str) -> list[Any]:
    """The parameters of a function."""


@operation(Replay.ONCE)
def construct(path: str, step: bytes, resident: bool) -> dict[str, Any]:
    """Call a constructor."""


@operation(Replay.ONCE)
def invoke(
    receiver: bytes, step: bytes, resident: bool, watched: bool, answers: bytes
) -> dict[str, Any]:
    """Call a method."""


@operation(Replay.ONCE)
def on_schedd(schedd: ScheddRef, step: bytes, resident: bool) -> dict[str, Any]:
    """Call a method of a Schedd."""


@operation(Replay.ONCE)
def edit_on_schedd(schedd: ScheddRef, step: bytes) -> dict[str, Any]:
    """Like `on_schedd`, but an error that means "no job matches" is judged as that."""


@operation(Replay.ONCE)
def on_collector(receiver: bytes, step: bytes) -> dict[str, Any]:
    """Call a method of a Collector."""


@operation(Replay.READ)
def change_ad(receiver: bytes, step: bytes) -> dict[str, Any]:
    """Call a method of an ad, and return the changed ad too."""


@operation(Replay.READ)
def combine(*forms: list[bytes]) -> dict[str, Any]:
    """Apply an operator of v1 to expressions."""


@operation(Replay.READ)
def check_pickle(receiver: bytes) -> None:
    """Raise if the real object cannot be pickled."""


@operation(Replay.READ)
def register(name: str, wants_state: bool) -> None:
    """Register a stand-in for a ClassAd function of the caller's."""


@operation(Replay.READ)
def description(receiver: bytes, with_statement: bool) -> list[Any]:
    """A Submit's commands and queue statement."""


@operation(Replay.ONCE)
def call_for_dag(step: bytes) -> Printed:
    """Call `Submit.from_dag` or `from_dag_options`, and keep what it prints."""


@operation(Replay.HARMLESS)
def repeat_for_dag(step: bytes, files: list[Any]) -> Printed | None:
    """Finish a `from_dag` that lost its worker."""


@operation(Replay.READ)
def try_setting(receiver: bytes, step: bytes, variables: dict[str, str], retire: bool) -> list[Any]:
    """Change the bindings' global state for the first time."""


@operation(Replay.READ)
def apply_setting(
    receiver: bytes, step: bytes, variables: dict[str, str], seen: dict[str, str]
) -> Any:
    """Repeat a change of the bindings' global state."""


@operation(Replay.READ)
def enter_security(steps: list[bytes]) -> None:
    """Be inside a v1 `with SecMan()` from now on."""


@operation(Replay.ONCE)
def submit_call(schedd: ScheddRef, stamp: Stamp, step: bytes) -> QueuedByCall:
    """Call `Schedd.submit` or `submitMany`, with the stamp on the jobs."""


@operation(Replay.READ)
def resolve_call(step: bytes) -> str:
    """What `submit_call` would store in `RESOLVED`, or only its beginning if the items are gone."""


@operation(Replay.READ)
def queued_under(schedd: ScheddRef, search: KeySearch) -> dict[int, list[Any]]:
    """What the calls with a key would have answered, had their worker lived."""


@operation(Replay.READ)
def begin_transaction(schedd: ScheddRef, stamp: Stamp, step: bytes) -> dict[str, Any]:
    """Open a live transaction."""


@operation(Replay.ONCE)
def within_transaction(recipe: list[Any] | None, step: bytes, queues: bool) -> dict[str, Any]:
    """Make a call in the open transaction."""


@operation(Replay.ONCE)
def commit_transaction() -> bool:
    """Commit the open transaction. False if the schedd had dropped it."""


@operation(Replay.ONCE)
def whole_transaction(
    schedd: ScheddRef, stamp: Stamp | None, opening: bytes, calls: list[Any]
) -> list[Any]:
    """Run a deferred transaction from start to end. It has a stamp if it queues jobs."""
