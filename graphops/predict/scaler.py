"""Converts a table of named features with missing values to the matrix that predictors take.

Each fold's model fits its own scaler on its own training rows, so no statistic leaks from later rows.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from graphops.embedding.inputs.scaling import apply_scaling, fit_scaling
from graphops.errors import InputError
from graphops.io.ids import plain
from graphops.io.vectors import list_lengths, read_vectors
from graphops.predict.predictors import Arrays, Role
from graphops.tables.scan import DETAIL

SCALER = "scaler/"  # The prefix of the scaler's arrays among those of a model.
_FITTED_ROWS = 4096  # The scaling is fitted on at most this many evenly spaced rows. This is a judgement.

Columns = Sequence[tuple[str, int]]  # Each column's name, with the length of its vectors, or 0 for a scalar.


def columns_in(rows: pa.Table, names: Sequence[str]) -> list[tuple[str, int]]:
    """Return the named columns with their vector lengths, leaving out vector columns that are always empty."""
    nested = {
        name: int(list_lengths(plain(rows[name])).max(initial=0))
        for name in names
        if pa.types.is_nested(rows[name].type)
    }
    return [(name, nested.get(name, 0)) for name in names if nested.get(name) != 0]


def as_matrix(rows: pa.Table, columns: Columns) -> np.ndarray:
    """Return the columns as a column-major float32 matrix, with NaN for missing values."""
    present = set(rows.column_names)
    matrix = np.empty((len(rows), sum(max(width, 1) for _, width in columns)), np.float32, order="F")
    offset = 0
    for name, width in columns:
        if name not in present:
            raise InputError(f"the saved model reads {name.partition(DETAIL)[0]!r}, which these tables do not give")
        values = read_vectors(plain(rows[name]), width, name, 0) if width else rows[name].to_numpy()[:, None]
        matrix[:, offset : offset + values.shape[1]] = values
        offset += values.shape[1]
    return matrix


def groups_of(columns: Columns) -> np.ndarray:
    """Return the name of the feature group that each column of the matrix belongs to."""
    names = np.array([name.partition(DETAIL)[0] for name, _ in columns], object)
    return np.repeat(names, [max(width, 1) for _, width in columns])


def as_array(value: object) -> np.ndarray:
    """Encode a value as JSON bytes, so that it can be stored among a model's arrays."""
    return np.frombuffer(json.dumps(value).encode(), np.uint8)


