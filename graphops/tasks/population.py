"""Chooses the entities that a window question is asked about, without letting its filter leak the future.

A question is one entity at one cutoff. Past questions are the training examples, and open ones get predictions. The
entity filter `only` can read only today's values. If those depend on the events, the filter must not be applied to past
questions: no customer with `status = 'active'` today has ever left, so the model would see no churn.

A sample of the entities first shows whether the filter depends on the events. If it does, it chooses only the open
questions, and the past ones are drawn from all entities by stratified sampling. The strata, called groups here, hold
entities of similar recency and frequency. Each is sampled by the share of it that the filter chooses today, so that the
training examples resemble the entities that get predictions.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.hashing import mix, node_hash, to_unit
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import Joins, Piece, Rows, extended, whole
from graphops.tables.rows import EntitySample, Tables
from graphops.tables.scan import ID, times_of
from graphops.tasks.base import CUTOFF, ENTITY, IS_OUTPUT
from graphops.tasks.cutoffs import Schedule
from graphops.tasks.entities import count_before, read_entities
from graphops.tasks.events import TargetRows
from graphops.tasks.selection import (
    IS_CHOSEN,
    SAMPLED_ENTITIES,
    EntityFilter,
    changes_over_time,
    chosen_if_open,
    has_become_rare,
)

# The prefix of the columns with the time since an entity's last event. The suffix is the position of a moment in the
# list that `_with_activity` was given.
_IDLE = "@idle/"
_GROUP = "@group"  # The stratum: a code shared by entities that are about as active.
_COUNT_BINS = 64  # More than log2 of any event count, so that two bin numbers pack into one group code.
_FLAG = "@flag"  # The Boolean by which `_count_groups` splits each group.
_EVENTS = "@events/"  # The prefix of the columns with an entity's number of events so far, numbered like `_IDLE`.

# The values of these constants are judgements. A false alarm costs little, so they lean towards one.
_EARLIER = (0.25, 0.5)  # How far before the end of the data the reference dates lie, as shares of the history.
_NEWEST_SHARES = (0.1, 0.4)  # The shares of the entities that count as "most recently active". Both are tried.
# The next two are limits on the error (1 − ROC AUC) with which an entity's event count predicts the filter.
_WELL_EXPLAINED = 0.05  # The filter tracks a total if the error of the final count is below this,
_POORLY_EXPLAINED = 0.02  # and the error of the count halfway through the history is above this.

# How a filter's value changes over time. "never" means that no change was detected. A filter that "lapses" holds until
# an entity stops, as `status = 'active'` does. "otherwise" is any other dependence on events, as in `spent > 100`.
Change = Literal["never", "lapses", "otherwise"]


@dataclass(frozen=True)
class AskedEntities:
    """The entities of a window question.

    Attributes:
        everyone: All entities, with the column `IS_CHOSEN` if there is a `selection`.
        asked: The entities that questions are made for: the chosen ones if the filter never changes, and else all.
        count: The number of `asked` entities that appear before the cutoff.
        selection: The question's entity filter `only`, if it has one.
        change: How the filter's value seems to change with the events.
    """

    everyone: Rows
    asked: Rows
    count: int
    selection: EntityFilter | None = None
    change: Change = "never"

    @staticmethod
    def find(
        tables: Tables, target: TargetRows, rows: Rows, schedule: Schedule, change: Change | None
    ) -> Plan["AskedEntities"]:
        """Read the entities, and find out whether the filter changes over time.

        `rows` are all rows of the target table. `change` is a saved model's finding, which is reused, or else None.
        """
        joins = tables.joins
        only = schedule.question.only
        entities = yield from read_entities(tables, target.of, target.routes[0], rows)
        if only is None:
            entities = yield from joins.store(entities)
            return AskedEntities(entities, entities, (yield from count_before(joins, entities, schedule.at)))
        selection = EntityFilter.on(tables.dataset, target.of, only)
        entities = yield from joins.store((yield from selection.marked(tables, entities)))
        chosen = entities.where(pc.field(IS_CHOSEN))
        if not (count := (yield from count_before(joins, chosen, schedule.at))):
            raise InputError(f"question.only: no entity that has appeared by the cutoff meets {only}")
        everyone = yield from count_before(joins, entities, schedule.at)
        if change is None and selection.changing_columns(tables.dataset):
            change = yield from _compare_with_events(joins, entities, everyone, rows, schedule)
        if change and change != "never":
            return AskedEntities(entities, entities, everyone, selection, change)
        return AskedEntities(entities, chosen, count, selection)

    def narrowed(self, tables: Tables, questions: Rows, rows: Rows, schedule: Schedule) -> Plan[Rows]:
        """Apply a filter that changes over time: keep the open questions that meet it, and similar past ones."""
        if not self.selection or self.change == "never":
            return questions
        questions = yield from self.selection.marked(tables, questions)
        if not schedule.question.row_age:  # Today's activity says nothing about activity at an early age.
            questions = yield from self._sample_like_the_chosen(tables.joins, questions, rows, schedule)
        return questions.map(chosen_if_open)

    def _sample_like_the_chosen(self, joins: Joins, questions: Rows, events: Rows, schedule: Schedule) -> Plan[Rows]:
        """Sample each group of past questions by the share of that group which the filter chooses today.

        If the filter lapses, the questions for which it must have held are drawn first: those whose entity is still
        chosen, or had another event. Questions about entities that had stopped fill the rest of the group's quota.
        """
        window = schedule.question.length.usual_length
        today = yield from _with_activity(joins, self.everyone, events, [schedule.end])
        today = today.map(partial(_with_groups, window, _is_chosen))
        questions = yield from _with_activity(joins, questions, events, [None, schedule.end])
        questions = questions.map(partial(_with_groups, window, _was_still_active))
        questions = yield from joins.store(questions)
        chosen, others = yield from _count_groups(joins, today)
        overall_share = chosen.total() / (chosen + others).total()
        # Additive smoothing: each group gets one more entity, chosen at the overall share, to steady small groups.
        shares = {group: (chosen[group] + overall_share) / (size + 1) for group, size in (chosen + others).items()}
        active, stopped = yield from _count_groups(joins, questions.where(~pc.field(IS_OUTPUT)))
        chances = {}  # For each group, the chance of keeping a question whose entity had stopped, or was still active.
        for group, size in (active + stopped).items():
            share = shares.get(group, overall_share)
            if self.change == "lapses":
                quota = share * size
                chances[group] = ((quota - active[group]) / max(stopped[group], 1), quota / max(active[group], 1))
            else:  # The shares are scaled up together, so that a small choice has enough past questions.
                chances[group] = (share / max(shares.values()),) * 2
        return questions.map(partial(_draw_past_questions, chances))

    def warnings(self, dataset: Dataset, schedule: Schedule) -> list[str]:
        if not self.selection or self.change == "never":
            return []
        like = "" if schedule.question.row_age else " that were then as active as the chosen ones are today"
        return [changes_over_time(self.selection.changing_columns(dataset), f"all entities{like}")]


def _compare_with_events(joins: Joins, entities: Rows, count: int, events: Rows, schedule: Schedule) -> Plan[Change]:
    """Return how the choice among `count` entities seems to change with their events. No label is read."""
    moments = [schedule.end - share * (schedule.end - schedule.timeline.first) for share in (0, *_EARLIER)]
    drawn = EntitySample("", min(SAMPLED_ENTITIES / max(count, 1), 1)).among(entities, ID)
    sample = yield from joins.gather((yield from _with_activity(joins, drawn, events, moments)))
    return (yield from joins.run([partial(_change_of_choice, sample=sample)]))[0].info


def _with_activity(joins: Joins, rows: Rows, events: Rows, moments: Sequence[float | None]) -> Plan[Rows]:
    """Add each entity's idle time and number of events at each of the moments. None stands for each row's own."""
    return joins.join(rows, ID, events, ENTITY, partial(_add_activity, moments), partial(ShardEvents, link=ENTITY))


def _add_activity(moments: Sequence[float | None], rows: pa.Table, events: ShardEvents) -> pa.Table:
    def measure(history: EventHistory) -> dict[str, PartialAggregate]:
        return {_IDLE: history.since(1), _EVENTS: history.count()}

    for number, moment in enumerate(moments):
        times = times_of(rows) if moment is None else np.full(len(rows), moment)
        figures = events.figures(rows[ID].to_numpy(), times, measure)
        rows = extended(rows, {f"{name}{number}": values for name, values in figures.items()})
    return rows


def _change_of_choice(writer: BundleWriter, sample: Piece) -> Change:
    """Classify how the filter changes, from a sample's activity at the end of the data and on the `_EARLIER` dates."""
    rows = whole(sample).sort_by(ID)
    is_chosen = rows[IS_CHOSEN].to_numpy()
    if is_chosen.all() or not is_chosen.any():
        return "never"
    # A total, or a tier of it, is explained by the events up to the export far better than by their first half.
    final_error, halfway_error = (
        _ranking_error(rows[f"{_EVENTS}{number}"].to_numpy(), is_chosen) for number in (0, len(_EARLIER))
    )
    if final_error < _WELL_EXPLAINED and halfway_error > max(2 * final_error, _POORLY_EXPLAINED):
        return "otherwise"
    idle = [rows[f"{_IDLE}{number}"].to_numpy() for number in range(1 + len(_EARLIER))]
    if _is_rare_among_recently_active(~is_chosen, idle):
        return "lapses"
    return "otherwise" if _is_rare_among_recently_active(is_chosen, idle) else "never"


