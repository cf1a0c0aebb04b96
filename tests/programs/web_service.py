"""A threaded web service that submits jobs and reports on them."""

import gc
import logging

import flask
import htcondor
from werkzeug.serving import make_server

logging.basicConfig(level=logging.DEBUG)
htcondor.param["TOOL_DEBUG"] = "D_FULLDEBUG"
htcondor.enable_debug()
gc.set_threshold(20, 2, 2)
app = flask.Flask(__name__)


@app.post("/jobs")
def submit():
    """Queue a job for each line of the body, all or none."""
    schedd, clusters = htcondor.Schedd(), []
    with schedd.transaction() as transaction:
        for line in flask.request.stream:
            number = str(int(line))
            job = htcondor.Submit({"executable": "/bin/true", "hold": "true", "MY.Number": number})
            try:
                clusters.append(job.queue(transaction))
                print("queued", number, flush=True)
            except Exception:
                app.logger.exception("lost the schedd; reconnecting")
                schedd = htcondor.Schedd()
    return clusters


@app.get("/jobs")
def poll():
    return [ad["Number"] for ad in htcondor.Schedd().query(projection=["Number"])]


@app.errorhandler(htcondor.HTCondorException)
def unavailable(error):
    return {"error": str(error)}, 503


@app.teardown_request
def collect(error):
    gc.collect()


server = make_server("127.0.0.1", 0, app, threaded=True)
print(server.port, flush=True)
server.serve_forever()
