"""The supervisor's I/O: one loop that polls the workers, and tells the scheduler what happened.

Only the loop's thread touches the scheduler. Another thread that wants something done appends an
action to the loop's inbox, and writes a byte to a socket to wake the loop. That takes no lock, so a
signal handler or a finaliser can do it at any moment without a deadlock. And since Ctrl-C is raised
on the caller's thread, it cannot leave the scheduler half changed.

`Process` moves bytes to and from one worker without blocking, and ends it. `ReplyReader` turns
those bytes into a `Reply`.
"""

from __future__ import annotations

import enum
import os
import select
import signal
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple, Optional

from . import descriptors
from .callback_queue import CallbackQueue, new_thread
from .diagnosis import diagnose
from .inspection import OverdueWatch
from .observer import Observer
from .plans import UNANSWERED, Blocking, Call, Crash, Failed, Reply, ReportKind, Request
from .scheduler import KillReason, Limits, Scheduler, Worker, WorkerState
from .spawning import spawn
from .status import Publisher
from .wire import exceptions
from .wire.protocol import EXTENSION_SIGNAL, ErrorKind, MessageKind, ReplyBody, Versions, body_of
from .wire.values import RECORD_MARK, Decoder, FrameReader, Garbage, check_room, check_size
from .worker.scratch import remove_secrets_of_the_dead

_RECENT_OUTPUT_BYTES = 16384
_READ_BYTES = 65536
#: From this size on, a reply is decoded on a thread, and is blamed if memory runs out.
LARGE_REPLY_BYTES = 200_000
#: Something to do on the loop's thread. It is called with the scheduler and the time.
Action = Callable[[Scheduler, float], object]
#: Takes a finished request, with its result and its error.
Deliver = Callable[[Request, object, Optional[Exception]], None]

_MAX_ACTIONS_AT_ONCE = 500  # A burst of requests must not hold up the replies.
_STACK_DUMP_TIME = 0.1  # seconds that a hung worker gets to print its stack before it is killed
# A process in an uninterruptible wait outlives SIGKILL, but it runs no more code of its own. So
# after this many seconds it is treated as dead.
_REAP_TIMEOUT = 2.0
_HOST_CLOSING_TIME = 0.05  # seconds that a host gets to finish closing all its descriptors
_MAX_LINE_BYTES = 65536  # A longer line of a worker's output is passed on without its end.
_MAX_POLL_SECONDS = 3600  # `poll` refuses a timeout that is very long or infinite.
_REAP_INTERVAL = 0.001  # seconds
_BOOT_DECODER = Decoder({})


# One worker


class Launch(NamedTuple):
    """How to start a worker."""

    argv: Sequence[str]  #: Our process id is appended to it.
    env: Mapping[str, str]
    boot: bytes  #: The first frame that the worker is sent. It is ready once it has answered.


class Process:
    """Starts a worker. Calls and replies use `channel`, and what it prints comes on `output`."""

    def __init__(self, launch: Launch, status: int | None) -> None:
        spawned = spawn(launch.argv, launch.env, status)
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

    def extend(self) -> None:
        """Put off the deadline at which the worker has the kernel kill it."""
        with suppress(OSError):
            os.kill(self.pid, EXTENSION_SIGNAL)

    def wakeups(self) -> int:
        import psutil  # It is slow to import, and few calls last long enough to need it.

        with suppress(psutil.Error, OSError, NotImplementedError):
            return psutil.Process(self.pid).num_ctx_switches().voluntary
        return 0

    def is_connected(self) -> bool:
        import psutil

        with suppress(psutil.Error, OSError):
            return any(each.raddr for each in psutil.Process(self.pid).net_connections("tcp"))
        return False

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


# The loop


