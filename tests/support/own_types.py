"""Classes and functions such as a user would pass to `call`."""

import dataclasses
import enum
import threading
import typing


class Colour(enum.Enum):
    RED = object()  # A value that cannot be sent


class Level(enum.IntFlag):
    LOW = 1
    HIGH = 2


class Point(typing.NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Sample:
    @dataclasses.dataclass
    class Part:
        size: int

    name: str
    parts: list


def echo_with_types(*values):
    return values, [type(value).__name__ for value in values]


def submit_held():
    try:
        import htcondor2 as htcondor
    except ImportError:
        import htcondor
    job = htcondor.Submit({"executable": "/bin/true", "hold": "true"})
    job.setQArgs("01")  # 24.0 fails on a shorter one.
    return htcondor.Schedd().submit(job, count=2)


def fail_with_attributes():
    error = RuntimeError("no good")
    error.sample, error.lock = Sample("a", []), threading.Lock()
    raise error from KeyError("first")
