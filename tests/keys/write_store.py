"""Write the sample of a key store with ends, and of the ids that go with it. Never change one.

PYTHONPATH=<checkout of the release>:tests python -P -m keys.write_store
"""

import json
import os
import pickle

from compat import submits
from compat.write_samples import write

import condor_isolate
from condor_isolate import Credentials, ScheddUnavailable, WorkerPool
from condor_isolate.testing import LocalCondor
from keys.helpers import execute

TABLES = ["schema", "scopes", "keys", "clusters", "ends"]  # in an order that their references allow
EXITS = [
    {"executable": "/bin/sh", "arguments": ["-c", f"exit {code}"], "initialdir": "/"}
    for code in (0, 3)
]
SUCCESS_IS_3 = {**EXITS[1], "success_exit_code": 3}


def use(pool):
    """Run a campaign, and a submit to a list of schedds. Return what a user could pickle."""
    ids = [future.result() for future in pool.submit_many(EXITS, key="campaign")]
    result = pool.submit(SUCCESS_IS_3, key="from a list", schedd=[None]).result()
    states = [future.result() for future in pool.wait([*ids, result], projection=[])]
    for name in list(result.clusterad()):
        del result.clusterad()[name]
    return {
        "ids": ids,
        "result": result,
        "states": states,
        "unavailable": ScheddUnavailable("text", reasons={"ap1": OSError("refused")}),
        "ticket": Credentials(ticket_cache="KEYRING:persistent:1000"),
    }


def main():
    with LocalCondor(execute=True, config=submits.CONFIG) as condor:
        os.environ.update(condor.env)
        store = condor.work_dir / "keys.db"
        with WorkerPool(key_store=store) as pool:
            objects = use(pool)
        definitions = execute(store, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
        sample = {
            "schema": [" ".join(sql.split()) for (sql,) in definitions],
            "rows": {
                each: execute(store, f"SELECT * FROM condor_isolate_{each}") for each in TABLES
            },
            "states": [state.as_dict() for state in objects["states"]],
        }
        text = json.dumps(sample, indent=1)
        text = text.replace(f"{condor.work_dir.owner()}@localhost", submits.THIS_USER)
    release = condor_isolate.__version__
    write(f"keys/store-{release}.json", text.encode() + b"\n")
    write(f"keys/ids-{release}.pickle", pickle.dumps(objects, protocol=4))


if __name__ == "__main__":
    main()
