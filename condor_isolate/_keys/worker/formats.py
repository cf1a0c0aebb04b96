"""The stored formats: what a submit leaves in its jobs' ads, and the key in `OutcomeUnknown`.

    CondorIsolateKey   = "1:<id>"                   32 hex digits: random, or a caller's key hashed
    CondorIsolateJobs  = "1:<digest>:<positions>"   which jobs these are; see `digest`, `pack`
    CondorIsolateUser  = "1:<hash>"                 with a caller's key: who the schedd took us for
    CondorIsolateAttempt = "1:<id>"                 with a caller's key: random for each call
    CondorIsolateStart = "1:<anchor>"               in a campaign: the anchor from before it
    CondorIsolateStep  = "1:<n>"                    which call of a deferred transaction queued it
    CondorIsolateCount = <n>                        how many jobs a cluster built late will have
    CondorIsolateResolved = "1:<digest>:<digest>"   with a caller's key: the drop-in's `queue=`, and
                                                    what the statement and the includes came to
    OutcomeUnknown.key   "condor-isolate:1:<base64url of JSON [id, own, schedd, anchor]>:<CRC-32>"

The first number of each text is its version. Later releases must read all of these as they are.
"""

from __future__ import annotations

import base64
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from hashlib import sha256
from typing import NamedTuple
from zlib import crc32

_TOKEN = "condor-isolate:"
_MAX_POSITION = 10**8  # A label that says more is damaged.


class Key(NamedTuple):
    """A key, with what is known of its earlier use. Its text form is a *token*."""

    id: str
    #: Whether the caller chose it. Then only the caller's jobs count, as anyone could choose it.
    own: bool = False
    #: Whether jobs may have been submitted with it before.
    used: bool = False
    #: With these, an earlier attempt is in doubt, and only `anchor` can prove that it failed.
    schedd: str | None = None
    anchor: str | None = None

    @property
    def attribute(self) -> str:
        return f"1:{self.id}"

    def token(self) -> str:
        fields = json.dumps([self.id, self.own, self.schedd, self.anchor], separators=(",", ":"))
        text = base64.urlsafe_b64encode(fields.encode())
        return f"{_TOKEN}1:{text.decode().rstrip('=')}:{crc32(fields.encode()):08x}"


def as_token(given: str) -> re.Match[str] | None:
    """The version and the fields, if this key is that of an `OutcomeUnknown`."""
    bare = given.strip().strip("'\"")  # as copied from an error's text
    return re.match(rf"{_TOKEN}([0-9]+):([^:]*)", bare)


def key_for(given: object) -> Key:
    """The key for the `key=` of a call: a random one, the caller's own, or that of a token."""
    if given is None:
        return Key(os.urandom(16).hex())
    if not isinstance(given, str):
        raise TypeError(f"key must be text, not {type(given).__name__}")
    token = as_token(given)
    if token:
        return _key_in(token)
    hashed = sha256(given.encode("utf-8", "surrogatepass")).hexdigest()
    return Key(hashed[:32], own=True, used=True)


def _key_in(token: re.Match[str]) -> Key:
    """Taking a damaged token for a key of the caller's own would submit its jobs again."""
    if token[1] != "1":
        raise ValueError(f"this key is in format {token[1][:9]}, from a later condor_isolate")
    with suppress(ValueError, TypeError, RecursionError):
        text = base64.urlsafe_b64decode(token[2] + "==").decode()
        identifier, own, schedd, anchor = json.loads(text)
        key = Key(identifier, own, True, schedd, anchor)
        has_texts = all(isinstance(field, (str, type(None))) for field in (schedd, anchor))
        is_whole = key.token() == token.string and re.fullmatch("[0-9a-f]{32}", identifier)
        if has_texts and is_whole and isinstance(own, bool):
            return key
    raise ValueError("this key from an OutcomeUnknown is damaged; pass it whole and unchanged")


def label(of_jobs: str, positions: Sequence[int] = ()) -> str:
    """The value of `JOBS`, from the jobs' `digest` and their positions in a campaign."""
    return f"1:{of_jobs}:{pack(positions)}"


def read_label(text: object, limit: int) -> tuple[str, list[int]] | None:
    """The digest and the positions; None if `text` is no label, or has one from `limit` up."""
    if not isinstance(text, str):
        return None
    found = re.fullmatch(r"1:([0-9a-f]{16}):([0-9.x]*)", text)
    if not found:
        return None
    positions = [-1]
    for run in filter(None, found[2].split(".")):
        numbers = re.fullmatch(r"([1-9][0-9]{0,11})(?:x([1-9][0-9]{0,11}))?", run)
        if not numbers:
            return None
        step = int(numbers[1])
        times = int(numbers[2] or 1)
        last = positions[-1] + step * times
        if last >= limit:
            return None
        positions += range(positions[-1] + step, last + 1, step)
    return found[1], positions[1:]


def positions_in(text: object) -> list[int]:
    """The position in the input of each job of a cluster. Only a campaign records them."""
    _, positions = read_label(text, _MAX_POSITION) or ("", [])
    return positions


def pack(positions: Sequence[int]) -> str:
    """Rising positions as the steps between them, from -1: [0, 1, 2, 7] is "1x3.5"."""
    runs: list[list[int]] = []
    for before, position in zip([-1, *positions], positions):
        if runs and runs[-1][0] == position - before:
            runs[-1][1] += 1
        else:
            runs.append([position - before, 1])
    return ".".join(f"{step}x{times}".removesuffix("x1") for step, times in runs)


def digest(jobs: object) -> str:
    """Identifies jobs, from any value that JSON can hold."""
    return sha256(json.dumps(jobs, separators=(",", ":")).encode()).hexdigest()[:16]


def key_digest(key: str) -> bytes:
    """A short form of a value of `KEY`, whose bytes are evenly spread."""
    return sha256(key.encode("utf-8", "surrogatepass")).digest()[:8]


def resolved_value(queue_argument: str | None, jobs_digest: str) -> str:
    """The value of `RESOLVED`. Without a digest of the jobs, the beginning of that value."""
    return f"1:{digest(queue_argument)}:{jobs_digest}"
