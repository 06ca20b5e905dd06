"""Converting a model's outputs to the columns of a table, with the user's own class values."""

import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from graphops.io.labels import Target
from graphops.io.vectors import as_lists
from graphops.predict.decisions import DecisionRule
from graphops.predict.predictors import Arrays


def class_metadata(target: Target) -> dict[str, str] | None:
    """Return the schema metadata that names the class of each entry of `probabilities`, if there are names."""
    names = target.class_values().to_pylist() if target.classes else list(target.names)
    return {"classes": json.dumps(names, default=str)} if names else None


def chosen_classes(output: np.ndarray, stack: Arrays) -> np.ndarray:
    """Return each row's likeliest class, unless a rare class has reached its own threshold."""
    reached = output / stack["thresholds"] if "thresholds" in stack else np.zeros_like(output)
    return np.where((reached >= 1).any(axis=1), reached.argmax(axis=1), output.argmax(axis=1))


def prediction_columns(
    target: Target, output: np.ndarray, stack: Arrays, rule: DecisionRule | None = None
) -> dict[str, pa.Array]:
    """Return the column `prediction`, and for classes or multiple labels also `probabilities`.

    With the `rule` of a two-class target, `probability` is that of the positive class, or null if that is NaN.
    """
    if rule:
        return {
            "prediction": target.class_values().take(rule.classes(output)),
            "probability": pa.array(output[:, rule.positive], from_pandas=True),
            "probabilities": as_lists(output),
        }
    if target.kind == "real":
        return {"prediction": as_lists(output) if target.columns > 1 else pa.array(output[:, 0])}
    if target.kind == "classes":
        prediction = target.class_values().take(chosen_classes(output, stack))
    elif target.classes:
        offsets = np.concatenate([[0], np.cumsum((output > 0.5).sum(axis=1))])
        prediction = pa.ListArray.from_arrays(offsets, target.class_values().take(np.nonzero(output > 0.5)[1]))
    else:
        prediction = as_lists((output > 0.5).astype(np.int8))
    return {"prediction": prediction, "probabilities": as_lists(output)}


def in_row_order(parts: Sequence[pa.Table], positions: Sequence[np.ndarray]) -> dict[str, pa.ChunkedArray]:
    """Join tables that different models made for different rows, given the `positions` of each table's rows."""
    joined = pa.concat_tables(parts).take(np.argsort(np.concatenate(positions)))
    return dict(zip(joined.column_names, joined.columns, strict=True))
