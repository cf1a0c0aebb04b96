"""An error is judged by where it arose, and a replay does only what the call would have done."""

from functools import reduce

import pytest

from condor_isolate import ExprTree, OutcomeUnknown, WorkerPool
from condor_isolate.testing import LocalCondor
from support import wait_for
from support.relay import Relay, commit_reply, cut
from support.settling import ids, ids_of, job
from support.sites import SITES


@pytest.fixture(scope="module")
def condor():
    with LocalCondor() as condor:
        yield condor


@pytest.fixture
def pool(condor, bindings):
    with WorkerPool(workers=1, bindings=bindings, env=condor.env) as pool:
        yield pool


def dying_after(method, folder, bindings, meanwhile=""):
    """An environment in which the first call of a `Schedd` method takes effect, and then dies."""
    (folder / "sitecustomize.py").write_text(f"""
import os, {bindings} as bindings
real = bindings.Schedd.{method}
def call(*args):
    result = real(*args)
    if not os.path.exists("{folder}/died"):
        open("{folder}/died", "w").close()
        {meanwhile}
        os.kill(os.getpid(), 9)
    return result
bindings.Schedd.{method} = call
""")
    return {"PYTHONPATH": str(folder)}


@pytest.mark.v1
def test_a_warning_is_no_refusal(private_condor, tag):
    """v1 commits twice. If the second fails after a warning, the jobs are still queued once."""
    condor = private_condor(config=SITES["transforms"].settings)
    with Relay(condor) as relay, WorkerPool(bindings="htcondor") as pool:
        fault = relay.at(
            lambda m: m.command == "submit" and any(map(commit_reply, relay.messages[:-1])), cut
        )
        futures = pool.submit_many([job(tag, arguments=n) for n in "ab"], schedd=relay.location)
        assert [future.result() for future in futures] == ids(condor, tag)
    assert fault.fired == 1


@pytest.mark.parametrize("words", ["how to connect", "Failed to commit", "CEDAR timed out DENIED"])
def test_an_error_that_quotes_the_user(pool, condor, tag, words):
    """The bad job fails alone, with no retry and no lookup."""
    jobs = [job(tag, initialdir=f"/{words}"), job(tag, arguments="a"), job(tag, arguments="b")]
    bad, *good = pool.submit_many(jobs)
    assert words in str(bad.exception())
    assert [future.result() for future in good] == ids(condor, tag)
    assert [pool.stats()[name] for name in ("retries", "settled")] == [0, 0]


def test_a_replayed_edit_that_matches_nothing(condor, bindings, tag, tmp_path):
    """An edit that made its own constraint false has succeeded. One that never matched has not."""
    env = {**condor.env, **dying_after("edit", tmp_path, bindings)}
    with WorkerPool(bindings=bindings, env=env) as pool:
        pool.submit(job(tag, **{"+Stage": 1})).result()
        matching = f'Tag == "{tag}" && Stage == 1'
        assert pool.edit(matching, "Stage", 2).result() == 0
        assert "Unable to edit" in str(pool.edit(matching, "Stage", 3).exception())
        assert pool.stats()["crashes"] == 1
    assert condor.jobs(f'Tag == "{tag}"', ["Stage"])[0]["Stage"] == 2


def test_a_release_is_replayed(condor, bindings, tag, tmp_path):
    """No job has been held again, so a second release does no harm."""
    env = {**condor.env, **dying_after("act", tmp_path, bindings)}
    with WorkerPool(bindings=bindings, env=env) as pool:
        result = pool.submit(job(tag, hold=True, requirements="false")).result()
        pool.act("Release", result).result()
        assert [pool.stats()[name] for name in ("crashes", "replays")] == [1, 1]
    assert [ad["JobStatus"] for ad in condor.jobs(f'Tag == "{tag}"', ["JobStatus"])] == [1]


