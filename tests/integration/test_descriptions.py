"""Descriptions and items reach the schedd as they were meant, or fail in the caller."""

import codecs
import math
from pathlib import Path

import pytest

from condor_isolate import WorkerPool
from support import wait_for

FILE = (
    '# Grüße\nexecutable = /bin/echo\nhold = true\n+Text = "é, \\\n  b"\narguments = x\nqueue 2\n'
)
HELD = {"executable": "/bin/echo", "hold": "true"}


@pytest.fixture(scope="module")
def pool(bindings, condor, worker_python):
    with WorkerPool(bindings=bindings, python=worker_python, workers=1) as pool:
        yield pool


def values(condor, future, name):
    cluster = future.result().cluster()
    ads = condor.jobs(f"ClusterId == {cluster}", [name, "CondorIsolateKey"])
    assert len(ads) == future.result().num_procs()
    assert all(ad["CondorIsolateKey"].startswith("1:") for ad in ads)
    return [ad.get(name) for ad in ads]


@pytest.mark.parametrize(
    "data",
    [
        FILE.encode(),
        FILE.replace("\n", "\r\n").encode(),
        FILE.replace("\n", "\r").encode(),
        FILE.rstrip().encode(),
        codecs.BOM_UTF8 + FILE.partition("\n")[2].encode(),
        FILE.encode("utf-16"),
        FILE.encode().replace("Grüße".encode(), "Grüße".encode("latin-1")),
        FILE.replace("queue", "\tQUEUE").encode() + b"\n\n  ",
    ],
    ids=["plain", "crlf", "cr", "unended", "bom", "utf-16", "latin-1 comment", "spaces"],
)
def test_files_as_people_save_them(pool, condor, tmp_path, data):
    """Line ends, byte-order marks and a missing last newline change nothing."""
    (tmp_path / "job.sub").write_bytes(data)
    assert values(condor, pool.submit(tmp_path / "job.sub"), "Text") == ["é, b"] * 2


@pytest.mark.parametrize(
    "statement, count, expected",
    [
        ("", None, [""]),
        ("queue 2", 3, [""] * 3),
        ("n = 2\nqueue $(n)", None, [""] * 2),
        ("queue 2 x in (a, b)", None, ["a", "a", "b", "b"]),
        ("queue y, x from (\n 1 a b\n queue c\n)", None, ["a b", "c"]),
        ("queue x from (\n one two\n # no\n\n three\n)", None, ["one two", "three"]),
        ("queue 2 x in (\n one,\n two\n)", None, ["one", "one", "two", "two"]),
        ("x = a\\", None, ["a"]),
        ("n = 5\nqueue $(n) > 3 ? 3 : $(n)", None, [""] * 3),
        ("queue min({2, 3})", None, [""] * 2),
        ("queue 7 % 5 x,y from (\n a b\n)", None, ["a", "a"]),
        ("queue $(unset)", None, [""]),
        ("queue in (p, q)", None, [""] * 2),
    ],
)
def test_queue_statements(pool, condor, statement, count, expected):
    """Both generations follow the statement, and `count` overrides its number."""
    text = f'executable = /bin/echo\nhold = true\n+X = "$(x)"\n{statement}'
    assert values(condor, pool.submit(text, count=count), "X") == expected


def test_items_replace_the_whole_queue_statement(pool, condor):
    """Its number goes with its items, as it does in the bindings."""
    text = 'executable = /bin/echo\nhold = true\n+X = "$(x)"\nqueue 2 x in (p, q, r)'
    assert values(condor, pool.submit(text, itemdata=[{"x": "a"}, {"x": "b"}]), "X") == ["a", "b"]


def test_a_trailing_backslash_stays_text(pool, condor):
    """It swallows neither the next command nor the key."""
    for job in ({"description": "a\\", **HELD}, {**HELD, "description": "a\\"}):
        future = pool.submit(job)
        assert values(condor, future, "JobDescription") == ["a\\"]
        assert values(condor, future, "JobStatus") == [5]


