"""Submits in doubt, on a real schedd. A relay puts each fault at its exact place."""

import contextlib
import threading

import pytest

from condor_isolate import CallTimeout, OutcomeUnknown, WorkerCrashed, WorkerPool
from condor_isolate._keys.worker.formats import key_for
from condor_isolate.testing import LocalCondor
from support import run_program, stopped, wait_for
from support.relay import Relay, commit, commit_reply, cut, start_of
from support.settling import (
    add_history,
    await_end,
    finish,
    ids,
    ids_of,
    job,
    kill,
    kill_busy,
)

REFUSING = {"SUBMIT_REQUIREMENT_NAMES": "Mine", "SUBMIT_REQUIREMENT_Mine": "Unwanted =!= true"}


@pytest.fixture(scope="module")
def usual():
    with LocalCondor(config=REFUSING) as condor:
        add_history(condor, 1)
        yield condor


@pytest.fixture(scope="module")
def forgetful():
    with LocalCondor(config={"HISTORY": ""}) as condor:
        yield condor


class Rig:
    """A pool that reaches a schedd through a relay."""

    def __init__(self, condor, relay, pool):
        self.condor, self.relay, self.pool = condor, relay, pool
        self.faults = []

    def at(self, *fault, **more):
        self.faults.append(self.relay.at(*fault, **more))

    def kill(self):
        kill_busy(self.pool)

    def submit(self, description, **options):
        return self.pool.submit(description, schedd=self.relay.location, **options).result()

    def unknown(self, description, match=None, **options):
        with pytest.raises(OutcomeUnknown, match=match) as caught:
            self.submit(description, **options)
        return caught.value.key

    def counts(self, *names):
        return [self.pool.stats()[name] for name in names]


@pytest.fixture
def rig_for(bindings, worker_python):
    """Makes rigs, and in the end checks that each of their faults fired."""
    rigs = []
    with contextlib.ExitStack() as stack:

        def make(condor, **options):
            options = {"workers": 1, "env": condor.env, "timeout": 120, **options}
            relay = stack.enter_context(Relay(condor))
            pool = WorkerPool(bindings=bindings, python=worker_python, **options)
            rigs.append(Rig(condor, relay, stack.enter_context(pool)))
            return rigs[-1]

        yield make
    for rig in rigs:
        assert [fault.fired for fault in rig.faults] == [fault.times for fault in rig.faults]


@pytest.fixture
def rig(rig_for, usual):
    return rig_for(usual)


# Workers that die


@pytest.mark.once
def test_killed_before_the_commit(rig, tag):
    """A submit that is proved absent is replayed, once."""
    rig.at(commit, rig.kill, cut)
    assert ids_of(rig.submit(job(tag), count=3)) == ids(rig.condor, tag)
    assert rig.counts("crashes", "settled", "replays") == [1, 1, 1]


def test_killed_after_the_commit(rig, tag):
    """The cluster is found in the queue, with its size and its ad, and is not submitted again."""
    rig.at(commit_reply, rig.kill)
    result = rig.submit(job(tag), count=2, itemdata=["a", "b"])
    assert ids_of(result) == ids(rig.condor, tag)
    assert (result.num_procs(), result.clusterad()["Tag"]) == (4, tag)
    assert rig.counts("crashes", "settled", "replays") == [1, 1, 0]


@pytest.mark.once
def test_commit_that_outlives_its_worker(rig, tag):
    """A commit still on its way when the lookup starts is seen by that lookup."""
    asked = threading.Event()
    rig.at(commit, lambda: rig.at(start_of("query"), asked.set), rig.kill, asked.wait)
    assert ids_of(rig.submit(job(tag))) == ids(rig.condor, tag)
    assert rig.counts("settled", "replays") == [1, 0]


@pytest.mark.parametrize("committed", [False, True])
@pytest.mark.once
def test_killed_during_the_lookup(rig_for, usual, tag, committed):
    """The lookup is repeated however low `max_replays` is."""
    rig = rig_for(usual, max_replays=1, retry_for=0)

    def harass():
        rig.at(start_of("query"), rig.kill, times=2)
        rig.at(start_of("history"), rig.kill, times=0 if committed else 2)

    rig.at(commit_reply if committed else commit, harass, rig.kill, cut)
    assert ids_of(rig.submit(job(tag))) == ids(usual, tag)
    assert rig.counts("crashes", "replays") == ([3, 0] if committed else [5, 1])


