"""`pool.events`: each event once and in order, whatever happens to the log or the workers."""

import asyncio
import codecs
import itertools
import json
import os
import pickle
import random
import re
import shutil
import signal
import threading

import pytest

from condor_isolate import (
    CallTimeout,
    EventGap,
    EventLogError,
    JobEventType,
    PoolClosed,
    WorkerPool,
)
from condor_isolate._call.worker.running import call_function
from condor_isolate._events.worker.cutting import cut
from support import TESTS, assert_no_bindings, run_program, stopped, wait_for

SAMPLES = TESTS / "samples/events"
FORMATS = ["classic", "xml", "json"]
TYPES = [0, 28, 1, 28, 6, 28, 5, 28]  # in each sample: one job's life, as HTCondor 23.9 wrote it


@pytest.fixture(scope="module")
def shared(worker_python, _no_daemons):
    with WorkerPool(workers=1, python=worker_python) as pool:
        yield pool


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").touch()
    return tmp_path / "log"


def event(number):
    return (
        b"000 (%03d.000.000) 2020-01-01 00:00:00 Job submitted from host: <127.0.0.1:1>\n...\n"
        % number
    )


def write(path, *parts):
    with open(path, "ab") as file:
        file.writelines(event(part) if isinstance(part, int) else part for part in parts)


def clusters(stream):
    return [each.cluster for each in stream]


def rotate(log, keep=9):
    for number in reversed(range(keep)):
        older = log.with_suffix(f".{number}") if number else log
        if older.exists():
            older.rename(log.with_suffix(f".{number + 1}"))
    log.touch()


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_is_parsed_by_the_bindings(shared, name):
    """An event is a local mapping with its type, job and time, in all three formats."""
    events = list(shared.events(SAMPLES / f"{name}.txt", follow=False))
    assert [each.type for each in events] == TYPES
    first, end = events[0], events[6]
    assert end.type is JobEventType.JOB_TERMINATED
    assert (end.cluster, end.proc) == (FORMATS.index(name) + 1, 0)
    assert end.timestamp - first.timestamp == 2
    assert (end["returnvalue"], events[2]["ExecuteProps"]["Cpus"]) == (0, 1)
    assert first["LogNotes"] == "a ... <c> } é"
    assert "Job terminated" in str(end) and "JOB_TERMINATED" in repr(end)
    copy = pickle.loads(pickle.dumps(end))
    assert (copy, copy.type, copy.cursor) == (end, end.type, end.cursor)
    assert_no_bindings()


def test_formats_can_share_a_log(shared, log):
    """Mixed formats, an XML prolog, CRLF, unknown types and bytes that are not UTF-8 all pass."""
    write(log, b'<?xml version="1.0"?>\n<classads>\n')
    write(log, *((SAMPLES / f"{name}.txt").read_bytes() for name in FORMATS))
    write(log, event(4).replace(b"\n", b"\r\n"), b"077" + event(5)[3:])
    write(log, b"012 (006.000.000) 2020-01-01 00:00:00 Job was held.\n\tcaf\xe9\n...\n")
    *events, unknown, held = shared.events(log, follow=False)
    assert clusters(events) == [1] * 8 + [2] * 8 + [3] * 8 + [4]
    assert (unknown.type, unknown.type.name) == (77, "EVENT_77")
    assert held["HoldReason"] == "caf\ufffd"


@pytest.mark.once
@pytest.mark.parametrize("name", FORMATS)
def test_a_half_written_event_waits_for_the_rest(shared, log, name):
    """Read after every byte that is written, a log gives each event once."""
    stream, types = shared.events(log, follow=False), []
    for byte in (SAMPLES / f"{name}.txt").read_bytes()[:1600]:
        write(log, bytes([byte]))
        types += [each.type for each in stream]
    write(log, (SAMPLES / f"{name}.txt").read_bytes()[1600:])
    assert types and types + [each.type for each in stream] == TYPES


def sample(name):
    """A sample log. HTCondor can also write each event in XML or JSON on one line."""
    kind, _, layout = name.partition(" ")
    text = (SAMPLES / f"{kind}.txt").read_bytes()
    if layout:
        return re.sub(rb"\n +|\n(?=</c>\n|}\n)", b"", text)
    return text