@pytest.mark.parametrize("late", [{}, {"max_idle": 100}])
def test_no_item_is_dropped_or_garbled(pool, condor, late):
    """Comments, blanks, separators, brackets and edge spaces all arrive."""
    items = ["#a", "", " b ", "c,d", "e f", ")", "日本", "g\\h", "queue 5", "\ti"]
    future = pool.submit({**HELD, **late, "description": "<$(Item)>"}, itemdata=iter(items))
    wait_for(lambda: condor.jobs(f"ClusterId == {future.result().cluster()} && ProcId == 9"))
    assert values(condor, future, "JobDescription") == [f"<{item}>" for item in items]


@pytest.mark.parametrize("items, total", [(None, 3), (["a", "b"], 6)])
def test_a_count_of_jobs_that_are_built_late(pool, condor, items, total):
    """The schedd builds as many as the result says."""
    result = pool.submit({**HELD, "max_idle": 100}, count=3, itemdata=items).result()
    assert result.num_procs() == total
    wait_for(lambda: len(condor.jobs(f"ClusterId == {result.cluster()}", ["ProcId"])) == total, 20)


def test_items_with_different_keys(pool, condor):
    """Every row's keys count, in any case, and a gap gets the description's own value."""
    rows = [{"a": "1"}, {"b_2": 2, "+Z": 5}, {"A": "x\\", "b_2": Path("y")}]
    future = pool.submit({**HELD, "a": "own", "description": "$(a)-$(b_2)"}, itemdata=rows)
    assert values(condor, future, "JobDescription") == ["1-", "own-2", "x\\-y"]
    assert values(condor, future, "Z") == [None, 5, None]


@pytest.mark.parametrize(
    "description, options, error, words",
    [
        ({**HELD, "arguments": "a\nhold = false"}, {}, ValueError, "'arguments' has a line break"),
        ({**HELD, "arguments": "a\r"}, {}, ValueError, "line break"),
        ({**HELD, "arguments": "a\0"}, {}, ValueError, "cannot carry"),
        ({**HELD, "a = b\nc": "d"}, {}, ValueError, "name of a submit command"),
        ({**HELD, "queue": "2"}, {}, ValueError, "count="),
        ({**HELD, "priority": ["a"]}, {}, TypeError, "'priority' must be text"),
        ({}, {}, ValueError, "empty"),
        ("job.sub", {}, ValueError, "pathlib.Path"),
        (Path("/nonexistent.sub"), {}, FileNotFoundError, "nonexistent.sub"),
        ("executable = a\nqueue\narguments = b\nqueue", {}, ValueError, "several queue"),
        (42, {}, TypeError, "not int"),
        (HELD, {"count": 0}, ValueError, "count"),
        (HELD, {"itemdata": []}, ValueError, "itemdata is empty"),
        (HELD, {"itemdata": "abc"}, TypeError, "itemdata"),
        (HELD, {"itemdata": ["a\nb"]}, ValueError, "line break"),
        (HELD, {"itemdata": [{"output": "a"}, {"x": "b"}]}, ValueError, "item 1 .* 'output'"),
        ({**HELD, "arguments": "$(item)"}, {"itemdata": ["a", ""]}, ValueError, "first job's"),
        (HELD, {"itemdata": [{"a": "$(A) more"}]}, ValueError, "defined by itself"),
        ("a = 1\na = $(a) 2", {"itemdata": [{"a": "1"}, {}]}, ValueError, "defined by itself"),
        ("a = 1\nif false\na = 2\nendif", {"itemdata": [{"a": "1"}, {}]}, ValueError, "`if`"),
        ({**HELD, "+X": 2**63}, {}, ValueError, "64 bits"),
        ({**HELD, "+X": "$(a) + 1"}, {"itemdata": [{"a": -(2**70)}]}, ValueError, "64 bits"),
        ("+X = $(a)\narguments = $(a)", {"itemdata": [{"a": math.inf}]}, ValueError, "as both"),
        (HELD, {"key": 7}, TypeError, "key"),
        (HELD, {"schedd": 7}, TypeError, "schedd"),
    ],
)
def test_bad_input_fails_in_the_caller(pool, description, options, error, words):
    """The error is raised at once, and names the cause."""
    with pytest.raises(error, match=words):
        pool.submit(description, **options)


