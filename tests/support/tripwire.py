"""Kill a worker just before or just after it commits a submit, on any site.

The relay acts on the connection, so it needs a schedd with a port of its own, given by address.
A tripwire acts in the worker instead, and leaves the way to the schedd as it is.
"""

import contextlib
import os
import socket
import tempfile
import threading
from pathlib import Path

from support.relay import Fault, serve_in_threads
from support.settling import kill

#: The worker is about to call `Schedd.submit`, and the schedd has none of the jobs.
BEFORE_COMMIT = "before"
#: `Schedd.submit` has returned, and the worker has not told its pool.
AFTER_COMMIT = "after"


class Tripwire:
    """Give `env` to a pool, and end the pool before the tripwire."""

    def __init__(self):
        self._faults = []
        self._errors = []
        self._lock = threading.Lock()
        self._folder = tempfile.TemporaryDirectory()
        address = os.path.join(self._folder.name, "socket")
        self._listener = socket.create_server(address, family=socket.AF_UNIX)
        path = [str(Path(__file__).with_name("tripwire_hook")), os.environ.get("PYTHONPATH")]
        self.env = {"TRIPWIRE_SOCKET": address, "PYTHONPATH": os.pathsep.join(filter(None, path))}
        serve_in_threads(self._listener, self._serve)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self._folder.cleanup()
        if self._errors:
            raise self._errors[0]

    def kill(self, moment, *actions, times=1, skip=0):
        """Kill the next worker that reaches `moment`, after letting `skip` of them pass.

        The worker first waits while `actions` are called. The result's `fired` counts the kills.
        """
        passing = iter(range(skip))

        def matches(reached):
            return reached == moment and next(passing, None) is None

        self._faults.append(Fault(matches, actions, times))
        return self._faults[-1]

    def _serve(self, worker):
        with worker, worker.makefile() as stream:
            moment, _, pid = stream.readline().partition(" ")
            with self._lock:
                fault = next((fault for fault in self._faults if fault.fires(moment)), None)
            if fault is None:
                return
            try:
                for action in fault.actions:
                    action()
            except Exception as error:
                self._errors.append(error)  # This thread cannot fail the test, but __exit__ can.
            with contextlib.suppress(ProcessLookupError):
                kill(int(pid))