def test_a_release_does_not_free_a_job_twice(condor, bindings, tag, tmp_path):
    """The job was held again before the replay, so the outcome is unknown."""
    hold = "real(args[0], bindings.JobAction.Hold, args[2])"
    env = {**condor.env, **dying_after("act", tmp_path, bindings, hold)}
    with WorkerPool(bindings=bindings, env=env) as pool:
        result = pool.submit(job(tag, hold=True, requirements="false")).result()
        with pytest.raises(OutcomeUnknown, match="not repeated"):
            pool.act("Release", result).result()
        assert [pool.stats()[name] for name in ("crashes", "replays")] == [1, 0]
    assert [ad["JobStatus"] for ad in condor.jobs(f'Tag == "{tag}"', ["JobStatus"])] == [5]


@pytest.mark.once
def test_a_release_waits_for_its_schedd(pool, condor, tag):
    """While it surely has not been sent, it is retried."""
    result = pool.submit(job(tag, hold=True)).result()
    with Relay(condor) as relay:
        fault = relay.at(lambda message: True, cut, times=6)
        assert pool.act("Release", result, schedd=relay.location).result()["TotalSuccess"] == 1
    assert fault.fired == 6


def test_long_constraints(pool, condor, tag):
    """Chains that are deeper than a schedd evaluates give the right jobs, however they nest."""
    result = pool.submit(job(tag, hold=True), count=1000).result()
    terms = [f"ClusterId == {result.cluster()} && ProcId == {proc}" for proc in range(900)]
    mine = f'Tag == "{tag}"'
    constraints = [
        " || ".join(terms),
        reduce("({}) || ({})".format, terms),
        " && ".join([mine, *(f"ProcId != {proc}" for proc in range(900, 1800))]),
        f'ifThenElse({" || ".join(terms)}, "a || (" != "", false) // or || not\n',
        f'Tag =!= "{tag}" ? false : ' + " || ".join(terms),
    ]
    for constraint in constraints:
        assert sorted(ad["ProcId"] for ad in pool.query(constraint, ["ProcId"]).result()) == [
            *range(900)
        ]
    assert pool.edit(ExprTree(constraints[0]), "Seen", 1).result() == 900
    clusters = [*range(10**6, 10**6 + 900), result.cluster()]
    assert pool.act("Remove", clusters).result()["TotalSuccess"] == 1000
    wait_for(lambda: not pool.query(mine, ["ProcId"], limit=1).result())
    assert len(pool.history(constraints[0], ["ProcId"]).result()) == 900
    alternating = reduce(
        lambda inner, n: f"({inner}) {'||' if n % 2 else '&&'} true", range(450), "true"
    )
    with pytest.raises(ValueError, match="levels deep"):
        pool.query(alternating).result()


@pytest.mark.once
def test_spooling_while_jobs_are_prepared(private_condor, tag):
    """The files are sent once the site's tasks have run."""
    task = {"JOB_PREPARING_TASK_NAMES": "Check", "JOB_PREPARING_TASK_Check_EXECUTABLE": "/bin/true"}
    condor = private_condor(release="newest", config={**task, "JOB_PREPARING_INTERVAL": 1})
    data = condor.work_dir / tag
    data.write_text("data")
    with WorkerPool() as pool:
        result = pool.submit(job(tag, transfer_input_files=data), spool=True).result()
    (copy,) = (condor.config_file.parent / "spool").glob(f"{result.cluster()}/*/*0/{tag}")
    assert copy.read_text() == "data"
    assert ids_of(result) == ids(condor, tag)


@pytest.mark.once
def test_a_site_that_drops_the_key(private_condor, tag, caplog):
    """The caller is warned that its key will not find the jobs."""
    rule = {"JOB_TRANSFORM_NAMES": "Drop", "JOB_TRANSFORM_Drop": "SET CondorIsolateKey undefined"}
    private_condor(config=rule)
    with WorkerPool() as pool:
        pool.submit(job(tag), key=tag).result()
    assert "may not find its jobs there and submit them again" in caplog.text
