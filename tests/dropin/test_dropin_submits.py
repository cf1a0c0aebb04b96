"""Every way to submit through the drop-in takes effect once, wherever its worker dies."""

import json
import pickle
import warnings

import pytest

import condor_isolate
from condor_isolate import IsolateError, OutcomeUnknown, WorkerCrashed
from support import wait_for
from support.dropin import dropin, dropin_v1, shared_pool  # noqa: F401
from support.relay import Relay, commit, commit_reply, cut
from support.settling import ids, ids_of
from support.sites import start_site

# ruff: noqa: F811

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:.*was unused")


@pytest.fixture
def relay(condor):
    with Relay(condor) as relay:
        yield relay


def schedd_behind(relay, dropin):
    return dropin.htcondor.Schedd(dropin.classad.ClassAd(relay.location))


def raw(tag):
    return {"Cmd": "/bin/true", "JobStatus": 5, "Tag": tag}


@pytest.mark.parametrize("moment", [commit, commit_reply])
def test_description_is_settled(dropin, relay, condor, tag, moment):
    """Killed just before the commit or just after, a submit with items queues each job once."""
    fault = relay.at(moment, dropin.kill_busy, cut)
    job = dropin.job(tag, arguments="$(x)")
    result = schedd_behind(relay, dropin).submit(job, itemdata=({"x": x} for x in "abc"))
    assert fault.fired and ids(condor, tag) == ids_of(result) and result.num_procs() == 3
    assert result.clusterad()["Tag"] == tag


def test_key_survives_a_command_that_swallows_the_next(dropin, relay, condor, tag):
    """A last value that ends in a backslash cannot hide the jobs from the lookup."""
    fault = relay.at(commit_reply, dropin.kill_busy, cut)
    job = dropin.job(tag)
    job["zzz"] = "ends in \\"
    result = schedd_behind(relay, dropin).submit(job)
    assert fault.fired and ids(condor, tag) == ids_of(result)


@pytest.mark.parametrize("statement", ["", "queue 2", "queue x in (\n a\n b\n)"])
def test_a_submit_given_to_a_pool_keeps_its_text(dropin, condor, tag, statement):
    """Whatever its queue statement, a backslash swallows nothing and a newline adds nothing."""
    job = dropin.htcondor.Submit(
        f'executable = /bin/true\nhold = true\n+Tag = "{tag}"\n{statement}'
    )
    job["description"], job["priority"] = "a\\", "7"
    with condor_isolate.WorkerPool(workers=1) as pool:
        pool.submit(job).result()
        job["description"] = "a\npriority = 8"
        with pytest.raises(ValueError, match="line break"):
            pool.submit(job)
    ads = condor.jobs(f'Tag == "{tag}"', ["JobDescription", "JobPrio"])
    found = [(ad["JobDescription"], ad["JobPrio"]) for ad in ads]
    assert found == [("a\\", 7)] * (2 if statement else 1)


def test_a_submits_warning_arrives_but_never_as_an_error(dropin_v1, condor, tag, caplog):
    """By the time that it could be raised the job is queued, so then it is logged."""
    schedd, job = dropin_v1.htcondor.Schedd(), dropin_v1.job(tag, no_such_command="2")
    with pytest.warns(UserWarning, match="no_such_command"):
        schedd.submit(job)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        schedd.submit(job)
    assert len(ids(condor, tag)) == 2 and "no_such_command" in caplog.text


def test_late_cluster_keeps_its_size(dropin, tag):
    """A cluster that is found before the schedd has built its jobs still knows their number."""
    schedd = dropin.htcondor.Schedd()
    key, rows = tag, [{"x": x} for x in "abcde"]
    job = dropin.job(tag, max_materialize="1")
    first, again = (schedd.submit(job, itemdata=iter(rows), key=key) for _ in range(2))
    assert (again.cluster(), again.num_procs()) == (first.cluster(), 5)


def test_spooled_jobs_are_settled(dropin, relay, condor, tag, monkeypatch):
    """The files of a cluster that was found by its key can be spooled, by another worker."""
    monkeypatch.chdir(condor.work_dir)
    (condor.work_dir / tag).write_text("input")
    fault = relay.at(commit_reply, dropin.kill_busy, cut)
    schedd = schedd_behind(relay, dropin)
    if dropin.v1:
        spooled = []
        schedd.submit(dropin.classad.ClassAd({**raw(tag), "TransferInput": tag}), 1, True, spooled)
    else:
        job = dropin.job(tag, transfer_input_files=tag, hold="false", requirements="false")
        spooled = schedd.submit(job, spool=True)
    dropin.htcondor.Schedd().spool(spooled)
    assert fault.fired and len(ids(condor, tag)) == 1
    assert wait_for(lambda: list(condor.config_file.parent.glob(f"spool/*/*/*/{tag}")))


