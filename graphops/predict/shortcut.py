"""Embedding a new node without a run, by a linear map of its own features and its neighbours' mean vector.

The map is fitted to reproduce the existing nodes' vectors. A second map, of the features alone, serves isolated nodes.

The two maps are stored under `linked/` and `alone/`. The first predicts a node's step, which is its vector less its
neighbours' mean vector, and its reach is the longest step among the nodes that it was fitted on.
"""

from typing import TypedDict

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.graph import Shard, edges_into
from graphops.matrix.arrays import (
    Array,
    all_on_host,
    cast,
    column_variances,
    device_of,
    index_for,
    namespace,
    on_host,
    take_rows,
    to_device_of,
    zeros,
)
from graphops.matrix.rows import unit_rows
from graphops.predict.neighbourhood import neighbour_means
from graphops.predict.own_columns import OwnColumns
from graphops.predict.predictors import Arrays
from graphops.sampling.base import ALL_ROWS, Calibration
from graphops.sampling.plan import Context

READ_VALUES = 1 << 25  # about the most values that are read to fit a map: 128 MiB of float32; a judgement
_ROWS = 8192  # the most nodes that it is fitted on; a judgement
_MAX_NEIGHBOURS = 256  # the most neighbours that are read for one of them; a judgement
# The ridge penalties to try, as multiples of the mean eigenvalue. Columns that copy features need a small one, and
# those of deep layers a large one.
_PENALTIES = (1e-4, 1e-2, 1.0)


class Closeness(TypedDict):
    """The cosines between mapped and true vectors, both centred, on nodes that the map was not fitted on."""

    nodes: int
    median_cosine: float | None
    low_cosine: float | None  # the 10th percentile


def design_matrix(own: Array, means: Array, degrees: np.ndarray) -> Array:
    """Return the regression's inputs: a node's features, its neighbours' mean vector, and two degree terms."""
    degree_terms = np.column_stack([np.log1p(degrees), degrees.clip(1) ** -0.5]).astype(np.float32)
    return cast(namespace(own).hstack([own, means, to_device_of(degree_terms, own)]), "float32")


def shortcut_vectors(fitted: Arrays, own: Array, means: Array, degrees: np.ndarray, known: np.ndarray) -> Array:
    """Apply the fitted maps. `known` marks the nodes that have a neighbour with a vector, and so valid `means`."""
    rows = index_for(own, known)
    own = own[:, : len(fitted["alone/matrix"])]
    vectors = own @ fitted["alone/matrix"] + fitted["alone/bias"]
    mapped = design_matrix(own[rows], means[rows], degrees[known]) @ fitted["linked/matrix"] + fitted["linked/bias"]
    vectors[rows] = means[rows] + within_reach(fitted, mapped)
    return unit_rows(vectors) if fitted["has_unit_rows"][0] else vectors


def within_reach(fitted: Arrays, steps: Array) -> Array:
    """Shorten, in place, the steps from the neighbours' means that are longer than any that the map has seen.

    A linear map can give any length for a node unlike those that it was fitted on, and more each time that it is
    applied to its own results. The maps of earlier releases have no such limit.
    """
    if "linked/reach" in fitted:
        reach = fitted["linked/reach"]
        steps *= (reach / ((steps * steps).sum(axis=1) ** 0.5).clip(reach))[:, None]
    return steps


