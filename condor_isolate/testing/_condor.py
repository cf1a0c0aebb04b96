"""`LocalCondor`: start, inspect and stop a private HTCondor."""

from __future__ import annotations

import contextlib
import json
import os
import pwd
import secrets
import shutil
import stat
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import psutil

from condor_isolate.testing import _config
from condor_isolate.testing._release import choose_release, find_release


class LocalCondor:
    """A real HTCondor of your own, on loopback. Its daemons never outlive this process.

        with LocalCondor() as condor, WorkerPool(env=condor.env) as pool:
            pool.submit({"executable": "/bin/true", "initialdir": condor.work_dir}).result()
            assert len(condor.jobs()) == 1

    A `with` block calls `start` and `stop`. Under root, the daemons and jobs run as `nobody`.

    Args:
        execute: Whether jobs run. Otherwise they only queue.
        config: HTCondor settings to add or override.
        directory: A folder for HTCondor's files, which is kept, with its queue and history. The
            default is a temporary folder that `stop` removes.
        release: The daemons' release, "23.9" or "newest". "25.14" works while that is the newest.
            The default is the variable LOCAL_CONDOR_RELEASE. With neither, the installed daemons
            are used, or else 23.9. Debian's package of a release is downloaded once, into a cache
            that the variable LOCAL_CONDOR_CACHE can name. That needs `apt-get` and `dpkg`, but not
            root.

    Attributes:
        schedd_name: The schedd's name in the collector.
        config_file: The file that CONDOR_CONFIG must name for clients to use this HTCondor.
        work_dir: A folder in which both you and the jobs can read and write.

    Raises:
        ValueError: `release` is unknown, or a setting has a line break or ends in a backslash.
    """

    def __init__(
        self,
        *,
        execute: bool = False,
        config: Mapping[str, object] | None = None,
        directory: str | os.PathLike[str] | None = None,
        release: str | None = None,
    ) -> None:
        unique = f"condor-{secrets.token_hex(6)}"
        self._execute = execute
        self._release = choose_release(release)
        self._overrides = _config.checked_overrides(config or {})
        self._temporary = directory is None
        self._directory = Path(directory or Path(tempfile.gettempdir(), unique)).resolve()
        self._keeper: psutil.Popen | None = None  # the process that runs `_keeper.py`
        self._owner = 0  # the id of the process that called `start`

        self.schedd_name = self._overrides.pop("SCHEDD_NAME", unique)
        if "@" not in self.schedd_name:
            self.schedd_name += "@localhost"
        self.config_file = self._directory / "condor_config"
        self.work_dir = self._directory / "work"

    @property
    def env(self) -> dict[str, str]:
        """The variables that lead a client to this HTCondor. Pass them to a pool as `env`."""
        return {"CONDOR_CONFIG": str(self.config_file)}

    def __enter__(self) -> LocalCondor:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> LocalCondor:
        """Start the daemons, and wait until the schedd answers.

        Returns:
            This `LocalCondor`.

        Raises:
            RuntimeError: It is running already, or the daemons cannot be found or do not start.
            PermissionError: Under root, `nobody` cannot enter the folder of the daemons or files.
        """
        if self._keeper is not None:
            raise RuntimeError("this LocalCondor is already running")
        self._installation = find_release(self._release)
        if os.geteuid() == 0:
            account = pwd.getpwnam("nobody")
        else:
            account = pwd.getpwuid(os.geteuid())
        self._owner = os.getpid()
        try:
            self._make_folders(account)
            self._write_config(account)
            self._launch(account)
            self.wait_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """Kill the daemons and their jobs, and wait until they are gone.

        A second call does nothing, and neither does a call in a forked child.
        """
        if self._owner != os.getpid():  # Never started, or we are a fork of the owner.
            return
        if self._keeper is not None:
            with contextlib.suppress(psutil.NoSuchProcess):
                self._keeper.terminate()
            self._keeper.wait()
            self._keeper = None
        if self._temporary:
            shutil.rmtree(self._directory, ignore_errors=True)

    def wait_ready(self, timeout: float = 60) -> None:
        """Wait until the schedd answers and the collector has its address.

        Call this after a test has killed a daemon, which HTCondor then starts again.

        Args:
            timeout: The most seconds to wait.

        Raises:
            RuntimeError: HTCondor was not ready in time. The message has the ends of its logs.
        """
        deadline = time.monotonic() + timeout
        problem: object = "the schedd did not start"
        while self._running_keeper().poll() is None and time.monotonic() < deadline:
            try:
                address = (self._directory / "log/.schedd_address").read_text().partition("\n")[0]
                self.run("condor_q", "-totals", timeout=deadline - time.monotonic())
                if address in self.run("condor_status", "-schedd", "-af", "MyAddress").split():
                    return
                problem = "the collector has not heard from the schedd"
            except FileNotFoundError:
                pass
            except (RuntimeError, subprocess.TimeoutExpired) as error:
                problem = error
            time.sleep(0.02)
        raise RuntimeError(f"HTCondor is not ready: {problem}\n{self._log_tails()}")

    def pid(self, daemon: str = "schedd") -> int:
        """Return a daemon's process id, so that a test can stop or kill the daemon.

        Args:
            daemon: "schedd", "collector", "master", or with `execute` "negotiator" or "startd".

        Raises:
            ProcessLookupError: That daemon is not running.
        """
        program = f"condor_{daemon.lower()}"
        masters = self._running_keeper().children()
        processes = list(masters)
        for master in masters:
            processes += master.children()
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                # Unpacked daemons all bear the loader's name, so go by the command line.
                if any(os.path.basename(word) == program for word in process.cmdline()):
                    return process.pid
        raise ProcessLookupError(f"{program} is not running")

    @contextlib.contextmanager
    def stalled(self) -> Iterator[None]:
        """Keep the schedd from answering, for the length of a `with` block.

        A submit with a `timeout` then ends in `OutcomeUnknown` if it has sent its jobs, and in
        `CallTimeout` if it first had to ask the schedd something. To get the former, make a submit
        of the same kind just before: with no key, or with a key and a `key_store`.
        """
        schedd = psutil.Process(self.pid())
        schedd.suspend()
        try:
            while schedd.status() != psutil.STATUS_STOPPED:
                time.sleep(0.001)
            yield
        finally:
            with contextlib.suppress(psutil.NoSuchProcess):
                schedd.resume()

    def run(self, tool: str, *args: str | int | os.PathLike[str], timeout: float = 120) -> str:
        """Run one of HTCondor's commands in `work_dir`.

        Args:
            tool: The command's name, such as "condor_q".
            args: Its arguments.
            timeout: The most seconds that it may take.

        Returns:
            What the command printed on its standard output.

        Raises:
            RuntimeError: The command failed. The message quotes its output.
            FileNotFoundError: HTCondor has no such command.
            subprocess.TimeoutExpired: The command took longer than `timeout`.
        """
        self._running_keeper()
        program = shutil.which(tool, path=f"{self._installation}/bin:{self._installation}/sbin")
        if program is None:
            raise FileNotFoundError(f"HTCondor in {self._installation} has no tool {tool!r}")
        done = subprocess.run(
            [program, *map(str, args)],
            cwd=self.work_dir,
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="surrogateescape",
            timeout=timeout,
        )
        if done.returncode:
            said = (done.stderr or done.stdout).strip()
            raise RuntimeError(f"{tool} ended with status {done.returncode}: {said}")
        return done.stdout

    def jobs(
        self, constraint: str = "true", attrs: Iterable[str] = (), *, history: bool = False
    ) -> list[dict[str, Any]]:
        """List jobs as HTCondor's own commands report them, without the bindings or a pool.

        Args:
            constraint: A ClassAd expression that selects the jobs.
            attrs: The attributes to give besides ClusterId and ProcId. The default is all.
            history: Whether to include the jobs that have left the queue.

        Returns:
            A dict of attributes for each job, in order of id. No job is listed twice.
        """
        if isinstance(attrs, str):
            raise TypeError(f"attrs must be a list of names, such as [{attrs!r}]")
        options = ["-json", "-constraint", constraint]
        if names := list(attrs):
            options += ["-attributes", ",".join(["ClusterId", "ProcId", *names])]
        # The queue comes first: a job that leaves it meanwhile is in the history by then.
        replies = [self.run("condor_q", "-allusers", *options)]
        if history and any(self._directory.glob("spool/history*")):
            replies.append(self.run("condor_history", *options))
        by_id = {}
        for reply in replies:
            for ad in json.loads(reply.strip() or "[]", strict=False):
                by_id[ad["ClusterId"], ad["ProcId"]] = ad
        spelling = {name.lower(): name for name in names}  # The tools differ in their capitals.
        return [
            {spelling.get(name.lower(), name): value for name, value in by_id[job].items()}
            for job in sorted(by_id)
        ]

    def _make_folders(self, account: pwd.struct_passwd) -> None:
        self._directory.mkdir(parents=True, exist_ok=not self._temporary)
        if os.geteuid() == 0:
            _require_open(self._installation)
            _require_open(self._directory.parent)
        subfolders = [self._directory / name for name in _config.FOLDERS]
        for folder in (self._directory, *subfolders):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            if os.geteuid() == 0:
                os.chown(folder, account.pw_uid, account.pw_gid)
        for stale in self._directory.glob("log/.*_address"):
            stale.unlink()

    def _write_config(self, account: pwd.struct_passwd) -> None:
        settings = _config.settings(
            self._installation, self._directory, account, self.schedd_name, self._execute
        )
        # Overrides follow as lines of their own, so that "$(NAME) more" can extend a setting.
        lines = [f"{name} = {value}\n" for name, value in settings.items()]
        lines += [f"{name} = {value}\n" for name, value in self._overrides.items()]
        for file, text in (
            (self.config_file, "".join(lines)),
            (self._directory / "identities", _config.identities(account)),
        ):
            file.write_text(text, encoding="utf-8")
            file.chmod(0o644)

    def _launch(self, account: pwd.struct_passwd) -> None:
        keeper = Path(__file__).with_name("_keeper.py")
        master = self._installation / "sbin/condor_master"
        temporary = ""
        if self._temporary:
            temporary = str(self._directory)
        arguments = (keeper, self._owner, account.pw_uid, account.pw_gid, master, temporary)
        with open(self._directory / "log/master.out", "wb") as output:
            self._keeper = psutil.Popen(
                [sys.executable, *map(str, arguments)],
                cwd=self._directory,
                env=self._environment(),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def _running_keeper(self) -> psutil.Popen:
        if self._keeper is None:
            raise RuntimeError("this LocalCondor is not running: use `with`, or call start()")
        return self._keeper

    def _environment(self) -> dict[str, str]:
        """Our environment, less the variables that would override the configuration."""
        kept = {k: v for k, v in os.environ.items() if not k.upper().startswith("_CONDOR_")}
        return {**kept, **self.env}

    def _log_tails(self) -> str:
        lines = []
        for name in ("master.out", "MasterLog", "SchedLog"):
            with contextlib.suppress(FileNotFoundError):
                text = (self._directory / "log" / name).read_text(errors="replace")
                lines += [f"{name}: {line}" for line in text.splitlines()[-8:]]
        return "\n".join(lines)


def _require_open(path: Path) -> None:
    """Raise unless every user may enter this folder, and each folder above it."""
    for folder in (path, *path.parents):
        if not folder.stat().st_mode & stat.S_IXOTH:
            raise PermissionError(
                f"under root HTCondor runs as nobody, who cannot enter {folder}; open that "
                "folder, or choose another with directory=, TMPDIR or LOCAL_CONDOR_CACHE"
            )
