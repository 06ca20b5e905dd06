"""Explaining a node predictor: its groups of features, with readable names and values in the user's own units.

The predictor reads scaled columns and means over each node's neighbours. A reason should show values that the user
recognises, so this module undoes the scaling and the averaging where it can. `reasons.py` measures the effects.
`layout.py` defines the order of the columns, which the slices here follow.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from graphops.edge_types import TypeGroups
from graphops.embedding.inputs.scaling import QUANTILE, SPARSE, Scaling, apply_scaling
from graphops.io.features import FeatureColumn, Features, Numeric
from graphops.io.labels import Target
from graphops.matrix.arrays import Array, on_host, take_columns
from graphops.partition.relations import directions_of
from graphops.predict.decisions import DecisionRule, Payoff
from graphops.predict.heads.blending import MAIN
from graphops.predict.layout import DEGREES, NEIGHBOURS_LABELS, FeatureLayout
from graphops.predict.messages import BELIEF
from graphops.predict.node_predictor import Models
from graphops.predict.pipeline import saved_prefix
from graphops.predict.predictors import Arrays, Role
from graphops.predict.readable import ReadableFeature, is_flag, readable_group
from graphops.predict.reasons import (
    Explainer,
    FeatureGroup,
    FeatureSource,
    Format,
    Importance,
    explained_column,
    no_reasons,
)
from graphops.predict.saving import saved_layout, saved_target
from graphops.predict.stack import Stack
from graphops.predict.table import in_row_order
from graphops.runtime.bundle import Bundle
from graphops.runtime.recipe import FittedModel

NODES = "nodes"  # the `table` in the source of a group
NEIGHBOURS = "neighbours"  # the one step in the `path` of a group that describes a node's neighbours
LABEL_CODE = f"{BELIEF}code/"  # the prefix of the encoding of labels among a model's arrays
_OF_NEIGHBOURS = FeatureSource(path=[NEIGHBOURS], table=NODES, column=None)
_NAMES = {  # the readable names of the groups whose keys do not explain themselves
    "structure": "position in the graph",
    "neighbours' columns and structure": "position in the graph, and the columns of nodes near it",
}
_GRID = np.linspace(0, 1, 45)  # where a scaling is evaluated in order to invert it. It has one point for each knot.
_GRID_DEVIATIONS = 5  # Standardised values are clipped at this many standard deviations.


@dataclass(frozen=True)
class NodeExplainer:
    """Reads the meaning of a node predictor's input back from its rows.

    Attributes:
        layout: The order of the input's columns.
        encoding: How the node table is encoded.
        readable: The features in each column of the node table that a reason can show, in their encoded order.
        is_directed: Whether each relation of the layout is followed by its reverse.
        edge_types: The name of each group of edge types.
        target: The labels.
        positive: The code of the positive class, if there are two classes.
        scaling: The fitted scaling of the columns that are averaged over the neighbours.
        typical: The training mean of each column of the input.
        stacks: The model of each fold, and the final one.
        label_codes: For each of those, the `mean` and the `matrix` that encode labels before they are averaged.
    """

    layout: FeatureLayout
    encoding: Features
    readable: Mapping[str, Sequence[ReadableFeature]]
    is_directed: bool
    edge_types: Sequence[str]
    target: Target
    positive: int | None
    scaling: Scaling
    typical: np.ndarray
    stacks: Sequence[Stack]
    label_codes: Sequence[Arrays]

    def for_rows(self, model: int, x: Array, encoded: Numeric | None) -> Explainer:
        """Return the explainer of one model for the nodes whose input is `x`, and whose table rows are `encoded`."""
        groups = {key: FeatureGroup(_NAMES.get(key, key), columns) for key, columns in self.layout.groups().items()}
        roles = self.layout.roles()
        around = on_host(take_columns(x, np.flatnonzero(roles & Role.AROUND)))
        is_of_labels = roles[roles & Role.AROUND > 0] & Role.LABELS > 0
        described = list(self._own_columns(encoded)) if encoded is not None else []
        if self.layout.relations:
            described += self._neighbourhood(around[:, ~is_of_labels])
            described += self._labels(around[:, is_of_labels], self.label_codes[model])
        for key, group in described:
            if key in groups:
                groups[key] = replace(group, columns=groups[key].columns)
        return Explainer(self.stacks[model], x, self.typical, groups, explained_column(self.target.kind, self.positive))

    def reasons(
        self,
        inputs: Iterable[tuple[int, np.ndarray, Array]],
        encoded: Numeric | None,
        importance: Sequence[Importance],
        count: int,
    ) -> pa.ChunkedArray:
        """Return the column `reasons`.

        Each of `inputs` is a model's number, the positions of its rows, and their input. A model of an earlier release
        saved no `importance`, which is then measured on these rows.
        """
        parts = [pa.table({"reasons": no_reasons(0)})]
        positions = [np.arange(0)]
        for model, rows, x in inputs:
            explainer = self.for_rows(model, x, None if encoded is None else encoded[rows])
            parts.append(pa.table({"reasons": explainer.reasons(importance or explainer.importance(), count)}))
            positions.append(rows)
        return in_row_order(parts, positions)["reasons"]

    def _readable_columns(self) -> Iterator[tuple[FeatureColumn, np.ndarray]]:
        """Yield each column of the node table that has readable features, with its places in the encoded rows."""
        owners = self.encoding.owners() if self.encoding.columns else np.arange(0)
        unmixed_names = set(self.layout.own)  # The columns of a wide table are mixed into principal components.
        for number, column in enumerate(self.encoding.columns):
            if column.name in self.readable and column.name in unmixed_names:
                yield column, np.flatnonzero(owners == number)

    def _own_columns(self, encoded: Numeric) -> Iterator[tuple[str, FeatureGroup]]:
        for column, positions in self._readable_columns():
            cells = encoded[:, positions]
            cells = cells if isinstance(cells, np.ndarray) else cells.toarray()
            if column.flagged:  # The last cell marks the rows in which missing values were filled in.
                is_filled = (cells[:, -1:] == 1) & (cells[:, :-1] == np.array(column.fill or 0, np.float32))
                cells = np.where(is_filled, np.nan, cells[:, :-1])
            members = list(zip(self.readable[column.name], cells.T, strict=False))
            yield column.name, readable_group(members, positions)

    def _by_edge_type(self, columns: np.ndarray) -> Iterator[tuple[str, list[np.ndarray]]]:
        """Yield the words for all neighbours, and then for those of each edge type, with each direction's columns."""
        blocks = np.hsplit(columns, self.layout.relations)
        directions = len(directions_of(self.is_directed))
        names = ["neighbours", *(f"neighbours over {name} edges" for name in self.edge_types)]
        for name, first in zip(names, range(0, len(blocks), directions), strict=False):
            yield name, blocks[first : first + directions]

    def _neighbourhood(self, columns: np.ndarray) -> Iterator[tuple[str, FeatureGroup]]:
        """Yield the degrees and the neighbours' columns, from the `around_columns` of each relation."""
        width = len(self.layout.brief)
        # In a relation's block, the one-hop means come first, and log(1 + degree) follows three sets of `width`
        # columns.
        by_type = [
            (name, [(np.expm1(block[:, 3 * width]).round(), block[:, :width]) for block in blocks])
            for name, blocks in self._by_edge_type(columns)
        ]
        counts = {f"number of {name}": np.sum([count for count, _ in each], axis=0) for name, each in by_type}
        yield DEGREES, FeatureGroup(DEGREES, np.arange(0), counts, source=_OF_NEIGHBOURS)
        relations = by_type[0][1]
        degrees = counts["number of neighbours"]
        if not self.scaling or "axes" in self.scaling:  # Principal components are no column of the user's.
            return
        means = sum(count[:, None] * near for count, near in relations) / np.where(degrees, degrees, np.nan)[:, None]
        raw, scaled = _scaling_grid(self.scaling)
        keys = [key for key, role in self.layout.columns() if role & Role.AROUND]
        for column, positions in self._readable_columns():
            key = keys[positions[0]]
            features = self.readable[column.name]
            if column.kind == "vector":  # A table row's neighbours are from other tables, and lack this column.
                yield key, FeatureGroup(f"{features[0].topic}, among related rows", positions)
                continue
            members = [
                (_among_neighbours(feature, column), np.interp(means[:, at], scaled[:, at], raw[:, at]))
                for feature, at in zip(features, positions, strict=False)
            ]
            yield key, readable_group(members, positions)

    def _labels(self, columns: np.ndarray, code: Arrays) -> Iterator[tuple[str, FeatureGroup]]:
        """Yield the mean of the neighbours' labels that a model may see, from the `label_columns` of each relation."""
        target = self.target
        width = self.layout.label_width
        if target.columns > max(width, 2):  # Many classes are mixed by a random projection.
            return
        classes = target.class_values().to_pylist() if target.classes else target.names or range(target.columns)
        values = {}
        class_of = {}
        for neighbours, blocks in self._by_edge_type(columns):
            counts = [np.expm1(block[:, -1:]) for block in blocks]
            # `label_columns` divides each sum by the number of known labels plus one half.
            sums = sum(block[:, :width] * (count + 0.5) for block, count in zip(blocks, counts, strict=True))
            labelled_neighbours = np.sum(counts, axis=0)
            encoded = sums / np.where(labelled_neighbours > 0.01, labelled_neighbours, np.nan)
            means = encoded / np.diag(code["matrix"][-width:]) + code["mean"][-width:]
            if target.kind == "real":
                values[f"mean label of {neighbours}"] = means[:, 0]
                continue
            shares = (np.column_stack([1 - means, means]) if target.columns > width else means).round(2).clip(0, 1)
            for number, name in enumerate(classes):
                if self.positive in (None, number):
                    feature = f"share of labelled {neighbours} with the label {name}"
                    values[feature] = shares[:, number]
                    if self.positive is None:
                        class_of[feature] = number
        formats: dict[str, Format] = dict.fromkeys(values, "number" if target.kind == "real" else "share")
        yield (
            NEIGHBOURS_LABELS,
            FeatureGroup(
                NEIGHBOURS_LABELS, np.arange(0), values, source=_OF_NEIGHBOURS, formats=formats, classes=class_of
            ),
        )