@pytest.mark.once
def test_replays_run_out(rig_for, usual, tag):
    """`WorkerCrashed` comes only after the last attempt, too, is proved absent."""
    rig = rig_for(usual, max_replays=1)
    rig.at(commit, rig.kill, cut, times=2)
    with pytest.raises(WorkerCrashed):
        rig.submit(job(tag))
    assert (ids(usual, tag), rig.counts("settled")) == ([], [2])


def test_job_already_finished(rig_for, condor, tag):
    """A job that ran and left the queue before the lookup is found in the history."""
    rig = rig_for(condor)
    rig.at(commit_reply, lambda: rig.at(start_of("query"), lambda: await_end(condor, tag)), cut)
    result = rig.submit(job(tag, universe="scheduler", initialdir=condor.work_dir), count=2)
    assert ids_of(result) == ids(condor, tag)
    assert (result.clusterad()["JobStatus"], rig.counts("replays")) == (4, [0])


def test_late_materialisation(rig, tag):
    """A cluster is found with its whole size, even if the schedd has built none of its jobs."""
    for n in range(2):
        rig.at(commit_reply, rig.kill)
        description = job(f"{tag}{n}", max_idle=10 if n else 2, **{"MY.Size": "$(Item)"})
        result = rig.submit(description, count=2, itemdata=["1", ")" if n else "2", "3"])
        query = "-factory", "-constraint", f'Tag == "{tag}{n}"', "-af", "ClusterId"
        assert rig.condor.run("condor_q", "-allusers", *query).split() == [str(result.cluster())]
        assert result.num_procs() == 6
    assert (ids(rig.condor, f"{tag}1"), rig.counts("settled", "replays")) == ([], [2, 0])


# Errors


def test_refusal_is_final(rig, tag):
    """The schedd's own refusal at the commit is raised, with no lookup and no second attempt."""
    with pytest.raises(Exception) as caught:
        rig.submit(job(tag, **{"MY.Unwanted": "true"}))
    assert type(caught.value).__module__.startswith(("htcondor", "builtins"))
    assert "Submit requirement Mine not met" in f"{caught.value} {caught.value.__cause__}"
    assert len(list(filter(start_of("submit"), rig.relay.messages))) == 1
    assert (ids(rig.condor, tag), rig.counts("settled", "replays", "retries")) == ([], [0, 0, 0])


def test_error_before_the_commit_leaves_no_jobs(rig, tag):
    """The bindings do not commit the good jobs that came before a bad one."""
    for command, bad in (("request_memory", "1 +"), ("arguments", 'a"b'), ("MY.Size", ")")):
        with pytest.raises(Exception) as caught:
            rig.submit(job(tag, **{command: "$(Item)"}), itemdata=["1", "2", bad])
        assert not type(caught.value).__module__.startswith("condor_isolate")
    assert len(list(filter(start_of("submit"), rig.relay.messages))) >= 3
    assert (ids(rig.condor, tag), rig.counts("replays")) == ([], [0])


def steps_of(rig, tag):
    """Each message of a submit, but only a sample of those that just set an attribute."""
    rig.submit(job(tag), count=2)
    wait_for(lambda: any(map(commit_reply, rig.relay.messages)))
    sent = [message for message in rig.relay.messages if message.command == "submit"]
    end = next(message.number for message in sent if commit(message))
    sample = {*range(7), 40, end - 4, end - 3, end - 1}
    steps = [commit, commit_reply]
    for step in sent:
        if not step.commit and (not step.request or step.number in sample):
            steps.append(lambda message, step=step: message[:3] == step[:3])
    return steps


def test_connection_cut_at_each_step(rig, tag):
    """Wherever the connection breaks, the jobs are queued once."""
    results = []
    for step in steps_of(rig, f"{tag}-"):
        rig.at(step, cut)
        rig.relay.disguise()
        results += ids_of(rig.submit(job(tag), count=2))
    assert len(results) > 40
    assert ids(rig.condor, tag) == results
    assert 0 < rig.counts("replays")[0] < rig.counts("settled")[0]


