"""A real MIT Kerberos KDC on loopback, from Debian's packages. Nothing is installed system-wide.

    with Kdc(["alice"]) as kdc, LocalCondor(config=kdc.settings) as condor:
        kdc.kinit("alice")
        pool = WorkerPool(python=kdc.python(), env={**condor.env, **kdc.env})

Such a pool can authenticate only with its ticket. The daemons and `condor.run` go on using FS, so
a test can still inspect the schedd when the ticket has expired or has become another person's.
"""

import os
import pwd
import secrets
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from support import debian, wait_for

REALM = "CONDOR.TEST"
_DOMAIN = "condor.test"
# With NO_DNS, a client makes the name of the daemons' host from their address and this domain.
_SERVICE = f"host/127-0-0-1.{_DOMAIN}"

_PROGRAMS = {
    "kdb5_util": "usr/sbin/kdb5_util",
    "kadmin.local": "usr/sbin/kadmin.local",
    "krb5kdc": "usr/sbin/krb5kdc",
    "kinit": "usr/bin/kinit.mit",
    "klist": "usr/bin/klist.mit",
    "kdestroy": "usr/bin/kdestroy.mit",
}

# The KDC, its tools, the daemons and the workers all read this one file.
_PROFILE = """\
[libdefaults]
    default_realm = {realm}
    clockskew = {clock_skew}
    renew_lifetime = 1d
    # Ask no name server, and reach the KDC by TCP, for which its port was found free.
    dns_lookup_kdc = false
    dns_lookup_realm = false
    dns_uri_lookup = false
    dns_canonicalize_hostname = false
    rdns = false
    udp_preference_limit = 1
    # Leave no replay cache in /var/tmp, and load no plug-in that was built for the host's release.
    default_rcache_name = none:
    plugin_base_dir = {folder}
[domain_realm]
    .{domain} = {realm}
[realms]
    {realm} = {{
        kdc = 127.0.0.1:{port}
        kdc_tcp_listen = 127.0.0.1:{port}
        kdc_listen = ""
        database_name = {folder}/principals
        key_stash_file = {folder}/master-key
        max_renewable_life = 1d
    }}
[dbmodules]
    db_module_dir = {modules}
[logging]
    default = STDERR
"""


class Kdc:
    """A KDC that knows the `people`, and never outlives this process.

    A daemon accepts a ticket for `clock_skew` seconds after its end, so a test of expiry wants a
    small value. But an authentication that takes longer than that fails, as on a busy machine.
    """

    def __init__(self, people, *, clock_skew=300):
        self._people = list(people)
        self._clock_skew = clock_skew
        self._keeper = None

    def __enter__(self):
        self._root = debian.unpack("kerberos", "krb5-admin-server", _PROGRAMS.values())
        self._folder = Path(tempfile.mkdtemp(prefix="kerberos-"))
        self._folder.chmod(0o755)  # Under root, the daemons run as another user.
        self._profile = self._folder / "krb5.conf"
        #: The ticket cache that `env` names.
        self.cache = self._folder / "tickets"
        try:
            self._write_configuration()
            self._create_realm()
            self._start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exc_info):
        if self._keeper is not None:
            self._keeper.terminate()
            self._keeper.wait()
        shutil.rmtree(self._folder)

    @property
    def settings(self):
        """The settings of an HTCondor that takes these tickets, and calls alice alice@localhost."""
        return {
            "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS KERBEROS",
            "KERBEROS_SERVER_PRINCIPAL": f"{_SERVICE}@{REALM}",
            "KERBEROS_SERVER_KEYTAB": self._folder / "service.keytab",
            "KERBEROS_MAP_FILE": self._folder / "domains",
            "COLLECTOR_ENVIRONMENT": f"KRB5_CONFIG={self._profile}",
            "SCHEDD_ENVIRONMENT": f"KRB5_CONFIG={self._profile}",
            "NO_DNS": "true",
            "DEFAULT_DOMAIN_NAME": _DOMAIN,
            "ALLOW_READ": "*@localhost",
            "ALLOW_WRITE": "*@localhost",
        }

    @property
    def env(self):
        """The variables that make a client authenticate with `cache`, and in no other way."""
        return {
            "KRB5_CONFIG": str(self._profile),
            "KRB5CCNAME": f"FILE:{self.cache}",
            "_CONDOR_SEC_CLIENT_AUTHENTICATION_METHODS": "KERBEROS",
        }

    def python(self, interpreter=sys.executable):
        """Return a value for a pool's `python=`, with which its workers use the ticket cache.

        HTCondor takes a client with uid 0 for a daemon, and gives it the keytab's identity. So
        under root this is a script that runs `interpreter` in a user namespace, where it has
        another uid. There it still owns root's files, but has no more right to others' than anyone.
        """
        if os.geteuid() != 0:
            return interpreter
        # Not `nobody`, which is what every other user's id looks like from inside the namespace.
        command = ["unshare", "--map-user=daemon", "--map-group=daemon", str(interpreter)]
        script = self._folder / f"python-{secrets.token_hex(4)}"
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
        return str(script)

    def kinit(self, who, *, life="10h", cache=None):
        """Replace what a ticket cache holds with a new, renewable ticket of `who`.

        `life` is a duration such as "5s". `cache` is a path, and by default `self.cache`. The
        result is the value of KRB5CCNAME that names the cache.
        """
        name = f"FILE:{cache or self.cache}"
        self.run("kinit", "-k", "-t", self._folder / "people.keytab", "-l", life, "-c", name, who)
        return name

    def run(self, program, *args):
        """Run "kinit", "klist", "kdestroy" or "kadmin.local" in the realm, and give its output."""
        done = subprocess.run(
            [self._root / _PROGRAMS[program], *args],
            env=self._environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{program} ended with status {done.returncode}: {done.stderr}")
        return done.stdout

    def _environment(self):
        return {**os.environ, **self.env, "KRB5_KDC_PROFILE": str(self._profile)}

    def _write_configuration(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self._port = free.getsockname()[1]
        profile = _PROFILE.format(
            realm=REALM,
            domain=_DOMAIN,
            clock_skew=self._clock_skew,
            port=self._port,
            folder=self._folder,
            modules=next(self._root.glob("usr/lib/*/krb5/plugins/kdb")),
        )
        self._profile.write_text(profile)
        self._profile.chmod(0o644)
        domains = self._folder / "domains"
        domains.write_text(f"{REALM} = localhost\n")
        domains.chmod(0o644)

    def _create_realm(self):
        self.run("kdb5_util", "create", "-s", "-P", secrets.token_hex())
        for who in self._people:
            self._add_principal(who, self._folder / "people.keytab")
        keytab = self._folder / "service.keytab"
        self._add_principal(_SERVICE, keytab)
        self._add_principal(_SERVICE.replace("0-1.", "0-2."), keytab)  # as `remote.py` reaches it
        if os.geteuid() == 0:
            os.chown(keytab, pwd.getpwnam("nobody").pw_uid, -1)

    def _add_principal(self, name, keytab):
        self.run("kadmin.local", "add_principal", "-randkey", name)
        self.run("kadmin.local", "ktadd", "-k", keytab, name)

    def _start(self):
        command = [self._root / _PROGRAMS["krb5kdc"], "-n"]
        ids = (os.geteuid(), os.getegid())
        self._keeper = debian.start_server(command, self._folder, ids, self._environment())
        wait_for(self._listens, what="the KDC to start")

    def _listens(self):
        assert self._keeper.poll() is None, (self._folder / "log").read_text()
        with socket.socket() as connection:
            return connection.connect_ex(("127.0.0.1", self._port)) == 0
