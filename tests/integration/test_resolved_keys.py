"""A key stands for the jobs that a description gave, also where they came from other files."""

import math
from pathlib import Path

import pytest

from condor_isolate import OutcomeUnknown, WorkerPool
from condor_isolate._keys.worker import formats as keys
from condor_isolate._submit import description
from support.dropin import dropin, shared_pool  # noqa: F401
from support.relay import Relay, commit_reply, cut
from support.settling import ids, ids_of, kill_busy

# ruff: noqa: F811

v2_only = pytest.mark.parametrize(
    "bindings", [pytest.param("htcondor2", marks=pytest.mark.v2)], indirect=True
)


@pytest.fixture(scope="module")
def pool(bindings, condor):
    with WorkerPool(bindings=bindings, workers=1) as pool:
        yield pool


@pytest.fixture(autouse=True)
def _in_own_folder(condor, tag, monkeypatch):
    (condor.work_dir / tag).mkdir()
    monkeypatch.chdir(condor.work_dir / tag)
    Path("input.1").write_text("x = a\n")


@pytest.fixture
def _queue_argument(dropin):
    if dropin.htcondor.version().split()[1].startswith("24.0."):
        pytest.skip("these bindings are older than queue=")


def text(tag, ending):
    return f'executable = /bin/echo\nhold = true\n+Tag = "{tag}"\narguments = $(x)\n{ending}\n'


def change_input():
    Path("input.1").write_text("x = b\n")
    Path("input.2").touch()


@pytest.mark.parametrize(
    "ending",
    [
        "queue x from input.1",
        "queue x from cat input.1 |",
        "queue x matching input.*",
        "include : input.1\nqueue",
    ],
)
def test_changed_input_is_different_jobs(pool, condor, tag, ending):
    """The key finds its jobs while the input is the same or gone, and is refused if it differs."""

    def submit():
        return ids_of(pool.submit(text(tag, ending), key=tag).result())

    first = submit()
    assert submit() == first
    change_input()
    with pytest.raises(ValueError, match="different jobs"):
        submit()
    for file in Path().glob("input.*"):
        file.unlink()
    assert submit() == first == ids(condor, tag)


def test_a_files_name_counts_only_if_the_jobs_use_it(pool, tag):
    """One text at two paths is the same jobs, unless it has $(SUBMIT_FILE)."""
    for name in "ab":
        Path(name).write_text(text(tag, "include : input.1\nqueue"))
        Path(f"{name}.named").write_text(text(tag, "x = $(SUBMIT_FILE)\nqueue"))
    assert len({pool.submit(Path(name), key=tag).result().cluster() for name in "ab"}) == 1
    pool.submit(Path("a.named"), key=f"named {tag}").result()
    with pytest.raises(ValueError, match="different jobs"):
        pool.submit(Path("b.named"), key=f"named {tag}").result()


@pytest.mark.parametrize("settle_for", [60, 0], ids=["settled", "unknown"])
def test_an_attempt_in_doubt_finds_its_jobs_after_a_change(bindings, condor, tag, settle_for):
    """Neither settling nor the key of an OutcomeUnknown looks at the item file again."""
    job = text(tag, "queue x from input.1")
    options = {"bindings": bindings, "workers": 1}
    with Relay(condor) as relay, WorkerPool(settle_for=settle_for, **options) as pool:
        fault = relay.at(commit_reply, change_input, lambda: kill_busy(pool), cut)
        future = pool.submit(job, key=tag, schedd=relay.location)
        if not settle_for:
            assert isinstance(future.exception(), OutcomeUnknown)
            with WorkerPool(**options) as other:
                future = other.submit(job, key=future.exception().key, schedd=relay.location)
        assert ids_of(future.result()) == ids(condor, tag) and fault.fired
    assert [ad["Args"] for ad in condor.jobs(f'Tag == "{tag}"', ["Args"])] == ["x = a"]


