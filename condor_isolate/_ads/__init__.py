"""Ads and expressions as plain local values. Parsing, evaluating and printing go to a worker."""

from collections.abc import Callable

#: The package puts here the function that gives `classad.default_home`.
homes: list[Callable[[], object]] = []
