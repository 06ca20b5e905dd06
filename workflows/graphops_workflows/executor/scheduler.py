"""The scheduler, which advances plans concurrently, skips finished units, and retries failed ones.

A unit is a piece of work that is safe to run twice, and its receipt is the stored record that it finished, with its
result. A plan is a generator. It yields either a list of units or a `Fork` of further plans, and is resumed with their
receipts or results once all have arrived. A run resumes by reading the receipts that an earlier attempt left.

Each plan also carries a `StepChain`: the longest sequence of steps that it has waited for, which at the end is the
run's critical path.
"""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from graphops.errors import PROGRAMMING_ERRORS, GraphopsError, RunError, internal_error, redact
from graphops.runtime.units import TASK_BYTES, Fork, Plan, Receipt, Unit, too_large
from graphops_workflows.progress import Position, Progress, log
from graphops_workflows.results.critical_path import DRIVER, StepChain
from graphops_workflows.results.document import StageTime, Timings

T = TypeVar("T")
# The first and the longest delay of the exponential backoff between retries. Both are judgements.
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30.0
_SHOWN_WAITS = 10  # the number of parts of the critical path that are reported


@dataclass
class _SuspendedPlan:
    """A suspended plan, and the receipts or results that have arrived for its current step."""

    plan: Plan[Any]
    chain: StepChain  # the longest chain of steps that led to its current step
    parent: "_SuspendedPlan | None" = None
    position: int = 0  # its index among the plans that its parent forked
    arrived: dict[int, Any] = field(default_factory=dict)
    expected: int = 0
    result: Any = None
    slowest: StepChain = field(default_factory=StepChain)  # the longest chain behind anything that has arrived

    def receive(self, position: int, value: Any, chain: StepChain) -> None:
        self.arrived[position] = value
        if chain.seconds > self.slowest.seconds:
            self.slowest = chain

    def take_answer(self) -> list[Any]:
        """Return all that the plan waited for, in order. Its chain now goes on from the slowest of them."""
        self.chain = max(self.chain, self.slowest, key=lambda chain: chain.seconds)
        return [self.arrived[position] for position in range(self.expected)]


@dataclass
class Ticket:
    """A submitted unit, with the plan that waits for it and its retry state."""

    unit: Unit
    owner: _SuspendedPlan
    position: int  # its index among the units that the plan yielded
    stage: str
    failures: int = 0
    not_before: float = 0.0  # the earliest time of its next attempt, by `time.monotonic`


class Backend(Protocol):
    """A place where units run. It reports failures and leaves retries to the `Executor`."""

    def submit(self, ticket: Ticket) -> None:
        """Queue a unit, without waiting for it."""

    def collect(self) -> list[tuple[Ticket, Receipt | Exception]]:
        """Return the receipts or errors of units that have ended. It may wait, and may return none."""

    def size_actors(self, memory: int) -> None:
        """Set the bytes of memory that each actor reserves."""

    def reset(self) -> None:
        """Abandon all queued and running units, and release the actors."""


class InlineBackend:
    """Runs units one at a time in the calling thread."""

    def __init__(self) -> None:
        self._queue: deque[Ticket] = deque()

    def submit(self, ticket: Ticket) -> None:
        self._queue.append(ticket)

    def collect(self) -> list[tuple[Ticket, Receipt | Exception]]:
        ticket = self._queue.popleft()
        try:
            return [(ticket, ticket.unit.run())]
        except Exception as error:
            return [(ticket, error)]

    def size_actors(self, memory: int) -> None:
        """Do nothing, since this backend has no actors."""

    def reset(self) -> None:
        self._queue.clear()


