"""Estimates which past rows were still open at their cutoffs, where no column says when they got their outcomes.

A student who left in the first week is no example for those who are still there in the ninth. Today's young rows, which
are those below the age by which nearly all settle, show how many of each outcome have settled by each age. They also
show whether those are the silent ones. A row's silence is the time since the last event that points to it. The same
share of the past questions (training examples) with that age, outcome and silence is dropped.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.graph import is_labelled
from graphops.hashing import node_hash, to_unit
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import ORDER, Piece, Rows, extended, stacked, whole
from graphops.tables.rows import Tables
from graphops.tables.scan import ID, WEIGHT, key_of, times_of
from graphops.tasks.base import IS_OUTPUT, labels_of
from graphops.tasks.row_ages import nearest
from graphops.tasks.row_sample import IS_OPEN, gather_sample, sample_shares, weighted_quantiles

AGE = "@age"  # The time from a row's own time to the question's cutoff.
_SILENCE = "@silence"  # the time since the row's last linked event
_LEAST_ROWS_WITH_EVENTS = 300  # The fewest rows near an age, so that its quietest tenth has enough. It is a judgement.
_NEVER = 1e18  # the silence of a row without events. In microseconds, it is 30,000 years.


def only_still_open(
    tables: Tables, of: str, questions: Rows, young: Rows, ages: Sequence[float], classes: int | None
) -> Plan[Rows]:
    """Return the questions without the past ones whose rows had probably settled.

    Args:
        tables: The data set.
        of: The table of the rows.
        questions: The past and open questions about all rows, with each row's `AGE`.
        young: A question at today's cutoff for each row that is young today, whether it is open or not.
        ages: The ages at which past rows are asked about.
        classes: The number of classes, or None if the outcomes are numbers.
    """
    joins = tables.joins
    dataset = tables.dataset
    questions, young = (rows.map(_with_no_events) for rows in (questions, young))
    events = [(child, key_of(link)) for child, link in dataset.children(of) if dataset.tables[child].clock]
    for child, key in events:
        rows = yield from joins.route((yield from tables.timed(child, only=[key])), key)
        read = partial(ShardEvents, link=key)
        questions = yield from joins.join(questions, ID, rows, key, _with_silence, read)
        young = yield from joins.join(young, ID, rows, key, _with_silence, read)
    past = questions.where(~pc.field(IS_OUTPUT))
    both = stacked(past.map(partial(_mark_as_today, is_today=False)), young.map(partial(_mark_as_today, is_today=True)))
    sample = yield from gather_sample(joins, both, (yield from sample_shares(joins, both)))
    (fitted,) = yield from joins.run([partial(_fit, sample=sample, ages=ages, classes=classes)])
    return questions.map(_StillOpen(**fitted.info).kept)


def _with_no_events(rows: pa.Table) -> pa.Table:
    return extended(rows, {_SILENCE: np.full(len(rows), _NEVER)})


def _with_silence(rows: pa.Table, events: ShardEvents) -> pa.Table:
    (waits,) = events.figures(rows[ID].to_numpy(), times_of(rows), _time_since_the_last).values()
    return extended(rows, {_SILENCE: np.fmin(rows[_SILENCE].to_numpy(), waits)})


def _time_since_the_last(history: EventHistory) -> dict[str, PartialAggregate]:
    return {_SILENCE: history.since(1)}


def _mark_as_today(rows: pa.Table, *, is_today: bool) -> pa.Table:
    """Mark today's rows in the column `IS_OPEN`, so that the sample draws them at a rate of their own."""
    return extended(rows, {IS_OPEN: np.full(len(rows), is_today)})


def _draws(rows: pa.Table, purpose: str) -> np.ndarray:
    """Return a uniform number in [0, 1) for each row, from a hash of its id and the `purpose`."""
    return to_unit(node_hash(rows[ID].to_numpy().view(np.uint64), 0, purpose))


def _silences(rows: pa.Table) -> np.ndarray:
    """Return the silences with their ties broken, so that they can be cut at any quantile."""
    return (rows[_SILENCE].to_numpy() + 1e-3) * (1 + 1e-6 * _draws(rows, "silence"))


