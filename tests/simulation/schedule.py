"""One seeded schedule: which programs there are, what their users do, and what goes wrong."""

from collections import Counter
from contextlib import ExitStack
from heapq import heappop

from condor_isolate import OutcomeUnknown
from condor_isolate._core.plans import Policy
from condor_isolate._keys.worker.attempts import Stamp
from condor_isolate._keys.worker.formats import key_for
from condor_isolate._keys.worker.scopes import Scope
from simulation.calls import LABEL, UserCall
from simulation.clock import Clock
from simulation.contract import Contract
from simulation.databases import Databases
from simulation.kernel import Kernel
from simulation.operations import USER
from simulation.program import Program
from simulation.schedd import Schedd

#: What the programs of a schedule have in common.
MODES = {
    "one": "There is one program, whose calls seldom have a key.",
    "default": "They share a machine and its default record.",
    "two records": "They share only the account's lock, as with a process of release 0.2.0.",
    "two machines": "They share only the schedd.",
    "sqlite": "They share a machine, and name one SQLite file.",
    "postgresql": "Each has its own machine, and they name one PostgreSQL database.",
}
_KEY_STORES = {"sqlite": "/store/keys.sqlite", "postgresql": "postgresql://store"}
_MAX_EVENTS = 30_000
_MAX_CALLS = 7  # after which users neither retry nor repeat


