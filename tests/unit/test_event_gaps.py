"""Whatever happens to a log between two reads, the reader gives every event or `EventGap`."""

import random
import re
from collections import Counter

import pytest
from integration.test_events import event, rotate, write

from condor_isolate import EventGap
from condor_isolate._events import cursors, reader

pytestmark = pytest.mark.any_daemons


@pytest.fixture(autouse=True)
def _no_pauses(monkeypatch):
    """No rotation here is ever half done, so a second look would show nothing new."""
    monkeypatch.setattr(reader, "_READ_ATTEMPTS", 1)


class Follower:
    """Reads a log as `EventStream` does, but needs no worker to parse the events."""

    def __init__(self, log):
        self.log, self.seen = log, []
        self.reader = reader.Reader(str(log))
        self.stored = str(self.reader.cursor)

    def read(self, most=10**6):
        while most and (entries := self.reader.read()[:most]):
            self.seen += [int(re.search(rb"\((\d+)", entry.text)[1]) for entry in entries]
            self.reader.cursor, self.stored = entries[-1].after, str(entries[-1].after)
            most -= len(entries)

    def restart(self):
        self.reader = reader.Reader(str(self.log), cursors.parse(self.stored))


def run_history(log, seed):
    """Do random things to a log and its follower. Returns how that ended."""
    chance = random.Random(seed)
    keep, follower = chance.choice([1, 1, 2, 4]), Follower(log)
    written, destroyed = 0, False
    steps = ["write", "rotate", "read", "read one", "restart", "truncate"]
    try:
        for step in chance.choices(steps, [8, 6, 3, 1, 1, 1], k=25):
            if step == "write":
                write(log, event(written).removesuffix(chance.choice([b"", b"", b"\n"])))
                written += 1
            elif step == "rotate":
                destroyed |= log.with_suffix(f".{keep}").exists()
                rotate(log, keep)
            elif step == "restart":
                follower.restart()
            elif step != "truncate":
                follower.read(1 if step == "read one" else written + 1)
            # Truncating a file leaves no trace for a reader that has had no event from it.
            elif follower.seen and event(follower.seen[-1]).strip() in log.read_bytes():
                log.write_bytes(b"")
                destroyed = True
        follower.read()
    except EventGap:
        assert destroyed, f"seed {seed}: a gap was reported, but every file is whole"
        assert follower.seen == list(range(len(follower.seen))), f"seed {seed}"
        return "gap"
    assert follower.seen == list(range(written)), f"seed {seed}"
    return "complete, although files were lost" if destroyed else "complete"


def test_every_event_comes_in_order_or_a_gap_is_raised(tmp_path):
    """This holds for seeded histories of writes, rotations, truncations and restarts."""
    endings = Counter()
    for seed in range(600):
        (tmp_path / "log").touch()
        endings[run_history(tmp_path / "log", seed)] += 1
        for file in tmp_path.iterdir():
            file.unlink()
    assert len(endings) == 3 and min(endings.values()) >= 10, endings


def test_a_new_file_with_the_old_inode_is_not_taken_for_the_empty_log(tmp_path):
    """The cursor is given the new file's inode, since not every file system reuses them."""
    log = tmp_path / "log"
    log.touch()
    start = cursors.parse(Follower(log).stored)
    for number in range(2):
        write(log, number)
        rotate(log, keep=1)
    reused = start._replace(mark=start.mark._replace(inode=log.stat().st_ino))
    with pytest.raises(EventGap, match="replaced"):
        reader.Reader(str(log), reused).read()


def test_a_cursor_of_format_1_at_the_start_of_a_log_still_opens(tmp_path):
    """It knows its file by the inode alone, also after a rotation."""
    log = tmp_path / "log"
    log.touch()
    follower = Follower(log)
    mark = f"{log.stat().st_ino}.0.0.e3b0c44298fc1c14"
    follower.stored = f"condor-isolate-events:1:{cursors.log_id(str(log))}:{mark}"
    write(log, 0)
    rotate(log)
    write(log, 1)
    follower.restart()
    follower.read()
    assert follower.seen == [0, 1]
