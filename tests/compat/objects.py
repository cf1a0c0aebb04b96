"""The objects that are pickled, and what a loaded copy of each must do.

`write_samples` calls the `make_` functions with a release. The tests call the `check_` functions in
a new process, in a directory that holds the sample event log.
"""

from importlib import import_module

import condor_isolate
from condor_isolate import errors

#: An absolute path that names no directory of the machine that wrote the samples.
LOG = "/proc/self/cwd/events.log"
JOB = {"executable": "/bin/true", "hold": "true", "+Size": "3"}
IN_ROOT = {**JOB, "initialdir": "/"}  # A result remembers its folder.
_VERSION = "$CondorVersion: 23.9.6 2024-08-08 BuildID: 1 $"
_TOKEN = "eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiJzYW1wbGUifQ.c2lnbmF0dXJl"  # signed by nobody


def _without_local_details(result):
    ad = result.clusterad()
    for name in [name for name in ad if name not in ("Size", "Cmd")]:
        del ad[name]
    return result


def _raised(function, *args):
    try:
        function(*args)
    except Exception as error:
        return error
    raise AssertionError(f"{function} raised nothing")


def make_pool_objects(pool):
    """What the futures API returns and raises."""
    event = next(pool.events(LOG, follow=False))
    return {
        "ad": condor_isolate.ClassAd('[a = 1; b = a + 1; c = {1, "caf\u00e9"}; d = [e = 2.5]]'),
        "expression": condor_isolate.ExprTree("a * 3"),
        "undefined": condor_isolate.Value.Undefined,
        "event": event,
        "event type": event.type,
        "job id": condor_isolate.JobId(12, 3),
        "result": _without_local_details(pool.submit(IN_ROOT, count=2).result()),
        "stalled": condor_isolate.StalledCluster(12, 3, 10, "paused"),
        "pool event": condor_isolate.PoolEvent("crash", "killed", 123, "submit #4", 1.5),
        "credentials": condor_isolate.Credentials(token=_TOKEN, settings={"A": "1"}),
        "credentials in files": condor_isolate.Credentials(token_file="/token", proxy="/proxy"),
        "error of the bindings": pool.submit({**JOB, "universe": "nonsense"}).exception(),
        "errors": [
            errors.OutcomeUnknown("text", key="a key"),
            errors.WorkerCrashed("text", cause="hang", signal=9, stderr="last words"),
            errors.WorkerStartError("text", stderr="last words"),
            errors.EventGap("text", cursor=event.cursor),
            errors.CallTimeout("text"),
            errors.CredentialsError("text"),
            errors.PoolClosed("text"),
            errors.PoolFull("text"),
        ],
    }


def check_pool_objects(loaded, pool, is_before_0_3):
    ad, event, result = loaded["ad"], loaded["event"], loaded["result"]
    assert type(ad) is condor_isolate.ClassAd
    assert (ad["a"], ad.eval("b"), ad["c"], ad["d"]["e"]) == (1, 2, [1, "caf\u00e9"], 2.5)
    assert loaded["expression"].eval(ad) == 3
    assert loaded["undefined"] is condor_isolate.Value.Undefined
    assert type(event) is condor_isolate.JobEvent and str(event).startswith("000 (001.000.000)")
    assert event.type is loaded["event type"] is condor_isolate.JobEventType.SUBMIT
    assert (event.cluster, event.proc, event["cluster"]) == (1, 0, 1)
    rest = pool.events(LOG, cursor=event.cursor, follow=False)
    assert [each.cluster for each in rest] == [2, 3]
    assert type(loaded["job id"]) is condor_isolate.JobId and str(loaded["job id"]) == "12.3"
    assert type(result) is condor_isolate.SubmitResult and result.clusterad()["Size"] == 3
    assert (result.cluster(), result.first_proc(), result.num_procs()) == (1, 0, 2)
    assert loaded["job id"].schedd is None
    if is_before_0_3:  # Results were bare ids.
        assert result.schedd is None
        assert len(pool.status([loaded["job id"], result]).result()) == 3
    else:
        assert result.schedd == "schedd@example.org"
    assert type(loaded["stalled"]) is condor_isolate.StalledCluster
    assert (loaded["stalled"].built, loaded["stalled"].reason) == (3, "paused")
    assert type(loaded["pool event"]) is condor_isolate.PoolEvent
    assert (loaded["pool event"].kind, loaded["pool event"].request) == ("crash", "submit #4")

    made = condor_isolate.Credentials(token=_TOKEN, settings={"A": "1"})
    pids = {
        pool.call("os:getpid", credentials=each).result() for each in (loaded["credentials"], made)
    }
    assert len(pids) == 1, "one identity is served by one worker"
    refusal = _raised(lambda: pool.query(credentials=loaded["credentials in files"]).result())
    assert type(refusal) is errors.CredentialsError and "/token" in str(refusal)

    error = loaded["error of the bindings"]
    assert type(error).__name__ == "HTCondorException" and "nonsense" in str(error)
    unknown, crashed, unstarted, gap, *_ = loaded["errors"]
    assert (unknown.key, crashed.cause, crashed.signal) == ("a key", "hang", 9)
    assert (unstarted.stderr, gap.cursor) == ("last words", event.cursor)
    for error in loaded["errors"]:
        assert type(error) is getattr(errors, type(error).__name__) and str(error) == "text"


