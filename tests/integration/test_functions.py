"""`call` suits someone who comes from `ProcessPoolExecutor`."""

import collections
import datetime
import functools
import os
import pickle
import subprocess
import sys
import traceback
import uuid

import pytest

from condor_isolate import SubmitResult, WorkerPool
from support import own_types
from support.own_types import Colour, Level, Point, Sample


@pytest.fixture(scope="module")
def pool(condor, worker_python):
    with WorkerPool(python=worker_python) as pool:
        yield pool


@pytest.mark.once
def test_a_function_stands_for_its_name(pool):
    """So does a partial one. What a worker could not import is refused in the caller."""
    assert pool.call(os.getpid).result() in pool.worker_pids()
    assert pool.call(functools.partial(int, "17", base=10), (), {"base": 8}).result() == 15
    for function in (lambda: 1, collections.Counter().most_common):
        with pytest.raises(ValueError, match="top level of a module"):
            pool.call(function)


@pytest.mark.once
def test_own_types_cross_both_ways(pool):
    """They keep their classes in the worker and back in the parent."""
    values = (
        Sample("a", [Sample.Part(3), {Colour.RED: Point(1, 2)}]),
        Colour.RED,
        Level.LOW | Level.HIGH,
        Point(1, 2),
        datetime.date(2026, 1, 2),
        datetime.time(3, 4, 5, 6, datetime.timezone.utc),
        datetime.datetime(2026, 1, 2, 3),
        uuid.uuid4(),
    )
    echoed, names = pool.call(own_types.echo_with_types, values).result()
    assert echoed == values and list(map(type, echoed)) == list(map(type, values))
    assert names == [type(value).__name__ for value in values]


@pytest.mark.once
def test_a_class_that_the_parent_has_not_imported(pool, tmp_path, monkeypatch):
    """It imports nothing. A plain form arrives if there is one, or else an error that says why."""
    (tmp_path / "unseen.py").write_text(
        "import collections, dataclasses, enum\n"
        "Pair, Size = collections.namedtuple('Pair', 'a b'), enum.IntEnum('Size', 'BIG')\n"
        "@dataclasses.dataclass\nclass Box: size: int\n"
        "def plain(): return Pair(1, Size.BIG)\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    pair = pool.call("unseen:plain").result()
    assert pair == (1, 1) and (type(pair), type(pair[1])) == (tuple, int)
    with pytest.raises(TypeError, match=r"unseen:Box did run.*unseen has not been imported"):
        pool.call("unseen:Box", [1]).result()
    with pytest.raises(TypeError, match=r"did run.*cannot be sent"):
        pool.call(object).result()
    assert "unseen" not in sys.modules and pool.stats()["crashes"] == 0


def test_a_submit_result_crosses_both_ways(pool):
    """The bindings' own arrives as ours."""
    result = pool.call(own_types.submit_held).result()
    (again,), _ = pool.call(own_types.echo_with_types, [result]).result()
    assert isinstance(again, SubmitResult) and again.clusterad()["Cmd"] == "/bin/true"
    assert [state.state for state in pool.status(again).result()] == ["held", "held"]
    pool.act("Remove", result).result()


@pytest.mark.once
def test_an_error_keeps_its_attributes_and_traceback(pool):
    """An attribute that cannot be sent is left out, and the error's own cause stays first."""
    command = ["sh", "-c", "echo oops; exit 3"]
    error = pool.call(subprocess.check_output, [command]).exception()
    assert type(error) is subprocess.CalledProcessError
    assert (error.returncode, error.cmd, error.output) == (3, command, b"oops\n")
    assert pickle.loads(pickle.dumps(error)).returncode == 3

    error = pool.call(own_types.fail_with_attributes).exception()
    assert error.sample == Sample("a", []) and not hasattr(error, "lock")
    assert str(error) == "no good" and isinstance(error.__cause__, KeyError)
    shown = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    assert "in fail_with_attributes" in shown
