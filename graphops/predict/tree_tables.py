"""Evaluating small boosted trees on many rows at once, by table look-up.

A tree of eight leaves has seven splits, so their outcomes fit in one byte, and a table of 128 entries gives the leaf's
value. Comparing whole columns has no branches to mispredict, which makes it several times as fast as walking each row
down each tree. The sums are LightGBM's own, bit for bit.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphops.graph import blocks
from graphops.matrix.arrays import take_columns

MOST_LEAVES = 9  # A tree of nine leaves has eight splits, whose outcomes fill a byte.
_BLOCK_ROWS = 1 << 14  # the rows that are evaluated at once, so few that a tree's columns stay in the CPU cache


class _Tree(NamedTuple):
    splits: list[tuple[int, np.float32]]  # the feature, and the largest value that goes left
    values: np.ndarray  # the leaf's value for each pattern of outcomes, with the first split as the highest bit


@dataclass(frozen=True)
class TreeTables:
    """A LightGBM model with numeric splits and at most `MOST_LEAVES` leaves in a tree."""

    trees: list[_Tree]
    outputs: int  # the number of classes, among which the trees take turns

    @staticmethod
    def of(dumped: dict[str, Any]) -> "TreeTables":
        """Convert the result of `Booster.dump_model`."""
        trees = [_as_table(each["tree_structure"], each["num_leaves"] - 1) for each in dumped["tree_info"]]
        return TreeTables(trees, dumped["num_tree_per_iteration"])

    def raw_scores(self, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the scores of the float32 rows `x[:, columns]`, which must have no NaN, shape (rows, outputs)."""
        features = sorted({feature for tree in self.trees for feature, _ in tree.splits})
        scores = np.zeros((self.outputs, len(x)))
        for rows in blocks(0, len(x), _BLOCK_ROWS):
            by_column = np.ascontiguousarray(take_columns(x[rows], columns[features]).T)
            values = dict(zip(features, by_column, strict=True))
            for number, tree in enumerate(self.trees):
                outcomes = np.zeros(rows.stop - rows.start, np.uint8)
                for feature, threshold in tree.splits:
                    outcomes += outcomes  # shifts the bits left by one
                    outcomes += (values[feature] > threshold).view(np.uint8)
                scores[number % self.outputs, rows] += tree.values.take(outcomes)
        return scores.T


def _as_table(root: dict[str, Any], split_count: int) -> _Tree:
    outcomes = np.arange(1 << split_count)
    splits = []

    def values_below(node: dict[str, Any]) -> np.ndarray:
        if "leaf_value" in node:
            return np.full(len(outcomes), node["leaf_value"], np.float64)
        splits.append((node["split_feature"], _rounded_down(node["threshold"])))
        goes_right = outcomes >> (split_count - len(splits)) & 1
        return np.where(goes_right, values_below(node["right_child"]), values_below(node["left_child"]))

    return _Tree(splits, values_below(root))


def _rounded_down(threshold: float) -> np.float32:
    """Return the largest float32 that is not above the threshold, which splits float32 values in the same way."""
    with np.errstate(over="ignore"):
        nearest = np.float32(threshold)
    return nearest if float(nearest) <= threshold else np.nextafter(nearest, np.float32(-np.inf))
