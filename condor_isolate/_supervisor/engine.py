"""The I/O of the supervisor: one loop that polls the workers and feeds the machine.

Other threads only `post` to it. They take no lock, so a signal handler or a finaliser may do so at
any moment, and an interrupt cannot leave the machine half changed.
"""

from __future__ import annotations

import os
import select
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Any, Optional

from .._wire import exceptions
from .._wire.frames import RECORD_MARK, Garbage, check_size
from .._wire.values import Decoder, is_piece
from . import descriptors
from .diagnosis import diagnose
from .machine import BUSY, STARTING, Limits, Machine, Worker
from .observer import Observer
from .process import Launch, Process
from .runner import new_thread
from .steps import Call, Crash, Failed, Request

Action = Callable[[Machine, float], object]
Reply = tuple[Any, Optional[Failed], int, bool]

_STACK_DUMP = 0.1  # seconds that a hung worker gets to print its stack
# A process in an uninterruptible wait outlives SIGKILL, but it runs no more code of its own.
_AS_GOOD_AS_DEAD = 2.0
_LARGE_REPLY = 200_000  # bytes beyond which decoding gets a thread, so that others need not wait
_LET_HOST_FINISH = 0.05
_LONG_LINE = 65536
_PLAIN = Decoder({})


class _Seat:
    """What the engine knows of a worker."""

    def __init__(self, worker: Worker, process: Process) -> None:
        self.worker = worker
        self.process = process
        self.setup = b""
        self.decoder: Decoder | None = _PLAIN  # None while no reply is due
        self.ahead: list[Any] = []  # what came ahead of that reply
        self.ahead_bytes = 0
        self.line = b""  # output since the last newline
        self.cause: str | None = None  # of its death, where we know better than the evidence
        self.kill_at: float | None = None
        self.killed = False
        self.decoding = False


