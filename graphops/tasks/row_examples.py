"""Turns the rows of a table into the examples of a row question, such as "will this invoice be paid late?".

An example, called a question, is one row at one cutoff. A row is open until its outcome is known, and settled from then
on. Each open row gets an open question, to be predicted. Each settled row gets past questions, to learn from, at ages
at which it was still open. A row's age is the time since its own time.

The known outcomes are also returned as dated events, from which the features of later rows are computed.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphops.graph import TRAIN
from graphops.hashing import node_hash
from graphops.io.labels import Target, unlabelled_rows
from graphops.tables.clocks import DAY, to_local_time, weekday_of
from graphops.tables.describe import IS_SCHEDULED
from graphops.tables.features import Column, Feature, with_features
from graphops.tables.joins import ORDER, extended
from graphops.tables.scan import DETAIL, ID, TIME, spelling_of
from graphops.tasks.base import (
    CUTOFF,
    IS_FALLBACK,
    IS_OUTPUT,
    LABEL,
    LABEL_TIME,
    RAW_LABEL,
    SPLIT,
    USER_CUTOFF,
    just_before,
    label_column,
    labels_of,
)
from graphops.tasks.question import Age
from graphops.tasks.row_ages import Ages, Cutoff, RowFacts
from graphops.tasks.row_groups import GROUP
from graphops.tasks.row_still_open import AGE
from graphops.tasks.sample import IS_EXTRA, IS_PROBED
from graphops.tasks.windows import as_stated

INGREDIENT = "@ingredient/"  # The prefix of the columns with the numbers that the outcome is computed from.
_MOST_OUTCOME_COLUMNS = 12
_LATER_AGES = 6  # The number of extra, higher ages. They are few, so that the rows of a cohort still share their dates.


@dataclass(frozen=True)
class RowExamples:
    """Builds the questions and the outcome events for a batch of rows.

    Attributes:
        cutoff: The cutoff of the open questions, which also tells open rows from settled ones.
        ages: The ages at which settled rows are asked about.
        age: The one age at which the job asks about every row, if it states one.
        usual_ages: The least and the greatest age that the model learnt from. A prediction at any other age is marked
            `IS_FALLBACK`, which the outputs show as `fallback`.
        learnt_until: The time up to which a saved model has seen outcomes. Earlier outcomes make no past question.
        target: The kind of label.
        time_type: The Arrow type of the times in the outputs.
        zone: The time zone of the calendar.
        probed: The ids of the rows that the leakage checks examine, or None for a random sample.
        has_known: Whether a column says when each outcome became known.
    """

    cutoff: Cutoff
    ages: Ages
    age: Age | None
    usual_ages: tuple[float, float]
    learnt_until: float
    target: Target
    time_type: pa.DataType
    zone: str | None
    probed: list[int] | None
    has_known: bool

    def questions(self, rows: pa.Table) -> pa.Table:
        """Return the open and the past questions about these rows."""
        return pa.concat_tables([self._open(rows), *self._past(rows)])

    def young(self, rows: pa.Table) -> pa.Table:
        """Return a question at the cutoff for each young row, with its label if it already has one.

        A row is young until it reaches the horizon, the age by which nearly all rows have settled.
        """
        rows = rows.filter(self.cutoff.is_young(RowFacts.of(rows)))
        return self._make_questions(rows, np.full(len(rows), self.cutoff.at), np.full(len(rows), np.nan))

    def _open(self, rows: pa.Table) -> pa.Table:
        """Return an unlabelled question for each open row. `IS_FALLBACK` marks those at an age that was not learnt."""
        rows = rows.filter(self.cutoff.is_open(RowFacts.of(rows)))
        facts = RowFacts.of(rows)
        asked = np.full(len(rows), self.cutoff.at)
        is_unusual = ~np.isfinite(facts.began)
        if self.age:
            due = self.age.after(np.where(is_unusual, asked, facts.began), self.zone)
            is_unusual |= due > asked
            asked = np.where(is_unusual, asked, due)
        elif not self.cutoff.is_timeless:
            is_unusual |= (asked - facts.began < self.usual_ages[0]) | (asked - facts.exists > self.usual_ages[1])
        hidden = {
            LABEL: label_column(unlabelled_rows(self.target, len(rows))),
            RAW_LABEL: pa.nulls(len(rows), rows[RAW_LABEL].type),
        }
        flags = {IS_OUTPUT: np.ones(len(rows), bool), IS_FALLBACK: is_unusual}
        return extended(self._make_questions(rows, asked, np.full(len(rows), np.nan)), hidden | flags)

    def _past(self, rows: pa.Table) -> list[pa.Table]:
        """Return the questions about the settled rows, at moments at which they were still open."""
        facts = RowFacts.of(rows)
        is_new = self.cutoff.known(facts) >= self.learnt_until
        rows = rows.filter(self.cutoff.makes_label(facts) & is_new)
        facts = RowFacts.of(rows)
        if self.cutoff.is_timeless:
            now = np.full(len(rows), self.cutoff.at)
            return [self._make_questions(rows, now, now)]
        known = self.cutoff.known(facts)
        batches = []
        for places, moments in self.ages.moments(facts, self.cutoff.horizon):
            asked = self.age.after(facts.began[places], self.zone) if self.age else moments
            batches.append(self._questions_while_open(rows, known, places, asked))
            # Extra questions are added for each date of a cohort, or else for the first draw of ages only.
            gets_extras = self.ages.dates or len(batches) == 1
            if self.ages.reach and gets_extras:
                # A saved model will meet the same rows when they are older, so it learns from older ones too.
                steps = 1 + node_hash(facts.keys[places], 0, "later age") % np.uint64(_LATER_AGES)
                later = asked + self.ages.reach * steps / _LATER_AGES
                extras = self._questions_while_open(rows, known, places, later)
                batches.append(extended(extras, {IS_EXTRA: np.ones(len(extras), bool)}))
        return batches

    def _questions_while_open(
        self, rows: pa.Table, known: np.ndarray, places: np.ndarray, asked: np.ndarray
    ) -> pa.Table:
        """Return questions about the rows at `places`, without those that settled before their cutoff in `asked`."""
        was_open = asked <= known[places]
        places = places[was_open]
        # A label is usable only after the last moment at which its own row can be asked about.
        return self._make_questions(rows.take(places), asked[was_open], np.nextafter(known[places], np.inf))

    def _make_questions(self, rows: pa.Table, asked: np.ndarray, known: np.ndarray) -> pa.Table:
        """Return a question for each row, with its cutoff `asked` and the time at which its label was `known`."""
        began = RowFacts.of(rows).began
        kept = [ID, spelling_of(ID), LABEL, RAW_LABEL, *(name for name in rows.column_names if name.startswith(GROUP))]
        columns = {
            ORDER: rows[ID],
            TIME: just_before(asked),
            CUTOFF: asked,
            AGE: asked - began,
            LABEL_TIME: known,
            USER_CUTOFF: as_stated(asked, self.time_type, self.zone),
            SPLIT: np.full(len(rows), TRAIN, np.int8),
            IS_OUTPUT: np.zeros(len(rows), bool),
            IS_FALLBACK: np.zeros(len(rows), bool),
            IS_SCHEDULED: (began >= asked) | np.isinf(began),
        }
        if self.ages.reach:
            columns[IS_EXTRA] = np.zeros(len(rows), bool)
        if self.probed is not None:
            columns[IS_PROBED] = np.isin(rows[ID].to_numpy(), self.probed)
        began = np.where(np.isinf(began), np.nan, began)
        return with_features(extended(rows.select(kept), columns), self._own_time_features(began, asked))

    def _own_time_features(self, began: np.ndarray, asked: np.ndarray) -> dict[Column, np.ndarray]:
        """Return the features of each row's own time, which is not among its table's features."""
        is_dated = pa.types.is_timestamp(self.time_type)
        features = {"time until the row": (began - asked).clip(0) / (DAY if is_dated else 1)}
        if is_dated:
            days = to_local_time(began, self.zone) / DAY
            features["hour of the row"] = days % 1 * 24
            features["weekday of the row"] = weekday_of(days)
        return {
            Column(name + DETAIL, Feature(None, statistic=name)): values.astype(np.float32)
            for name, values in features.items()
        }

    def outcomes(self, rows: pa.Table) -> pa.Table:
        """Return the outcomes that were known at the cutoff as events, whose `TIME` is when they became known."""
        known = self.cutoff.known(RowFacts.of(rows))
        is_known = np.isfinite(known) & (known < self.cutoff.at)
        rows = rows.filter(is_known)
        facts = RowFacts.of(rows)
        labels = labels_of(rows)
        if labels.ndim == 1:
            first_code = 1 if self.target.columns == 2 else 0  # Of two classes, the second says it all.
            codes = range(first_code, self.target.columns)
            values = {str(self.target.classes[code]): labels == code for code in codes}
            if pa.types.is_boolean(rows[RAW_LABEL].type):
                values = {"true": labels == 1}
        else:
            values = {str(number): column for number, column in enumerate(labels.T)}
        columns = {}
        for name, column in list(values.items())[:_MOST_OUTCOME_COLUMNS]:
            outcome = Feature(None, is_target=True, subject="outcome", category=name if labels.ndim == 1 else None)
            columns[Column(f"outcome{DETAIL}={name}", outcome)] = column
        if self.has_known:
            is_dated = pa.types.is_timestamp(self.time_type)
            delay = Feature(None, subject=f"{'number of days' if is_dated else 'time'} to the outcome")
            columns[Column(f"time to the outcome{DETAIL}", delay)] = (facts.known - facts.began) / (
                DAY if is_dated else 1
            )
        for name in (name for name in rows.column_names if name.startswith(INGREDIENT)):
            subject = f"{name.removeprefix(INGREDIENT)} at the outcome"
            columns[Column(subject + DETAIL, Feature(None, subject=subject))] = rows[name].to_numpy()
        groups = rows.select([name for name in rows.column_names if name.startswith(GROUP)])
        events = extended(groups, {ORDER: rows[ID], TIME: known[is_known]})
        return with_features(events, {column: values.astype(np.float32) for column, values in columns.items()})
