"""What the tests of the record of keys share. It uses only the public API."""

import contextlib
import shutil
import sqlite3
import tempfile
import time
from pathlib import Path

import psycopg
import pytest

from condor_isolate import WorkerPool
from condor_isolate.testing import LocalCondor
from support import wait_for
from support.settling import ids_of, job

#: For the `store` fixture. None stands for the default record.
every_record = pytest.mark.parametrize("store", [None, "sqlite", "postgresql"], indirect=True)


@pytest.fixture
def stores(postgres, tmp_path, tag):
    """A `key_store=` of each kind, for a test whose fault takes too long to make three times."""
    postgres.execute(f"CREATE SCHEMA {tag}")  # A database would cost hundreds of files.
    return {
        "default": None,
        "sqlite": str(tmp_path / "keys.db"),
        "postgresql": f"{postgres.url()}?options=-csearch_path%3D{tag}",
    }


@contextlib.contextmanager
def pools_for(stores, **options):
    """Yield a pool for each of these stores, under the store's name."""
    with contextlib.ExitStack() as stack:
        pools = {}
        for name, store in stores.items():
            pools[name] = stack.enter_context(WorkerPool(workers=1, key_store=store, **options))
        yield pools


def order(pool, tag, **options):
    """Submit one job whose key is its tag, and return its ids."""
    return ids_of(pool.submit(job(tag), key=tag, **options).result())


def order_in_new_pool(tag, **pool_options):
    with WorkerPool(workers=1, **pool_options) as pool:
        return order(pool, tag, timeout=30)


def campaign(pool, tag, size):
    """Submit the jobs 0 to `size` - 1 under the key `tag`, and return their ids."""
    jobs = [job(tag, **{"MY.Number": number}) for number in range(size)]
    return [tuple(future.result()) for future in pool.submit_many(jobs, key=tag)]


def numbers(condor, tag):
    """The numbers of a campaign's jobs. Unlike `ids`, this counts two jobs that have one id."""
    options = ["-constraint", f'Tag == "{tag}"', "-af", "Number"]
    listed = condor.run("condor_q", "-allusers", *options) + condor.run("condor_history", *options)
    return sorted(map(int, listed.split()))


def home_at(folder):
    """The `config=` of a pool that keeps its default record in this folder."""
    return {"ISOLATE_STATE_HOME": str(folder)}


def records_in(folder):
    """The default records under a folder."""
    return sorted(Path(folder).rglob("keys-*.sqlite"))


def execute(store, statement, values=()):
    """Run a statement in a store of either kind, and return its rows."""
    if str(store).startswith("postgresql:"):
        connection = psycopg.connect(store, autocommit=True)
        statement = statement.replace("?", "%s")
    else:
        connection = sqlite3.connect(store, isolation_level=None)
    with contextlib.closing(connection):
        cursor = connection.execute(statement, values)
        if cursor.description:
            return cursor.fetchall()
        return None


def lose_history(condor, tag):
    """End the jobs with this tag, and see that their records leave a `SMALL_HISTORY`."""
    file = condor.work_dir / "large"
    file.write_text(f'executable = /bin/true\n+Tag = "large"\n+Pad = "{"x" * 20_000}"\nqueue 3\n')
    constraint = f'regexp("^{tag}", Tag)'

    def remove(which):
        if condor.jobs(which, ["Tag"]):
            with contextlib.suppress(RuntimeError):  # The jobs may have left in the meantime.
                condor.run("condor_qedit", "-constraint", which, "LeaveJobInQueue", "false")
                condor.run("condor_rm", "-constraint", which)
        wait_for(lambda: not condor.jobs(which, ["Tag"]), what="the jobs to leave the queue")

    def is_lost():
        condor.run("condor_submit", file)
        remove('Tag == "large"')
        return not condor.jobs(constraint, ["Tag"], history=True)

    remove(constraint)
    wait_for(is_lost, what="the history to rotate")


#: A history with room for a few dozen jobs.
SMALL_HISTORY = {"MAX_HISTORY_LOG": 30_000, "MAX_HISTORY_ROTATIONS": 1}


@pytest.fixture(scope="module")
def forgetful_condor():
    with LocalCondor(config=SMALL_HISTORY) as condor:
        yield condor


@pytest.fixture
def forgetful(forgetful_condor, monkeypatch):
    """An HTCondor for `lose_history`, which a module's tests share."""
    monkeypatch.setenv("CONDOR_CONFIG", str(forgetful_condor.config_file))
    return forgetful_condor


@pytest.fixture
def restartable(private_condor):
    """A function like `private_condor`, for an HTCondor whose folder outlasts `stop`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        with contextlib.ExitStack() as stack:

            def start(**options):
                condor = private_condor(directory=Path(folder, "condor"), **options)
                stack.callback(condor.stop)
                return condor

            yield start


def schedd_attribute(condor, name):
    return condor.run("condor_status", "-schedd", "-af", name).strip()


def birth_of(condor):
    """When the schedd's job queue was made, in whole seconds since the epoch."""
    return int(schedd_attribute(condor, "JobQueueBirthdate"))


def guessing(condor, name):
    """The `env=` of a client whose bindings take the local schedd to have this name.

    Unless the schedd's files give its name, as those of 23.9 may not, the bindings make one up from
    the client's host name. SCHEDD_NAME stands in for that.
    """
    lines = (condor.config_file.parent / "log/.schedd_address").read_text().splitlines(True)
    nameless = condor.work_dir / "nameless_address"
    nameless.write_text("".join(lines[:3]))
    return {
        "_CONDOR_SCHEDD_NAME": name,
        "_CONDOR_SCHEDD_ADDRESS_FILE": str(nameless),
        "_CONDOR_SCHEDD_SUPER_ADDRESS_FILE": str(nameless),
        "_CONDOR_SCHEDD_DAEMON_AD_FILE": str(condor.work_dir / "missing"),
    }


def await_second(second):
    """HTCondor tells the time in whole seconds, so only a later second counts as later."""
    wait_for(lambda: time.time() >= second, what="the clock")


def reinstall(condor, *, keeps_history=False):
    """Start a `restartable` HTCondor again without its queue, so that its numbers start again."""
    born = birth_of(condor)
    spool = condor.config_file.parent / "spool"
    next_second = int(time.time()) + 1
    condor.stop()
    if keeps_history:
        for file in spool.glob("job_queue.log*"):
            file.unlink()
    else:
        shutil.rmtree(spool)
    await_second(next_second)
    condor.start()
    assert birth_of(condor) > born
    assert condor.jobs() == []


class Gate:
    """A command whose first run waits until the gate is opened. Later runs do not wait."""

    def __init__(self, folder, name):
        self.command = folder / f"{name}-command"
        self._runs = folder / f"{name}-runs"
        self._opened = folder / f"{name}-opened"
        self._runs.write_text("")
        self.command.write_text(
            "#!/bin/sh\n"
            f"earlier=$(cat {self._runs})\n"
            f"printf . >> {self._runs}\n"
            f'while [ -z "$earlier" ] && [ ! -e {self._opened} ]; do sleep 0.05; done\n'
            "printf output\n"
        )
        self.command.chmod(0o755)

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.open()

    def job(self, tag):
        """A description that takes its one item from the command."""
        return f'executable = /bin/true\nMY.Tag = "{tag}"\nqueue from {self.command} |'

    def runs(self):
        return len(self._runs.read_text())

    def open(self):
        self._opened.touch()