def test_unknown_outcome_is_finished_by_its_key(dropin, relay, condor, tag):
    """`OutcomeUnknown` gets past handlers that would resubmit, and either API can use its key."""
    condor_isolate.configure(settle_for=0)
    fault = relay.at(commit_reply, dropin.kill_busy, cut)
    schedd, job = schedd_behind(relay, dropin), dropin.job(tag)
    with pytest.raises(OutcomeUnknown) as caught:
        schedd.submit(job)
    assert fault.fired and not isinstance(caught.value, dropin.htcondor.HTCondorException)
    condor_isolate.configure(settle_for=60)
    result = schedd.submit(job, key=caught.value.key)
    with condor_isolate.WorkerPool(workers=1) as pool:
        assert pool.submit(job, key=caught.value.key).result().cluster() == result.cluster()
    assert ids(condor, tag) == ids_of(result)


@pytest.mark.parametrize("many", [False, True])
def test_raw_ads_are_settled(dropin_v1, relay, condor, tag, many):
    """`submit` with an ad and `submitMany` return the cluster that was found, and fill the list."""
    fault = relay.at(commit_reply, dropin_v1.kill_busy, cut)
    schedd, ads = schedd_behind(relay, dropin_v1), ["mine"]
    if many:  # The proc ad is a copy of an earlier job's, with that job's key.
        cluster = schedd.submitMany(raw(tag), [({"CondorIsolateKey": "1:old"}, 2)], False, ads)
    else:
        cluster = schedd.submit(dropin_v1.classad.ClassAd(raw(tag)), 2, False, ads)
    assert fault.fired and ids(condor, tag) == [(cluster, 0), (cluster, 1)]
    assert ads[0] == "mine" and [ad["ProcId"] for ad in ads[1:]] == [0, 1]


@pytest.mark.parametrize("then", ["queue", "end"])
def test_live_transaction_dies_with_its_worker(dropin_v1, condor, tag, then):
    """If the worker dies before the commit, the block raises and nothing is queued."""
    htcondor, job = dropin_v1.htcondor, dropin_v1.job(tag)
    with pytest.raises(htcondor.HTCondorException, match="nothing in it was queued") as caught:
        with htcondor.Schedd().transaction() as txn:
            assert type(job.queue(txn)) is int
            dropin_v1.kill_workers()
            if then == "queue":
                job.queue(txn)
    assert isinstance(pickle.loads(pickle.dumps(caught.value)), WorkerCrashed)
    assert ids(condor, tag) == []


def test_live_commit_in_doubt_is_settled(dropin_v1, relay, condor, tag):
    """A commit whose reply was lost stands, and one that never arrived is reported."""
    schedd, job = schedd_behind(relay, dropin_v1), dropin_v1.job(tag)
    fault = relay.at(commit, dropin_v1.kill_busy, cut)
    with pytest.raises(WorkerCrashed, match="nothing in it"), schedd.transaction() as txn:
        job.queue(txn)
    assert fault.fired and ids(condor, tag) == []
    fault = relay.at(commit_reply, dropin_v1.kill_busy, cut)
    with schedd.transaction() as txn:
        result = job.queue_with_itemdata(txn, 1, iter("ab"))
    assert fault.fired and ids(condor, tag) == ids_of(result)


@pytest.mark.parametrize("where", ["queue", "commit"])
def test_dropped_transaction_names_the_deferred_mode(dropin_v1, relay, condor, tag, where):
    """The error says why, and a handler that goes on cannot commit half of the block."""
    htcondor, job = dropin_v1.htcondor, dropin_v1.job(tag)
    with pytest.raises(htcondor.HTCondorIOError, match=r'idle for 20 s.*transactions="deferred"'):
        with schedd_behind(relay, dropin_v1).transaction() as txn:
            job.queue(txn)
            fault = relay.at(lambda message: message.request, cut)
            if where == "queue":
                with pytest.raises(htcondor.HTCondorIOError, match="dropped"):
                    job.queue(txn)
    assert fault.fired and ids(condor, tag) == []


