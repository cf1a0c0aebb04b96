"""One worker process, as the I/O loop sees it. Nothing here blocks.

`Process` moves bytes to and from the worker, and ends it. `ReplyReader` turns those bytes into a
`Reply`, so that no other file of the supervisor knows how a reply is laid out.
"""

from __future__ import annotations

import enum
import os
import signal
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .plans import Failed, Reply
from .spawning import spawn
from .wire import exceptions
from .wire.frames import FrameReader, check_room, check_size
from .wire.protocol import ErrorKind, MessageKind, ReplyBody, body_of
from .wire.values import Decoder

_RECENT_OUTPUT_BYTES = 16384
_READ_BYTES = 65536
#: From this size on, a reply is decoded on a thread, and is blamed if memory runs out.
LARGE_REPLY_BYTES = 200_000


class Launch(NamedTuple):
    """How to start a worker."""

    argv: Sequence[str]  #: Our process id is appended to it.
    env: Mapping[str, str]
    boot: bytes  #: The first frame that the worker is sent. It is ready once it has answered.


class Process:
    """Starts a worker. Calls and replies use `channel`, and what it prints comes on `output`."""

    def __init__(self, launch: Launch) -> None:
        spawned = spawn(launch.argv, launch.env)
        self.pid = spawned.pid
        self.output = spawned.output
        self.channel = spawned.channel
        self._lifeline = spawned.lifeline
        self.recent_output = b""  #: the end of what it has printed, for a crash report
        self.status: int | None = None  #: from `waitpid`; None if the host has reaped it
        self.reply_bytes = 0  #: the size of the reply to the last call, as far as it is known
        self._left_bytes_unread = False
        self._frames = FrameReader()
        self._unsent = deque([spawned.unsent])
        self._reaped = False

    def send(self, *frames: bytes) -> bool:
        """Send a call's frames, or go on with the last. Returns True if some must wait for room."""
        if frames:  # They are not joined, as there may be no memory for a copy of a large one.
            self._unsent.extend(memoryview(each) for each in frames)
            self.reply_bytes = 0
        while self._unsent:
            try:
                sent = self.channel.send(self._unsent[0])
            except BlockingIOError:
                return True
            except OSError:
                return False  # The worker is dead, and the next `receive` will show that.
            if sent < len(self._unsent[0]):
                self._unsent[0] = self._unsent[0][sent:]
                return True
            self._unsent.popleft()
        return False

    def receive(self) -> list[bytearray] | None:
        """Return the messages now complete, or None if the socket has closed.

        Raises `Garbage` or `MemoryError`. After either, call `drop_reply`.
        """
        try:
            data = os.read(self.channel.number, _READ_BYTES)
        except BlockingIOError:
            return []
        except ConnectionResetError:
            # Linux resets the connection if the other end closes it with bytes unread.
            self._left_bytes_unread = True
            return None
        except OSError:
            return None
        if not data:
            return None
        missing_before = self._frames.missing
        payloads = self._frames.feed(data)
        # A message counts in full as soon as its size is known.
        newly_known = len(data) + self._frames.missing - missing_before
        self.reply_bytes += newly_known
        if newly_known > 0 and self.reply_bytes >= LARGE_REPLY_BYTES:
            check_room(self._frames.missing)
        return payloads

    def drop_reply(self) -> None:
        """Free what has been received of a message."""
        self._frames = FrameReader()

    @property
    def may_have_begun(self) -> bool:
        """False if the worker, which is dead, surely never read the whole of its call."""
        return not self._left_bytes_unread and not self._unsent

    def read_output(self) -> bytes | None:
        """Return what the worker has printed since the last call, or None if the pipe is closed."""
        try:
            data = os.read(self.output.number, _READ_BYTES)
        except BlockingIOError:
            return b""
        except OSError:
            return None
        if not data:
            return None
        self.recent_output = (self.recent_output + data)[-_RECENT_OUTPUT_BYTES:]
        return data

    def dump_stack(self) -> None:
        """Have the worker print its Python stack, which works even while it is stuck in C."""
        with suppress(OSError):
            os.kill(self.pid, signal.SIGUSR1)

    def kill(self) -> None:
        """Kill the worker, and any programs that it started."""
        if not self._reaped:
            for pid in (-self.pid, self.pid):  # A worker that is starting has no group yet.
                with suppress(OSError):
                    os.kill(pid, signal.SIGKILL)
            # The signals fail if the host has dropped privileges. Losing the lifeline kills it too.
            self._lifeline.shutdown()

    def reap(self) -> bool:
        """Collect the exit status if there is one. Returns whether the worker is dead."""
        if not self._reaped:
            try:
                pid, status = os.waitpid(self.pid, os.WNOHANG)
                if pid:
                    self.status = status
                    self._reaped = True
            except ChildProcessError:  # The host ignores SIGCHLD, or reaps every child.
                self._reaped = True
        return self._reaped

    def close(self) -> None:
        for descriptor in (self.output, self.channel, self._lifeline):
            descriptor.close()


class Unreadable(enum.Enum):
    """Why what a worker sent gave no `Reply`."""

    GARBAGE = enum.auto()
    NO_MEMORY = enum.auto()


class ReplyReader:
    """Reads the reply to one call.

    A worker may send the first items of a long list ahead of its reply, in *pieces*, so that we can
    decode them while it is still encoding the rest.
    """

    __slots__ = ("_decoder", "_items", "_piece_bytes")

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._items: list[object] = []
        self._piece_bytes = 0

    def add_piece(self, payload: bytearray) -> bool:
        """Keep the items of a piece. Returns False for anything else, which `read` must judge.

        Raises `MemoryError`.
        """
        body = body_of(payload, MessageKind.PIECE)
        if body is None:
            return False
        self._piece_bytes += len(payload)
        try:
            check_size(self._piece_bytes)
            self._items += self._decoder.decode(body)
        except MemoryError:
            raise
        except Exception:
            return False
        return True

    def read(self, payload: bytearray) -> Reply | Unreadable:
        """Return the reply, or the reason why there is none."""
        try:
            body = body_of(payload, MessageKind.REPLY) or b""  # Decoding nothing raises.
            kind, value, rss, must_retire = ReplyBody(*self._decoder.decode(body, self._items))
            if kind is None:
                return Reply(value, None, int(rss), bool(must_retire))
            failure = Failed(exceptions.rebuild(value), ErrorKind(kind))
            return Reply(None, failure, int(rss), bool(must_retire))
        except MemoryError:
            return Unreadable.NO_MEMORY
        except Exception:
            return Unreadable.GARBAGE
