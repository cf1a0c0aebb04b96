"""The store and the ids that `write_store` made with release 0.3.0 give what they gave then."""

import json
import pickle
import re

import pytest
from compat import submits

from condor_isolate import Credentials, ScheddUnavailable, WorkerPool
from keys.helpers import birth_of, execute, restartable  # noqa: F401
from keys.write_store import EXITS, SUCCESS_IS_3
from support import TESTS

# ruff: noqa: F811

pytestmark = pytest.mark.any_daemons
SAMPLE = json.loads((TESTS / "samples/keys/store-0.3.0.json").read_text())


@pytest.fixture
def loaded():
    return pickle.loads((TESTS / "samples/keys/ids-0.3.0.pickle").read_bytes())


def load_sample(condor, store):
    """Fill a store with the sample's rows, for this account."""
    for statement in SAMPLE["schema"]:
        execute(store, statement)
    user = f"{condor.work_dir.owner()}@localhost"
    for table, rows in SAMPLE["rows"].items():
        for stored in rows:
            row = [user if value == submits.THIS_USER else value for value in stored]
            marks = ", ".join("?" * len(row))
            execute(store, f"INSERT INTO condor_isolate_{table} VALUES ({marks})", row)


def take_over_the_samples_queue(condor):
    """Give the schedd's queue the birth date of the sample's."""
    [(_, _, born, *_)] = SAMPLE["rows"]["scopes"]
    log = condor.config_file.parent / "spool/job_queue.log"
    condor.stop()
    log.write_text(re.sub(r"CreationTimestamp \d+", f"CreationTimestamp {born}", log.read_text()))
    condor.start()
    assert birth_of(condor) == born


def test_pickles(loaded):
    assert [state.as_dict() for state in loaded["states"]] == SAMPLE["states"]
    assert [state.ok for state in loaded["states"]] == [True, False, True]
    assert [state.id for state in loaded["states"][:2]] == loaded["ids"]
    assert loaded["ids"][0].schedd == loaded["result"].schedd == "schedd@example.org"
    assert type(loaded["unavailable"]) is ScheddUnavailable
    assert str(loaded["unavailable"].reasons["ap1"]) == "refused"
    assert repr(loaded["ticket"]) == repr(Credentials(ticket_cache="KEYRING:persistent:1000"))


def test_keys_and_ends(restartable, store, loaded):
    """The schedd has other jobs with the same numbers, which the loaded ids must not reach."""
    condor = restartable(config=submits.CONFIG)
    take_over_the_samples_queue(condor)
    load_sample(condor, store)
    with WorkerPool(workers=1, key_store=store) as pool:
        others = pool.submit({"executable": "/bin/true"}, count=2).result()
        assert others.cluster() == loaded["ids"][0].cluster
        ids = [future.result() for future in pool.submit_many(EXITS, key="campaign")]
        result = pool.submit(SUCCESS_IS_3, key="from a list", schedd=[None]).result()
        for jobs in ([*ids, result], [*loaded["ids"], loaded["result"]]):
            states = pool.status(jobs).result()
            assert [state.as_dict() for state in states] == SAMPLE["states"]
    assert len(condor.jobs(history=True)) == 2