class WorkerConnection:
    """One worker's process, and the state of the loop's exchange with it."""

    def __init__(self, worker: Worker, process: Process) -> None:
        self.worker = worker
        self.process = process
        self.last_setup = b""  #: the `Call.setup` that the worker was sent last
        #: Reads the reply that is due, if one is. The first is the reply to `Launch.boot`.
        self.reader: ReplyReader | None = ReplyReader(_BOOT_DECODER)
        self.versions: Versions | None = None  #: its answer to `Launch.boot`
        self.decoding = False  #: True while another thread decodes its reply
        self.partial_line = b""  #: its output since the last newline
        self.kill_at: float | None = None  #: None until the loop has decided to end it
        self.killed = False
        #: The cause of its death, where the loop knows better than the exit status can tell.
        self.known_cause: str | None = None

    def describe_death(self) -> Crash:
        """How the worker ended. All of its output must have been read."""
        lines = self.process.recent_output.split(b"\n")
        output = b"\n".join(line for line in lines if not line.startswith(RECORD_MARK))
        crash = diagnose(self.process.status, output.decode(errors="replace"), self.known_cause)
        if request := self.worker.request:
            crash = crash._replace(call=request.label)
        if versions := self.versions:
            crash = crash._replace(
                bindings_version=versions.bindings, python_version=versions.python
            )
        return crash


