"""The task whose examples the user lists in a label table, each with an entity and a cutoff.

An example is called a question, and one without a label is open. If the table says when each label became known, an
entity's earlier labels also become a table of events, from which features are computed.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.graph import TEST, TRAIN, is_labelled
from graphops.hashing import mix
from graphops.io.features import FeatureColumn, Features
from graphops.io.ids import plain
from graphops.io.inputs import Table
from graphops.io.labels import (
    LabelSummary,
    Target,
    choose_target,
    encode_labels,
    merge_label_summaries,
    read_labels,
    recoded,
    summarise_labels,
    unlabelled_rows,
)
from graphops.io.location import Location
from graphops.io.settings import GraphSource
from graphops.io.tables import Batch
from graphops.partition.scan import split_codes
from graphops.partition.warnings import warnings_about_labels
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset, Link, LinkedTable
from graphops.tables.describe import DAYS_LEFT, age
from graphops.tables.features import SCHEDULED, Column, Feature, Origin, category_columns, with_features
from graphops.tables.flatten import as_of_moment
from graphops.tables.inspection import QUESTION_COLUMNS, LabelTable
from graphops.tables.joins import ORDER, Piece, Rows, extended
from graphops.tables.labels import ids_in, read_label, users_id_type
from graphops.tables.rows import Tables
from graphops.tables.scan import DETAIL, ID, TIME, encoded, group_of, is_date, scan
from graphops.tables.survey import survey_table
from graphops.tables.timeline import Timeline
from graphops.tasks.base import (
    CUTOFF,
    IS_FALLBACK,
    IS_OUTPUT,
    LABEL,
    LABEL_TIME,
    SPLIT,
    USER_CUTOFF,
    PastLabels,
    Questions,
    SavedTaskState,
    Task,
    just_before,
    label_column,
    labels_of,
)

_MOST_CLASSES = 64  # the most classes of past labels that become features
_ANSWER_BYTES = 48  # An estimate of the stored size of one earlier label.


class _Summary(TypedDict):
    """A summary of one piece of the label table."""

    labels: LabelSummary
    until: float | None  # The latest time that any of its questions' features may read.
    end: float | None  # The latest cutoff of its questions.


@dataclass(frozen=True)
class ListedTask(Task):
    """One question for each row of the label table. A row without a label is an open question."""

    labels: LabelTable

    @property
    def of(self) -> str:
        return self.labels.of

    @property
    def inputs(self) -> list[Table]:
        return [self.labels]

    def expected_questions(self, dataset: Dataset) -> int:
        return self.labels.rows

    def questions(
        self, tables: Tables, timelines: Mapping[str, Timeline], fitted: SavedTaskState | None
    ) -> Plan[Questions]:
        labels = self.labels
        dataset = tables.dataset
        joins = tables.joins
        assert labels.clock
        reader = _Reader(labels, dataset.source, as_of_moment(dataset, is_dated=labels.clock.is_dated), dataset.zone)
        summaries = yield from joins.each(reader.scan(), partial(_summarise, untyped=bool(labels.files[0].dialect)))
        until = max(each["until"] for each in summaries if each["until"] is not None)
        end = max(
            [
                *(each["end"] for each in summaries if each["end"] is not None),
                *(each.last for each in timelines.values()),
            ]
        )
        summary = merge_label_summaries([each["labels"] for each in summaries])
        target = self._target(summary, dataset.source, is_fitted=bool(fitted))
        warnings = list(warnings_about_labels(target, dataset.source, summary)) if target else []
        model_target = fitted.target if fitted and fitted.target else target
        assert model_target

        own = LinkedTable(labels.key, labels.files, (), (), None, {}, labels.features)
        if own.features.columns:
            own, _ = yield from survey_table(tables, own, np.inf, end, is_own=True)
        rows = reader.scan(own).map(partial(_encode_and_hide_labels, target, model_target, reader.as_of))
        rows = yield from joins.route(rows, ID)
        vouched = {labels.files[0].column(name) for name in labels.kinds}
        return Questions(
            rows=rows,
            target=model_target,
            until=until,
            start=min((each.first for name, each in timelines.items() if dataset.tables[name].links), default=until),
            end=end,
            id_type=users_id_type(labels.id_types),
            is_dated=labels.clock.is_dated,
            sentence=f"What is the {' and '.join(labels.label) or 'label'} of each question about {labels.of}?",
            warnings=warnings,
            is_listed=True,
            has_label_times=labels.known is not None,
            past=(yield from self._past_labels(tables, rows, model_target, fitted)),
            own=own,
            vouched=frozenset(filter(None, vouched)),
        )

    def _target(self, summary: LabelSummary, source: GraphSource, *, is_fitted: bool) -> Target | None:
        columns = self.labels.label
        target = choose_target(summary, source, f"graph.labels, column {columns[0]!r},") if columns else None
        if not (target or is_fitted):
            raise InputError("graph.labels has no question with an answer, so there is nothing to learn from")
        return target and target.declared_in(self.labels.files, columns)

    def _past_labels(
        self, tables: Tables, rows: Rows, target: Target, fitted: SavedTaskState | None
    ) -> Plan[PastLabels | None]:
        """Return the earlier labels as a table of events, each dated when it became known.

        A saved model adds the labels that it was fitted with.
        """
        names = fitted.past_labels if fitted else self.labels.label if self.labels.known else ()
        if not names:
            return None
        features = _past_features(target, names)
        past = replace(rows.map(partial(_as_past, target, features)), size=_ANSWER_BYTES * self.labels.rows)
        if fitted and fitted.answers:
            size = sum(file.info().size for file in fitted.answers)
            saved = Rows(tuple(partial(_saved_answers, file) for file in fitted.answers), size)
            past = yield from tables.joins.join(past, ID, saved, ID, _with_saved)
        elif fitted and not self.labels.known:
            raise InputError("the recipe's predictor reads past labels, so graph.labels needs its label and known")
        link = self.labels.id[0]
        table = LinkedTable(
            self.labels.key,
            (),
            (),
            (),
            self.labels.known or self.labels.clock,
            {link: Link((link,), self.of)},
            features,
        )
        return PastLabels(table, past, link)


@dataclass(frozen=True)
class _Reader:
    """Reads the label table's rows as questions."""

    labels: LabelTable
    source: GraphSource
    as_of: float
    zone: str | None

    def scan(self, own: LinkedTable | None = None) -> Rows:
        """Return the questions. With `own`, they have that table's columns as features."""
        labels = self.labels
        features = own.features.columns if own else ()
        columns = [*labels.id, *labels.label, *(each.column for each in (labels.clock, labels.known) if each)]
        columns += [*filter(None, [labels.split]), *(each.name for each in features)]
        row_bytes = 128 + 4 * sum(each.encoded_width for each in features)
        return scan(labels, columns, labels.id, row_bytes, partial(self._read, own))

    def _read(self, own: LinkedTable | None, batch: Batch, order: np.ndarray) -> pa.Table:
        labels = self.labels
        assert labels.clock
        asked = known = labels.clock.moments(batch)
        for row in np.flatnonzero(~np.isfinite(asked))[:1]:
            raise InputError(
                f"{batch.where(labels.clock.column, int(row))} has no time. Give it one, or leave the row out"
            )
        if labels.known:  # A date lasts its whole day, unless the questions are asked by the day too.
            known = labels.known.moments(batch) if labels.clock.is_daily else labels.known.endings(batch)
        moments = np.minimum(just_before(asked), self.as_of)
        columns = ids_in(batch, order, labels) | {TIME: moments, CUTOFF: asked, LABEL_TIME: known}
        columns |= {USER_CUTOFF: labels.clock.stated(batch), LABEL: self._labels(batch)}
        columns[SPLIT] = split_codes(batch, labels.split) if labels.split else np.full(len(order), TRAIN, np.int8)
        features = {}
        for column in own.features.columns if own else ():
            feature = Feature(Origin(QUESTION_COLUMNS, column.name), (QUESTION_COLUMNS,), is_category=not column.width)
            categories = category_columns(f"{QUESTION_COLUMNS}.{group_of(column.name)}", column.categories)
            for name, values in encoded(batch, column, labels.key, self.zone).items():
                name = f"{QUESTION_COLUMNS}.{name}"
                if not is_date(batch, column):
                    features[Column(name, replace(feature, category=categories.get(name)))] = values
                    continue
                dates = values.to_numpy(zero_copy_only=False)
                ages = age(dates, moments, is_dated=labels.clock.is_dated)
                features[Column(name, replace(feature, is_date=True))] = ages
                if own and column.name in own.schedules:
                    left = Column(f"{name}{DETAIL}left", replace(feature, statistic=DAYS_LEFT, window=SCHEDULED))
                    features[left] = ((dates - moments) / DAY).astype(np.float32)
        return with_features(pa.table(columns), features)

    def _labels(self, batch: Batch) -> pa.Array:
        labels = self.labels
        if not labels.label:
            return pa.nulls(len(batch.table), pa.large_list(pa.float64()))
        if labels.number_form:
            parsed = pa.table({labels.label[0]: read_label(batch, labels, labels.label[0])})
            batch = Batch(parsed, replace(batch.file, dialect=None), batch.first_row)
        return read_labels(batch, labels.label, self.source)


