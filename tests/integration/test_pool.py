"""The futures API, against a real schedd."""

import asyncio
import concurrent.futures
import datetime
import math
import os
import pickle
import sys
from pathlib import Path

import pytest

from condor_isolate import (
    CallTimeout,
    ClassAd,
    ExprTree,
    PoolClosed,
    PoolFull,
    Value,
    WorkerPool,
)
from support import assert_no_bindings, stopped, targets, wait_for
from support.crashes import target

HELD = {"executable": "/bin/echo", "hold": "true"}


@pytest.fixture(scope="module")
def pool(bindings, condor, worker_python):
    with WorkerPool(bindings=bindings, python=worker_python, retry_for=0.2) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _no_bindings():
    yield
    assert_no_bindings()


def test_a_jobs_life(pool, condor, tag):
    """It is submitted held, edited, released, run, and found in the history."""
    output = condor.work_dir / tag
    job = {**HELD, "arguments": "hi", "output": output, "initialdir": condor.work_dir}
    result = pool.submit({**job, "should_transfer_files": "NO"}).result()
    assert (result.first_proc(), result.num_procs()) == (0, 1)
    assert result.clusterad()["cmd"] == "/bin/echo"
    assert pickle.loads(pickle.dumps(result)).clusterad() == result.clusterad()
    mine = f"ClusterId == {result.cluster()}"
    assert pool.edit(result, "Args", '"hello"').result() == 1
    [ad] = pool.query(mine, ["JobStatus", "Args"]).result()
    assert (ad["jobstatus"], ad["ARGS"]) == (5, "hello") and "Cmd" not in ad
    assert pool.act("Release", [f"{result.cluster()}.0"]).result()["TotalSuccess"] == 1
    assert pool.reschedule().result() is None
    [ad] = wait_for(lambda: pool.history(mine, ["ExitCode"], match=1).result(), 120, interval=0.3)
    assert ad["ExitCode"] == 0 and output.read_text() == "hello\n"


def test_history_stops_at_any_form_of_since(pool, condor, tag):
    """By itself v2 refuses an expression as text in 24.0, and misreads a cluster as text."""
    clusters = []
    for _ in range(2):
        clusters.append(pool.submit({**HELD, "+Tag": f'"{tag}"'}).result().cluster())
        pool.act("Remove", clusters[-1]).result()
        wait_for(lambda: pool.history(clusters[-1], ["ProcId"], match=1).result())
    old, new = clusters
    expression = f"ClusterId == {old}"
    for since in (old, str(old), f"{old}.0", expression, ExprTree(expression)):
        for jobs in (f'Tag == "{tag}"', clusters):
            ads = pool.history(jobs, ["ClusterId"], since=since).result()
            assert [ad["ClusterId"] for ad in ads] == [new], since


def test_spool_and_retrieve(pool, condor, tag, monkeypatch):
    """Input goes with the submit, relative to the caller's folder, and output comes back."""
    folder = condor.work_dir / tag
    folder.mkdir()
    monkeypatch.chdir(folder)
    Path("in").write_text("spooled")
    job = {
        "executable": "/bin/cat",
        "arguments": "in",
        "transfer_input_files": "in",
        "output": "out",
    }
    result = pool.submit({**job, "transfer_executable": "false"}, spool=True).result()
    Path("in").unlink()
    done = f"ClusterId == {result.cluster()} && JobStatus == 4"
    wait_for(lambda: pool.query(done, ["JobStatus"]).result(), 120, interval=0.3)
    assert pool.spool(result).result() is None  # Nothing is waiting any more.
    pool.retrieve(result).result()
    assert Path("out").read_text() == "spooled"


