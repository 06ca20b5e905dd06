"""Passes 3 and 4: bucket the numbered edges by the shard of their target, then merge each bucket into a CSR.

An edge is packed into one int64, with its target above `NODE_BITS` bits of its source, so that one sort orders both.

A *piece* is a bounded part of the edge table, as pass 1 read it. A *code* holds an edge's type, sign and direction.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphops.edge_types import OUTGOING
from graphops.errors import InputError
from graphops.graph import NODE_BITS, Shard, blocks, node_type
from graphops.io.settings import GraphSource
from graphops.partition.stored import ShardSummary, add_shard
from graphops.partition.tally import Tally, TallyJson
from graphops.partition.typed_edges import add_typed_rows, piece_codes
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.exchange import Inbox, add_outbox

HUBS = 5  # the number of highest-degree nodes that the profile lists
_SOURCE_MASK = (1 << NODE_BITS) - 1
_HEAVY_SHARDS = 8  # the number of heaviest shards whose loads a receipt lists one by one; a judgement
_ATTRIBUTES = {"types": np.uint16, "weights": np.float32, "times": np.float64}

Attributes = dict[str, np.ndarray]  # one value for each edge


class BuildSummary(ShardSummary):
    """The summary of a finished shard."""

    hubs: list[tuple[int, str]]  # the degree and id of its highest-degree nodes
    tally: TallyJson
    type_counts: list[tuple[int, int]]  # in a typed graph, each code with its number of distinct edges


class Bucketed(TypedDict):
    """The summary of a unit that bucketed edges."""

    tally: TallyJson
    outboxes: list[int]
    usual_load: int  # the most edges that it sends to any shard that is not in `excess`
    excess: list[tuple[int, int]]  # the heaviest shards, each with the number of edges that it gets above that


def shard_memory(edges: int, attributes: int) -> int:
    """Estimate the peak bytes of building a shard whose edges each have this many attributes (type, weight, time)."""
    return edges * (18 + 28 * attributes)


def _sort_edges(packed: np.ndarray, attributes: Attributes, *, by_time: bool) -> tuple[np.ndarray, Attributes]:
    """Sort packed edges by target and then source. With `by_time`, duplicate edges are ordered by their times."""
    if not attributes:
        packed.sort()
        return packed, attributes
    order = np.argsort(packed)
    packed = packed[order]
    if by_time:  # Sorting by several keys is slow, so only the duplicates are sorted again.
        is_repeat = np.append(False, packed[1:] == packed[:-1])
        duplicates = np.flatnonzero(is_repeat | np.roll(is_repeat, -1))
        places = order[duplicates]
        keys = [attributes[name][places] for name in ("types", "weights", "times") if name in attributes]
        order[duplicates] = places[np.lexsort((*keys, packed[duplicates]))]
    return packed, {name: values[order] for name, values in attributes.items()}


def shard_loads(bucketed: Sequence[Bucketed], shards: int) -> list[int]:
    """Return an upper bound on each shard's number of edges."""
    loads = [sum(each["usual_load"] for each in bucketed)] * shards
    for shard, edges in (pair for each in bucketed for pair in each["excess"]):
        loads[shard] += edges
    return loads


def bucket_edges(
    writer: BundleWriter,
    scanned: BundleRef,
    answers: Sequence[Inbox],
    starts: Sequence[int],
    *,
    directed: bool,
    type_names: tuple[str, ...],
) -> Bucketed:
    """Replace the ids of one scan's edges by node numbers, and send each edge to the shard of its target.

    `answers` holds, for each piece, the numbers that pass 2 gave to its ids. `type_names` is empty unless the graph is
    typed, in which case directed edges also go to the shard of their source.
    """
    tally = Tally()
    bundle = Bundle(scanned)
    outboxes = []
    loads = np.zeros(len(starts) - 1, np.int64)
    for piece, inbox in enumerate(answers):
        tables = inbox.tables()
        counts = list(map(len, tables))  # the number of the piece's ids in each shard
        # Each id's number within its shard, or −1 if the node was dropped.
        local_numbers = pa.concat_tables(tables)["number"].to_numpy()
        ends = bundle.array(f"{piece}/ends")  # positions among the piece's ids, which are in the order of the shards
        attributes = {
            name: bundle.array(f"{piece}/{name}") for name in _ATTRIBUTES if f"{piece}/{name}" in bundle.index
        }
        if type_names:
            attributes["types"] = piece_codes(bundle, piece, type_names)
            if "weights" in attributes:
                attributes["weights"] = np.abs(attributes["weights"])
        if (local_numbers < 0).any():
            has_both_nodes = local_numbers.take(ends).min(axis=0) >= 0
            tally.count(tally.dropped, "missing_node", len(has_both_nodes) - has_both_nodes.sum())
            ends = ends[:, has_both_nodes]
            attributes = {name: values[has_both_nodes] for name, values in attributes.items()}
        global_numbers = local_numbers + np.repeat(np.array(starts[:-1], node_type(starts[-1])), counts)
        sources, targets = ends
        # List each edge a second time, with its ends swapped.
        if type_names or not directed:
            sources = ends.reshape(-1)
            targets = ends[::-1].reshape(-1)
            attributes = {name: np.tile(values, 2) for name, values in attributes.items()}
        if type_names and directed:
            attributes["types"][ends.shape[1] :] |= OUTGOING
        packed = targets.astype(np.int64)
        packed <<= NODE_BITS
        packed |= global_numbers.take(sources)
        packed, attributes = _sort_edges(packed, attributes, by_time=False)
        # The targets are still positions among ids that are grouped by shard, so the sort has grouped the edges too.
        cuts = np.searchsorted(packed, np.cumsum([0, *counts]) << NODE_BITS)
        _renumber_targets(packed, local_numbers)
        loads += np.diff(cuts)
        edges = pa.table({"edges": packed} | attributes)
        outboxes.append(add_outbox(writer, (edges[first:stop] for first, stop in pairwise(cuts.tolist()))))
    heaviest = np.argsort(-loads)[: _HEAVY_SHARDS + 1].tolist()
    usual = int(loads[heaviest[-1]])
    excess = [(shard, int(loads[shard]) - usual) for shard in heaviest]
    return Bucketed(tally=tally.to_json(), outboxes=outboxes, usual_load=usual, excess=excess)