def readable_node_columns(encoding: Features) -> dict[str, list[ReadableFeature]]:
    """Return the readable features of each number and category of a node table, by the column's name."""
    readable = {}
    for column in encoding.columns:
        name = column.name
        plain = ReadableFeature(name, name, source=FeatureSource(path=[], table=NODES, column=name))
        if column.kind == "number":
            readable[name] = [replace(plain, format="flag" if is_flag(column) else "number")]
        elif column.categories:
            readable[name] = [replace(plain, name=f"{name} is {each}", role="category") for each in column.categories]
    return readable


def _among_neighbours(feature: ReadableFeature, column: FeatureColumn) -> ReadableFeature:
    """Return the readable form of the mean of a node feature over the neighbours."""
    source = FeatureSource(path=[NEIGHBOURS], table=NODES, column=column.name)
    typical = ReadableFeature(f"typical {feature.name} of neighbours", f"{column.name} of neighbours", source=source)
    if not (column.categories or is_flag(column)):
        return typical
    condition = feature.name if column.categories else f"{feature.name} is true"
    return replace(typical, name=f"share of neighbours where {condition}", format="share")


def node_rule(models: Models, payoff: Payoff | None) -> DecisionRule | None:
    """Return the decision rule of a graph's final model, if its target has two classes."""
    final = Bundle(models.stacks[-1])
    return DecisionRule.of(models.target, final.arrays(MAIN), final.array("shares"), payoff)


