"""Start, inspect and stop a private HTCondor."""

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
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import psutil

from condor_isolate.testing import _config
from condor_isolate.testing._release import choose_release, find_release


class LocalCondor:
    """A real HTCondor of your own, on loopback. Its daemons never outlive this process.

    Jobs only queue, unless `execute` is true. `config` adds or overrides HTCondor settings.
    Files go to a temporary folder that `stop` removes, or to `directory`, which is kept, with its
    queue and history. Under root the daemons and jobs run as `nobody`.

    `release` is "23.9" or "25.14", and defaults to the variable LOCAL_CONDOR_RELEASE. Without
    either, the daemons are the installed ones, or else 23.9.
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
        self._overrides = {name.upper(): str(value) for name, value in (config or {}).items()}
        for name, value in self._overrides.items():
            if "\n" in name + value or value.endswith("\\"):
                raise ValueError(f"config[{name!r}] must be one line with no trailing backslash")
        self._temporary = directory is None
        self._directory = Path(directory or Path(tempfile.gettempdir(), unique)).resolve()
        self._keeper: psutil.Popen | None = None
        self._owner = 0

        #: The schedd's name in the collector.
        self.schedd_name = self._overrides.pop("SCHEDD_NAME", unique)
        if "@" not in self.schedd_name:
            self.schedd_name += "@localhost"
        #: The file that CONDOR_CONFIG must name for clients to use this HTCondor.
        self.config_file = self._directory / "condor_config"
        #: A folder in which both you and the jobs can read and write.
        self.work_dir = self._directory / "work"

    @property
    def env(self) -> dict[str, str]:
        """The variables to add to a client's environment."""
        return {"CONDOR_CONFIG": str(self.config_file)}

    def __enter__(self) -> LocalCondor:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> LocalCondor:
        """Start the daemons, and return once the schedd answers."""
        if self._keeper is not None:
            raise RuntimeError("this LocalCondor is already running")
        self._installation = find_release(self._release)
        account = pwd.getpwuid(os.geteuid()) if os.geteuid() else pwd.getpwnam("nobody")
        self._owner = os.getpid()
        try:
            self._prepare(account)
            self._launch(account)
            self.wait_ready()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """Kill the daemons and their jobs, and return once they are gone. Harmless twice."""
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
        """Wait until the schedd answers and the collector has its address, as after a restart."""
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
        """Return the process id of "schedd", "collector", "master", "negotiator" or "startd"."""
        program = f"condor_{daemon.lower()}"
        masters = self._running_keeper().children()
        for process in masters + [child for master in masters for child in master.children()]:
            with contextlib.suppress(psutil.NoSuchProcess):
                # Unpacked daemons all bear the loader's name, so go by the command line.
                if any(os.path.basename(word) == program for word in process.cmdline()):
                    return process.pid
        raise ProcessLookupError(f"{program} is not running")

    def run(self, tool: str, *args: str | int | os.PathLike[str], timeout: float = 120) -> str:
        """Run a tool such as "condor_q" in `work_dir` and return its output.

        If the tool fails, raise a RuntimeError that quotes it.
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
        """Return the matching jobs in order of id, as HTCondor's own tools report them.

        Each has ClusterId, ProcId and `attrs`, or every attribute if `attrs` is empty. With
        `history`, jobs that have left the queue count too, each once.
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
        ads = [ad for reply in replies for ad in json.loads(reply.strip() or "[]", strict=False)]
        by_id = {(ad["ClusterId"], ad["ProcId"]): ad for ad in ads}
        spelling = {name.lower(): name for name in names}  # The two tools differ in this.
        return [
            {spelling.get(name.lower(), name): value for name, value in by_id[job].items()}
            for job in sorted(by_id)
        ]

    def _prepare(self, account: pwd.struct_passwd) -> None:
        self._directory.mkdir(parents=True, exist_ok=not self._temporary)
        if os.geteuid() == 0:
            _require_open(self._installation)
            _require_open(self._directory.parent)
        for folder in (self._directory, *(self._directory / name for name in _config.FOLDERS)):
            folder.mkdir(exist_ok=True)
            folder.chmod(0o755)
            if os.geteuid() == 0:
                os.chown(folder, account.pw_uid, account.pw_gid)
        for stale in self._directory.glob("log/.*_address"):
            stale.unlink()
        settings = _config.settings(
            self._installation, self._directory, account, self.schedd_name, self._execute
        )
        # Overrides follow as lines of their own, so that "$(NAME) more" can extend a setting.
        lines = [f"{k} = {v}\n" for k, v in (*settings.items(), *self._overrides.items())]
        for file, text in (
            (self.config_file, "".join(lines)),
            (self._directory / "identities", _config.identities(account)),
        ):
            file.write_text(text, encoding="utf-8")
            file.chmod(0o644)

    def _launch(self, account: pwd.struct_passwd) -> None:
        keeper = Path(__file__).with_name("_keeper.py")
        master = self._installation / "sbin/condor_master"
        temporary = self._directory if self._temporary else ""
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
    for folder in (path, *path.parents):
        if not folder.stat().st_mode & stat.S_IXOTH:
            raise PermissionError(
                f"under root HTCondor runs as nobody, who cannot enter {folder}; open that "
                "folder, or choose another with directory=, TMPDIR or LOCAL_CONDOR_CACHE"
            )