def _renumber_targets(packed: np.ndarray, local_numbers: np.ndarray) -> None:
    """Replace each packed target, which is a position among the piece's ids, by its number within its shard."""
    for block in blocks(0, len(packed)):
        targets = local_numbers.take(packed[block] >> NODE_BITS).astype(np.int64)
        packed[block] = targets << NODE_BITS | packed[block] & _SOURCE_MASK


def build_shard(
    writer: BundleWriter,
    shard: int,
    bucket: Inbox,
    nodes: BundleRef,
    starts: Sequence[int],
    source: GraphSource,
    attributes: Sequence[str],
) -> BuildSummary:
    """Sort one shard's edges, merge the duplicates, and store the result as a CSR."""
    packed, values = _sort_edges(*_gather(bucket, attributes), by_time="times" in attributes)
    start = starts[shard]
    ids = Bundle(nodes).table("ids")["id"]
    type_counts = []
    if "types" in values:
        every_row = _unpack_edges(packed.copy(), values.get("weights"), start, len(ids), starts[-1])
        add_typed_rows(writer, every_row, values["types"], values.get("times"))
        del every_row
        is_incoming = values["types"] & OUTGOING == 0
        packed = packed[is_incoming]
        values = {name: each[is_incoming] for name, each in values.items()}
    is_first = np.ones(len(packed), bool)
    weights = values.get("weights")
    np.not_equal(packed[1:], packed[:-1], out=is_first[1:])
    if "times" in values:
        writer.add("times", values["times"][is_first])
        if weights is not None:  # a split by time must be able to merge only the duplicates before the cutoff
            writer.add("repeats/times", values["times"])
            writer.add("repeats/weights", weights)
            writer.add("repeats/is_first", is_first)
    is_distinct = is_first
    # Edges of different types between two nodes become one edge of the CSR, but are no duplicates.
    if (codes := values.get("types")) is not None:
        is_distinct = np.zeros(len(packed), bool)
        # The key of an edge is the number of its pair of nodes, followed by its 16-bit code.
        is_distinct[np.unique(np.cumsum(is_first) << 16 | codes, return_index=True)[1]] = True
        type_counts = np.column_stack(np.unique(codes[is_distinct], return_counts=True)).tolist()
    tally = _count_duplicates(packed[~is_distinct], start, ids, source)
    if not is_first.all():
        packed = packed[is_first]
        if weights is not None:
            weights = merge_weights(weights, np.flatnonzero(is_first), source.duplicate_edges)
    csr = _unpack_edges(packed, weights, start, len(ids), starts[-1])
    largest = np.argsort(-csr.degrees, kind="stable")[:HUBS]
    hubs = zip(csr.degrees[largest].tolist(), map(str, ids.take(largest).to_pylist()), strict=True)
    return BuildSummary(**add_shard(writer, csr), hubs=list(hubs), tally=tally.to_json(), type_counts=type_counts)


def _unpack_edges(packed: np.ndarray, weights: np.ndarray | None, start: int, rows: int, nodes: int) -> Shard:
    """Convert sorted, packed edges to a shard of `rows` nodes, in a graph of `nodes`. This overwrites `packed`."""
    indptr = np.searchsorted(packed, np.arange(rows + 1) << NODE_BITS)
    packed &= _SOURCE_MASK
    return Shard(start, indptr, packed.astype(node_type(nodes)), weights)


def _count_duplicates(repeats: np.ndarray, start: int, ids: pa.ChunkedArray, source: GraphSource) -> Tally:
    """Count a shard's packed edges that repeat an earlier one, or refuse them if the job says so."""
    tally = Tally()
    examples = [f"an edge of {node!r}" for node in ids.take(repeats[:3] >> NODE_BITS).to_pylist()]
    if examples and source.duplicate_edges == "stop":
        raise InputError(f"graph.edges lists {examples[0]} more than once. Set graph.duplicate_edges to merge them")
    # An undirected edge is in two buckets, and only one of them may count it.
    counted = len(repeats) if source.directed else ((repeats & _SOURCE_MASK) < start + (repeats >> NODE_BITS)).sum()
    tally.count(tally.dropped, "duplicate", counted, examples)
    return tally


def _gather(bucket: Inbox, attributes: Sequence[str]) -> tuple[np.ndarray, Attributes]:
    tables = bucket.tables()

    def joined(name: str, dtype: type) -> np.ndarray:
        return np.concatenate([np.empty(0, dtype), *(table[name].to_numpy() for table in tables)])

    return joined("edges", np.int64), {name: joined(name, _ATTRIBUTES[name]) for name in attributes}


def merge_weights(weights: np.ndarray, firsts: np.ndarray, how: str) -> np.ndarray:
    """Merge each run of duplicate edges' weights by "max", "sum" or "mean". The runs start at `firsts`.

    Under "stop", edges of different types or directions may still meet, and the largest weight is kept.
    """
    if how in ("max", "stop"):
        return np.maximum.reduceat(weights, firsts)
    sums = np.add.reduceat(weights.astype(np.float64), firsts)
    merged = sums if how == "sum" else sums / np.diff(firsts, append=len(weights))
    return np.minimum(merged, np.finfo(np.float32).max).astype(np.float32)
