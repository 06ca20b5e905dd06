"""The plan of an update: look up the nodes that tonight's rows name, estimate their new states, and stage those.

The new rows are partitioned like any graph, into ranges of keys. Each shard looks up only its own range in the earlier
runs, and sends its nodes' states to the shards of their new neighbours. Nodes that had no edge before are placed first,
in a few rounds, so that their neighbours can use their vectors.

A node's state is all that the saved model stores about it (see `estimator.state_type`). The chain is the last full run
with the updates since, each of which added one layer of changed rows (see `runtime.chain`).
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import xxhash

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.io.vectors import as_lists
from graphops.model.new_nodes import PLACING_PASSES
from graphops.outputs.node_rows import RowWriter
from graphops.outputs.parts import FOR_ANSWERS, Part, is_staged, write_tables
from graphops.outputs.predictions import Predictions
from graphops.outputs.saved_arrays import write_arrays
from graphops.partition.plan import MAX_SHARDS
from graphops.partition.stored import StoredGraph
from graphops.predict.saved_rows import VECTORS
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.chain import ChainLayer, LayerContent, ModelChain, StoredFile
from graphops.runtime.exchange import Inbox, Outbox, add_outbox, deliver
from graphops.runtime.keyed_rows import Fields, row_type
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import USUAL_HOLDINGS, Plan, Receipt, Unit, run_unit, run_units, units_for
from graphops.runtime.workspace import Workspace
from graphops.update.edge_index import EDGES
from graphops.update.error import measure_error
from graphops.update.estimator import (
    EstimatedNodes,
    Estimator,
    NeighbourLookup,
    NewEdges,
    sent_type,
    state_type,
    stored_fields,
)
from graphops.update.new_edges import Gains, compare_edges

CHANGES = "changes"
_STATE_COPIES = 4  # a unit holds about this many states for each end of an edge: as read, joined, received and new
_BLOCK_BYTES = 2 << 20  # states are estimated in blocks of this size, whose float32 copies stay in the CPU cache
_IDS = "ids"


class ChangeCounts(TypedDict):
    """What an update found and changed."""

    new_edges: int
    repeated_edges: int
    new_nodes: int
    changed_nodes: int  # including the new ones
    isolated: int  # the change in the number of nodes without incoming edges
    max_degree: int  # among the changed nodes


class Updated(NamedTuple):
    """An update whose files wait in the staging folder. It has no layer if nothing changed."""

    counts: ChangeCounts
    outputs: dict[str, list[Location]]  # the Parquet parts, by their folder in the output
    layer: ChainLayer | None
    error: float | None  # the estimated error of the whole chain, including this layer


class _Sent(TypedDict):
    """The summary of a unit that sent states to other shards."""

    outbox: int
    unplaced: int  # how many of the sent states have no vector from their edges yet


class _Written(TypedDict):
    """The summary of a unit that wrote one shard's results."""

    parts: dict[str, Part]  # by the name of their output or table
    changed_nodes: int
    new_nodes: int
    isolated: int
    max_degree: int


class _Sealed(TypedDict):
    """The summary of the unit that completed the layer."""

    content: LayerContent
    error: float


@dataclass(frozen=True)
class _Night:
    """What every unit of an update needs."""

    chain: ModelChain
    graph: StoredGraph  # the graph of the new rows alone
    gains: Gains
    refuses_unlisted: bool

    def estimator(self) -> Estimator:
        return Estimator(self.chain.base, directed=self.graph.directed)

    def edges_of(self, shard: int, states: np.ndarray) -> tuple[NewEdges, list[NewEdges]]:
        """Return these nodes' new edges in the embedding's direction, and their new edges in each relation."""
        rows = states["number"] - self.graph.starts[shard]
        return self.gains.of_shard(shard, rows, self.chain.base.manifest["direction"])


def shards_for(kept: FittedModel, edge_rows: int, node_rows: int) -> int:
    """Return enough shards that the states of each take no more than a task usually holds."""
    states = _STATE_COPIES * (2 * edge_rows + node_rows) * state_type(kept).itemsize
    return min(max(math.ceil(states / USUAL_HOLDINGS), 1), MAX_SHARDS)


