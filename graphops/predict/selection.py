"""Choosing the few statistics of a wide feature table from which the labels can be recovered.

A database gives hundreds or thousands of statistics, most of which repeat each other. Forward selection takes, one
after another, the column that explains the most of what the earlier ones leave. It costs a small part of one fit.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from graphops.graph import blocks
from graphops.predict.folds import Folds
from graphops.predict.scaler import as_matrix
from graphops.scoring.calibration import labels_as_matrix
from graphops.tables.features import VALUE, Feature
from graphops.tasks.sample import QuestionSample

CHOSEN_COLUMNS = 64  # the most optional columns that a model keeps; a judgement
# Selection reads the first rows of a sample, up to about this many values, but at least this many rows. Both are
# judgements.
_MOST_VALUES = 4_000_000
_LEAST_ROWS = 8000
# The ridge penalty, as a share of a column's variance. A large one admits several statistics of a strong column, which
# average out each other's noise. It was chosen on five questions about the racing, grocery and baseball databases.
_PENALTY = 0.5
_COLUMNS_AT_ONCE = 16  # So few columns stay in the CPU cache, and cost one matrix product little more than one does.


def features_for_model(
    labelled: QuestionSample, features: Mapping[str, Feature], outputs: int, folds: Folds, model: int
) -> dict[str, Feature]:
    """Return the features that one model reads, in a neutral order. Only that model's own labels choose them.

    Args:
        labelled: The questions that the model learns from.
        features: The columns that it could read.
        outputs: The number of classes, or of targets.
        folds: The folds of the whole job.
        model: The model's number.
    """
    # A feature that was chosen with the help of labels is allowed only in models that start after that choice.
    start = folds.starts[model] if folds.starts else np.inf if model == folds.count else -np.inf
    allowed = {name: each for name, each in features.items() if each.chosen_at is None or each.chosen_at <= start}
    features = in_neutral_order(labelled, allowed)
    scalars = [name for name in features if is_scalar(labelled, name)]
    candidates = [name for name in scalars if _is_optional(features[name])]
    if len(candidates) <= 2 * CHOSEN_COLUMNS:
        return features
    # The rows that tune the model take no part, or they would flatter the columns that were chosen for them.
    _, is_fitted = folds.held_back(labelled.known)
    given = [name for name in scalars if features[name].is_dated and not _is_optional(features[name])]
    chosen = forward_select(labelled, is_fitted, outputs, given=given, candidates=candidates, count=CHOSEN_COLUMNS)
    dropped = set(candidates) - set(chosen)
    return {name: feature for name, feature in features.items() if name not in dropped}


def is_scalar(sample: QuestionSample, name: str) -> bool:
    return not pa.types.is_nested(sample.rows[name].type)


def in_neutral_order(sample: QuestionSample, features: Mapping[str, Feature]) -> dict[str, Feature]:
    """Return the features ordered by their meaning and their values.

    Trees draw columns by position, and selection breaks ties by it. In this order, neither the names of a user's
    columns nor their places in the file can change a prediction.
    """
    weights = np.linspace(1, 2, len(sample))

    def sort_key(name: str) -> tuple[str, str, float]:
        feature = features[name]
        if not is_scalar(sample, name):
            return feature.statistic, feature.window, np.inf
        values = sample.rows[name].to_numpy()
        return feature.statistic, feature.window, float(np.where(np.isfinite(values), values, -1) @ weights)

    return {name: features[name] for name in sorted(features, key=sort_key)}


def _is_optional(feature: Feature) -> bool:
    """Return whether a feature is kept only if forward selection chooses it.

    The entity's own columns, the history of the target, and the number and recency of the entity's events are always
    kept.
    """
    is_basic = feature.is_count_of_own_events or (feature.is_time_since_last_event and len(feature.path) == 1)
    return feature.origin is not None and feature.statistic != VALUE and bool(feature.path) and not is_basic


def forward_select(
    labelled: QuestionSample,
    is_read: np.ndarray,
    outputs: int,
    *,
    given: Sequence[str],
    candidates: Sequence[str],
    count: int,
) -> list[str]:
    """Return up to `count` of the `candidates` that add the most to the `given` columns, the most telling first.

    Only rows that `is_read` marks take part. Each candidate also competes as its square, to find a U-shaped effect.
    """
    names = [*given, *candidates]
    positions = np.flatnonzero(is_read)[: max(_MOST_VALUES // len(names), _LEAST_ROWS)]
    values = as_matrix(labelled.rows.select(names).take(positions), [(name, 0) for name in names]).T
    columns = np.empty((len(names) + len(candidates), len(positions)), np.float32)
    for some in blocks(0, len(names), _COLUMNS_AT_ONCE):
        # The inverse hyperbolic sine shortens long tails, so that no column is chosen for a few freak values.
        columns[some] = _standardised(np.arcsinh(_standardised(values[some])))
    squares = columns[len(names) :]
    for some in blocks(0, len(candidates), _COLUMNS_AT_ONCE):
        squares[some] = _standardised(np.square(columns[len(given) :][some]))
    targets = _standardised(labels_as_matrix(labelled.known["labels"][positions], outputs).T.astype(np.float32))
    owners = [*names, *candidates]
    selection = _ForwardSelection(columns, targets, most_steps=len(given) + 2 * count)
    selection.prepare(np.arange(len(given)))
    for column in range(len(given)):
        selection.add(column)
    chosen: dict[str, None] = {}
    while len(chosen) < count and (best := selection.best()) is not None:
        selection.add(best)
        chosen[owners[best]] = None
    return list(chosen)


def _standardised(columns: np.ndarray) -> np.ndarray:
    """Give each row of `columns` a mean of 0 and a variance of 1. A missing value counts as the mean."""
    is_known = np.isfinite(columns)
    if is_known.all():
        centred = columns - columns.mean(axis=1, keepdims=True)
    else:
        centred = np.where(is_known, columns, 0)
        centred -= (centred.sum(axis=1) / np.count_nonzero(is_known, axis=1).clip(1)).astype(np.float32)[:, None]
        centred *= is_known
    spreads = np.sqrt(np.einsum("ij,ij->i", centred, centred) / columns.shape[1])
    centred /= np.where(spreads > 0, spreads, np.inf)[:, None]
    return centred


class _ForwardSelection:
    """Forward selection for ridge regression, by a Cholesky factorisation that grows by one column at each step.

    `columns` and `targets` have one row for each column or target, with a mean of 0 and a variance of 1.
    """

    def __init__(self, columns: np.ndarray, targets: np.ndarray, most_steps: int) -> None:
        self._columns = columns
        self._factor = np.zeros((most_steps, len(columns)))
        self._steps = 0
        self._correlations: dict[int, np.ndarray] = {}
        # What each column has of its own, and its covariance with the targets, beyond the columns that were added.
        self._variances = np.full(len(columns), 1 + _PENALTY)
        self._covariances = (columns @ targets.T).astype(np.float64) / columns.shape[1]

    def best(self) -> int | None:
        """Return the column that would explain the most, or None if none explains anything."""
        gains = np.square(self._covariances).sum(axis=1) / self._variances
        if not gains.max() > 0:
            return None
        best = int(gains.argmax())
        if best not in self._correlations:  # The runners-up are likely to be chosen soon, so they are prepared too.
            gains[list(self._correlations)] = -1
            self.prepare(np.argsort(-gains, kind="stable")[:_COLUMNS_AT_ONCE])
        return best

    def prepare(self, columns: np.ndarray) -> None:
        """Correlate these columns with all others, which `add` needs. It takes one pass over all the values."""
        correlations = self._columns @ self._columns[columns].T / self._columns.shape[1]
        self._correlations |= dict(zip(columns.tolist(), correlations.T, strict=True))

    def add(self, column: int) -> None:
        earlier = self._factor[: self._steps]
        length = np.sqrt(self._variances[column])
        step = (self._correlations[column] - earlier[:, column] @ earlier) / length
        self._covariances -= np.outer(step, self._covariances[column] / length)
        self._variances = (self._variances - np.square(step)).clip(_PENALTY)
        self._covariances[column] = 0
        self._variances[column] = np.inf
        self._factor[self._steps] = step
        self._steps += 1