@pytest.mark.once
def test_connection_stalled_at_each_step(rig, tag):
    """Wherever a message is held until its worker is given up, the jobs are queued once."""
    results = []
    for step in steps_of(rig, f"{tag}-"):
        rig.at(step, rig.kill)
        rig.relay.disguise()
        results += ids_of(rig.submit(job(tag), count=2))
    assert len(results) > 20
    assert ids(rig.condor, tag) == results
    assert 0 < rig.counts("replays")[0] < rig.counts("settled")[0]


# Histories that prove less


def test_history_off(rig_for, forgetful, tag):
    """Without a history a queued job is still found, and any other doubt stays a doubt."""
    rig = rig_for(forgetful)
    rig.at(commit_reply, rig.kill)
    assert ids_of(rig.submit(job(tag))) == ids(forgetful, tag)

    gone = f"{tag}-gone"
    rig.at(commit_reply, lambda: rig.at(start_of("query"), lambda: finish(forgetful, gone)), cut)
    key = rig.unknown(job(gone), "HISTORY undefined")
    assert rig.unknown(job(gone), key=key) == key
    assert (ids(forgetful, gone), rig.counts("replays")) == ([], [0])


def bury(rig, tag, records):
    """Lose the reply to the next commit, and put its job under newer records before the lookup."""
    steps = lambda: finish(rig.condor, tag), lambda: add_history(rig.condor, records)
    rig.at(commit_reply, lambda: rig.at(start_of("query"), *steps), cut)


@pytest.mark.once
def test_history_cut_short(rig_for, private_condor, tag):
    """A scan that stops before the job gives `OutcomeUnknown`, from an empty history or not."""
    condor = private_condor(config={"HISTORY_HELPER_MAX_HISTORY": 5})
    for name in (f"{tag}-empty", f"{tag}-anchored"):
        rig = rig_for(condor)
        bury(rig, name, 8)
        key = rig.unknown(job(name), "no longer reaches")
        rig.unknown(job(name), "no longer reaches", key=key)
        assert len(ids(condor, name)) == 1


def test_empty_history(rig_for, private_condor, tag):
    """A history that was empty proves absence while it still is, and while it is small."""
    rig = rig_for(private_condor())
    rig.at(commit, cut)
    assert ids_of(rig.submit(job(tag))) == ids(rig.condor, tag)
    rig.at(commit, lambda: rig.at(start_of("query"), lambda: finish(rig.condor, tag)), cut)
    assert ids_of(rig.submit(job(f"{tag}2"))) == ids(rig.condor, f"{tag}2")
    assert rig.counts("settled", "replays") == [2, 2]


@pytest.mark.once
def test_rotation(rig_for, private_condor, tag):
    """A job is found in a rotated file; once that is deleted, it is not taken for absent."""
    condor = private_condor(config={"MAX_HISTORY_LOG": 20_000, "MAX_HISTORY_ROTATIONS": 1})
    spool = condor.config_file.parent / "spool"

    def holders(name):
        return [file.name for file in spool.glob("history*") if name in file.read_text()]

    def fill_until(condition):
        while not condition():
            add_history(condor, 4)

    def after_commit(rig, name, condition):
        steps = lambda: finish(condor, name), lambda: fill_until(condition)
        rig.at(commit_reply, lambda: rig.at(start_of("query"), *steps), cut)

    for name in (f"{tag}-empty", f"{tag}-anchored"):
        rig = rig_for(condor)
        after_commit(rig, name, lambda name=name: not holders(name))
        rig.unknown(job(name), "no longer reaches")
        assert ids(condor, name) == []
    after_commit(rig, f"{tag}-kept", lambda: holders(f"{tag}-kept") != ["history"])
    assert ids_of(rig.submit(job(f"{tag}-kept"))) == ids(condor, f"{tag}-kept")
    assert rig.counts("replays") == [0]


# Keys


RETRY = """
    import sys
    from condor_isolate import WorkerPool
    from support.settling import job
    with WorkerPool(workers=1, bindings=sys.argv[1]) as pool:
        for tag, key in zip(sys.argv[2::2], sys.argv[3::2]):
            print(pool.submit(job(tag), key=key).result().cluster())
"""


