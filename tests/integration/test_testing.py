"""`condor_isolate.testing` gives a private, real HTCondor and leaves nothing behind."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import psutil
import pytest

from condor_isolate.testing import LocalCondor
from condor_isolate.testing._release import find_release
from support import alive, run_program, stopped, wait_for

pytestmark = pytest.mark.once


def submit(condor, *lines):
    with tempfile.NamedTemporaryFile("w", dir=condor.work_dir) as file:
        print(*lines, sep="\n", file=file, flush=True)
        condor.run("condor_submit", file.name)


def processes(condor):
    master = psutil.Process(condor.pid("master"))
    return [master.parent(), master, *master.children(recursive=True)]


@pytest.fixture
def open_folder():
    """A folder that `nobody` can reach too, unlike pytest's own."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)


@pytest.fixture
def nothing_installed(monkeypatch, tmp_path):
    """A machine with neither condor_master nor apt, and an empty cache."""
    monkeypatch.setattr(shutil, "which", lambda *args, **kwargs: None)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("LOCAL_CONDOR_CACHE", str(tmp_path / "cache"))


def test_job_runs_and_moves_to_the_history(condor, tag):
    """A job can write to work_dir, and once it has left the queue only history=True lists it."""
    submit(
        condor,
        "executable = /bin/echo",
        "arguments = hello",
        f"output = {tag}.out",
        f'My.Tag = "{tag}"',
        "queue",
    )
    mine = f'Tag == "{tag}"'
    wait_for(lambda: not condor.jobs(mine), interval=0.2)
    [job] = condor.jobs(mine, ["jobstatus"], history=True)
    assert job == {"ClusterId": job["ClusterId"], "ProcId": 0, "jobstatus": 4}
    assert (condor.work_dir / f"{tag}.out").read_text() == "hello\n"


@pytest.mark.any_daemons
def test_startd_goes_straight_on_after_a_job(private_condor):
    """The startd of 25.14 does not wait for processes that it wrongly believes a job has left."""
    condor = private_condor(execute=True, release="newest")
    submit(condor, "executable = /bin/true", "queue")
    log = condor.work_dir.parent / "log/StartLog"
    wait_for(lambda: log.exists() and "starter exited" in log.read_text(), interval=0.1)
    assert "still-running processes" not in log.read_text()


def test_instances_are_separate(condor, private_condor):
    """Each instance has its own name, settings and queue, and listens on loopback only."""
    other = private_condor(config={"MAX_JOBS_RUNNING": 7, "ENABLE_HISTORY_ROTATION": False})
    submit(other, "executable = /bin/true", "My.Elsewhere = true", "queue 2")
    assert [job["ProcId"] for job in other.jobs("Elsewhere", history=True)] == [0, 1]
    assert condor.jobs("Elsewhere") == []
    assert other.schedd_name != condor.schedd_name
    assert other.run("condor_status", "-schedd", "-af", "Name").split() == [other.schedd_name]
    assert other.run("condor_config_val", "MAX_JOBS_RUNNING") == "7\n"
    sockets = psutil.Process(other.pid()).net_connections()
    assert {socket.laddr.ip for socket in sockets if socket.laddr} == {"127.0.0.1"}


def test_killed_schedd_comes_back_with_its_queue(private_condor):
    """After a kill, wait_ready returns when a new schedd serves the same jobs."""
    condor = private_condor()
    submit(condor, "executable = /bin/true", "queue")
    old = condor.pid()
    os.kill(old, signal.SIGKILL)
    condor.wait_ready()
    assert condor.pid() != old
    assert len(condor.jobs()) == 1


def test_wait_ready_gives_up_on_a_stopped_schedd(private_condor):
    """The wait is bounded even when the schedd never answers."""
    condor = private_condor()
    with stopped(condor.pid()), pytest.raises(RuntimeError, match="not ready"):
        condor.wait_ready(timeout=0.3)


def test_stop_ends_everything():
    """A running job and a stopped schedd are gone when the block ends, and so are the files."""
    with LocalCondor(execute=True) as condor:
        submit(condor, "executable = /bin/sleep", "arguments = 600", "queue")
        wait_for(lambda: condor.jobs("JobStatus == 2"), interval=0.2)
        started = processes(condor)
        os.kill(condor.pid(), signal.SIGSTOP)
    assert [process for process in started if alive(process.pid)] == []
    assert not condor.config_file.parent.exists()
    condor.stop()


