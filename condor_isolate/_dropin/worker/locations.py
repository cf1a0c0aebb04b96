"""Learn which daemon a new object talks to. It must keep to that one if the settings change."""

from __future__ import annotations

import re
from contextlib import suppress

from ..._core.wire.protocol import AnyValue
from ..._core.worker.bindings import bindings
from ..._core.worker.internals import address_and_version
from .arguments import MethodCall

DAEMONS = {f"htcondor.{name}" for name in ("Schedd", "Collector", "Startd", "Negotiator", "Credd")}
_COLLECTOR_SETTINGS = ("COLLECTOR_HOST", "COLLECTOR_IP_ADDR", "CM_IP_ADDR")  # The first set counts.


def of_schedd(schedd: object, call: MethodCall) -> dict[str, str]:
    """A Schedd keeps its address, but its name too is needed to settle a submit."""
    given = _given(call)
    if given is None:
        given = bindings.htcondor.Collector().locate(bindings.enum("DaemonType", "Schedd"))
    address, version = address_and_version(schedd)
    name = given.get("Name") if hasattr(given, "get") else None
    return {"Name": str(name or address), "MyAddress": address, "CondorVersion": version}


def default(built: AnyValue, call: MethodCall) -> object:
    """If the settings chose this object's daemon, the argument that names it outright."""
    if _given(call):
        return None
    if isinstance(built, bindings.htcondor.Collector):
        return _collectors()
    # v2's objects have the address among their fields.
    return built.location if bindings.v1 and built.location.address else None


def _given(call: MethodCall) -> AnyValue:
    """The argument that names a daemon. Each class has its own keyword for it."""
    keywords = (value for keyword, value in call.kwargs.items() if keyword != "security")
    return next(iter([*call.args, *keywords]), None)


def _collectors() -> str:
    """The configured collectors. A lone comma means none, as empty text would mean the default."""
    hosts = next(filter(None, map(bindings.htcondor.param.get, _COLLECTOR_SETTINGS)), "")
    return ",".join(map(_with_port, re.findall(r"[^,\s]+", str(hosts)))) or ","


def _with_port(host: str) -> str:
    param = bindings.htcondor.param
    if re.fullmatch(r"[\w.-]+", host):
        return f"{host}:{param.get('COLLECTOR_PORT', 9618)}"
    if re.search(r":0(\?|$)", host):  # The collector chose a port, and wrote it to a file.
        with suppress(OSError, KeyError), open(param["COLLECTOR_ADDRESS_FILE"]) as file:
            return file.readline().strip() or host
    return host
