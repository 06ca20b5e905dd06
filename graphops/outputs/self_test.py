"""The test that a run of a recipe makes of itself: nodes that did not change must keep their vectors and scores.

A *recipe* is a job with its saved model, which is run again on newer data. Each such run is called a *night*. A result
has *collapsed* if it changed so much that it must not be published.
"""

from collections.abc import Mapping

import numpy as np

from graphops.outputs.sketches import relative_moves
from graphops.partition.relations import has_edge_of_new_type
from graphops.partition.stored import StoredGraph

Arrays = Mapping[str, np.ndarray]

LEAST_TESTED_NODES = 50
_DEGREE_TOLERANCE = 0.1  # A hub gains edges every night, and is still the same node.
_COLLAPSED_MOVE = 0.8  # Healthy nights move the median node by less than 0.3, and unrelated vectors lie 1.4 apart.
_COLLAPSED_SHARE = 0.25  # A predictor has collapsed if it lost this share of its lead over the constant baseline.
_LEAST_LOST_SKILL = 0.05
_STANDARD_ERRORS = 4.0


def node_inputs(graph: StoredGraph, nodes: np.ndarray) -> dict[str, np.ndarray]:
    """Return the arrays by which a later night can tell whether these nodes' edges or features have changed."""
    inputs = {"keys": graph.take("keys", nodes), "degrees": graph.degrees_of(nodes)}
    if graph.features:
        inputs["feature_norms"] = graph.take("feature_norms", nodes)
    if graph.types:
        inputs["has_new_type"] = has_edge_of_new_type(graph, nodes)
    return inputs


def has_same_degree(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.abs(after - before) <= _DEGREE_TOLERANCE * before


def unchanged_nodes(before: Arrays, after: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Given `node_inputs` of two nights, return the positions in each of the nodes whose inputs are the same."""
    _, rows_before, rows_after = np.intersect1d(before["keys"], after["keys"], return_indices=True)
    is_same = has_same_degree(before["degrees"][rows_before], after["degrees"][rows_after])
    if "feature_norms" in before and "feature_norms" in after:
        is_same &= np.isclose(before["feature_norms"][rows_before], after["feature_norms"][rows_after], rtol=1e-4)
    return rows_before[is_same], rows_after[is_same]


def vector_collapse(before: Arrays, after: Arrays) -> str | None:
    """Return why tonight's vectors must not be published, or None. Both nights have `node_inputs` and `sketches`."""
    rows_before, rows_after = unchanged_nodes(before, after)
    if "has_new_type" in after:  # An edge of a new type is a change of input, of which the run has warned.
        is_known = ~after["has_new_type"][rows_after]
        rows_before = rows_before[is_known]
        rows_after = rows_after[is_known]
    if len(rows_after) < LEAST_TESTED_NODES:
        return None
    move = float(np.median(relative_moves(before["sketches"][rows_before], after["sketches"][rows_after])))
    if move < _COLLAPSED_MOVE:
        return None
    return (
        f"the vectors have left the recipe's space. On {len(rows_after):,} nodes whose degree and features did not "
        f"change, they moved by {move:.1f} times their spread. Check that the ids, the edges and the seed mean what "
        "they did. If the change is intended, run the original job to start a new space"
    )


def predictor_collapse(reference_errors: np.ndarray, errors: np.ndarray, baseline_errors: np.ndarray) -> str | None:
    """Return why tonight's predictions must not be published, or None.

    Each argument has a squared error for the same labelled nodes: what the predictor should achieve, what it achieves
    tonight, and what the constant baseline achieves.
    """
    if len(errors) < LEAST_TESTED_NODES or not baseline_errors.any():
        return None
    scale = baseline_errors.mean()
    skill = 1 - reference_errors.mean() / scale
    losses = (errors - reference_errors) / scale
    noise = _STANDARD_ERRORS * losses.std() / len(losses) ** 0.5
    if losses.mean() <= max(_COLLAPSED_SHARE * skill, _LEAST_LOST_SKILL, noise):
        return None
    return (
        f"the saved predictor has collapsed. On {len(errors):,} labelled nodes that did not change, it explains "
        f"{skill - losses.mean():.0%} of the labels' variance, where it should explain {skill:.0%}. Check that the "
        "inputs mean what they did. To learn from tonight's labels, set predict.refit to true"
    )
