"""Settling and keys on each site: set-ups that differ in what a submit meets."""

import pytest

from condor_isolate import OutcomeUnknown
from support import wait_for
from support.settling import finish, ids_of
from support.tripwire import AFTER_COMMIT, BEFORE_COMMIT, Tripwire


@pytest.fixture(scope="module")
def tripwire():
    with Tripwire() as tripwire:
        yield tripwire


@pytest.fixture(scope="module")
def pool(site, tripwire, bindings):
    with site.pool(tripwire, bindings=bindings, workers=1) as pool:
        yield pool


def assert_queued(site, tag, ids):
    wait_for(lambda: len(site.ids(tag)) >= len(ids))  # A factory takes a moment.
    assert site.ids(tag) == ids


@pytest.mark.parametrize("keyed", [False, True], ids=["no key", "key"])
def test_a_crash_doubles_nothing(site, pool, tripwire, tag, keyed):
    """Whether the worker dies before or after the commit, the jobs are queued once."""
    for moment in (BEFORE_COMMIT, AFTER_COMMIT):
        fault, name = tripwire.kill(moment), tag + moment
        key = name if keyed else None
        result = pool.submit(site.job(name), count=2, key=key, **site.call_options).result()
        assert fault.fired == 1
        assert_queued(site, name, ids_of(result))


def test_a_repeated_key_gives_the_first_jobs(site, pool, tripwire, tag):
    """A submit and a campaign keep their ids, while queued and after they have ended."""
    jobs = [
        site.job(tag, arguments=word, **({"name": "odd"} if word == "c" else {})) for word in "abc"
    ]

    def both():
        single = ids_of(pool.submit(site.job(tag), key=tag, **site.call_options).result())
        many = pool.submit_many(jobs, key=f"{tag} many", **site.call_options)
        return single + [tuple(future.result()) for future in many]

    fault = tripwire.kill(AFTER_COMMIT, skip=1)
    first = both()
    assert fault.fired == 1
    if site.name == "job-router":
        wait_for(lambda: len(site.copies(tag)) == 4)
    assert both() == first
    assert_queued(site, tag, first)
    finish(site.condor, tag)
    assert both() == first
    assert_queued(site, tag, first)


def test_the_key_of_an_unknown_outcome(site, pool, tripwire, bindings, tag):
    """It finishes the submit in another pool, whether or not the caller gave a key."""
    with site.pool(tripwire, bindings=bindings, workers=1, settle_for=0) as hasty:
        for key in (None, tag):
            tripwire.kill(AFTER_COMMIT)
            job = site.job(f"{tag}{key}")
            with pytest.raises(OutcomeUnknown) as caught:
                hasty.submit(job, key=key, **site.call_options).result()
            result = pool.submit(job, key=caught.value.key, **site.call_options).result()
            assert_queued(site, f"{tag}{key}", ids_of(result))
