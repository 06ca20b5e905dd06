"""Units of work, the receipts that record their completion, and the plans that order them.

A *unit* is an idempotent task. It writes one data file, called a *bundle*, and then a *receipt*. Only the receipt marks
the unit as finished, since an object store can publish a partly written file. A *plan* is a generator that yields units
and is sent their receipts, so the same code can run on Ray, in one thread, or as a dry run.
"""

import math
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Generic, TypeVar

from graphops.errors import InputError
from graphops.io.location import IN_MEMORY, Location
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.checked import read_checked, write_checked

# Allowances for memory estimates. `benchmarks.memory` compares the estimates with measured peaks. The first covers
# Python, Ray, Arrow and torch, with one shard and one block of rows loaded.
PROCESS_BYTES = 400 << 20
USUAL_HOLDINGS = 200 << 20  # the default working set of a unit: a piece of a table, or a shard of edges
TASK_BYTES = PROCESS_BYTES + USUAL_HOLDINGS

T = TypeVar("T")
Info = TypeVar("Info")


def format_bytes(count: float) -> str:
    return f"{count / 2**30:,.1f} GiB" if count >= 2**30 else f"{math.ceil(count / 2**20):,} MiB"


@dataclass(frozen=True)
class Receipt(Generic[Info]):
    """The record of a finished unit: the summary that its function returned, its bundle, and its `Unit.covers`."""

    info: Info
    ref: BundleRef
    covers: str = ""
    seconds: float = field(default=0.0, compare=False)  # the unit's run time; 0 if an earlier run finished it

    @staticmethod
    def load(location: Location) -> "Receipt[Any] | None":
        """Read a receipt. Return None if it is missing or damaged, or if its bundle is lost and was not released."""
        if location.root == IN_MEMORY.root or (stored := read_checked(location)) is None:
            return None
        ref = BundleRef(location, *stored["bundle"])
        if ref.size and not stored.get("released") and ref.location.info().size != ref.size:
            return None
        return Receipt(stored["info"], ref, stored["covers"])


def release(ref: BundleRef) -> None:
    """Free a bundle that nothing will read again. Its unit stays finished, so a resumed run does not redo it."""
    if ref.held:
        ref.held[1].clear()  # type: ignore[attr-defined]
    elif stored := read_checked(ref.receipt):
        write_checked(ref.receipt, stored | {"released": True})
        ref.location.delete()


def forget_unit(receipt: Location) -> None:
    """Mark a unit as unfinished, so that it runs again.

    If its bundle was released, so were the others in its folder. They will be needed too, so the whole folder goes.
    """
    if (read_checked(receipt) or {}).get("released"):
        receipt.parent.delete_tree()
    else:
        receipt.delete()