def _summarise(writer: BundleWriter, piece: Piece, untyped: bool) -> _Summary:
    summaries = []
    until = []
    end = []
    for rows in piece():
        labels = plain(rows[LABEL])
        summaries.append(summarise_labels(labels, untyped=untyped))
        until.append(pc.max(rows[TIME]).as_py())
        end.append(pc.max(rows[CUTOFF]).as_py())
    until, end = ([each for each in some if each is not None] for some in (until, end))
    return _Summary(labels=merge_label_summaries(summaries), until=max(until, default=None), end=max(end, default=None))


def _encode_and_hide_labels(target: Target | None, saved: Target, as_of: float, rows: pa.Table) -> pa.Table:
    """Encode the labels, and hide those that became known after `as_of`.

    `target` is the kind of label that this table implies. `saved` is the model's, whose class codes are used.
    """
    labels = unlabelled_rows(saved, len(rows))
    if target:
        labels = encode_labels(plain(rows[LABEL]), target)
        labels = labels if target is saved else recoded(saved, target, labels)
    known = rows[LABEL_TIME].to_numpy()
    for row in np.flatnonzero(is_labelled(labels) & np.isnan(known))[:1]:
        when = rows[USER_CUTOFF][row].as_py()
        raise InputError(f"graph.labels: a question of {when} has its label, but no time in `known`. Fill that in")
    is_hidden = (known > as_of) & (rows[SPLIT].to_numpy() != TEST)  # Test labels are only scored.
    labels[is_hidden] = unlabelled_rows(saved, int(is_hidden.sum()))
    flags = {IS_OUTPUT: np.ones(len(rows), bool), IS_FALLBACK: np.zeros(len(rows), bool)}
    return extended(rows, {LABEL: label_column(labels), **flags})


