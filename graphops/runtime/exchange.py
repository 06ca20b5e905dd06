"""An all-to-all shuffle through shared storage, in which every sender has one table for every receiver.

A direct shuffle takes senders × receivers reads. When there are many of both, intermediate *relay* units merge the
senders' tables first, so that the number of reads grows about linearly.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from graphops.graph import blocks
from graphops.io.location import Location
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, run_units, side_by_side, units_for

# A shuffle is direct if it has at most this many senders, or at most this many receivers. A relay copies all the data,
# which is worth it much sooner on an object store, where each read is a request. Both limits are judgements.
LOCAL_FAN = 1024
REMOTE_FAN = 16


class Outbox(NamedTuple):
    """The tables that one sender wrote: its bundle, and the offset that `add_outbox` returned."""

    ref: BundleRef
    at: int


@dataclass(frozen=True)
class Inbox:
    """The tables addressed to one receiver, which are in cell number `cell` of every outbox."""

    outboxes: tuple[Outbox, ...]
    cell: int

    def __iter__(self) -> Iterator[pa.Table]:
        """Yield one table from each sender, in the senders' order."""
        for ref, at in self.outboxes:
            (cell,) = Bundle(ref).cells(at, slice(self.cell, self.cell + 1))
            stream = pa.BufferReader(cell)
            while stream.tell() < len(cell):
                yield pa.ipc.open_stream(stream).read_all()

    def tables(self) -> list[pa.Table]:
        return list(self)


def add_outbox(writer: BundleWriter, tables: Iterable[pa.Table]) -> int:
    """Write one table for each receiver, and return the offset from which an `Outbox` is made."""
    return writer.add_cells(map(writer.encode, tables))


def relay_levels(folder: Location, senders: int, receivers: int) -> int:
    """Return the number of relay rounds that a shuffle needs. Each round writes all the data once more."""
    fan = _fan(folder)
    return 0 if min(senders, receivers) <= fan else 1 + relay_levels(folder, -(-senders // fan), -(-receivers // fan))


def deliver(folder: Location, name: str, outboxes: Sequence[Outbox], receivers: int) -> Plan[list[Inbox]]:
    """Run any relays that the shuffle needs, and return an inbox for each receiver.

    The receivers are split into `fan` ranges. One relay reads one range from `fan` senders, so it holds about as much
    data as one sender does.
    """
    fan = _fan(folder)
    shared = tuple(outboxes)
    if min(len(outboxes), receivers) <= fan:
        return [Inbox(shared, cell) for cell in range(receivers)]
    groups = [shared[some] for some in blocks(0, len(shared), fan)]

    def deliver_to_range(cells: slice) -> Plan[list[Inbox]]:
        relay_name = f"{name}-from{cells.start}"
        relays = yield from run_units(
            units_for(folder, relay_name, (partial(_relay, outboxes=group, cells=cells) for group in groups))
        )
        return (
            yield from deliver(
                folder, relay_name, [Outbox(each.ref, each.info) for each in relays], cells.stop - cells.start
            )
        )

    delivered = yield from side_by_side(map(deliver_to_range, blocks(0, receivers, -(-receivers // fan))))
    return [inbox for some in delivered for inbox in some]


def _fan(folder: Location) -> int:
    """Return the largest number of senders, or of receivers, for which a shuffle needs no relay."""
    return LOCAL_FAN if folder.is_local else REMOTE_FAN


def _relay(writer: BundleWriter, outboxes: Sequence[Outbox], cells: slice) -> int:
    """Concatenate the senders' tables for each receiver in `cells`, and write them as a new outbox."""
    received = [Bundle(ref).cells(at, cells) for ref, at in outboxes]
    return writer.add_cells(b"".join(parts) for parts in zip(*received, strict=True))