def _is_rare_among_recently_active(flags: np.ndarray, idle: Sequence[np.ndarray]) -> bool:
    """Return whether a flag is far rarer among today's most recently active entities than among earlier dates' ones.

    The flags are today's values throughout. For example, hardly any of this week's buyers has left, but many of those
    who bought in a week of last year have. That shows that the flag is set after an entity's activity ends. `idle` has
    the entities' idle times at the end of the data, and then on each earlier date.
    """
    for share in _NEWEST_SHARES:
        now, *earlier = (_most_recent(flags, each, share) for each in idle)
        if has_become_rare(now, np.concatenate(earlier)):
            return True
    return False


def _most_recent(flags: np.ndarray, idle: np.ndarray, share: float) -> np.ndarray:
    """Return the flags of the most recently active entities, which are a `share` of those that have events."""
    return flags[np.argsort(idle, kind="stable")[: int(share * np.isfinite(idle).sum())]]


def _ranking_error(values: np.ndarray, flags: np.ndarray) -> float:
    """Return 1 − ROC AUC of the values for the flags, in whichever direction is the better."""
    others = np.sort(values[~flags])
    auc = np.mean([others.searchsorted(values[flags], side) for side in ("left", "right")]) / len(others)
    return float(min(auc, 1 - auc))


def _is_chosen(rows: pa.Table) -> np.ndarray:
    return rows[IS_CHOSEN].to_numpy()


