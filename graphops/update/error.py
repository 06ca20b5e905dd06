"""Measuring on a sample of nodes how far a chain of updates has come from what a full run would give.

The error has two parts. A node's old neighbours have moved since the full run, and it has not followed them. And the
share of its vector that its new edges account for is only as good as the map that estimated it.
"""

import numpy as np

from graphops.graph import Shard
from graphops.matrix.inliers import distances_from
from graphops.partition.stored import StoredGraph
from graphops.predict.neighbourhood import neighbour_means
from graphops.predict.saved_rows import VECTORS, vectors_in
from graphops.runtime.chain import Chain
from graphops.update.running_rows import RUNNING

ERROR_SAMPLE = "error sample/"  # the prefix of the sample's arrays in a saved model
_SAMPLED_NODES = 1024  # enough to know the error to a tenth of the bound
_SAMPLED_NEIGHBOURS = 16  # of each of them; a judgement


def error_sample(graph: StoredGraph) -> dict[str, np.ndarray]:
    """Return the keys of the first nodes and their first neighbours. Keys are hashes, so both are random samples."""
    nodes = slice(graph.starts[0], min(graph.starts[0] + _SAMPLED_NODES, graph.nodes))
    edges = Shard.stack(list(graph.adjacency().within(nodes)))
    edges = edges.keep(
        np.arange(len(edges.indices)) - np.repeat(edges.indptr[:-1], edges.degrees) < _SAMPLED_NEIGHBOURS
    )
    return {
        "keys": graph.take("keys", np.arange(nodes.start, nodes.stop)),
        "indptr": edges.indptr,
        "neighbours": graph.take("keys", edges.indices),
        "weights": np.ones(len(edges.indices), np.float32) if edges.weights is None else edges.weights,
    }


def measure_error(chain: Chain, map_cosine: float) -> float:
    """Return the root mean square error of a chain's vectors, as a multiple of the vectors' spread.

    `map_cosine` is how close the map for new nodes came on nodes of the full run that it was not fitted on.
    """
    sample = chain.base.arrays(ERROR_SAMPLE)
    keys = sample["keys"]
    vectors = chain.base.rows(VECTORS)
    weights = chain.base.rows(RUNNING)
    assert vectors and weights
    changed_vectors = chain.changed_rows(VECTORS)

    is_changed, rows = chain.changed_rows(RUNNING).find(keys)
    old_weight = weights.find(keys[is_changed])[1]["aggregated_weight"][:, 0]
    weight = rows["aggregated_weight"][:, 0]
    old_share = np.ones(len(keys))
    old_share[is_changed] = np.divide(old_weight, weight, out=np.ones_like(weight), where=weight > 0)

    neighbours, positions = np.unique(sample["neighbours"], return_inverse=True)
    has_moved, rows = changed_vectors.find(neighbours)
    moves = np.zeros((len(neighbours), rows["vector"].shape[1]), np.float32)
    moves[has_moved] = vectors_in(rows) - vectors_in(vectors.find(neighbours[has_moved])[1])
    mean_moves = neighbour_means(Shard(0, sample["indptr"], positions, sample["weights"]), moves)
    shortcut = chain.base.arrays("shortcut/")
    first = len(shortcut["alone/matrix"])
    missed = mean_moves + mean_moves @ shortcut["linked/matrix"][first : first + moves.shape[1]]

    before = vectors_in(vectors.find(keys)[1])
    distances = distances_from(np.median(before, axis=0), before)
    spreads = np.maximum(distances, np.median(distances)).clip(1e-30)
    lags = old_share * np.linalg.norm(missed, axis=1) / spreads

    # New nodes belong to the sample if their keys lie in its range, and all of their vector is estimated.
    last_key = int(keys[-1]) if len(keys) == _SAMPLED_NODES else np.iinfo(np.uint64).max
    new_nodes = len(np.setdiff1d(changed_vectors.keys_up_to(last_key), keys))
    estimated = (1 - old_share).sum() + new_nodes
    return float(np.sqrt((np.square(lags).sum() + estimated * (1 - max(map_cosine, 0) ** 2)) / (len(keys) + new_nodes)))
