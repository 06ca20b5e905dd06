"""Measuring which groups of edge types matter for the labels, by a linear probe with and without each group.

The probe is a ridge regression that is scored by leave-one-out cross-validation. It reads the embedding's layers that
were computed over each group's edges, so a group matters if the score falls without those columns.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TypedDict

import numpy as np

from graphops.edge_types import TypeGroups
from graphops.embedding.embedded import Embedded
from graphops.embedding.evaluate import Evaluator, layers_of
from graphops.embedding.expression import Expr, Layer
from graphops.embedding.inputs.type_counts import TypeCounts
from graphops.matrix.axes import principal_axes
from graphops.metrics.held_back import grade_left_out
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.sampling.labelled import KNOWN
from graphops.sampling.plan import Context
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.estimate import EstimateJson, Measured, paired_difference
from graphops.scoring.ridge import leave_one_out

# Two probes are fitted for each group, so each reads at most this many labels and columns. Both are judgements.
_ROWS = 5000
_COLUMNS = 384
# A group matters if its loss exceeds both of these. Up to 16 groups are tested, so a 95% interval would be too lenient.
_STANDARD_ERRORS = 3.0
_LEAST_LOSS = 0.002


class GroupScores(TypedDict):
    """How much one group of types tells about the labels, by the cross-validated score of a linear probe."""

    measure: str
    alone: EstimateJson  # the score from this group only
    loss_without: EstimateJson  # the score from all groups, less that from all the others
    matters: bool  # whether that loss is clear of sampling error


def layers_of_one_group(exprs: Iterable[Expr]) -> list[Expr]:
    """Return, each as an expression, the layers in `exprs` whose columns each belong to one group of types."""
    return [
        Expr((layer,))
        for layer in layers_of(exprs)
        if layer.propagation.relation.group is not None or _is_counts(layer)
    ]


def score_groups(evaluator: Evaluator, exprs: Iterable[Expr]) -> Plan[list[GroupScores]]:
    """Score each group of types by what the expressions derive from it. Return nothing if that cannot be done."""
    context = evaluator.context
    layers = layers_of_one_group(exprs)
    has_labels = KNOWN in context.samples.drawn and context.samples.drawn[KNOWN]["sizes"]
    if not (layers and has_labels and context.graph.types.is_split):
        return []
    embedded = yield from evaluator.evaluate(layers, [KNOWN])
    by_layer = {next(expr.layers()): result for expr, result in embedded.items()}
    unit = Unit(
        context.workspace.folder("type scores", list(by_layer.values()), context.samples) / "scores.json",
        partial(_score, context=context, layers=by_layer),
        on_actor=True,
        holds=_ROWS * (16 * sum(layer.width for layer in by_layer) + 32 * _COLUMNS),
        expected=list[GroupScores](),
    )
    return (yield from run_unit(unit)).info


def _is_counts(layer: Layer) -> bool:
    return isinstance(layer.propagation.input, TypeCounts) and not layer.depth


def _group_columns(rows: Mapping[Layer, np.ndarray], types: TypeGroups, group: int, seed: int) -> np.ndarray:
    """Return one group's columns of the layers, with each layer scaled alike, reduced to its share of `_COLUMNS`."""
    counters = [types.placements[each].counter for each in types.members(group)]
    blocks = []
    for layer, values in rows.items():
        if _is_counts(layer):
            blocks.append(values[:, np.isin(np.arange(layer.width) % types.counters, counters)])
        elif layer.propagation.relation.group == group:
            blocks.append(values)
    centred = [block - block.mean(axis=0, dtype=np.float64) for block in blocks]
    columns = np.hstack([block / max(np.linalg.norm(block), 1e-30) for block in centred], dtype=np.float32)
    width = _COLUMNS // types.count
    return columns @ principal_axes(columns, width, seed) if columns.shape[1] > width else columns


def _score(writer: BundleWriter, context: Context, layers: Mapping[Layer, Embedded]) -> list[GroupScores]:
    target = context.graph.target
    types = context.graph.types
    seed = context.workspace.seed
    assert target
    known = {name: values[:_ROWS] for name, values in context.samples.known(KNOWN).items()}
    y = labels_as_matrix(known["labels"], target.columns)
    rows = {layer: result.open(KNOWN)(slice(len(y))).values for layer, result in layers.items()}
    blocks = [_group_columns(rows, types, group, seed) for group in range(types.count)]

    def probe(some: list[np.ndarray]) -> Measured:
        return grade_left_out(target.kind, leave_one_out(np.hstack(some), y, seed), known["labels"], known["degrees"])

    with_all = probe(blocks)
    scores = []
    for group, block in enumerate(blocks):
        without = probe(blocks[:group] + blocks[group + 1 :])
        if with_all.summaries is None or without.summaries is None:
            return []
        loss = paired_difference(with_all.summaries, without.summaries)
        alone = probe([block]).estimate
        matters = (loss.value or 0) > max(_STANDARD_ERRORS * (loss.stderr or 0), _LEAST_LOSS)
        measure = with_all.measure or "score"
        scores.append(GroupScores(measure=measure, alone=alone.to_json(), loss_without=loss.to_json(), matters=matters))
    return scores