class Schedule:
    # A seed picks from each of these. A sabotage narrows them, to meet its fault sooner.
    modes = ("one", "one", "one", "postgresql", *MODES)
    schedd_counts = (1, 1, 1, 1, 2, 3)  # With several, each call lists them in its own order.
    kinds = ("submit", "submit", "submit", "spool", "campaign")  # of the calls with one key
    risks = (0.0, 0.03, 0.06, 0.12)
    #: The chance that a schedule has each of the faults that strike between two steps.
    strikes = (
        ("reinstall", 0.15),
        ("restart", 0.05),
        ("lose store", 0.15),
        ("step schedd's clock", 0.1),
        ("step database's clock", 0.1),
        ("finish a job", 0.3),
        ("fill history", 0.15),
    )
    interruptions = 1 / 3  # the chance of a stop or a kill at each step, as a multiple of the risk
    slowness = 0.04  # the chance that a call's attempts are slow, though healthy
    sabotage = ()  # what to replace in the product or the model: the place, the name, the value

    def __init__(self, seed, tally=None, trace=None):
        if tally is None:
            tally = Counter()
        clock = Clock(seed, tally, trace)
        pick = clock.pick
        self.clock = clock
        self.policy = Policy(pick(0, 1, 3, 3), pick(0, 1, 5), pick(0.05, 3, 30, 30), clock.random)
        self.hang_timeout = pick(1, 1, 10)
        self.mode = pick(*self.modes)
        self.has_rivals = self.mode != "one"
        self.key_store = _KEY_STORES.get(self.mode)
        clock.note(f"mode: {self.mode}")
        self.contract = Contract(self)
        count = self.schedd_counts[0]
        if len(self.schedd_counts) > 1:
            count = pick(*self.schedd_counts)
        self.schedds = [
            Schedd(f"ap{n}@site", clock, self.contract.check_commit) for n in range(count)
        ]
        self.schedd = self.schedds[0]
        self.kernel = Kernel(clock, seed)
        self.databases = Databases(clock, self.kernel)
        self.programs = self._make_programs()
        self.calls = []
        self._open = 0  # calls that are to come, or unresolved
        self._plan_calls()
        self._has_faults = False
        self._plan_faults()

    def _make_programs(self):
        if self.mode == "one":
            return [Program(self, "here", "/home")]
        places = [("here", "/home")] * self.clock.pick(2, 3)
        if self.mode == "two records":
            places[1] = ("here", "/other home")
        elif self.mode == "two machines":
            places[1] = ("there", "/home there")
        elif self.mode == "postgresql":
            places = [(f"machine {number}", "/home") for number in range(len(places))]
        return [Program(self, machine, home) for machine, home in places]

    def run(self):
        """Raises `AssertionError` if a guarantee is broken."""
        replacements = [*self.kernel.replacements(), *self.databases.replacements(), *self.sabotage]
        with ExitStack() as cleanup:
            cleanup.callback(self.databases.close)
            for place, name, value in replacements:
                cleanup.callback(setattr, place, name, getattr(place, name))
                setattr(place, name, value)
            cleanup.callback(self._close_tasks)
            self._run_events()
            self.contract.check_end()

    def _close_tasks(self):
        """After a failed check, a worker's guard must end while the model kernel is in place."""
        for program in self.programs:
            for process in program.processes.values():
                process.close_task()

    def _run_events(self):
        clock = self.clock
        events = clock.events
        for _ in range(_MAX_EVENTS):
            wakes = [max(p.wake, p.stopped_until) for p in self.programs if p.wake is not None]
            if events and (not wakes or events[0][0] < min(wakes)):
                clock.now, _, action, arguments = heappop(events)
                action(*arguments)
            elif wakes:
                clock.now = max(clock.now, min(wakes))
            else:
                return
            for program in self.programs:
                if program.is_killed:
                    continue
                if program.news:
                    program.news = False
                    program.wake = clock.now
                if (
                    program.wake is not None
                    and max(program.wake, program.stopped_until) <= clock.now
                ):
                    program.wake = program.scheduler.advance(clock.now)
        raise AssertionError("the schedule does not end")

    # What users do

    def _plan_calls(self):
        clock = self.clock
        pick = clock.pick
        # Every call with one key asks for the same jobs. A second key meets the first in surveys.
        self._kind_of = {"key": pick(*self.kinds), "other key": "submit"}
        keys = pick(["key"], ["key"], ["key", "key", "other key"])
        callers = self.programs * pick(1, 1, 2)
        if not self.has_rivals:
            callers = self.programs * pick(1, 1, 1, 2, 2, 3)
            if clock.chance(0.8):
                keys = [None]
        if self.has_rivals and self._kind_of["key"] == "submit" and clock.chance(0.08):
            self._add_job_from_before()
        for program in callers:
            key = pick(*keys)
            kind = self._kind_of.get(key) or pick("submit", "submit", "submit", "submit", "spool")
            if clock.chance(0.1):
                kind = pick("query", "write")
            self._call_after(pick(0, 0, clock.soon()), program, kind, key)

    def _add_job_from_before(self):
        """It was queued with the key before there was any record."""
        stamp = Stamp(key_for("key").attribute, LABEL, Scope("", 0, "", USER), "1:0")
        self.contract.jobs.append(self.schedd.add_job(stamp.attributes()))

    def _call_after(self, seconds, *details):
        self._open += 1
        self.clock.after(seconds, self._start, *details)

    def _start(self, program, kind, key, retry_of=None):
        clock = self.clock
        if program.is_killed:
            return self._one_less()
        if clock.now < program.stopped_until:
            return clock.at(program.stopped_until, self._start, program, kind, key, retry_of)
        call = UserCall(self, program, kind, key, retry_of)
        self.calls.append(call)
        if retry_of:
            clock.note("retry with a token", call, "for", retry_of)
        else:
            clock.note("call", call, f"key={key!r} in program {self.programs.index(program)}")
        program.scheduler.accept(call.make_request(), clock.now)
        program.news = True

    def finished(self, call):
        clock = self.clock
        if call.fate == "cancelled":
            clock.note("cancelled", call)
        for result in call.results:
            if result.error is None:
                clock.note("success", call, result.cluster or "")
            else:
                clock.note(type(result.error).__name__, call, result.error)
        self.contract.check_finished(call)
        self.maybe_strike(0.3)
        if call.submits and len(self.calls) < _MAX_CALLS:
            self._follow_up(call)
        self._one_less()

    def _follow_up(self, call):
        """The user retries with a token, or makes the same call again, perhaps much later."""
        clock = self.clock
        doubts = [each.error for each in call.results if isinstance(each.error, OutcomeUnknown)]
        if doubts and clock.chance(0.85):
            self._call_after(clock.soon(), call.program, call.kind, doubts[0].key, call)
        elif clock.chance(0.25):
            # An anchor is renewed after one minute, and is of no use after ten.
            pause = clock.pick(clock.soon(), 5, 70, 700)
            self._call_after(pause, clock.pick(*self.programs), call.kind, call.first.key)

    def _one_less(self):
        self._open -= 1
        if not self._open:
            self.clock.after(0, self._shut_down)

    def replace(self, program):
        """A service that was killed restarts, and sends its unanswered submits again."""
        successor = Program(self, program.machine, program.home)
        self.programs.append(successor)
        if program.scheduler.closed:
            successor.scheduler.close()
        for call in self.calls:
            if call.program is program and call.results is None:
                if call.submits:
                    self._call_after(self.clock.soon(), successor, call.kind, call.first.key)
                self._one_less()

    def _cancel(self):
        for call in self.calls:
            if call.fate == "waiting" and call.results is None:
                call.fate = "cancelled"
                withdraw = call.program.scheduler.withdraw
                self.clock.after(
                    self.clock.pick(0, 0.1), call.program.tell, withdraw, call.own_request
                )

    def _shut_down(self):
        for program in self.programs:
            program.scheduler.close()
            program.news = True

    def _exit(self):
        self.clock.note("exit")
        for call in self.calls:
            call.program.tell(call.program.scheduler.abort, call.own_request)
        self._shut_down()

    # What goes wrong, beyond the risks that each program runs at each step

    def _plan_faults(self):
        clock = self.clock
        for chance, fault in (
            (0.12, self.schedd.restart),
            (0.08, self.schedd.stall),
            (0.1, self.programs[0].crash_any),
            (0.08, self._cancel),
            (0.05, self._shut_down),
            (0.04, self._exit),
        ):
            if clock.chance(chance):
                self._has_faults = True
                clock.after(0.05 + clock.soon(), fault)
        if len(self.schedds) > 1:
            self._has_faults = True
            for schedd in self.schedds * 2:
                if clock.chance(0.3):
                    clock.after(
                        clock.pick(0, 0.06, 0.06 + clock.soon()),
                        clock.pick(schedd.restart, schedd.stall),
                    )
        actions = {
            "reinstall": self.schedd.reinstall,
            "restart": self.schedd.restart,
            "lose store": self.databases.lose_one,
            "step schedd's clock": self.schedd.step_clock,
            "step database's clock": self.databases.step_clock,
            "finish a job": self.schedd.finish_one,
            "fill history": lambda: self.schedd.fill(min(self.schedd.cap, 10)),
        }
        self._strikes = []
        for name, chance in self.strikes:
            if clock.chance(chance):
                self._strikes += [actions[name]] * clock.pick(1, 1, 2)

    def maybe_strike(self, chance=0.04):
        """A step has just ended. Most races last milliseconds, so a fault must be aimed at one."""
        if self._strikes and self.clock.chance(min(chance * len(self._strikes), 0.5)):
            self._has_faults = True
            strike = self.clock.pick(*self._strikes)
            self._strikes.remove(strike)
            self.clock.after(0, strike)

    def was_calm(self):
        """Whether the schedule has had one call, and nothing that could make it fail."""
        program = self.programs[0]
        is_alone = not self.has_rivals and len(self.calls) == 1
        is_at_risk = self._has_faults or program.risk or program.broken_until or self.schedd.starts
        return is_alone and not is_at_risk
