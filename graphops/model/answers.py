"""The output tables of timed questions, in the user's own ids, times and classes.

A timed question is an entity at a cutoff time. A past question has a known label, and an open one does not. A `Piece`
is one shard of the questions with their features, read as Arrow tables. Rows with the role `PROBE` exist only for the
leakage checks, and are never written.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.graph import blocks, is_labelled
from graphops.io.ids import in_users_type, plain
from graphops.io.vectors import as_lists
from graphops.model.feature_names import DistinctNames, FeatureNamer
from graphops.outputs.highlights import MarkedTables
from graphops.predict.decisions import DecisionRule, Payoff
from graphops.predict.folds import NO_MODEL
from graphops.predict.question_predictor import FoldPredictors, QuestionPredictor
from graphops.predict.readable import ReadableFeature, readable_group
from graphops.predict.reasons import Explainer, FeatureGroup, Importance, explained_column, no_reasons
from graphops.predict.scaler import as_matrix
from graphops.predict.table import class_metadata, in_row_order, prediction_columns
from graphops.tables.features import features_in, group_name
from graphops.tables.joins import Piece
from graphops.tables.scan import ID, spelling_of
from graphops.tasks.base import IS_FALLBACK, IS_OUTPUT, LABEL, RAW_LABEL, SEASON_FACTOR, USER_CUTOFF, labels_of
from graphops.tasks.sample import NOT_SAMPLED, PROBE, ROLE

_BLOCK_ROWS = 1 << 15  # the most questions that are predicted at once; a judgement


def id_and_time_columns(rows: pa.Table, id_type: pa.DataType) -> dict[str, pa.Array]:
    """Return the columns `id` and `time`, which say what each question is about."""
    return {"id": in_users_type(plain(rows[spelling_of(ID)]), id_type), "time": plain(rows[USER_CUTOFF])}


@dataclass(frozen=True)
class Answers:
    """Makes each output table from a piece of the questions and their features.

    Attributes:
        predictors: The fitted models.
        id_type: The type of the entities' key in the user's table.
        namer: Gives the features their readable names.
        payoff: The job's `predict.payoff`.
        reasons: The number of reasons for each prediction.
        importance: The groups of features from which the reasons are chosen.
    """

    predictors: FoldPredictors
    id_type: pa.DataType
    namer: FeatureNamer
    payoff: Payoff | None = None
    reasons: int = 0
    importance: Sequence[Importance] = ()

    @cached_property
    def final(self) -> QuestionPredictor:
        return self.predictors[self.predictors.folds.count]

    @property
    def rule(self) -> DecisionRule | None:
        """The final model's decision rule, if the target has two classes."""
        return self.final.decision_rule(self.payoff)

    def predictions(self, piece: Piece) -> MarkedTables:
        """Yield the rows of `predictions/`, with a mask of those that are still open."""
        for rows in self._in_blocks(piece, pc.field(IS_OUTPUT)):
            models = self.predictors.answering(rows)
            columns = id_and_time_columns(rows, self.id_type) | self._predict_columns(rows, models, self.reasons)
            columns["fallback"] = pa.array((models == NO_MODEL) | rows[IS_FALLBACK].to_numpy())
            if self.reasons:  # The widest column goes last.
                columns["reasons"] = columns.pop("reasons")
            yield pa.table(columns, metadata=class_metadata(self.predictors.target)), ~is_labelled(labels_of(rows))

    def backtest(self, piece: Piece) -> Iterator[pa.Table]:
        """Yield the past questions. One that was not in the sample has no features, and so no prediction."""
        for rows in self._in_blocks(piece, ~pc.field(IS_OUTPUT) & (pc.field(ROLE) != PROBE)):
            models = np.where(rows[ROLE].to_numpy() == NOT_SAMPLED, NO_MODEL, self.predictors.answering(rows))
            columns = (
                id_and_time_columns(rows, self.id_type)
                | {"label": plain(rows[RAW_LABEL])}
                | self._predict_columns(rows, models, 0)
            )
            yield pa.table(columns, metadata=class_metadata(self.predictors.target))

    def features(self, piece: Piece) -> Iterator[pa.Table]:
        """Yield the past and the open questions, with a named column for each feature that the final model reads."""
        for rows in self._in_blocks(piece, pc.field(ROLE) != PROBE):
            readable = self._readable_features(rows)
            names = DistinctNames(feature.name for feature in readable.values())
            features: dict[str, np.ndarray] = {}
            for key, width in self.final.scaler.columns:
                if not (feature := readable[key]).is_repeat:
                    # A vector gets a numbered column for each coordinate. A scalar has the width 0, and keeps its name.
                    column_names = [
                        names.add(f"{feature.name} {number + 1:0{len(str(width))}}") for number in range(width)
                    ] or [feature.name]
                    features |= dict(
                        zip(column_names, feature.in_units(as_matrix(rows, [(key, width)])).T, strict=True)
                    )
            if SEASON_FACTOR in rows.column_names:
                features[names.add("season factor of the window")] = rows[SEASON_FACTOR].to_numpy()
            columns = {name: pa.array(features[name].astype(np.float32), from_pandas=True) for name in sorted(features)}
            yield pa.table(id_and_time_columns(rows, self.id_type) | {"label": self._labels(rows)} | columns)

    def vectors(self, piece: Piece) -> Iterator[pa.Table]:
        """Yield the scaled features of each answered question as one vector, just as the final model reads them."""
        for rows in self._in_blocks(piece, pc.field(IS_OUTPUT)):
            columns = id_and_time_columns(rows, self.id_type) | {"embedding": as_lists(self.final.scaler(rows))}
            yield pa.table(columns, metadata={"similarity": "cosine"})

    def explainer(self, predictor: QuestionPredictor, rows: pa.Table, x: np.ndarray) -> Explainer:
        """Return the explainer of one model for these questions, whose scaled features are `x`."""
        members: dict[str, dict[str, ReadableFeature]] = defaultdict(dict)
        for key, feature in self._readable_features(rows).items():
            members[feature.group][key] = feature
        groups = {key: _feature_group(features, predictor, rows) for key, features in members.items()}
        rule = self.rule
        column = explained_column(predictor.target.kind, rule.positive if rule else None)
        return Explainer(partial(predictor.predict_scaled, rows), x, predictor.arrays["typical"], groups, column)

    def _in_blocks(self, piece: Piece, is_wanted: pc.Expression) -> Iterator[pa.Table]:
        """Yield the wanted rows of a piece in blocks. Even no rows give one block, which has the columns."""
        for table in self.predictors.narrowed(piece)():
            rows = table.filter(is_wanted)
            yield from (rows[some] for some in list(blocks(0, len(rows), _BLOCK_ROWS)) or [slice(0, 0)])

    def _readable_features(self, rows: pa.Table) -> dict[str, ReadableFeature]:
        """Name the features that the final model reads. The columns that were dropped as leaks are not among them."""
        records = features_in(rows)
        return self.namer({key: records[key] for key, _ in self.final.scaler.columns})

    def _labels(self, rows: pa.Table) -> pa.Array:
        """Return each question's label in the user's own values, or null if it is open."""
        if RAW_LABEL in rows.column_names:
            return plain(rows[RAW_LABEL])
        target = self.predictors.target
        labels = labels_of(rows)
        if target.kind == "classes":
            return target.class_values().take(pa.array(labels, mask=(labels < 0) | (labels >= target.columns)))
        return pa.array(labels[:, 0], from_pandas=True) if target.columns == 1 else plain(rows[LABEL])

    def _predict_columns(self, rows: pa.Table, models: np.ndarray, reasons: int) -> dict[str, pa.Array]:
        """Return the columns of the predictions and their reasons. `models` holds each row's model number."""
        is_unanswered = models == NO_MODEL
        parts = [self._null_predictions(int(is_unanswered.sum()), reasons)]
        positions = [np.flatnonzero(is_unanswered)]
        for model in np.unique(models[~is_unanswered]).tolist():
            predictor = self.predictors[model]
            positions.append(np.flatnonzero(models == model))
            model_rows = rows if len(positions[-1]) == len(rows) else rows.take(positions[-1])
            x = predictor.scaler(model_rows)
            output = predictor.predict_scaled(model_rows, x)
            columns = self._columns(predictor, output)
            if reasons:
                columns["reasons"] = self.explainer(predictor, model_rows, x).reasons(self.importance, reasons, output)
            parts.append(pa.table(columns))
        return in_row_order(parts, positions)

    def _null_predictions(self, count: int, reasons: int) -> pa.Table:
        """Return rows for questions that no model can answer: a null prediction, and NaN for each probability."""
        columns = self._columns(self.final, np.full((count, self.predictors.target.columns), np.nan, np.float32))
        if not pa.types.is_fixed_size_list(kind := columns["prediction"].type):
            columns["prediction"] = pa.nulls(count, kind)
        return pa.table(columns | ({"reasons": no_reasons(count)} if reasons else {}))

    def _columns(self, predictor: QuestionPredictor, output: np.ndarray) -> dict[str, pa.Array]:
        target = predictor.target
        rule = predictor.decision_rule(self.payoff, self.final.arrays["shares"])
        columns = prediction_columns(target, output, predictor.stack.arrays, rule)
        if target.kind == "real" and target.columns == 1:
            low, high = predictor.intervals(output)
            columns |= {"low": pa.array(low, from_pandas=True), "high": pa.array(high, from_pandas=True)}
        return columns


def _feature_group(
    features: Mapping[str, ReadableFeature], predictor: QuestionPredictor, rows: pa.Table
) -> FeatureGroup:
    """Return the group of some features. An earlier fold's model may read only some of them, or none."""
    positions = [predictor.scaler.groups.get(key, np.arange(0)) for key in dict.fromkeys(map(group_name, features))]
    members = [
        (feature, None if pa.types.is_nested(rows[key].type) else rows[key].to_numpy())
        for key, feature in features.items()
    ]
    return readable_group(members, np.concatenate(positions))