@pytest.mark.once
def test_token_in_another_process(rig_for, usual, tag):
    """`OutcomeUnknown.key` finishes a submit elsewhere, whether it was lost, queued or done."""
    rig = rig_for(usual, settle_for=0)
    arguments = []
    for name, step in (("lost", commit), ("queued", commit_reply), ("done", commit_reply)):
        rig.at(step, cut)
        arguments += tag + name, rig.unknown(job(tag + name))
    finish(usual, tag + "done")
    assert [len(ids(usual, name)) for name in arguments[::2]] == [0, 1, 1]
    bindings = rig.pool._client.options.bindings
    clusters = run_program(RETRY, bindings, *arguments * 2, env=usual.env).stdout.split()
    assert [ids(usual, name) for name in arguments[::2]] * 2 == [[(int(c), 0)] for c in clusters]


@pytest.mark.once
def test_token_stays_in_doubt_until_proved(rig_for, usual, tag):
    """A retry that runs out of time, or asks the wrong schedd, does not claim to have failed."""
    rig = rig_for(usual, settle_for=0)
    rig.at(commit_reply, cut)
    key = rig.unknown(job(tag))
    patient = rig_for(usual)
    assert patient.unknown(job(tag), key=key, timeout=0) == key
    with pytest.raises(OutcomeUnknown, match="belongs to schedd"):
        elsewhere = {**patient.relay.location, "Name": "another"}
        patient.pool.submit(job(tag), key=key, schedd=elsewhere).result()
    with pytest.raises(ValueError, match="different jobs"):
        patient.submit(job(tag), key=key, count=2)
    assert ids_of(patient.submit(job(tag), key=key)) == ids(usual, tag)


@pytest.mark.once
def test_a_retry_sees_a_rival_from_before_its_anchor(rig_for, usual, tag):
    """A worker can die before it learns that another caller has used the key since it looked."""
    rig = rig_for(usual)
    theirs = ids_of(rig.submit(job(tag), key=tag))
    finish(usual, tag)
    add_history(usual, 1)
    anchor = usual.run("condor_history", "-limit", "1", "-af", "GlobalJobId").strip()
    token = key_for(tag)._replace(schedd=usual.schedd_name, anchor=anchor).token()
    assert ids_of(rig.submit(job(tag), key=token)) == theirs == ids(usual, tag)


@pytest.mark.once
def test_key_of_a_submit_still_running(rig_for, usual, tag):
    """The key that Ctrl-C hands out waits for the submit that goes on in the background."""
    rig, go = rig_for(usual, workers=2), threading.Event()
    rig.at(start_of("submit"), go.wait)
    first = rig.pool.submit(job(tag), schedd=rig.relay.location)
    second = rig.pool.submit(job(tag), key=first._key())
    rig.pool.submit(job(f"{tag}-later")).result()
    go.set()
    assert ids_of(first.result()) == ids_of(second.result()) == ids(usual, tag)


def test_callers_key(rig, tag, monkeypatch):
    """The same key and jobs give the same ids, queued or finished; other jobs are refused."""
    key = f'{tag} "\\\n\N{SNOWMAN}'
    first = ids_of(rig.submit(job(tag), count=2, key=key))
    monkeypatch.chdir(rig.condor.work_dir)
    for _ in ("queued", "finished"):
        assert ids_of(rig.submit(job(tag), count=2, key=key)) == first == ids(rig.condor, tag)
        for other in ({"count": 3}, {"count": 2, "itemdata": ["a"]}):
            with pytest.raises(ValueError, match="different jobs"):
                rig.submit(job(tag), key=key, **other)
        with contextlib.suppress(RuntimeError):
            finish(rig.condor, tag)
    assert rig.submit(job(tag), count=2, key=key.upper()).cluster() != first[0][0]


@pytest.mark.once
def test_concurrent_submits_with_one_key(rig_for, usual, tag):
    """Submits that share a key share one cluster, even if the first loses its reply."""
    rig = rig_for(usual, workers=3)
    rig.at(commit_reply, cut)
    futures = [rig.pool.submit(job(tag), key=tag, schedd=rig.relay.location) for _ in range(6)]
    assert [ids_of(future.result()) for future in futures] == [ids(usual, tag)] * 6