def saved_explainer(kept: FittedModel, stacks: Sequence[Stack], rule: DecisionRule | None) -> NodeExplainer:
    """Return the explainer of the saved model `kept`, whose folds' and final models are `stacks`."""
    stored = kept.manifest["features"]
    encoding = Features.from_json(stored) if stored else Features()
    return NodeExplainer(
        layout=saved_layout(kept),
        encoding=encoding,
        readable=readable_node_columns(encoding),
        is_directed=bool(kept.manifest["graph"].get("directed")),
        edge_types=TypeGroups.saved_in(kept.manifest).names,
        target=saved_target(kept),
        positive=rule.positive if rule else None,
        scaling=kept.arrays("own/brief/"),
        typical=kept.arrays(saved_prefix(len(stacks) - 1))["typical"],
        stacks=stacks,
        label_codes=[kept.arrays(saved_prefix(model) + LABEL_CODE) for model in range(len(stacks))],
    )


def _scaling_grid(scaling: Scaling) -> tuple[np.ndarray, np.ndarray]:
    """Return rising values of each column, and the same values after scaling, between which it can be inverted.

    A column that is mostly zeros gets whole multiples of its usual other value. The line between 0 and 1 is then
    straight, which makes the share of a category exact.
    """
    spreads = scaling["spreads"]
    raw = scaling["centres"] + _GRID_DEVIATIONS * (2 * _GRID[:, None] - 1) * spreads
    raw[:, scaling["kinds"] == QUANTILE] = scaling["knots"].T
    is_sparse = scaling["kinds"] == SPARSE
    raw[:, is_sparse] = np.trunc(_GRID_DEVIATIONS * (2 * _GRID[:, None] - 1)) * spreads[is_sparse]
    return raw, apply_scaling(raw.astype(np.float32), scaling) - scaling["mean"]
