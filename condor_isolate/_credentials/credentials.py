"""`Credentials`, which say who a call is made for, and the reading of their tokens and files.

A token is a secret, so no error and no `repr` in this file may quote one.
"""

from __future__ import annotations

import base64
import json
import math
import os
import re
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import Any, NamedTuple

from .._core.client import Grant
from .._core.options import variables
from .._core.wire.naming import pickled_as, public
from ..errors import CredentialsError
from . import worker
from .worker import Expiry

_MAX_FILE_BYTES = 2**20
# A token is a JSON Web Token: a header, claims and a signature, each in base64.
_JWT = re.compile(r"([\w-]+)\.([\w-]+)\.[\w-]+", re.ASCII)
_JWT_START = "eyJ"  # the base64 of the header's opening brace and quote


@pickled_as("_Token")
class _Token(NamedTuple):
    text: str
    method: str  #: of authentication: "IDTOKENS" or "SCITOKENS"
    expires: float | None  #: in seconds since the epoch
    expired: str  #: the message for the error once it has expired

    def __repr__(self) -> str:
        return "<token>"


@public
class Credentials:
    """The identity that a call is made as, so that one service can act for many people.

    Pass it as `credentials=` to any call of a pool that talks to a daemon. With a token or a proxy,
    the call authenticates as that identity or fails. It never falls back on the process's own.

    Files are read at each call, so the next call picks up a renewal. Replace a file by renaming, so
    that no call sees half of it. A call raises `CredentialsError` if a file is unreadable or empty,
    or if its tokens are malformed or have all expired.

    The library puts a token in no file, environment variable, log record, error or `repr`, but a
    pickled `Credentials` does hold it. Workers still run as the process's user, so a job
    description can read that user's files whatever the credentials.

    Args:
        token: The text of an IDTOKEN or a SciToken. Only that method of authentication is tried.
        token_file: A file of such tokens, one on each line. Expired ones are passed over.
        proxy: An X.509 proxy file, which becomes `X509_USER_PROXY`. Without a token, the call
            authenticates with the proxy, by SSL.
        settings: HTCondor settings, which override those that the other arguments imply.

    Raises:
        CredentialsError: `token` is not the text of a token.
        ValueError: Nothing was given, or both `token` and `token_file` were, or a path or a setting
            is malformed.
        TypeError: An argument has the wrong type.

    Example:
        alice = Credentials(token_file="/var/lib/service/tokens/alice")
        with WorkerPool() as pool:
            pool.submit({"executable": "/bin/true"}, credentials=alice).result()
    """

    __slots__ = ("_proxy", "_settings", "_token_file", "_tokens")

    def __init__(
        self,
        *,
        token: str | bytes | None = None,
        token_file: str | os.PathLike[str] | None = None,
        proxy: str | os.PathLike[str] | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if token is not None and token_file is not None:
            raise ValueError("give token or token_file, not both")
        self._tokens: list[_Token] = []
        if token is not None:
            self._tokens = _tokens_in(token, "token")
        self._token_file = _path("token_file", token_file)
        self._proxy = _path("proxy", proxy)
        self._settings = {
            name: text or "" for name, text in variables("settings", settings).items()
        }
        # If the caller's lookup of a token gave None, the call must not run as this process's user.
        if not (self._tokens or self._token_file or self._proxy or self._settings):
            raise ValueError("Credentials need a token, a token_file, a proxy or settings")

    def __repr__(self) -> str:
        parts = []
        if self._tokens:
            parts.append("token=...")
        if self._token_file:
            parts.append(f"token_file={self._token_file!r}")
        if self._proxy:
            parts.append(f"proxy={self._proxy!r}")
        if self._settings:
            parts.append(f"settings=<{', '.join(self._settings)}>")
        return f"Credentials({', '.join(parts)})"

    def _grant(self) -> Grant:
        """Read the files, and say what a worker must do to act with what they hold now."""
        method = None
        text = ""
        expiry = None
        if tokens := self._valid_tokens():
            # A worker uses one method, so the token that lasts longest chooses it.
            longest = max(tokens, key=lambda token: token.expires or math.inf)
            method = longest.method
            text = "".join(f"{token.text}\n" for token in tokens if token.method == method)
            if longest.expires:
                expiry = Expiry(longest.expires, longest.expired)
        adopt = worker.adopt_credentials(method, text, self._proxy, self._settings, expiry)
        identity = sha256(json.dumps(adopt.args).encode())
        env = {}
        if self._proxy:
            identity.update(_read("proxy", self._proxy))
            env["X509_USER_PROXY"] = self._proxy
        return Grant(identity.hexdigest(), env, [adopt])

    def _valid_tokens(self) -> list[_Token]:
        """The tokens that have not expired. Raises `CredentialsError` if all of them have."""
        tokens = self._tokens
        if self._token_file:
            source = f"token_file {self._token_file}"
            tokens = _tokens_in(_read("token_file", self._token_file), source)
        now = time.time()
        valid = [token for token in tokens if token.expires is None or token.expires > now]
        if tokens and not valid:
            raise CredentialsError(tokens[-1].expired)
        return valid


def _path(name: str, given: str | os.PathLike[str] | None) -> str | None:
    if given is None:
        return None
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path, not {type(given).__name__}")
    path = os.fsdecode(given)
    if not path or "\n" in path or (path.startswith(_JWT_START) and _JWT.fullmatch(path.strip())):
        raise ValueError(f"{name} must be the path of a file, not empty nor the file's contents")
    return os.path.abspath(path)


def _read(name: str, path: str) -> bytes:
    try:
        with open(path, "rb", opener=_open_without_blocking) as file:
            data = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise CredentialsError(f"{name} {path} cannot be read: {error.strerror}") from error
    if not data:
        raise CredentialsError(f"{name} {path} is empty")
    return data


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # Otherwise a FIFO would hold up the caller.


def _tokens_in(given: str | bytes, source: str) -> list[_Token]:
    """Read one token from each line that is not a comment. Errors name `source`."""
    if not isinstance(given, (str, bytes)):
        raise TypeError(f"token must be text, not {type(given).__name__}; for a path: token_file=")
    if isinstance(given, bytes):
        given = given.decode("ascii", "replace")
    lines = [line for line in map(str.strip, given.splitlines()) if line and line[0] != "#"]
    tokens = [token for line in lines if (token := _parse_token(line, source))]
    if not tokens or len(tokens) < len(lines):
        raise CredentialsError(f"{source} is not a token: expected three parts, joined by dots")
    return tokens


def _parse_token(text: str, source: str) -> _Token | None:
    """The token with this text, or None if it is malformed. Only a daemon checks the signature."""
    parts = _JWT.fullmatch(text)
    if not parts:
        return None
    try:
        header = _json_in(parts[1])
        claims = _json_in(parts[2])
        if header["alg"].startswith("HS"):  # HTCondor signs its own tokens with a shared key.
            method = "IDTOKENS"
        else:
            method = "SCITOKENS"
        expires = claims.get("exp")
        if expires is not None:
            expires = float(expires)
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(expires or 0))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError):
        return None
    expired = f"{source} for {claims.get('sub')!r:.80} expired at {when}"
    return _Token(text, method, expires, expired)


def _json_in(part: str) -> Any:
    return json.loads(base64.urlsafe_b64decode(part + "=="))  # A token omits base64's padding.
