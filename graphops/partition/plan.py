"""The plan that runs the partition's passes in order. The driver sees only their receipts, and never the data.

A *plan* is a generator that yields units of work, and is sent a *receipt* with the summary of each. *Outside* vectors
are embeddings that the user computed elsewhere.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphops.edge_types import TypeGroups
from graphops.errors import InputError
from graphops.graph import SHARD_NODES
from graphops.io.features import Features, choose_encoding, lost_columns, merge_feature_summaries, require_known_words
from graphops.io.ids import is_text
from graphops.io.inputs import GraphInputs, NodeTable, require_matching_ids
from graphops.io.labels import Target, choose_target, merge_label_summaries
from graphops.io.location import Location
from graphops.io.warnings import refuse_two_kinds_of_node
from graphops.matrix.tiled import Matrix
from graphops.partition.edges import build_shard, shard_loads, shard_memory
from graphops.partition.nodes import Numbered, join_embeddings, number_nodes
from graphops.partition.passes import (
    bucket_pieces,
    number_shards,
    outboxes_of,
    release_if_large,
    scan_edge_table,
    scan_node_table,
)
from graphops.partition.profile import Profile, profile_graph
from graphops.partition.scan import Scanned
from graphops.partition.stored import Edges, Sides, StoredGraph, feature_matrix
from graphops.partition.tally import EXAMPLES, Account, Tally, account
from graphops.partition.type_summary import count_edges_by_type, names_of_types, warnings_about_types
from graphops.partition.typed_edges import TypedEdges
from graphops.partition.warnings import (
    LATER_EDGES,
    check_for_placeholder,
    refuse_null_words,
    warnings_about_ids,
    warnings_about_labels,
)
from graphops.runtime.exchange import deliver
from graphops.runtime.units import Plan, Receipt, done, refs, run_units, side_by_side, units_for
from graphops.runtime.workspace import fixed_layout, stage_folder
from graphops.settings import MAX_NODES

MAX_SHARDS = 4096  # a judgement; shard numbers must fit in 16 bits
FIRST_NODE = 0  # a test raises it, to give a small graph the node numbers of a huge one
# The default size of a shard. Both values are judgements, meant to keep a task within a few hundred MB.
SHARD_EDGE_ROWS = 2_500_000
SHARD_FEATURE_BYTES = 128 << 20
_LEAST_SHARD_ROWS = 500_000  # A smaller shard is built in about the time that scheduling its units takes; a judgement.


@dataclass(frozen=True)
class Partitioned:
    """A partitioned graph, and its statistics for the report."""

    graph: StoredGraph
    profile: Profile


class VectorCoverage(TypedDict):
    """The fraction of the nodes that have an outside vector, and what became of the rows of that table."""

    share: float
    rows: Account


@dataclass(frozen=True)
class JoinedVectors:
    """Vectors that the user computed elsewhere, stored in the graph's node order."""

    key: str
    matrix: Matrix
    coverage: VectorCoverage


def _row_bytes(features: Features) -> int:
    """Estimate the memory for one node's features. Sparse rows are encoded all at once, through several copies."""
    return 4 * features.stored_width * (1 if features.entries is None else 3)


