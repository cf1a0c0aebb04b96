"""A WSGI application whose pool is made, and used, at import."""

from condor_isolate import WorkerPool

from . import OPTIONS, work

pool = WorkerPool(**OPTIONS)
pool.query("false").result()


def application(environ, start_response):
    work(pool)
    start_response("200 OK", [("Content-Length", "4")])
    return [b"done"]
