"""A daemon that takes jobs over HTTP on loopback, and records what becomes of them.

    pip install 'condor-isolate[prometheus]'
    python job_daemon.py --state /var/lib/job-daemon --port 8080 /bin/echo &
    python job_daemon.py --state /var/lib/job-daemon --port 8081 /bin/echo &

    curl localhost:8080/jobs -H 'Idempotency-Key: order-17' -d '{"arguments": ["hello"]}'
    curl localhost:8081/jobs/CLUSTER
    curl localhost:8080/metrics

Any number of processes can share one state folder, and each may be killed at any moment. A client
that got no answer, or a 503, sends the same request again to any of them: the key store remembers
the key, so the job is queued once. Each event is stored with its cursor in one row, so none is
missed or repeated. Any local user can submit: add authentication before you use this on a shared
machine.
"""

import argparse
import json
import logging
import re
import signal
import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import prometheus_client

from condor_isolate import WorkerPool
from condor_isolate.prometheus import PoolCollector

MAX_BODY_BYTES = 65536
WORD = re.compile(r"[\w./:=+,@-]+", re.ASCII)  # nothing that the submit language would expand
SCHEMA = """
    CREATE TABLE IF NOT EXISTS events (cluster INTEGER, type TEXT, timestamp INTEGER, cursor TEXT);
    CREATE INDEX IF NOT EXISTS by_cluster ON events (cluster);
    CREATE UNIQUE INDEX IF NOT EXISTS by_cursor ON events (cursor);
"""

log = logging.getLogger("job_daemon")


class Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing it waits for the requests under way
    request_queue_size = 128

    def __init__(self, port, pool, job, database):
        super().__init__(("127.0.0.1", port), Handler)
        self.pool, self.job, self.database = pool, job, database


class Handler(BaseHTTPRequestHandler):
    timeout = 10  # A silent client must not hold up a shutdown.

    def do_POST(self):
        if self.path != "/jobs":
            return self.reply(404, {"error": "no such path"})
        try:
            key, arguments = self.read_request()
        except ValueError as error:
            return self.reply(400, {"error": str(error)})
        job = {**self.server.job, "arguments": " ".join(arguments)}
        try:
            result = self.server.pool.submit(job, key=f"job-daemon {key}").result()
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
        if not (job := re.fullmatch(r"/jobs/(\d{1,10})", self.path)):
            return self.reply(404, {"error": "no such path"})
        with closing(sqlite3.connect(self.server.database, timeout=60)) as database:
            query = "SELECT type, timestamp FROM events WHERE cluster = ? ORDER BY rowid"
            rows = database.execute(query, [int(job[1])]).fetchall()
        return self.reply(200, {"events": [{"type": kind, "time": time} for kind, time in rows]})

    def read_request(self):
        size = int(self.headers.get("Content-Length", 0))
        if not 0 < size <= MAX_BODY_BYTES:
            raise ValueError(f"the body must have 1 to {MAX_BODY_BYTES} bytes")
        body = json.loads(self.rfile.read(size))
        arguments = body.get("arguments", []) if isinstance(body, dict) else None
        if not isinstance(arguments, list) or not all(
            isinstance(word, str) and WORD.fullmatch(word) for word in arguments
        ):
            raise ValueError(f'"arguments" must be a list of words that match {WORD.pattern}')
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
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("executable", help="the program that each job runs")
    parser.add_argument("--state", type=Path, required=True, help="a folder for logs and records")
    parser.add_argument("--port", type=int, default=8080, help="0 takes any free port")
    options = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(levelname)s %(name)s: %(message)s")

    state = options.state.resolve()
    state.mkdir(parents=True, exist_ok=True)
    job_log, records = state / "jobs.log", state / "events.sqlite"
    job_log.touch()
    job = {"executable": options.executable, "initialdir": state, "log": job_log}

    pool = WorkerPool(timeout=60, key_store=state / "keys.sqlite")
    with pool, closing(sqlite3.connect(records, timeout=60)) as database:
        database.executescript(SCHEMA)
        last = database.execute("SELECT cursor FROM events ORDER BY rowid DESC LIMIT 1").fetchone()
        events = pool.events(job_log, cursor=last[0] if last else None)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: events.close())
        prometheus_client.REGISTRY.register(PoolCollector(pool))

        with Server(options.port, pool, job, records) as server:
            threading.Thread(target=server.serve_forever).start()
            try:
                print(f"listening on http://127.0.0.1:{server.server_port}", flush=True)
                for event in events:
                    row = event.cluster, event.type.name, event.timestamp, event.cursor
                    with database:  # Another process may have stored the event already.
                        database.execute("INSERT OR IGNORE INTO events VALUES (?, ?, ?, ?)", row)
            finally:
                server.shutdown()


if __name__ == "__main__":
    main()