def _outcomes(rows: pa.Table) -> np.ndarray:
    labels = labels_of(rows)
    return labels if labels.ndim == 1 else labels[:, 0]


@dataclass(frozen=True)
class _StillOpen:
    """The chance that a past row was still open.

    Attributes:
        ages: The ages at which the chances are given. A question takes the nearest.
        outcome_edges: The limits between the groups of outcomes, which are classes or quartiles.
        silence_edges: For each age, the limits between the least quiet rows, the usual ones and the quietest.
        chances: The probability for each age, level of silence and group of outcomes.
    """

    ages: list[float]
    outcome_edges: list[float]
    silence_edges: list[list[float]]
    chances: list[list[list[float]]]

    def kept(self, questions: pa.Table) -> pa.Table:
        """Return the open questions, and each past one with the chance that its row was still open."""
        ages = np.array(self.ages)
        places = ((ages[1:] + ages[:-1]) / 2).searchsorted(questions[AGE].to_numpy())
        levels = (_silences(questions)[:, None] > np.array(self.silence_edges)[places]).sum(axis=1)
        groups = np.searchsorted(self.outcome_edges, _outcomes(questions))
        is_open = _draws(questions, "still open") < np.array(self.chances)[places, levels, groups]
        return questions.filter(is_open | questions[IS_OUTPUT].to_numpy()).drop_columns(_SILENCE)


def _fit(writer: BundleWriter, sample: Piece, ages: Sequence[float], classes: int | None) -> dict[str, Any]:
    """Estimate the chances of `_StillOpen`, by comparing today's young rows with past ones of the same age.

    Past rows show the share that ends with each outcome, and today's rows show the share that already has it. The ratio
    of the two is the chance that a row with that outcome has settled by that age.
    """
    rows = whole(sample).sort_by([(ORDER, "ascending"), (AGE, "ascending")])
    is_today = rows[IS_OPEN].to_numpy()
    if is_today.all():  # No past question is left, as when a saved model is applied to the tables that it learnt from.
        return asdict(_StillOpen([0.0], [], [[]], [[[1.0]]]))
    outcomes = _outcomes(rows)
    quartiles = weighted_quantiles(outcomes[~is_today], rows[WEIGHT].to_numpy()[~is_today], np.arange(1, 4) / 4)
    outcome_edges = np.arange(classes - 1) + 0.5 if classes else np.unique(quartiles)
    is_settled = is_labelled(labels_of(rows))
    settled_indicators = np.eye(len(outcome_edges) + 1)[outcome_edges.searchsorted(outcomes)] * is_settled[:, None]
    silences = _silences(rows)
    has_events = bool((silences < _NEVER).any())
    near = partial(nearest, least=_LEAST_ROWS_WITH_EVENTS) if has_events else nearest
    row_ages = rows[AGE].to_numpy()
    estimate = _StillOpen(list(ages), outcome_edges.tolist(), [], [])
    for age in ages:
        today, past = (some[near(row_ages[some], age)] for some in map(np.flatnonzero, (is_today, ~is_today)))
        # Levels are ranks among each date's own rows, so a cohort that is asked a few days late is not all quiet.
        tail_share = np.clip(is_settled[today].mean(), 1 / len(today), 1 / 3)
        cuts = [tail_share, 1 - tail_share] if has_events else []
        shares_so_far, final_shares = (
            _shares_by_level(settled_indicators[some], silences[some], cuts) for some in (today, past)
        )
        estimate.silence_edges.append(np.quantile(silences[past], cuts).tolist())
        estimate.chances.append(np.clip(1 - shares_so_far / final_shares.clip(1e-9), 0, 1).tolist())
    return asdict(estimate)


def _shares_by_level(indicators: np.ndarray, silences: np.ndarray, cuts: Sequence[float]) -> np.ndarray:
    """Return each outcome group's share of the rows at each level of silence. `cuts` are the levels' quantiles."""
    levels = np.quantile(silences, cuts).searchsorted(silences)
    members = np.eye(len(cuts) + 1)[levels]
    return members.T @ indicators / members.sum(axis=0).clip(1)[:, None]
