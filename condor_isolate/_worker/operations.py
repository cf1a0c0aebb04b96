"""What every operation may need: to be found, to judge its error, and to retire its worker."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

tainted = False
#: What takes long to free, and so is kept until the reply has been sent.
litter: list[object] = []
#: Sends a piece of a list ahead of the reply. Whoever uses it pops it, as only one list can.
send_ahead: list[Callable[[object], None]] = []


class Judged(Exception):
    """Raised to send `error` with a verdict other than "final"."""

    def __init__(self, error: Exception, verdict: str) -> None:
        self.error = error
        self.verdict = verdict


def taint() -> None:
    """Have this worker retired after its reply."""
    global tainted
    tainted = True


@cache
def find(name: str) -> Callable[..., Any]:
    module, _, function = name.partition(":")
    found: Callable[..., Any] = getattr(import_module(f".{module}", __package__), function)
    return found
