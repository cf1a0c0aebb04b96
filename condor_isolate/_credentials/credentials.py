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
_FILE_CACHE = "FILE:"
_OTHER_KIND_OF_CACHE = re.compile(r"(DIR|KCM|KEYRING):")
_CACHE_START_BYTES = 256  # A cache begins with its principal, and grows at its end.
_NOT_SETTINGS = {
    "KRB5CCNAME": "pass ticket_cache=",
    "X509_USER_PROXY": "pass proxy=",
    "BEARER_TOKEN": "pass token=",
    "BEARER_TOKEN_FILE": "pass token_file=",
    "KRB5_.*|CONDOR_CONFIG": "pass it to the pool, in env=",
    "_CONDOR_.*": "leave out _CONDOR_",
}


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

    Pass it as `credentials=` to any call of a pool that talks to a daemon. With a token, a ticket
    or a proxy, the call authenticates as that identity or fails. It never falls back on the
    process's own.

    Files are read at each call, and again if a daemon refuses a call, so a wait or a campaign picks
    up a renewal too. Replace a file by renaming, so
    that no call sees half of it. A call raises `CredentialsError` if a file is unreadable or empty,
    or if its tokens are malformed or have all expired.

    The library puts a token in no environment variable, log record, error or `repr`. A SciToken is
    in a private file while a call runs, and a pickled `Credentials` holds its token. Workers still
    run as the process's user, so a job description can read that user's files whatever the
    credentials.

    Args:
        token: The text of an IDTOKEN or a SciToken. Only that method of authentication is tried.
        token_file: A file of such tokens, one on each line. Expired ones are passed over.
        ticket_cache: A Kerberos ticket cache: a path, or a name such as "KEYRING:persistent:1000".
            The call authenticates from it, and by nothing else. The workers must not run as root.
        proxy: An X.509 proxy file, which becomes `X509_USER_PROXY`. Without a token or a ticket,
            the call authenticates with the proxy, by SSL.
        settings: HTCondor settings, which override those that the other arguments imply.

    Raises:
        CredentialsError: `token` is not the text of a token.
        ValueError: Nothing was given, or more than one of the first three arguments was, or a path
            is malformed, or a setting could not take effect.
        TypeError: An argument has the wrong type.

    Example:
        alice = Credentials(token_file="/var/lib/service/tokens/alice")
        with WorkerPool() as pool:
            pool.submit({"executable": "/bin/true"}, credentials=alice).result()
    """

    __slots__ = ("_proxy", "_settings", "_ticket_cache", "_token_file", "_tokens")

    def __init__(
        self,
        *,
        token: str | bytes | None = None,
        token_file: str | os.PathLike[str] | None = None,
        ticket_cache: str | os.PathLike[str] | None = None,
        proxy: str | os.PathLike[str] | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        if token is not None and token_file is not None:
            raise ValueError("give token or token_file, not both")
        if ticket_cache is not None and (token is not None or token_file is not None):
            raise ValueError("give a token or a ticket_cache, not both")
        self._tokens: list[_Token] = []
        if token is not None:
            self._tokens = _tokens_in(token, "token")
        self._token_file = _path("token_file", token_file)
        self._ticket_cache = _cache_name(ticket_cache)
        self._proxy = _path("proxy", proxy)
        self._settings = {
            name: text or "" for name, text in variables("settings", settings).items()
        }
        # If the caller's lookup of a token gave None, the call must not run as this process's user.
        if not (self._tokens or self._is_in_files() or self._settings):
            raise ValueError(
                "Credentials need a token, a token_file, a ticket_cache, a proxy or settings"
            )
        _check_settings(self._settings)

    def __setstate__(self, state: tuple[None, dict[str, object]]) -> None:
        self._ticket_cache = None  # The pickles of releases up to 0.2.0 lack it.
        for name, value in state[1].items():
            setattr(self, name, value)

    def _is_in_files(self) -> bool:
        return bool(self._token_file or self._ticket_cache or self._proxy)

    def __repr__(self) -> str:
        parts = []
        if self._tokens:
            parts.append("token=...")
        if self._token_file:
            parts.append(f"token_file={self._token_file!r}")
        if self._ticket_cache:
            parts.append(f"ticket_cache={self._ticket_cache!r}")
        if self._proxy:
            parts.append(f"proxy={self._proxy!r}")
        if self._settings:
            parts.append(f"settings=<{', '.join(self._settings)}>")
        return f"Credentials({', '.join(parts)})"

    def _grant(self) -> Grant:
        """Read the files, and say what a worker must do to act with what they hold now."""
        _check_settings(self._settings)  # An old pickle has not been checked.
        method = None
        if self._ticket_cache:
            method = "KERBEROS"
        text = ""
        expiry = None
        subject = ""
        if tokens := self._valid_tokens():
            # A worker uses one method, so the token that lasts longest chooses it.
            longest = max(tokens, key=lambda token: token.expires or math.inf)
            method = longest.method
            subject = _subject_of(longest)
            text = "".join(f"{token.text}\n" for token in tokens if token.method == method)
            if longest.expires:
                expiry = Expiry(longest.expires, longest.expired)
        adopt = worker.adopt_credentials(method, text, self._proxy, self._settings, expiry)
        identity = sha256(json.dumps(adopt.args).encode())
        env = {}
        if self._proxy:
            identity.update(_read("proxy", self._proxy))
            env["X509_USER_PROXY"] = self._proxy
        if self._ticket_cache:
            identity.update(_start_of_cache(self._ticket_cache))
            env["KRB5CCNAME"] = self._ticket_cache
        origins = [self._tokens, self._token_file, self._ticket_cache, self._proxy, self._settings]
        source = sha256(json.dumps(origins).encode()).hexdigest()
        return Grant(identity.hexdigest(), env, [adopt], source, not self._tokens, subject)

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


def _cache_name(given: str | os.PathLike[str] | None) -> str | None:
    """The value of KRB5CCNAME for a ticket cache. A file's path in it is absolute."""
    if isinstance(given, str) and _OTHER_KIND_OF_CACHE.match(given):
        return given
    if isinstance(given, str):
        given = given.removeprefix(_FILE_CACHE)
    path = _path("ticket_cache", given)
    if path is None:
        return None
    return _FILE_CACHE + path


def _start_of_cache(name: str) -> bytes:
    """Bytes that change with the cache's principal, and not as it gains tickets for services."""
    if not name.startswith(_FILE_CACHE):
        return b""  # Only Kerberos' own library can read it.
    return _read("ticket_cache", name.removeprefix(_FILE_CACHE))[:_CACHE_START_BYTES]


def _check_settings(settings: dict[str, str]) -> None:
    """Refuse what HTCondor would ignore, as the call would then be made as this process."""
    for name in settings:
        for pattern, advice in _NOT_SETTINGS.items():
            if re.fullmatch(pattern, name, re.IGNORECASE):
                raise ValueError(
                    f"{name} is an environment variable, and has no effect as a setting; {advice}"
                )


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


def _subject_of(token: _Token) -> str:
    claims = _json_in(token.text.split(".")[1])
    return f"{claims.get('sub')} at {claims.get('iss')}"


def _json_in(part: str) -> Any:
    return json.loads(base64.urlsafe_b64decode(part + "=="))  # A token omits base64's padding.
