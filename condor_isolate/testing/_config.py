"""The configuration of a private HTCondor."""

from __future__ import annotations

import pwd
from collections.abc import Mapping
from pathlib import Path

FOLDERS = ("log", "spool", "execute", "lock", "run", "work", "state")

_ALWAYS = {
    # Read nothing of the site's or the user's own.
    "LOCAL_CONFIG_FILE": "",
    "LOCAL_CONFIG_DIR": "",
    "USER_CONFIG_FILE": "",
    "LOG": "$(LOCAL_DIR)/log",
    "SPOOL": "$(LOCAL_DIR)/spool",
    "EXECUTE": "$(LOCAL_DIR)/execute",
    "LOCK": "$(LOCAL_DIR)/lock",
    "RUN": "$(LOCAL_DIR)/run",
    "ISOLATE_STATE_HOME": "$(LOCAL_DIR)/state/$(USERNAME)",  # for the default record of keys
    "DAEMON_LIST": "MASTER COLLECTOR SCHEDD",
    # Stay on loopback, on ports that the kernel picks, and send no mail.
    "NETWORK_INTERFACE": "127.0.0.1",
    "BIND_ALL_INTERFACES": "false",
    "ENABLE_IPV6": "false",
    "CONDOR_HOST": "127.0.0.1",
    "COLLECTOR_HOST": "127.0.0.1:0",
    "COLLECTOR_ADDRESS_FILE": "$(LOG)/.collector_address",
    "SCHEDD_ADDRESS_FILE": "$(LOG)/.schedd_address",
    "CONDOR_DEVELOPERS": "NONE",
    "CONDOR_DEVELOPERS_COLLECTOR": "NONE",
    "MAIL": "/bin/true",
    "USE_SHARED_PORT": "false",
    "USE_PROCD": "false",
    # Only the account that runs the daemons may use them.
    "UID_DOMAIN": "localhost",
    "FILESYSTEM_DOMAIN": "localhost",
    "TRUST_UID_DOMAIN": "true",
    "SEC_DEFAULT_AUTHENTICATION": "REQUIRED",
    "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS",
    "CERTIFICATE_MAPFILE": "$(LOCAL_DIR)/identities",
    # Current bindings expect a check that Debian's 23.9 daemons predate.
    "SEC_FS_ENFORCE_CHANNEL_BINDING": "false",
    # Bring a killed daemon back at once, however often it dies.
    "MASTER_BACKOFF_CONSTANT": "1",
    "MASTER_BACKOFF_CEILING": "1",
    "MAX_JOBS_PER_OWNER": "1000000",
    # Each of these is a program to run before the daemons are of use.
    "FILETRANSFER_PLUGINS": "",
    "ENABLE_URL_TRANSFERS": "false",
    "RUNBENCHMARKS": "false",
    "SINGULARITY": "/bin/false",
    "DOCKER": "",
    # DAGMan aborts a DAG whose log is under /tmp, which is where `work_dir` usually lies.
    "DAGMAN_AVOID_SLASH_TMP": "false",
}

# Eager scheduling starts a job within a second or two. It would distort the timing of submits, so
# a pool that only queues goes without.
_EXECUTE = {
    "DAEMON_LIST": "MASTER COLLECTOR SCHEDD NEGOTIATOR STARTD",
    "SCHEDD_MIN_INTERVAL": "0",
    "SCHEDD_INTERVAL": "2",
    "NEGOTIATOR_MIN_INTERVAL": "1",
    "NEGOTIATOR_INTERVAL": "1",
    "NEGOTIATOR_CYCLE_DELAY": "1",
    "UPDATE_INTERVAL": "2",
    "NUM_CPUS": "4",
    # Without the procd, a startd of 25.14 still counts a starter that has ended among the living.
    # It then blocks for three seconds after every job, waiting for that process to go.
    "USE_PROCD": "true",
}


def settings(
    release: Path, directory: Path, account: pwd.struct_passwd, schedd_name: str, execute: bool
) -> dict[str, str]:
    """Return the settings of daemons that live in `directory` and run as `account`."""
    libexec = release / "libexec"
    if (libexec / "condor").is_dir():  # As in system packages.
        libexec /= "condor"
    chosen = {
        "RELEASE_DIR": str(release),
        "LIBEXEC": str(libexec),
        "LOCAL_DIR": str(directory),
        "CONDOR_IDS": f"{account.pw_uid}.{account.pw_gid}",
        "SCHEDD_NAME": schedd_name,
    }
    for level in ("READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR"):
        chosen[f"ALLOW_{level}"] = f"{account.pw_name}@*"
    chosen.update(_ALWAYS)
    if execute:
        chosen.update(_EXECUTE)
    return chosen


def checked_overrides(config: Mapping[str, object]) -> dict[str, str]:
    """Return a user's settings as text, with their names in capitals."""
    overrides = {name.upper(): str(value) for name, value in config.items()}
    for name, value in overrides.items():
        if "\n" in name or "\n" in value or value.endswith("\\"):
            raise ValueError(f"config[{name!r}] must be one line with no trailing backslash")
    return overrides


def identities(account: pwd.struct_passwd) -> str:
    """Return a map file under which root's jobs belong to `account`: root may own none."""
    return f"FS root {account.pw_name}\nFS /(.*)/ \\1\n"