LAYOUTS = [*FORMATS, "xml on one line", "json on one line"]


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    "line_end, missing", [(b"\n", b"\n"), (b"\r\n", b"\r\n"), (b"\r\n", b"\n")]
)
def test_the_last_event_needs_no_line_end(shared, log, name, line_end, missing):
    """It is given once, and its cursor holds when the line end comes and the log rotates."""
    write(log, sample(name).replace(b"\n", line_end).removesuffix(missing))
    stream = shared.events(log, follow=False)
    assert [each.type for each in stream] == TYPES
    cursor = stream.cursor
    assert cursor.startswith("condor-isolate-events:1:")
    write(log, missing)
    assert clusters(stream) == []
    write(log, 8)
    rotate(log)
    write(log, 9)
    assert clusters(stream) == [8, 9]
    assert clusters(shared.events(log, cursor=cursor, follow=False)) == [8, 9]


PROLOG = b'<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
SAVED = {
    "CR": lambda text: text.replace(b"\n", b"\r"),
    "CR, with none at the end": lambda text: text.rstrip().replace(b"\n", b"\r"),
    "CR, with an LF at the end": lambda text: text.rstrip().replace(b"\n", b"\r") + b"\n",
    "CR, with a prolog": lambda text: (PROLOG + text).replace(b"\n", b"\r"),
    "CR, with a byte-order mark": lambda text: codecs.BOM_UTF8 + text.replace(b"\n", b"\r"),
    "LF, with a byte-order mark": lambda text: codecs.BOM_UTF8 + text,
}


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("saved", SAVED)
def test_a_log_as_an_editor_saved_it_gives_the_same_events(shared, log, name, saved):
    """Each event's cursor resumes after it, also once HTCondor has appended and rotated."""
    clean = log.with_name("clean")
    write(clean, sample(name))
    expected = [(str(each), dict(each)) for each in shared.events(clean, follow=False)]
    write(log, SAVED[saved](sample(name)))
    events = list(shared.events(log, follow=False))
    assert [each.type for each in events] == TYPES
    assert [(str(each), dict(each)) for each in events] == expected
    write(log, 8)
    rotate(log)
    write(log, 9)
    for given, each in enumerate(events, 1):
        assert each.cursor.startswith("condor-isolate-events:1:")
        rest = shared.events(log, cursor=each.cursor, follow=False)
        assert [later.type for later in rest] == [*TYPES[given:], 0, 0]


@pytest.mark.once
def test_a_long_log_with_lone_crs_is_read_past_its_damage(shared, log):
    """It takes several reads, and the error's cursor skips only the damage."""
    text = b"".join([*map(event, range(2000)), b"some words\n", event(2000)])
    write(log, SAVED["CR"](text))
    stream = shared.events(log, follow=False)
    assert clusters(itertools.islice(stream, 2000)) == list(range(2000))
    with pytest.raises(EventLogError, match="some words") as raised:
        next(stream)
    assert clusters(shared.events(log, cursor=raised.value.cursor, follow=False)) == [2000]


def test_a_cr_within_a_line_is_text(shared, log):
    """In a log with LFs it ends no event, although a closing mark seems to follow."""
    write(log, b"012 (001.000.000) 2020-01-01 00:00:00 Job was held.\n\t1%\r...\r9%\n...\n")
    write(log, b"008 (002.000.000) 2020-01-01 00:00:00 one\rtwo\n...\n")
    held, generic = shared.events(log, follow=False)
    assert held["HoldReason"] == "1%\r...\r9%"
    assert generic["Info"] == "one\rtwo"


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("ending", [b" ", b" \t\r\n"])
def test_blanks_after_the_closing_mark_cost_no_event(shared, log, name, ending):
    """A paste from a terminal can leave them."""
    write(log, sample(name).rstrip() + ending)
    assert [each.type for each in shared.events(log, follow=False)] == TYPES


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_line_end_that_never_comes_costs_no_event(shared, log, name):
    """A writer appends right after the closing mark, and the log is rotated without a line end."""
    text = sample(name).removesuffix(b"\n")
    write(log, text)
    follower = shared.events(log, follow=False)
    latecomer = shared.events(log, follow=False)
    assert [each.type for each in follower] == TYPES
    write(log, text)
    rotate(log)
    write(log, 9)
    assert [each.type for each in follower] == [*TYPES, 0]
    assert [each.type for each in latecomer] == [*TYPES, *TYPES, 0]