def test_schedds_by_name_and_by_location(pool, condor):
    """The collector knows the schedd, and either way of naming it reaches it."""
    location = pool.locate("Schedd", condor.schedd_name).result()
    [ad] = pool.collector_query("schedd", projection=["Name"]).result()
    assert location["Name"] == ad["Name"] == pool.locate().result()["Name"] == condor.schedd_name
    like_v1 = type("Ad", (), {"keys": location.keys, "__getitem__": location.__getitem__})()
    assert pool.query("false", schedd=like_v1).result() == []
    cluster = pool.submit(HELD, schedd=location).result().cluster()
    assert pool.act("remove", cluster, schedd=condor.schedd_name).result()["TotalSuccess"] == 1
    assert "'nowhere'" in str(pool.query(schedd="nowhere").exception())


def test_ads_keep_their_types(pool):
    """Reals are exact, and expressions, look-alikes, nested ads and Undefined stay themselves."""
    text = r"""[ I = -3; B = true; U = undefined; E = error; R = 0.30000000000000004; Tiny = 1e-300;
        S = "/Expr(I)/"; Q = "a\"\\\n\/ü"; X = I + 1; L = { 1, 0.1, "s", I, { undefined } };
        N = [ a = 2.5000000000000004; b = [ c = I ] ] ]"""
    ad = pool.call(target(targets.parse), (text,)).result()
    assert isinstance(ad, ClassAd) and len(ad) == 11
    assert ad.eval("i") == -3 and ad["b"] is True
    assert ad["U"] is Value.Undefined and ad["E"] is Value.Error
    assert (ad["R"], ad["Tiny"], ad["n"]["A"]) == (0.1 + 0.2, 1e-300, 2.5000000000000004)
    assert (ad["S"], ad["Q"]) == ("/Expr(I)/", 'a"\\\n/ü')
    assert isinstance(ad["X"], ExprTree) and str(ad["X"]) == "I + 1" and ad.eval("x") == -2
    assert ad["L"][:3] == [1, 0.1, "s"] and str(ad["L"][3]) == str(ad["N"]["b"]["c"]) == "I"
    [back], _ = pool.call(target(targets.echo), (ad,)).result()
    assert (back["R"], back["S"], str(back["X"])) == (ad["R"], ad["S"], "I + 1")


def test_text_that_is_not_utf8_does_not_spoil_a_query(pool, condor):
    """Anyone on a shared schedd can queue such a job."""
    cluster = pool.submit(HELD).result().cluster()
    condor.run("condor_qedit", cluster, "Odd", r'"caf\351"')
    [ad] = pool.query(f"ClusterId == {cluster}").result()
    assert ad["Cmd"] == "/bin/echo" and "caf" in str(ad["Odd"])


def test_a_large_query(pool, condor, tag):
    """Its ads come in pieces, each once, and the worker's next reply has none of them."""
    mine = f'Tag == "{tag}"'
    rows = [{"+Third": repr(n / 3)} for n in range(300)]
    pool.submit({**HELD, "+Tag": f'"{tag}"'}, itemdata=rows).result()
    expected = {ad["ProcId"]: ad["Third"] for ad in condor.jobs(mine, ["Third"])}
    for _ in range(2):
        ads = pool.query(mine).result()
        assert len(ads) == 300
        assert {ad["ProcId"]: ad["Third"] for ad in ads} == pytest.approx(expected)
    assert pool.act("Remove", mine).result()["TotalSuccess"] == 300


def test_ads_outlive_their_pool(condor):
    """Printing and evaluating still work after shutdown."""
    with WorkerPool() as pool:
        ad = pool.call(target(targets.parse), ("[a = 1; b = a + 1]",)).result()
    assert ad.eval("b") == 2 and "a + 1" in str(ad)
    wait_for(lambda: not pool.worker_pids())


def test_values_cross_unchanged(pool):
    """Plain values keep their types, however long."""
    args = (None, 2**80, math.inf, "\udc80ü", b"\0", (1, [2]), {3: {4}}, Path("a"), "x" * 3_000_000)
    kwargs = {"when": datetime.datetime(2020, 1, 2), "many": list(range(100_000))}
    assert pool.call(target(targets.echo), args, kwargs).result() == (args, kwargs)