class IOLoop:
    """Owns a scheduler, and is its `Effects`. Other threads may call `post` and `running`."""

    def __init__(
        self,
        limits: Limits,
        launch: Launch,
        observer: Observer,
        deliver: Deliver,
        *,
        may_start_threads: bool = True,
        publisher: Publisher | None = None,
    ) -> None:
        self.scheduler = Scheduler(limits, self)
        self.inbox: deque[Action] = deque()
        self.connections: dict[Worker, WorkerConnection] = {}
        self.ended = False
        self._launch = launch
        self._observer = observer
        self._deliver = deliver
        self._may_start_threads = may_start_threads
        self._publisher = publisher
        self._overdue = OverdueWatch()
        self._blocking = CallbackQueue("blocking", None)
        self._urgent = CallbackQueue("urgent", None)
        self._asleep = False
        self._poll = select.poll()
        self._open_wakeup_sockets()
        self._by_descriptor: dict[int, WorkerConnection] = {}
        self._dying: list[WorkerConnection] = []
        self._unreaped: list[Process] = []  # processes that outlived SIGKILL

    def post(self, action: Action) -> None:
        """Have the loop run `action` soon."""
        self.inbox.append(action)
        if self._asleep:
            with suppress(OSError):
                self._wakeup_sender.send(b".")

    def running(self) -> dict[Request, int]:
        """The requests that workers are running, each with its worker's process id."""
        return {
            request: connection.process.pid
            for worker, connection in self.connections.copy().items()
            if (request := worker.request)
        }

    def run(self, until: Callable[[], object]) -> None:
        """Serve requests on this thread until `until()` is true."""
        while True:
            now = monotonic()
            for _ in range(min(len(self.inbox), _MAX_ACTIONS_AT_ONCE)):
                action = self.inbox.popleft()
                action(self.scheduler, now)
            if self._dying:
                self._reap_dying(now)
            wake_at = self.scheduler.advance(now)
            if until():
                return
            if self.scheduler.requests and now >= self._overdue.due:
                self._warn_of_overdue(now)
            if self._publisher:
                write_at = self._publisher.update(now)
                wake_at = min(filter(None, [wake_at, write_at]), default=None)
            ready = self._sleep(self._poll_timeout(wake_at, now))
            if self.ended:  # This is a forked child, in which gevent has kept our thread alive.
                return
            for descriptor, events in ready:
                connection = self._by_descriptor.get(descriptor)
                if connection is None:
                    if descriptor == self._wakeup_receiver.number:
                        self._drain_wakeup_socket()
                elif descriptor == connection.process.output.number:
                    self._read_output(connection)
                else:
                    self._serve_channel(connection, events, may_have_printed=len(ready) > 1)

    def close(self) -> None:
        """Kill any workers, and close the descriptors."""
        self.ended = True
        processes = [connection.process for connection in self.connections.values()]
        self.connections.clear()
        for process in processes:
            process.kill()
            process.close()
        self._close_wakeup_sockets()
        if self._publisher:
            self._publisher.close()
        deadline = monotonic() + _REAP_TIMEOUT
        for process in processes:
            while not process.reap() and monotonic() < deadline:
                time.sleep(_REAP_INTERVAL)

    def _warn_of_overdue(self, now: float) -> None:
        for warning in self._overdue.check(self.scheduler.requests, self.running(), now):
            self._observer.warn(warning.message, warning.pid, warning.request)

    def _post_to_self(self, function: Callable[[], object]) -> None:
        """Post a function that must not run if this loop ends, and the next inherits its inbox."""

        def action(scheduler: Scheduler, now: float) -> None:
            if scheduler is self.scheduler:
                function()

        self.post(action)

    # Sleeping and being woken

    def _poll_timeout(self, wake_at: float | None, now: float) -> float | None:
        """Milliseconds until the loop has work, if nothing happens. None means never."""
        if self.scheduler.requests and (wake_at is None or self._overdue.due < wake_at):
            wake_at = self._overdue.due
        if wake_at is not None and wake_at <= now:
            return 0
        if self._dying:  # No descriptor tells when a process can be reaped, so look again soon.
            return _REAP_INTERVAL * 1000
        if wake_at is None:
            return None
        return min(wake_at - now, _MAX_POLL_SECONDS) * 1000

    def _sleep(self, timeout_ms: float | None) -> list[tuple[int, int]]:
        """Wait for a worker or for `post`. Returns the ready descriptors, each with its events."""
        # Set the flag before looking at the inbox, so that `post` is either seen or wakes us.
        self._asleep = True
        if self.inbox:
            timeout_ms = 0
        ready = self._poll.poll(timeout_ms)
        self._asleep = False
        return ready

    def _open_wakeup_sockets(self) -> None:
        self._wakeup_receiver, sender = descriptors.pair()
        sender.set_nonblocking()
        self._wakeup_sender = sender
        self._poll.register(self._wakeup_receiver.number, select.POLLIN)

    def _close_wakeup_sockets(self) -> None:
        self._wakeup_receiver.close()
        self._wakeup_sender.close()

    def _drain_wakeup_socket(self) -> None:
        try:
            if os.read(self._wakeup_receiver.number, 4096):
                return
        except BlockingIOError:
            return
        except OSError:
            pass
        # The host is closing all descriptors, as a daemon does, so these sockets must be replaced.
        # The workers' sockets need no special care: losing one is handled as the worker's death.
        self._poll.unregister(self._wakeup_receiver.number)
        self._close_wakeup_sockets()
        time.sleep(_HOST_CLOSING_TIME)
        self._open_wakeup_sockets()

    # The scheduler's `Effects`

    def spawn(self, worker: Worker) -> None:
        self._unreaped = [process for process in self._unreaped if not process.reap()]
        status = None
        if self._publisher:
            status = self._publisher.descriptor()
        try:
            process = Process(self._launch, status)
        except (OSError, ValueError) as error:
            crash = Crash("unknown", stderr=f"cannot run {self._launch.argv[0]}: {error}")
            self._post_to_self(
                lambda: self.scheduler.died(worker, crash, begun=False, now=monotonic())
            )
            return
        connection = WorkerConnection(worker, process)
        self.connections[worker] = connection
        for descriptor in (process.output.number, process.channel.number):
            self._by_descriptor[descriptor] = connection
            self._poll.register(descriptor, select.POLLIN)
        self._write(connection, self._launch.boot)

    def send(self, worker: Worker, call: Call) -> None:
        connection = self.connections[worker]
        connection.reader = ReplyReader(call.decoder)
        connection.process.recent_output = b""  # A crash report quotes only this call's output.
        has_setup = connection.last_setup is call.setup
        connection.last_setup = call.setup
        if has_setup or not call.setup:
            self._write(connection, call.frame)
        else:
            self._write(connection, call.setup, call.frame)

    def kill(self, worker: Worker, reason: KillReason) -> None:
        connection = self.connections.get(worker)
        if connection is None:  # Its process could not be started.
            return
        if reason is KillReason.HANG and connection.kill_at is None:
            connection.process.dump_stack()
            self._end_worker(connection, "hang", delay=_STACK_DUMP_TIME)
        elif reason is KillReason.UNANSWERED:
            self._end_worker(connection, UNANSWERED)
        else:
            self._end_worker(connection)

    def extend(self, worker: Worker) -> None:
        if connection := self.connections.get(worker):
            connection.process.extend()

    def wakeups(self, worker: Worker) -> int:
        return self.connections[worker].process.wakeups()

    def is_connected(self, worker: Worker) -> bool:
        return self.connections[worker].process.is_connected()

    def run_blocking(self, request: Request, step: Blocking) -> None:
        def run() -> None:
            try:
                reply = Reply(step.function())
            except Exception as error:
                reply = Reply(failure=Failed(error))
            self._post_to_self(lambda: self.scheduler.returned(request, step, reply, monotonic()))

        if not self._may_start_threads:
            run()
        elif step.is_urgent:
            self._urgent.put(run)
        else:
            self._blocking.put(run)

    def finish(self, request: Request, value: object, error: Exception | None) -> None:
        seconds = monotonic() - request.made_at
        self._observer.request_finished(seconds, request.daemon, failed=error is not None)
        self._deliver(request, value, error)

    def report(
        self,
        kind: ReportKind,
        cause: Crash | str | None,
        worker: Worker | None,
        request: Request | None,
    ) -> None:
        pid = None
        if worker in self.connections:
            pid = self.connections[worker].process.pid
        self._observer.report(kind, cause, pid, request)

    # Talking to workers

    def _write(self, connection: WorkerConnection, *frames: bytes) -> None:
        """Send what fits into the socket, and ask `poll` to tell when there is room for more."""
        process = connection.process
        if process.send(*frames) and process.channel.number in self._by_descriptor:
            self._poll.modify(process.channel.number, select.POLLIN | select.POLLOUT)

    def _serve_channel(
        self, connection: WorkerConnection, events: int, may_have_printed: bool
    ) -> None:
        """Send more of the worker's call, and read what there is of its reply."""
        process = connection.process
        if events & select.POLLOUT and not process.send():
            self._poll.modify(process.channel.number, select.POLLIN)
        try:
            return self._read_reply(connection, may_have_printed)
        except Garbage:
            problem = Unreadable.GARBAGE
        except MemoryError:
            problem = Unreadable.NO_MEMORY
        self._give_up_on_reply(connection, problem)

    def _read_reply(self, connection: WorkerConnection, may_have_printed: bool) -> None:
        payloads = connection.process.receive()
        if payloads is None:
            return self._disconnect(connection)
        for payload in payloads:
            reader = connection.reader
            if reader is None:  # The worker has spoken without being asked.
                return self._disconnect(connection, "garbage")
            if reader.add_piece(payload):
                continue
            connection.reader = None
            if may_have_printed:  # Read that first, while it is known which request printed it.
                self._read_output(connection)
            is_large = len(payload) >= LARGE_REPLY_BYTES
            if is_large and self._decode_on_thread(connection, reader, payload):
                continue
            self._handle_reply(connection, reader.read(payload))

    def _decode_on_thread(
        self, connection: WorkerConnection, reader: ReplyReader, payload: bytearray
    ) -> bool:
        """Decode a reply on a new thread. Returns False if no thread can be started."""

        def decode() -> None:
            reply = reader.read(payload)
            self._post_to_self(lambda: self._handle_reply(connection, reply))

        if not self._may_start_threads:
            return False
        try:
            new_thread("decoding", decode).start()
        except (RuntimeError, MemoryError):
            return False
        connection.decoding = True
        self.scheduler.will_reply(connection.worker)
        return True

    def _handle_reply(self, connection: WorkerConnection, reply: Reply | Unreadable) -> None:
        connection.decoding = False
        worker = connection.worker
        if worker not in self.connections:
            return
        if isinstance(reply, Unreadable):
            self._give_up_on_reply(connection, reply)
        elif worker.state is WorkerState.BUSY:
            self.scheduler.replied(worker, reply, monotonic())
        elif worker.state is WorkerState.STARTING:
            if isinstance(reply.value, Versions):
                connection.versions = reply.value
            self.scheduler.ready(worker, monotonic())

    def _give_up_on_reply(self, connection: WorkerConnection, problem: Unreadable) -> None:
        """End the worker, so that its plan treats the call as one that may have taken effect."""
        connection.reader = None
        connection.process.drop_reply()
        if problem is Unreadable.GARBAGE:
            self._disconnect(connection, "garbage")
        elif connection.process.reply_bytes >= LARGE_REPLY_BYTES:
            self._disconnect(connection, "memory")
        else:  # Something else has taken the memory, so the call may be replayed.
            self._disconnect(connection, "unknown")

    def _read_output(self, connection: WorkerConnection, *, last: bool = False) -> None:
        """Give the observer the whole lines that the worker has printed; if `last`, all of it."""
        data = connection.process.read_output()
        if data is None:
            self._stop_polling(connection.process.output)
            data = b""
        text = connection.partial_line + data
        if last or len(connection.partial_line) > _MAX_LINE_BYTES:
            end = len(text)
        else:
            end = text.rfind(b"\n") + 1
        connection.partial_line = text[end:]
        if end:
            request = connection.worker.request
            self._observer.worker_printed(text[:end], connection.process.pid, request)

    # Ending workers

    def _disconnect(self, connection: WorkerConnection, cause: str | None = None) -> None:
        """Stop listening to a worker whose socket has closed or holds garbage, and end it."""
        self._stop_polling(connection.process.channel)
        self._end_worker(connection, cause)

    def _stop_polling(self, descriptor: descriptors.Descriptor) -> None:
        if self._by_descriptor.pop(descriptor.number, None):
            self._poll.unregister(descriptor.number)

    def _end_worker(
        self, connection: WorkerConnection, cause: str | None = None, delay: float = 0
    ) -> None:
        """Kill the worker now, or leave that to `_reap_dying` after `delay` seconds."""
        if connection.known_cause is None:
            connection.known_cause = cause
        if connection.kill_at is None:
            connection.kill_at = monotonic() + delay
            self._dying.append(connection)
        if not delay and not connection.killed:
            connection.killed = True
            connection.process.kill()

    def _reap_dying(self, now: float) -> None:
        """Kill the workers whose delay is over, and report those that are dead."""
        for connection in self._dying.copy():
            if connection.kill_at is None or now < connection.kill_at:
                continue
            self._end_worker(connection)
            if connection.decoding and connection.worker.kill_reason is None:
                continue  # It answered before it died. The scheduler must get that answer first.
            if not connection.process.reap():
                if now < connection.kill_at + _REAP_TIMEOUT:
                    continue
                self._unreaped.append(connection.process)
            self._report_death(connection, now)

    def _report_death(self, connection: WorkerConnection, now: float) -> None:
        process = connection.process
        with suppress(Garbage, MemoryError):
            process.receive()  # This shows whether the worker had read its call.
        self._read_output(connection, last=True)
        crash = connection.describe_death()
        self._dying.remove(connection)
        self._stop_polling(process.output)
        self._stop_polling(process.channel)
        process.close()
        if connection.worker.request:
            remove_secrets_of_the_dead()
        self.scheduler.died(connection.worker, crash, process.may_have_begun, now)
        del self.connections[connection.worker]  # Last, as the scheduler's report needs the pid.