@pytest.mark.once
@pytest.mark.parametrize("name", LAYOUTS)
def test_only_its_own_closing_mark_ends_an_event(name):
    """Wherever the file ends, a nested ad or a string is not taken for the end of an event."""
    text = sample(name)
    ends = [span.end for span in cut(text)]
    assert len(ends) == len(TYPES)
    for size in range(len(text)):
        expected = [(min(end, size), True) for end in ends if end - 1 <= size]
        assert [(span.end, span.whole) for span in cut(text[:size], ends_file=True)] == expected


@pytest.mark.once
def test_cutting_any_bytes_is_orderly_and_stable():
    """Pieces never overlap, and an event is the same event however much follows it."""
    chance = random.Random(1)
    texts = [(SAMPLES / f"{name}.txt").read_bytes()[:900] for name in FORMATS]
    parts = [line for text in texts for line in text.splitlines(keepends=True)]
    parts += [event(1), b"\0", b"\n", b"...\n", b"}\n", b"</c>\n", b"{\n", b"<c>\n"] * 6
    found = 0
    for _ in range(2000):
        data = b"".join(p[: chance.choice([3, 99, 999])] for p in chance.choices(parts, k=15))
        pieces = list(cut(data))
        bounds = [0, *(at for piece in pieces for at in piece[:2]), len(data)]
        assert bounds == sorted(bounds) and all(piece.start < piece.end for piece in pieces)
        size = chance.randrange(len(data))
        end_of_lines = data.rfind(b"\n", 0, size) + 1
        events = [piece for piece in pieces if piece.whole and piece.end <= end_of_lines]
        assert [piece for piece in cut(data[:size]) if piece.whole] == events
        found += len(events)
    assert found > 300


def test_a_real_job_is_followed_to_its_end(condor, pool, tag):
    """The events of a running job arrive as they are written."""
    log = condor.work_dir / f"{tag}.log"
    job = {"executable": "/bin/true", "log": log, "initialdir": condor.work_dir}
    cluster = pool.submit(job).result().cluster()
    seen = []
    for each in pool.events(log, timeout=120):
        seen.append((each.cluster, each.type.name))
        if each.type == JobEventType.JOB_TERMINATED:
            break
    assert seen[:2] == [(cluster, "SUBMIT"), (cluster, "EXECUTE")]


@pytest.mark.once
def test_htcondors_own_rotation_is_followed(private_condor, shared):
    """The site's event log rotates and has its header rewritten, and each cursor still holds."""
    settings = {"EVENT_LOG": "$(LOG)/events", "EVENT_LOG_MAX_SIZE": 1000}
    # It is the shadows of running jobs that rotate the log.
    condor = private_condor(execute=True, config={**settings, "EVENT_LOG_MAX_ROTATIONS": 30})
    log = condor.work_dir.parent / "log/events"
    (condor.work_dir / "job").write_text("executable = /bin/true\nhold = true\nqueue 4\n")
    condor.run("condor_submit", "job")
    wait_for(log.exists)
    stream = shared.events(log, timeout=120)
    header = next(stream)
    assert "Global JobLog" in header["Info"]
    condor.run("condor_release", "-all")
    for each in (stream, shared.events(log, cursor=header.cursor, timeout=120)):
        wanted = (JobEventType.SUBMIT, JobEventType.JOB_TERMINATED)
        seen = itertools.islice(((e.type, e.proc) for e in each if e.type in wanted), 8)
        assert sorted(seen) == list(itertools.product(wanted, range(4)))
    assert log.with_suffix(".2").exists()


@pytest.mark.once
def test_a_cursor_resumes_in_a_new_process(shared, log):
    """Another process goes on after the cursor's event, although the log has rotated since."""
    write(log, 1, 2, 3)
    cursor = next(shared.events(log)).cursor
    rotate(log)
    write(log, 4)
    program = """
        import sys, condor_isolate
        with condor_isolate.WorkerPool(workers=1) as pool:
            print([e.cluster for e in pool.events(sys.argv[1], cursor=sys.argv[2], follow=False)])
    """
    assert run_program(program, log, cursor).stdout == "[2, 3, 4]\n"


