"""Deciding whether each matrix of a run stays in device memory or goes to files, and freeing it after its last use.

A matrix that stays in memory is *resident*. A matrix is written by *units* of work, each of which produces one *bundle*
of arrays, and a *receipt* that marks the unit as finished.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from graphops.io.location import IN_MEMORY, Location
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, release, run_units
from graphops.runtime.workspace import Workspace

# On a CPU, a smaller matrix always goes to files: writing it is quick, and lets a run resume. The size is a judgement.
LEAST_RESIDENT_BYTES = 128 << 20


Parts = tuple[BundleRef, ...]  # the bundles that together hold one matrix


class _LiveMatrix(NamedTuple):
    name: str
    place: Location
    size: int
    is_resident: bool


class Residency:
    """Tracks, on the driver, how much of the memory budget the live matrices use.

    The budget decides only where a matrix is stored, and never changes its values.
    """

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._free_bytes = workspace.resident
        self._live: dict[Parts, _LiveMatrix] = {}
        self._releases = Counter[str]()

    def fits(self, size: int) -> bool:
        """Return whether `size` more bytes fit in what is left of the resident budget."""
        return size <= self._free_bytes

    def write(self, folder: Location, size: int, units_in: Callable[[Location], list[Unit[Any]]]) -> Plan[Parts]:
        """Run the units that write a matrix of `size` bytes, in memory if it fits and otherwise in `folder`.

        `units_in(location)` returns the units that write the matrix to that location.
        """
        is_resident = self.fits(size) and (size >= LEAST_RESIDENT_BYTES or self._workspace.device != "cpu")
        place = self._place(folder, IN_MEMORY if is_resident else folder.parent)
        units = units_in(place)
        if is_resident:
            self._free_bytes -= size
            units = [replace(unit, resident=unit.disk, disk=0) for unit in units]
        parts = refs((yield from run_units(units)))
        self._live[parts] = _LiveMatrix(folder.name, place, size, is_resident)
        return parts

    def write_in_steps(self, folder: Location, size: int, plan_in: Callable[[Location], Plan[Parts]]) -> Plan[Parts]:
        """Run a plan of several steps that writes a matrix, which always goes to files."""
        place = self._place(folder, folder.parent)
        parts = yield from plan_in(place)
        self._live[parts] = _LiveMatrix(folder.name, place, size, is_resident=False)
        return parts

    def _place(self, folder: Location, parent: Location) -> Location:
        """Return a new location if the matrix was released before, since the old receipts still count as finished."""
        return parent / (folder.name + "-again" * self._releases[folder.name])

    def release(self, matrices: Collection[Parts]) -> Plan[None]:
        """Free the memory or the files of these matrices, unless the workspace keeps everything."""
        if self._workspace.keeps_all:
            return
        units = []
        for parts in matrices:
            if written := self._live.pop(parts, None):
                memory = written.size if written.is_resident else 0
                self._releases[written.name] += 1
                self._free_bytes += memory
                units.append(release_unit(written.place / "released.json", parts, written.size - memory, memory))
        yield from run_units(units)


def release_unit(receipt: Location, parts: Parts, disk: int, memory: int = 0) -> Unit[None]:
    """Return a unit that frees the bundles. `disk` and `memory` are the bytes freed, for the plan's estimates."""
    return Unit(receipt, partial(_release, parts=parts), resident=-memory, disk=-disk)


def _release(writer: BundleWriter, parts: Sequence[BundleRef]) -> None:
    for ref in parts:
        release(ref)
