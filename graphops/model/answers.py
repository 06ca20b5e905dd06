"""The answers to timed questions, as tables in the user's own ids, times and classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.graph import blocks
from graphops.io.ids import in_users_type, plain
from graphops.io.vectors import as_lists
from graphops.predict.answerer import Answerers
from graphops.predict.folds import NO_MODEL
from graphops.predict.reasons import strongest
from graphops.predict.table import class_metadata, prediction_columns
from graphops.tables.joins import Piece
from graphops.tables.scan import ID, spelling_of
from graphops.tasks.base import ANSWER, IS_OUTPUT, IS_UNSEEN, STATED
from graphops.tasks.sample import NOT_SAMPLED, PROBE, ROLE

_BLOCK_ROWS = 1 << 15


def named(rows: pa.Table, id_type: pa.DataType) -> dict[str, pa.Array]:
    return {"id": in_users_type(plain(rows[spelling_of(ID)]), id_type), "time": plain(rows[STATED])}


def _in_blocks(piece: Piece, is_wanted: pc.Expression) -> Iterator[pa.Table]:
    for table in piece():
        rows = table.filter(is_wanted)
        yield from (rows[some] for some in list(blocks(0, len(rows), _BLOCK_ROWS)) or [slice(0, 0)])


@dataclass(frozen=True)
class Answers:
    answerers: Answerers
    id_type: pa.DataType
    reasons: int = 0  # for each row
    groups: Sequence[str] = ()  # that those may name

    def predictions(self, piece: Piece) -> Iterator[pa.Table]:
        for rows in _in_blocks(piece, pc.field(IS_OUTPUT)):
            models = self.answerers.answering(rows)
            columns = named(rows, self.id_type) | self._predicted(rows, models)
            columns["fallback"] = pa.array((models == NO_MODEL) | rows[IS_UNSEEN].to_numpy())
            if self.reasons:
                columns["reasons"] = strongest(self._effects(rows, models), list(self.groups), self.reasons)
            yield pa.table(columns, metadata=class_metadata(self.answerers.target))

    def backtest(self, piece: Piece) -> Iterator[pa.Table]:
        """The past questions. One that was not in the sample has no columns, and so no prediction."""
        for rows in _in_blocks(piece, ~pc.field(IS_OUTPUT) & (pc.field(ROLE) != PROBE)):
            models = np.where(rows[ROLE].to_numpy() == NOT_SAMPLED, NO_MODEL, self.answerers.answering(rows))
            columns = named(rows, self.id_type) | {"label": plain(rows[ANSWER])} | self._predicted(rows, models)
            yield pa.table(columns, metadata=class_metadata(self.answerers.target))

    def vectors(self, piece: Piece) -> Iterator[pa.Table]:
        """What the last model reads of each question."""
        scaler = self.answerers[self.answerers.folds.count].scaler
        for rows in _in_blocks(piece, pc.field(IS_OUTPUT)):
            columns = named(rows, self.id_type) | {"embedding": as_lists(scaler(rows))}
            yield pa.table(columns, metadata={"similarity": "cosine"})

    def _predicted(self, rows: pa.Table, models: np.ndarray) -> dict[str, pa.Array]:
        """A question that no model can answer has a null prediction, and NaN for each probability."""
        target, last = self.answerers.target, self.answerers.folds.count
        nothing = np.full((len(rows), target.columns), np.nan, np.float32)
        parts, places = [], []
        for model in np.unique(np.append(models, NO_MODEL)).tolist():
            answerer, own = self.answerers[last if model == NO_MODEL else model], np.flatnonzero(models == model)
            output = nothing[own] if model == NO_MODEL else answerer(rows.take(own))
            columns = prediction_columns(target, output, answerer.stack.arrays)
            if target.kind == "real" and target.columns == 1:
                low, high = answerer.intervals(output)
                columns |= {"low": pa.array(low, from_pandas=True), "high": pa.array(high, from_pandas=True)}
            if model == NO_MODEL and not pa.types.is_fixed_size_list(kind := columns["prediction"].type):
                columns["prediction"] = pa.nulls(len(own), kind)
            parts.append(pa.table(columns))
            places.append(own)
        found = pa.concat_tables(parts).take(np.argsort(np.concatenate(places)))
        return dict(zip(found.column_names, found.columns, strict=True))

    def _effects(self, rows: pa.Table, models: np.ndarray) -> np.ndarray:
        found = np.zeros((len(rows), len(self.groups)), np.float32)
        for model in np.unique(models[models != NO_MODEL]).tolist():
            found[models == model] = self.answerers[model].effects(rows.filter(models == model), self.groups)
        return found
