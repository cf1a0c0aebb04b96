"""A loopback relay between workers and a schedd, which can act at any message between them."""

import contextlib
import re
import socket
import threading
import uuid
from pathlib import Path
from typing import NamedTuple

_COMMANDS = {1112: "submit", 516: "query", 519: "query", 515: "history", 497: "spool", 488: "spool"}
# Messages are encrypted, so the commit is known by its size: after the dozens of messages that set
# attributes, it is the first with no arguments. That leaves a header, an integer and a signature.
_BARE_CALL, _OPENING = 5 + 8 + 16, 20


class Message(NamedTuple):
    command: str  #: what the connection is for: "submit", "query", "history", "spool" or "other"
    request: bool  #: whether it goes to the schedd
    number: int  #: how many went the same way on this connection before it
    commit: bool  #: whether it is the commit, or the reply to it
    size: int


def commit(message):
    return message.commit and message.request


def commit_reply(message):
    return message.commit and not message.request


def start_of(command):
    return lambda message: message.command == command and message.request and not message.number


class Cut(Exception):
    """Raised by an action to drop its message and close the connection."""


def cut():
    raise Cut


class Dropped(Exception):
    """Raised by an action to close the schedd's side, and leave the client waiting for ever."""


def drop():
    raise Dropped


class Fault:
    def __init__(self, matches, actions, times):
        self.matches, self.actions, self.times = matches, actions, times
        self.fired = 0

    def fires(self, event):
        """Tell whether the fault is due at this event, and count it if so."""
        due = self.fired < self.times and bool(self.matches(event))
        self.fired += due
        return due


class Relay:
    """Pass `location` as `schedd=`. The relay follows the schedd to a new port after a restart."""

    def __init__(self, condor):
        self.messages = []
        self.lead_to(condor)
        self._faults = []
        self._lock = threading.Lock()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.location = {
            "Name": condor.schedd_name,
            "MyAddress": f"<127.0.0.1:{self._listener.getsockname()[1]}>",
            "CondorVersion": self._address_file.read_text().splitlines()[1],
        }
        self.disguise()  # An earlier relay may have had this port.
        serve_in_threads(self._listener, self._serve)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def lead_to(self, condor):
        self._address_file = Path(condor.config_file).parent / "log/.schedd_address"

    def disguise(self):
        """Spell the address anew: clients forget their sessions, and what they knew of it."""
        plain = re.match(r"<[\d.:]+", self.location["MyAddress"])[0]
        self.location = {**self.location, "MyAddress": f"{plain}?disguise={uuid.uuid4().hex}>"}

    def at(self, matches, *actions, times=1):
        """Call `actions` before passing on a message that `matches`. It waits while they run."""
        self._faults.append(Fault(matches, actions, times))
        return self._faults[-1]

    def _serve(self, client):
        with client, contextlib.suppress(OSError):
            port = int(re.match(r"<127\.0\.0\.1:(\d+)", self._address_file.read_text())[1])
            with socket.create_connection(("127.0.0.1", port)) as schedd:
                state = {"command": "other", "commit": None}
                back = threading.Thread(
                    target=self._pump, args=(schedd, client, False, state), daemon=True
                )
                back.start()
                self._pump(client, schedd, True, state)
                back.join()

    def _pump(self, source, sink, request, state):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        try:
            for number, data in enumerate(_packets(source, state)):
                if request and not number and (found := re.search(rb"\bCommand = (\d+)", data)):
                    state["command"] = _COMMANDS.get(int(found[1]), "other")
                if request:
                    bare = number > _OPENING and len(data) == _BARE_CALL
                    is_commit = bare and state["command"] == "submit" and not state["commit"]
                else:
                    is_commit = state["commit"] == "sent"
                if is_commit:
                    state["commit"] = "sent" if request else "answered"
                message = Message(state["command"], request, number, is_commit, len(data))
                for action in self._due(message):
                    action()
                sink.sendall(data)
        except Dropped:
            return _shut(source, socket.SHUT_RDWR)
        except Cut:
            _shut(source, socket.SHUT_RDWR)
            _shut(sink, socket.SHUT_RDWR)
        except OSError:
            pass
        _shut(sink, socket.SHUT_WR)

    def _due(self, message):
        with self._lock:
            self.messages.append(message)
            for fault in self._faults:
                if fault.fires(message):
                    return fault.actions
        return ()


def serve_in_threads(listener, serve):
    """Call `serve` on a thread of its own for each connection, until the listener is shut down."""

    def accept():
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=serve, args=(listener.accept()[0],), daemon=True).start()

    threading.Thread(target=accept, daemon=True).start()


def _packets(source, state):
    """HTCondor's packets: a flag, a length and the content. Files travel bare, so in any pieces."""
    with source.makefile("rb") as stream:
        while stream.peek(1):
            if state["command"] == "spool":
                yield stream.read1(65536)
            else:
                header = stream.read(5)
                yield header + stream.read(int.from_bytes(header[1:], "big"))


def _shut(end, how):
    with contextlib.suppress(OSError):
        end.shutdown(how)
