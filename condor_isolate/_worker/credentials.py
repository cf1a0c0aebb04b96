"""Make one identity the only one that this worker can authenticate as."""

from __future__ import annotations

import os
import time
from functools import cache
from typing import Any

from .._wire.messages import Expiry
from . import bindings, context, operations
from .scratch import nameless_file

# The bindings have no setting for "nothing", but nothing can be below this.
_NOWHERE = "/dev/null/none"
_LEVELS = ("DEFAULT", "CLIENT", "READ", "WRITE", "ADMINISTRATOR", "DAEMON")
# The parent finds its own class by this name.
_CredentialsError = type("CredentialsError", (Exception,), {"__module__": "condor_isolate.errors"})

_expiry: Expiry | None = None
_in_force: dict[str, Any] = {}


def adopt(
    method: str | None,
    tokens: str,
    proxy: str | None,
    settings: dict[str, str],
    expiry: Expiry | None,
) -> None:
    global _expiry, _in_force
    wanted = _only(method, tokens, proxy) if method or proxy else {}
    wanted.update({name.upper(): value for name, value in settings.items()})
    param = bindings.htcondor.param
    for name, value in wanted.items():
        # A site's setting for this subsystem would win over the plain name.
        for spelling in (name, f"{param.get('SUBSYSTEM', 'TOOL')}.{name}"):
            param[spelling] = value
    _expiry, _in_force = expiry, {name: param.get(name) for name in wanted}


def _only(method: str | None, tokens: str, proxy: str | None) -> dict[str, str]:
    wanted = {"SEC_CLIENT_AUTHENTICATION": "REQUIRED", "SEC_CLIENT_NEGOTIATION": "REQUIRED"}
    for level in _LEVELS:
        wanted[f"SEC_{level}_AUTHENTICATION_METHODS"] = method or "SSL"
    # Lacking a token that suits, a client that can read a signing key makes one of its own.
    for name in ("PASSWORD_DIRECTORY", "PASSWORD_FILE", "TOKEN_POOL_SIGNING_KEY_FILE"):
        wanted[f"SEC_{name}"] = _NOWHERE
    if method == "IDTOKENS" and bindings.v1 and ": 23." in bindings.htcondor.version():
        # It follows no link to a token, so it cannot be served as below. But it can be given one.
        wanted["SEC_TOKEN_DIRECTORY"] = wanted["SEC_TOKEN_SYSTEM_DIRECTORY"] = _NOWHERE
        _manager().setToken(bindings.htcondor.Token(tokens.split()[0]))
    elif method == "IDTOKENS":
        # Tokens are read from a folder. This one is on no disk, and all else in it is excluded.
        wanted["SEC_TOKEN_DIRECTORY"] = wanted["SEC_TOKEN_SYSTEM_DIRECTORY"] = "/proc/self/fd"
        wanted["LOCAL_CONFIG_DIR_EXCLUDE_REGEXP"] = f"^(?!{_in_memory(tokens)}$)"
    elif method == "SCITOKENS":
        wanted["SCITOKENS_FILE"] = f"/proc/self/fd/{_in_memory(tokens)}"
    else:
        wanted["AUTH_SSL_USE_CLIENT_PROXY_ENV_VAR"] = "true"
        wanted["AUTH_SSL_CLIENT_CERTFILE"] = wanted["AUTH_SSL_CLIENT_KEYFILE"] = proxy or _NOWHERE
    return wanted


@cache
def _manager() -> Any:
    manager = bindings.htcondor.SecMan()
    manager.__enter__()  # for life
    return manager


@cache
def _in_memory(tokens: str) -> int:
    descriptor = nameless_file("token")
    os.fchmod(descriptor, 0o600)
    os.write(descriptor, tokens.encode())
    return descriptor


def _refuse_expired() -> None:
    """A request may have waited. The daemons would refuse it too, but would not say why."""
    if _expiry and time.time() >= _expiry.time:
        raise _CredentialsError(_expiry.message)


def _retire_if_changed() -> None:
    """A caller's own function may have reloaded the configuration, and opened another's session."""
    param = bindings.htcondor.param
    if any(param.get(name) != value for name, value in _in_force.items()):
        operations.taint()


context.before_each.append(_refuse_expired)
context.after_call.append(_retire_if_changed)
