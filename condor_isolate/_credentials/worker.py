"""Make one identity the only one that this worker can authenticate as.

The bindings cache their security sessions, so a worker serves one identity for life.
"""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

from .._core.wire.protocol import Replay, operation
from .._core.wire.values import record
from .._core.worker.runtime import bindings, state
from .._core.worker.scratch import nameless_file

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
    wanted = {}
    if method or proxy:
        wanted = _exclusive_settings(method, tokens, proxy)
    wanted.update({name.upper(): value for name, value in settings.items()})
    param = bindings.htcondor.param
    for name, value in wanted.items():
        # A site's setting for this subsystem would win over the plain name.
        for spelling in (name, f"{param.get('SUBSYSTEM', 'TOOL')}.{name}"):
            param[spelling] = value
    adopted.expiry = expiry
    state.check_before_call = refuse_if_expired
    adopted.settings = {name: param.get(name) for name in wanted}


def _exclusive_settings(method: str | None, tokens: str, proxy: str | None) -> dict[str, str]:
    """The settings that offer these credentials, and rule out every other way to authenticate."""
    wanted = {"SEC_CLIENT_AUTHENTICATION": "REQUIRED", "SEC_CLIENT_NEGOTIATION": "REQUIRED"}
    for level in _LEVELS:
        wanted[f"SEC_{level}_AUTHENTICATION_METHODS"] = method or "SSL"
    # Lacking a token that suits, a client that can read a signing key makes one of its own.
    for name in ("PASSWORD_DIRECTORY", "PASSWORD_FILE", "TOKEN_POOL_SIGNING_KEY_FILE"):
        wanted[f"SEC_{name}"] = _NOWHERE
    if method == "IDTOKENS" and bindings.v1 and ": 23." in bindings.htcondor.version():
        # This release ignores symbolic links in the token folder, so it is handed the token.
        wanted["SEC_TOKEN_DIRECTORY"] = wanted["SEC_TOKEN_SYSTEM_DIRECTORY"] = _NOWHERE
        _give_token(tokens.split()[0])
    elif method == "IDTOKENS":
        # The bindings read tokens from a folder. Naming the folder of this worker's descriptors
        # keeps the token off disk, and the pattern excludes every descriptor but the token's.
        wanted["SEC_TOKEN_DIRECTORY"] = wanted["SEC_TOKEN_SYSTEM_DIRECTORY"] = "/proc/self/fd"
        wanted["LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"] = f"^(?!{_in_memory(tokens)}$)"
    elif method == "SCITOKENS":
        wanted["SCITOKENS_FILE"] = f"/proc/self/fd/{_in_memory(tokens)}"
    else:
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


def refuse_if_expired() -> None:
    """A token can expire while its call waits. A daemon would refuse it without saying why."""
    expiry = adopted.expiry
    if expiry and time.time() >= expiry.time:
        raise CredentialsError(expiry.message)


def retire_if_changed() -> None:
    """Retire this worker if a caller's function has changed the security settings.

    The function may have opened a session as another user, which the bindings would use again.
    """
    param = bindings.htcondor.param
    if any(param.get(name) != value for name, value in adopted.settings.items()):
        state.must_retire = True
