"""Edge homophily: the fraction of the edges between labelled nodes that join two nodes of the same class."""

from functools import partial

import numpy as np

from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, run_units, units_for
from graphops.runtime.workspace import Workspace


def homophily(workspace: Workspace, graph: StoredGraph) -> Plan[float | None]:
    """Return the graph's edge homophily, or None if it has no classes or no edge between labelled nodes."""
    if not graph.target or graph.target.kind != "classes":
        return None
    graph = graph.within(workspace.room)
    work = (partial(_count_same_class, graph=graph, number=number) for number in range(graph.shards))
    folder = workspace.folder("homophily", graph)
    counted = yield from run_units(units_for(folder, "shard", work, holds=graph.edge_task_holdings))
    same_class, compared = np.sum([receipt.info for receipt in counted], axis=0).tolist()
    return same_class / compared if compared else None


def _count_same_class(writer: BundleWriter, graph: StoredGraph, number: int) -> tuple[int, int]:
    """Return how many of a shard's edges join two nodes of one class, and how many join two labelled nodes."""
    assert graph.target
    shard = graph.adjacency()[number]
    # The narrowest signed integer type keeps more of the labels in the CPU cache. An unknown label is −1.
    label_type = np.min_scalar_type(-graph.target.columns)
    labels = graph.by_node("classes", lambda each: graph.column("labels", each).astype(label_type))
    sources, targets = shard.ends_in(labels)
    both_labelled = (sources >= 0) & (targets >= 0)
    return int(np.count_nonzero(both_labelled & (sources == targets))), int(np.count_nonzero(both_labelled))
