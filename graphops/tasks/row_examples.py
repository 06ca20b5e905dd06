"""Turns the rows of a row question into its past and open questions, and into the outcomes that later rows may see."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphops.graph import TRAIN
from graphops.hashing import node_hash
from graphops.io.labels import Target, unlabelled_rows
from graphops.tables.clocks import DAY, on_the_wall
from graphops.tables.describe import IS_SCHEDULED
from graphops.tables.features import Column, Feature, with_features
from graphops.tables.joins import ORDER, extended
from graphops.tables.scan import DETAIL, ID, TIME, spelling_of
from graphops.tasks.base import (
    ANSWER,
    ASKED,
    IS_OUTPUT,
    IS_UNSEEN,
    KNOWN,
    LABEL,
    SPLIT,
    STATED,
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

INGREDIENT = "@ingredient/"  # starts the name of a number that the outcome is computed from
_MOST_OUTCOME_COLUMNS = 12
_LATER_AGES = 6  # They are few, so that the rows of a cohort still share their dates.
_THURSDAY = 3  # was the first day of 1970


@dataclass(frozen=True)
class RowExamples:
    """Makes the questions about some rows.

    Attributes:
        cutoff: The moment that is answered for.
        ages: Those at which past rows are asked about.
        age: The one age at which the job asks about every row, if it states one.
        usual_ages: The least and the greatest age that the model learnt from. An answer at another is a fallback.
        learnt_until: A saved model needs no past question whose outcome it already knew.
        target: The kind of label.
        time_type: That of the times in the outputs.
        zone: The time zone of the calendar.
        probed: The ids of the rows that the leakage checks probe, or None for a random sample.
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
        """Return each young row as a question at the cutoff, with its label if it already has one."""
        rows = rows.filter(self.cutoff.is_young(RowFacts.of(rows)))
        return self._asked(rows, np.full(len(rows), self.cutoff.at), np.full(len(rows), np.nan))

    def _open(self, rows: pa.Table) -> pa.Table:
        """Return a question without a label for each open row, and mark those at an age that was not learnt."""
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
            ANSWER: pa.nulls(len(rows), rows[ANSWER].type),
        }
        flags = {IS_OUTPUT: np.ones(len(rows), bool), IS_UNSEEN: is_unusual}
        return extended(self._asked(rows, asked, np.full(len(rows), np.nan)), hidden | flags)

    def _past(self, rows: pa.Table) -> list[pa.Table]:
        """Return the questions about the settled rows, at moments at which they were still open."""
        facts = RowFacts.of(rows)
        is_new = self.cutoff.known(facts) >= self.learnt_until
        rows = rows.filter(self.cutoff.makes_label(facts) & is_new)
        facts = RowFacts.of(rows)
        if self.cutoff.is_timeless:
            now = np.full(len(rows), self.cutoff.at)
            return [self._asked(rows, now, now)]
        known = self.cutoff.known(facts)
        found = []
        for places, moments in self.ages.moments(facts, self.cutoff.horizon):
            asked = self.age.after(facts.began[places], self.zone) if self.age else moments
            found.append(self._while_open(rows, known, places, asked))
            if self.ages.reach and (self.ages.dates or len(found) == 1):
                # A saved model will meet the same rows when they are older, so it learns from older ones too.
                steps = 1 + node_hash(facts.keys[places], 0, "later age") % np.uint64(_LATER_AGES)
                later = asked + self.ages.reach * steps / _LATER_AGES
                extras = self._while_open(rows, known, places, later)
                found.append(extended(extras, {IS_EXTRA: np.ones(len(extras), bool)}))
        return found

    def _while_open(self, rows: pa.Table, known: np.ndarray, places: np.ndarray, asked: np.ndarray) -> pa.Table:
        was_open = asked <= known[places]
        places = places[was_open]
        # A label is usable only after the last moment at which its own row can be asked about.
        return self._asked(rows.take(places), asked[was_open], np.nextafter(known[places], np.inf))

    def _asked(self, rows: pa.Table, asked: np.ndarray, known: np.ndarray) -> pa.Table:
        """Return a question for each row, with its cutoff `asked` and the time at which its label was `known`."""
        began = RowFacts.of(rows).began
        kept = [ID, spelling_of(ID), LABEL, ANSWER, *(name for name in rows.column_names if name.startswith(GROUP))]
        columns = {
            ORDER: rows[ID],
            TIME: just_before(asked),
            ASKED: asked,
            AGE: asked - began,
            KNOWN: known,
            STATED: as_stated(asked, self.time_type, self.zone),
            SPLIT: np.full(len(rows), TRAIN, np.int8),
            IS_OUTPUT: np.zeros(len(rows), bool),
            IS_UNSEEN: np.zeros(len(rows), bool),
            IS_SCHEDULED: (began >= asked) | np.isinf(began),
        }
        if self.ages.reach:
            columns[IS_EXTRA] = np.zeros(len(rows), bool)
        if self.probed is not None:
            columns[IS_PROBED] = np.isin(rows[ID].to_numpy(), self.probed)
        began = np.where(np.isinf(began), np.nan, began)
        return with_features(extended(rows.select(kept), columns), self._own_time(began, asked))

    def _own_time(self, began: np.ndarray, asked: np.ndarray) -> dict[Column, np.ndarray]:
        """Return the features of each row's own time, which is not among its table's features."""
        is_dated = pa.types.is_timestamp(self.time_type)
        found = {"time until the row": (began - asked).clip(0) / (DAY if is_dated else 1)}
        if is_dated:
            days = on_the_wall(began, self.zone) / DAY
            found["hour of the row"] = days % 1 * 24
            found["weekday of the row"] = (np.floor(days) + _THURSDAY) % 7
        return {
            Column(name + DETAIL, Feature(None, statistic=name)): values.astype(np.float32)
            for name, values in found.items()
        }

    def outcomes(self, rows: pa.Table) -> pa.Table:
        """Return the outcomes that were known at the cutoff as features, each with the `TIME` from which it was."""
        known = self.cutoff.known(RowFacts.of(rows))
        is_known = np.isfinite(known) & (known < self.cutoff.at)
        rows = rows.filter(is_known)
        facts = RowFacts.of(rows)
        labels = labels_of(rows)
        if labels.ndim == 1:
            codes = range(self.target.columns == 2, self.target.columns)
            values = {str(self.target.classes[code]): labels == code for code in codes}
            if pa.types.is_boolean(rows[ANSWER].type):
                values = {"true": labels == 1}
        else:
            values = {str(number): column for number, column in enumerate(labels.T)}
        columns = {}
        for name, column in list(values.items())[:_MOST_OUTCOME_COLUMNS]:
            outcome = Feature(None, is_target=True, subject="outcome", category=name if labels.ndim == 1 else None)
            columns[Column(f"outcome{DETAIL}={name}", outcome)] = column
        if self.has_known:
            delays = (facts.known - facts.began) / (DAY if pa.types.is_timestamp(self.time_type) else 1)
            columns[Column(f"time to the outcome{DETAIL}", Feature(None, subject="time to the outcome"))] = delays
        for name in (name for name in rows.column_names if name.startswith(INGREDIENT)):
            subject = f"{name.removeprefix(INGREDIENT)} at the outcome"
            columns[Column(subject + DETAIL, Feature(None, subject=subject))] = rows[name].to_numpy()
        groups = rows.select([name for name in rows.column_names if name.startswith(GROUP)])
        events = extended(groups, {ORDER: rows[ID], TIME: known[is_known]})
        return with_features(events, {column: values.astype(np.float32) for column, values in columns.items()})
