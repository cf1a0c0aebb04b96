"""A store answers for jobs that the history has lost, and for those of an earlier release."""

import json
from datetime import timedelta
from functools import partial

import pytest
from compat import submits
from compat.test_released_keys import fit_for, plant_all

from condor_isolate import WorkerPool, configure
from support import TESTS, wait_for
from support.dropin import _reset, dropin, dropin_v1, shared_pool  # noqa: F401
from support.settling import add_history, finish, ids, ids_of, job

# ruff: noqa: F811

#: The history has room for about 40 jobs.
SMALL_HISTORY = {"MAX_HISTORY_LOG": 30_000, "MAX_HISTORY_ROTATIONS": 1}


def rotate_away(condor, tag):
    finish(condor, tag)
    wait_for(lambda: add_history(condor, 40) or not ids(condor, tag), what="the history to rotate")


def use_store(store):
    _reset()
    configure(workers=1, key_store=store)


def raw_submit(dropin, tag):
    """Submit two jobs under the key `tag`, and return their ids as `ad_results` has them."""
    ad, results = dropin.classad.ClassAd({"Cmd": "/bin/true", "Tag": tag}), []
    dropin.htcondor.Schedd().submit(ad, 2, False, results, key=tag)
    return [(each["ClusterId"], each["ProcId"]) for each in results]


@pytest.mark.once
def test_ids_outlast_a_rotation(private_condor, store, tag):
    """A key and a campaign give their old ids, and only a job added to the campaign is queued."""
    condor = private_condor(config=SMALL_HISTORY)
    jobs = [job(tag, arguments=n, executable=("/bin/true", "/bin/echo")[n % 2]) for n in range(5)]
    with WorkerPool(workers=1, key_store=store) as pool:
        single = ids_of(pool.submit(job(tag), count=2, key="single").result())
        many = [future.result() for future in pool.submit_many(jobs[:4], key="many")]
    assert sorted(single + many) == ids(condor, tag)
    rotate_away(condor, tag)
    with WorkerPool(workers=1, key_store=store) as pool:
        assert ids_of(pool.submit(job(tag), count=2, key="single").result()) == single
        *old, added = (future.result() for future in pool.submit_many(jobs, key="many"))
        assert (old, [added]) == (many, ids(condor, tag))
        assert pool.find("many").result() == [*many, added]


def test_ad_results_outlast_a_rotation(private_condor, dropin_v1, tmp_path, tag):
    """A repeated submit of a raw ad still gives one ad for each of its jobs."""
    condor = private_condor(config=SMALL_HISTORY)
    use_store(tmp_path / "keys.db")
    first = raw_submit(dropin_v1, tag)
    assert first == ids(condor, tag)
    rotate_away(condor, tag)
    assert (raw_submit(dropin_v1, tag), ids(condor, tag)) == (first, [])


def test_ad_results_leave_out_a_forgotten_cluster(condor, dropin_v1, tmp_path, tag):
    """After `forget_keys` two clusters have the key, and only the later one is the answer."""
    use_store(tmp_path / "keys.db")
    forgotten = raw_submit(dropin_v1, tag)
    with WorkerPool(workers=1, key_store=tmp_path / "keys.db") as pool:
        pool.forget_keys(timedelta(0)).result()
    later = raw_submit(dropin_v1, tag)
    assert forgotten + later == ids(condor, tag)
    assert raw_submit(dropin_v1, tag) == later


def test_released_keys_of_the_drop_in(private_condor, dropin, bindings, store, monkeypatch):
    """A new store takes over what the first release's drop-in queued, and nothing is added."""
    condor = private_condor(config=submits.CONFIG)
    monkeypatch.chdir(condor.work_dir)
    submits.write_files()
    samples = json.loads((TESTS / "samples/releases/0.1.0/keys.json").read_text())
    samples = fit_for(dropin, bindings, samples)
    stored = [*samples["keyed"][bindings].items(), *samples["in doubt"].get(bindings, {}).items()]
    planted = [plant_all(condor, sample) for _, sample in stored]
    before = condor.jobs(attrs=["Cmd"], history=True)
    use_store(store)
    calls = {
        name: partial(call, dropin.htcondor) for name, call in submits.DROP_IN[bindings].items()
    }
    assert [calls[name](sample["key"]) for name, sample in stored] == planted
    assert condor.jobs(attrs=["Cmd"], history=True) == before
