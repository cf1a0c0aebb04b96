"""A call reaches the schedd that it names, and no other."""

import time

import pytest

from condor_isolate import OutcomeUnknown, WorkerPool
from condor_isolate.testing import LocalCondor
from support import wait_for
from support.settling import ids, ids_of, job, kill
from support.sites import start_site
from support.tripwire import AFTER_COMMIT, Tripwire

FIELDS = ["Name", "MyAddress", "CondorVersion"]


def location(condor):
    return dict(
        zip(FIELDS, condor.run("condor_status", "-schedd", "-af:t", *FIELDS).strip().split("\t"))
    )


@pytest.mark.parametrize("name", ["shared-port", "plain"])
def test_a_namesake_in_the_default_pool(private_condor, bindings, tag, name):
    """Nothing reaches it, whether the schedd that was meant answers with an error or is gone."""
    same = {"SCHEDD_NAME": "namesake"}
    default, started = private_condor(config=same), int(time.time())
    with WorkerPool(bindings=bindings, retry_for=0) as pool:
        (theirs,) = ids_of(pool.submit(job(tag)).result())
        with start_site(name, config=same) as site:
            meant = location(site.condor)
            wait_for(lambda: time.time() > started + 1, what="the namesake to be a second old")
            with pytest.raises(Exception, match="Unable to edit jobs"):
                pool.edit(f'Tag == "{tag}"', "Edited", 1, schedd=meant).result()
            assert pool.stats()["retries"] == 0
            assert ids_of(pool.submit(job(tag), schedd=meant).result()) == site.ids(tag)
        for pid in pool.worker_pids():
            kill(pid)
        for late in (pool.submit(job(tag), schedd=meant), pool.query(schedd=meant)):
            assert "connect" in str(late.exception()) or "fetch" in str(late.exception())
    assert ids(default, tag) == [theirs]
    assert not default.jobs("Edited =!= undefined")


@pytest.mark.once
def test_a_schedd_that_restarts_behind_a_shared_port(tag):
    """Its old location still leads to it."""
    with start_site("shared-port") as site, site.pool() as pool:
        old = location(site.condor)
        results = ids_of(pool.submit(job(tag), schedd=old).result())
        kill(site.condor.pid())
        results += ids_of(pool.submit(job(tag), schedd=old).result())
        assert results == site.ids(tag)


def test_one_schedd_with_and_without_its_name(bindings, tag):
    """Both ads work in one pool, and a key from one finishes a submit through the other."""
    with LocalCondor() as condor, Tripwire() as tripwire:
        named = location(condor)
        nameless = {field: named[field] for field in FIELDS[1:]}
        env = {**condor.env, **tripwire.env}
        with (
            WorkerPool(bindings=bindings, env=env, settle_for=0) as hasty,
            WorkerPool(env=env) as pool,
        ):
            results = []
            for first, second in ((nameless, named), (named, nameless), (nameless, None)):
                tripwire.kill(AFTER_COMMIT)
                with pytest.raises(OutcomeUnknown) as caught:
                    hasty.submit(job(tag), schedd=first).result()
                results += ids_of(
                    pool.submit(job(tag), key=caught.value.key, schedd=second).result()
                )
        assert results == ids(condor, tag)