@pytest.mark.once
def test_stored_cursors_still_work(shared, tmp_path):
    """Cursors that earlier releases wrote resume a copy of their log at the same event."""
    for name, cursors in json.loads((SAMPLES / "cursors-1.json").read_text()).items():
        copy = shutil.copy(SAMPLES / name, tmp_path)
        for number, cursor in enumerate(cursors, 1):
            rest = shared.events(copy, cursor=cursor, follow=False)
            assert [each.type for each in rest] == TYPES[number:]


@pytest.mark.once
@pytest.mark.parametrize(
    "names", [[".3", ".2", ".1"], ["-20260101", "-20260102", "-20260110"], [".old"], [".0"]]
)
def test_rotations_that_were_missed_are_bridged(shared, log, names):
    """However many files came since, the events of each are given in order."""
    stream = shared.events(log, follow=False)
    for number, suffix in enumerate(names):
        write(log, number)
        log.rename(f"{log}{suffix}")
    assert clusters(stream) == list(range(len(names)))  # also while there is no new log yet
    write(log, 9)
    assert clusters(stream) == [9]


@pytest.mark.once
def test_a_new_log_that_begins_like_the_old_is_not_taken_for_it(shared, log):
    """The renamed file comes first, although the new one has the same bytes before the cursor."""
    write(log, 1, 2)
    cursor = next(shared.events(log)).cursor
    rotate(log)
    write(log, 1, 3)
    assert clusters(shared.events(log, cursor=cursor, follow=False)) == [2, 1, 3]


@pytest.mark.once
def test_a_job_that_keeps_writing_to_the_rotated_file_is_heard(shared, log):
    """What is added to the file before the current one is given too, and cursors cover it."""
    write(log, 1, event(2)[:9])
    stream = shared.events(log, follow=False)
    rotate(log)
    write(log, 3)
    assert clusters(stream) == [1]
    write(log.with_suffix(".1"), event(2)[9:])
    assert clusters(stream) == [2, 3]
    write(log.with_suffix(".1"), 4)
    write(log, 5)
    assert clusters(shared.events(log, cursor=stream.cursor, follow=False)) == [4, 5]
    assert next(stream).cluster == 4
    assert clusters(shared.events(log, cursor=stream.cursor, follow=False)) == [5]
    log.with_suffix(".1").unlink()
    assert clusters(stream) == [5]


@pytest.mark.once
def test_rotation_kills_and_resuming_at_once(log):
    """While a writer rotates and splits events, and workers die, each comes once and in order."""
    total, chance = 400, random.Random(2)

    def writer():
        for number in range(total):
            write(log, event(number)[: number % 70])
            write(log, event(number)[number % 70 :])
            if number % 20 == 19:
                rotate(log, keep=25)
            wait_for(lambda: len(seen) > number - 50, interval=0.001)  # noqa: B023

    seen, thread = [], threading.Thread(target=writer)
    with WorkerPool(workers=1) as pool:
        cursor = pool.events(log).cursor
        thread.start()
        while len(seen) < total:
            count = min(chance.randrange(1, 9), total - len(seen))
            for each in itertools.islice(pool.events(log, cursor=cursor, timeout=60), count):
                seen.append(each.cluster)
                cursor = each.cursor
                if each.cluster % 100 == 50:
                    os.kill(pool.call("os:getpid", replay=True).result(), signal.SIGKILL)
        thread.join()
        assert pool.stats()["crashes"] == 4
    assert seen == list(range(total))


@pytest.mark.once
def test_cancelling_or_killing_a_parse_loses_nothing(log):
    """An `async for` that is cancelled while a worker has its events gets them the next time."""

    async def main(pool):
        stream = pool.events(log, follow=False)
        pid = await pool.call("os:getpid")
        with stopped(pid):
            with pytest.raises(asyncio.TimeoutError):
                await asyncio.wait_for(stream.__anext__(), 0.1)
            os.kill(pid, signal.SIGKILL)
        return [each.cluster async for each in stream]

    write(log, 1, 2, 3)
    with WorkerPool(workers=1) as pool:
        assert asyncio.run(main(pool)) == [1, 2, 3]


