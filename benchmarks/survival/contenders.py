"""The ways to call the bindings, behind one interface.

`submit(numbers)` queues a held job for each number. It returns futures which, taken in order, give
each job's id. `call(function, args)` runs a crash.
"""

import concurrent.futures
import functools
import time
from concurrent.futures.process import BrokenProcessPool

from support import crashes
from survival.scenarios import BLIND, DIRECT, OURS

# Faults come so thick that three replays would not do. Whoever retries gets the same allowance.
RETRIES = 100
CALL_TIMEOUT = 2  # For the crashes, one of which is an endless loop.


def description(number):
    return {"executable": "/bin/true", "hold": "true", "My.BenchJob": str(number)}


def submit_plainly(numbers):
    """What a program would write against the bindings."""
    import htcondor2

    try:
        if len(numbers) == 1:
            result = htcondor2.Schedd().submit(htcondor2.Submit(description(numbers[0])))
        else:
            items = iter([{"number": str(number)} for number in numbers])
            template = htcondor2.Submit(description("$(number)"))
            result = htcondor2.Schedd().submit(template, itemdata=items)
    except Exception as error:
        time.sleep(0.1)  # Or all the remaining work would fail within one restart of the schedd.
        # Unpickling the bindings' own exception would load them into the host.
        raise RuntimeError(str(error)) from None
    return [(result.cluster(), result.first_proc() + n) for n in range(len(numbers))]


class Contender:
    retries = 0  # How often the host sends a failed request again.

    def submit(self, numbers):
        return [self.call(submit_plainly, (numbers,))]

    def ids(self, result):
        return result

    def stats(self):
        return {}


class Direct(Contender):
    def __init__(self, scenario):
        pass

    def call(self, function, args):
        future = concurrent.futures.Future()
        try:
            future.set_result(function(*args))
        except Exception as error:
            future.set_exception(error)
        return future


class Executor(Contender):
    """One dead worker breaks the whole executor, so it is then replaced, as loky does by itself."""

    def __init__(self, scenario):
        self.workers = scenario.workers
        self.executor = concurrent.futures.ProcessPoolExecutor(self.workers)

    def call(self, function, args):
        try:
            return self.executor.submit(function, *args)
        except BrokenProcessPool:
            self.executor = concurrent.futures.ProcessPoolExecutor(self.workers)
            return self.executor.submit(function, *args)


class Loky(Contender):
    def __init__(self, scenario):
        self.workers = scenario.workers

    def call(self, function, args):
        import loky

        while True:
            try:
                return loky.get_reusable_executor(self.workers).submit(function, *args)
            except loky.BrokenProcessPool:  # It broke between the two calls.
                continue


class Pebble(Contender):
    """A worker that dies holding the pool's lock breaks the pool, which is then replaced."""

    def __init__(self, scenario):
        import pebble

        pebble.CONSTS.channel_lock_timeout = 1  # By default it takes a minute to notice.
        self.new_pool = functools.partial(pebble.ProcessPool, scenario.workers)
        self.pool = self.new_pool()

    def call(self, function, args):
        timeout = None if function is submit_plainly else CALL_TIMEOUT
        try:
            return self.pool.schedule(function, args, timeout=timeout)
        except RuntimeError:
            self.pool = self.new_pool()
            return self.pool.schedule(function, args, timeout=timeout)


class PebbleWithRetry(Pebble):
    retries = RETRIES


class Isolate(Contender):
    def __init__(self, scenario):
        from condor_isolate import WorkerPool

        self.causes = []
        self.pool = WorkerPool(
            workers=scenario.workers,
            max_replays=RETRIES,
            on_event=lambda event: event.kind == "crash" and self.causes.append(str(event.cause)),
            **({"max_calls": None, "max_rss_mb": None} if scenario.self_inflicted else {}),
        )

    def submit(self, numbers):
        if len(numbers) == 1:
            return [self.pool.submit(description(numbers[0]))]
        return self.pool.submit_many(map(description, numbers))

    def ids(self, result):
        if callable(result.cluster):
            return [(result.cluster(), result.first_proc())]
        return [(result.cluster, result.proc)]

    def call(self, function, args):
        return self.pool.call(crashes.target(function), args, timeout=CALL_TIMEOUT)

    def stats(self):
        stats = self.pool.stats()
        return {
            **{name: stats[name] for name in ("crashes", "replays", "settled")},
            **{f"cause: {cause}": self.causes.count(cause) for cause in set(self.causes)},
        }


class BlindReplay(Isolate):
    """The same supervisor, replaying a submit without looking for it first."""

    retries = RETRIES
    ids = Contender.ids

    def submit(self, numbers):
        return [self.pool.call(crashes.target(submit_plainly), (numbers,), replay=True)]


CONTENDERS = {
    DIRECT: Direct,
    "ProcessPoolExecutor": Executor,
    "loky": Loky,
    "pebble": Pebble,
    "pebble + retry": PebbleWithRetry,
    BLIND: BlindReplay,
    OURS: Isolate,
}
