"""`FutureList`: the futures of one call, which can be awaited and printed as one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator
from typing import TypeVar

from .future import Future
from .wire.naming import public

T = TypeVar("T")


@public
class FutureList(list[Future[T]]):
    """A list of futures, as `WorkerPool.submit_many` and `WorkerPool.wait` give it.

    It prints as one line of counts. Awaiting it waits for every future, and gives the list of their
    results. If any of them failed, it raises the first one's error instead, and each future still
    has its own outcome. Cancelling that await is like cancelling the await of each future.

    Example:
        ids = await pool.submit_many(jobs, key="samples")
        states = await pool.wait(ids)
    """

    __slots__ = ()
    __hash__ = object.__hash__  # type: ignore[assignment]  # `asyncio.gather` needs it.

    def __await__(self) -> Generator[object, None, list[T]]:
        import asyncio

        try:
            for future in self:
                if not future.done():
                    yield from future._as_awaitable(asyncio.get_running_loop())
        except asyncio.CancelledError as interrupt:
            for future in self:
                future._give_up(interrupt)
            raise
        return [future._awaited_result() for future in self]

    def __repr__(self) -> str:
        counts = Counter(map(_outcome, self))
        details = [f"{count:,} {outcome}" for outcome, count in sorted(counts.items())]
        return f"<FutureList of {len(self):,}: {', '.join(details) or 'empty'}>"


def _outcome(future: Future[T]) -> str:
    if not future.done():
        return "pending"
    if future.cancelled():
        return "cancelled"
    if future.exception():
        return "raised"
    return "finished"
