"""An issuer of SciTokens. Its key is put into the daemons' cache, so they ask no server for it."""

import base64
import contextlib
import json
import secrets
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

_ISSUER = "https://127.0.0.1:1"
_AUDIENCE = "local-condor"


def _base64(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Issuer(contextlib.ExitStack):
    def __enter__(self):
        self._folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="issuer-")))
        # One key signs the tokens, and is also the daemons' key for SSL, over which tokens travel.
        self._openssl("req -x509 -newkey rsa:2048 -nodes -subj /CN=host -keyout key -out crt")
        (self._folder / "map").write_text("SCITOKENS /,(.*)$/ \\1@localhost\nFS root nobody\n")
        self._fill_cache()
        for path in (self._folder, *self._folder.rglob("*")):
            path.chmod(0o777)  # Under root, the daemons run as another user.
        return self

    @property
    def settings(self):
        """The settings of an HTCondor that takes these tokens."""
        return {
            "SEC_DEFAULT_AUTHENTICATION_METHODS": "FS SCITOKENS",
            "SEC_SCITOKENS_CACHE": self._folder,
            "SCITOKENS_SERVER_AUDIENCE": _AUDIENCE,
            "CERTIFICATE_MAPFILE": self._folder / "map",
            "CERTIFICATE_MAPFILE_ASSUME_HASH_KEYS": "true",  # Otherwise slashes mark no pattern.
            "AUTH_SSL_SERVER_CERTFILE": self._folder / "crt",
            "AUTH_SSL_SERVER_KEYFILE": self._folder / "key",
            "AUTH_SSL_CLIENT_CAFILE": self._folder / "crt",
            "SSL_SKIP_HOST_CHECK": "true",
            "ALLOW_READ": "*@localhost",
            "ALLOW_WRITE": "*@localhost",
        }

    def token(self, subject, seconds=3600):
        now = int(time.time())
        claims = {"iss": _ISSUER, "aud": _AUDIENCE, "sub": subject, "jti": secrets.token_hex(8)}
        claims.update(iat=now - 1, nbf=now - 1, exp=now + seconds)
        claims.update(ver="scitoken:2.0", scope="condor:/READ condor:/WRITE")
        header = {"alg": "RS256", "kid": "only"}
        signed = ".".join(_base64(json.dumps(each).encode()) for each in (header, claims))
        signature = self._openssl("dgst -sha256 -sign key", signed.encode())
        return f"{signed}.{_base64(signature)}"

    def _fill_cache(self):
        modulus = self._openssl("rsa -in key -noout -modulus").decode().partition("=")[2]
        key = {"kty": "RSA", "alg": "RS256", "kid": "only", "e": "AQAB"}
        key["n"] = _base64(bytes.fromhex(modulus))
        tomorrow = int(time.time()) + 86400
        entry = {"jwks": {"keys": [key]}, "expires": tomorrow, "next_update": tomorrow}
        cache = self._folder / "scitokens/scitokens_cpp.sqllite"
        cache.parent.mkdir()
        with contextlib.closing(sqlite3.connect(cache, isolation_level=None)) as database:
            database.execute("CREATE TABLE keycache (issuer TEXT PRIMARY KEY, keys TEXT)")
            database.execute("INSERT INTO keycache VALUES (?, ?)", (_ISSUER, json.dumps(entry)))

    def _openssl(self, arguments, data=None):
        command = ["openssl", *arguments.split()]
        options = {"cwd": self._folder, "input": data, "capture_output": True, "check": True}
        return subprocess.run(command, **options).stdout