def _past_features(target: Target, names: Sequence[str]) -> Features:
    """Return how earlier labels are encoded as features. `names` are the label columns."""
    if target.kind != "classes":
        widths = [1] * len(names) if len(names) > 1 else [target.columns]
        return Features(tuple(FeatureColumn(name, "vector", width) for name, width in zip(names, widths, strict=True)))
    words = tuple(map(str, target.classes[:_MOST_CLASSES])) if target.columns > 2 or not target.numeric else ()
    return Features((FeatureColumn(names[0], "category", int(target.numeric), words),))


def _as_past(target: Target, features: Features, rows: pa.Table) -> pa.Table:
    """Return the labelled questions as events, with their labels as features."""
    labels = labels_of(rows)
    is_usable = is_labelled(labels) & (labels < target.columns if labels.ndim == 1 else True)
    rows = rows.filter(is_usable)
    labels = labels[is_usable]
    columns = {}
    if labels.ndim == 2:
        names = [f"{group_of(each.name)}{DETAIL}={at}" for each in features.columns for at in range(each.width)]
        columns = dict(zip(names[:_MOST_CLASSES], labels.T, strict=False))
    for feature in features.columns if labels.ndim == 1 else ():
        mark = f"{group_of(feature.name)}{DETAIL}{'is ' if target.numeric else '='}"
        columns = {mark + word: (labels == code).astype(np.float32) for code, word in enumerate(feature.categories)}
        if target.numeric:
            columns[f"{group_of(feature.name)}{DETAIL}=0"] = np.array(target.classes, np.float32)[labels]
    asked = rows[CUTOFF].to_numpy()
    # An answer may be used from the moment it is known, but never by its own question.
    usable_from = np.maximum(just_before(rows[LABEL_TIME].to_numpy()), asked)
    return pa.table({ID: rows[ID], ORDER: asked.astype(np.int64), CUTOFF: asked, TIME: usable_from, **columns})


def _saved_answers(file: Location) -> Iterator[pa.Table]:
    try:
        with file.open() as source:
            yield pq.read_table(source, page_checksum_verification=True)
    except (pa.ArrowInvalid, FileNotFoundError):
        raise InputError(f"{file} is missing or damaged. Copy a recipe with the folder beside it") from None


def _with_saved(given: pa.Table, saved: pa.Table) -> pa.Table:
    """Add a saved model's earlier labels to the given ones. A label that is given again replaces the saved one."""

    def question_keys(rows: pa.Table) -> np.ndarray:
        return mix(rows[ID].to_numpy().view(np.uint64) ^ mix(rows[CUTOFF].to_numpy().view(np.uint64)))

    return pa.concat_tables(
        [given, saved.filter(~np.isin(question_keys(saved), question_keys(given))).select(given.column_names)]
    )
