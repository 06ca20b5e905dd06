"""Asking whether a model that was fitted on an earlier night's vectors still works on tonight's.

Distances are dominated by the strongest directions, and a model may rest on weak ones. So a linear probe is fitted to
the earlier vectors, and it is applied to tonight's vectors of other nodes that both nights have.
The probe is a ridge classifier. Without class labels it learns made-up tasks: on which side of a random hyperplane
each vector lies.
"""

from typing import NamedTuple

import numpy as np

from graphops.hashing import generator
from graphops.matrix.inliers import inlier_mean, inlier_weights
from graphops.matrix.whitening import inverse_root
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.ridge import Ridge
from graphops_workflows.nightly.snapshots import Snapshot
from graphops_workflows.results.document import WatchedVectors

_LEAST_ROWS = 200  # With fewer nodes in both nights, no probe is fitted. This and the next three are judgements.
_MOST_CLASSES = 64  # The probe learns the commonest classes, and the nodes of rarer ones are left out.
_MADE_UP_TASKS = 16
_WEAKEST_VARIANCE = 0.05  # Directions with less than this share of the mean variance are not fully whitened.
_MADE_UP_TOLERANCE = 0.1  # A rotation by 18 degrees costs a made-up task this much accuracy.


class ProbeResult(NamedTuple):
    """The accuracy on tonight's vectors of a probe that was fitted on an earlier night's."""

    measure: str
    accuracy: float
    attainable: float  # The lesser of its accuracy on its own night, and that of a probe that is fitted tonight.
    stderr: float  # The standard error of the gap between those two accuracies.
    least_tolerance: float  # A gap up to this size is no regression, whatever the thresholds.


def transfer_probe(vectors: WatchedVectors, earlier: Snapshot, tonight: Snapshot) -> ProbeResult | None:
    """Fit a probe to the earlier night's classes, or to made-up tasks without them. None if too few nodes remain."""
    before = earlier.probe_rows(vectors)
    now = tonight.probe_rows(vectors)
    _, old_rows, new_rows = np.intersect1d(earlier.keys[: len(before)], tonight.keys[: len(now)], return_indices=True)
    has_both = before[old_rows].any(axis=1) & now[new_rows].any(axis=1)
    if has_both.sum() < _LEAST_ROWS or before.shape[1] != now.shape[1]:
        return None
    old_rows = old_rows[has_both]
    before = before[old_rows].astype(np.float64)
    now = now[new_rows[has_both]].astype(np.float64)

    classes = earlier.column("class")
    if classes is not None and (classes[old_rows] >= 0).sum() >= _LEAST_ROWS:
        classes = classes[old_rows]
        common = np.argsort(-np.bincount(classes[classes >= 0]), kind="stable")[:_MOST_CLASSES]
        targets = labels_as_matrix(classes, classes.max() + 1)[:, common].astype(np.float64)
        rows = np.flatnonzero(targets.any(axis=1))
        result = _compare(before[rows], now[rows], targets[rows], is_one_hot=True)
        return ProbeResult("accuracy on the labels", *result, least_tolerance=0.0)
    result = _compare(before, now, _made_up_targets(before), is_one_hot=False)
    return ProbeResult("accuracy on made-up tasks", *result, least_tolerance=_MADE_UP_TOLERANCE)


def _made_up_targets(rows: np.ndarray) -> np.ndarray:
    """Return on which side of some random hyperplanes each whitened row lies, as 1 or −1."""
    centred = rows - inlier_mean(rows)
    covariance = (centred * inlier_weights(rows)[:, None]).T @ centred / len(rows)
    directions = generator(0, "made-up tasks").standard_normal((rows.shape[1], _MADE_UP_TASKS))
    return np.sign(centred @ (inverse_root(covariance, _WEAKEST_VARIANCE) @ directions))


def _compare(
    before: np.ndarray, now: np.ndarray, targets: np.ndarray, *, is_one_hot: bool
) -> tuple[float, float, float]:
    """Return the earlier probe's accuracy tonight, the attainable accuracy, and the standard error of their gap."""
    is_test = np.arange(len(targets)) % 2 == 1

    def hits(probe: Ridge, rows: np.ndarray) -> np.ndarray:
        output = (rows[is_test] - probe.mean) @ probe.coefficients() + probe.intercept
        if is_one_hot:
            return (output.argmax(axis=1) == targets[is_test].argmax(axis=1)).astype(float)
        return (np.sign(output) == targets[is_test]).mean(axis=1)

    earlier_probe, refitted_probe = (Ridge(rows[~is_test], targets[~is_test]) for rows in (before, now))
    transferred = hits(earlier_probe, now)
    attainable = min(hits(earlier_probe, before), hits(refitted_probe, now), key=np.mean)
    stderr = (attainable - transferred).std() / len(transferred) ** 0.5
    return float(transferred.mean()), float(attainable.mean()), float(stderr)
