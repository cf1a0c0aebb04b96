"""Make one identity the only one that this worker can authenticate as.

The bindings cache their security sessions, so a worker serves one identity for life.
"""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from .._core.wire.protocol import ErrorKind, Replay, operation
from .._core.wire.values import record
from .._core.worker.runtime import ClassifiedError, bindings, state
from .._core.worker.scratch import nameless_file, remove_secrets_of_the_dead, secret_file

# The bindings have no way to say "no file", so this is a path that cannot exist.
_NOWHERE = "/dev/null/none"
_LEVELS = ("DEFAULT", "CLIENT", "READ", "WRITE", "ADMINISTRATOR", "DAEMON")
# A worker cannot import `errors`. The parent raises its own class of this module and name.
CredentialsError = type("CredentialsError", (Exception,), {"__module__": "condor_isolate.errors"})


@record
class Expiry(NamedTuple):
    time: float  #: when a token expires, in seconds since the epoch
    message: str  #: what to say from then on


class AdoptedCredentials:
    """The credentials that this worker has taken on. It serves no others in its life."""

    def __init__(self) -> None:
        self.expiry: Expiry | None = None
        self.settings: dict[str, object] = {}  #: the security settings that must stay as they are
        self.token_files: dict[str, int] = {}  #: the descriptor of a file that holds each token
        self.scitoken: str | None = None
        self.scitoken_file = _NOWHERE  #: It exists only during a call.
        self.security_manager: Any = None  #: v1's `SecMan`, if one was needed


adopted = AdoptedCredentials()


@operation(Replay.READ)
def adopt_credentials(
    method: str | None,
    tokens: str,
    proxy: str | None,
    settings: dict[str, str],
    expiry: Expiry | None,
) -> None:
    """Take on these credentials. `tokens` has one on each line, all for the same `method`."""
    if method == "KERBEROS" and os.getuid() == 0:
        raise CredentialsError(
            "ticket_cache cannot take effect, as the workers run as root. HTCondor takes root for "
            "a daemon, and authenticates it from the host's keytab. Run as another user."
        )
    wanted = {}
    if method or proxy:
        wanted = _exclusive_settings(method, tokens, proxy)
    wanted.update({name.upper(): value for name, value in settings.items()})
    for name, value in wanted.items():
        _set(name, value)
    if method == "SCITOKENS" and "SCITOKENS_FILE" not in wanted:
        remove_secrets_of_the_dead()
        adopted.scitoken = tokens
        _set("SCITOKENS_FILE", adopted.scitoken_file)
    adopted.expiry = expiry
    state.around_call = _with_token
    adopted.settings = {name: bindings.htcondor.param.get(name) for name in wanted}


def _set(name: str, value: str) -> None:
    """A site's setting for this subsystem would win over the plain name, so set that too."""
    param = bindings.htcondor.param
    for spelling in (name, f"{param.get('SUBSYSTEM', 'TOOL')}.{name}"):
        param[spelling] = value


def _exclusive_settings(method: str | None, tokens: str, proxy: str | None) -> dict[str, str]:
    """The settings that offer these credentials, and rule out every other way to authenticate."""
    wanted = {"SEC_CLIENT_AUTHENTICATION": "REQUIRED", "SEC_CLIENT_NEGOTIATION": "REQUIRED"}
    for level in _LEVELS:
        wanted[f"SEC_{level}_AUTHENTICATION_METHODS"] = method or "SSL"
    # Lacking a token that suits, a client that can read a signing key makes one of its own.
    for name in ("PASSWORD_DIRECTORY", "PASSWORD_FILE", "TOKEN_POOL_SIGNING_KEY_FILE"):
        wanted[f"SEC_{name}"] = _NOWHERE
    if method == "IDTOKENS" and bindings.v1 and bindings.release().series < (24, 0):
        # This release ignores symbolic links in the token folder, so it is handed the token.
        wanted["SEC_TOKEN_DIRECTORY"] = wanted["SEC_TOKEN_SYSTEM_DIRECTORY"] = _NOWHERE
        _give_token(tokens.split()[0])
    elif method == "IDTOKENS":
        # The bindings read tokens from a folder. Naming the folder of this worker's descriptors
        # keeps the token off disk, and the pattern excludes every descriptor but the token's.
        wanted["SEC_TOKEN_DIRECTORY"] = wanted["SEC_TOKEN_SYSTEM_DIRECTORY"] = "/proc/self/fd"
        wanted["LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"] = f"^(?!{_in_memory(tokens)}$)"
    elif method is None:
        wanted["AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR"] = "true"
        wanted["AUTH_SSL_CLIENT_CERTFILE"] = wanted["AUTH_SSL_CLIENT_KEYFILE"] = proxy or _NOWHERE
    return wanted


def _give_token(token: str) -> None:
    if adopted.security_manager is None:
        adopted.security_manager = bindings.htcondor.SecMan()
        adopted.security_manager.__enter__()  # It is never left.
    adopted.security_manager.setToken(bindings.htcondor.Token(token))


def _in_memory(tokens: str) -> int:
    """The descriptor of a nameless file that holds `tokens`."""
    files = adopted.token_files
    if tokens not in files:
        descriptor = nameless_file("token")
        os.fchmod(descriptor, 0o600)
        os.write(descriptor, tokens.encode())
        files[tokens] = descriptor
    return files[tokens]


@contextmanager
def _with_token() -> Iterator[None]:
    """Offer the token for one call.

    The bindings take a SciToken from a real file or from the environment. `getenv = true` would
    copy the environment into a job, so it has to be a file.
    """
    expiry = adopted.expiry
    if expiry and time.time() >= expiry.time:  # A daemon would refuse it without saying why.
        raise ClassifiedError(CredentialsError(expiry.message), ErrorKind.DENIED)
    if adopted.scitoken is None:
        yield
        return
    with secret_file(adopted.scitoken) as adopted.scitoken_file:
        _set("SCITOKENS_FILE", adopted.scitoken_file)
        yield


def retire_if_changed() -> None:
    """Retire this worker if a caller's function has changed the security settings.

    The function may have opened a session as another user, which the bindings would use again.
    """
    param = bindings.htcondor.param
    if any(param.get(name) != value for name, value in adopted.settings.items()):
        state.must_retire = True
