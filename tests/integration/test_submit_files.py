"""A submit file gives the jobs that the real condor_submit gives."""

import codecs
import os
import random
from pathlib import Path

import pytest

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from support import wait_for

# Every job shows all that a queue statement can tell it.
HEAD = """\
executable = /bin/echo
hold = true
arguments = <$(Item)> <$(x)>
+Seen = "$(Process) $(Step) $(ItemIndex) $(Row) <$(Item)> <$(x)> <$(y)> <$(z)>"
"""
ATTRIBUTES = ["Seen", "Args", "Arguments", "Extra", "JobDescription"]
FILES = {
    "rows.txt": "a 1 one more\n  b,2,two  \n#c, 3\nd\t4\ne,,5\nf \\\n  6\ng , 7\né 8\nh",
    "separated.txt": "a b\x1fc,d\x1f e\nf\x1f\x1fg\n",
    "table.csv": "x,y\na b,c\nd,e f\ng,h\n",
    "more.inc": "+Extra = 7\nn = 2\n",
    "1.dat": "",
    "2.dat": "",
    "10.dat": "",
    "a b.dat": "",
    "3.dat/inner": "",
}
ENDINGS = [
    "queue",
    "queue 3",
    "queue 010",
    "QUEUE 1 + 1",
    "n = 3\nqueue $(n)",
    "n = 3\nqueue $INT(n) \\\n  - 1",
    "queue in (a, b c,d)",
    "queue x in a b",
    "queue 2 x in (a, b)",
    "queue x,y in (a b)",
    "queue x in (\n a, b\n # no\n\n c $(Process)\n)",
    "queue x in ( a\n b\n)",
    "list = p q\nqueue x in ($(list))",
    "queue from rows.txt",
    "queue x from rows.txt",
    "queue x,y from rows.txt",
    "queue 2 x, y z FROM rows.txt",
    "name = rows\nqueue x,y from $(name).txt",
    "queue x,y,z from separated.txt",
    "queue x,y from (a b c)",
    "queue x,y from (\n a b\n # no\n queue c\n d \\\n e\n f (g)\n)",
    "queue x,y from cat rows.txt |",
    "queue x,y from \"/bin/echo 'a  b' it''''s\" |",
    "queue x from ls rows.txt no-such-file |",
    "queue matching *.dat",
    "queue 2 x matching files *.dat",
    "queue x matching dirs *.dat",
    "queue x matching any [12]*.dat",
    "queue x matching (1*.dat, *.dat no-such*)",
    "queue x matching files (\n 2.*\n *.txt\n)",
    "submit_match_directories = only\nqueue x matching *.dat",
    "queue x in [1:] (a b c)",
    "queue x in [2] (a b c d)",
    "queue x in [:-1] (\n a b\n c\n)",
    "queue 2 x,y from [1:6:2] rows.txt",
    "queue x,y from [-2:] rows.txt",
    "queue x from [::3] cat rows.txt |",
    "queue x matching files [1:3] *.dat",
    "Row = mine\nqueue x in [1:] (a b)",
    "queue from table table.csv",
    "queue from table [1:] table.csv",
    "queue x,y from table(header=0) (\n x,y\n a b,c\n)",
    "hold = false\nmax_idle = 50\nqueue 3",
    "hold = false\nmax_idle = 50\nqueue 2 x,y from rows.txt",
    "include : more.inc\nqueue $(n)",
    "include : $Fp(SUBMIT_FILE)more.inc\nqueue",
    "description = $(SUBMIT_FILE) $Fn(submit_file)\nqueue",
    "SUBMIT_FILE = mine\ndescription = $(SUBMIT_FILE)\nqueue",
    "MY.Extra @=end\n  {1,\n  # no\n\n  2}\n@end\nqueue 2",
    "arguments @=x\n one $(x)\n queue 5\n three\n@x\nqueue x in (a b)",
    "# a comment \\\nqueue x in (\n a\n)",
    "queue x from (\n a \\\n # no \\\n b\n # no \\\n c\n d \\\n # no\n e\n)",
    "description = a \\ \n queue b\nqueue 2",
    "description = a \\\n queue b\nqueue 2",
    "if defined nothing\n description = a\nelse\n description = b\nendif\nqueue",
]


