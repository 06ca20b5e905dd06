"""Explaining predictions by ablation: how far one moves when a group of features is set to its training mean.

Ablating every group for every row would take one pass of the model for each group. So that is done only for a sample,
which gives each group's `Importance`, with curves of its effect against the values of its features. For any other row,
those curves pick the few groups that are worth ablating, and the feature by which each reason is named.

Nothing here depends on the kind of task. A task provides an `Explainer`: its model, its rows and its `FeatureGroup`s.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NotRequired, TypedDict

import numpy as np
import pyarrow as pa

from graphops.graph import TargetKind
from graphops.matrix.arrays import Array, cast, device_of, empty, index_for, namespace, on_host, to_device_of

MOST_REASONS = 20  # Only this many of the most important groups can be reasons. The limit is a judgement.
QUESTION_REASONS = 3  # the default of `predict.reasons` for a question
REASONS_TYPE = pa.list_(
    pa.struct({"name": pa.string(), "effect": pa.float32(), "value": pa.float32(), "typical": pa.float32()})
)
_SPARE_CANDIDATES = 1  # Each row ablates this many groups more than it has reasons. See docs/acting.md.
# The values of the next four constants are judgements.
_SAMPLE_ROWS = (100, 600)  # the least and the most rows on which every group is ablated
_SAMPLE_PASSES = 20_000  # within those limits, the sample has about this many rows × groups
_CURVE_POINTS = 8  # the most bins in the curve of a feature's effect
_FEATURES_OF_A_GROUP = 4  # the most features by which a group's reasons are named, unless they are categories

Format = Literal["number", "share", "flag"]  # A flag is 1 for yes and 0 for no.


class FeatureSource(TypedDict):
    """Where the rows behind a group of features are: the links that lead to them, their table, and any column."""

    path: list[str]
    table: str
    column: str | None


class RowReason(TypedDict):
    """One entry of the column `reasons`."""

    name: str
    effect: float
    value: float | None
    typical: float | None


class EffectCurve(TypedDict):
    """How the effect of a group varies with one of its features, in the sample."""

    name: str
    format: Format
    typical: float | None
    values: list[float]  # some values of the feature, in rising order
    effects: list[float]  # the mean effect near each of those values
    sizes: list[float]  # the mean absolute effect near each of those values
    if_missing: NotRequired[list[float]]  # the mean effect and the mean absolute effect where the value is missing


class Importance(TypedDict):
    """A group of features and its mean absolute effect. Results of earlier releases have only these two keys."""

    name: str
    effect: float
    group: NotRequired[str]  # the group's key, which does not depend on the wording of its name
    source: NotRequired[FeatureSource]
    is_category: NotRequired[bool]
    features: NotRequired[list[EffectCurve]]  # the features' curves, with the closest fit to the effect first


@dataclass(frozen=True)
class FeatureGroup:
    """Some columns of a model's input that are ablated together, and what they mean for the rows being explained.

    Attributes:
        name: What the group is called where no single value stands for it, as for a vector.
        columns: Its positions in the model's input.
        values: Each row's value of the group's readable features, in the user's own units, by their readable names.
        is_category: Whether those values are 1 for the categories that a row has, and 0 for the others.
        source: Where the rows behind the group are.
        formats: How the features that are no plain numbers are shown, by their names.
        classes: The output column of each feature that is about one class, by the feature's name.
    """

    name: str
    columns: np.ndarray
    values: Mapping[str, np.ndarray] = field(default_factory=dict)
    is_category: bool = False
    source: FeatureSource | None = None
    formats: Mapping[str, Format] = field(default_factory=dict)
    classes: Mapping[str, int] = field(default_factory=dict)


def sample_size(groups: int) -> int:
    """Return the number of rows on which to measure the importance of so many groups."""
    return int(np.clip(_SAMPLE_PASSES // max(groups, 1), *_SAMPLE_ROWS))


@dataclass(frozen=True)
class Explainer:
    """Explains a model's predictions for some rows.

    Attributes:
        model: Maps rows of `x` to outputs, with one column for each class or target.
        x: The model's input, on any device.
        typical: The training mean of each column of `x`.
        groups: The groups of features, by their keys.
        output_column: The output on which effects are measured. None stands for each row's largest one.
    """

    model: Callable[[Array], Array]
    x: Array
    typical: np.ndarray
    groups: Mapping[str, FeatureGroup]
    output_column: int | None

    def effects(self) -> np.ndarray:
        """Return the effect of every group on every row, with shape (rows, groups)."""
        x = self.x
        effect_of = self._effect_function(self.model(x))
        ablated = cast(x, "float32", copy=True)
        row_effects = empty((len(x), len(self.groups)), "float32", device_of(x))
        for number, group in enumerate(self.groups.values()):
            index = index_for(x, group.columns)
            ablated[:, index] = to_device_of(self.typical[group.columns], x)
            row_effects[:, number] = effect_of(ablated)
            ablated[:, index] = x[:, index]
        return on_host(row_effects)

    def importance(self) -> list[Importance]:
        """Ablate every group, and return the groups in order of their mean absolute effect.

        The result is JSON. It is saved with the model, so that a row's reasons do not depend on what else is asked.
        """
        row_effects = self.effects().astype(np.float64)
        sizes = np.abs(row_effects).mean(axis=0)
        keys = list(self.groups)
        ranked = []
        for place, number in enumerate(np.argsort(-sizes, kind="stable")):
            group = self.groups[keys[number]]
            curves = _curves(group, row_effects[:, number])
            # Where each row's effect is on a class of its own, no one feature of several speaks for all rows.
            has_lead = len(curves) == 1 or (curves and self.output_column is not None)
            name = curves[0]["name"] if has_lead and not group.is_category else group.name
            entry = Importance(name=name, effect=float(sizes[number]), group=keys[number])
            if group.source:
                entry["source"] = group.source
            if place < MOST_REASONS:
                entry["is_category"] = group.is_category
                entry["features"] = curves
            ranked.append(entry)
        return ranked

    def reasons(self, importance: Sequence[Importance], count: int, output: Array | None = None) -> pa.Array:
        """Return a list of up to `count` reasons for each row, the strongest first, with the type `REASONS_TYPE`.

        Giving the model's `output` for these rows saves one pass.
        """
        rows = len(self.x)
        ranked = [entry for entry in importance[:MOST_REASONS] if entry["group"] in self.groups]
        if not (ranked and rows):
            return no_reasons(rows)
        readers = [_CurveReader(entry, self.groups[entry["group"]]) for entry in ranked]
        expected_sizes = np.column_stack([reader.expected_sizes(rows) for reader in readers])
        candidates = np.argsort(-expected_sizes, axis=1, kind="stable")[:, : count + _SPARE_CANDIDATES]
        output = self.model(self.x) if output is None else output
        predicted = on_host(output.argmax(axis=1))
        measured = self._effects_of([reader.group for reader in readers], candidates, output)
        order = np.argsort(-np.abs(measured), axis=1, kind="stable")[:, :count]
        chosen = np.take_along_axis(candidates, order, axis=1).ravel()
        chosen_effects = np.take_along_axis(measured, order, axis=1).ravel()

        names: list[str] = []
        typicals: list[float | None] = []
        codes = np.empty(len(chosen), np.int64)
        values = np.empty(len(chosen), np.float32)
        for number, reader in enumerate(readers):
            cells = np.flatnonzero(chosen == number)
            own_rows = cells // order.shape[1]
            features, values[cells] = reader.best_features(own_rows, chosen_effects[cells], predicted[own_rows])
            codes[cells] = len(names) + features
            names += [*(curve["name"] for curve in reader.curves), reader.group.name]
            typicals += [*(curve["typical"] for curve in reader.curves), None]
        fields = [
            pa.array(names, pa.string()).take(codes),
            pa.array(chosen_effects, pa.float32()),
            pa.array(values, from_pandas=True),
            pa.array(typicals, pa.float32()).take(codes),
        ]
        entries = pa.StructArray.from_arrays(fields, fields=list(REASONS_TYPE.value_type))
        return pa.ListArray.from_arrays(np.arange(rows + 1) * order.shape[1], entries)

    def _effects_of(self, groups: Sequence[FeatureGroup], candidates: np.ndarray, output: Array) -> np.ndarray:
        """Return the effect on each row of its own candidates. Each pass of the model takes one from every row."""
        x = self.x
        group_of_column = np.full(x.shape[1], -1)
        for number, group in enumerate(groups):
            group_of_column[group.columns] = number
        owners = to_device_of(group_of_column, x)
        on_device = to_device_of(np.ascontiguousarray(candidates), x)
        typical = to_device_of(self.typical.astype(np.float32), x)
        effect_of = self._effect_function(output)
        measured = empty(candidates.shape, "float32", device_of(x))
        for place in range(candidates.shape[1]):
            # The mask is built transposed, so that a column-major `x` gives a column-major result.
            is_ablated = (owners[:, None] == on_device[:, place]).T
            measured[:, place] = effect_of(namespace(x).where(is_ablated, typical, x))
        return on_host(measured)

    def _effect_function(self, output: Array) -> Callable[[Array], Array]:
        """Return a function that maps an ablated copy of `x` to each row's `output` less its ablated output."""
        column = output.argmax(axis=1) if self.output_column is None else self.output_column
        cells = to_device_of(np.arange(len(self.x)), self.x), column
        return lambda ablated: output[cells] - self.model(ablated)[cells]


