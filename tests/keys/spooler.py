"""A program that submits one job under a key, spools its file, and prints the cluster's number."""

import json
import sys
from importlib import import_module

from condor_isolate import WorkerPool, configure


def spooled_job(tag):
    """The job's input is the file `input` in the working directory."""
    return {
        "executable": "/bin/true",
        "should_transfer_files": "yes",
        "transfer_input_files": "input",
        "MY.Tag": f'"{tag}"',
    }


def through_pool(pool, tag, location=None):
    return pool.submit(spooled_job(tag), key=tag, spool=True, schedd=location).result().cluster()


def through_drop_in(generation, tag, location):
    htcondor = import_module(f"condor_isolate.{generation}")
    classad = import_module(f"condor_isolate.{generation.replace('htcondor', 'classad')}")
    if location:
        schedd = htcondor.Schedd(classad.ClassAd(location))
    else:
        schedd = htcondor.Schedd()
    description = htcondor.Submit(spooled_job(tag))
    result = schedd.submit(description, count=1, spool=True, key=tag)
    if generation == "htcondor":
        schedd.spool(list(description.jobs(clusterid=result.cluster())))
    else:
        schedd.spool(result)
    return result.cluster()


def main(api, store, tag, location="null"):
    if api == "pool":
        with WorkerPool(workers=1, key_store=store or None) as pool:
            return through_pool(pool, tag, json.loads(location))
    configure(workers=1, key_store=store or None)
    return through_drop_in(api, tag, json.loads(location))


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