@pytest.fixture(scope="module")
def condor():
    """The newest daemons, as their condor_submit knows every form."""
    with LocalCondor(release="newest") as condor:
        for name, content in FILES.items():
            (condor.work_dir / name).parent.mkdir(exist_ok=True)
            (condor.work_dir / name).write_text(content, encoding="utf-8")
        (condor.work_dir / "sub").mkdir()
        (condor.work_dir / "sub/more.inc").write_text("+Extra = 8\n")
        yield condor


@pytest.fixture(scope="module")
def pool(bindings, condor, worker_python):
    with WorkerPool(bindings=bindings, python=worker_python, workers=1, env=condor.env) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _in_work_dir(condor, monkeypatch):
    monkeypatch.chdir(condor.work_dir)


def submit_file(ending):
    path = Path("sub/job.sub")
    path.write_text(f"{HEAD}{ending}\n", encoding="utf-8")
    return path


def jobs_of(condor, cluster, count):
    def all_built():
        ads = condor.jobs(f"ClusterId == {cluster}", ATTRIBUTES)
        return len(ads) >= count and [{**ad, "ClusterId": None} for ad in ads]

    return wait_for(all_built, 30)


def from_condor_submit(condor, path):
    first, _, last = condor.run("condor_submit", "-terse", path).split()[-3:]
    return jobs_of(condor, first.partition(".")[0], int(last.partition(".")[2]) + 1)


def from_pool(condor, pool, path):
    result = pool.submit(path).result()
    jobs = jobs_of(condor, result.cluster(), result.num_procs())
    assert len(jobs) == result.num_procs()
    return jobs


@pytest.mark.parametrize("ending", ENDINGS)
def test_same_jobs_as_condor_submit(condor, pool, bindings, ending):
    """Each form of the queue statement, and each macro that depends on the file, agrees."""
    if "from table" in ending:
        version = pool.call(f"{bindings}:version").result().split()[1]
        if version.startswith(("23.", "24.0.")):
            pytest.skip("these bindings are older than tables")
    path = submit_file(ending)
    assert from_pool(condor, pool, path) == from_condor_submit(condor, path)


def test_a_slice_that_is_built_late_keeps_its_indices(condor, pool):
    """It gives the jobs of the same file without `max_idle`, and the result has their number."""
    ending = "queue 2 x,y from [1:6:2] rows.txt"
    expected = from_condor_submit(condor, submit_file(ending))
    assert (
        from_pool(condor, pool, submit_file(f"hold = false\nmax_idle = 50\n{ending}")) == expected
    )


def test_jobs_to_be_held_are_held_despite_max_idle(condor, pool):
    """From 25.13 on, a schedd ignores `hold` in a job that it builds late."""
    cluster = pool.submit(submit_file("max_idle = 50\nqueue 3")).result().cluster()
    jobs_of(condor, cluster, 3)
    states = [ad["JobStatus"] for ad in condor.jobs(f"ClusterId == {cluster}", ["JobStatus"])]
    assert states == [5, 5, 5]


@pytest.mark.parametrize(
    "data",
    [
        b"\na,1\n\n \t\n\xc3\xa9,2\nc,3\n\n\n",
        b"a,1\r\n\r\n\xc3\xa9,2\r\nc,3",
        b"a,1\r\xc3\xa9,2\rc,3\r",
        codecs.BOM_UTF8 + b"a,1\n\xc3\xa9,2\nc,3\n",
        b"a,1\n,\n\xc3\xa9,2\nc,3\n,,\n",
    ],
    ids=["blank rows", "crlf", "cr", "bom", "rows of commas"],
)
def test_item_files_as_people_save_them(condor, pool, data):
    """They give the jobs of a clean file, where HTCondor would repeat a neighbour for a blank."""
    path = submit_file("queue x,y from [:3] saved.txt")
    Path("saved.txt").write_text("a,1\né,2\nc,3\n", encoding="utf-8")
    expected = from_condor_submit(condor, path)
    Path("saved.txt").write_bytes(data)
    assert from_pool(condor, pool, path) == expected