def test_daemons_die_with_a_killed_owner():
    """SIGKILL of the test process leaves no daemon and no folder."""
    program = (
        "from condor_isolate.testing import LocalCondor\n"
        "print(LocalCondor().start().work_dir, flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], **pipes) as owner:
        work_dir = Path(owner.stdout.readline().strip())
        started = psutil.Process(owner.pid).children(recursive=True)
        owner.kill()
    assert len(started) >= 4
    wait_for(lambda: not any(alive(process.pid) for process in started))
    assert not work_dir.parent.exists()


def test_daemons_outlive_the_starting_thread_and_a_fork():
    """Only the owning process's end or its own stop() ends the daemons."""
    condor = LocalCondor()
    thread = threading.Thread(target=condor.start)
    thread.start()
    thread.join()
    try:
        assert condor.jobs() == []
    finally:
        condor.stop()
    run_program("""
        import os
        from condor_isolate.testing import LocalCondor
        with LocalCondor() as condor:
            if os.fork() == 0:
                raise SystemExit
            os.wait()
            assert condor.jobs() == []
    """)


def test_own_directory_keeps_the_queue(open_folder):
    """With directory=, the files stay and a later instance finds the jobs."""
    with LocalCondor(directory=open_folder / "pool") as condor:
        submit(condor, "executable = /bin/true", "queue 3")
    with LocalCondor(directory=open_folder / "pool") as condor:
        assert len(condor.jobs()) == 3


def test_installed_master_is_preferred(monkeypatch, tmp_path):
    """With condor_master on PATH, that one runs and nothing is fetched."""
    monkeypatch.setenv("PATH", f"{find_release(None)}/sbin{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("LOCAL_CONDOR_RELEASE", raising=False)
    monkeypatch.setenv("LOCAL_CONDOR_CACHE", str(tmp_path / "cache"))
    with LocalCondor() as condor:
        assert condor.jobs() == []
    assert not (tmp_path / "cache").exists()


@pytest.mark.any_daemons
@pytest.mark.parametrize(("wanted", "other"), [("23.9", "newest"), ("newest", "23.9")])
def test_release_is_chosen(monkeypatch, wanted, other):
    """The keyword overrides the variable, which overrides an installed condor_master."""
    monkeypatch.setenv("PATH", f"{find_release(other)}/sbin{os.pathsep}{os.environ['PATH']}")
    for variable, keyword in ((other, wanted), (wanted, None)):
        monkeypatch.setenv("LOCAL_CONDOR_RELEASE", variable)
        with LocalCondor(release=keyword) as condor:
            version = condor.run("condor_status", "-schedd", "-af", "CondorVersion")
        major = int(version.split()[1].partition(".")[0])
        assert major >= 25 if wanted == "newest" else major == 23


def test_unknown_release_is_refused(monkeypatch):
    """The error names where the release came from, and the choices."""
    with pytest.raises(
        ValueError, match=r"^release must be '23.9' or '25.14' or 'newest', not 23.9$"
    ):
        LocalCondor(release=23.9)
    monkeypatch.setenv("LOCAL_CONDOR_RELEASE", "forky")
    with pytest.raises(ValueError, match=r"^LOCAL_CONDOR_RELEASE must be .*, not 'forky'$"):
        LocalCondor()


def test_error_says_what_to_install(nothing_installed):
    """With no condor_master and no apt, the error names the package."""
    with pytest.raises(RuntimeError, match=r"(?s)apt-get.*Install HTCondor.*`condor`"):
        LocalCondor().start()


def test_cache_behind_a_link_is_refused(nothing_installed, tmp_path):
    """Programs are not run from a cache that someone else could have put there."""
    (tmp_path / "cache").symlink_to(tmp_path)
    with pytest.raises(RuntimeError, match="is a link or is not yours"):
        LocalCondor().start()


def test_broken_config_fails_with_the_daemons_words():
    """A master that cannot start is reported with its own message, and leaves no folder."""
    condor = LocalCondor(config={"if": "1"})
    with pytest.raises(RuntimeError, match="Configuration Error"):
        condor.start()
    assert not condor.config_file.parent.exists()


def test_misuse_is_named(condor):
    """Each wrong use gets an error that says what was wrong."""
    with pytest.raises(ValueError, match="one line"):
        LocalCondor(config={"A": "1\nB = 2"})
    with pytest.raises(RuntimeError, match="not running"):
        LocalCondor().jobs()
    with pytest.raises(RuntimeError, match="already running"):
        condor.start()
    with pytest.raises(TypeError, match="list of names"):
        condor.jobs("true", "JobStatus")
    with pytest.raises(FileNotFoundError, match="condor_nothing"):
        condor.run("condor_nothing")
    with pytest.raises(RuntimeError, match=r"condor_q ended with status 1: .*-nonsense"):
        condor.run("condor_q", "-nonsense")
    with pytest.raises(ProcessLookupError, match="condor_credd"):
        condor.pid("credd")


def test_import_does_not_need_pytest():
    """The context manager is usable where pytest is not installed."""
    run_program("import sys; sys.modules['pytest'] = None; import condor_isolate.testing")


def test_fixture_comes_with_the_package(tmp_path):
    """Another project's test gets `local_condor` with no set-up."""
    (tmp_path / "test_theirs.py").write_text(
        "import os\n"
        "def test_it(local_condor):\n"
        "    assert os.environ['CONDOR_CONFIG'] == str(local_condor.config_file)\n"
        "    assert local_condor.jobs() == []\n"
    )
    assert "1 passed" in run_program(["-m", "pytest", "-q"], cwd=tmp_path).stdout
