"""Answers that need no round trip are still those that the bindings would give at that moment."""

import time

import pytest

import condor_isolate
from condor_isolate import WorkerCrashed
from condor_isolate._ads import ahead
from condor_isolate._call.worker.running import call_function
from condor_isolate._core.shared import shared_client
from support import wait_for
from support.dropin import dropin, dropin_v1, shared_pool  # noqa: F401

# ruff: noqa: F811

COUNT = 300


def parsed(dropin, body):
    """Ads that came in one reply, each with its own number N."""
    text = "\n".join(f"[N = {number}; {body}]" for number in range(COUNT))
    return list(dropin.classad.parseAds(text))


def requests_for(dropin, action):
    before = dropin.stats()["completed"]
    return action(), dropin.stats()["completed"] - before


def test_a_loop_over_ads_makes_few_requests(dropin):
    """Each ad still gets its own values, for its attributes and for another expression."""
    ads, tree = parsed(dropin, "A = N * 2; B = N + 0.5"), dropin.classad.ExprTree("A + 1")
    values, requests = requests_for(
        dropin, lambda: [(ad.eval("A"), ad.eval("B"), tree.eval(ad)) for ad in ads]
    )
    assert values == [(n * 2, n + 0.5, n * 2 + 1) for n in range(COUNT)]
    assert requests < COUNT / 3


@pytest.mark.once
def test_so_does_a_loop_over_the_ads_of_a_pool(pool, tag):
    """An ad that changes after its answer was computed is evaluated afresh."""
    job = {"executable": "/bin/true", "hold": "true", "MY.A": "ProcId * 2"}
    cluster = pool.submit(job, count=60).result().cluster()
    ads = pool.query(f"ClusterId == {cluster}", ["A", "ProcId"]).result()
    before = pool.stats()["completed"]
    for ad, following in zip(ads, ads[1:]):
        assert ad.eval("A") == ad["ProcId"] * 2
        if ad["ProcId"] % 20 == 10:
            following["ProcId"] += 1000
    assert pool.stats()["completed"] - before < 30


@pytest.mark.parametrize("meanwhile", ["nothing", "another query", "a change", "a kill"])
def test_a_query_is_evaluated_with_or_without_the_real_ads(dropin, tag, meanwhile, monkeypatch):
    """Its worker uses those that it kept. If it has others by now, or none, it rebuilds them."""
    schedd, rebuilt = dropin.htcondor.Schedd(), []
    schedd.submit(dropin.job(tag, **{"MY.A": "ProcId * 2"}), COUNT)
    differences, is_23 = ahead._differences, ": 23." in dropin.htcondor.version()
    monkeypatch.setattr(ahead, "_differences", lambda ads: rebuilt.append(1) or differences(ads))

    def poll():
        rebuilt.clear()
        ads = schedd.query(f'Tag == "{tag}"')
        if meanwhile == "another query":
            schedd.query(f'Tag == "{tag}" && ProcId > 7')
        elif meanwhile == "a change":
            ads[200]["ProcId"] = -1
        elif meanwhile == "a kill":
            dropin.kill_workers()
        assert [ad.eval("A") for ad in ads] == [ad["ProcId"] * 2 for ad in ads]
        return len(ads) == COUNT and bool(rebuilt) is (meanwhile != "nothing" or is_23)

    wait_for(poll)  # A pause, as on a busy machine, makes the worker free its ads.


def test_an_ad_prints_the_same_whenever_it_is_asked(dropin, tag):
    """Bindings 23 print an ad in the order in which it was built."""
    schedd = dropin.htcondor.Schedd()
    schedd.submit(dropin.job(tag), 20)
    ads = schedd.query(f'Tag == "{tag}"', ["Tag", "Owner", "ProcId", "JobStatus"])
    at_once = list(map(str, ads))
    dropin.kill_workers()
    assert list(map(str, ads)) == at_once


def test_the_clock_and_chance_give_fresh_results(dropin):
    """A time is never from an earlier second, and no random number is given twice."""
    ads = parsed(dropin, "Now = time(); Dice = random(1000000000)")
    last = [ad.eval("Now") for ad in ads[:20]][-1]
    wait_for(lambda: time.time() > last + 1.05)
    assert ads[20].eval("Now") > last
    throws = [ad.eval("Dice") for ad in ads[:30] for _ in range(3)]
    assert len(set(throws)) > 85


