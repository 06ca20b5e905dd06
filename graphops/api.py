"""The in-memory API, which runs a job's readers and kernels on a graph that fits in one process."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from graphops.embedding.candidate import as_candidate
from graphops.embedding.evaluate import Evaluator
from graphops.embedding.resolve import expression_for
from graphops.errors import InputError
from graphops.graph import Graph, Shard, count_columns, is_labelled
from graphops.hashing import node_hash, node_keys, smallest
from graphops.io.ids import canonical_ids
from graphops.io.inputs import inspect_graph
from graphops.io.location import Location
from graphops.io.memory import as_files, as_tables, with_settings, without_folder
from graphops.io.settings import graph_source
from graphops.matrix.devices import require_device, to_tensor
from graphops.metrics.reconstruction import Reconstruction
from graphops.metrics.recoverability import Score
from graphops.partition.plan import Partitioned, default_shards, partition
from graphops.partition.stored import StoredGraph
from graphops.partition.typed_edges import renumbered
from graphops.runtime.units import run_plan
from graphops.runtime.workspace import Workspace
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.draws import calibration_rows, draw_edges
from graphops.sampling.labelled import Batches, why_unscorable
from graphops.sampling.pairs import sample_pairs
from graphops.sampling.plan import draw_samples
from graphops.scoring.batches import EstimatorSettings, reduce_batches
from graphops.scoring.edges import score_pairs
from graphops.scoring.estimate import Estimate
from graphops.scoring.estimator import score_batches
from graphops.scoring.targets import as_embedding, as_labels


def read_graph(edges: Any, nodes: Any = None, *, directed: bool = False, **settings: Any) -> Graph:
    """Read a graph into memory, with its nodes sorted by id.

    Args:
        edges: A path, a pandas, Polars or Arrow table, a SciPy sparse matrix, a NetworkX graph or PyG data.
        nodes: A path or a table, with any labels and features.
        directed: Whether an edge leads only from its source to its target.
        **settings: The other keys of a job's `graph`, such as `columns={...}`.

    Returns:
        The graph. Its `summary` counts the rows that were dropped or repaired, and doubtful input raises a warning.

    Examples:
        >>> graphops.read_graph(pd.DataFrame({"src": [1, 2], "dst": [2, 3]})).num_edges
        2
    """
    found = as_tables(edges, nodes)
    section = with_settings(found, settings) | {"directed": directed or found.get("directed", False)}
    with as_files(section) as (given, folder):
        inputs = inspect_graph(graph_source(given))
        partitioned = run_plan(partition(inputs, Location.of(folder), default_shards(inputs)))
        graph = _load(partitioned, [without_folder(note, folder) for note in inputs.notes])
    for warning in graph.summary["warnings"]:
        warnings.warn(without_folder(warning, folder), stacklevel=2)
    return graph


def _sortable(kind: pa.DataType) -> pa.DataType:
    """Return a type with the same values that Arrow can sort, since it lacks kernels for its newer types."""
    if pa.types.is_decimal(kind) and kind.bit_width < 128:
        return pa.decimal128(kind.precision, kind.scale)
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _load(partitioned: Partitioned, notes: Sequence[str]) -> Graph:
    """Load all shards of a partitioned graph into one `Graph`, renumbering the nodes in order of id."""
    stored = partitioned.graph
    ids = pa.concat_arrays([stored.stored_ids(shard) for shard in range(stored.shards)])
    if not stored.id_spaces:  # with id spaces, ids keep their "space:" prefix to stay distinct
        ids = stored.id_columns(ids)["id"]
    ids = ids.cast(_sortable(ids.type))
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
        sides=stored.column("sides")[order] if stored.sides else None,
        types=stored.types,
        typed_edges=renumbered(stored.typed, row_of),
        summary={**partitioned.profile, "notes": list(notes)},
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
    """Embed a graph by propagating features. By default they are random, and h_i ← 1.5·h_i + Σ_j h_j/√deg(i).

    Args:
        graph: A graph from `read_graph`.
        dim: The width of the random features. `auto` uses the bound of the GRNN paper's Corollary 1.
        layers: The number of layers, which is 2 by default.
        seed: The seed of the random features.
        device: Where to compute, and where the result stays.
        **settings: The other keys of a job's candidate, such as `aggregator="gcn"`.

    Returns:
        Float32 rows in the order of `graph.ids`, by default of unit length.

    Examples:
        >>> graphops.embed(graph, dim=16, layers=4).shape
        torch.Size([300, 16])
    """
    candidate = as_candidate({"dim": dim, "layers": layers} | settings)
    if len(candidate.depths) > 1 or candidate.embeddings:
        raise InputError("embed computes one depth of one candidate; use a job for several, or for outside embeddings")
    expr = expression_for(candidate, candidate.depths[0], graph.size)
    workspace = Workspace(seed=seed, device=str(require_device(device)))
    context = run_plan(draw_samples(workspace, StoredGraph.of(graph, with_features=candidate.uses_features), []))
    evaluator = Evaluator(context)
    run_plan(evaluator.expect([expr]))
    result = run_plan(evaluator.evaluate([expr], [ALL_ROWS]))[expr]
    return to_tensor(result.device_rows(ALL_ROWS), device)


def recoverability(
    h: Any,
    y: Any,
    batch_size: int = 1000,
    *,
    batches: int | Literal["all"] = 32,
    bandwidth: float = 1.0,
    p: float = 2.0,
    shuffles: int | Literal["auto"] = "auto",
    solver: Literal["auto", "lanczos", "exact"] = "auto",
    seed: int = 0,
    ids: Any = None,
) -> Score:
    """Measure how well targets can be recovered from an embedding, without training.

    For a batch with Gaussian kernel K = UΛUᵀ, ρ is the mean over Y's columns of the p-mean of
    (I − U·clamp(Λ, 0, 1)·Uᵀ)·Y.

    Args:
        h: The embedding, of shape (n, d).
        y: Integer classes, negative if unknown, or floats of shape (n,) or (n, k), NaN if unknown.
        batch_size: The number of rows in a batch. Scores at different sizes are not comparable.
        batches: The largest number of batches. `all` covers every labelled row.
        bandwidth: The kernel's width.
        p: The norm of the residual.
        shuffles: The number of times that the labels are shuffled, for ρ_null.
        solver: `auto` takes Lanczos where it is cheaper than an eigendecomposition. `exact` is float64.
        seed: The seed of the batches and the shuffles.
        ids: The id of each row. With `graph.ids`, the batches are those of `graphops run`.

    Returns:
        ρ, ρ_null and the gain. Rank by the gain, since ρ also falls with the width alone.

    Examples:
        >>> graphops.recoverability(graphops.embed(graph, layers=8), graph.labels).gain.value > 0.2
        True
    """
    settings = EstimatorSettings(batch_size, batches, bandwidth, p, shuffles, solver)
    wanted = Batches(batch_size, batches)
    h = as_embedding(h).detach()
    labels = as_labels(y, len(h))
    keys = node_keys(pa.array(np.arange(len(h))) if ids is None else canonical_ids(pa.array(ids), "ids").values)
    if len(keys) != len(h):
        raise InputError(f"there are {len(keys)} ids for {len(h)} rows")
    labelled = np.flatnonzero(is_labelled(labels))
    sample = labelled[smallest(node_hash(keys[labelled], seed, "labels"), wanted.rows_for(len(labelled)))]
    if reason := why_unscorable(labels[sample]):
        undefined = Estimate.undefined(reason)
        return Score(undefined, undefined, undefined)
    chosen = sample[wanted.positions(len(sample))]
    columns = count_columns(labels)
    scores = score_batches(h, labels, chosen, columns, settings, seed=seed, first=0)
    found = reduce_batches(scores, len(sample) / chosen.size)
    return Score(found.rho.estimate, found.rho_null.estimate, found.gain.estimate, len(scores))


def reconstruction(
    graph: Graph, h: Any, *, pairs: int = 10_000, similarity: Literal["cosine", "dot"] = "cosine", seed: int = 0
) -> dict[str, Estimate]:
    """Measure how well an embedding separates edges from non-edges, on the samples that a job would draw.

    Args:
        graph: A graph from `read_graph`.
        h: Any embedding whose rows follow `graph.ids`.
        pairs: The number of edges to sample, and also of non-edges.
        similarity: How the two vectors of a pair are compared.
        seed: The seed of the samples.

    Returns:
        `auc`, `auc_matched` and `grr`.

    Examples:
        >>> graphops.reconstruction(graph, graphops.embed(graph, layers=1))["auc"].value > 0.95
        True
    """
    Reconstruction(pairs, similarity)
    h = as_embedding(h).detach().float().cpu().numpy()
    if len(h) != graph.num_nodes:
        raise InputError(f"h has {len(h)} rows; expected {graph.num_nodes}, one for each node")
    edges = draw_edges(graph.adjacency, graph.keys, pairs, seed, directed=graph.directed).items
    rows, sample = sample_pairs([graph.adjacency], edges, calibration_rows(graph.keys, seed), pairs, seed).compact()
    return {name: measured.estimate for name, measured in score_pairs(h[rows], sample, similarity)._asdict().items()}
