"""The one client that the drop-in and values without a pool share."""

from __future__ import annotations

from functools import cache

from ._client import Client
from ._options import Options


@cache
def shared_client() -> Client:
    return Client(Options(retry_for=0))