class Engine:
    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        observer: Observer,
        finished: Callable[[Request, Any, Exception | None], None],
    ) -> None:
        self.machine = Machine(limits, self)
        self.inbox: deque[Action] = deque()
        self.seats: dict[Worker, _Seat] = {}
        self.threaded = True  #: whether it may start threads
        self.ended = False
        self._launch = launch
        self._observer = observer
        self._finished = finished
        self._asleep = False
        self._poll = select.poll()
        self._hang_bell()
        self._by_descriptor: dict[int, _Seat] = {}
        self._ending: list[_Seat] = []
        self._unreaped: list[Process] = []

    def post(self, action: Action) -> None:
        self.inbox.append(action)
        if self._asleep:
            with suppress(OSError):
                self._ringer.send(b".")

    def run(self, until: Callable[[], object]) -> None:
        machine, inbox = self.machine, self.inbox
        while True:
            now = monotonic()
            for _ in range(min(len(inbox), 500)):  # A burst must not hold up replies.
                inbox.popleft()(machine, now)
            if self._ending:
                self._bury(now)
            wake = machine.advance(now)
            if until():
                return
            wait = None if wake is None else min(max(wake - now, 0), 3600) * 1000
            if self._ending:
                wait = 0 if wait == 0 else 1
            self._asleep = True
            ready = self._poll.poll(0 if inbox else wait)
            self._asleep = False
            if self.ended:  # in a forked child, where gevent's threads live on
                return
            for descriptor, events in ready:
                seat = self._by_descriptor.get(descriptor)
                if seat is None:
                    if descriptor == self._bell.number:
                        self._answer_bell()
                elif descriptor == seat.process.output.number:
                    self._read_output(seat)
                else:
                    self._read_channel(seat, events, len(ready) > 1)

    def close(self) -> None:
        """Kill any workers, and give up the descriptors."""
        self.ended = True
        processes = [seat.process for seat in self.seats.values()]
        self.seats.clear()
        for process in processes:
            process.kill()
            process.close()
        self._bell.close()
        self._ringer.close()
        deadline = monotonic() + _AS_GOOD_AS_DEAD
        for process in processes:
            while not process.reap() and monotonic() < deadline:
                time.sleep(0.001)

    def _later(self, function: Callable[[], object]) -> None:
        """What is left in the inbox goes to the next engine, where this would make no sense."""
        self.post(lambda machine, now: machine is self.machine and function())

    def _hang_bell(self) -> None:
        self._bell, ringer = descriptors.pair()
        self._ringer = ringer.unblock()
        self._poll.register(self._bell.number, select.POLLIN)

    def _answer_bell(self) -> None:
        try:
            if os.read(self._bell.number, 4096):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        # The host is closing all descriptors. For the rest that is like any death of a worker.
        self._poll.unregister(self._bell.number)
        self._bell.close()
        self._ringer.close()
        time.sleep(_LET_HOST_FINISH)
        self._hang_bell()

    # The machine's effects

    def spawn(self, worker: Worker) -> None:
        self._unreaped = [process for process in self._unreaped if not process.reap()]
        try:
            process = Process(self._launch)
        except (OSError, ValueError) as error:
            crash = Crash("unknown", stderr=f"cannot run {self._launch.argv[0]}: {error}")
            self._later(lambda: self.machine.died(worker, crash, False, monotonic()))
            return
        seat = self.seats[worker] = _Seat(worker, process)
        for descriptor in (process.output.number, process.channel.number):
            self._by_descriptor[descriptor] = seat
            self._poll.register(descriptor, select.POLLIN)
        self._write(seat, self._launch.boot)

    def send(self, worker: Worker, call: Call) -> None:
        seat = self.seats[worker]
        seat.decoder, seat.process.tail = call.decoder, b""
        known, seat.setup = seat.setup, call.setup
        self._write(seat, call.frame if known is call.setup else call.setup + call.frame)

    def kill(self, worker: Worker, reason: str) -> None:
        seat = self.seats.get(worker)
        if seat and reason == "hang" and seat.kill_at is None:
            seat.process.dump_stack()
            self._end(seat, "hang", _STACK_DUMP)
        elif seat:
            self._end(seat)

    def finish(self, request: Request, value: Any, error: Exception | None) -> None:
        self._observer.finished(monotonic() - request.accepted, error is not None)
        self._finished(request, value, error)

    def report(
        self, kind: str, cause: Crash | str | None, worker: Worker | None, request: Request | None
    ) -> None:
        seat = self.seats.get(worker) if worker else None
        pid = seat.process.pid if seat else None
        self._observer.report(kind, cause, pid, str(request) if request else None)

    # Talking to workers

    def _write(self, seat: _Seat, data: bytes) -> None:
        if seat.process.send(data) and seat.process.channel.number in self._by_descriptor:
            self._poll.modify(seat.process.channel.number, select.POLLIN | select.POLLOUT)

    def _read_channel(self, seat: _Seat, events: int, may_have_printed: bool) -> None:
        if events & select.POLLOUT and not seat.process.send():
            self._poll.modify(seat.process.channel.number, select.POLLIN)
        try:
            payloads = seat.process.receive()
        except Garbage:
            return self._hang_up(seat, "garbage")
        if payloads is None:
            return self._hang_up(seat)
        for payload in payloads:
            if seat.decoder and is_piece(payload) and _add_piece(seat, seat.decoder, payload):
                continue
            decoder, ahead = seat.decoder, seat.ahead
            seat.decoder, seat.ahead, seat.ahead_bytes = None, [], 0
            if decoder is None:
                return self._hang_up(seat, "garbage")
            if may_have_printed:
                self._read_output(seat)  # while it is still known which request printed it
            read = partial(_reply, decoder, payload, ahead)
            if len(payload) < _LARGE_REPLY or not self._decode_aside(seat, read):
                self._answered(seat, read())

    def _decode_aside(self, seat: _Seat, read: Callable[[], Reply | None]) -> bool:
        def decode() -> None:
            reply = read()
            self._later(lambda: self._answered(seat, reply))

        if not self.threaded:
            return False
        try:
            new_thread("decoding", decode).start()
        except RuntimeError:
            return False
        seat.decoding, seat.worker.hang_at = True, None
        return True

    def _answered(self, seat: _Seat, reply: Reply | None) -> None:
        seat.decoding, worker = False, seat.worker
        if worker not in self.seats:
            return
        if reply is None:
            self._hang_up(seat, "garbage")
        elif worker.state == STARTING:
            self.machine.ready(worker, monotonic())
        elif worker.state == BUSY:
            value, failure, rss, tainted = reply
            self.machine.replied(worker, value, failure, monotonic(), rss=rss, tainted=tainted)

    def _read_output(self, seat: _Seat, *, last: bool = False) -> None:
        data = seat.process.read_output()
        if data is None:
            self._forget(seat.process.output)
        seat.line += data or b""
        whole = last or len(seat.line) > _LONG_LINE + len(data or b"")
        end = len(seat.line) if whole else seat.line.rfind(b"\n") + 1
        if end:
            lines, seat.line = seat.line[:end], seat.line[end:]
            request = seat.worker.request
            self._observer.printed(lines, seat.process.pid, str(request) if request else None)

    # Ending workers

    def _hang_up(self, seat: _Seat, cause: str | None = None) -> None:
        self._forget(seat.process.channel)
        self._end(seat, cause)

    def _forget(self, descriptor: descriptors.Descriptor) -> None:
        if self._by_descriptor.pop(descriptor.number, None):
            self._poll.unregister(descriptor.number)

    def _end(self, seat: _Seat, cause: str | None = None, delay: float = 0) -> None:
        seat.cause = seat.cause or cause
        if seat.kill_at is None:
            seat.kill_at = monotonic() + delay
            self._ending.append(seat)
        if not delay and not seat.killed:
            seat.killed = True
            seat.process.kill()

    def _bury(self, now: float) -> None:
        for seat in self._ending.copy():
            process = seat.process
            if seat.kill_at is None or now < seat.kill_at:
                continue
            self._end(seat)
            if seat.decoding and seat.worker.kill_reason is None:
                continue  # It answered before it died.
            if not process.reap():
                if now < seat.kill_at + _AS_GOOD_AS_DEAD:
                    continue
                self._unreaped.append(process)
            with suppress(Garbage):
                process.receive()  # to learn whether it had read its request
            self._read_output(seat, last=True)
            lines = process.tail.split(b"\n")
            output = b"\n".join(line for line in lines if not line.startswith(RECORD_MARK))
            crash = diagnose(process.status, output.decode(errors="replace"), seat.cause)
            self._ending.remove(seat)
            self._forget(process.output)
            self._forget(process.channel)
            process.close()
            self.machine.died(seat.worker, crash, process.may_have_begun, now)
            del self.seats[seat.worker]


def _add_piece(seat: _Seat, decoder: Decoder, payload: bytearray) -> bool:
    """False for garbage, which then fails as a reply too."""
    seat.ahead_bytes += len(payload)
    try:
        check_size(seat.ahead_bytes)
        seat.ahead += decoder.decode(payload)[0]
    except Exception:
        return False
    return True


def _reply(decoder: Decoder, payload: bytearray, ahead: list[Any]) -> Reply | None:
    """A reply's value, failure, resident bytes and whether the worker is spent; None if garbage."""
    try:
        verdict, value, rss, tainted = decoder.decode(payload, ahead)
        if verdict is None:
            return value, None, int(rss), bool(tainted)
        return None, Failed(exceptions.rebuild(value), str(verdict)), int(rss), bool(tainted)
    except Exception:
        return None
