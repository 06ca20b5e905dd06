"""Drives plans side by side: skips finished units, retries failed ones, and never gives up in silence."""

import time
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from graphops.errors import GraphopsError, RunError
from graphops.io.store import Plan, Receipt, Unit
from graphops_workflows.progress import Progress, log

T = TypeVar("T")
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 30.0


@dataclass
class _Waiting:
    """A plan, and the receipts that it waits for."""

    plan: Plan[Any]
    receipts: dict[int, Receipt] = field(default_factory=dict)
    expected: int = 0
    result: Any = None


@dataclass
class Ticket:
    unit: Unit
    owner: _Waiting
    position: int
    failures: int = 0
    not_before: float = 0.0


class Backend(Protocol):
    def submit(self, ticket: Ticket) -> None: ...

    def collect(self) -> list[tuple[Ticket, Receipt | Exception]]:
        """Outcomes so far. It may wait a moment, and may return none."""

    def size_actors(self, memory: int) -> None: ...

    def reset(self) -> None:
        """Abandons all work and releases the actors."""


class InlineBackend:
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
        """There are none."""

    def reset(self) -> None:
        self._queue.clear()


class Executor:
    def __init__(self, backend: Backend, retries: int) -> None:
        self.backend, self._retries = backend, retries
        self.stages: dict[str, dict[str, float]] = {}
        self._progress = Progress("")
        self._progress.close(finished=False)

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Shows the progress of what runs inside, and records its time."""
        progress = self._progress = Progress(name)
        finished = False
        try:
            yield
            finished = True
        finally:
            seconds = self.stages.get(name, {}).get("seconds", 0) + progress.close(finished=finished)
            self.stages[name] = {"seconds": round(seconds, 3), "units": progress.total, "reused": progress.reused}

    def run(self, plan: Plan[T]) -> T:
        return self.run_all([plan])[0]

    def run_all(self, plans: Sequence[Plan[T]]) -> list[T]:
        """The units of all `plans` share the workers, so none idles while another plan has work."""
        waiting = [_Waiting(plan) for plan in plans]
        running, paused = sum(self._advance(owner, None) for owner in waiting), list[Ticket]()
        while running or paused:
            for ticket in [ticket for ticket in paused if ticket.not_before <= time.monotonic()]:
                paused.remove(ticket)
                self.backend.submit(ticket)
                running += 1
            if not running:
                time.sleep(0.05)
                continue
            for ticket, outcome in self.backend.collect():
                running -= 1
                if isinstance(outcome, Exception):
                    paused.append(self._for_retry(ticket, outcome))
                    continue
                owner = ticket.owner
                owner.receipts[ticket.position] = outcome
                self._progress.advance(reused=False)
                if len(owner.receipts) == owner.expected:
                    running += self._advance(owner, [owner.receipts[i] for i in range(owner.expected)])
        return [owner.result for owner in waiting]

    def _advance(self, owner: _Waiting, receipts: list[Receipt] | None) -> int:
        """Takes the plan to its next unfinished units and submits them. Returns how many there are."""
        while True:
            try:
                units = next(owner.plan) if receipts is None else owner.plan.send(receipts)
            except StopIteration as finished:
                owner.result = finished.value
                return 0
            self._progress.add(len(units))
            owner.expected, owner.receipts = len(units), _finished(units)
            for position, unit in enumerate(units):
                if position in owner.receipts:
                    self._progress.advance(reused=True)
                else:
                    self.backend.submit(Ticket(unit, owner, position))
            if len(owner.receipts) < len(units):
                return len(units) - len(owner.receipts)
            receipts = [owner.receipts[position] for position in range(len(units))]

    def _for_retry(self, ticket: Ticket, error: Exception) -> Ticket:
        if isinstance(error, GraphopsError):
            raise error
        name = f"{ticket.unit.receipt.parent.name}/{ticket.unit.receipt.name.removesuffix('.json')}"
        cause = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]}"
        ticket.failures += 1
        if ticket.failures > self._retries:
            raise RunError(f"the unit {name} failed {ticket.failures} times, last with {cause}") from error
        log.warning("trying %s again after %s", name, cause)
        ticket.not_before = time.monotonic() + min(
            _FIRST_PAUSE_SECONDS * 2 ** (ticket.failures - 1), _LONGEST_PAUSE_SECONDS
        )
        return ticket


def _finished(units: Sequence[Unit]) -> dict[int, Receipt]:
    if all(unit.receipt.is_local for unit in units):
        receipts = [unit.finished() for unit in units]
    else:
        with ThreadPoolExecutor(16) as pool:
            receipts = list(pool.map(Unit.finished, units))
    return {position: receipt for position, receipt in enumerate(receipts) if receipt}
