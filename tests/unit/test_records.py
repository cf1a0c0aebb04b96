"""A named tuple that lacks `@record` arrives as a plain tuple, and mypy cannot see that."""

import re
from importlib import import_module

import pytest

from condor_isolate._core.sources import SOURCES, is_for_workers
from condor_isolate._core.wire.protocol import Operation
from condor_isolate._core.wire.values import RECORDS

pytestmark = pytest.mark.any_daemons


def test_every_named_tuple_of_an_operation_is_a_record():
    """That includes the named tuples within those."""
    paths = [path.removesuffix(".py") for path in SOURCES if is_for_workers(path)]
    modules = [import_module("condor_isolate." + path.replace("/", ".")) for path in paths]
    things = [thing for module in modules for thing in vars(module).values()]
    signatures = [each.function for each in things if isinstance(each, Operation)]
    annotations = " ".join(str(each.__annotations__) for each in [*signatures, *RECORDS.values()])
    tuples = {
        each.__name__ for each in things if isinstance(each, type) and hasattr(each, "_fields")
    }
    sent = tuples & set(re.findall(r"\w+", annotations))
    assert "ScheddRef" in sent and sent - RECORDS.keys() == set()
