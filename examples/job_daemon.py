"""A daemon that takes jobs over HTTP on loopback, and tells what has become of them.

    pip install 'condor-isolate[prometheus]'
    python job_daemon.py --state /var/lib/job-daemon --port 8080 /bin/echo &
    python job_daemon.py --state /var/lib/job-daemon --port 8081 /bin/echo &

    curl localhost:8080/jobs -H 'Idempotency-Key: order-17' -d '{"arguments": ["hello"]}'
    curl localhost:8081/jobs/CLUSTER
    curl localhost:8080/metrics

Any number of processes can share one state folder, and each may be killed at any moment. A client
that got no answer, or a 503, sends the same request again to any of them: the key store remembers
the key, so the job is queued once. Any local user can submit: add authentication before you use
this on a shared machine.
"""

import argparse
import json
import logging
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import prometheus_client

from condor_isolate import WorkerPool
from condor_isolate.prometheus import PoolCollector

MAX_BODY_BYTES = 65536

log = logging.getLogger("job_daemon")


class Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing it waits for the requests under way
    request_queue_size = 128

    def __init__(self, port, pool, job):
        super().__init__(("127.0.0.1", port), Handler)
        self.pool, self.job = pool, job


class Handler(BaseHTTPRequestHandler):
    server: Server  # pyright: ignore[reportIncompatibleVariableOverride]
    timeout = 10  # A silent client must not hold up a shutdown.

    def do_POST(self):
        if self.path != "/jobs":
            return self.reply(404, {"error": "no such path"})
        try:
            key, arguments = self.read_request()
        except ValueError as error:
            return self.reply(400, {"error": str(error)})
        job = {**self.server.job, "arguments": arguments}
        try:
            future = self.server.pool.submit(job, key=f"job-daemon {key}")
        except ValueError as error:  # HTCondor cannot carry an argument, as with a line break.
            return self.reply(400, {"error": str(error)})
        try:
            result = future.result()
        except ValueError as error:  # The key was used for another job.
            return self.reply(409, {"error": str(error)})
        except Exception as error:  # Even after OutcomeUnknown, the same key is safe to send again.
            log.warning("submit %r failed: %s", key, error)
            return self.reply(503, {"error": type(error).__name__})
        return self.reply(200, {"cluster": result.cluster()})

    def do_GET(self):
        if self.path == "/metrics":
            metrics = prometheus_client.generate_latest()
            return self.send(200, prometheus_client.CONTENT_TYPE_LATEST, metrics)
        if not (job := re.fullmatch(r"/jobs/(\d{1,9})", self.path)):
            return self.reply(404, {"error": "no such path"})
        try:
            [state] = self.server.pool.status(f"{job[1]}.0").result()
        except Exception as error:
            log.warning("status of %s failed: %s", job[1], error)
            return self.reply(503, {"error": type(error).__name__})
        fields = {name: getattr(state, name) for name in ("state", "exit_code", "signal", "reason")}
        return self.reply(404 if state.state == "unknown" else 200, fields)

    def read_request(self):
        size = int(self.headers.get("Content-Length", 0))
        if not 0 < size <= MAX_BODY_BYTES:
            raise ValueError(f"the body must have 1 to {MAX_BODY_BYTES} bytes")
        body = json.loads(self.rfile.read(size))
        arguments = body.get("arguments", []) if isinstance(body, dict) else None
        if not isinstance(arguments, list) or not all(isinstance(each, str) for each in arguments):
            raise ValueError('"arguments" must be a list of strings')
        if not (key := self.headers.get("Idempotency-Key")):
            raise ValueError("the header Idempotency-Key is missing")
        return key, arguments

    def reply(self, status, value):
        self.send(status, "application/json", json.dumps(value).encode() + b"\n")

    def send(self, status, content_type, body):
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


def main():
    parser = argparse.ArgumentParser(description="Submit jobs for HTTP clients, exactly once.")
    parser.add_argument("executable", help="the program that each job runs")
    parser.add_argument("--state", type=Path, required=True, help="a folder for the keys")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free port")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")

    state = options.state.resolve()
    state.mkdir(parents=True, exist_ok=True)
    job = {"executable": options.executable, "initialdir": state}

    pool = WorkerPool(timeout=60, key_store=state / "keys.sqlite")
    with pool, Server(options.port, pool, job) as server:
        prometheus_client.REGISTRY.register(PoolCollector(pool))
        for number in (signal.SIGTERM, signal.SIGINT):  # `shutdown` waits for this very thread.
            signal.signal(number, lambda *_: threading.Thread(target=server.shutdown).start())
        print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
        server.serve_forever()


if __name__ == "__main__":
    main()
