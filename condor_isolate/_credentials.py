"""Who a call is made for."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any, NamedTuple

from ._options import variables


class Grant(NamedTuple):
    """Credentials as they are at one moment."""

    identity: str  #: differs whenever the rest does; a worker serves one identity for life
    env: dict[str, str]
    settings: list[tuple[str, list[Any]]]  #: operations for the worker, with their arguments


class Credentials:
    """A proxy file or security settings for a call."""

    def __init__(
        self,
        *,
        proxy: str | os.PathLike[str] | None = None,
        settings: Mapping[str, object] | None = None,
    ) -> None:
        self._env = {} if proxy is None else {"X509_USER_PROXY": os.path.abspath(proxy)}
        self._settings = variables("settings", settings)

    def _grant(self) -> Grant:
        settings = [("bindings:set_param", [k, v or ""]) for k, v in self._settings.items()]
        return Grant(repr((self._env, settings)), self._env, settings)
