"""The features of a node predictor: their order, how they are computed, and the names that users see.

A *relation* is one group of edge types in one direction. A node's *own* features come from its columns, and their
*brief* form has few enough columns to be averaged over the neighbours.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from graphops.matrix.arrays import Array, cast, namespace
from graphops.predict.predictors import Role

NEIGHBOURS_LABELS = "neighbours' labels"
DEGREES = "degrees"


class DegreeStatistics(NamedTuple):
    """Degree statistics of some nodes in one relation. The last four describe their neighbours' log(1 + degree)."""

    count: Array
    returning: Array  # The probability that a random walk is back at the node after two steps.
    mean: Array
    spread: Array  # The standard deviation.
    least: Array
    most: Array


class Hops(NamedTuple):
    """The means of some columns over a node's neighbours (`near`) and over theirs (`far`), in one relation.

    `far` leaves out the node itself.
    """

    degrees: DegreeStatistics
    near: Array
    far: Array

    def of(self, columns: slice) -> "Hops":
        return Hops(self.degrees, self.near[:, columns], self.far[:, columns])


def around_columns(hops: Hops) -> Array:
    """Return the neighbourhood features: one-hop means and sums, two-hop means, and degree statistics."""
    xp = namespace(hops.near)
    (count, _, *of_neighbours) = hops.degrees
    sums = xp.arcsinh(hops.near * count[:, None])
    return xp.column_stack([hops.near, sums, hops.far, xp.log1p(count), *of_neighbours])


def label_columns(hops: Hops) -> Array:
    """Return the features of the neighbours' labels, from the means of their messages.

    A message holds the label if it is known, a flag that says whether it is, and a belief: the label if it is known,
    and otherwise an estimate of it. The means of known labels are shrunk towards 0 where few are known.
    """
    xp = namespace(hops.near)
    width = hops.near.shape[1] // 2
    count = hops.degrees.count[:, None]
    labels, known, beliefs = xp.hsplit(hops.near * count, [width, width + 1])
    far_labels, far_known, far_beliefs = xp.hsplit(hops.far, [width, width + 1])
    # The constants in the denominators are the pseudo-counts that shrink the means.
    columns = [labels / (known + 0.5), far_labels / (far_known + 0.05), beliefs / count.clip(1), far_beliefs]
    # The result is rounded, because subtracting a node's own label from the second hop leaves a tiny error, from which
    # trees could read that label. Adding 0.0 turns -0.0 into 0.0.
    return xp.hstack([*columns, xp.arcsinh(beliefs), xp.log1p(known.clip(0))]).round(decimals=3) + 0.0


def _concatenate(blocks: Sequence[Array]) -> Array:
    return namespace(blocks[0]).hstack([cast(block, "float32") for block in blocks])


@dataclass(frozen=True)
class FeatureLayout:
    """The order and names of a predictor's features.

    A row holds the embedding, the node's own features, their reduced (`brief`) form unless they are tabular,
    `around_columns` for each relation, and then `label_columns` for each relation.
    """

    embedding: tuple[str, ...]  # The name of each embedding column. `own` and `brief` hold names in the same way.
    copies: int  # The number of leading embedding columns that only repeat the node's own features.
    own: tuple[str, ...]
    is_tabular: bool  # Whether each of the node's own features is meaningful by itself.
    brief: tuple[str, ...]
    relations: int
    label_width: int

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "FeatureLayout":
        names: dict[str, Any] = {name: tuple(stored[name]) for name in ("embedding", "own", "brief")}
        return FeatureLayout(**stored | names)

    @property
    def message_width(self) -> int:
        """The width of the message that a node sends its neighbours: a label, a flag and a belief."""
        return 2 * self.label_width + 1 if self.relations else 0

    @property
    def width(self) -> int:
        return len(self.columns())

    def columns(self) -> list[tuple[str, Role]]:
        """Return the name and the role of every feature, in order."""
        statistic_role = Role.AROUND | Role.NARROW
        own_role = Role.OWN | (Role.NARROW if self.is_tabular else 0)
        neighbour_names = [
            name if name == DEGREES else f"neighbours' {name.removeprefix('own ')}" for name in self.brief
        ]
        features = [
            (name, Role.EMBEDDING | (Role.COPY if i < self.copies else 0)) for i, name in enumerate(self.embedding)
        ]
        features += [(name, own_role) for name in self.own]
        features += [] if self.is_tabular else [(name, Role.NARROW) for name in self.brief]
        # `around_columns` has three statistics of each brief column, and five of the degrees. `label_columns` has five
        # of each label column, and one count.
        features += [(name, statistic_role) for name in [*neighbour_names * 3, *[DEGREES] * 5] * self.relations]
        return (
            features + [(NEIGHBOURS_LABELS, statistic_role | Role.LABELS)] * (5 * self.label_width + 1) * self.relations
        )

    def roles(self) -> np.ndarray:
        return np.array([role for _, role in self.columns()], np.int64)

    def groups(self) -> dict[str, np.ndarray]:
        """Return the positions of the features under each name. A reason refers to one such group."""
        names = np.array([name for name, _ in self.columns()], object)
        return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names)}

    def label_free(self, embedding: Array, own: Array, brief: Array, hops: Sequence[Hops]) -> Array:
        """Concatenate the features that do not depend on any label."""
        blocks = [embedding[:, : len(self.embedding)], own, *([] if self.is_tabular else [brief])]
        return _concatenate([*blocks, *map(around_columns, hops)])

    def with_labels(self, label_free: Array, hops: Sequence[Hops]) -> Array:
        """Append the features of the neighbours' labels."""
        return _concatenate([label_free, *map(label_columns, hops)]) if hops else label_free
