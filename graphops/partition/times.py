"""The graph as it was before its latest edges."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphops.errors import InputError
from graphops.graph import Shard
from graphops.hashing import mix, to_unit
from graphops.partition.edges import merge_weights
from graphops.partition.stored import StoredGraph
from graphops.partition.views import view
from graphops.run.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.run.workspace import Workspace
from graphops.store.bundle import Bundle, BundleRef, BundleWriter

_SAMPLED_EDGES = 1_000_000


def before_latest(workspace: Workspace, graph: StoredGraph, share: float) -> Plan[StoredGraph]:
    """Without about that share of the edges. Every edge that is left is older than every one that is not."""
    folder = workspace.folder("times", graph, share)
    sample = (partial(_sample_times, graph=graph, number=number) for number in range(graph.shards))
    sampled = yield from run_units(units_for(folder, "shard", sample))
    cutoff = yield from run_unit(
        Unit(folder / "cutoff.json", partial(_cutoff, parts=refs(sampled), share=share), expected=0.0)
    )
    return (yield from view(workspace, graph, _drop_latest, cutoff=cutoff.info))


def _sample_times(writer: BundleWriter, graph: StoredGraph, number: int) -> None:
    shard = graph.adjacency()[number]
    places = np.arange(len(shard.indices)) - np.repeat(shard.indptr[:-1], shard.degrees)
    hashes = mix(np.repeat(mix(graph.column("keys", number)), shard.degrees) + places.astype(np.uint64))
    times = Bundle(graph.edges.refs[number]).array("times")
    writer.add("times", times[to_unit(hashes) * graph.edges.count < _SAMPLED_EDGES])


def _cutoff(writer: BundleWriter, parts: Sequence[BundleRef], share: float) -> float:
    times = np.sort(np.concatenate([Bundle(ref).array("times") for ref in parts]))
    if times[0] == times[-1]:
        raise InputError("all edges have the same time, so none is the latest. Unset graph.columns.time")
    return float(times[max(int((1 - share) * len(times)), np.searchsorted(times, times[0], "right"))])


def _drop_latest(graph: StoredGraph, number: int, cutoff: float, seed: int) -> Shard:
    shard, bundle = graph.adjacency()[number], Bundle(graph.edges.refs[number])
    earlier = shard.keep(bundle.array("times") < cutoff)
    if shard.weights is None or not len(earlier.indices):
        return earlier
    rows = bundle.arrays("repeats/")
    is_early = rows["times"] < cutoff
    firsts = np.flatnonzero(rows["is_first"][is_early])
    return replace(earlier, weights=merge_weights(rows["weights"][is_early], firsts, graph.duplicate_edges))
