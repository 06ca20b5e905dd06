"""Migrating a timed question's saved model from format 2 to the current format.

Format 2 read its features as the node table of a graph without edges. They were scaled once as the embedding and again
as the node's own features, each time followed by a degree. Its predictors are kept as they are, and the scaler's matrix
`mixing` rebuilds the rows that they expect.

A timed question is an entity at a cutoff time, and `kept` is the saved model as it was loaded.
"""

from dataclasses import dataclass, field, replace

import numpy as np

from graphops.errors import InputError
from graphops.io.features import Features
from graphops.model.questions import QuestionModel
from graphops.predict.folds import Folds
from graphops.predict.layout import FeatureLayout
from graphops.predict.pipeline import saved_prefix
from graphops.predict.predictors import Arrays
from graphops.predict.saving import saved_target
from graphops.predict.scaler import SCALER, Columns, as_array
from graphops.predict.stack import prefixed
from graphops.runtime.manifest import Manifest
from graphops.runtime.recipe import FittedModel
from graphops.tables.dataset import PAST_LABELS
from graphops.tables.scan import DETAIL

# The suffixes of the features that existed in format 2.
_DETAILS = {"", "date", "1", "4", "16", "7 days", "30 days", "365 days", "last", "mean", "sum", "min", "max"}
_DETAILS |= {"mean of last 4", "mean of last 16"}


@dataclass(frozen=True)
class Format2Model(FittedModel):
    """A model of format 2, with a manifest in the current format, and the stored one beside it."""

    stored: Manifest = field(repr=False, compare=False)

    def arrays_of(self, model: int, columns: Columns) -> Arrays:
        """Return one model's arrays in the current format, given the feature `columns` that the tables now have."""
        final = self.arrays(saved_prefix(self.predictor["folds"]["count"]))
        shared = {name: final[name] for name in ("typical", "shares")}  # Only the final model stored these.
        return self.arrays(saved_prefix(model)) | shared | _scaler_arrays(self, columns)


def migrated(kept: FittedModel) -> FittedModel:
    """Return a saved model of timed questions with its manifest in the current format.

    A predictor of format 2 is kept only if it read a default candidate. Otherwise only the tables' settings are.
    """
    manifest = kept.manifest
    if manifest["format"] >= 3:
        return kept
    predictor = manifest["predictor"]
    tables = manifest["tables"]
    if not predictor or manifest["name"] not in ("table-0", "noise-0"):
        return replace(kept, manifest={**manifest, "predictor": None})
    folds = Folds(**predictor["folds"])
    past = tables["features"].get(PAST_LABELS, {"columns": []})
    model = QuestionModel(
        tables=tables,
        blocks={"paths": {"hops": tables["hops"], "returns": True}},
        target=saved_target(kept),
        folds=folds,
        learnt_until=folds.starts[-1] if folds.starts else float(np.finfo(float).max),
        task_kind="predictions",
        past_labels=[column["name"] for column in past["columns"]],
        reasons=predictor["named"],
    )
    return Format2Model(kept.checksum, kept.folder, {**manifest, **model.describe()}, manifest)


def _scaler_arrays(kept: Format2Model, columns: Columns) -> dict[str, np.ndarray]:
    """Return the arrays of a `Scaler` that reproduces the old features from `columns`, which now include more."""
    old = kept.stored
    assert old["features"] and old["predictor"]
    features = Features.from_json(old["features"])
    layout = FeatureLayout.from_json(old["predictor"]["layout"])
    old_columns = []
    for group in features.columns:
        group_columns = [(name, width) for name, width in columns if _was_read(name, group.name)]
        if sum(max(width, 1) for _, width in group_columns) != group.width:
            raise InputError(f"the saved model reads {group.name!r} otherwise than these tables give it. Fit it again")
        old_columns += group_columns
    full, brief = (kept.arrays(f"own/{form}/") for form in ("full", "brief"))

    def with_degree(scaling: dict[str, np.ndarray]) -> np.ndarray:
        return np.pad(scaling.get("axes", np.eye(features.width, dtype=np.float32)), ((0, 0), (0, 1)))

    noise = np.zeros((features.width, len(layout.embedding)), np.float32)
    blocks = [with_degree(full) if old["name"] == "table-0" else noise, with_degree(full)]
    arrays = {
        "columns": as_array(old_columns),
        "flagged": as_array([group.name for group in features.columns if group.flagged]),
        "groups": as_array([name for name, _ in layout.columns()]),
        "fill": np.concatenate([group.fill or np.zeros(group.width) for group in features.columns]).astype(np.float32),
        "scaled": np.arange(sum(group.width for group in features.columns)),
        "plain": np.arange(0),
        "factors": np.empty(0, np.float32),
        "mixing": np.hstack(blocks if layout.is_tabular else [*blocks, with_degree(brief)]),
    }
    return prefixed(
        SCALER, arrays | prefixed("scaling/", {name: each for name, each in full.items() if name != "axes"})
    )


def _was_read(name: str, group: str) -> bool:
    """Return whether the feature `name` belongs to `group` and existed in format 2."""
    own_group, *details = name.split(DETAIL)
    return own_group == group and all(detail in _DETAILS or detail.startswith("=") for detail in details)
