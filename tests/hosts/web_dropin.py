"""A WSGI application that uses the drop-in, at import too."""

import threading
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from types import SimpleNamespace

from condor_isolate._core.shared import shared_client
from support import GENERATIONS

from . import work

htcondor = import_module("condor_isolate.htcondor" + "2" * ("v2" in GENERATIONS))
schedd = htcondor.Schedd()
schedd.query("false")
assert threading.active_count() == 1


def application(environ, start_response):
    supervisor = shared_client().supervisor
    with ThreadPoolExecutor(1) as thread:
        like_a_pool = SimpleNamespace(
            submit=lambda job: thread.submit(lambda: schedd.submit(htcondor.Submit(job))),
            stats=supervisor.stats,
            worker_pids=supervisor.worker_pids,
        )
        work(like_a_pool)
    start_response("200 OK", [("Content-Length", "4")])
    return [b"done"]