@pytest.mark.once
def test_callers_key_with_history_off(rig_for, forgetful, tag):
    """New keys and repeats need no history."""
    rig = rig_for(forgetful)
    clusters = [rig.submit(job(tag), key=tag + end).cluster() for end in "aab"]
    assert [(cluster, 0) for cluster in clusters[1:]] == ids(forgetful, tag)
    assert clusters[0] == clusters[1]


@pytest.mark.once
def test_history_out_of_order(rig, tag):
    """It fails a submit whose key it might hold, and no other."""
    elsewhere = {"ISOLATE_STATE_HOME": str(rig.condor.work_dir / tag)}
    with WorkerPool(workers=1, env=rig.condor.env, config=elsewhere) as other_machine:
        first = ids_of(other_machine.submit(job(tag), key=tag).result())
    finish(rig.condor, tag)
    rig.relay.disguise()
    fault = rig.relay.at(start_of("history"), cut, times=100)
    rig.submit(job(f"{tag}-unkeyed"))
    assert fault.fired
    with pytest.raises(Exception, match=r"(?i)history|connect|session") as caught:
        rig.submit(job(tag), key=tag)
    assert not isinstance(caught.value, OutcomeUnknown)
    assert ids(rig.condor, tag) == first


# Schedds that fail


@pytest.mark.once
def test_stopped_schedd(rig, tag):
    """A stall in mid-submit ends in a key if time runs out, and is settled if it does not."""
    rig.submit(job(f"{tag}-"))
    with contextlib.ExitStack() as stall:
        rig.at(commit, lambda: stall.enter_context(stopped(rig.condor.pid())))
        future = rig.pool.submit(job(tag), schedd=rig.relay.location, hang_timeout=2)
        wait_for(lambda: rig.faults[0].fired and rig.counts("hangs")[0])
        with pytest.raises(CallTimeout):
            rig.submit(job(f"{tag}-unsent"), key=tag, timeout=0.2)
    assert ids_of(future.result()) == ids(rig.condor, tag)

    with contextlib.ExitStack() as stall:
        rig.at(commit, lambda: stall.enter_context(stopped(rig.condor.pid())))
        key = rig.unknown(job(f"{tag}-late"), "no answer in time", timeout=3)
    assert ids_of(rig.submit(job(f"{tag}-late"), key=key)) == ids(rig.condor, f"{tag}-late")
    assert ids(rig.condor, f"{tag}-unsent") == []


@pytest.mark.once
def test_killed_schedd(rig_for, private_condor, tag):
    """A schedd that dies just before or after the commit is asked again when it is back."""
    condor = private_condor()
    rig = rig_for(condor, retry_for=0)
    for name, step in ((f"{tag}-before", commit), (f"{tag}-after", commit_reply)):
        rig.at(step, lambda: kill(condor.pid()), cut)
        assert ids_of(rig.submit(job(name))) == ids(condor, name)
    assert rig.counts("settled", "replays") == [2, 1]


def test_schedd_that_moved(rig_for, private_condor, tag):
    """Workers that know the old address, or are given it, find the new one without `retry_for`."""
    condor = private_condor()
    pool = rig_for(condor, workers=3, retry_for=0).pool
    old = pool.locate().result()
    before = [pool.submit(job(tag)) for _ in range(9)]
    results = [future.result() for future in before]
    kill(condor.pid())
    condor.wait_ready()
    after = [pool.submit(job(tag), schedd=where) for where in (None, old) * 6]
    results += [future.result() for future in after]
    assert sorted(ids_of(result)[0] for result in results) == ids(condor, tag)


@pytest.mark.once
def test_local_schedd_under_a_new_name(rig_for, private_condor, tag, monkeypatch):
    """The name holds for one request, and not for the life of the pool."""
    monkeypatch.setattr("condor_isolate._daemons.schedd_caller._NAME_LIFE", 0)
    condor = private_condor()
    pool = rig_for(condor, retry_for=0).pool
    results = ids_of(pool.submit(job(tag)).result())
    with condor.config_file.open("a") as file:
        file.write("SCHEDD_NAME = renamed@localhost\n")
    kill(condor.pid())
    wait_for(lambda: "renamed" in condor.run("condor_status", "-schedd"), interval=0.2)
    for pid in pool.worker_pids():
        kill(pid)  # They have read the old configuration.
    results += ids_of(pool.submit(job(tag)).result())
    assert results == ids(condor, tag)