class Executor:
    """Runs plans on a backend. A failed unit is retried up to `retries` times, and none may need over `memory`."""

    def __init__(self, backend: Backend, retries: int, memory: int) -> None:
        self.backend = backend
        self._retries = retries
        self._memory = memory
        self.stages: dict[str, StageTime] = {}
        self._running = 0
        self._progress = Progress("")
        self._work = 0.0
        self._chain = StepChain()
        self._opened = time.monotonic()
        self._idle_since = self._opened  # From then until the next plan starts, only the driver works.

    def position(self) -> Position | None:
        """Return how far the run has come, or None before its first stage. Any thread may call this."""
        return self._progress.position if self._progress.stage else None

    def timings(self, started: float) -> Timings:
        """Return the timings of a run that began at `started`, by `time.monotonic`, and whose plans have all ended."""
        now = time.monotonic()
        chain = self._chain.followed_by("start", DRIVER, self._opened - started)
        chain = chain.followed_by(self._progress.stage, DRIVER, now - self._idle_since)
        return Timings(
            total=round(now - started, 3),
            work=round(self._work, 3),
            critical_path=round(chain.seconds, 3),
            waited_for=chain.longest_waits(_SHOWN_WAITS),
            stages=self.stages,
        )

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Show the progress of the plans that run in this context, and add their time to `stages[name]`."""
        progress = self._progress = Progress(name)
        finished = False
        try:
            yield
            finished = True
        finally:
            before = self.stages.get(name, StageTime(seconds=0, units=0, reused=0))
            self.stages[name] = StageTime(
                seconds=round(before["seconds"] + progress.close(finished=finished), 3),
                units=before["units"] + progress.total,
                reused=before["reused"] + progress.reused,
            )

    def run(self, plan: Plan[T]) -> T:
        """Run a plan and everything that it forks, and return its result."""
        root = _SuspendedPlan(plan, self._with_driver_step(self._chain, self._idle_since))
        self._running = 0
        backing_off = list[Ticket]()
        self._advance(root, None)
        while self._running or backing_off:
            for ticket in [ticket for ticket in backing_off if ticket.not_before <= time.monotonic()]:
                backing_off.remove(ticket)
                self._submit(ticket)
            if not self._running:
                time.sleep(0.05)
                continue
            self._progress.begin_next_step()
            for ticket, outcome in self.backend.collect():
                self._running -= 1
                if isinstance(outcome, Exception):
                    backing_off.append(self._schedule_retry(ticket, outcome))
                else:
                    self._progress.advance()
                    self._work += outcome.seconds
                    chain = ticket.owner.chain.followed_by(ticket.stage, ticket.unit.kind, outcome.seconds)
                    self._deliver(ticket.owner, ticket.position, outcome, chain)
        self._chain = root.chain
        self._idle_since = time.monotonic()
        return root.result

    def _with_driver_step(self, chain: StepChain, since: float) -> StepChain:
        return chain.followed_by(self._progress.stage, DRIVER, time.monotonic() - since)

    def _submit(self, ticket: Ticket) -> None:
        if ticket.unit.memory > max(self._memory, TASK_BYTES):
            raise too_large(ticket.unit, self._memory)
        self._running += 1
        self.backend.submit(ticket)

    def _deliver(self, owner: _SuspendedPlan, position: int, value: Any, chain: StepChain) -> None:
        """Give a waiting plan one receipt or result, and resume it if that was the last one it needed."""
        owner.receive(position, value, chain)
        if len(owner.arrived) == owner.expected:
            finished = self._advance(owner, owner.take_answer())
            if finished and owner.parent:
                self._deliver(owner.parent, owner.position, owner.result, owner.chain)

    def _advance(self, owner: _SuspendedPlan, answer: list[Any] | None) -> bool:
        """Resume a plan until it has to wait for a unit, and return whether it has ended instead."""
        while True:
            resumed = time.monotonic()
            try:
                step = next(owner.plan) if answer is None else owner.plan.send(answer)
            except StopIteration as finished:
                owner.result = finished.value
                return True
            finally:
                owner.chain = self._with_driver_step(owner.chain, resumed)
            if isinstance(step, Fork):
                self._start_branches(owner, step)
            else:
                self._start_units(owner, step)
            if len(owner.arrived) < owner.expected:
                return False
            answer = owner.take_answer()

    def _start_branches(self, owner: _SuspendedPlan, fork: Fork) -> None:
        owner.expected = len(fork.plans)
        owner.arrived = {}
        for position, plan in enumerate(fork.plans):
            branch = _SuspendedPlan(plan, owner.chain, owner, position)
            if self._advance(branch, None):
                owner.receive(position, branch.result, branch.chain)

    def _start_units(self, owner: _SuspendedPlan, units: list[Unit[Any]]) -> None:
        started = time.monotonic()
        owner.expected = len(units)
        owner.arrived = _reusable_receipts(units)
        owner.chain = self._with_driver_step(owner.chain, started)
        self._progress.add(len(units), reused=len(owner.arrived))
        for position, unit in enumerate(units):
            if position not in owner.arrived:
                self._submit(Ticket(unit, owner, position, self._progress.stage))

    def _schedule_retry(self, ticket: Ticket, error: Exception) -> Ticket:
        """Set the time of a failed unit's next attempt. Raise if the error is permanent or no retries are left."""
        if isinstance(error, GraphopsError):
            raise error
        if isinstance(error, PROGRAMMING_ERRORS):
            raise internal_error(error)
        name = ticket.unit.name
        cause = redact(f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}")
        ticket.failures += 1
        if ticket.failures > self._retries:
            raise RunError(f"the unit {name} failed {ticket.failures} times, last with {cause}") from error
        log.warning("trying %s again after %s", name, cause)
        ticket.not_before = time.monotonic() + min(
            _FIRST_PAUSE_SECONDS * 2 ** (ticket.failures - 1), _LONGEST_PAUSE_SECONDS
        )
        return ticket


def _reusable_receipts(units: Sequence[Unit]) -> dict[int, Receipt]:
    """Return the receipts of the units that an earlier run finished, by position. Remote ones load in parallel."""
    if all(unit.receipt.is_local or unit.resident for unit in units):
        receipts = [unit.finished() for unit in units]
    else:
        with ThreadPoolExecutor(16) as pool:
            receipts = list(pool.map(Unit.finished, units))
    return {position: receipt for position, receipt in enumerate(receipts) if receipt}
