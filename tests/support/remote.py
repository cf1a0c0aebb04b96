"""An HTCondor as a service on another machine meets it: by Kerberos only, and over a slow link.

    with remote_site(delay=0.03) as site, site.pool() as pool:
        pool.submit(job).result()

The daemons listen behind a shared port on 127.0.0.1, and advertise 127.0.0.2. There a link passes
the bytes on. It is a process of its own, since a client of the bindings holds the GIL as it waits.
"""

import asyncio
import contextlib
import socket
import subprocess
import sys
import tempfile
import time

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from support import TESTS
from support.kerberos import Kdc
from support.sites import CUSTOMER, SITES

_FAR, _NEAR = "127.0.0.1", "127.0.0.2"
#: Every Linux has these accounts. The client starts with a ticket of the first.
PEOPLE = (CUSTOMER, "bin")


class RemoteSite:
    def __init__(self, condor, kdc, port):
        self.condor = condor
        self.kdc = kdc
        settings = {
            **{name: kdc.settings[name] for name in ("NO_DNS", "DEFAULT_DOMAIN_NAME")},
            **{
                name: kdc.settings[name]
                for name in ("KERBEROS_SERVER_PRINCIPAL", "KERBEROS_MAP_FILE")
            },
            "NETWORK_INTERFACE": _FAR,
            "ENABLE_IPV6": "false",
            "USER_CONFIG_FILE": "",
            "ISOLATE_STATE_HOME": condor.work_dir / "state",
            "COLLECTOR_HOST": f"{_NEAR}:{port}",
            "SCHEDD_HOST": condor.schedd_name,
            "SEC_DEFAULT_AUTHENTICATION": "REQUIRED",
        }
        config = condor.work_dir / "client_config"
        config.write_text("".join(f"{name} = {value}\n" for name, value in settings.items()))
        #: The environment of a client.
        self.env = {**kdc.env, "CONDOR_CONFIG": str(config)}

    def restart(self):
        """Stop and start every daemon. Their files and their port stay."""
        self.condor.stop()
        self.condor.start()

    def pool(self, **options):
        return WorkerPool(env=self.env, python=self.kdc.python(), **options)


@contextlib.contextmanager
def remote_site(*, delay=0.0, config=None, clock_skew=300, **options):
    """`delay` is the link's round trip in seconds. `options` go to `LocalCondor`."""
    with contextlib.ExitStack() as stack:
        kdc = stack.enter_context(Kdc(PEOPLE, clock_skew=clock_skew))
        kdc.kinit(PEOPLE[0])
        port = stack.enter_context(_link(delay))
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="remote-"))
        settings = {
            **SITES["shared-port"].settings,
            **kdc.settings,
            "SHARED_PORT_PORT": port,
            "COLLECTOR_HOST": f"{_FAR}:{port}",
            "TCP_FORWARDING_HOST": _NEAR,
            **(config or {}),
        }
        condor = stack.enter_context(LocalCondor(config=settings, directory=folder, **options))
        yield RemoteSite(condor, kdc, port)


@contextlib.contextmanager
def _link(delay):
    """Yield a port that is free for the daemons, and whose twin on the near address leads there."""
    with _listener() as listener:
        number = listener.fileno()
        program = f"from support.remote import serve; serve({number}, {delay})"
        command = [sys.executable, "-c", program]
        with subprocess.Popen(command, cwd=TESTS, pass_fds=[number], stdin=subprocess.PIPE) as link:
            try:
                yield listener.getsockname()[1]
            finally:
                link.kill()


def _listener():
    """Its port is below those that the kernel gives out, so nothing takes the twin by chance."""
    for port in range(20000, 30000):
        with contextlib.suppress(OSError), socket.create_server((_FAR, port)):
            return socket.create_server((_NEAR, port), backlog=128)
    raise RuntimeError("no port is free")


def serve(descriptor, delay):
    """Run the link, until the process that started it has gone."""
    listener = socket.socket(fileno=descriptor)
    port = listener.getsockname()[1]

    async def carry(reader, writer, opens_at):
        underway = asyncio.Queue()

        async def deliver():
            while True:
                due, data = await underway.get()
                await asyncio.sleep(due - time.monotonic())
                if not data:
                    return writer.close()
                writer.write(data)

        delivery = asyncio.ensure_future(deliver())
        data = True
        while data:
            data = b""
            with contextlib.suppress(OSError):
                data = await reader.read(65536)
            underway.put_nowait((max(time.monotonic(), opens_at) + delay / 2, data))
        await delivery

    async def connect(near_reader, near_writer):
        opens_at = time.monotonic() + delay  # The handshake of TCP takes a round trip.
        try:
            far_reader, far_writer = await asyncio.open_connection(_FAR, port)
        except OSError:
            return near_writer.close()
        near_writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        up = carry(near_reader, far_writer, opens_at)
        await asyncio.gather(up, carry(far_reader, near_writer, opens_at))

    async def main():
        await asyncio.start_server(connect, sock=listener)
        await asyncio.to_thread(sys.stdin.read)

    asyncio.run(main())