# Spooling


@pytest.mark.parametrize("fault", ["after the commit", "in mid-transfer", "after the transfer"])
def test_spool(rig, tag, fault):
    """The files arrive whole. Jobs that the schedd removes for a broken transfer are replaced."""
    data = rig.condor.work_dir / tag
    data.write_bytes(bytes(range(256)) * 4000)
    if fault == "after the commit":
        rig.at(commit_reply, rig.kill)
    else:
        share = 0.5 if fault == "in mid-transfer" else 2
        rig.at(lambda _: spooled(rig.relay, share * 1_024_000, share == 2), rig.kill, cut)
    description = job(tag, transfer_input_files=data, transfer_executable="false")
    result = rig.submit(description, count=2, spool=True, key=tag)
    idle = f'Tag == "{tag}" && JobStatus == 1'
    wait_for(lambda: len(rig.condor.jobs(idle, ["Tag"])) == 2, interval=0.25)
    copies = (rig.condor.config_file.parent / "spool").glob(f"{result.cluster()}/*/*0/{tag}")
    assert [copy.read_bytes() == data.read_bytes() for copy in copies] == [True, True]
    everything = rig.condor.jobs(f'Tag == "{tag}"', ["JobStatus"], history=True)
    removed = [3, 3] if fault == "in mid-transfer" else []
    assert [ad["JobStatus"] for ad in everything] == [*removed, 1, 1]
    assert ids_of(rig.submit(description, count=2, spool=True, key=tag)) == ids_of(result)
    assert rig.counts("crashes") == [1]


@pytest.mark.once
def test_spool_of_a_campaign(rig, tag):
    """A group that the schedd removes for a broken transfer is replaced, and only once."""
    data = rig.condor.work_dir / tag
    data.write_bytes(bytes(1_000_000))
    rig.at(lambda _: spooled(rig.relay, 500_000, False), rig.kill, cut)
    jobs = [job(tag, transfer_input_files=data, arguments=n) for n in range(3)]
    futures = rig.pool.submit_many(jobs, spool=True, schedd=rig.relay.location)
    results = [future.result() for future in futures]
    idle = f'Tag == "{tag}" && JobStatus == 1'
    wait_for(lambda: len(rig.condor.jobs(idle, ["Tag"])) == 3, interval=0.25)
    ads = rig.condor.jobs(f'Tag == "{tag}"', ["JobStatus", "ClusterId", "ProcId"], history=True)
    assert [ad["JobStatus"] for ad in ads] == [3, 3, 3, 1, 1, 1]
    assert [(ad["ClusterId"], ad["ProcId"]) for ad in ads[3:]] == results


@pytest.mark.once
def test_spool_with_the_schedd_killed(rig_for, private_condor, tag):
    """A transfer that died with its schedd gets no verdict, so it is made again."""
    rig = rig_for(private_condor())
    data = rig.condor.work_dir / tag
    data.write_bytes(bytes(1_000_000))
    rig.at(lambda _: spooled(rig.relay, 500_000, False), lambda: kill(rig.condor.pid()), cut)
    result = rig.submit(job(tag, transfer_input_files=data), spool=True)
    assert ids_of(result) == ids(rig.condor, tag)
    assert rig.condor.jobs(attrs=["JobStatus"])[0]["JobStatus"] == 1


def test_spool_of_a_missing_file(rig, tag):
    """The bindings' error is raised with no replay, once the schedd has removed the jobs."""
    with pytest.raises(Exception, match="no-such-file") as caught:
        rig.submit(job(tag, transfer_input_files="no-such-file"), spool=True)
    assert not isinstance(caught.value, OutcomeUnknown)
    assert rig.condor.jobs(f'Tag == "{tag}" && JobStatus != 3') == []
    assert rig.counts("replays") == [0]


def spooled(relay, size, answered):
    pieces = [message for message in relay.messages if message.command == "spool"]
    return sum(piece.size for piece in pieces) > size and answered != pieces[-1].request