def _modules(name):
    paths = (name, name.replace("htcondor", "classad"))
    return [import_module(f"condor_isolate.{path}") for path in paths]


def make_dropin_objects(name):
    """One of each kind of proxy that can be pickled. As in the bindings, a `Submit` cannot."""
    htcondor, classad = _modules(name)
    location = classad.ClassAd({"MyAddress": "<127.0.0.1:1>", "CondorVersion": _VERSION})
    log = htcondor.JobEventLog(LOG)
    event = next(log.events(0))
    with open("damaged.log", "w") as file, open(LOG) as sound:
        file.write("This is no event.\n" + sound.read())
    damaged = htcondor.JobEventLog("/proc/self/cwd/damaged.log")
    if name == "htcondor":
        own = {"location": htcondor.Schedd(location).location}
    else:
        result = htcondor.Schedd().submit(htcondor.Submit(IN_ROOT), 2)
        own = {"schedd": htcondor.Schedd(location), "result": _without_local_details(result)}
    return {
        **own,
        "ad": classad.ClassAd('[a = 1; b = a + 1; c = {1, "caf\u00e9"}; d = [e = 2.5]]'),
        "expression": classad.ExprTree("a * 3"),
        "enums": [classad.Value.Undefined, htcondor.JobAction.Hold, htcondor.AdTypes.Schedd],
        "classes": [htcondor.Schedd, htcondor.Submit, classad.ClassAd, classad.quote],
        "log": log,
        "event": event,
        "error of the bindings": _raised(
            htcondor.Schedd().submit, htcondor.Submit({**JOB, "universe": "nonsense"}), 1
        ),
        "error of the parser": _raised(classad.ExprTree, "1 +"),
        "error of ours": _raised(next, damaged.events(0)),
    }


def check_dropin_objects(loaded, name, schedd_address):
    htcondor, classad = _modules(name)
    ad, event = loaded["ad"], loaded["event"]
    assert type(ad) is classad.ClassAd
    assert (ad["a"], ad.eval("b"), ad["c"], ad["d"]["e"]) == (1, 2, [1, "caf\u00e9"], 2.5)
    assert type(loaded["expression"]) is classad.ExprTree and loaded["expression"].eval(ad) == 3
    enums = [classad.Value.Undefined, htcondor.JobAction.Hold, htcondor.AdTypes.Schedd]
    assert [(type(each), each) for each in loaded["enums"]] == [(type(e), e) for e in enums]
    assert loaded["classes"] == [htcondor.Schedd, htcondor.Submit, classad.ClassAd, classad.quote]
    assert type(event) is htcondor.JobEvent and event.type == htcondor.JobEventType.SUBMIT
    assert (event.cluster, event["Cluster"]) == (1, 1)
    assert [each.cluster for each in loaded["log"].events(0)] == [2, 3]

    error = loaded["error of the bindings"]
    assert isinstance(error, htcondor.HTCondorException) and "nonsense" in str(error)
    assert type(loaded["error of the parser"]) is type(_raised(classad.ExprTree, "1 +"))
    ours = loaded["error of ours"]
    assert isinstance(ours, errors.EventLogError) and isinstance(ours, htcondor.HTCondorException)
    assert "is not a job event log" in str(ours) and ours.cursor

    if name == "htcondor":
        assert loaded["location"].address == "<127.0.0.1:1>"
        return
    result, schedd = loaded["result"], loaded["schedd"]
    assert type(result) is htcondor.SubmitResult
    assert (result.first_proc(), result.num_procs(), result.clusterad()["Size"]) == (0, 2, 3)
    assert schedd._addr == "<127.0.0.1:1>"
    schedd._addr = schedd_address
    submit = htcondor.Submit(JOB)
    submit.setQArgs("01")  # 24.0 fails on a shorter one.
    cluster = schedd.submit(submit, 2).cluster()
    assert [job["Size"] for job in schedd.query(f"ClusterId == {cluster}", ["Size"])] == [3, 3]
