"""The checks for a graph's node table: a column that gives the label away, as a copy of it or a later record does."""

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

_SAMPLED_ROWS = 2000
_FEWEST_LABELS = 40  # With fewer, the search is not worth a unit of its own.
_MOST_COLUMNS = 1024
_WIDEST_VECTOR = 32  # A wider one, such as a bag of words, was not typed in after the label.


class LabelLeaks(TypedDict):
    leaks: list[str]  # They predict the labelled nodes, and say nothing of the others.
    copies: list[str]  # They all but give the label, as far as the nodes show.


def label_leaks(context: Context) -> Plan[LabelLeaks]:
    """Return the columns of the node table that seem to have been written from the label."""
    drawn = context.samples.drawn.get(KNOWN)
    none = LabelLeaks(leaks=[], copies=[])
    if not (context.graph.features and drawn and drawn["distinct"] >= _FEWEST_LABELS):
        return none
    receipt = context.workspace.folder("giveaway", context.samples) / "columns.json"
    return (yield from run_unit(Unit(receipt, partial(_search, context=context), expected=none))).info


def _search(writer: BundleWriter, context: Context) -> LabelLeaks:
    graph = context.graph
    assert graph.features
    nodes = context.samples.rows(KNOWN)[:_SAMPLED_ROWS]
    labels = context.samples.known(KNOWN)["labels"][:_SAMPLED_ROWS]
    others = context.samples.rows(Calibration.name)
    # A node that the node table lacks has the same stand-ins in every column, honest or not.
    others = others[~is_labelled(graph.take("labels", others)) & graph.take("listed", others)][:_SAMPLED_ROWS]
    owners = graph.encoding.owners()[:_MOST_COLUMNS]
    reader = graph.features.open()
    rows, open_rows = (reader[some, slice(0, _MOST_COLUMNS)] for some in (nodes, others))
    outcomes = [Labels(each, np.zeros(len(nodes), int), np.arange(len(nodes))) for each in outcomes_of(labels)]
    found = LabelLeaks(leaks=[], copies=[])
    for position, column in enumerate(graph.encoding.columns):
        own, open_own = (each[:, owners == position] for each in (rows, open_rows))
        if column.kind == "category":
            own, open_own = (each @ np.arange(1, 1 + each.shape[1])[:, None] for each in (own, open_own))
        # The labelled nodes may be a chosen sample, such as one with half of them fraud, so a mere shift means nothing.
        constants = (
            is_constant_on_open(values, outcome, open_values)
            for values, open_values in zip(own.T, open_own.T, strict=True)
            for outcome in outcomes
        )
        if column.width <= _WIDEST_VECTOR and not graph.encoding.is_fixed and any(constants):
            found["leaks"].append(column.name)
        elif any(_unexplained(values, labels) < COPY_OF_LABEL for values in own.T):
            found["copies"].append(column.name)
    return found


def _unexplained(values: np.ndarray, labels: np.ndarray) -> float:
    """Return how much the labels of rows with adjacent values differ, as a share of how much random pairs do."""
    ordered = labels[np.argsort(values, kind="stable")]
    if labels.ndim == 1:
        by_chance = 1 - np.square(np.bincount(labels) / len(labels)).sum()
        return float((ordered[1:] != ordered[:-1]).mean() / by_chance) if by_chance else 1.0
    by_chance = 2 * labels.var(axis=0, dtype=np.float64).sum()
    return float(np.square(np.diff(ordered, axis=0)).sum(axis=1).mean() / by_chance) if by_chance else 1.0
