"""Learn which daemon a new object talks to. It must keep to that one if the settings change."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from .. import bindings

DAEMONS = {f"htcondor.{name}" for name in ("Schedd", "Collector", "Startd", "Negotiator", "Credd")}
_COLLECTOR_SETTINGS = ("COLLECTOR_HOST", "COLLECTOR_IP_ADDR", "CM_IP_ADDR")  # The first set counts.


def of_schedd(schedd: Any, args: list[Any], kwargs: dict[str, Any]) -> dict[str, str]:
    """A Schedd keeps its address, but its name too is needed to settle a submit."""
    given = _given(args, kwargs)
    if given is None:
        given = bindings.htcondor.Collector().locate(bindings.enum("DaemonType", "Schedd"))
    address, version = schedd.location[1:] if bindings.v1 else (schedd._addr, schedd._version)
    name = given.get("Name") if hasattr(given, "get") else None
    return {"Name": str(name or address), "MyAddress": address, "CondorVersion": version}


def default(built: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """If the settings chose this object's daemon, the argument that names it outright."""
    if _given(args, kwargs):
        return None
    if isinstance(built, bindings.htcondor.Collector):
        return _collectors()
    # v2's objects have the address among their fields.
    return built.location if bindings.v1 and built.location.address else None


def _given(args: list[Any], kwargs: dict[str, Any]) -> Any:
    return next(iter([*args, *(each for key, each in kwargs.items() if key != "security")]), None)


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