def default_shards(inputs: GraphInputs, outside: Iterable[NodeTable] = (), workers: int = 1) -> int:
    """Return enough shards that no task holds more than a few hundred MB, unless a hub forces it to.

    A graph that is large enough also gets a shard for each of the `workers`, so that none of them idles.
    """
    node_tables = [table for table in (inputs.nodes, *outside) if table]
    shard_counts = [
        table.rows * (_row_bytes(table.features) + 56 + inputs.id_bytes) / SHARD_FEATURE_BYTES for table in node_tables
    ]
    shard_counts.append(inputs.edges.rows * max(1, inputs.id_bytes / 24) / SHARD_EDGE_ROWS if inputs.edges else 1)
    shard_counts.append(min(workers, max(table.rows for table in inputs.tables) // _LEAST_SHARD_ROWS))
    return min(math.ceil(max(shard_counts)), MAX_SHARDS)


def partition_folder(scratch: Location, inputs: GraphInputs) -> Location:
    return stage_folder(scratch, "partition", inputs.identity())


def partition(inputs: GraphInputs, scratch: Location, shards: int) -> Plan[Partitioned]:
    """Scan, number, bucket and build the graph's shards, and check the result for signs of bad input."""
    source = inputs.source
    edges = inputs.edges
    nodes = inputs.nodes
    folder = partition_folder(scratch, inputs)
    shards = fixed_layout(folder, {"shards": shards})["shards"]

    # Pass 1: scan the tables.
    edge_scans, node_scans = yield from side_by_side(
        [scan_edge_table(folder, inputs, shards), scan_node_table(folder, nodes, inputs, shards) if nodes else done([])]
    )
    scan_tally = Tally.merge(scan.info["tally"] for scan in edge_scans + node_scans)
    if scan_tally.dropped["zero_weight"] == Tally.merge(scan.info["tally"] for scan in edge_scans).rows > 0:
        raise _no_edges_error(scan_tally)
    if not source.id_spaces:
        require_matching_ids({kind for table in inputs.tables for kind in table.id_kinds}, scan_tally.not_integer)
    target = _decide_target(inputs, node_scans)
    encoding = _decide_encoding(inputs, node_scans)

    # Pass 2: number the nodes.
    number = partial(number_nodes, source=source, target=target, encoding=encoding, text_ids=scan_tally.text_ids)
    numbered = yield from number_shards(folder, edge_scans, node_scans, shards, number)
    starts = tuple(accumulate((receipt.info["nodes"] for receipt in numbered), initial=FIRST_NODE))
    node_refs = refs(numbered)
    _check_nodes(inputs, starts[-1], numbered)

    # Passes 3 and 4: bucket the edges, and build the shards.
    type_names = names_of_types(inputs, edge_scans)
    bucketed = yield from bucket_pieces(folder, edge_scans, numbered, starts, source.directed, type_names)
    yield from release_if_large(folder / "released-scans.json", edge_scans + node_scans)
    buckets = yield from deliver(folder, "edges", outboxes_of(bucketed), shards)
    columns = {"weights": edges.columns.weight or source.sums_repeats, "times": edges.columns.time} if edges else {}
    attributes = [name for name, column in columns.items() if column] + ["types"] * bool(type_names)
    build = partial(build_shard, starts=starts, source=source, attributes=attributes)
    building = (partial(build, shard=shard, bucket=buckets[shard], nodes=node_refs[shard]) for shard in range(shards))
    loads = shard_loads([bucket.info for bucket in bucketed], shards)
    built = yield from run_units(
        replace(unit, holds=max(unit.holds, shard_memory(load, len(attributes))), advice="set more resources.shards")
        for unit, load in zip(units_for(folder, "shard", building), loads, strict=True)
    )

    yield from release_if_large(folder / "released-buckets.json", bucketed)

    type_counts = count_edges_by_type(built, type_names, directed=source.directed)
    # Every row of a typed edge table is stored at both of its ends, and duplicates are kept.
    typed_rows = 2 * (
        sum(type_counts.values()) + sum(shard.info["tally"]["dropped"].get("duplicate", 0) for shard in built)
    )
    graph = StoredGraph(
        key=f"{folder.name}/{shards}",
        starts=starts,
        node_refs=node_refs,
        edges=Edges.of(built),
        directed=source.directed,
        features=feature_matrix(encoding, node_refs, starts),
        encoding=encoding,
        target=target,
        has_split=bool(nodes and nodes.columns.split),
        split_sizes=tuple(np.sum([each.info.get("split_sizes", [0] * 3) for each in numbered], axis=0).tolist()),
        id_type=_users_id_type(inputs, scan_tally),
        id_spaces=source.id_spaces is not None,
        sides=Sides.of(np.sum([receipt.info["sides"] for receipt in numbered], axis=0).tolist(), source.id_spaces),
        has_times="times" in attributes,
        duplicate_edges=source.duplicate_edges,
        types=TypeGroups.of(type_counts) if inputs.saved_types is None else inputs.saved_types,
        typed=TypedEdges(refs(built), starts, type_names, source.duplicate_edges, typed_rows) if type_names else None,
    )
    # Account for every row, and look for signs of bad input.
    edge_counts = [scan.info["tally"] for scan in edge_scans] + [bucket.info["tally"] for bucket in bucketed]
    edge_tally = Tally.merge(edge_counts + [shard.info["tally"] for shard in built])
    node_tally = Tally.merge([scan.info["tally"] for scan in node_scans] + [shard.info["tally"] for shard in numbered])
    if edge_tally.dropped["missing_node"]:
        examples = (receipt.info["tally"]["examples"].get("missing_node", []) for receipt in numbered)
        edge_tally.examples["missing_node"] = [example for shard_examples in examples for example in shard_examples][
            :EXAMPLES
        ]
    if edges and not graph.edges.count and not inputs.is_fragment:
        raise _no_edges_error(edge_tally)
    summaries = [shard.info for shard in numbered], [shard.info for shard in built]
    profile = profile_graph(graph, *summaries, edge_tally, node_tally if nodes else None, type_counts)
    profile["warnings"] += warnings_about_types(inputs, type_counts)
    profile["warnings"] += [warning for table in (edges, nodes) if table for warning in table.warnings]
    if not source.id_spaces:
        profile["warnings"] += warnings_about_ids(edge_tally, node_tally)
        if edges and graph.sides is None and not inputs.is_fragment:
            refuse_two_kinds_of_node(edges.files[0], edges.columns, has_node_table=bool(nodes))
    if edges and edges.files[0].dialect and source.text.null_id is None:
        refuse_null_words(edge_tally, {hub["id"]: hub["degree"] for hub in profile["hubs"]})
    if edges and source.placeholder_ids is None and not inputs.is_fragment:
        hubs = {hub["id"]: hub["degree"] for hub in profile["hubs"]}
        profile["warnings"] += check_for_placeholder(hubs, graph.nodes, source)
    if target and graph.has_times and source.as_of is None:
        profile["warnings"].append(LATER_EDGES)
    if target:
        profile["warnings"] += warnings_about_labels(
            target, source, merge_label_summaries([each.info["labels"] for each in node_scans])
        )
    if feature_summaries := [summary for scan in node_scans for summary in scan.info["features"]]:
        summary = merge_feature_summaries(feature_summaries)
        if encoding.is_fixed:
            for column, counts, total in zip(
                encoding.categorical, summary["categories"], summary["words"], strict=True
            ):
                require_known_words(column, counts, total, "graph.nodes")
        else:
            profile["warnings"] += lost_columns(encoding, summary)
    return Partitioned(graph, profile)


def _decide_target(inputs: GraphInputs, node_scans: Sequence[Receipt[Scanned]]) -> Target | None:
    """Decide the kind and the classes of the labels from the scans' summaries."""
    if not (inputs.nodes and inputs.nodes.columns.label):
        return None
    summary = merge_label_summaries([receipt.info["labels"] for receipt in node_scans])
    columns = inputs.nodes.columns.label
    target = choose_target(summary, inputs.source, f"graph.nodes, column {columns[0]!r},")
    return target and target.declared_in(inputs.nodes.files, columns)


def _decide_encoding(inputs: GraphInputs, node_scans: Sequence[Receipt[Scanned]]) -> Features:
    """Decide how the features are encoded from the scans' summaries."""
    summaries = [summary for scan in node_scans for summary in scan.info["features"]]
    if not (inputs.nodes and summaries):
        return Features()
    rows = sum(scan.info["rows"] for scan in node_scans)
    return choose_encoding(inputs.nodes.features, merge_feature_summaries(summaries), rows)


def _no_edges_error(tally: Tally) -> InputError:
    advice = ". To ignore the weights, set graph.columns.weight to false" * bool(tally.dropped["zero_weight"])
    dropped = ", ".join(f"{count:,} {reason}" for reason, count in tally.dropped.items() if count)
    return InputError(f"graph.edges has no usable edge, so the graph is empty; dropped: {dropped}{advice}")


def _check_nodes(inputs: GraphInputs, nodes: int, numbered: Sequence[Receipt[Numbered]]) -> None:
    if not nodes:
        raise InputError("no row has usable ids, so the graph is empty")
    if (largest := max(receipt.info["nodes"] for receipt in numbered)) >= SHARD_NODES:
        raise InputError(f"a shard has {largest:,} nodes; the limit is {SHARD_NODES - 1:,}. Set more resources.shards")
    if nodes > MAX_NODES:
        raise InputError(f"the graph has {nodes:,} nodes; the limit is {MAX_NODES:,}")
    if (
        inputs.edges
        and inputs.nodes
        and not inputs.is_fragment
        and not any(receipt.info["linked"] for receipt in numbered)
    ):
        raise InputError(
            "graph.edges and graph.nodes have no id in common. Check graph.columns.id and the ids' spelling"
        )


def _users_id_type(inputs: GraphInputs, seen: Tally) -> pa.DataType:
    """Return the type for the ids in outputs: the one that the tables declare, or else one that holds every id."""
    declared = [kind for table in inputs.tables for kind in table.id_types if not pa.types.is_null(kind)]
    all_declared = all(table.id_types for table in inputs.tables)
    if len(set(declared)) == 1 and all_declared and not pa.types.is_floating(declared[0]):
        return declared[0]
    if seen.not_integer or (declared and is_text(declared[0])):
        return pa.string()
    may_exceed_int64 = seen.text_ids and (not inputs.source.id_spaces or pa.uint64() in declared)
    return pa.int64() if not may_exceed_int64 else pa.decimal128(38, 0) if declared and all_declared else pa.string()


def join_outside(table: NodeTable, inputs: GraphInputs, graph: StoredGraph, scratch: Location) -> Plan[JoinedVectors]:
    """Read a table of outside vectors, and store them in the graph's node order."""
    folder = stage_folder(scratch, "outside", graph.key, table.fingerprints(), table.columns)
    scans = yield from scan_node_table(folder, table, inputs, graph.shards)
    counts = [scan.info["tally"] for scan in scans]
    if not graph.id_spaces:
        kinds = {kind for known in inputs.tables for kind in known.id_kinds}
        require_matching_ids(kinds, Tally.merge(counts).not_integer)
    rows = yield from deliver(folder, "rows", outboxes_of(scans), graph.shards)
    join = partial(join_embeddings, key=table.key, source=inputs.source, vectors=table.features)
    joining = (partial(join, vector_rows=rows[shard], nodes=ref) for shard, ref in enumerate(graph.node_refs))
    joined = yield from run_units(units_for(folder, "join", joining))
    covered = sum(receipt.info["covered"] for receipt in joined)
    tally = Tally.merge(counts + [receipt.info["tally"] for receipt in joined])
    if not covered:
        raise InputError(f"{table.key}: none of its ids is a node of the graph; it has {tally.examples['unknown_id']}")
    matrix = Matrix("features", (graph.nodes, table.width), refs(joined), graph.starts)
    return JoinedVectors(folder.name, matrix, VectorCoverage(share=covered / graph.nodes, rows=account(tally, covered)))
