"""What the drop-in's type stubs must accept and reject. `make lint` checks this; nothing runs it.

Each mistake has a `type: ignore` for the error that it must cause, as in `operations.py`.
"""

from typing_extensions import assert_type

from condor_isolate import WorkerPool, classad, classad2, htcondor, htcondor2
from condor_isolate.htcondor2 import dags


def misspelt_names() -> None:
    """No module accepts a name that the bindings lack."""
    htcondor2.Shcedd()  # type: ignore[attr-defined]
    htcondor.Shcedd()  # type: ignore[attr-defined]
    classad2.ClasAd()  # type: ignore[attr-defined]
    classad.ClasAd()  # type: ignore[attr-defined]
    htcondor2.classad.ClasAd()  # type: ignore[attr-defined]


def misspelt_members(schedd: htcondor2.Schedd, old_schedd: htcondor.Schedd) -> None:
    """Methods, enum members and keywords are checked, also on what a call returns."""
    schedd.qeury()  # type: ignore[attr-defined]
    old_schedd.qeury()  # type: ignore[attr-defined]
    print(htcondor2.JobAction.Hodl)  # type: ignore[attr-defined]
    print(htcondor.JobAction.Hodl)  # type: ignore[attr-defined]
    schedd.history(contraint="true")  # type: ignore[call-arg]
    schedd.query()[0].lokup("Owner")  # type: ignore[attr-defined]
    htcondor2.Collector().locate(htcondor2.DaemonType.Schedd).lokup("Name")  # type: ignore[union-attr]


def mixed_generations(schedd: htcondor2.Schedd) -> None:
    """What only v1 has is rejected in v2."""
    schedd.transaction()  # type: ignore[attr-defined]
    schedd.submit(htcondor.Submit())  # type: ignore[arg-type]


def ordinary_v2() -> None:
    location = htcondor2.Collector(("cm1", "cm2")).locate(htcondor2.DaemonTypes.Schedd, "ap1")
    print(location["Name"], htcondor2.param.get("SPOOL"))
    schedd = htcondor2.Schedd(location)
    job = htcondor2.Submit({"executable": "/bin/true", "request_cpus": 2}, hold="true")
    result = schedd.submit(job, itemdata=iter([{"name": "a"}]), key="nightly")
    assert_type(result.cluster(), int)
    schedd.submit(job, itemdata=job.itemdata())

    options = htcondor2.QueryOpt.DefaultMyJobsOnly | htcondor2.QueryOpt.IncludeClusterAd
    for ad in schedd.query(classad2.ExprTree("true"), ["Owner"], opts=options):
        assert_type(ad, classad2.ClassAd)
        print(dict(ad), ad.formatJson())
    print(sum(schedd.query(callback=lambda ad: ad["RequestCpus"])))
    schedd.jobEpochHistory(match=1, ad_type="STARTER")
    schedd.edit(result.cluster(), "JobPrio", 5)
    schedd.act(htcondor2.JobAction.Remove, ["1.0"], reason="done")

    with htcondor2.JobEventLog("job.log") as log:
        for event in log.events(stop_after=0):
            print(event.type is htcondor2.JobEventType.JOB_HELD, event.get("HoldReason"))
    htcondor2.log(htcondor2.LogLevel.Always | htcondor2.LogLevel.PID, "text")
    assert_type(htcondor2.classad.parseOne("a = 1"), classad2.ClassAd)
    dags.DAG()


def ordinary_v1() -> int:
    schedd = htcondor.Schedd(htcondor.Schedd().location)
    job = htcondor.Submit(executable="/bin/true")
    job["request_cpus"] = 2
    assert_type(schedd.submit(job, key="nightly"), htcondor.SubmitResult)
    assert_type(schedd.submit(classad.ClassAd({"Cmd": "/bin/true"})), int)
    schedd.submitMany(classad.ClassAd(), [({"Args": "a"}, 1)], key="many")
    schedd.spool(list(job.jobs()))

    constraint = (classad.Attribute("Owner") == "me").and_(1 + classad.Attribute("ProcId") > 2)
    for query in htcondor.poll([schedd.xquery(constraint)]):
        print(query.tag(), [dict(ad) for ad in query.nextAdsNonBlocking()])
    print(int(schedd.edit(["1.0"], "JobPrio", "5")), "executable" in job.keys())
    assert_type(htcondor.JobAction.names["Hold"], htcondor.JobAction)
    print(htcondor.JobAction.Hold.name, dict(htcondor.param))

    with schedd.transaction() as transaction:
        return job.queue(transaction)


def results_in_a_pool(pool: WorkerPool, result: htcondor2.SubmitResult) -> None:
    """A pool takes the drop-in's results."""
    pool.wait(result)
    pool.act("Remove", [result])
