"""The entities that a window question asks about: all that have appeared, or those that its `only` chooses.

A choice is first compared with the events. If it follows them, as one by `status` or by a total does, it chooses only
the open questions. The past ones are then drawn from all entities. Entities are grouped by their activity before each
cutoff, and each group gives the share of its past questions that is chosen of it today.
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
from graphops.tables.history import Figure, History, Timelines
from graphops.tables.joins import Joins, Piece, Rows, extended, whole
from graphops.tables.rows import Draw, Tables
from graphops.tables.scan import ID, times_of
from graphops.tasks.base import ASKED, ENTITY, IS_OUTPUT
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

_IDLE = "@idle/"  # starts the name of the time since an entity's last event, at one of several moments
_GROUP = "@group"  # of entities that are about as active
_FLAG = "@flag"
_EVENTS = "@events/"  # like `_IDLE`, for its number of events so far

# The values of these constants are judgements. A false alarm costs little, so they lean towards one.
_EARLIER = (0.25, 0.5)  # the shares of the history by which the reference dates lie before its end
_NEWEST_SHARES = (0.1, 0.4)  # of the entities, by the time since their last event
# Shares of the pairs of a chosen entity and another one, which their numbers of events put in the wrong order.
_WELL_EXPLAINED = 0.05
_POORLY_EXPLAINED = 0.02

# How a choice changes over time. One that "lapses" holds until an entity stops, as `status = 'active'` does.
Change = Literal["never", "lapses", "otherwise"]


@dataclass(frozen=True)
class AskedEntities:
    """The entities of a window question.

    Attributes:
        everyone: All entities, with `IS_CHOSEN` if there is a `selection`.
        asked: Those that get past questions.
        count: The number of those that appear before the cutoff.
        selection: The question's `only`.
        change: How the selection seems to change with the events.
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
        """Read the entities. `rows` are all the target's, and `change` is what a saved model has found."""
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
        """Return those of the questions about the `asked` entities that are wanted."""
        if not self.selection or self.change == "never":
            return questions
        questions = yield from self.selection.marked(tables, questions)
        if not schedule.question.row_age:  # Today's activity says nothing about that at an early age.
            questions = yield from self._like_the_chosen(tables.joins, questions, rows, schedule)
        return questions.map(chosen_if_open)

    def _like_the_chosen(self, joins: Joins, questions: Rows, events: Rows, schedule: Schedule) -> Plan[Rows]:
        """Draw from each group of past questions the share that is chosen of it today.

        If the choice lapses, the first to be drawn are those that it must have held for: the entities that are still
        chosen, and those that had another event.
        """
        window = schedule.question.length.usual_length
        today = yield from _with_activity(joins, self.everyone, events, [schedule.end])
        today = today.map(partial(_with_groups, window, _is_chosen))
        questions = yield from _with_activity(joins, questions, events, [None, schedule.end])
        questions = questions.map(partial(_with_groups, window, _was_still_active))
        questions = yield from joins.store(questions)
        chosen, others = yield from _count_groups(joins, today)
        overall = chosen.total() / (chosen + others).total()
        shares = {group: (chosen[group] + overall) / (size + 1) for group, size in (chosen + others).items()}
        active, stopped = yield from _count_groups(joins, questions.where(~pc.field(IS_OUTPUT)))
        chances = {}
        for group, size in (active + stopped).items():
            share = shares.get(group, overall)
            if self.change == "lapses":
                wanted = share * size
                chances[group] = ((wanted - active[group]) / max(stopped[group], 1), wanted / max(active[group], 1))
            else:  # The shares are scaled up together, so that a small choice has enough past questions.
                chances[group] = (share / max(shares.values()),) * 2
        return questions.map(partial(_drawn, chances))

    def warnings(self, dataset: Dataset, schedule: Schedule) -> list[str]:
        if not self.selection or self.change == "never":
            return []
        like = "" if schedule.question.row_age else " that were then as active as the chosen ones are today"
        return [changes_over_time(self.selection.changing_columns(dataset), f"all entities{like}")]


def _compare_with_events(joins: Joins, entities: Rows, count: int, events: Rows, schedule: Schedule) -> Plan[Change]:
    """Return how the choice among `count` entities seems to change with their events. No label is read."""
    moments = [schedule.end - share * (schedule.end - schedule.timeline.first) for share in (0, *_EARLIER)]
    drawn = Draw("", min(SAMPLED_ENTITIES / max(count, 1), 1)).among(entities, ID)
    sample = yield from joins.gather((yield from _with_activity(joins, drawn, events, moments)))
    return (yield from joins.run([partial(_change_of_choice, sample=sample)]))[0].info


