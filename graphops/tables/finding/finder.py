"""Infers a schema: each table's primary key, its foreign keys and its time column, which are called its roles.

What the job states comes first, then what the database declares, and then what names and values suggest. A *link* is a
foreign key. A *doubt* is a possible link whose evidence is too weak, or that ties between several parents. It is not
followed. A table is *above* those that point to it, and *below* those that it points to. The *entity* table holds what
predictions are about, and the *target* table holds the events from which the labels are computed.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

from graphops.errors import InputError, did_you_mean
from graphops.io.databases import StoredTable
from graphops.io.settings import ROW_NUMBER, GraphSource, TableSource
from graphops.tables.clocks import Clock, on_one_clock
from graphops.tables.dataset import MAX_TABLES, Key
from graphops.tables.finding.candidates import Resolution, RoleCandidate, resolve
from graphops.tables.finding.links import LinkTarget, propose_links, propose_two_column_link
from graphops.tables.finding.primary_keys import MERELY_UNIQUE, propose_primary_keys
from graphops.tables.finding.sample import TableSample
from graphops.tables.finding.times import (
    is_period,
    precedes_its_events,
    propose_times,
    refuse_dates_in_parts,
    time_columns,
    without_later_time,
)
from graphops.tables.inspection import key_of_setting, table_files

_STATED = "as the job states"
_DECLARED = "as the database declares"


class FoundLink(NamedTuple):
    """A foreign key's parent table, the columns there unless they are its primary key, and the reason for the link."""

    parent: str
    to: Key
    why: str


