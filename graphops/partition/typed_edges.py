"""Storing the rows of a typed edge table beside the graph's shards, so that any relation can be cut from them.

A *relation* is the edges of one group of types in one direction. An edge's *code* holds its type, sign and direction.
"""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.edge_types import encode
from graphops.graph import Shard, TypedShard
from graphops.io.ids import TEXT
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter


@dataclass(frozen=True)
class TypedEdges:
    """A handle to the `TypedShard` of each of a graph's shards."""

    refs: tuple[BundleRef, ...]
    starts: tuple[int, ...]
    names: tuple[str, ...]  # the names of the types, to which the codes refer
    duplicate_edges: str
    count: int  # the number of stored rows, in which every edge counts twice
    # A view with fewer edges inherits the rows of its original, which are stale until `relations.typed_edges` drops
    # those of the pairs that the view lacks, and those from `cutoff` on.
    is_stale: bool = False
    cutoff: float = math.inf

    @property
    def size(self) -> int:
        """The bytes that the rows take without weights and times."""
        return 6 * self.count + 8 * self.starts[-1]

    def shard(self, number: int) -> TypedShard:
        arrays = Bundle(self.refs[number], cache=True).arrays("typed/")
        return TypedShard(self.starts[number], names=self.names, duplicate_edges=self.duplicate_edges, **arrays)


def add_typed_rows(writer: BundleWriter, rows: Shard, codes: np.ndarray, times: np.ndarray | None) -> None:
    """Store the arrays of a `TypedShard` in a bundle."""
    arrays = {"indptr": rows.indptr, "indices": rows.indices, "weights": rows.weights, "codes": codes, "times": times}
    for name, values in arrays.items():
        if values is not None:
            writer.add(f"typed/{name}", values)


def renumbered(typed: TypedEdges | None, new_numbers: np.ndarray) -> TypedShard | None:
    """Load all typed edges, if there are any, as one shard in which node i has the number `new_numbers[i]`."""
    if typed is None:
        return None
    shards = [typed.shard(number) for number in range(len(typed.refs))]
    whole = Shard.stack(shards)
    sources = new_numbers[whole.indices]
    targets = new_numbers[whole.targets()]
    order = np.lexsort((sources, targets))
    indptr = np.searchsorted(targets[order], np.arange(len(new_numbers) + 1))
    weights = None if whole.weights is None else whole.weights[order]
    codes = np.concatenate([shard.codes for shard in shards])
    return TypedShard(
        0, indptr, sources[order], weights, names=typed.names, duplicate_edges=typed.duplicate_edges, codes=codes[order]
    )


def piece_codes(scanned: Bundle, piece: int, names: tuple[str, ...]) -> np.ndarray:
    """Return the codes of the edges in one scanned piece, given the names of all types in the graph."""
    weights = scanned.optional(f"{piece}/weights")
    is_negative = False if weights is None else weights < 0
    if (types := scanned.optional(f"{piece}/types")) is None:
        return encode(np.zeros(scanned.array(f"{piece}/ends").shape[1], np.uint16), is_negative)
    positions = pc.index_in(scanned.table(f"{piece}/type names")["name"], pa.array(names, TEXT)).to_numpy()
    return encode(positions.take(types), is_negative)
