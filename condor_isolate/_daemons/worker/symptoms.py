"""Tell from an error of the bindings at which stage of a call it arose.

The bindings have few classes of error, so their text is all there is to go by. Only the opening
words of a message count: those are the bindings' own, while the rest can quote the user's job or
a warning of the site.
"""

from __future__ import annotations

import enum
import re
from collections.abc import Iterator


class Stage(enum.Enum):
    """The value is the pattern of the opening words."""

    CONNECTING = (
        r"Failed to (authenticate|connect|start command|begin transaction|create new cluster)"
        r"|Unable to (connect|locate|find|start)|Can't find address|(CEDAR|SECMAN|AUTHENTICATE):"
    )
    COMMITTING = r"(Unable|Failed) to commit"
    ACTING = r"Error when performing"
    EDITING = r"Unable to edit"
    TALKING = (
        r"Failed (communic|to (fetch|create (new proc|send)|send|read|receive|get|abort))"
        r"|(Unable to|Can't|Cannot) (send|receive|get)|DCSchedd::|Timeout when|Timed out"
        r"|(job \S+ )?failed to set |expected next ProcId to be \d+, but Schedd says -1\b"
    )


# Messages that open like this go on with the daemon's reasons, and quote nothing of the user's.
_DENIAL = (
    rf"(?s)(?={Stage.CONNECTING.value}|Failed (communic|to fetch)|DCSchedd::\w+:6)"
    r".*(AUTHENTICATE:|Failed to authenticate|DENIED|SECMAN:2010|No auth methods|SCHEDD:[1-9])"
)
# Code 0 is that of a warning, which comes with a commit that succeeded.
_REFUSAL = r"(Unable|Failed) to commit[a-z ]*[.,] SCHEDD:-?[1-9]|Unable to commit transaction: ?\S"


def stage_of(error: BaseException) -> Stage | None:
    """None if the error did not arise in talking to a daemon."""
    for message in _messages(error):
        for stage in Stage:
            if re.match(stage.value, message):
                return stage
    return None


def is_denial(error: BaseException) -> bool:
    """Whether a daemon would not accept the caller."""
    return any(re.match(_DENIAL, message) for message in _messages(error))


def is_broken_handshake(error: BaseException) -> bool:
    """A connection that breaks during authentication is reported as a denial, like this."""
    return is_denial(error) and "AUTHENTICATE" in str(error).upper()


def is_refusal(error: BaseException) -> bool:
    """Whether the schedd answered a commit, and refused it."""
    return any(re.match(_REFUSAL, message) for message in _messages(error))


def _messages(error: BaseException | None) -> Iterator[str]:
    """v1 can raise a SystemError, with the real error as its cause."""
    while error:
        yield str(error)
        error = error.__cause__