def state_holdings(kept: FittedModel, graph: StoredGraph, ends: int) -> int:
    """Return the bytes that a unit holds for a shard of tonight's `graph` in which `ends` edges end."""
    return max(_STATE_COPIES * max(ends, graph.nodes // graph.shards) * state_type(kept).itemsize, USUAL_HOLDINGS)


def update_chain(
    workspace: Workspace,
    chain: ModelChain,
    graph: StoredGraph,
    staging: Location,
    *,
    map_cosine: float,
    refuses_unlisted: bool,
    most_new_edges: int,
) -> Plan[Updated]:
    """Stage the changes that tonight's rows make. Raise `InputError` if they need a full run.

    Args:
        workspace: Where to keep intermediate results.
        chain: The state before tonight.
        graph: Tonight's rows, partitioned.
        staging: Where to write the results.
        map_cosine: As in `measure_error`.
        refuses_unlisted: Whether a new node needs a row in the node table.
        most_new_edges: The number of edges that may still be added before the next full run.
    """
    compared = yield from compare_edges(workspace, chain, graph, staging)
    if compared.first_seen > most_new_edges:
        raise InputError(
            f"the graph has grown too much since the last full run, with {compared.first_seen:,} new edges"
        )
    night = _Night(chain, graph, compared.gains, refuses_unlisted)
    folder = workspace.folder("update", graph, chain.identity, staging)
    ends = sum(each.edges.count // graph.shards + each.size.max_degree for each in compared.gains.relations)
    declared = {"holds": state_holdings(chain.base, graph, ends), "advice": "set more resources.shards"}

    def exchange(name: str, units: list[Unit[_Sent]]) -> Plan[tuple[list[Receipt[_Sent]], list[Inbox]]]:
        sent = yield from run_units(units)
        outboxes = [Outbox(receipt.ref, receipt.info["outbox"]) for receipt in sent]
        return sent, (yield from deliver(folder, name, outboxes, graph.shards))

    looking_up = (partial(_look_up, night=night, shard=shard) for shard in range(graph.shards))
    looked_up, old_states = yield from exchange("old", units_for(folder, "look-up", looking_up, **declared))
    inboxes = [[inbox] for inbox in old_states]

    def for_each_shard(function: partial) -> Iterator[partial]:
        for shard, receipt in enumerate(looked_up):
            yield partial(function, night=night, shard=shard, states=receipt.ref, inboxes=inboxes[shard])

    sent = looked_up
    for number in range(PLACING_PASSES - 1):  # the last pass is the one that writes
        if any(receipt.info["unplaced"] for receipt in sent):
            placing = units_for(folder, f"place-{number}", for_each_shard(partial(_place)), **declared)
            sent, placed = yield from exchange(f"placed-{number}", placing)
            inboxes = [list(pair) for pair in zip(placed, old_states, strict=True)]

    writing = for_each_shard(partial(_write_changes, staging=staging))
    is_intact = partial(_is_intact, staging=staging)
    written = yield from run_units(units_for(folder, "write", writing, intact=is_intact, **declared))
    summaries = [receipt.info for receipt in written]
    counts = ChangeCounts(
        new_edges=compared.first_seen,
        repeated_edges=compared.repeated,
        new_nodes=sum(each["new_nodes"] for each in summaries),
        changed_nodes=sum(each["changed_nodes"] for each in summaries),
        isolated=sum(each["isolated"] for each in summaries),
        max_degree=max(each["max_degree"] for each in summaries),
    )
    if not counts["changed_nodes"]:
        return Updated(counts, {}, None, None)

    written = [receipt for receipt in written if receipt.info["changed_nodes"]]
    tables = {name: [(each.info["parts"][name], each.ref) for each in written] for name in stored_fields(chain.base)}
    tables[EDGES] = compared.index
    ids = [_stored_file(each.info["parts"][_IDS], each.info["changed_nodes"]) for each in written]
    seal = partial(_seal_layer, chain=chain, tables=tables, ids=ids, staging=staging, map_cosine=map_cosine)
    names = [part["name"] for parts in tables.values() for part, _ in parts]
    is_sealed = partial(_is_sealed, staging=staging)
    sealed = yield from run_unit(Unit(folder / "layer.json", seal, covers=" ".join(names), intact=is_sealed))
    outputs = {
        name: [staging / each.info["parts"][name]["name"] for each in written]
        for name in (CHANGES, Predictions.folder)
        if name in written[0].info["parts"]
    }
    return Updated(counts, outputs, ChainLayer(staging, sealed.info["content"]), sealed.info["error"])


def _look_up(writer: BundleWriter, night: _Night, shard: int) -> _Sent:
    """Store the earlier states of a shard's changed nodes, with their new features, and send them to the neighbours."""
    chain = night.chain
    graph = night.graph
    keys = graph.column("keys", shard)
    is_listed = graph.in_node_table(shard)
    is_changed = is_listed | (sum(each.adjacency()[shard].degrees for each in night.gains.relations) > 0)
    tables = {name: table for name in stored_fields(chain.base) if (table := chain.rows(name))}
    # A node that the saved model lacks counts as changed even without a new edge or row.
    is_changed[~is_changed] = ~tables[VECTORS].contains(keys[~is_changed])
    rows = np.flatnonzero(is_changed)

    states = np.zeros(len(rows), state_type(chain.base))
    states["key"] = keys[rows]
    states["number"] = graph.starts[shard] + rows
    for table_name, fields in stored_fields(chain.base).items():
        is_old, stored = tables[table_name].find(states["key"])
        for name, _, _ in fields:
            states[name][is_old] = stored[name]
    states["is_new"] = ~is_old
    # In a directed graph, a node may have edges in the other direction only, which its `side` shows.
    states["is_placed"] = (states["aggregated_degree"][:, 0] > 0) | (graph.directed & (states["side"][:, 0] > 0))
    states["side"][:, 0] |= graph.column("sides", shard)[rows]

    is_listed = is_listed[rows]
    if (is_listed & (states["is_listed"][:, 0] > 0)).any():
        raise InputError("a new row of graph.nodes has the id of an old one")
    if night.refuses_unlisted and (states["is_new"] & ~is_listed).any():
        raise InputError("a new edge names a node that graph.nodes lacks")
    states["is_listed"][is_listed] = 1
    estimator = night.estimator()
    if estimator.has_features:
        estimator.set_features(states, np.flatnonzero(states["is_new"] & ~is_listed), None)
        if graph.features and is_listed.any():
            features = graph.features.open().rows(states["number"][is_listed])
            estimator.set_features(states, np.flatnonzero(is_listed), features)
    if estimator.predictor:
        states["is_trained_on"] = estimator.predictor.is_trained_on(states["key"])
    _, relations = night.edges_of(shard, states)
    estimator.set_degrees_for_neighbours(states, relations)
    writer.add("states", states.view(np.uint8))
    return _send(writer, night, states, relations)


def _send(writer: BundleWriter, night: _Night, states: np.ndarray, relations: Sequence[NewEdges]) -> _Sent:
    """Send what its neighbours need of each node's state to every shard in which it has a new neighbour."""
    sent = np.zeros(len(states), sent_type(night.chain.base))
    for name in sent.dtype.names or ():
        sent[name] = states[name]
    receivers = np.concatenate([np.searchsorted(night.graph.starts, each.edges.indices, "right") for each in relations])
    rows = np.concatenate([each.edges.targets() for each in relations])
    # Packing each pair of a receiver and a row into one number sorts the pairs by receiver, and drops repeated ones.
    receivers, rows = np.divmod(np.unique((receivers - 1) * len(states) + rows), max(len(states), 1))
    cuts = np.searchsorted(receivers, np.arange(night.graph.shards + 1)).tolist()
    tables = (pa.table({"bytes": sent.take(rows[first:stop]).view(np.uint8)}) for first, stop in pairwise(cuts))
    return _Sent(outbox=add_outbox(writer, tables), unplaced=int((~states["is_placed"][rows]).sum()))


def _received(night: _Night, inboxes: Sequence[Inbox]) -> NeighbourLookup:
    """Return a lookup of the states in the inboxes. Where several have a node, the first one counts."""
    pieces = [table["bytes"].to_numpy() for inbox in inboxes for table in inbox]
    states = np.concatenate(pieces).view(sent_type(night.chain.base))
    numbers, positions = np.unique(states["number"], return_index=True)
    return lambda wanted: states.take(positions[np.searchsorted(numbers, wanted)])


def _estimates(
    night: _Night, shard: int, estimator: Estimator, states: np.ndarray, inboxes: Sequence[Inbox], *, placed_only: bool
) -> Iterator[EstimatedNodes]:
    """Yield the new states of some nodes of a shard, in blocks of about the same number of nodes and edges."""
    if not len(states):
        return
    neighbours = _received(night, inboxes)
    aggregated, relations = night.edges_of(shard, states)
    sizes = np.cumsum(1 + sum(each.edges.degrees for each in relations)) * states.itemsize
    for rows in np.split(np.arange(len(states)), np.flatnonzero(np.diff(sizes // _BLOCK_BYTES)) + 1):
        of_block = [each.take(rows) for each in relations]
        before = states[rows[0] : rows[-1] + 1]
        yield estimator.estimate(before, aggregated.take(rows), of_block, neighbours, placed_only=placed_only)


def _stored_states(night: _Night, ref: BundleRef) -> np.ndarray:
    return Bundle(ref).array("states").view(state_type(night.chain.base))


def _place(writer: BundleWriter, night: _Night, shard: int, states: BundleRef, inboxes: Sequence[Inbox]) -> _Sent:
    """Estimate the nodes that had no edge before from their placed neighbours, and send their states again."""
    before = _stored_states(night, states)
    before = before[~before["is_placed"]]
    estimates = _estimates(night, shard, night.estimator(), before, inboxes, placed_only=True)
    after = np.concatenate([before[:0], *(each.states for each in estimates)])
    _, relations = night.edges_of(shard, after)
    return _send(writer, night, after, relations)


def _write_changes(
    writer: BundleWriter, night: _Night, shard: int, states: BundleRef, inboxes: Sequence[Inbox], staging: Location
) -> _Written:
    """Estimate all of a shard's changed nodes, and write their vectors, their predictions and their new records."""
    graph = night.graph
    kept = night.chain.base
    before = _stored_states(night, states)
    if not len(before):
        return _Written(parts={}, changed_nodes=0, new_nodes=0, isolated=0, max_degree=0)
    estimator = night.estimator()
    stored_ids = graph.stored_ids(shard)
    records = {name: RowWriter(writer, fields, staging, f"{name}-") for name, fields in stored_fields(kept).items()}
    predictions = []

    def changes() -> Iterator[pa.Table]:
        for after, vectors, x in _estimates(night, shard, estimator, before, inboxes, placed_only=False):
            for each in records.values():
                each.add(after["key"].copy(), after)  # type: ignore[arg-type]
            ids = graph.id_columns(stored_ids.take(after["number"] - graph.starts[shard]))
            if estimator.predictor and x is not None:
                models = estimator.predictor.models_for(after["key"], after["is_trained_on"])
                predictions.append(estimator.predictor.predictions(ids, x, models))
            metadata = {"similarity": kept.manifest["similarity"]}
            yield pa.table(ids | {"embedding": as_lists(vectors)}, metadata=metadata)

    def staged(name: str, tables: Iterator[pa.Table], **options: Any) -> Part:
        part = write_tables(writer, tables, staging / name, **options)
        part["name"] = f"{name}/{part['name']}"
        return part

    parts = {CHANGES: staged(CHANGES, changes())}
    parts |= {name: each.close() for name, each in records.items()}
    if predictions:
        parts[Predictions.folder] = staged(Predictions.folder, iter([pa.concat_tables(predictions)]))
    rows = before["number"] - graph.starts[shard]
    segments = {name: values.take(rows) for name, values in graph.segment_columns(shard).items()}
    nodes = pa.table({"key": before["key"].copy(), **graph.id_columns(stored_ids.take(rows)), **segments})
    parts[_IDS] = staged(_IDS, iter([nodes]), **FOR_ANSWERS, use_dictionary=list(segments))
    old_degrees = before["degree"][:, 0]
    _, (incoming, *_) = night.edges_of(shard, before)
    degrees = old_degrees + incoming.first_seen.degrees
    return _Written(
        parts=parts,
        changed_nodes=len(before),
        new_nodes=int(before["is_new"].sum()),
        isolated=int((degrees == 0).sum() - (old_degrees[~before["is_new"]] == 0).sum()),
        max_degree=int(degrees.max()),
    )


def _is_intact(written: _Written, staging: Location) -> bool:
    return all(is_staged(part, staging) for part in written["parts"].values())


def _stored_file(part: Part, rows: int) -> StoredFile:
    return StoredFile(name=part["name"], checksum=part["checksum"], rows=rows)


def _seal_layer(
    writer: BundleWriter,
    chain: ModelChain,
    tables: dict[str, list[tuple[Part, BundleRef]]],
    ids: list[StoredFile],
    staging: Location,
    map_cosine: float,
) -> _Sealed:
    """Join the parts' sparse indexes into the layer's last file, and measure the error of the chain with the layer."""
    fields: dict[str, Fields] = {name: chain.base.manifest["rows"][name]["fields"] for name in tables}
    fences = {
        name: np.concatenate([Bundle(ref).array(f"{name}-fences") for _, ref in parts])
        for name, parts in tables.items()
    }
    content = LayerContent(
        fields=fields,
        tables={
            name: [_stored_file(part, part["size"] // (row_type(fields[name]).itemsize + 8)) for part, _ in parts]
            for name, parts in tables.items()
        },
        fences=_stored_file(write_arrays(writer, fences, staging), 0),
        ids=ids,
    )
    extended = replace(chain, layers=(*chain.layers, ChainLayer(staging, content)))
    return _Sealed(content=content, error=measure_error(extended, map_cosine))


def _is_sealed(sealed: _Sealed, staging: Location) -> bool:
    fences = sealed["content"]["fences"]
    return xxhash.xxh3_64_hexdigest((staging / fences["name"]).read() or b"") == fences["checksum"]