def _with_activity(joins: Joins, rows: Rows, events: Rows, moments: Sequence[float | None]) -> Plan[Rows]:
    """Add each entity's idle time and number of events at each of the moments. None stands for each row's own."""
    return joins.join(rows, ID, events, ENTITY, partial(_add_activity, moments), partial(Timelines, link=ENTITY))


def _add_activity(moments: Sequence[float | None], rows: pa.Table, events: Timelines) -> pa.Table:
    def measure(history: History) -> dict[str, Figure]:
        return {_IDLE: history.since(1), _EVENTS: history.count()}

    for number, moment in enumerate(moments):
        times = times_of(rows) if moment is None else np.full(len(rows), moment)
        figures = events.figures(rows[ID].to_numpy(), times, measure)
        rows = extended(rows, {f"{name}{number}": values for name, values in figures.items()})
    return rows


def _change_of_choice(writer: BundleWriter, sample: Piece) -> Change:
    rows = whole(sample).sort_by(ID)
    is_chosen = rows[IS_CHOSEN].to_numpy()
    if is_chosen.all() or not is_chosen.any():
        return "never"
    # A total, or a tier of it, is explained by the events up to the export far better than by their first half.
    final, halfway = (_misordered(rows[f"{_EVENTS}{number}"].to_numpy(), is_chosen) for number in (0, len(_EARLIER)))
    if final < _WELL_EXPLAINED and halfway > max(2 * final, _POORLY_EXPLAINED):
        return "otherwise"
    idle = [rows[f"{_IDLE}{number}"].to_numpy() for number in range(1 + len(_EARLIER))]
    if _has_vanished(~is_chosen, idle):
        return "lapses"
    return "otherwise" if _has_vanished(is_chosen, idle) else "never"


def _has_vanished(flags: np.ndarray, idle: Sequence[np.ndarray]) -> bool:
    """Return whether the most recently active had a flag on the earlier dates, and lack it on the day of the export."""
    for share in _NEWEST_SHARES:
        now, *earlier = (_most_recent(flags, each, share) for each in idle)
        if has_become_rare(now, np.concatenate(earlier)):
            return True
    return False


def _most_recent(flags: np.ndarray, idle: np.ndarray, share: float) -> np.ndarray:
    """Return the flags of that share of the entities with events that have been idle for the shortest time."""
    return flags[np.argsort(idle, kind="stable")[: int(share * np.isfinite(idle).sum())]]


def _misordered(values: np.ndarray, flags: np.ndarray) -> float:
    """Return 1 − ROC AUC of the values for the flags, in whichever direction is the better."""
    others = np.sort(values[~flags])
    auc = np.mean([others.searchsorted(values[flags], side) for side in ("left", "right")]) / len(others)
    return float(min(auc, 1 - auc))


def _is_chosen(rows: pa.Table) -> np.ndarray:
    return rows[IS_CHOSEN].to_numpy()


def _was_still_active(rows: pa.Table) -> np.ndarray:
    """Return whether each question's entity is chosen today, or had another event after the question."""
    return _is_chosen(rows) | (rows[f"{_EVENTS}1"].to_numpy() > rows[f"{_EVENTS}0"].to_numpy())


def _with_groups(window: float, flag: Callable[[pa.Table], np.ndarray], rows: pa.Table) -> pa.Table:
    """Replace the activity with a flag and a group, within which idle times and counts differ by a factor of two."""
    idle = np.nan_to_num(np.log2(1 + 2 * rows[f"{_IDLE}0"].to_numpy() / window), nan=0).astype(int)
    groups = 64 * idle + np.log2(1 + rows[f"{_EVENTS}0"].to_numpy()).astype(int)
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


def _drawn(chances: Mapping[int, tuple[float, float]], rows: pa.Table) -> pa.Table:
    """Return the open questions, and past ones by their group's chance without the flag and with it."""
    groups, places = np.unique(rows[_GROUP].to_numpy(), return_inverse=True)
    by_group = np.array([chances.get(group, (0, 0)) for group in groups.tolist()]).reshape(-1, 2)
    questions = rows[ID].to_numpy().view(np.uint64) ^ mix(rows[ASKED].to_numpy().view(np.uint64))
    is_drawn = to_unit(node_hash(questions, 0, "only")) < by_group[places, rows[_FLAG].to_numpy().astype(int)]
    return rows.drop_columns([_GROUP, _FLAG]).filter(is_drawn | rows[IS_OUTPUT].to_numpy())