@pytest.mark.once
def test_following_a_thousand_logs_takes_no_worker(shared, tmp_path):
    """Waiting takes no request, thread or descriptor, and each log's event still arrives."""
    logs = [tmp_path / f"{number}.log" for number in range(1000)]

    def resources():
        return len(os.listdir("/proc/self/fd")), threading.active_count()

    async def main():
        before, completed = resources(), shared.stats()["completed"]
        tasks = [asyncio.ensure_future(shared.events(log).__anext__()) for log in logs]
        for _ in range(3):
            assert await shared.call("math:sqrt", [4]) == 2
        assert shared.stats()["queued"] == 0 and shared.stats()["completed"] <= completed + 3
        assert all(now < then + 20 for now, then in zip(resources(), before))
        assert not any(task.done() for task in tasks)
        for number, log in enumerate(logs):
            write(log, number)
        return clusters(await asyncio.gather(*tasks))

    for log in logs:
        log.touch()
    assert asyncio.run(main()) == list(range(1000))


def truncate(log):
    log.write_bytes(b"")


def refill(log):
    log.write_bytes(b"".join(map(event, range(5, 9))))


def copy_and_truncate(log):
    shutil.copy(log, log.with_suffix(".1"))
    truncate(log)


def replace(log):
    write(log.with_name("new"), 7)
    log.with_name("new").rename(log)


def lose_a_rotated_file(log):
    rotate(log)
    rotate(log)
    log.with_suffix(".1").unlink()


@pytest.mark.once
@pytest.mark.parametrize(
    "harm, message",
    [
        (truncate, "truncated"),
        (refill, "truncated or overwritten"),
        (copy_and_truncate, "truncated"),
        (replace, "replaced"),
        (lose_a_rotated_file, r"followed .*log\.2 is gone"),
    ],
)
def test_a_gap_raises(shared, log, harm, message):
    """Where events may be lost, both a follower and a cursor say so."""
    write(log, 1, 2)
    stream = shared.events(log, follow=False)
    assert clusters(stream) == [1, 2]
    harm(log)
    for each in (stream, shared.events(log, cursor=stream.cursor)):
        with pytest.raises(EventGap, match=message):
            next(each)


@pytest.mark.parametrize(
    "damage",
    [
        pytest.param(b"some words\nand more\n", marks=pytest.mark.once),
        pytest.param(event(9)[:-4], marks=pytest.mark.once),
        pytest.param(event(9).replace(b"Job", b"\0\0\0"), marks=pytest.mark.once),
        b"001 (009.000.000) 2020-01-01 00:00:00 no such words\n...\n",
    ],
)
def test_damage_raises_and_can_be_skipped(shared, log, damage):
    """The events before damage arrive, and the error's cursor gives those after it."""
    write(log, 1, damage, 2)
    stream = shared.events(log, follow=False)
    assert next(stream).cluster == 1
    with pytest.raises(EventLogError, match="damaged event") as raised:
        next(stream)
    assert clusters(shared.events(log, cursor=raised.value.cursor, follow=False)) == [2]


@pytest.mark.once
def test_an_event_left_unfinished_in_a_rotated_file_raises(shared, log):
    """Once nobody writes to that file any more, the event counts as damage."""
    write(log, event(1)[:40])
    stream = shared.events(log, follow=False)
    os.utime(log, (0, 0))
    rotate(log)
    write(log, 2)
    with pytest.raises(EventLogError, match=r"log\.1") as raised:
        next(stream)
    assert clusters(shared.events(log, cursor=raised.value.cursor, follow=False)) == [2]