@pytest.mark.parametrize(
    "ending, options, words",
    [
        ("queue foo", {}, "not a number of jobs"),
        ("queue x from (\n# none\n)", {}, "no items"),
        ("queue x matching no-such-file*", {}, "no items"),
        ("foo bar", {}, "not valid submit language"),
        ("max_idle = 2", {"count": 4, "spool": True}, "cannot be spooled"),
    ],
)
def test_what_only_a_worker_can_judge_queues_nothing(pool, condor, tag, ending, options, words):
    """The bindings would queue the wrong jobs, or give no reason."""
    future = pool.submit(
        f'executable = /bin/echo\nhold = true\n+Tag = "{tag}"\n{ending}', **options
    )
    with pytest.raises(Exception, match=words):
        future.result()
    assert condor.jobs(f'Tag == "{tag}"') == []


def test_a_gap_gets_no_value_from_below_the_queue_statement(pool, condor):
    """HTCondor reads nothing there."""
    text = "executable = /bin/echo\nhold = true\ndescription = own\nqueue\ndescription = later"
    future = pool.submit(text, itemdata=[{"description": "given"}, {}])
    assert values(condor, future, "JobDescription") == ["given", "own"]


def test_a_key_tells_the_statements_number_from_a_count_of_one(pool, tag):
    """They are different jobs."""
    text = "executable = /bin/echo\nhold = true\nqueue 3"
    assert pool.submit(text, key=tag).result().num_procs() == 3
    with pytest.raises(ValueError, match="different jobs"):
        pool.submit(text, count=1, key=tag).result()


def test_a_rejected_description_is_not_replayed(pool):
    """It raises HTCondor's own error."""
    before = pool.stats()
    error = pool.submit({**HELD, "request_memory": "a b ("}).exception()
    assert "HTCondorException" in [kind.__name__ for kind in type(error).__mro__]
    assert "Parse error" in str(error)
    assert "no jobs" in str(pool.submit("executable = /bin/echo\nqueue 0").exception())
    assert all(pool.stats()[name] == before[name] for name in ("replays", "retries", "settled"))


def test_numbers_that_are_not_finite(pool, condor):
    """They are reals in an edit, a custom attribute or an item, and Python's text elsewhere."""

    def printed(future, *names):
        return condor.run("condor_q", future.result().cluster(), "-af", *names).lower().split()

    numbers = [math.inf, -math.inf, math.nan]
    reals = ["isReal(X)", "X > 1e308", "X < -1e308"]
    expected = "true true false  true false true  true false false".split()
    described = [pool.submit({**HELD, "+X": number}) for number in numbers]
    assert [word for future in described for word in printed(future, *reals)] == expected
    for job, name in (({"+X": "$(a)"}, "a"), ({}, "+X")):
        future = pool.submit({**HELD, **job}, itemdata=[{name: number} for number in numbers])
        assert printed(future, *reals) == expected
    edited = pool.submit(HELD, count=3)
    for proc, number in enumerate(numbers):
        pool.edit(f"{edited.result().cluster()}.{proc}", "X", number).result()
    assert printed(edited, *reals) == expected
    with pytest.raises(ValueError, match="'X' is beyond the 64 bits"):
        pool.edit(edited.result(), "X", 2**63)
    job = {**HELD, "description": math.inf, "arguments": "$(a)", "+X": '"$(a)"'}
    texts = pool.submit(job, itemdata=[{"a": 2**70}])
    assert printed(texts, "JobDescription", "Args", "X") == ["inf", str(2**70), str(2**70)]