def fit_shortcut(context: Context, result: Embedded, columns: OwnColumns) -> tuple[dict[str, np.ndarray], Closeness]:
    """Fit both maps on a sample of nodes. Return their arrays, and their accuracy on every eighth node, held out."""
    nodes, edges = _sample(context, result)
    nodes_to_read, places = np.unique(np.concatenate([nodes, edges.indices]), return_inverse=True)
    rows = result.open_on(result.device, ALL_ROWS)(nodes_to_read).values
    vectors = take_rows(rows, places[: len(nodes)])
    local_edges = Shard(0, edges.indptr, places[len(nodes) :], edges.weights)
    means = neighbour_means(local_edges, rows)
    degrees = context.graph.degrees_of(nodes)
    own = columns.read(nodes, len(nodes), result.device)[0][:, : None if result.uses_columns else 0]
    linked = degrees > 0
    is_held = np.arange(len(nodes)) % 8 == 7

    isolated_map = fit_map(own, vectors, is_held)
    design = design_matrix(own, means, degrees)
    steps = take_rows(vectors - means, linked)
    linked_map = fit_map(take_rows(design, linked), steps, is_held[linked])
    fitted = {
        "alone/matrix": isolated_map[0],
        "alone/bias": isolated_map[1],
        "linked/matrix": linked_map[0],
        "linked/bias": linked_map[1],
    }
    if linked.any():
        reach = (steps * steps).sum(axis=1).max() ** 0.5
        fitted["linked/reach"] = cast(reach.reshape(1), "float32").clip(1e-30)
    lengths = on_host((vectors**2).sum(axis=1) ** 0.5)
    fitted["has_unit_rows"] = np.array([np.isin(lengths.round(3), (0, 1)).all()])

    centre = vectors.mean(axis=0)
    held = index_for(vectors, is_held)
    predicted = shortcut_vectors(fitted, own[held], means[held], degrees[is_held], linked[is_held])
    cosines = (unit_rows(predicted - centre) * unit_rows(vectors[held] - centre)).sum(axis=1)
    cosines, *arrays = all_on_host([cosines, *fitted.values()])
    low, median = np.quantile(cosines.astype(float), [0.1, 0.5]).round(3).tolist() if len(cosines) else (None, None)
    return dict(zip(fitted, arrays, strict=True)), Closeness(nodes=len(cosines), median_cosine=median, low_cosine=low)


def _sample(context: Context, result: Embedded) -> tuple[np.ndarray, Shard]:
    """Sample as many nodes as `READ_VALUES` allows, with their edges. A hub's edges are thinned evenly."""
    graph = context.graph
    nodes = context.samples.rows(Calibration.name)[:_ROWS]
    if graph.nodes * result.read_width > READ_VALUES:
        reads = np.cumsum(1 + graph.degrees_of(nodes).clip(max=_MAX_NEIGHBOURS)) * result.read_width
        nodes = nodes[: max(int(np.searchsorted(reads, READ_VALUES)), 1)]
    edges = edges_into(graph.adjacency(), nodes := np.sort(nodes))
    places = np.arange(len(edges.indices)) - np.repeat(edges.indptr[:-1], edges.degrees)
    return nodes, edges.keep(places % np.repeat(-(-edges.degrees // _MAX_NEIGHBOURS), edges.degrees) == 0)


def fit_map(x: Array, y: Array, is_held: np.ndarray) -> tuple[Array, Array]:
    """Fit a ridge regression, and return its matrix and bias.

    Each column of `y` gets the penalty with the lowest error on the rows that `is_held` marks.
    """
    xp = namespace(x)
    device = device_of(x)
    matrix = zeros((x.shape[1], y.shape[1]), "float32", device)
    if is_held.all():
        return matrix, zeros(y.shape[1], "float32", device)
    held = index_for(x, is_held)
    others = index_for(x, ~is_held)
    x_mean = x[others].mean(axis=0)
    y_mean = y[others].mean(axis=0)
    if not x.shape[1]:
        return matrix, y_mean
    spreads = cast(column_variances(x) ** 0.5, "float32")
    # A constant column gets a scale of 0, and no column is scaled up by much more than the median one.
    scales = (spreads > 1e-6 * abs(x_mean)) / spreads.clip((0.1 * xp.quantile(spreads, 0.5)).clip(1e-30))
    x = (x - x_mean) * scales
    y = y - y_mean
    fitting = x[others]
    errors = (y[held] ** 2).sum(axis=0)
    gram = fitting.T @ fitting
    cross_products = fitting.T @ y[others]
    identity = xp.eye(len(gram), dtype=xp.float32, device=device) * gram.diagonal().mean()
    for penalty in _PENALTIES:
        solution = _solve(gram + penalty * identity, cross_products)
        solution_errors = ((x[held] @ solution - y[held]) ** 2).sum(axis=0)
        matrix = xp.where(solution_errors < errors, solution, matrix)
        errors = xp.minimum(solution_errors, errors)
    matrix *= scales[:, None]
    return matrix, y_mean - x_mean @ matrix


def _solve(gram: Array, cross_products: Array) -> Array:
    """Solve the normal equations by Cholesky, or return zeros if the matrix is not positive definite in float32."""
    import torch

    from graphops.matrix.devices import as_array, to_tensor

    factor, failure = torch.linalg.cholesky_ex(to_tensor(gram, device_of(gram)))
    halfway = torch.linalg.solve_triangular(factor, to_tensor(cross_products, factor.device), upper=False)
    return as_array(torch.linalg.solve_triangular(factor.T, halfway, upper=True).where(failure == 0, 0))