@dataclass(frozen=True)
class Scaler:
    """Imputes missing values with the column's mean, and scales the features.

    The output has three parts, in this order. The `scaled` columns are scalars, transformed as `fit_scaling` chooses.
    Then comes a missing-value flag for each feature group that has missing values. The `plain` columns are only centred
    and multiplied by a constant.

    Vectors are plain, to preserve their distances. The *amounts*, which are earlier values of the quantity to predict,
    such as last month's spending, appear in both forms. The plain form lets a linear model predict in proportion to
    them.
    """

    arrays: Arrays

    @staticmethod
    def fit(rows: pa.Table, names: Sequence[str], amounts: Sequence[str] = ()) -> "Scaler":
        """Fit a scaler on the columns `names`, of which `amounts` are earlier values of the quantity to predict.

        A column that is constant in these rows is left out, so that one which only later rows fill changes nothing.
        """
        all_columns = columns_in(rows, names)
        x = as_matrix(rows, all_columns)
        widths = [max(width, 1) for _, width in all_columns]
        varies = np.fmax.reduce(x) > np.fmin.reduce(x)
        has_missing = ~np.isfinite(x).all(axis=0) & np.isfinite(x).any(axis=0)
        source_columns = np.repeat(np.arange(len(all_columns)), widths)
        groups = groups_of(all_columns)
        # A constant column still says something if it is sometimes missing. It is kept if nothing else in its group
        # varies.
        only_missing_varies = has_missing & ~np.isin(groups, groups[varies])
        is_kept = np.bincount(source_columns, varies | only_missing_varies, len(all_columns)) > 0
        columns = [each for each, keep in zip(all_columns, is_kept, strict=True) if keep]
        is_kept_in_matrix = is_kept[source_columns]
        x = x[:, is_kept_in_matrix]
        varies = varies[is_kept_in_matrix]
        has_missing = has_missing[is_kept_in_matrix]
        groups = groups[is_kept_in_matrix]

        is_known = np.isfinite(x)
        fill = np.where(is_known, x, 0).sum(axis=0, dtype=np.float64) / is_known.sum(axis=0).clip(1)
        is_vector = np.repeat([width > 0 for _, width in columns], [max(width, 1) for _, width in columns]).astype(bool)
        is_amount = np.repeat([name in amounts for name, _ in columns], [max(width, 1) for _, width in columns]).astype(
            bool
        )
        scaled = np.flatnonzero(varies & ~is_vector)
        linear = np.flatnonzero(varies & (is_vector | is_amount))
        flagged = list(dict.fromkeys(groups[has_missing]))
        deviations = np.where(is_known[:, linear], x[:, linear], fill[linear]).std(axis=0)
        # All columns of a vector share one divisor, the root of their total variance, so that its shape is kept.
        for group in np.unique(groups[linear][is_vector[linear]]):
            deviations[groups[linear] == group] = np.linalg.norm(deviations[groups[linear] == group])
        arrays = {
            "columns": as_array(columns),
            "flagged": as_array(flagged),
            "groups": as_array([*groups[scaled], *flagged, *groups[linear]]),
            # The roles tell each predictor how to treat a column. `OWN` columns are scaled together, trees may split on
            # `NARROW` ones, and each `AROUND` column is standardised separately.
            "roles": np.array(
                [Role.OWN | Role.NARROW] * (len(scaled) + len(flagged))
                + [Role.EMBEDDING if each else Role.AROUND for each in is_vector[linear]],
                np.int64,
            ),
            "fill": fill.astype(np.float32),
            "scaled": scaled,
            "plain": linear,
            "factors": (1 / deviations).astype(np.float32),
        }
        sample, _ = Scaler(arrays)._impute(x[:: -(-len(x) // _FITTED_ROWS)])
        scaling = fit_scaling(sample, sparse_bags=False)
        scaling["mean"] = apply_scaling(sample, scaling).mean(axis=0, dtype=np.float64).astype(np.float32)
        return Scaler(arrays | {f"scaling/{name}": values for name, values in scaling.items()})

    @cached_property
    def columns(self) -> Columns:
        return json.loads(self.arrays["columns"].tobytes())

    @cached_property
    def groups(self) -> dict[str, np.ndarray]:
        """The positions of the output columns in each feature group, which is what a reason refers to."""
        names = np.array(json.loads(self.arrays["groups"].tobytes()), object)
        return {name: np.flatnonzero(names == name) for name in dict.fromkeys(names)}

    def __call__(self, rows: pa.Table) -> np.ndarray:
        """Return the scaled features as a column-major matrix, which is the order in which trees read them."""
        to_scale, linear = self._impute(as_matrix(rows, self.columns))
        scaling = {
            name.removeprefix("scaling/"): values for name, values in self.arrays.items() if name.startswith("scaling/")
        }
        x = np.empty((len(rows), to_scale.shape[1] + linear.shape[1]), np.float32, order="F")
        np.subtract(apply_scaling(to_scale, scaling), scaling["mean"], out=x[:, : to_scale.shape[1]])
        x[:, to_scale.shape[1] :] = linear
        # Only a model that was migrated from format 2 has a `mixing` matrix, which rebuilds the columns that it
        # expects.
        return (x @ self.arrays["mixing"]).astype(np.float32) if "mixing" in self.arrays else x

    def _impute(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Impute missing values. Return the columns that still need scaling, with the flags, and the plain ones."""
        arrays = self.arrays
        is_missing = ~np.isfinite(x)
        groups = groups_of(self.columns)
        flags = [is_missing[:, groups == group].any(axis=1) for group in json.loads(arrays["flagged"].tobytes())]
        x = np.where(is_missing, arrays["fill"], x)
        to_scale = np.vstack([x.T[arrays["scaled"]], *flags], dtype=np.float32).T
        return to_scale, (x[:, arrays["plain"]] - arrays["fill"][arrays["plain"]]) * arrays["factors"]
