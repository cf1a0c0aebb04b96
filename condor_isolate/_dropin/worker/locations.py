"""Learn which daemon a new object talks to.

A real object keeps to its daemon when the settings change later. The drop-in builds the object anew
for each call, so the proxy must remember the daemon.
"""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from ..._core.worker.internals import address_and_version
from ..._core.worker.runtime import bindings
from .arguments import MethodCall

DAEMONS = {f"htcondor.{name}" for name in ("Schedd", "Collector", "Startd", "Negotiator", "Credd")}
# The first of these that has a value names the collectors.
_COLLECTOR_SETTINGS = ("COLLECTOR_HOST", "COLLECTOR_IP_ADDR", "CM_IP_ADDR")
_DEFAULT_COLLECTOR_PORT = 9618


def of_schedd(schedd: object, call: MethodCall) -> dict[str, str]:
    """A location ad for a new Schedd. It includes the name, which settling a submit needs."""
    given = _given(call)
    if given is None:
        given = bindings.htcondor.Collector().locate(bindings.enum("DaemonType", "Schedd"))
    address, version = address_and_version(schedd)
    name = None
    if hasattr(given, "get"):
        name = given.get("Name")
    return {"Name": str(name or address), "MyAddress": address, "CondorVersion": version}


def default(built: Any, call: MethodCall) -> object:
    """If the settings chose this object's daemon, the argument that names it outright."""
    if _given(call):
        return None
    if isinstance(built, bindings.htcondor.Collector):
        return _collectors()
    if bindings.v1 and built.location.address:
        return built.location
    return None  # v2's objects have the address among their fields.


def is_default(call: MethodCall) -> bool:
    """Whether a constructor's call leaves it to the settings which daemon is meant."""
    return _given(call) is None


def _given(call: MethodCall) -> Any:
    """The argument that names a daemon. Each class has its own keyword for it."""
    if call.args:
        return call.args[0]
    for keyword, value in call.kwargs.items():
        if keyword != "security":
            return value
    return None


def _collectors() -> str:
    """The configured collectors. A lone comma means none, as empty text would mean the default."""
    for setting in _COLLECTOR_SETTINGS:
        if value := bindings.htcondor.param.get(setting):
            hosts = re.findall(r"[^,\s]+", str(value))
            return ",".join(map(_with_port, hosts)) or ","
    return ","


def _with_port(host: str) -> str:
    param = bindings.htcondor.param
    if re.fullmatch(r"[\w.-]+", host):
        return f"{host}:{param.get('COLLECTOR_PORT', _DEFAULT_COLLECTOR_PORT)}"
    if re.search(r":0(\?|$)", host):  # The collector chose a port, and wrote it to a file.
        with suppress(OSError, KeyError), open(param["COLLECTOR_ADDRESS_FILE"]) as file:
            return file.readline().strip() or host
    return host