def test_a_registered_function_runs_for_each_evaluation(dropin_v1):
    """It is called when the program evaluates an ad, and for no other ad."""
    calls = []
    dropin_v1.classad.register(lambda n: calls.append(1) or len(calls), "noted")
    ads = parsed(dropin_v1, "A = noted(1)")
    assert [ad.eval("A") for ad in ads[:20]] == list(range(1, 21))
    assert len(calls) == 20


@pytest.mark.once
def test_an_ad_that_crashes_fails_only_its_own_evaluation(dropin, tmp_path, monkeypatch):
    """Its neighbours get their values, although the batch that held them all lost its worker."""
    (tmp_path / "fragile.py").write_text(
        "import os, sys\n"
        "def install():\n"
        f"    kind = sys.modules['{'classad' if dropin.v1 else 'classad2'}'].ClassAd\n"
        "    real = kind.eval\n"
        "    kind.eval = lambda ad, name: os.abort() if ad['N'] == 90 else real(ad, name)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    condor_isolate.configure(max_replays=0)
    generation, fault = (
        "htcondor" if dropin.v1 else "htcondor2",
        call_function("fragile:install", None),
    )
    shared_client().context.record("fault", generation, fault)
    ads = parsed(dropin, "A = N * 2")
    assert [ad.eval("A") for ad in ads[:90]] == list(range(0, 180, 2))
    with pytest.raises(WorkerCrashed):
        ads[90].eval("A")
    assert [ad.eval("A") for ad in ads[91:100]] == list(range(182, 200, 2))
    assert dropin.stats()["crashes"] >= 2


def test_settings_are_remembered_until_they_can_differ(dropin, monkeypatch):
    """A write, a reload and a change of the environment show at once, and chance stays chance."""
    param = dropin.htcondor.param

    def read():
        (value,) = {param.get("MINE") for _ in range(100)}
        return value

    assert requests_for(dropin, read)[1] < 20
    param["MINE"] = "$ENV(MINE) a"
    monkeypatch.setenv("MINE", "first")
    assert read() == "first a"
    monkeypatch.setenv("MINE", "second")
    assert read() == "second a"
    param["MINE"] = "$RANDOM_CHOICE(a, b)"
    assert {param["MINE"] for _ in range(60)} == {"a", "b"}
    dropin.htcondor.reload_config()
    assert read() is None
    for _ in range(4):
        with pytest.raises(KeyError, match="MINE"):
            param["MINE"]


def test_a_rare_choice_keeps_its_odds(dropin):
    """A value that comes once in 500 reads is not missed, however alike the first reads are."""
    dropin.htcondor.param["MINE"] = f"$RANDOM_CHOICE({'a,' * 499}b)"
    values = [dropin.htcondor.param["MINE"] for _ in range(50_000)]
    assert 40 < values.count("b") < 170  # Chance alone fails this once in a billion runs.


def test_plain_writes_to_a_submit_make_no_request(dropin):
    """They take effect in order, and one that the bindings refuse raises at once."""

    def build():
        job = dropin.htcondor.Submit()
        job["arguments"], job["Arguments"], job["output"] = "a", "$(arguments) b", ""
        return job

    job, requests = requests_for(dropin, build)
    assert (requests, job["arguments"]) == (0, "a b")
    with pytest.raises(TypeError):
        job[1] = "a"


@pytest.mark.parametrize(
    "last",
    [
        {},
        {"Process": "1", "MY.Text": '"a, $(b) #c = é"', "ARCH": "X86_64", "x.y": "\\"},
        {"+Size": "3"},
        {"Executable": "/bin/false"},
        {"error": " padded "},
        {"error": ""},
        {"MY.a": "$(a) $(MY.a)"},
    ],
)
def test_a_submit_built_by_key_is_hashed_as_the_bindings_hold_it(dropin, last):
    """Its key must not depend on whether a worker was asked for its commands."""
    job = dropin.htcondor.Submit()
    for key, value in {"executable": "/bin/true", "output": "$(Process).out", **last}.items():
        job[key] = value
    unasked, items = job._as_description(), dict(job.items())
    job._recipe()
    assert job._proxy_literals is None and unasked == job._as_description() == (items, "")
