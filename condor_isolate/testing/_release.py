"""Find HTCondor's daemons and tools, or unpack them from Debian's package.

The bindings' wheel holds no daemons. Nothing here installs anything system-wide or needs root.
"""

from __future__ import annotations

import fcntl
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# Debian 13 and Debian testing. Debian 12 has no condor package, but its apt can fetch these.
_NEWEST = "newest"
_SUITES = {"23.9": "trixie", "25.14": "forky", _NEWEST: "testing"}
_DEFAULT = "23.9"
_KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
_PROGRAM_FOLDERS = {"bin": "usr/bin", "sbin": "usr/sbin", "libexec": "usr/libexec/condor"}


def choose_release(release: str | None) -> str | None:
    """Return the release that the argument or the environment asks for, or None for any."""
    source = "release"
    if release is None:
        source = "LOCAL_CONDOR_RELEASE"
        release = os.environ.get(source) or None
    if release is not None and release not in _SUITES:
        raise ValueError(f"{source} must be {' or '.join(map(repr, _SUITES))}, not {release!r}")
    return release


def find_release(release: str | None) -> Path:
    """Return the folder that holds the `bin`, `sbin` and `libexec` of this release, or of any."""
    # An ordinary user's PATH often lacks /usr/sbin.
    search = os.pathsep.join([*os.get_exec_path(), "/usr/sbin"])
    if release is None and (master := shutil.which("condor_master", path=search)):
        return Path(master).resolve().parent.parent
    default = Path(tempfile.gettempdir(), f"condor-isolate-daemons-{os.geteuid()}")
    cache = Path(os.environ.get("LOCAL_CONDOR_CACHE") or default).absolute()
    if release is None:
        release = _DEFAULT
    try:
        _claim(cache)
        if release != _DEFAULT:  # The default lies at the top, where existing caches have it.
            cache /= release
            _claim(cache)
        _fill(cache, release)
    except (OSError, RuntimeError) as error:
        raise RuntimeError(
            f"Debian's package of HTCondor {release} could not be unpacked: {error}\n"
            "Install HTCondor (the package is called `condor` for both apt and dnf), or put the "
            "folder that holds condor_master on PATH. It is used when no release is asked for."
        ) from error
    return cache


def _claim(cache: Path) -> None:
    """Make the cache's folder if it is missing, and check that it is this user's."""
    if not cache.exists():
        cache.mkdir(mode=0o755, parents=True, exist_ok=True)
        cache.chmod(0o755)
    # We run what we find there, and the default name in a shared folder is easy to guess.
    if cache.is_symlink() or cache.stat().st_uid != os.geteuid():
        raise RuntimeError(f"{cache} is a link or is not yours; set LOCAL_CONDOR_CACHE")


def _fill(cache: Path, release: str) -> None:
    """Download and unpack the release, unless this or another process has done so."""
    with open(cache / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if (cache / "ready").exists():
            return
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            mirror = _mirror()
            _say(f"fetching Debian's package of HTCondor {release} into {cache} (only once)")
            packages = _download(mirror, _SUITES[release], "condor", Path(scratch))
            _require_release(packages, release)
            _say(f"unpacking {len(packages)} packages")
            for package in packages:
                _run("dpkg", "-x", str(package), str(cache / "root"))
        _write_launchers(cache)
        (cache / "ready").touch()


def _mirror() -> str:
    """Return the Debian mirror that this machine's apt already uses."""
    uris = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)")
    for uri in uris.split():
        if uri.endswith(("/debian/", "/debian.list/")):
            return uri
    raise RuntimeError("apt has no Debian mirror configured")


def _download(mirror: str, suite: str, package: str, apt: Path) -> list[Path]:
    """Fetch the package and all it depends on, with an apt that believes nothing is installed."""
    for folder in ("lists/partial", "cache/archives/partial", "none"):
        (apt / folder).mkdir(parents=True)
    (apt / "status").touch()
    (apt / "sources.list").write_text(f"deb [signed-by={_KEYRING}] {mirror} {suite} main\n")
    settings = {
        "Debug::NoLocking": "1",
        "Dir::Etc::parts": apt / "none",  # The system's hooks would act on the system's cache.
        "Dir::Etc::sourcelist": apt / "sources.list",
        "Dir::Etc::sourceparts": apt / "none",
        "Dir::State::lists": apt / "lists",
        "Dir::State::status": apt / "status",
        "Dir::Cache": apt / "cache",
    }
    # Keep the system's settings for reaching its mirror, and for judging the mirror's dates.
    lines = re.findall(r"(?im)^Acquire::(?:.*proxy|Check-).*", _run("apt-config", "dump"))
    lines += [f'{name} "{value}";' for name, value in settings.items()]
    (apt / "apt.conf").write_text("\n".join(lines) + "\n")
    env = {**os.environ, "APT_CONFIG": str(apt / "apt.conf")}
    _run("apt-get", "-qq", "update", env=env)
    _run("apt-get", "-qq", "install", "-d", "--no-install-recommends", package, env=env)
    return sorted((apt / "cache/archives").glob("*.deb"))


def _require_release(packages: list[Path], release: str) -> None:
    """Debian testing moves on to later releases, which must not run under this one's name."""
    for package in packages:
        name, version = package.name.split("_")[:2]
        if name == "condor" and release != _NEWEST and not version.startswith(f"{release}."):
            raise RuntimeError(
                f"Debian {_SUITES[release]} has version {version} instead; "
                f'release="{_NEWEST}" takes whichever Debian testing has'
            )


def _write_launchers(cache: Path) -> None:
    """Start each program through the unpacked loader: it may need a newer glibc than the host's."""
    root = cache / "root"
    loader = next(root.glob("usr/lib/*-linux-gnu*/ld*.so.*"), None)
    if loader is None:
        raise RuntimeError(f"no dynamic loader was unpacked into {root}")
    libraries = f"{loader.parent}:{root / 'usr/lib'}"
    for name, source in _PROGRAM_FOLDERS.items():
        (cache / name).mkdir(exist_ok=True)
        (cache / name).chmod(0o755)
        for program in (root / source).glob("condor_*"):
            if _is_binary(program):
                command = [loader, "--argv0", program.name, "--library-path", libraries, program]
                launcher = cache / name / program.name
                launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
                launcher.chmod(0o755)


def _is_binary(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _run(*command: str, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(
        command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, umask=0o022
    )
    if done.returncode:
        raise RuntimeError(f"`{shlex.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout


def _say(message: str) -> None:
    print(f"condor-isolate: {message}", file=sys.stderr, flush=True)
