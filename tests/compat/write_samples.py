"""Write samples of all that users can store, with the release that is first on the path.

Run it with bindings that have both generations, and commit the new files:

    PYTHONPATH=<checkout of the release>:tests python -P -m compat.write_samples
"""

import base64
import getpass
import json
import os
import pickle
import re
import shutil
import socket
from functools import partial
from importlib import import_module

import condor_isolate
from compat import objects, submits
from condor_isolate import OutcomeUnknown, WorkerPool
from condor_isolate.testing import LocalCondor
from support import TESTS, stopped

SAMPLES = TESTS / "samples"


def stored_clusters(condor, clusters):
    """The size of each cluster, and the attributes that the library gave it."""
    stored = []
    for cluster in clusters:
        jobs = condor.jobs(f"ClusterId == {cluster}")
        ours = {name: value for name, value in jobs[0].items() if name.startswith("CondorIsolate")}
        if "CondorIsolateUser" in ours:
            assert ours["CondorIsolateUser"] == submits.user_attribute(condor)
            ours["CondorIsolateUser"] = submits.THIS_USER
        stored.append({"size": ours.get("CondorIsolateCount", len(jobs)), "attributes": ours})
    return stored


def keyed_calls(condor, pool):
    calls = {"pool": {name: partial(call, pool) for name, call in submits.POOL.items()}}
    for generation, table in submits.DROP_IN.items():
        htcondor = import_module(f"condor_isolate.{generation}")
        calls[generation] = {name: partial(call, htcondor) for name, call in table.items()}
        calls[f"pool with {generation}"] = {
            "Submit": partial(submits.pool_submit_of_a_submit, pool, htcondor)
        }
    return {
        api: {
            name: {"key": (key := f"{api}: {name}"), "clusters": stored_clusters(condor, call(key))}
            for name, call in table.items()
        }
        for api, table in calls.items()
    }


def in_doubt(condor, call):
    """The key of the `OutcomeUnknown` that `call` raises when the schedd does not answer."""
    with stopped(condor.pid()):
        try:
            call(None)
        except OutcomeUnknown as unknown:
            return unknown.key
    raise AssertionError("the call was not left in doubt")


def calls_in_doubt(condor, pool):
    """Calls that were finished with the key of their `OutcomeUnknown`."""
    v1, v2 = (import_module(f"condor_isolate.{name}") for name in ("htcondor", "htcondor2"))
    stored = {}
    for api, target, name in [
        ("pool", pool, "items"),
        ("pool", pool, "many"),
        ("htcondor2", v2, "Submit"),
        ("htcondor", v1, "submitMany"),
    ]:
        call = partial({"pool": submits.POOL, **submits.DROP_IN}[api][name], target)
        call(None)  # Afterwards the next submit has nothing to ask the schedd first.
        key = in_doubt(condor, call)
        sample = {"key": key, "clusters": stored_clusters(condor, call(key))}
        stored.setdefault(api, {})[name] = sample
    return stored


def transaction(condor, mode):
    """The jobs of a transaction, under the key of one whose commit got no answer."""
    htcondor = import_module("condor_isolate.htcondor")
    condor_isolate.configure(transactions=mode, timeout=5)
    clusters = []

    def begin():
        block = htcondor.Schedd().transaction().__enter__()
        clusters[:] = [htcondor.Submit(submits.JOB).queue(block, count) for count in (2, 1)]
        return block

    begin().__exit__(None, None, None)
    stored = stored_clusters(condor, [int(cluster) for cluster in clusters])
    block = begin()
    key = in_doubt(condor, lambda _: block.__exit__(None, None, None))
    key_id = json.loads(base64.urlsafe_b64decode(key.split(":")[2] + "=="))[0]
    for cluster in stored:
        cluster["attributes"]["CondorIsolateKey"] = f"1:{key_id}"
    return {"key": key, "clusters": stored}


def write(path, content):
    local = (socket.gethostname(), getpass.getuser(), os.getcwd(), str(TESTS.parent))
    for text in local:
        assert not re.search(rb"\b%s\b" % re.escape(text.encode()), content), f"{path} has {text}"
    with open(SAMPLES / path, "xb") as file:  # A sample is never replaced.
        file.write(content)


def main():
    release = condor_isolate.__version__
    with LocalCondor(config=submits.CONFIG) as condor:
        os.environ.update(condor.env)
        os.chdir(condor.work_dir)
        submits.write_files()
        shutil.copy(SAMPLES / "pickles" / "events.log", ".")
        condor_isolate.configure(timeout=5)
        with WorkerPool(timeout=5) as pool:
            pickles = {"pool": objects.make_pool_objects(pool)}
            for name in submits.DROP_IN:
                pickles[name] = objects.make_dropin_objects(name)
            pickles = {name: pickle.dumps(each, protocol=4) for name, each in pickles.items()}
            condor.run("condor_rm", "-all")  # An anchor needs a record in the history.
            keys = {"keyed": keyed_calls(condor, pool), "in doubt": calls_in_doubt(condor, pool)}
        keys["transactions"] = {mode: transaction(condor, mode) for mode in ("deferred", "live")}
        for name, content in pickles.items():
            write(f"releases/{release}/{name}.pickle", content)
        write(f"releases/{release}/keys.json", json.dumps(keys, indent=1).encode() + b"\n")


if __name__ == "__main__":
    (SAMPLES / "releases" / condor_isolate.__version__).mkdir(parents=True, exist_ok=True)
    main()
