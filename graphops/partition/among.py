"""Marking the nodes that may appear in lists of nearest neighbours, given the table of ids in `neighbours.among`."""

from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.ids import plain
from graphops.io.inputs import GraphInputs
from graphops.io.location import Location
from graphops.partition.passes import outboxes_of, scan_node_table
from graphops.partition.scan import join_node_rows, one_id_type
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.exchange import Inbox, deliver
from graphops.runtime.units import Plan, refs, run_units, units_for
from graphops.runtime.workspace import stage_folder


def with_among(graph: StoredGraph, among: GraphInputs, scratch: Location) -> Plan[tuple[StoredGraph, list[str]]]:
    """Return the graph with its `among` masks set, and a warning if some of the table's ids are not nodes."""
    table = among.nodes
    assert table
    folder = stage_folder(scratch, "among", graph.key, among.identity(), table.columns)
    scans = yield from scan_node_table(folder, table, among, graph.shards)
    inboxes = yield from deliver(folder, "ids", outboxes_of(scans), graph.shards)
    marking = (partial(_mark, graph=graph, shard=shard, inbox=inbox) for shard, inbox in enumerate(inboxes))
    marked = yield from run_units(units_for(folder, "shard", marking))
    matched_count, given_count = np.sum([receipt.info for receipt in marked], axis=0).tolist()
    if not matched_count:
        raise InputError(f"{table.key}: none of its ids is a node of the graph. Check their spelling")
    unmatched = given_count - matched_count
    warning = f"{table.key}: {unmatched:,} of its {given_count:,} ids are no nodes, so they cannot be listed"
    return replace(graph, among=refs(marked)), [warning] * (matched_count < given_count)


def _mark(writer: BundleWriter, graph: StoredGraph, shard: int, inbox: Inbox) -> tuple[int, int]:
    """Store the mask of one shard. Return the number of nodes marked, and the number of distinct ids given."""
    node_ids = graph.stored_ids(shard)
    tables = inbox.tables()
    node_ids, given = one_id_type([node_ids, plain(join_node_rows(tables)["id"]).unique() if tables else node_ids[:0]])
    is_named = pc.is_in(node_ids, given).to_numpy(zero_copy_only=False)
    writer.add("is_named", is_named)
    return int(is_named.sum()), len(given)
