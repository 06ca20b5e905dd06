"""A new node's vector without a run: a linear map of its own columns and of its neighbours' mean vector.

The map is fitted to give old nodes their own vectors. A second one, of the columns alone, serves nodes without edges.
"""

from typing import TypedDict

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.graph import Shard, edges_into, row_norms
from graphops.matrix.rows import unit_rows
from graphops.prediction.neighbourhood import neighbour_means
from graphops.prediction.own_columns import OwnColumns
from graphops.predictors import Arrays
from graphops.sampling.base import ALL_ROWS, Calibration
from graphops.sampling.plan import Context

READ_VALUES = 1 << 25
_ROWS = 8192
_MOST_NEIGHBOURS = 256
_PENALTIES = (1e-4, 1e-2, 1.0)  # times the mean eigenvalue. Own columns want little, and deep layers much


class Closeness(TypedDict):
    """Between the shortcut's vectors and the run's own, about their mean, on nodes that the map was not fitted on."""

    nodes: int
    median_cosine: float | None
    low_cosine: float | None  # a tenth of the nodes are below it


def _design(own: np.ndarray, means: np.ndarray, degrees: np.ndarray) -> np.ndarray:
    return np.column_stack([own, means, np.log1p(degrees), degrees.clip(1) ** -0.5]).astype(np.float32)


def shortcut_vectors(
    fitted: Arrays, own: np.ndarray, means: np.ndarray, degrees: np.ndarray, known: np.ndarray
) -> np.ndarray:
    """`known` marks the nodes whose `means` are of at least one neighbour."""
    own = own[:, : len(fitted["alone/matrix"])]
    vectors = own @ fitted["alone/matrix"] + fitted["alone/bias"]
    mapped = _design(own[known], means[known], degrees[known]) @ fitted["linked/matrix"] + fitted["linked/bias"]
    vectors[known] = means[known] + mapped
    return unit_rows(vectors) if fitted["has_unit_rows"][0] else vectors


def fit_shortcut(context: Context, result: Embedded, columns: OwnColumns) -> tuple[dict[str, np.ndarray], Closeness]:
    nodes, edges = _sample(context, result)
    needed, places = np.unique(np.concatenate([nodes, edges.indices]), return_inverse=True)
    rows = result.open(ALL_ROWS)(needed).values
    vectors, local = rows[places[: len(nodes)]], Shard(0, edges.indptr, places[len(nodes) :], edges.weights)
    means, degrees = neighbour_means(local, rows), context.graph.degrees_of(nodes)
    own = columns.read(nodes, len(nodes))[0][:, : None if result.uses_columns else 0]
    linked, is_held = degrees > 0, np.arange(len(nodes)) % 8 == 7

    alone = _fit_map(own, vectors, is_held)
    mapped = _fit_map(_design(own, means, degrees)[linked], (vectors - means)[linked], is_held[linked])
    fitted = {"alone/matrix": alone[0], "alone/bias": alone[1], "linked/matrix": mapped[0], "linked/bias": mapped[1]}
    fitted["has_unit_rows"] = np.array([np.isin(row_norms(vectors).round(3), (0, 1)).all()])

    centre = vectors.mean(axis=0)
    found = shortcut_vectors(fitted, own[is_held], means[is_held], degrees[is_held], linked[is_held])
    cosines = (unit_rows(found - centre) * unit_rows(vectors[is_held] - centre)).sum(axis=1)
    low, median = np.quantile(cosines.astype(float), [0.1, 0.5]).round(3).tolist() if len(cosines) else (None, None)
    return fitted, Closeness(nodes=len(cosines), median_cosine=median, low_cosine=low)


def _sample(context: Context, result: Embedded) -> tuple[np.ndarray, Shard]:
    """As many nodes as can be read with their neighbours, of which a hub gives an even share."""
    graph, nodes = context.graph, context.samples.rows(Calibration.name)[:_ROWS]
    if graph.nodes * result.read_width > READ_VALUES:
        reads = np.cumsum(1 + graph.degrees_of(nodes).clip(max=_MOST_NEIGHBOURS)) * result.read_width
        nodes = nodes[: max(int(np.searchsorted(reads, READ_VALUES)), 1)]
    edges = edges_into(graph.adjacency(), nodes := np.sort(nodes))
    places = np.arange(len(edges.indices)) - np.repeat(edges.indptr[:-1], edges.degrees)
    return nodes, edges.keep(places % np.repeat(-(-edges.degrees // _MOST_NEIGHBOURS), edges.degrees) == 0)


def _fit_map(x: np.ndarray, y: np.ndarray, is_held: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Ridge regression, in which each column of `y` takes the penalty that suits the held rows best."""
    from scipy.linalg import cho_factor, cho_solve

    matrix = np.zeros((x.shape[1], y.shape[1]), np.float32)
    if is_held.all():
        return matrix, np.zeros(y.shape[1], np.float32)
    x_mean, y_mean = x[~is_held].mean(axis=0), y[~is_held].mean(axis=0)
    spreads = x.std(axis=0, dtype=np.float64).astype(np.float32)
    scales = (spreads > 1e-6 * np.abs(x_mean)) / spreads.clip(max(0.1 * np.median(spreads), 1e-30) if x.size else 1)
    x, y = (x - x_mean) * scales, y - y_mean
    fitting, errors = x[~is_held], np.square(y[is_held]).sum(axis=0)
    gram, along = fitting.T @ fitting, fitting.T @ y[~is_held]
    for penalty in _PENALTIES if gram.any() else ():
        ridged = gram + np.diag(np.full(len(gram), penalty * gram.diagonal().mean(), np.float32))
        try:
            tried = cho_solve(cho_factor(ridged, check_finite=False), along, check_finite=False)
        except np.linalg.LinAlgError:  # too small for float32
            continue
        left = np.square(x[is_held] @ tried - y[is_held]).sum(axis=0)
        matrix[:, left < errors], errors = tried[:, left < errors], np.minimum(left, errors)
    matrix *= scales[:, None]
    return matrix, y_mean - x_mean @ matrix
