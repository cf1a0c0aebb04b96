"""Which methods and functions are written by hand, rather than simply sent to a worker."""

from __future__ import annotations

from collections.abc import Callable

from . import ads, dags, objects, results, schedd, submit_proxy, transactions
from .proxy import Copyable, Proxy

#: By path. Each takes the `Gateway`, and then the real function's arguments.
FUNCTIONS: dict[str, Callable[..., object]] = {
    "classad.quote": ads.quote,
    "classad.register": ads.register,
    "htcondor.poll": objects.poll,
    "htcondor.send_alive": objects.send_alive,
    "htcondor.Submit.from_dag": dags.from_dag,
    "htcondor.Submit.from_dag_options": dags.from_dag_options,
}

_CLASSES: dict[str, type[Proxy]] = {
    kind.__name__: kind
    for kind in (
        *(ads.ClassAd, ads.ExprTree, ads.Value),
        *(objects.Collector, objects._Param, objects.QueryIterator, objects.RemoteParam),
        *(objects.SecMan, results.SubmitResult, schedd.Schedd),
        *(submit_proxy.Submit, transactions.Transaction),
    )
}
# What Python itself puts in the body of a class.
_AUTOMATIC = ("__module__", "__doc__", "__dict__", "__weakref__", "__slots__", "__annotations__")
_AUTOMATIC_PREFIXES = ("_abc", "__abstract", "__first", "__static")


def members(class_name: str, is_enum: bool) -> dict[str, object]:
    """All that is written by hand for a class of the bindings."""
    ours = [kind for kind in reversed(_class(class_name).__mro__) if Proxy in kind.__mro__[1:]]
    return {
        name: value
        for kind in (ours if is_enum else [Copyable, *ours])
        for name, value in vars(kind).items()
        if name not in _AUTOMATIC and not name.startswith(_AUTOMATIC_PREFIXES)
    }


def _class(name: str) -> type[Proxy]:
    if name in ("JobEvent", "JobEventLog"):
        from . import events  # Many programs read no log, and need not import the reader.

        return events.JobEvent if name == "JobEvent" else events.JobEventLog
    return _CLASSES.get(name, objects.Iterator if name.endswith("Iterator") else Proxy)
