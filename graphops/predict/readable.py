"""How a stored feature is shown to a person, and how such features make up a group that a reason can name."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from graphops.io.features import FeatureColumn
from graphops.partition.subject import Subject
from graphops.predict.reasons import FeatureGroup, FeatureSource, Format

_WORDS_OF_A_FLAG = frozenset({"true", "false", "yes", "no", "t", "f", "y", "n"})


@dataclass(frozen=True)
class ReadableFeature:
    """The readable form of one column of features.

    Attributes:
        name: What its value is, such as "mean price in the last 4 orders".
        topic: What its group is about, for a reason that no single value stands for.
        in_units: Converts the stored values, which may be logarithms, to what the name says.
        role: A "number" can be read alone, a "category" is 1 for the rows that have it, and a "component" is one
            coordinate of a vector.
        format: How its value is shown.
        source: Where the rows behind it are.
        may_repeat: Whether another block may compute the very same quantity.
        group: The key of the group that it is explained with.
        is_repeat: Whether another column has the same quantity, under the same name.
    """

    name: str
    topic: str = ""
    in_units: Callable[[np.ndarray], np.ndarray] = np.asarray
    role: Literal["number", "category", "component"] = "number"
    format: Format = "number"
    source: FeatureSource | None = None
    may_repeat: bool = False
    group: str = ""
    is_repeat: bool = False


@dataclass(frozen=True)
class ReadableSubject(Subject):
    """The labelled table of a graph of linked tables, with the features in each vector column of its nodes."""

    readable: Mapping[str, Sequence[ReadableFeature]] = field(compare=False, repr=False)


def is_flag(column: FeatureColumn) -> bool:
    """Return whether a column that is read as a number holds yes or no."""
    return column.kind == "number" and column.example.casefold() in _WORDS_OF_A_FLAG


def readable_group(members: Sequence[tuple[ReadableFeature, np.ndarray | None]], columns: np.ndarray) -> FeatureGroup:
    """Return the group of some features, each with its stored values, or with None if it is a whole vector.

    `columns` are the group's positions in the model's input.
    """
    shown = [
        (feature, values)
        for feature, values in members
        if values is not None and feature.role != "component" and not feature.is_repeat
    ]
    first = members[0][0]
    return FeatureGroup(
        name=first.topic,
        columns=columns,
        values={feature.name: feature.in_units(values) for feature, values in shown},
        is_category=first.role == "category",
        source=first.source,
        formats={feature.name: feature.format for feature, _ in shown},
    )