def test_errors_keep_their_name_bases_and_text(pool, tmp_path):
    """Built-in errors and those of modules that we have are themselves."""
    error = pool.call("os:stat", (str(tmp_path / "a"),)).exception()
    assert isinstance(error, FileNotFoundError) and error.filename == str(tmp_path / "a")
    with pytest.raises(targets.Refused, match="someone refused: no reason"):
        pool.call(target(targets.refuse)).result()
    error = pool.edit("false", "A", 1).exception()
    assert "HTCondorException" in [kind.__name__ for kind in type(error).__mro__]
    assert str(pickle.loads(pickle.dumps(error))) == str(error)
    assert "cannot be sent" in str(pool.call("builtins:object").exception())
    assert "not a ClassAd expression" in str(pool.query("a b (").exception())
    assert "try one of" in str(pool.act("Explode", 1).exception())


def test_a_request_keeps_its_callers_context(pool, tmp_path, monkeypatch):
    """The directory, environment and import path are those of the moment of the call."""
    futures = []
    for name in ("a", "b"):
        (tmp_path / name).mkdir()
        (tmp_path / name / f"own_{name}.py").write_text(
            "import os\ndef look(): return os.getcwd(), os.environ.pop('MARK')"
        )
        monkeypatch.chdir(tmp_path / name)
        monkeypatch.setenv("MARK", name)
        monkeypatch.syspath_prepend(tmp_path / name)
        futures += [pool.call(f"own_{name}:look") for _ in range(3)]
    expected = [(str(tmp_path / name), name) for name in "aaabbb"]
    assert [future.result() for future in futures] == expected
    assert "own_a" not in sys.modules


def test_config_and_env(condor):
    """Both reach the workers, and settings stay out of the environment that jobs can copy."""
    with WorkerPool(config={"SOME_KNOB": 7}, env={"MARK": "x", "HOME": None}) as pool:
        assert pool.call(target(targets.setting), ("SOME_KNOB",)).result() == "7"
        names = ("MARK", "HOME", "_CONDOR_SOME_KNOB")
        assert [pool.call("os:getenv", (name,)).result() for name in names] == ["x", None, None]


def test_await_and_as_completed(pool):
    """The futures are standard ones."""

    async def both():
        return await asyncio.gather(pool.call("operator:neg", (1,)), pool.query("false"))

    assert asyncio.run(both()) == [-1, []]
    futures = [pool.call("operator:neg", (n,)) for n in range(5)]
    assert {f.result() for f in concurrent.futures.as_completed(futures)} == {0, -1, -2, -3, -4}


@pytest.mark.once
def test_cancel_full_and_closed(condor, tmp_path, tag):
    """What waits can be cancelled and is never sent; what runs cannot be."""
    job = {**HELD, "+Tag": f'"{tag}"'}
    pool = WorkerPool(workers=1, max_pending=3)
    running = pool.call(target(targets.wait_until_exists), (tmp_path / "go",))
    wait_for(running.running)
    first, second = pool.submit(job), pool.submit(job)
    with pytest.raises(PoolFull, match="3 requests"):
        pool.submit(job)
    assert first.cancel() and not running.cancel()
    assert concurrent.futures.wait([first], 5).done == {first}
    third = pool.submit(job)
    pool.shutdown(wait=False, cancel_futures=True)
    with pytest.raises(PoolClosed):
        pool.query()
    (tmp_path / "go").touch()
    pool.shutdown()
    assert running.result() != os.getpid() and second.cancelled() and third.cancelled()
    assert not condor.jobs(f'Tag == "{tag}"')


