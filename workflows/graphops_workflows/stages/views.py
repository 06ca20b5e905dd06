"""The graph with fewer edges: sparsified, or without the edges that link prediction holds out."""

from dataclasses import replace
from typing import Any

from graphops.embedding.sparsify import degree_cap, held_out, sparsify
from graphops.io.store import BundleWriter, Plan, refs, stage_folder, units_for
from graphops.partition.stored import StoredGraph, add_shard, degree_counts
from graphops.spec import Sparsify
from graphops_workflows.stages.context import Context


def without_held_out(context: Context, graph: StoredGraph) -> Plan[StoredGraph]:
    """Everything downstream sees only this view: degrees, sparsifiers, propagation and training."""
    return _view(context, graph, _drop_held_out, context.job.link_prediction.holdout)


def sparsified(context: Context, graph: StoredGraph, how: Sparsify) -> Plan[StoredGraph]:
    return _view(context, graph, _sparsify, how, degree_cap(graph.degree_counts, how.keep)[0])


def describe_sparsifier(graph: StoredGraph, view: StoredGraph, how: Sparsify) -> dict[str, Any]:
    described: dict[str, Any] = {"method": how.method, "kept": view.directed_edges / max(graph.directed_edges, 1)}
    if how.method == "max_d":
        described["d"], within_budget = degree_cap(graph.degree_counts, how.keep)
        if not within_budget:
            described["note"] = f"even d = 1 keeps {described['kept']:.0%} of the edges, more than {how.keep:.0%}"
    return described


def _view(context: Context, graph: StoredGraph, function: Any, *settings: Any) -> Plan[StoredGraph]:
    seed = context.job.seed
    folder = stage_folder(context.scratch, "view", graph.key, function.__name__, seed, settings)
    receipts = yield units_for(folder, "shard", function, ((graph, i, seed, *settings) for i in range(graph.shards)))
    return replace(graph, key=folder.name, edge_refs=refs(receipts), degree_counts=degree_counts(receipts))


def _drop_held_out(writer: BundleWriter, graph: StoredGraph, number: int, seed: int, share: float) -> dict[str, Any]:
    shard = graph.adjacency()[number]
    return add_shard(writer, shard.keep(~held_out(shard, graph.column("keys"), share, seed)))


def _sparsify(
    writer: BundleWriter, graph: StoredGraph, number: int, seed: int, how: Sparsify, cap: int
) -> dict[str, Any]:
    shard, keys = graph.adjacency()[number], graph.column("keys")
    return add_shard(writer, sparsify(shard, keys, how, cap=cap, directed=graph.directed, seed=seed))
