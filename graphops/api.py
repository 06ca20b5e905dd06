"""The in-memory API: the job's readers and kernels, for graphs that fit in one process."""

import os
import tempfile
import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphops.embedding.features import InputMatrix
from graphops.embedding.kernels import require_device
from graphops.embedding.memory import compute_layers
from graphops.embedding.mixing import initial_weights
from graphops.embedding.readout import Readout
from graphops.embedding.sparsify import degree_cap, sparsify
from graphops.embedding.theory import resolve
from graphops.errors import InputError
from graphops.graph import Graph, Shard
from graphops.io.inputs import inspect_graph
from graphops.io.location import Location
from graphops.io.settings import Columns, GraphSource, IdSpaces, Paths, TextFormat
from graphops.io.store import run_plan
from graphops.metrics.edges import score_pairs
from graphops.metrics.estimate import Estimate
from graphops.metrics.sampling import calibration_rows, draw_edges, sample_pairs
from graphops.metrics.targets import as_embedding
from graphops.partition.plan import Partitioned, default_shards, partition
from graphops.spec import Candidate, Reconstruction, Sparsify, Training, build

PathArgument = str | os.PathLike[str] | Sequence[str | os.PathLike[str]] | None


def read_graph(edges: PathArgument, nodes: PathArgument = None, *, directed: bool = False, **settings: Any) -> Graph:
    """Reads a graph into memory, with its nodes sorted by id.

    `settings` are the other keys of a job's `graph` section, such as `columns={"source": "from_user"}`.
    """
    given = {"edges": _paths(edges), "nodes": _paths(nodes), "directed": directed} | settings
    inputs = inspect_graph(build(GraphSource, given, columns=Columns, text=TextFormat, id_spaces=IdSpaces))
    with tempfile.TemporaryDirectory(prefix="graphops-") as scratch:
        graph = _load(run_plan(partition(inputs, Location.of(scratch), default_shards(inputs))), inputs.notes)
    for doubt in graph.summary["warnings"]:
        warnings.warn(doubt, stacklevel=2)
    return graph


def _paths(given: PathArgument) -> Paths | None:
    if given is None:
        return None
    return os.fspath(given) if isinstance(given, str | os.PathLike) else tuple(os.fspath(path) for path in given)


def _load(partitioned: Partitioned, notes: Sequence[str]) -> Graph:
    stored = partitioned.graph
    ids = pa.concat_arrays([stored.stored_ids(shard) for shard in range(stored.shards)])
    if not stored.id_spaces:  # with id spaces, ids keep their "space:" prefix to stay distinct
        ids = stored.id_columns(ids)["id"]
    order = pc.sort_indices(getattr(ids, "storage", ids)).to_numpy().astype(np.int64)
    row_of = np.argsort(order).astype(np.int32)
    shards = list(stored.adjacency())
    sources = row_of[np.concatenate([shard.indices for shard in shards])]
    targets = row_of[np.concatenate([shard.targets() for shard in shards])]
    weights = [shard.weights for shard in shards if shard.weights is not None]
    return Graph(
        ids=ids.take(order).to_numpy(zero_copy_only=False),
        keys=stored.column("keys")[order],
        adjacency=Shard.from_edges(stored.nodes, sources, targets, np.concatenate(weights) if weights else None),
        directed=stored.directed,
        features=stored.features.open()[order, slice(None)] if stored.features else None,
        labels=stored.column("labels")[order] if stored.target else None,
        classes=stored.target.classes if stored.target else (),
        target_kind=stored.target.kind if stored.target else None,
        split=stored.column("split")[order] if stored.has_split else None,
        summary=partitioned.profile | {"notes": list(notes)},
    )


def embed(
    graph: Graph,
    dim: int | Literal["auto"] = 256,
    layers: int | None = None,
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
    **settings: Any,
) -> Tensor:
    """The embedding after `layers` layers, 2 unless given: float32, shape (nodes, width), rows as in `graph.ids`.

    By default h_i ← 1.5·h_i + Σ_j h_j/√deg(i) over random features, and the rows have unit length.
    `settings` are the other keys of a job's candidate, such as `aggregator="gcn"`.
    """
    candidate = build(Candidate, {"dim": dim, "layers": layers} | settings, sparsify=Sparsify, train=Training)
    if len(candidate.depths) > 1 or candidate.embeddings:
        raise InputError("embed computes one depth of one candidate; use a job for several, or for outside embeddings")
    resolved, depth, on = resolve(candidate, graph.size, seed), candidate.depths[0], require_device(device)
    source, shard = InputMatrix(resolved, graph.inputs(with_features=candidate.uses_features)), graph.adjacency
    if candidate.sparsify:
        degrees, nodes = np.unique(shard.degrees, return_counts=True)
        cap, _ = degree_cap(dict(zip(degrees.tolist(), nodes.tolist(), strict=True)), candidate.sparsify.keep)
        shard = sparsify(shard, graph.keys, candidate.sparsify, cap=cap, directed=graph.directed, seed=seed)
    if candidate.train:
        from graphops.nn.training import train_in_memory

        weights = train_in_memory(resolved, source, shard, graph, on)
    else:
        weights = [initial_weights(resolved, layer) for layer in range(1, depth + 1)]
    computed = compute_layers(resolved, source, shard, candidate.terms(depth), on, weights)

    def calibration(layer: int) -> tuple[np.ndarray, int]:
        return computed[layer][0][calibration_rows(graph.keys, seed)], computed[layer][1]

    return torch.from_numpy(np.ascontiguousarray(Readout(candidate, depth, calibration)(computed.__getitem__))).to(on)


def reconstruction(
    graph: Graph, h: Any, *, pairs: int = 10_000, similarity: Literal["cosine", "dot"] = "cosine", seed: int = 0
) -> dict[str, Estimate]:
    """`auc`, `auc_matched` and `grr` of any embedding whose rows follow `graph.ids`, on the job's samples."""
    Reconstruction(pairs, similarity)
    h = as_embedding(h).detach().float().cpu().numpy()
    if len(h) != graph.num_nodes:
        raise InputError(f"h has {len(h)} rows; expected {graph.num_nodes}, one for each node")
    edges = draw_edges(graph.adjacency, graph.keys, pairs, seed, directed=graph.directed).items
    rows, sample = sample_pairs([graph.adjacency], edges, calibration_rows(graph.keys, seed), pairs, seed).compact()
    return {name: measured.estimate for name, measured in score_pairs(h[rows], sample, similarity).items()}