@pytest.mark.once
def test_an_event_that_crashes_workers_is_singled_out(log):
    """The events before it arrive, and the error's cursor gives those after it."""
    (log.parent / "fragile.py").write_text(
        "import os, sys\n"
        "def install():\n"
        "    events = __import__('_condor_isolate._events.worker.parsing', fromlist=['x'])\n"
        "    real = events._module\n"
        "    events._module = lambda text: os.abort() if b'(013' in text else real(text)\n"
    )
    write(log, 11, 12, 13, 14)
    with pytest.MonkeyPatch.context() as patch, WorkerPool(workers=1, max_replays=0) as pool:
        patch.syspath_prepend(log.parent)
        pool._client.context.record("fault", None, call_function("fragile:install", None))
        stream = pool.events(log, follow=False)
        assert [next(stream).cluster, next(stream).cluster] == [11, 12]
        with pytest.raises(EventLogError, match="crash: abort") as raised:
            next(stream)
        assert clusters(pool.events(log, cursor=raised.value.cursor, follow=False)) == [14]


@pytest.mark.once
def test_what_is_no_log_is_named(shared, log, tmp_path):
    """A missing file, a folder, a FIFO, other contents and a deleted log each name the cause."""
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "text").write_text("hello")
    (tmp_path / "huge").write_bytes(b"{" * 2**24 + b"{")
    for name, kind, message in [
        ("missing", FileNotFoundError, "No such file.*missing"),
        (".", EventLogError, "it is a directory"),
        ("fifo", EventLogError, "it is no regular file"),
        ("text", EventLogError, "text is not a job event log: it reads b'hello'"),
        ("huge", EventLogError, "huge is not a job event log"),
    ]:
        with pytest.raises(kind, match=message):
            next(shared.events(tmp_path / name))
    with pytest.raises(TypeError, match="path must be"):
        shared.events(3)
    stream = shared.events(log)
    log.unlink()
    with pytest.raises(FileNotFoundError):
        next(stream)


@pytest.mark.once
def test_an_unreadable_log_is_named(log):
    """A log that this user may not read raises PermissionError with its name."""
    log.chmod(0)
    program = """
        import os, sys, condor_isolate
        with condor_isolate.WorkerPool(workers=1) as pool:
            user = os.geteuid()
            os.seteuid(user or 65534)
            try:
                pool.events(sys.argv[1])
            except PermissionError as error:
                print(error.filename)
            os.seteuid(user)
    """
    assert run_program(program, log).stdout == f"{log}\n"


@pytest.mark.once
def test_bad_cursors_are_named(shared, log, tmp_path):
    """A cursor from another log, a later release or nowhere is refused."""
    write(log, 1)
    write(tmp_path / "other", 2, 3)
    good = next(shared.events(log)).cursor
    for cursor, kind, message in [
        (next(shared.events(tmp_path / "other")).cursor, ValueError, "from another log"),
        (shared.events(tmp_path / "other").cursor, ValueError, "from another log"),
        (good.replace(":1:", ":3:"), ValueError, "format 3, from a later"),
        (good[:-3], ValueError, "damaged"),
        ("", ValueError, "not a cursor"),
        (81, TypeError, "cursor must be"),
    ]:
        with pytest.raises(kind, match=message):
            next(shared.events(log, cursor=cursor, follow=False))


@pytest.mark.once
def test_ways_to_stop_waiting(log):
    """A timeout leaves the stream usable, `close` ends it, and shutting the pool down raises."""
    with WorkerPool(workers=1) as pool:
        stream = pool.events(log, timeout=0.02)
        with pytest.raises(CallTimeout, match="no new event"):
            next(stream)
        write(log, 1)
        assert next(stream).cluster == 1
        closing, last = (pool.events(log, cursor=stream.cursor) for _ in range(2))
        threading.Timer(0.02, closing.close).start()
        assert list(closing) == []
    with pytest.raises(PoolClosed):
        next(last)


@pytest.mark.once
def test_a_long_log_is_parsed_ahead_in_order(shared, log):
    """Damage in a batch that was parsed ahead is raised in its turn, and loses no other event."""
    write(log, *range(1, 2001), b"001 (009.000.000) 2020-01-01 00:00:00 no such words\n...\n")
    write(log, *range(2001, 4001))
    stream, seen = shared.events(log, follow=False), []
    with pytest.raises(EventLogError, match="no such") as raised:
        for each in stream:
            seen.append(each.cluster)
    seen += clusters(shared.events(log, cursor=raised.value.cursor, follow=False))
    assert seen == list(range(1, 4001))