def no_reasons(rows: int) -> pa.Array:
    """Return an empty list of reasons for each of so many rows."""
    return pa.ListArray.from_arrays(np.zeros(rows + 1, np.int32), pa.array([], REASONS_TYPE.value_type))


def explained_column(kind: TargetKind, positive: int | None) -> int | None:
    """Return the `output_column` of an `Explainer`: the first real target, or the `positive` one of two classes."""
    return 0 if kind == "real" else positive


class _CurveReader:
    """Reads the curves of one group at the values of the rows being explained."""

    def __init__(self, entry: Importance, group: FeatureGroup) -> None:
        self.group = group
        self.curves = [curve for curve in entry["features"] if curve["name"] in group.values]
        self._usual_size = entry["effect"]
        stored = {curve["name"]: group.values[curve["name"]] for curve in self.curves}
        self._values = {name: np.where(np.isfinite(values), values, np.nan) for name, values in stored.items()}

    def expected_sizes(self, rows: int) -> np.ndarray:
        """Return the absolute effect to expect of the group on each row."""
        sizes = np.full(rows, np.nan)
        for curve in self.curves:
            sizes = np.fmax(sizes, self._read(curve, self._values[curve["name"]], absolute=True))
        return np.where(np.isnan(sizes), self._usual_size, sizes)

    def best_features(
        self, rows: np.ndarray, effects: np.ndarray, predicted: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return, for each row, the index and the value of the feature that accounts best for its measured effect.

        An effect in favour of the `predicted` class is never named by a feature that is about another class.
        If no feature can stand for the group, the index is `len(self.curves)` and the value is NaN.
        """
        numbers = np.full(len(rows), len(self.curves))
        values = np.full(len(rows), np.nan, np.float32)
        best = np.full(len(rows), -np.inf)
        for number, curve in enumerate(self.curves):
            own = self._values[curve["name"]][rows]
            agreement = np.sign(effects) * self._read(curve, own, absolute=False)
            if not self.group.is_category:  # A typical value explains nothing, so it is named only as a last resort.
                agreement -= np.abs(curve["effects"]).max() * 2 * (own == curve["typical"])
            is_better = agreement > best
            if curve["name"] in self.group.classes:
                is_better &= (effects <= 0) | (predicted == self.group.classes[curve["name"]])
            numbers[is_better] = number
            values[is_better] = own[is_better]
            best[is_better] = agreement[is_better]
        return numbers, values

    def _read(self, curve: EffectCurve, values: np.ndarray, *, absolute: bool) -> np.ndarray:
        """Return the curve's height at each value. A category that a row does not have gives NaN."""
        heights = curve["sizes"] if absolute else curve["effects"]
        if self.group.is_category:
            return np.where(values == 1, heights[0], np.nan)
        return np.where(
            np.isnan(values),
            # `if_missing` holds the effect and then its absolute size, so the flag serves as the index.
            curve.get("if_missing", [0, 0])[absolute],
            np.interp(values, curve["values"], heights),
        )


def _curves(group: FeatureGroup, effects: np.ndarray) -> list[EffectCurve]:
    """Return a curve for each category of a group, or else for the few features that follow its effect most closely."""
    if group.is_category:
        return [_category_curve(name, values, effects) for name, values in group.values.items()]
    fitted = [
        _curve(name, group.formats.get(name, "number"), values, effects)
        for name, values in group.values.items()
        if np.isfinite(values).any()
    ]
    fitted.sort(key=lambda pair: -pair[1])
    if group.classes:  # Any class may be the predicted one, so each needs its curve.
        return [curve for curve, _ in fitted]
    return [curve for curve, explained in fitted[:_FEATURES_OF_A_GROUP] if explained >= fitted[0][1] / 3]


def _category_curve(name: str, values: np.ndarray, effects: np.ndarray) -> EffectCurve:
    own = effects[values == 1] if (values == 1).any() else np.zeros(1)
    share, effect, size = _rounded([(values == 1).mean(), own.mean(), np.abs(own).mean()])
    return EffectCurve(name=name, format="flag", typical=share, values=[1.0], effects=[effect], sizes=[size])


def _curve(name: str, form: Format, values: np.ndarray, effects: np.ndarray) -> tuple[EffectCurve, float]:
    """Return the mean effect in bins of a feature's values, and the variance of the effects that the bins explain."""
    is_known = np.isfinite(values)
    known = values[is_known].astype(np.float64)
    quantiles = np.quantile(known, np.arange(1, _CURVE_POINTS) / _CURVE_POINTS, method="lower")
    distinct = np.unique(known)
    # A bin ends with its edge, so a common largest value needs an edge before it to get a bin of its own.
    edges = distinct if len(distinct) <= _CURVE_POINTS else np.unique(np.minimum(quantiles, distinct[-2]))
    bins = np.where(is_known, edges.searchsorted(values), -1)
    members = [bins == number for number in np.unique(bins[is_known])]
    median = np.median(known)
    curve = EffectCurve(
        name=name,
        format=form,
        typical=_rounded([median if distinct[0] < median < distinct[-1] else known.mean()])[0],
        values=_rounded([np.median(values[rows]) for rows in members]),
        effects=_rounded([effects[rows].mean() for rows in members]),
        sizes=_rounded([np.abs(effects[rows]).mean() for rows in members]),
    )
    if not is_known.all():
        curve["if_missing"] = _rounded([effects[~is_known].mean(), np.abs(effects[~is_known]).mean()])
        members.append(~is_known)
    return curve, sum(rows.sum() * (effects[rows].mean() - effects.mean()) ** 2 for rows in members)


def _rounded(numbers: Sequence[float]) -> list[float]:
    """Round to the seven digits of a float32."""
    return [float(f"{number:.7g}") for number in numbers]
