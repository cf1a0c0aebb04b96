"""A program that submits one job under a key, and can kill itself at a step of the key store."""

import json
import os
import signal
import sys

from condor_isolate import WorkerPool
from condor_isolate._keys import store as store_module
from condor_isolate._keys.databases import Session
from condor_isolate._keys.store import KeyStore
from support.settling import job


def die_at(step):
    begin, end, change = KeyStore.begin, KeyStore.end, Session.change

    def die(*args):
        os.kill(os.getpid(), signal.SIGKILL)

    def begin_uncommitted(*args):
        Session.change = lambda self, sql, *rest: (die if sql == "COMMIT" else change)(
            self, sql, *rest
        )
        begin(*args)

    name, replacement = {
        "before the intent": ("begin", die),
        "within the intent": ("begin", begin_uncommitted),
        "after the intent": ("begin", lambda *args: die(begin(*args))),
        "before the outcome": ("end", lambda *args: die() if args[-1] else end(*args)),
    }[step]
    setattr(KeyStore, name, replacement)


if __name__ == "__main__":
    store, tag, *steps = sys.argv[1:]
    store_module._ATTEMPT_SECONDS = 2.0
    for step in steps:
        die_at(step)
    with WorkerPool(workers=1, key_store=store or None) as pool:
        schedd = json.loads(os.getenv("REPLICA_SCHEDD", "null"))
        print(pool.submit(job(tag), key=tag, schedd=schedd).result().cluster())
