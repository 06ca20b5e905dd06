"""The order of the partition's passes. Whoever runs these plans sees only receipts."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.ids import is_text
from graphops.io.inputs import GraphInputs, NodeTable, require_matching_ids
from graphops.io.labels import Target, choose_target, merge_label_summaries
from graphops.io.location import Location
from graphops.io.matrix import Matrix
from graphops.io.settings import GraphSource
from graphops.io.store import Plan, Receipt, Unit, fixed_layout, refs, stage_folder, units_for
from graphops.io.tables import group_spans
from graphops.partition.doubts import doubts_about_ids, doubts_about_labels
from graphops.partition.edges import bucket_edges, build_shard
from graphops.partition.nodes import Scans, join_embeddings, number_nodes
from graphops.partition.profile import account, profile_graph
from graphops.partition.scan import PIECE_ROWS, Tally, node_piece_rows, scan_edges, scan_nodes
from graphops.partition.stored import StoredGraph, degree_counts
from graphops.spec import MAX_NODES

MAX_SHARDS = 4096
SHARD_EDGE_ROWS = 2_500_000
SHARD_FEATURE_BYTES = 128 << 20


@dataclass(frozen=True)
class Partitioned:
    graph: StoredGraph
    profile: dict[str, Any]


def default_shards(inputs: GraphInputs, outside: Iterable[NodeTable] = ()) -> int:
    """Enough that no task holds more than a few hundred MB, hubs aside."""
    node_tables = [table for table in (inputs.nodes, *outside) if table]
    needs = [table.rows * (4 * table.width + 64) / SHARD_FEATURE_BYTES for table in node_tables]
    return min(math.ceil(max([*needs, inputs.edges.rows / SHARD_EDGE_ROWS if inputs.edges else 1])), MAX_SHARDS)


def partition_folder(scratch: Location, inputs: GraphInputs) -> Location:
    return stage_folder(scratch, "partition", inputs.identity())


def _node_scans(folder: Location, table: NodeTable, source: GraphSource, shards: int) -> list[Unit]:
    tasks = group_spans(table.files, node_piece_rows(table.width))
    return units_for(
        folder, "scan-nodes", scan_nodes, ((spans, table.columns, table.widths, source, shards) for spans in tasks)
    )


def _scans(receipts: Sequence[Receipt]) -> Scans:
    return [(receipt.ref, receipt.info["pieces"]) for receipt in receipts]


def _tally(*groups: Sequence[Receipt]) -> Tally:
    return Tally.merge(receipt.info["tally"] for receipts in groups for receipt in receipts)


def partition(inputs: GraphInputs, scratch: Location, shards: int) -> Plan[Partitioned]:
    source, edges, nodes = inputs.source, inputs.edges, inputs.nodes
    folder = partition_folder(scratch, inputs)
    shards = fixed_layout(folder, {"shards": shards})["shards"]

    node_units, edge_units = _node_scans(folder, nodes, source, shards) if nodes else [], []
    if edges:
        tasks = group_spans(edges.files, PIECE_ROWS)
        edge_units = units_for(
            folder, "scan-edges", scan_edges, ((spans, edges.columns, source, shards) for spans in tasks)
        )
    scanned = yield edge_units + node_units
    edge_scans, node_scans = scanned[: len(edge_units)], scanned[len(edge_units) :]
    seen = _tally(scanned)
    if not source.id_spaces:
        require_matching_ids({kind for table in inputs.tables for kind in table.id_kinds}, seen.not_integer)
    target = _target(inputs, node_scans)

    shared = (_scans(node_scans), _scans(edge_scans), source, target, seen.text_ids)
    numbered = yield units_for(folder, "nodes", number_nodes, ((shard, *shared) for shard in range(shards)))
    starts = (0, *accumulate(receipt.info["nodes"] for receipt in numbered))
    node_refs = refs(numbered)
    _check_nodes(inputs, starts[-1], numbered)

    tasks_of_scans = ((i, scan, node_refs, starts, source.directed) for i, scan in enumerate(_scans(edge_scans)))
    bucketed = yield units_for(folder, "buckets", bucket_edges, tasks_of_scans)
    buckets = [(receipt.ref, pieces) for receipt, (_, pieces) in zip(bucketed, _scans(edge_scans), strict=True)]
    weighted = bool(edges and edges.columns.weight)
    tasks_of_shards = ((shard, buckets, node_refs[shard], starts, source, weighted) for shard in range(shards))
    built = yield units_for(folder, "shard", build_shard, tasks_of_shards)

    graph = StoredGraph(
        key=f"{folder.name}/{shards}",
        starts=starts,
        node_refs=node_refs,
        edge_refs=refs(built),
        directed=source.directed,
        degree_counts=degree_counts(built),
        features=Matrix("features", (starts[-1], nodes.width), node_refs, starts) if nodes and nodes.width else None,
        target=target,
        has_split=bool(nodes and nodes.columns.split),
        id_type=_users_id_type(inputs, seen),
        id_spaces=source.id_spaces is not None,
    )
    edge_tally, node_tally = _tally(edge_scans, bucketed, built), _tally(node_scans, numbered) if nodes else None
    if edge_tally.dropped["missing_node"]:
        examples = (receipt.info["tally"]["examples"].get("missing_node", []) for receipt in numbered)
        edge_tally.examples["missing_node"] = [example for some in examples for example in some][:3]
    if edges and not graph.directed_edges:
        raise InputError(f"graph.edges has no usable edge, so the graph is empty; dropped: {dict(edge_tally.dropped)}")
    doubts = doubts_about_ids(edge_tally, node_tally) if node_tally and not source.id_spaces else ()
    profile = profile_graph(graph, numbered, built, edge_tally, node_tally)
    return Partitioned(graph, profile | {"warnings": [*doubts, *doubts_about_labels(target)]})


def _target(inputs: GraphInputs, node_scans: Sequence[Receipt]) -> Target | None:
    if not (inputs.nodes and inputs.nodes.columns.label):
        return None
    summary = merge_label_summaries([receipt.info["labels"] for receipt in node_scans])
    return choose_target(summary, inputs.source, f"graph.nodes, column {inputs.nodes.columns.label[0]!r},")


def _check_nodes(inputs: GraphInputs, nodes: int, numbered: Sequence[Receipt]) -> None:
    if not nodes:
        raise InputError("no row has usable ids, so the graph is empty")
    if nodes > MAX_NODES:
        raise InputError(f"the graph has {nodes:,} nodes; the limit is {MAX_NODES:,}")
    if inputs.edges and inputs.nodes and not any(receipt.info["linked"] for receipt in numbered):
        raise InputError(
            "graph.edges and graph.nodes have no id in common. Check graph.columns.id and the ids' spelling"
        )


def _users_id_type(inputs: GraphInputs, seen: Tally) -> pa.DataType:
    """The node table's type if it can hold every id, else the edges', else the nearest type that can."""
    declared = [kind for table in inputs.tables for kind in table.id_types if not pa.types.is_null(kind)]
    all_declared = all(table.id_types for table in inputs.tables)
    if len(set(declared)) == 1 and all_declared and not pa.types.is_floating(declared[0]):
        return declared[0]
    if seen.not_integer or (declared and is_text(declared[0])):
        return pa.string()
    wide = seen.text_ids and (not inputs.source.id_spaces or pa.uint64() in declared)
    return pa.int64() if not wide else pa.decimal128(38, 0) if declared and all_declared else pa.string()


def join_outside(
    table: NodeTable, inputs: GraphInputs, graph: StoredGraph, scratch: Location
) -> Plan[tuple[Matrix, str, dict[str, Any]]]:
    """Outside vectors in the graph's node order, a name for their content, and their coverage."""
    folder = stage_folder(scratch, "outside", graph.key, table.fingerprints(), table.columns)
    scans = yield _node_scans(folder, table, inputs.source, graph.shards)
    if not graph.id_spaces:
        require_matching_ids({kind for known in inputs.tables for kind in known.id_kinds}, _tally(scans).not_integer)
    tasks = ((shard, _scans(scans), ref, table.key, inputs.source) for shard, ref in enumerate(graph.node_refs))
    joined = yield units_for(folder, "join", join_embeddings, tasks)
    covered, tally = sum(receipt.info["covered"] for receipt in joined), _tally(scans, joined)
    if not covered:
        raise InputError(f"{table.key}: none of its ids is a node of the graph; it has {tally.examples['unknown_id']}")
    matrix = Matrix("features", (graph.nodes, table.width), refs(joined), graph.starts)
    return matrix, folder.name, {"share": covered / graph.nodes, "rows": account(tally, covered)}