@pytest.mark.parametrize(
    "items",
    [
        "#a \\\nb\n",
        "a \\\n# no \\\nb\n",
        "a \\\n# no\nb\n",
        "\\\n  #a \\\nb\n",
        "a\\\\\n\nb\n",
        "a \\\f\n\vb\n",
        "a\nC:\\b\\",
        "a\\\n  b",
        "a\nb\\\n",
    ],
)
def test_backslashes_and_comments_in_an_item_file(condor, pool, items):
    """Lines are joined where condor_submit joins them, and nowhere else."""
    Path("saved.txt").write_text(items)
    path = submit_file("queue x from saved.txt")
    assert from_pool(condor, pool, path) == from_condor_submit(condor, path)


@pytest.mark.parametrize("statement", ["queue x from saved.txt", "queue x from (\n{}\n)"])
def test_generated_items_are_joined_as_by_condor_submit(condor, pool, statement):
    """None of them is blank, as condor_submit would then queue a neighbour again."""
    chance = random.Random(statement)
    starts = ["", "", " ", "\t", "#", " # "]
    ends = ["", "", " ", "\\", " \\", "\\ ", "\\\\", " #"]
    lines = [f"{chance.choice(starts)}w{n}{chance.choice(ends)}" for n in range(200)]
    items = "\n".join([*lines, "last"])
    Path("saved.txt").write_text(items)
    path = submit_file(statement.format(items))
    assert from_pool(condor, pool, path) == from_condor_submit(condor, path)


def test_a_comments_backslash_hides_no_command_from_items(condor, pool):
    """An item that lacks a key gets the description's own value, also from below such a comment."""
    result = pool.submit(f"{HEAD}# no \\\n+Extra = 7", itemdata=[{"+Extra": 1}, {}]).result()
    assert [job["Extra"] for job in jobs_of(condor, result.cluster(), 2)] == [1, 7]


def test_blank_lines_from_a_command_are_skipped(condor, pool):
    """Its output is read as a file is."""
    Path("saved.txt").write_text("a\n\nb\n")
    jobs = from_pool(condor, pool, submit_file("queue x from cat saved.txt |"))
    assert jobs == from_condor_submit(condor, submit_file("queue x in (a b)"))


def test_bytes_that_are_not_utf8_reach_the_job(condor, pool, bindings):
    """A file's name need not be UTF-8, and an item that names it must not change."""
    Path(os.fsdecode(b"caf\xe9.latin")).touch()
    Path("saved.txt").write_bytes(b"caf\xe9.latin\n")
    for source in ["from saved.txt"] + ["matching *.latin"] * (bindings == "htcondor2"):
        cluster = pool.submit(submit_file(f"queue x {source}")).result().cluster()
        assert os.fsdecode(b"<caf\xe9.latin>") in condor.run("condor_q", cluster, "-af", "Seen")


def test_submit_many_knows_each_files_name(condor, pool):
    """Two files with one text are two different jobs."""
    paths = [Path("one.sub"), Path("two.sub")]
    for path in paths:
        path.write_text(f"{HEAD}description = $(SUBMIT_FILE)\nqueue\n")
    ids = [future.result() for future in pool.submit_many(paths)]
    found = [jobs_of(condor, job.cluster, 1)[job.proc]["JobDescription"] for job in ids]
    assert found == ["one.sub", "two.sub"]


@pytest.mark.parametrize(
    "ending, error, words",
    [
        ("queue x matching no-such*", ValueError, r"matching no-such\*' has no items"),
        ("queue x from [20:] rows.txt", ValueError, "has no items"),
        ("queue x from true |", ValueError, "has no items"),
        ("queue x from no-such.txt", FileNotFoundError, "no-such.txt"),
        ("queue x from no-such-program |", FileNotFoundError, "no-such-program"),
        ("queue x from wide.txt", ValueError, "save them as UTF-8"),
        ("queue x from -", ValueError, "standard input"),
        ("queue x in [::-1] (a b)", ValueError, "step of 1 or more"),
        ("queue x in files (a b)", ValueError, "cannot follow"),
        ("queue x from (\n a\n b", ValueError, "must end with"),
        ("queue 2 +", ValueError, "not a number of jobs"),
    ],
)
def test_a_bad_statement_says_why_and_queues_nothing(condor, pool, tag, ending, error, words):
    """The bindings would say only that it is invalid, or would abort."""
    Path("wide.txt").write_text("a\nb\n", encoding="utf-16")
    with pytest.raises(error, match=words):
        pool.submit(submit_file(f'+Tag = "{tag}"\n{ending}')).result()
    assert condor.jobs(f'Tag == "{tag}"') == []
