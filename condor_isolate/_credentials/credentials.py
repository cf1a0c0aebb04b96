"""`Credentials`: who a call is made for."""

from __future__ import annotations

import base64
import json
import os
import re
import time
from collections.abc import Mapping
from hashlib import sha256
from typing import NamedTuple

from .._core.context import Grant
from .._core.options import variables
from .._core.wire.naming import pickled_as, public
from ..errors import CredentialsError
from . import worker
from .worker import Expiry

_MAX_FILE_BYTES = 2**20
_JWT = re.compile(r"([\w-]+)\.([\w-]+)\.[\w-]+", re.ASCII)


@pickled_as("_Token")
class _Token(NamedTuple):
    text: str
    method: str
    expires: float | None
    expired: str  #: the message for the error once it has expired

    def __repr__(self) -> str:
        return "<token>"


@public
class Credentials:
    """The identity for a call. With a token or a proxy, no other way to authenticate is tried.

    `token` is the text of an IDTOKEN or a SciToken. `token_file` and `proxy` are read at each call,
    so a renewal is picked up. `settings` are HTCondor settings, and override those made here.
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
        self._tokens = [] if token is None else _tokens_in(token, "token")
        self._token_file = _path("token_file", token_file)
        self._proxy = _path("proxy", proxy)
        self._settings = {k: v or "" for k, v in variables("settings", settings).items()}
        # If the caller's lookup of a token gave None, the call must not run as this process's user.
        if not (self._tokens or self._token_file or self._proxy or self._settings):
            raise ValueError("Credentials need a token, a token_file, a proxy or settings")

    def __repr__(self) -> str:
        parts = {
            "token": self._tokens and "...",
            "token_file": self._token_file and repr(self._token_file),
            "proxy": self._proxy and repr(self._proxy),
            "settings": self._settings and f"<{', '.join(self._settings)}>",
        }
        return f"Credentials({', '.join(f'{k}={v}' for k, v in parts.items() if v)})"

    def _grant(self) -> Grant:
        """Read the files, and say what a worker must do to act with what they hold now."""
        tokens = self._tokens
        if self._token_file:
            source = f"token_file {self._token_file}"
            tokens = _tokens_in(_read("token_file", self._token_file), source)
        now = time.time()
        valid = [token for token in tokens if token.expires is None or token.expires > now]
        if tokens and not valid:
            raise CredentialsError(tokens[-1].expired)
        last = max(valid, key=lambda token: token.expires or float("inf"), default=None)
        adopt = worker.adopt_credentials(
            last.method if last else None,
            "".join(f"{token.text}\n" for token in valid if last and token.method == last.method),
            self._proxy,
            self._settings,
            Expiry(last.expires, last.expired) if last and last.expires else None,
        )
        identity = sha256(json.dumps(adopt.args).encode())
        if self._proxy:
            identity.update(_read("proxy", self._proxy))
        env = {"X509_USER_PROXY": self._proxy} if self._proxy else {}
        return Grant(identity.hexdigest(), env, [adopt])


def _path(name: str, given: str | os.PathLike[str] | None) -> str | None:
    if given is None:
        return None
    if not isinstance(given, (str, os.PathLike)):
        raise TypeError(f"{name} must be a path, not {type(given).__name__}")
    path = os.fsdecode(given)
    if not path or "\n" in path or (path.startswith("eyJ") and _JWT.fullmatch(path.strip())):
        raise ValueError(f"{name} must be the path of a file, not empty nor the file's contents")
    return os.path.abspath(path)


def _read(name: str, path: str) -> bytes:
    try:
        # Without O_NONBLOCK, a FIFO would hold up the caller.
        with open(path, "rb", opener=lambda p, flags: os.open(p, flags | os.O_NONBLOCK)) as file:
            data = file.read(_MAX_FILE_BYTES)
    except OSError as error:
        raise CredentialsError(f"{name} {path} cannot be read: {error.strerror}") from error
    if not data:
        raise CredentialsError(f"{name} {path} is empty")
    return data


def _tokens_in(given: str | bytes, source: str) -> list[_Token]:
    """Read one token from each line that is not a comment. Errors never quote the secret text."""
    if not isinstance(given, (str, bytes)):
        raise TypeError(f"token must be text, not {type(given).__name__}; for a path: token_file=")
    text = given if isinstance(given, str) else given.decode("ascii", "replace")
    lines = [line for line in map(str.strip, text.splitlines()) if line and line[0] != "#"]
    tokens = [token for line in lines if (token := _token(line, source))]
    if not tokens or len(tokens) < len(lines):
        raise CredentialsError(f"{source} is not a token: expected three parts, joined by dots")
    return tokens


def _token(text: str, source: str) -> _Token | None:
    parts = _JWT.fullmatch(text)
    if not parts:
        return None
    try:
        header, claims = (
            json.loads(base64.urlsafe_b64decode(part + "==")) for part in parts.groups()
        )
        method = "IDTOKENS" if header["alg"].startswith("HS") else "SCITOKENS"
        expires = None if claims.get("exp") is None else float(claims["exp"])
        when = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(expires or 0))
    except (ValueError, TypeError, LookupError, AttributeError, OverflowError, OSError):
        return None
    return _Token(
        text, method, expires, f"{source} for {claims.get('sub')!r:.80} expired at {when}"
    )