def test_the_label_of_infinity_is_that_of_its_text():
    """Keys that were stored while HTCondor got Python's text for it must still match."""
    labels = [
        keys.digest(description.read({"+X": value}).identity()) for value in (math.inf, "inf")
    ]
    assert labels[0] == labels[1]


@v2_only
@pytest.mark.usefixtures("_queue_argument")
@pytest.mark.parametrize("other", ["3", "x in (a b)", "x from no-such-file", None])
def test_another_queue_argument_is_different_jobs(dropin, condor, tag, other):
    """In the drop-in, `queue=` is part of what a key stands for."""
    schedd, job = dropin.htcondor.Schedd(), dropin.job(tag)
    first, again = (schedd.submit(job, queue="02", key=tag) for _ in range(2))
    with pytest.raises(ValueError, match="different jobs"):
        schedd.submit(job, queue=other, key=tag)
    assert ids_of(first) == ids_of(again) == ids(condor, tag)


@v2_only
def test_the_drop_in_sees_a_changed_item_file(dropin, pool, condor, tag):
    """It and a pool agree on what the file gave."""
    schedd = dropin.htcondor.Schedd()
    job = dropin.htcondor.Submit(text(tag, "queue x from input.1"))
    first = schedd.submit(job, key=tag)
    assert pool.submit(job, key=tag).result().cluster() == first.cluster()
    change_input()
    with pytest.raises(ValueError, match="different jobs"):
        schedd.submit(job, key=tag)
    assert ids(condor, tag) == ids_of(first)


@v2_only
@pytest.mark.usefixtures("_queue_argument")
@pytest.mark.parametrize("queue", ["06", "queue 2 x in (a b c)", "3 x from (\n a\n b\n)"])
def test_a_late_cluster_stores_the_size_that_queue_gives(dropin, tag, queue):
    """The description's own statement does not count."""
    schedd, job = dropin.htcondor.Schedd(), dropin.job(tag, max_idle="1")
    job.setQArgs("20")
    first, again = (schedd.submit(job, queue=queue, key=tag) for _ in range(2))
    assert first.num_procs() == again.num_procs() == 6


@v2_only
def test_the_drop_in_runs_a_command_once(dropin, condor, tag):
    """A key needs its items, but a second run could give others or have other effects."""
    Path("items.sh").write_text("echo run >> runs; echo a; echo b\n")
    job = dropin.htcondor.Submit(text(tag, "queue 2 x from sh items.sh |"))
    dropin.htcondor.Schedd().submit(job, key=tag)
    assert Path("runs").read_text() == "run\n" and job.getQArgs().endswith("|")
    assert [ad["Args"] for ad in condor.jobs(f'Tag == "{tag}"', ["Args"])] == list("aabb")


def test_a_key_does_not_make_the_drop_in_accept_more(dropin, condor, tag):
    """The bindings refuse items beside a statement that has its own, also from a command."""
    if dropin.v1:
        pytest.skip("v1 has no queue argument")
    schedd, job = dropin.htcondor.Schedd(), dropin.htcondor.Submit(text(tag, ""))
    errors = []
    for more in ({}, {"key": tag}):
        with pytest.raises(Exception) as caught:
            schedd.submit(job, itemdata=iter([{"x": "a"}]), queue="queue x from echo b |", **more)
        errors.append(repr(caught.value))
    assert errors[0] == errors[1] and not ids(condor, tag)


def test_a_campaign_sees_a_changed_include(pool, condor, tag):
    """Repeated unchanged it finds its jobs, and after a change it queues nothing."""
    jobs = [text(tag, "x = plain"), text(tag, "include : input.1")]
    first, again = ([job.result() for job in pool.submit_many(jobs, key=tag)] for _ in range(2))
    change_input()
    for future in pool.submit_many([*jobs, text(tag, "x = more")], key=tag):
        with pytest.raises(ValueError, match="different jobs"):
            future.result()
    assert first == again == ids(condor, tag)
