"""Explaining why an item is on a list, by the effect of each source's features on its ranking score.

A *source* is one way of finding candidates, such as popularity, and a *figure* is the (source, name) of one feature. In
the names below, "it" is the entity that gets the list.
"""

from functools import partial

import numpy as np

from graphops.model.list_features import ListFeatures
from graphops.predict.predictors import Arrays
from graphops.predict.reasons import Explainer, FeatureGroup
from graphops.predict.scaler import groups_of
from graphops.recommend.candidates import ACTIVITY, OWN, POPULAR, REVERSE, TOGETHER, VECTORS

# The features whose values mean something to a person. A reason from any other group has its source's name alone.
_READABLE_NAMES = {
    (OWN, "ever"): "times that it has had the item",
    (OWN, "last"): "windows since it last had the item",
    (REVERSE, "ever"): "times that the item has linked to it",
    (REVERSE, "last"): "windows since the item last linked to it",
    (POPULAR, "rank"): "number of items that were more popular in the last window",
    (POPULAR, "own last"): "windows since the item itself last had any item",
    (TOGETHER, "share"): "how often the item goes with its own items, relative to the best candidate",
    (VECTORS, "vectors"): "cosine similarity of the item to its own items in the graph",
    (ACTIVITY, "ever"): "number of its events so far",
    (ACTIVITY, "last"): "windows since its last event",
}


def candidate_explainer(
    table: ListFeatures, ranker: Arrays, x: np.ndarray, figures: list[tuple[str, str]]
) -> Explainer:
    """Return the explainer of one ranker for the candidates `x`, whose first columns are the `figures`."""
    group_of_column = np.array([*(source for source, _ in figures), *groups_of(table.settings.block_columns)])
    groups = {}
    for group in dict.fromkeys(group_of_column.tolist()):
        readable = (figure for figure in figures if figure[0] == group and figure in _READABLE_NAMES)
        values = {_READABLE_NAMES[figure]: x[:, figures.index(figure)] for figure in readable}
        groups[group] = FeatureGroup(group, np.flatnonzero(group_of_column == group), values)
    return Explainer(partial(table.head.predict, ranker), x, ranker["typical"], groups, output_column=0)
