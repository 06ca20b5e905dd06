"""Cutting the adjacency matrix into blocks, by the range of an edge's target and the range of its source.

Within a block, nodes are numbered in 32 bits. A range of targets is stored in pieces, one for each shard that it
overlaps, so a block is never larger than a shard.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.graph import Shard
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.exchange import Inbox, Outbox, add_outbox


class EdgeBlock(NamedTuple):
    """The edges from one range of sources to one piece of a range of targets.

    A block on the diagonal has a row for every target of its piece. Any other has rows only for targets with edges.
    """

    rows: np.ndarray  # the targets, numbered within their range
    edges: Shard  # its sources are numbered within their range, or within the rows that are sent to its piece


@dataclass(frozen=True)
class Ranges:
    """A division of the nodes into ranges of `size` nodes, of which the last may be smaller.

    Nodes are ordered by a hash, so the ranges also have similar numbers of edges.
    """

    first: int
    stop: int
    size: int

    def __len__(self) -> int:
        return -(-(self.stop - self.first) // self.size)

    def nodes(self, number: int) -> slice:
        return slice(self.first + number * self.size, min(self.first + (number + 1) * self.size, self.stop))

    def rows(self, number: int) -> int:
        return self.nodes(number).stop - self.nodes(number).start


@dataclass(frozen=True)
class Blocks:
    """A handle to a graph's edges, stored as blocks."""

    ranges: Ranges
    refs: tuple[BundleRef, ...]  # one bundle for each range of targets
    pieces: tuple[Sequence[int], ...]  # for each range and piece, where its bundle lists the source rows that it uses
    sends_used_rows: bool  # whether a range sends each piece only the rows that it uses, instead of all its rows

    def between(self, source: int, target: int) -> Iterator[EdgeBlock]:
        """Yield the blocks from one range of sources to each piece of one range of targets."""
        bundle = Bundle(self.refs[target], cache=True)
        for piece in range(len(self.pieces[target])):
            rows, indptr, indices = (bundle.array(f"{piece}/{source}/{name}") for name in ("rows", "indptr", "indices"))
            yield EdgeBlock(rows, Shard(0, indptr, indices, bundle.optional(f"{piece}/{source}/weights")))

    def used_rows(self, source: int, target: int) -> Iterator[np.ndarray]:
        """Yield, for each piece of the target range, the rows of the source range that its edges use."""
        for at in self.pieces[target]:
            (table,) = Inbox((Outbox(self.refs[target], at),), source).tables()
            yield table["row"].to_numpy()


def add_blocks(
    writer: BundleWriter, pieces: Iterable[Shard], ranges: Ranges, target: int, *, sends_used_rows: bool
) -> list[int]:
    """Store the blocks of one range of targets, and return the position of each piece's outbox of used rows."""
    outboxes = []
    for number, piece in enumerate(pieces):
        used = []
        for source, (rows, edges) in enumerate(_by_source(piece, ranges, target)):
            distinct = edges.indices[:0]
            indices = edges.indices
            if sends_used_rows and source != target:
                distinct, indices = np.unique(indices, return_inverse=True)
            used.append(pa.table({"row": distinct}))
            for name, values in (("rows", rows), ("indptr", edges.indptr), ("indices", indices)):
                writer.add(f"{number}/{source}/{name}", values.astype(np.int32, copy=False))
            if edges.weights is not None:
                writer.add(f"{number}/{source}/weights", edges.weights)
        outboxes.append(add_outbox(writer, used))
    return outboxes


def _by_source(piece: Shard, ranges: Ranges, target: int) -> Iterator[EdgeBlock]:
    """Split a piece's edges into one block for each range of sources."""
    source_ranges = ((piece.indices - ranges.first) // ranges.size).astype(np.uint16)
    order = np.argsort(source_ranges, kind="stable")
    cuts = np.cumsum(np.bincount(source_ranges, minlength=len(ranges)))
    rows = np.arange(piece.size, dtype=np.int32) + (piece.start - ranges.nodes(target).start)
    targets = np.repeat(rows, piece.degrees)
    for source, (first, stop) in enumerate(pairwise([0, *cuts])):
        edges = order[first:stop]
        edge_targets = targets[edges]
        if source == target:
            block_rows = rows
            indptr = np.append(0, np.cumsum(np.bincount(edge_targets - rows[0], minlength=len(rows))))
        else:
            firsts = np.flatnonzero(np.diff(edge_targets, prepend=-1))
            block_rows = edge_targets[firsts]
            indptr = np.append(firsts, len(edge_targets))
        indices = (piece.indices[edges] - ranges.nodes(source).start).astype(np.int32)
        yield EdgeBlock(block_rows, Shard(0, indptr, indices, None if piece.weights is None else piece.weights[edges]))
