"""Ranks tables and feature blocks by how well the labels can be recovered from their columns.

The score is the gain: how much better the labels are recovered than shuffled labels are. Noise gives 0, and 1 is
perfect. Throughout, `columns` is the number of the label's classes or outputs. The same score decides, in a trial on a
sample, whether expensive features are worth building.
"""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.metrics.recoverability import GAIN
from graphops.predict.scaler import Scaler
from graphops.predict.selection import CHOSEN_COLUMNS, forward_select, in_neutral_order, is_scalar
from graphops.runtime.bundle import BundleWriter
from graphops.scoring.batches import EstimatorSettings, reduce_batches
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.estimate import Measured
from graphops.scoring.ridge import leave_one_out
from graphops.tables.features import group_name
from graphops.tables.joins import Piece
from graphops.tasks.sample import TO_TRAIN, QuestionSample

EVERYTHING = "table"
OWN_COLUMNS = "own columns"
SCORE = GAIN.name
# All of these values are judgements.
_BATCH = 500  # the rows in one batch of the recoverability estimator
_BATCHES = 3
_LEAST_ROWS = 20
_MOST_QUESTIONS = 6000  # The most examples in a trial.
_CERTAIN = 3.0  # the standard errors by which new columns must beat chance
_LEAST_GAIN = 0.005
_WORTHWHILE = 0.05  # New columns must explain this share of the variance that the other columns explain.
ROWS = _BATCH * _BATCHES


def gain(x: np.ndarray, labels: np.ndarray, columns: int, seed: int) -> Measured:
    """Return how well the labels can be recovered from `x`. The rows must be in a random order."""
    if len(x) < _LEAST_ROWS or not x.shape[1] or (labels == labels[0]).all():
        return Measured.undefined("too few questions with different answers have it")
    import torch

    from graphops.scoring.estimator import score_batches

    count = min(-(-len(x) // _BATCH), _BATCHES)
    size = min(len(x) // count, _BATCH)
    batches = np.arange(count * size).reshape(count, size)
    settings = EstimatorSettings(size)
    h = torch.from_numpy(np.ascontiguousarray(x, np.float32))
    return reduce_batches(score_batches(h, labels, batches, columns, settings, seed=seed, first=0)).gain


def rank_sources(
    sample: QuestionSample, names: Sequence[str], columns: int, seed: int
) -> dict[str, tuple[int, Measured]]:
    """Return the width and the gain of all columns, and of those of each source: the first step of their paths."""
    sources = {group_name(name): (*feature.path, OWN_COLUMNS)[0] for name, feature in sample.features.items()}
    sample = sample.latest_of_each_entity(ROWS)
    scaler = Scaler.fit(sample.rows, names)
    x = scaler(sample.rows)
    members = dict[str, list[int]]()
    for group, places in scaler.groups.items():
        members.setdefault(sources[group], []).extend(places.tolist())
    column_sets = {EVERYTHING: list(range(x.shape[1]))} | members
    return {
        name: (len(some), gain(x[:, some], sample.known["labels"], columns, seed)) for name, some in column_sets.items()
    }


def judge_paths(
    writer: BundleWriter, *, sample: Piece, paths: Collection[tuple[str, ...]], columns: int, seed: int
) -> bool:
    """Return whether the features of those paths tell anything about the labels that the other features do not."""
    labelled = QuestionSample.load(sample).having(TO_TRAIN)
    own = [name for name, feature in labelled.features.items() if feature.path in paths]
    return _explains_residuals(labelled, own, columns, seed)


def _explains_residuals(sample: QuestionSample, new_columns: Sequence[str], columns: int, seed: int) -> bool:
    """Return whether `new_columns` explain the leave-one-out residuals of a ridge regression on all other columns.

    Of very many other columns, only those that forward selection chooses are used, as in the models themselves.
    Each entity's residuals are pooled into one, or a block would get credit for merely telling entities apart.
    """
    sample = sample.take(np.any([sample.rows[name].is_valid().to_numpy() for name in new_columns], axis=0))
    entities = sample.latest_of_each_entity(ROWS)
    if len(entities) < _LEAST_ROWS:
        return False
    sample = sample.take(np.flatnonzero(np.isin(sample.known["keys"], entities.known["keys"]))[:_MOST_QUESTIONS])
    entities = sample.latest_of_each_entity(ROWS)
    others = [name for name in in_neutral_order(sample, sample.features) if name not in new_columns]
    if len(scalars := [name for name in others if is_scalar(sample, name)]) > 4 * CHOSEN_COLUMNS:
        every_row = np.ones(len(sample), bool)
        chosen = forward_select(sample, every_row, columns, given=(), candidates=scalars, count=CHOSEN_COLUMNS)
        others = [name for name in others if name in chosen or not is_scalar(sample, name)]
    rest = Scaler.fit(sample.rows, others)(sample.rows)
    y = labels_as_matrix(sample.known["labels"], columns).astype(np.float32)
    residuals = y - (leave_one_out(rest, y, seed) if rest.shape[1] else y.mean(axis=0))
    owners = pc.index_in(sample.known["keys"], pa.array(entities.known["keys"])).to_numpy()
    entity_residuals = np.column_stack([np.bincount(owners, each) / np.bincount(owners) ** 0.5 for each in residuals.T])
    x = Scaler.fit(entities.rows, new_columns)(entities.rows)
    entity_residuals = entity_residuals.astype(np.float32)
    if not x.shape[1]:
        return False
    # A linear test comes first, since a rare label needs its power. The gain also detects nonlinear relations, but in
    # so few rows only strong ones. Either way, `recovered` is the sum of squares that the new columns explain.
    entity_residuals -= entity_residuals.mean(axis=0)
    products = (leave_one_out(x, entity_residuals, seed) * entity_residuals).sum(axis=1)
    if products.sum() > _CERTAIN * np.linalg.norm(products):
        recovered = products.sum()
    else:
        estimate = gain(x, entity_residuals, columns, seed).estimate
        is_certain = (estimate.value or 0) > max(_CERTAIN * (estimate.stderr or 0), _LEAST_GAIN)
        recovered = is_certain * (1 - (1 - (estimate.value or 0)) ** 2) * np.square(entity_residuals).sum()
    explained_by_the_rest = np.square(y - y.mean(axis=0)).sum() - np.square(residuals).sum()
    return bool(recovered > _WORTHWHILE * max(explained_by_the_rest, 0))
