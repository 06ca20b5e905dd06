"""Measuring on a sample of nodes how far a chain of updates has come from what a full run would give.

The error has two parts. A node's old neighbours have moved since the full run, and it has not followed them. And the
share of its vector that its new edges account for is only as good as the map that estimated it. Where that map has put
a node further out than any in the full run, the node is wrong by at least the excess.

The *chain* is the last full run with the incremental updates since. The *map* is the linear model that estimates a
node's vector from its features and its neighbours' mean vector (see `predict.shortcut`).
"""

import numpy as np

from graphops.graph import Shard
from graphops.matrix.inliers import distances_from
from graphops.partition.stored import StoredGraph
from graphops.predict.neighbourhood import neighbour_means
from graphops.predict.saved_rows import VECTORS, vectors_in
from graphops.predict.shortcut import within_reach
from graphops.runtime.chain import ModelChain
from graphops.runtime.keyed_rows import KeyedRows
from graphops.update.running_rows import RUNNING

ERROR_SAMPLE = "error sample/"  # the prefix of the sample's arrays in a saved model
_SAMPLED_NODES = 1024  # enough to know the error to a tenth of the bound
_SAMPLED_NEIGHBOURS = 16  # the most neighbours that are kept for each sampled node; a judgement
# The least share of an estimated vector's variance that is taken to be wrong. The map is tested on old nodes, whose
# neighbours already echo them, so it looks better than it is on new edges. docs/updates.md compares the two errors.
_LEAST_UNEXPLAINED = 0.3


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


def measure_error(chain: ModelChain, map_cosine: float) -> float:
    """Return the root mean square error of a chain's vectors, as a multiple of the vectors' spread.

    `map_cosine` is how close the map for new nodes came on nodes of the full run that it was not fitted on.
    """
    keys = chain.base.arrays(ERROR_SAMPLE)["keys"]
    full_run = chain.base.rows(VECTORS)
    assert full_run
    before = vectors_in(full_run.find(keys)[1])
    centre = np.median(before, axis=0)
    distances = distances_from(centre, before)
    spread = np.median(distances) or distances.mean() or 1.0
    old_shares = _old_shares(chain, keys)
    lags = old_shares * _missed_moves(chain, full_run) / np.maximum(distances, spread)

    # A new node belongs to the sample if its key lies in the sample's range. All of its vector is estimated.
    changed = chain.changed_rows(VECTORS)
    changed_keys = changed.keys_up_to(int(keys[-1]) if len(keys) == _SAMPLED_NODES else np.iinfo(np.uint64).max)
    new_nodes = len(np.setdiff1d(changed_keys, keys))
    unexplained = max(1 - max(map_cosine, 0) ** 2, _LEAST_UNEXPLAINED)
    estimated = unexplained * ((1 - old_shares).sum() + new_nodes)
    furthest = distances.max()
    excess = (distances_from(centre, vectors_in(changed.find(changed_keys)[1])) - furthest).clip(0)
    squares = np.square(lags).sum() + estimated + np.square(excess / max(furthest, spread)).sum()
    return float(np.sqrt(squares / (len(keys) + new_nodes)))


def _old_shares(chain: ModelChain, keys: np.ndarray) -> np.ndarray:
    """Return the share of each node's weight that it already had in the full run."""
    full_run = chain.base.rows(RUNNING)
    assert full_run
    is_changed, rows = chain.changed_rows(RUNNING).find(keys)
    weights = rows["aggregated_weight"][:, 0]
    old_weights = full_run.find(keys[is_changed])[1]["aggregated_weight"][:, 0]
    shares = np.ones(len(keys))
    shares[is_changed] = np.divide(old_weights, weights, out=np.ones_like(weights), where=weights > 0)
    return shares


def _missed_moves(chain: ModelChain, full_run: KeyedRows) -> np.ndarray:
    """Return how far each sampled node would move if it followed its old neighbours' moves since the full run."""
    sample = chain.base.arrays(ERROR_SAMPLE)
    neighbours, positions = np.unique(sample["neighbours"], return_inverse=True)
    has_moved, rows = chain.changed_rows(VECTORS).find(neighbours)
    moves = np.zeros((len(neighbours), rows["vector"].shape[1]), np.float32)
    moves[has_moved] = vectors_in(rows) - vectors_in(full_run.find(neighbours[has_moved])[1])
    mean_moves = neighbour_means(Shard(0, sample["indptr"], positions, sample["weights"]), moves)
    shortcut = chain.base.arrays("shortcut/")
    first = len(shortcut["alone/matrix"])  # the map's inputs are the features, the neighbours' mean and the degree
    steps = within_reach(shortcut, mean_moves @ shortcut["linked/matrix"][first : first + moves.shape[1]])
    return np.linalg.norm(mean_moves + steps, axis=1)
