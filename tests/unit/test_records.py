"""A record that is missing from `RECORDS` arrives as a plain tuple, and mypy cannot see that."""

import pytest

from condor_isolate._wire import messages

pytestmark = pytest.mark.once


def test_every_record_is_listed():
    """Each named tuple that `messages.py` defines or imports is in its `RECORDS`."""
    records = {name for name, value in vars(messages).items() if hasattr(value, "_fields")}
    assert records == set(messages.RECORDS)