def test_a_schedd_that_stalls_or_moves(private_condor):
    """A timeout holds while it is stopped, and calls wait for it while it restarts."""
    condor = private_condor()
    with WorkerPool() as pool:
        location = pool.locate().result()
        cluster = pool.submit(HELD).result().cluster()
        with stopped(condor.pid()):
            assert isinstance(pool.query(timeout=0.3).exception(), CallTimeout)
        os.kill(condor.pid(), 9)
        futures = [pool.query(), pool.query(schedd=location), pool.edit(cluster, "A", 1)]
        assert [len(futures[0].result()), len(futures[1].result()), futures[2].result()] == [1] * 3
        assert pool.stats()["retries"] > 0


@pytest.mark.parametrize(
    "options, error",
    [
        ({"workers": 0}, ValueError),
        ({"workers": 1.5}, TypeError),
        ({"bindings": "v3"}, ValueError),
        ({"timeout": -1}, ValueError),
        ({"hang_timeout": math.nan}, ValueError),
        ({"max_replays": "3"}, TypeError),
        ({"config": {"A": "b\nc"}}, ValueError),
        ({"env": ["A"]}, TypeError),
        ({"on_event": 1}, TypeError),
        ({"python": 3}, TypeError),
        ({"worker": 1}, TypeError),
    ],
)
def test_wrong_options(options, error):
    """The error names the option."""
    with pytest.raises(error, match=next(iter(options))):
        WorkerPool(**options)


def test_wrong_arguments_fail_in_the_caller(pool):
    """Nothing is sent, and the error names the cause."""
    endless = []
    endless.append(endless)
    for error, words, call in [
        (TypeError, "object cannot be sent", lambda: pool.call("os:getpid", [object()])),
        (ValueError, "100 levels", lambda: pool.call("os:getpid", [endless])),
        (ValueError, "module:function", lambda: pool.call("os.getpid")),
        (ValueError, "main script", lambda: pool.call("__main__:f")),
        (TypeError, "projection", lambda: pool.query("true", "JobStatus")),
        (TypeError, "timeout", lambda: pool.query(timeout="1")),
        (ValueError, "empty", lambda: pool.act("Remove", [])),
        (ValueError, "empty", lambda: pool.act("Remove", "")),
        (ValueError, "not a job's id", lambda: pool.act("Remove", None)),
        (ValueError, "one job or two clusters", lambda: pool.act("Remove", (6, 1))),
        (ValueError, "not a job's id", lambda: pool.act("Remove", b"1")),
        (TypeError, "limit", lambda: pool.query(limit=None)),
        (TypeError, "match", lambda: pool.history(match=None)),
        (TypeError, "attr", lambda: pool.edit(1, None, 1)),
        (TypeError, "value", lambda: pool.edit(1, "A", None)),
    ]:
        with pytest.raises(error, match=words):
            call()


def test_an_action_records_its_reason(pool, condor):
    """v2 drops a reason unless it comes with a code."""
    result = pool.submit({"executable": "/bin/echo", "requirements": "false"}).result()
    pool.act("Hold", result, reason="why not").result()
    [ad] = condor.jobs(f"ClusterId == {result.cluster()}", ["HoldReason"])
    assert ad["HoldReason"].startswith("why not")


def test_what_is_no_expression_changes_nothing(pool, condor):
    """The schedd would take it as an edit, and leave the attribute undefined."""
    result = pool.submit({**HELD, "+Note": "5"}).result()
    futures = [pool.edit(result, "Note", text) for text in ("2 GB", "hello world", "", "a (")]
    for future in [*futures, pool.history(since="a b (")]:
        with pytest.raises(ValueError, match="not a ClassAd expression"):
            future.result()
    assert condor.jobs(f"ClusterId == {result.cluster()}", ["Note"])[0]["Note"] == 5


def test_undefined_and_error_are_not_written_as_numbers(pool, condor):
    """Their Python values are 2 and 1."""
    result = pool.submit({**HELD, "+A": Value.Undefined, "+B": "5"}).result()
    pool.edit(result, "B", Value.Error).result()
    assert condor.jobs(f"ClusterId == {result.cluster()} && isUndefined(A) && isError(B)")