@dataclass(frozen=True)
class Unit(Generic[Info]):
    """An idempotent task, with the resources that it needs.

    Running it calls `function(writer, *arguments)`, which adds sections to a bundle and returns a small JSON summary.
    """

    receipt: Location
    function: Callable[..., Info]
    arguments: tuple[Any, ...] = ()
    on_actor: bool = False  # whether it runs on an actor: a long-lived worker that has torch loaded, and any GPU
    holds: int = USUAL_HOLDINGS  # the peak bytes of its arrays
    advice: str = ""  # how the user can lower `holds`, for the error message
    disk: int = 0  # the bytes that it writes to scratch; negative if it frees some
    output: int = 0  # the bytes that it writes to the job's output
    resident: int = 0  # the bytes of memory that its result keeps until it is released; negative if it frees some
    covers: str = ""  # the rows or columns that it computes; a receipt that covers anything else is not reused
    expected: Info | None = None  # a placeholder for the summary in a dry run, such as `graphops plan`
    intact: Callable[[Info], bool] | None = None  # given the summary, checks what the unit wrote outside its bundle

    @property
    def memory(self) -> int:
        """The estimated peak memory, in bytes, of the process that runs the unit."""
        return PROCESS_BYTES + self.holds

    @property
    def name(self) -> str:
        return f"{self.receipt.parent.name}/{self.receipt.name.removesuffix('.json')}"

    @property
    def kind(self) -> str:
        """What the unit does, as the name of its function in words. Timings and Ray's dashboard show it."""
        function = self.function
        while isinstance(function, partial):
            function = function.func
        return getattr(function, "__name__", type(function).__name__).replace("_", " ").strip()

    def finished(self) -> Receipt[Info] | None:
        """Return the receipt of an earlier run of this unit if its result can be reused, and otherwise None."""
        receipt = Receipt.load(self.receipt)
        if receipt is None or receipt.covers != self.covers:
            return None
        return receipt if self.intact is None or self.intact(receipt.info) else None

    def run(self) -> Receipt[Info]:
        """Run the function, and then write the receipt. A failed attempt's partial bundle is deleted."""
        started = time.monotonic()
        writer = BundleWriter(self.receipt)
        try:
            info = self.function(writer, *self.arguments)
            ref = writer.close()
        except BaseException:
            writer.discard()
            raise
        if not ref.held:
            bundle = [ref.name, ref.size, ref.index_at, ref.checksum]
            info = write_checked(self.receipt, {"bundle": bundle, "info": info, "covers": self.covers})["info"]  # type: ignore[assignment]
        return Receipt(info, ref, self.covers, time.monotonic() - started)


@dataclass(frozen=True)
class Fork:
    """A plan's request to run several other plans concurrently."""

    plans: Sequence["Plan[Any]"]


# A plan is a generator. It yields either a list of independent units, and is sent their receipts, or a `Fork`, and is
# sent the results of the forked plans. Plans call each other with `yield from`.
Plan = Generator[list[Unit[Any]] | Fork, list[Any], T]


def run_units(units: Iterable[Unit[Info]]) -> Plan[list[Receipt[Info]]]:
    """Return a plan that runs the units concurrently, and gives their receipts in order."""
    return (yield list(units))


def run_unit(unit: Unit[Info]) -> Plan[Receipt[Info]]:
    return (yield [unit])[0]


def side_by_side(plans: Iterable[Plan[T]]) -> Plan[list[T]]:
    """Run plans concurrently on the same workers, and return their results in order."""
    return (yield Fork(list(plans)))


def done(result: T) -> Plan[T]:
    """Return a plan that runs no units and gives `result`."""
    yield from ()
    return result


def units_for(
    folder: Location, name: str, functions: Iterable[Callable[[BundleWriter], Info]], **declared: Any
) -> list[Unit[Info]]:
    """Make one unit for each function, named `name-0`, `name-1` and so on. `declared` sets their other fields."""
    return [Unit(folder / f"{name}-{i}.json", function, **declared) for i, function in enumerate(functions)]


def refs(receipts: Iterable[Receipt[Any]]) -> tuple[BundleRef, ...]:
    """Return the handles of the bundles that finished units wrote."""
    return tuple(receipt.ref for receipt in receipts)


def run_plan(plan: Plan[T], run: Callable[[Unit[Any]], Receipt[Any]] = Unit.run) -> T:
    """Run a plan to its end in this thread, one unit at a time and without retries."""
    try:
        step = next(plan)
        while True:
            if isinstance(step, Fork):
                step = plan.send([run_plan(branch, run) for branch in step.plans])
            else:
                step = plan.send([run(unit) for unit in step])
    except StopIteration as finished:
        return finished.value


def too_large(unit: Unit[Any], budget: int) -> InputError:
    """Return the error for a unit that needs more than `budget` bytes of memory."""
    advice = f", or {unit.advice}" if unit.advice else ""
    return InputError(
        f"{'an actor' if unit.on_actor else 'a task'} needs {format_bytes(unit.memory)} for {unit.name}, "
        f"and resources.memory is {format_bytes(budget)}. Raise it{advice}"
    )