def test_deferred_transaction(dropin_v1, condor, tag, monkeypatch):
    """The block needs no worker and no schedd, and its results are integers once it has ended."""
    condor_isolate.configure(transactions="deferred")
    schedd, job, ads = dropin_v1.htcondor.Schedd(), dropin_v1.job(tag, getenv="STEP"), []
    with pytest.raises(KeyError), schedd.transaction() as txn:
        never = job.queue(txn)
        raise KeyError
    with schedd.transaction() as txn:
        monkeypatch.setenv("STEP", "first")
        cluster = job.queue(txn, 2, ads)
        monkeypatch.setenv("STEP", "second")
        result = dropin_v1.job(tag, getenv="STEP").queue_with_itemdata(txn, 1, iter("a"))
        early = result.cluster()
        for use in (int, str, bool, lambda number: number + 1, lambda number: f"{number}.0"):
            with pytest.raises(IsolateError, match="after the `with` block"):
                use(cluster)
        dropin_v1.kill_workers()
        assert ids(condor, tag) == []
    assert ids(condor, tag) == [(cluster, 0), (cluster, 1), (result.cluster(), 0)]
    assert isinstance(cluster, int) and early > cluster and {int(cluster): 1}[cluster] == 1
    assert f"{cluster:d}" == json.dumps(pickle.loads(pickle.dumps(cluster))) and len(ads) == 2
    found = condor.jobs(f'Tag == "{tag}"', ["Environment"])
    assert [ad["Environment"] for ad in found] == ["STEP=first", "STEP=first", "STEP=second"]
    with pytest.raises(IsolateError):
        int(never)

    with schedd.transaction():
        edited = schedd.edit(f"ClusterId == {cluster}", "Note", "1")
    assert int(edited) == 2
    with pytest.raises(dropin_v1.htcondor.HTCondorIOError), schedd.transaction() as txn:
        job.queue(txn)
        schedd.edit("false", "Note", "1")
    assert len(ids(condor, tag)) == 3


def test_deferred_transaction_is_settled(dropin_v1, relay, condor, tag):
    """After a lost reply, each call of the block still gets its own jobs."""
    condor_isolate.configure(transactions="deferred")
    fault = relay.at(commit_reply, dropin_v1.kill_busy, cut)
    job, first, second = dropin_v1.job(tag), [], []
    with schedd_behind(relay, dropin_v1).transaction() as txn:
        clusters = job.queue(txn, 2, first), job.queue(txn, 1, second)
    assert fault.fired and dropin_v1.stats()["replays"] == 0
    assert ids(condor, tag) == [(clusters[0], 0), (clusters[0], 1), (clusters[1], 2)]
    assert [[ad["ProcId"] for ad in ads] for ads in (first, second)] == [[0, 1], [2]]


@pytest.mark.parametrize(
    ("ending", "arguments"),
    [
        ("queue x from [1:] (\na\nb\nc\n)\n", ["b", "c"]),
        ("queue x from (\na\n\nb\n)\n", ["a", "b"]),
    ],
)
def test_a_pool_gets_the_items_below_a_statement(dropin, bindings, condor, ending, arguments):
    """A Submit that is passed to a pool has its slice applied once, and a blank line skipped."""
    job = dropin.htcondor.Submit(f"executable = /bin/true\nhold = true\narguments = $(x)\n{ending}")
    with condor_isolate.WorkerPool(workers=1, bindings=bindings) as pool:
        cluster = pool.submit(job).result().cluster()
        ads = pool.query(f"ClusterId == {cluster}", ["Args"]).result()
    assert sorted(ad["Args"] for ad in ads) == arguments


def test_long_constraints(dropin, tag):
    """A chain that is deeper than a recent schedd evaluates gives the right jobs."""
    schedd = dropin.htcondor.Schedd()
    cluster = schedd.submit(dropin.job(tag), 3).cluster()
    chain = " || ".join(f"ClusterId == {cluster} && ProcId == {proc}" for proc in range(1, 900))
    assert len(schedd.query(chain, ["ProcId"])) == len(schedd.query(constraint=chain)) == 2
    assert schedd.act(dropin.htcondor.JobAction.Remove, chain)["TotalSuccess"] == 2


def test_ad_results_leave_out_the_routers_copies(dropin_v1, tag):
    """They are read back after a crash, when the copies have the same key."""
    with start_site("job-router") as site, Relay(site.condor) as relay:
        ad = {"Cmd": "/bin/true", "WantRoute": True, "Tag": tag, "ShouldTransferFiles": "YES"}
        ad, results = dropin_v1.classad.ClassAd({**ad, "WhenToTransferOutput": "ON_EXIT"}), []

        def wait_for_copies():
            wait_for(lambda: len(site.copies(tag)) == 2, interval=0.2)

        fault = relay.at(commit_reply, wait_for_copies, dropin_v1.kill_busy, cut)
        cluster = schedd_behind(relay, dropin_v1).submit(ad, 2, False, results)
    assert fault.fired
    assert [(ad["ClusterId"], ad["ProcId"]) for ad in results] == [(cluster, 0), (cluster, 1)]
