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
    """Count one shard's edges within a class, and its edges between labelled nodes."""
    assert graph.target
    # The narrowest integer type keeps more of the labels in the cache.
    shard = graph.adjacency()[number]
    narrowest = np.min_scalar_type(-graph.target.columns)
    labels = graph.by_node("classes", lambda each: graph.column("labels", each).astype(narrowest))
    sources, targets = shard.ends_in(labels)
    known = (sources >= 0) & (targets >= 0)
    return int(np.count_nonzero(known & (sources == targets))), int(np.count_nonzero(known))
