"""Detects columns of a graph's node table that leak the label, because they copy it or were recorded after it."""

from functools import partial
from typing import TypedDict

import numpy as np

from graphops.graph import is_labelled
from graphops.leaks.open_questions import is_constant_on_open
from graphops.leaks.statistics import Labels
from graphops.leaks.thresholds import COPY_OF_LABEL
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.sampling.base import Calibration
from graphops.sampling.labelled import KNOWN
from graphops.sampling.plan import Context
from graphops.scoring.leaks import outcomes_of

# These limits are judgements. The numbers of rows and columns bound the time that the check takes.
_SAMPLED_ROWS = 2000
_MIN_LABELS = 40  # With fewer labelled nodes, the check is skipped.
_MAX_COLUMNS = 1024
_MAX_VECTOR_WIDTH = 32  # A wider vector, such as a bag of words, is assumed not to be filled in after the label.


class LabelLeaks(TypedDict):
    """The names of the node table's suspicious columns."""

    leaks: list[str]  # These predict the labelled nodes, but are nearly constant on the unlabelled ones.
    copies: list[str]  # These determine the label almost exactly.


def label_leaks(context: Context) -> Plan[LabelLeaks]:
    """Return the columns of the node table that seem to have been written from the label."""
    drawn = context.samples.drawn.get(KNOWN)
    no_leaks = LabelLeaks(leaks=[], copies=[])
    if not (context.graph.features and drawn and drawn["distinct"] >= _MIN_LABELS):
        return no_leaks
    receipt = context.workspace.folder("giveaway", context.samples) / "columns.json"
    return (yield from run_unit(Unit(receipt, partial(_check_columns, context=context), expected=no_leaks))).info


def _check_columns(writer: BundleWriter, context: Context) -> LabelLeaks:
    """Compare each column on a sample of labelled nodes and a sample of unlabelled ones."""
    graph = context.graph
    assert graph.features
    nodes = context.samples.rows(KNOWN)[:_SAMPLED_ROWS]
    labels = context.samples.known(KNOWN)["labels"][:_SAMPLED_ROWS]
    unlabelled = context.samples.rows(Calibration.name)
    # Nodes that are missing from the node table have imputed values in every column, so they are left out.
    unlabelled = unlabelled[~is_labelled(graph.take("labels", unlabelled)) & graph.take("listed", unlabelled)][
        :_SAMPLED_ROWS
    ]
    owners = graph.encoding.owners()[:_MAX_COLUMNS]
    reader = graph.features.open()
    rows, open_rows = (reader[node_set, slice(0, _MAX_COLUMNS)] for node_set in (nodes, unlabelled))
    outcomes = [Labels(each, np.zeros(len(nodes), int), np.arange(len(nodes))) for each in outcomes_of(labels)]
    found = LabelLeaks(leaks=[], copies=[])
    for position, column in enumerate(graph.encoding.columns):
        encoded, open_encoded = (each[:, owners == position] for each in (rows, open_rows))
        if column.kind == "category":  # Its one-hot columns are turned into one column of category numbers.
            encoded, open_encoded = (
                each @ np.arange(1, 1 + each.shape[1])[:, None] for each in (encoded, open_encoded)
            )
        # The labelled nodes may be a biased sample, such as one that is half fraud, so a mere shift is not evidence.
        is_constant = (
            is_constant_on_open(values, outcome, open_values)
            for values, open_values in zip(encoded.T, open_encoded.T, strict=True)
            for outcome in outcomes
        )
        if column.width <= _MAX_VECTOR_WIDTH and not graph.encoding.is_fixed and any(is_constant):
            found["leaks"].append(column.name)
        elif any(_unexplained_share(values, labels) < COPY_OF_LABEL for values in encoded.T):
            found["copies"].append(column.name)
    return found


def _unexplained_share(values: np.ndarray, labels: np.ndarray) -> float:
    """Return how much the labels of rows with adjacent values differ, relative to those of random pairs of rows."""
    ordered = labels[np.argsort(values, kind="stable")]
    if labels.ndim == 1:
        by_chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
        return float((ordered[1:] != ordered[:-1]).mean() / by_chance) if by_chance else 1.0
    by_chance = 2 * labels.var(axis=0, dtype=np.float64).sum()
    return float(np.square(np.diff(ordered, axis=0)).sum(axis=1).mean() / by_chance) if by_chance else 1.0