def _was_still_active(rows: pa.Table) -> np.ndarray:
    """Return whether each question's entity is chosen today, or had another event after the question's cutoff.

    The count with the suffix 0 is as of the cutoff, and the count with the suffix 1 is as of the end of the data.
    """
    return _is_chosen(rows) | (rows[f"{_EVENTS}1"].to_numpy() > rows[f"{_EVENTS}0"].to_numpy())


def _with_groups(window: float, flag: Callable[[pa.Table], np.ndarray], rows: pa.Table) -> pa.Table:
    """Replace the activity columns with `_FLAG` and `_GROUP`.

    A group is a pair of logarithmic bins, one of the idle time and one of the event count, at the first moment.
    """
    idle_bins = np.nan_to_num(np.log2(1 + 2 * rows[f"{_IDLE}0"].to_numpy() / window), nan=0).astype(int)
    count_bins = np.log2(1 + rows[f"{_EVENTS}0"].to_numpy()).astype(int)
    groups = _COUNT_BINS * idle_bins + count_bins
    kept = rows.select([name for name in rows.column_names if not name.startswith((_IDLE, _EVENTS))])
    return extended(kept, {_GROUP: groups, _FLAG: flag(rows)})


def _count_groups(joins: Joins, rows: Rows) -> Plan[tuple[Counter[int], Counter[int]]]:
    """Count the rows of each group that have the flag, and those that lack it."""
    counts = {True: Counter[int](), False: Counter[int]()}
    for part in (yield from joins.each(rows, _counts_in)):
        for each in part:
            counts[each[_FLAG]][each[_GROUP]] += each["count_all"]
    return counts[True], counts[False]


def _counts_in(writer: BundleWriter, piece: Piece) -> list[dict[str, Any]]:
    grouped = (rows.group_by([_GROUP, _FLAG], use_threads=False).aggregate([([], "count_all")]) for rows in piece())
    return [each for counts in grouped for each in counts.to_pylist()]


def _draw_past_questions(chances: Mapping[int, tuple[float, float]], rows: pa.Table) -> pa.Table:
    """Return all open questions, and a sample of the past ones that is drawn by a hash of entity and cutoff.

    `chances` has two probabilities for each group: for a question without `_FLAG`, and for one with it.
    """
    groups, places = np.unique(rows[_GROUP].to_numpy(), return_inverse=True)
    by_group = np.array([chances.get(group, (0, 0)) for group in groups.tolist()]).reshape(-1, 2)
    question_keys = rows[ID].to_numpy().view(np.uint64) ^ mix(rows[CUTOFF].to_numpy().view(np.uint64))
    is_drawn = to_unit(node_hash(question_keys, 0, "only")) < by_group[places, rows[_FLAG].to_numpy().astype(int)]
    return rows.drop_columns([_GROUP, _FLAG]).filter(is_drawn | rows[IS_OUTPUT].to_numpy())