@dataclass
class Finder:
    """Completes a job's tables with their keys, links and times.

    Call `find_keys`, `keep_near`, `find_times` and `found` in that order.

    Attributes:
        source: The job's `graph` section, with a path for every table.
        declared: What the database declares about each table.
        ids: Each table's primary key, which is empty if it has none.
        links: Each table's foreign keys, by their columns.
        times: Each table's time column, or None if it has none.
        doubts: The links that the resolver left open, by table and column. They are not followed.
        reasons: Why each role was given or withheld, by table.
    """

    source: GraphSource
    declared: Mapping[str, StoredTable]
    ids: dict[str, Key] = field(default_factory=dict)
    links: dict[str, dict[Key, FoundLink]] = field(default_factory=dict)
    doubts: dict[tuple[str, str], Resolution[LinkTarget]] = field(default_factory=dict)
    times: dict[str, str | None] = field(default_factory=dict)
    reasons: dict[str, list[str]] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    _merely_unique: set[str] = field(default_factory=set)  # the tables whose key may be distinct only by chance

    def __post_init__(self) -> None:
        self.tables = {name: self._sample(name, given) for name, given in self.source.tables.items()}
        self.reasons = {name: [] for name in self.tables}

    def _sample(self, name: str, given: TableSource) -> TableSample:
        if given.path is None:
            raise InputError(f"graph.tables.{name}.path is required, unless graph.database has that table")
        stated = [*key_of_setting(given.id), *given.links, str(given.time), "id"]
        files = table_files(f"graph.tables.{name}", given.path, self.source, stated, [])
        columns = [column for key in (given.id, *given.links) for column in key_of_setting(key, files[0])]
        for column in (*columns, *([given.time] if isinstance(given.time, str) else ()), *given.kinds):
            if column != ROW_NUMBER and files[0].column(column) is None:
                raise InputError(
                    f"graph.tables.{name} has no column {column!r}. {did_you_mean(column, files[0].types)}"
                )
        return TableSample(name, files, self.source.text, is_excerpt=self._declared(name).is_sample)

    def _declared(self, name: str) -> StoredTable:
        return self.declared.get(name, StoredTable(""))

    def find_keys(self, *, search: bool) -> None:
        """Settle every table's primary and foreign keys. Without `search`, only stated and declared ones count."""
        for name in self.tables:
            self._find_primary_key(name, search=search)
        for name in self.tables:
            self.links[name] = self._find_links(name, search=search)
        self._break_ties_between_details()
        for name, links in self.links.items():
            for columns, link in links.items():
                self._record_link(name, columns, link)
        for (name, column), doubt in self.doubts.items():
            parents = " or ".join(candidate.value.parent for candidate in doubt.doubts)
            self.reasons[name].append(f"{column} may point to {parents}, but is not linked unless the job says so")

    def _record_link(self, name: str, columns: Key, link: FoundLink) -> None:
        self.reasons[name].append(f"{', '.join(columns)} points to {link.parent}, {link.why}")
        if link.parent in self.ids and not self.ids[link.parent] and link.to:
            self._set_key(link.parent, link.to, f"since {name} points to that")

    def _set_key(self, name: str, key: Key, why: str) -> None:
        self.ids[name] = key
        if key:
            self.reasons[name].append(f"its key is {', '.join(key)}, {why}")

    def _find_primary_key(self, name: str, *, search: bool) -> None:
        table = self.tables[name]
        given = self.source.tables[name].id
        if given is not None:
            self._set_key(name, key_of_setting(given, table.files[0]), _STATED)
            return
        self._set_key(name, self._declared(name).id, _DECLARED)
        if search and not self.ids[name]:
            candidates = propose_primary_keys(table, [other for other in self.tables if other != name])
            if chosen := resolve(candidates, any_will_do=True).chosen:
                self._set_key(name, chosen.value, chosen.reason)
                if chosen.score == MERELY_UNIQUE:
                    self._merely_unique.add(name)

    def _find_links(self, name: str, *, search: bool) -> dict[Key, FoundLink]:
        first = self.tables[name].files[0]
        given = self.source.tables[name]
        declared = self._declared(name).links
        stated = {key_of_setting(key, first): target for key, target in given.links.items()}
        taken = {first.column(column) or column for columns in stated for column in columns}
        if search and not declared:
            links = self._search_links(name, taken | {first.column(column) or column for column in given.kinds})
        else:
            links = {
                columns: FoundLink(parent, to, _DECLARED)
                for columns, (parent, to) in declared.items()
                if parent in self.tables and taken.isdisjoint(columns)
            }
        for columns, target in stated.items():
            if target and (target in self.tables or "." not in target):
                links[columns] = FoundLink(target, (), _STATED)
            elif target:
                parent, _, theirs = target.rpartition(".")
                links[columns] = FoundLink(parent, key_of_setting(theirs), _STATED)
        return links

    def _search_links(self, name: str, taken: set[str]) -> dict[Key, FoundLink]:
        """Resolve each column that is not `taken`, and then look for keys of two columns."""
        table = self.tables[name]
        links: dict[Key, FoundLink] = {}
        for column in (column for column in table.columns if column not in taken):
            resolution = resolve(propose_links(table, column, self.tables, self.ids))
            if resolution.chosen:
                links[column,] = _as_link(resolution.chosen)
            elif resolution.doubts:
                self.doubts[name, column] = resolution
        linked = taken | {column for (column,) in links}
        parents = {name, *(link.parent for link in links.values())}
        for parent in (each for each in self.tables.values() if each.name not in parents and not self.ids[each.name]):
            if proposed := propose_two_column_link(table, parent, linked):
                columns, candidate = proposed
                links[columns] = _as_link(candidate)
        return links

    def _break_ties_between_details(self) -> None:
        """Where a column matches both a table and another that holds its details, link it to the main table."""
        for (name, column), doubt in list(self.doubts.items()):
            rivals = {candidate.value.parent for candidate in doubt.doubts}
            main = resolve(
                candidate
                for candidate in doubt.doubts
                if (onward := self.links[candidate.value.parent].get(candidate.value.columns)) is None
                or onward.parent not in rivals
            )
            if main.chosen:
                self.links[name][column,] = _as_link(main.chosen)
                del self.doubts[name, column]

    def follow_via(self, via: str, target: str, entities: str) -> None:
        """Link the column that a question names as its way to the entities, if one candidate for it leads there."""
        for (name, column), doubt in list(self.doubts.items()):
            spellings = [f"{name}.{column}", column] if name == target else [f"{name}.{column}"]
            leading = [each for each in doubt.doubts if entities in self.above(each.value.parent)]
            if via.casefold() in map(str.casefold, spellings) and len(leading) == 1:
                link = _as_link(leading[0])._replace(why="as question.via says")
                self.links[name][column,] = link
                del self.doubts[name, column]
                self.reasons[name] = [why for why in self.reasons[name] if not why.startswith(f"{column} may point")]
                self._record_link(name, (column,), link)

    def _parents(self, name: str, *, doubtful_too: bool = False) -> Iterator[str]:
        yield from (link.parent for link in self.links[name].values() if link.parent in self.tables)
        for (child, _), doubt in self.doubts.items() if doubtful_too else ():
            yield from (candidate.value.parent for candidate in doubt.doubts if child == name)

    def above(self, name: str, *, doubtful_too: bool = False) -> list[str]:
        """Return the table and all that its links lead to."""
        return _reachable([name], {each: set(self._parents(each, doubtful_too=doubtful_too)) for each in self.tables})

    def _children(self, *, doubtful_too: bool = False) -> dict[str, set[str]]:
        """Return, for each table, the tables that point to it."""
        children = {name: set[str]() for name in self.tables}
        for name in self.tables:
            for parent in self._parents(name, doubtful_too=doubtful_too):
                children[parent].add(name)
        return children

    def _below(self, name: str) -> set[str]:
        """Return the tables whose rows belong to this table's rows."""
        return set(_reachable([name], self._children())) - {name}

    def keep_near(self, names: Collection[str]) -> None:
        """Drop the tables that no chain of links joins to these, and name them in a warning.

        Past `MAX_TABLES`, the farthest ones are dropped too, but never a neighbour of these or a table on the route.

        `names` holds the entity tables, followed by the question's target table if there is a question. The run stops
        if only a doubtful link could lead from the target to the entities.
        """
        # Excerpts only decide which tables are copied whole. There, a wrong link costs less than a missed one.
        is_preview = any(table.is_excerpt for table in self.tables.values())
        *entities, target = names
        if entities and not is_preview:
            self._require_route(target, set(entities))
        children = self._children(doubtful_too=is_preview)
        neighbours = {name: children[name] | {*self._parents(name, doubtful_too=is_preview)} for name in self.tables}
        joined = _reachable(names, neighbours)
        essential = {*self.above(target), *names}.union(*(neighbours[name] for name in names))
        kept = [name for place, name in enumerate(joined) if place < MAX_TABLES or name in essential]
        dropped = [name for name in self.tables if name not in joined]
        for (name, column), doubt in self.doubts.items():
            parents = {candidate.value.parent for candidate in doubt.doubts}
            # The doubtful link would connect a table that is kept with one that is dropped.
            joins_a_dropped_table = {name, *parents} & {*kept} and {name, *parents} & {*dropped}
            if joins_a_dropped_table or (doubt.is_tie and name in kept):
                self.warnings.append(_describe_doubt(name, column, doubt))
        if dropped:
            self.warnings.append(f"graph.tables: not read, as no link leads there: {', '.join(dropped)}")
        if too_far := [name for name in joined if name not in kept]:
            self.warnings.append(
                f"graph.tables: not read, as {MAX_TABLES} other tables are nearer to the question: {', '.join(too_far)}"
            )
        self.tables = {name: table for name, table in self.tables.items() if name in kept}
        self.links = {
            name: {key: link for key, link in self.links[name].items() if link.parent not in too_far}
            for name in self.tables
        }
        for name in self._merely_unique.intersection(kept).difference(entities or names):
            if not children[name]:  # Nothing needs this key, so a repeat on a later night must not stop the run.
                self.ids[name] = ()
                self.reasons[name] = [why for why in self.reasons[name] if not why.startswith("its key")]

    def _require_route(self, target: str, entities: set[str]) -> None:
        """Raise an error if a doubtful link could decide how the target table leads to the entities.

        That is so if it is the only way there, or if it is a tied, direct link that would replace a longer way.
        """
        reached = self.above(target)
        has_route = not entities.isdisjoint(reached)
        doubts = sorted(self.doubts.items(), key=lambda item: not item[1].is_tie)
        for (name, column), doubt in doubts:
            parents = [candidate.value.parent for candidate in doubt.doubts]
            is_needed = not has_route and any(
                entities.intersection(self.above(parent, doubtful_too=True)) for parent in parents
            )
            is_shortcut = doubt.is_tie and name == target and not entities.isdisjoint(parents)
            is_direct = not entities.isdisjoint([target, *self._parents(target)])
            if name in reached and (is_needed or (is_shortcut and not is_direct)):
                raise InputError(_describe_doubt(name, column, doubt))

    def find_times(
        self,
        of: str | None,
        events: Collection[str],
        target: str | None,
        *,
        search: bool,
        numbers_too: bool,
        later: tuple[str, str] | None = None,
    ) -> None:
        """Settle each table's time column.

        Args:
            of: The entity table of a timed question.
            events: Tables of events beyond those below `of`. A doubt about the time of any events stops the run.
            target: The question's target table.
            search: Whether to search every table. Otherwise only the entities' events are searched, because every
                question would see all of their rows if they had no time.
            numbers_too: Whether plain numbers may be times, where no table has dates.
            later: A table and its column that the question's `when` names. Any earlier time of that table is preferred.
        """
        events = {*events, *(self._below(of) if of else ())}
        for name in self.tables:
            given = self.source.tables[name].time
            self.times[name] = self._declared(name).time if given is None else given or None
        unsettled = [
            name
            for name in self.tables
            if self.source.tables[name].time is None
            and not self._declared(name).states_time
            and (search or (name in events and not self._has_timed_parent(name, of)))
        ]
        columns = {name: self._time_columns(name, numbers_too=False) for name in unsettled}
        has_dates = any(columns[name] for name in columns if name != of)
        if unsettled and numbers_too and not (has_dates or self._states_dates()):
            columns = self._numbered_times(unsettled, target)
        time_reasons = dict.fromkeys(self.tables, _STATED)
        for name in unsettled:
            if later and later[0] == name:
                columns[name] = without_later_time(self.tables[name], columns[name], later[1])
            is_entity = name not in events and (name == of or not self.links[name])
            if chosen := self._choose_time(name, columns[name], is_entity=is_entity, matters=name in events):
                self.times[name] = chosen.value
                time_reasons[name] = chosen.reason
        self._drop_late_times([name for name in unsettled if name not in events])
        for name, column in self.times.items():
            if column:
                self.reasons[name].append(f"its time is {column}, {time_reasons[name]}")
        if of:
            self._require_links_to_times()

    def _choose_time(
        self, name: str, clocks: Mapping[str, Clock], *, is_entity: bool, matters: bool
    ) -> RoleCandidate[str] | None:
        """Return the best candidate for the table's time, if any. If the time `matters`, a tie raises an error."""
        table = self.tables[name]
        if matters:
            refuse_dates_in_parts(table, clocks)
        resolution = resolve(propose_times(table, clocks, is_entity=is_entity))
        if matters and resolution.is_tie:
            first, second = resolution.doubts[:2]
            raise InputError(
                f"{table.setting}: its time could be {first.value!r} or {second.value!r}. "
                f"Set {table.setting}.time to the one from which a row exists"
            )
        return resolution.chosen

    def _drop_late_times(self, names: Iterable[str]) -> None:
        """Withdraw the time that was found for any of these tables, if its rows are younger than their own events."""
        for name in names:
            if not (self.ids[name] and (clock := self._clock(name))):
                continue
            children = [
                (self.tables[child], columns, their_clock)
                for child, links in self.links.items()
                for columns, link in links.items()
                if link.parent == name != child and link.to in ((), self.ids[name])
                if (their_clock := self._clock(child))
            ]
            if not precedes_its_events(self.tables[name], self.ids[name], clock, children):
                self.reasons[name].append(f"{self.times[name]} is not its time, since its events come earlier")
                self.times[name] = None

    def _require_links_to_times(self) -> None:
        """Stop at a tied link that would give a table its only time, since every question would see all its rows."""
        for (name, column), doubt in self.doubts.items():
            if not (doubt.is_tie and name in self.tables) or any(map(self.times.get, self.above(name))):
                continue
            if any(self.times.get(candidate.value.parent) for candidate in doubt.doubts):
                raise InputError(_describe_doubt(name, column, doubt))

    def _clock(self, name: str) -> Clock | None:
        """Return the clock of the table's time column, with numbers that spell dates read as dates."""
        table = self.tables[name]
        column = self.times[name]
        if not (column and table.rows and table.files[0].column(column)):
            return None
        clock = table.clock(column)
        return on_one_clock([clock], None, wants_dates=True)[clock]

    def _states_dates(self) -> bool:
        """Return whether any time column that is already known holds dates."""
        return any(clock and clock.is_dated for clock in map(self._clock, self.times))

    def _numbered_times(self, names: Collection[str], target: str | None) -> dict[str, dict[str, Clock]]:
        """Return each table's possible times, plain numbers included.

        A `year` or a `week` may count in another unit than the target's time does. So it is a time only if the
        target's time, or a stated one, has the same name.
        """
        clocks_by_table = {name: self._time_columns(name, numbers_too=True) for name in names}
        target_clocks = clocks_by_table.get(target or "", {})
        accepted = [*filter(None, self.times.values()), *(target_clocks if all(map(is_period, target_clocks)) else ())]
        spellings = {column.casefold() for column in accepted}
        return {
            name: {key: clock for key, clock in clocks.items() if not is_period(key) or key.casefold() in spellings}
            for name, clocks in clocks_by_table.items()
        }

    def _has_timed_parent(self, name: str, of: str | None) -> bool:
        """Return whether the table points to one that has a time and lies below the entity table `of`."""
        return any(self.times.get(parent) for parent in self._below(of or name).intersection(self._parents(name)))

    def _time_columns(self, name: str, *, numbers_too: bool) -> dict[str, Clock]:
        first = self.tables[name].files[0]
        kinds = self.source.tables[name].kinds
        taken = {first.column(column) or column for column, kind in kinds.items() if kind != "time"}
        return time_columns(self.tables[name], taken, numbers_too=numbers_too)

    def found(self) -> GraphSource:
        """Return the job's `graph` section with every role stated, so that nothing is searched for again."""
        tables = {}
        for name in self.tables:
            links: dict[str, str | Literal[False]] = {}
            for columns, link in self.links[name].items():
                theirs = [each.casefold() for each in self.ids.get(link.parent, ())]
                is_primary = [each.casefold() for each in link.to] in ([], theirs)
                links[",".join(columns)] = link.parent if is_primary else f"{link.parent}.{','.join(link.to)}"
            key = self.ids[name]
            given = self.source.tables[name]
            time = self.times.get(name) or given.time
            tables[name] = replace(given, id=key[0] if len(key) == 1 else key or None, links=links, time=time)
        return replace(self.source, tables=tables, find=False)


def _as_link(candidate: RoleCandidate[LinkTarget]) -> FoundLink:
    return FoundLink(candidate.value.parent, candidate.value.columns, candidate.reason)


def _reachable(starts: Iterable[str], neighbours: Mapping[str, set[str]]) -> list[str]:
    """Return the tables that can be reached from `starts`, those included."""
    reached = list(dict.fromkeys(starts))
    for name in reached:  # The list grows while it is walked.
        reached += sorted(neighbours[name].difference(reached))
    return reached


def _describe_doubt(name: str, column: str, doubt: Resolution[LinkTarget]) -> str:
    """Say what a column could point to, and name the setting that decides."""
    setting = f"graph.tables.{name}.links.{column}"
    first = doubt.doubts[0]
    if len(doubt.doubts) > 1:
        return (
            f"graph.tables.{name}: {column!r} could point to {first.value.parent!r} or to "
            f"{doubt.doubts[1].value.parent!r}. Set {setting} to the one that is meant, or to false"
        )
    return (
        f"graph.tables.{name}: {column!r} may point to {first.value.parent!r} ({first.reason}), but that is too little "
        f"to go by. Set {setting} to {first.value.parent}.{','.join(first.value.columns)} if it does, or to false"
    )
