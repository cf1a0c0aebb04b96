"""Ask a collector where a daemon is, or for the ads that it holds."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.wire.protocol import Ad, Replay, operation
from ..._core.worker import codec
from ..._core.worker.runtime import bindings
from . import constraints
from .calling import with_collector


@operation(Replay.READ)
def locate(collector: str | None, daemon_type: str, name: str | None) -> Ad:
    """The location ad of a daemon."""
    arguments = [bindings.enum("DaemonType", daemon_type)]
    if name:
        arguments.append(name)
    ad: Ad = with_collector(_at(collector), lambda found: found.locate(*arguments))
    return ad


@operation(Replay.READ)
def collector_query(
    collector: str | None, ad_type: str, constraint: str, projection: list[str]
) -> list[Ad]:
    """The collector's ads of one type that match."""
    constraint = constraints.checked(constraint)
    arguments = (bindings.enum("AdType", ad_type), constraint, projection)
    return with_collector(_at(collector), lambda found: codec.ads(found.query(*arguments)))


def _at(collector: str | None) -> Callable[[], Any]:
    return lambda: bindings.htcondor.Collector(collector)
