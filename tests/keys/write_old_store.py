"""Write the sample of a key store that release 0.2.0 has used. It is never to be changed.

PYTHONPATH=<checkout of 0.2.0>:tests python -P -m keys.write_old_store
"""

import contextlib
import json
import os
import sqlite3

from compat import submits
from compat.write_samples import SAMPLES, stored_clusters

from condor_isolate import WorkerPool
from condor_isolate._submit import exactly_once
from condor_isolate._submit.registers.store import KeyStore
from condor_isolate.testing import LocalCondor
from keys.helpers import campaign, guessing, order
from support.tripwire import BEFORE_COMMIT, Tripwire

TABLES = ["schema", "scopes", "keys", "clusters"]


def use(condor, store):
    """Return the ids that each key was given."""
    given = {}
    with WorkerPool() as pool:
        given["no store"] = order(pool, "no store")
    with WorkerPool(key_store=store) as pool:
        given["finished"] = order(pool, "finished")
        campaign(pool, "campaign", 2)
        given["campaign"] = campaign(pool, "campaign", 3)
    with WorkerPool(key_store=store, env=guessing(condor, "schedd@pod-1")) as pool:
        given["guessed name"] = order(pool, "guessed name")

    # From here on no outcome is recorded, as if the caller had died first.
    KeyStore.end = lambda *args: None
    exactly_once._FIRST_DEADLINE = 1.0
    with WorkerPool(key_store=store) as pool:
        given["in doubt, queued"] = order(pool, "in doubt, queued")
    with Tripwire() as tripwire:
        tripwire.kill(BEFORE_COMMIT)
        with WorkerPool(key_store=store, env=tripwire.env, max_replays=0) as pool:
            with contextlib.suppress(Exception):
                order(pool, "in doubt, absent")
    assert not condor.jobs('Tag == "in doubt, absent"')
    return given


def main():
    with LocalCondor(config=submits.CONFIG) as condor:
        os.environ.update(condor.env)
        store = condor.work_dir / "keys.db"
        given = use(condor, store)
        connection = sqlite3.connect(store)
        definitions = connection.execute("SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
        sample = {
            "schema": [" ".join(sql.split()) for (sql,) in definitions],
            "rows": {
                table: connection.execute(f"SELECT * FROM condor_isolate_{table}").fetchall()
                for table in TABLES
            },
            "ids": given,
            "jobs": {key: stored_clusters(condor, [ids[0][0]])[0] for key, ids in given.items()},
        }
        text = json.dumps(sample, indent=1)
        text = text.replace(f"{condor.work_dir.owner()}@localhost", submits.THIS_USER)
    (SAMPLES / "keys/store-0.2.0.json").write_text(text + "\n")


if __name__ == "__main__":
    main()
