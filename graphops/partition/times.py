"""Views of a graph with edge times: without its latest edges, and with recent edges weighted more.

A *view* is a stored copy of a graph that has the same nodes and other edges.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from graphops.errors import InputError
from graphops.graph import Shard
from graphops.hashing import mix, to_unit
from graphops.io.location import Location
from graphops.partition.edges import merge_weights
from graphops.partition.stored import StoredGraph
from graphops.partition.views import view
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.runtime.workspace import Workspace

_SAMPLED_EDGES = 1_000_000  # quantiles of the times are estimated from about this many edges; a judgement
_QUANTILES = 2048  # the resolution of an edge's age; a judgement
_MAX_HALVINGS = 40  # bounds the decay, so that a node with only old edges still gets a vector; a judgement


def before_latest(workspace: Workspace, graph: StoredGraph, share: float) -> Plan[StoredGraph]:
    """Return the graph without about that share of its latest edges, or without those from `held_out_from` on."""
    if graph.held_out_from is not None:
        return (yield from before(workspace, graph, graph.held_out_from))
    cutoff = yield from latest_cutoff(workspace, graph, share)
    if cutoff is None:
        raise InputError("all edges have the same time, so none is the latest. Unset graph.columns.time")
    return (yield from before(workspace, graph, cutoff))


def latest_cutoff(workspace: Workspace, graph: StoredGraph, share: float) -> Plan[float | None]:
    """Return the time from which about `share` of the edges date, or None if they all have the same time."""
    folder = workspace.folder("times", graph, share)
    find = partial(_cutoff, parts=(yield from _sampled_times(graph, folder)), share=share)
    return (yield from run_unit(Unit[float | None](folder / "cutoff.json", find, expected=0.0))).info


def before(workspace: Workspace, graph: StoredGraph, cutoff: float) -> Plan[StoredGraph]:
    """Return the graph without its edges from `cutoff` on, even those that add a type to an earlier pair."""
    earlier = yield from view(workspace, graph, _drop_latest, cutoff=cutoff)
    return replace(earlier, typed=earlier.typed and replace(earlier.typed, cutoff=min(earlier.typed.cutoff, cutoff)))


def recency_weighted(workspace: Workspace, graph: StoredGraph, half_life: float) -> Plan[StoredGraph]:
    """Return the graph in which a weight halves for each `half_life`, as a fraction of all edges, that is newer.

    Measuring age in edges needs no unit of time, adapts to the rate of events, and is robust to a few absurd dates.
    """
    if not graph.has_times:
        raise InputError("half_life weighs the edges by their times, so it needs a job with graph.columns.time")
    folder = workspace.folder("ages", graph, half_life)  # one for each half-life, since they run concurrently
    find = partial(_quantiles, parts=(yield from _sampled_times(graph, folder)))
    quantiles = yield from run_unit(Unit(folder / "quantiles.json", find, expected=[0.0]))
    return (yield from view(workspace, graph, _decayed, half_life=half_life, quantiles=quantiles.info))


def _sampled_times(graph: StoredGraph, folder: Location) -> Plan[tuple[BundleRef, ...]]:
    sample = (partial(_sample_times, graph=graph, number=number) for number in range(graph.shards))
    return refs((yield from run_units(units_for(folder, "shard", sample))))


def _sample_times(writer: BundleWriter, graph: StoredGraph, number: int) -> None:
    shard = graph.adjacency()[number]
    # An edge is sampled by a hash of its target's key and its position in that row, so the sharding has no effect.
    places = np.arange(len(shard.indices)) - np.repeat(shard.indptr[:-1], shard.degrees)
    hashes = mix(np.repeat(mix(graph.column("keys", number)), shard.degrees) + places.astype(np.uint64))
    times = Bundle(graph.edges.refs[number]).array("times")
    writer.add("times", times[to_unit(hashes) * graph.edges.count < _SAMPLED_EDGES])


def _cutoff(writer: BundleWriter, parts: Sequence[BundleRef], share: float) -> float | None:
    """Return the cutoff among the sampled times. At least the earliest edges precede it."""
    times = np.sort(np.concatenate([Bundle(ref).array("times") for ref in parts]))
    if not len(times) or times[0] == times[-1]:
        return None
    return float(times[max(int((1 - share) * len(times)), np.searchsorted(times, times[0], "right"))])


def _drop_latest(graph: StoredGraph, number: int, cutoff: float, seed: int) -> Shard:
    """Return one shard without its edges from `cutoff` on. Weights are merged again from the earlier duplicates."""
    shard = graph.timed_shard(number)
    bundle = Bundle(graph.edges.refs[number])
    earlier = shard.keep(shard.times < cutoff)
    if shard.weights is None or not len(earlier.indices):
        return earlier
    rows = bundle.arrays("repeats/")
    is_early = rows["times"] < cutoff
    firsts = np.flatnonzero(rows["is_first"][is_early])
    return replace(earlier, weights=merge_weights(rows["weights"][is_early], firsts, graph.duplicate_edges))


def _quantiles(writer: BundleWriter, parts: Sequence[BundleRef]) -> list[float]:
    times = np.sort(np.concatenate([Bundle(ref).array("times") for ref in parts]))
    return times[np.arange(_QUANTILES) * len(times) // _QUANTILES].tolist() if len(times) else [0.0]


def _decayed(graph: StoredGraph, number: int, half_life: float, quantiles: list[float], seed: int) -> Shard:
    """Return one shard with each edge's weight decayed by its age, which is the fraction of edges that are newer."""
    shard = graph.timed_shard(number)
    ages = 1 - np.searchsorted(quantiles, shard.times, "right") / len(quantiles)
    weights = 0.5 ** np.minimum(ages / half_life, _MAX_HALVINGS) * (1 if shard.weights is None else shard.weights)
    return Shard(shard.start, shard.indptr, shard.indices, weights.astype(np.float32).clip(np.finfo(np.float32).tiny))
