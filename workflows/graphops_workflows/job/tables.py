"""Opens a job's tables, and finds the keys, links and times that the job does not state.

A table's roles are its primary key, its foreign keys (links) and its time column. The entities are what the job
predicts for, and `of` is the name of their table. Entities may have no table of their own, as when `for_each` names a
column of an event log. They are then called bare: the tables with their ids are the `holders`, and an empty table is
added to stand for them.
"""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

from graphops.errors import InputError, did_you_mean
from graphops.io.columns import choose_edge_columns
from graphops.io.databases import StoredTable, database_connector, list_files
from graphops.io.databases.connection_strings import without_secrets
from graphops.io.databases.folder import describe_unread
from graphops.io.features import Features
from graphops.io.inputs import id_types_of
from graphops.io.location import Location
from graphops.io.settings import ROW_NUMBER, GraphSource, LabelSource, TableSource, is_table_name
from graphops.tables.dataset import Dataset, Key, Link, LinkedTable, SavedTables
from graphops.tables.finding.finder import Finder
from graphops.tables.finding.times import time_columns
from graphops.tables.from_graph import inspect_as_tables
from graphops.tables.inspection import LabelTable, inspect_tables, key_of_setting
from graphops.tables.survey import limit_event_encodings
from graphops.tasks.question import OF_A_ROW, Question, split_name, table_and_column
from graphops.tasks.target import target_names, target_table
from graphops_workflows.job.database import SourceTables, copy_needed_tables

_ENDS = "the ends of the log"  # the name of the table that stands for the ids in a log's source and target columns

Mention = tuple[str, Key]  # a table, and its columns that hold an entity's id


class TableSchema(TypedDict):
    """A table's size and roles, as metrics.json stores them and the report draws them."""

    rows: int
    id: list[str]
    time: str | None
    links: dict[str, str]
    why: list[str]


@dataclass(frozen=True)
class Linked:
    """A job's tables with all their roles.

    Attributes:
        stated: The settings with which a job would state those roles. They hold no password and no path in scratch.
        of: The table of the entities that are asked about or labelled.
        reasons: For each table, why each of its roles was chosen.
        question: The job's question. A `column` of a timed table has become its `outcome`.
    """

    stated: GraphSource
    dataset: Dataset
    labels: LabelTable | None
    of: str
    reasons: dict[str, list[str]]
    question: Question | None = None

    def kinds(self) -> dict[str, dict[str, str]]:
        """Return the kind of each feature column, by table."""
        return {
            name: {each.name: each.kind for each in table.features.columns}
            for name, table in self.dataset.tables.items()
        }

    def schema(self) -> dict[str, TableSchema]:
        return {
            name: TableSchema(
                rows=table.rows,
                id=list(table.id),
                time=table.clock.column if table.clock else None,
                links={key: link.parent for key, link in table.links.items()},
                why=self.reasons.get(name, []),
            )
            for name, table in self.dataset.tables.items()
        }


def link_tables(
    graph: GraphSource, question: Question | None, saved: SavedTables | None, snapshots: Location
) -> Linked:
    """Open the job's tables and settle their roles.

    Args:
        graph: The job's `graph` section.
        question: Its question, unless it gives labels.
        saved: How a saved model read the tables, if one is applied.
        snapshots: The folder to which a database's tables are copied.
    """
    if question and (graph.labels or not (graph.tables or graph.database)):
        raise InputError("a question makes its own labels from graph.tables, so give those, and no graph.labels")
    if not (graph.tables or graph.database):
        dataset, labels = inspect_as_tables(graph, saved)
        assert labels
        return Linked(graph, limit_event_encodings(dataset, labels.of), labels, labels.of, {})
    if not (question or graph.labels):
        raise InputError(
            "graph.tables needs a question, or graph.labels, whose `of` names the table that they are about"
        )

    source_tables = _open_source(graph, question, snapshots)
    finder, of, holders = _find_roles(graph, question, source_tables.tables, is_saved=saved is not None)
    # A model that was saved with `column` learnt without regard to time, and goes on answering so.
    if question and question.column and saved is None and (as_row := _as_row_question(question, finder.found(), of)):
        question = as_row
        finder, of, holders = _find_roles(graph, question, source_tables.tables, is_saved=False)

    with_roles = finder.found()
    ends = _two_ends(finder, with_roles, of) if question and question.outcome is not None else []
    bare_table, mentions = (_ENDS, ends) if ends else (of, list(holders.items()))
    source = _for_question(with_roles, question, of, mentions) if question else with_roles
    dataset, labels = inspect_tables(source, saved)
    notes = [
        f"graph.tables.{name}: {'; '.join(whys)}"
        for name, whys in finder.reasons.items()
        if whys and name in with_roles.tables
    ]
    dataset = replace(
        _with_bare_entities(dataset, bare_table, mentions),
        notes=(*source_tables.notes, *notes, *dataset.notes),
        warnings=(*finder.warnings, *source_tables.warnings),
    )
    tables = {
        name: replace(table, path=graph.tables.get(name, TableSource()).path)
        for name, table in with_roles.tables.items()
    }
    stated = replace(with_roles, tables=tables)
    return Linked(stated, limit_event_encodings(dataset, of), labels, of, finder.reasons, question)


def _find_roles(
    graph: GraphSource, question: Question | None, stored: dict[str, StoredTable], *, is_saved: bool
) -> tuple[Finder, str, dict[str, Key]]:
    """Find keys, links and times. Return the finder, the entities' table and the holders of their ids."""
    finder, of, holders = _find_links(graph, question, stored)
    search = _searches(graph, question)
    target = _target_table(finder, question) if question else None
    is_timed = question.column is None if question else bool(graph.labels and graph.labels.time)
    events = [of] if question and question.outcome is not None else list(holders)
    if graph.find is not False and not is_saved and (search or is_timed):
        when = question and (question.when or question.known)
        finder.find_times(
            of if is_timed and of in finder.tables else None,
            events if is_timed else (),
            target,
            search=search,
            numbers_too=is_timed,
            later=_counting_time(finder, when, target) if when and target else None,
        )
    return finder, of, holders


def _counting_time(finder: Finder, when: str, target: str) -> tuple[str, str]:
    """Return the table and the column that `when` or `known` names, with or without its table."""
    table, column = split_name(when, finder.tables) or (target, None)
    return (table, column) if column else (target, when)


def _as_row_question(question: Question, source: GraphSource, of: str) -> Question | None:
    """Return the row question that `column` means, or None if its table has no time and the job implies none."""
    _filled_column(source, question, of)
    says_when = any(each is not None for each in (question.known, question.age, question.settles))
    # The lines of an order have its time. The day on which a supplier joined is no time for its products.
    links = source.tables[of].links.values()
    parents = [source.tables[table_and_column(link, list(source.tables), "links")[0]] for link in links if link]
    is_timed = source.tables[of].time or any(parent.time and parent.links for parent in parents)
    return replace(question, column=None, outcome=question.column) if is_timed or says_when else None


def _filled_column(source: GraphSource, question: Question, of: str) -> str:
    """Return the column whose missing values `question.column` asks for. It must be in the entities' table."""
    name, column = table_and_column(question.target, list(source.tables), "question.column")
    if name != of or not column:
        raise InputError(f"question.column must be a column of the table in for_each, such as {of}.segment")
    return column


def _open_source(graph: GraphSource, question: Question | None, snapshots: Location) -> SourceTables:
    """Return the tables of `graph.database`: all the files of a folder, or the needed tables of a database."""
    if not graph.database:
        return SourceTables({})
    if connect := database_connector(graph.database):
        return copy_needed_tables(connect, graph, question, snapshots, partial(_linked_names, graph, question))
    named = _named_tables(graph, question)
    files = list_files(graph.database, named)
    # A file that the job names is tried whatever its format, so that its reader can say what is wrong.
    skipped = [name for name, table in files.items() if table.is_other_format and name.casefold() not in named]
    tables = {name: table for name, table in files.items() if name not in skipped}
    unread = {name: files[name] for name in skipped if graph.find is not False}
    warnings = describe_unread(unread, holding_data=True)
    warnings += [
        f"graph.tables: {name!r} is not read, as a table's name must be printable and not start with @"
        for name in tables
        if not is_table_name(name)
    ]
    return SourceTables(tables, warnings, notes=describe_unread(unread, holding_data=False))


def _named_tables(graph: GraphSource, question: Question | None) -> set[str]:
    """Return the names of the tables that the job mentions, in lower case."""
    named = [*graph.tables, *((question.for_each, *target_names(question)) if question else ())]
    return {name.partition(".")[0].casefold() for name in named}


def _searches(graph: GraphSource, question: Question | None) -> bool:
    """Return whether to search for the roles that are neither stated nor declared."""
    has_roles = any(table.id or table.time or table.links for table in graph.tables.values())
    return graph.find if graph.find is not None else bool(question or graph.database or not has_roles)


def _find_links(
    graph: GraphSource, question: Question | None, stored: dict[str, StoredTable]
) -> tuple[Finder, str, dict[str, Key]]:
    """Find keys and links, and drop the tables to which none leads.

    Return the finder, the entities' table and the holders of their ids, as `_entities` describes.
    """
    finder = Finder(_with_paths(graph, stored), stored if graph.find is not False else {})
    search = _searches(graph, question)
    finder.find_keys(search=search)
    if question:
        of, holders = _entities(finder, question)
        if question.via:
            finder.follow_via(question.via, _target_table(finder, question), of)
        finder.keep_near([*(holders or [of]), _target_table(finder, question)])
        return finder, of, holders
    of = (graph.labels and graph.labels.of) or ""
    if search and of in finder.tables:
        finder.keep_near([of])
    return finder, of, {}


def _linked_names(graph: GraphSource, question: Question | None, stored: dict[str, StoredTable]) -> list[str]:
    """Return the names of the tables that are linked to the entities' table."""
    finder, of, _ = _find_links(graph, question, stored)
    return list(finder.tables) if of else []


def _target_table(finder: Finder, question: Question) -> str:
    return target_table(question, finder.tables, finder.above)


def _with_paths(graph: GraphSource, stored: dict[str, StoredTable]) -> GraphSource:
    """Give every table a path. The database has been read by now, so its password is dropped from the settings."""
    database = graph.database and without_secrets(graph.database)
    tables = {
        name: TableSource(table.path)
        for name, table in stored.items()
        if graph.find is not False and is_table_name(name)
    }
    for name, given in graph.tables.items():
        if given.path is None and graph.database and name not in stored:
            raise InputError(f"graph.tables.{name}: {database} has no such table. {did_you_mean(name, stored)}")
        tables[name] = replace(given, path=stored[name].path) if given.path is None and name in stored else given
    return replace(graph, tables=tables, database=database)


def _entities(finder: Finder, question: Question) -> tuple[str, dict[str, Key]]:
    """Return the name of the entities' table, and the tables that hold their ids.

    The second is empty unless the entities have no table of their own, as with `for_each: flights.origin,dest`. It
    then has each table with those columns, and their spelling there.
    """
    name, given = table_and_column(question.for_each, list(finder.tables), "question.for_each")
    columns = _entity_columns(finder, name, given) if given else finder.ids[name]
    if set(columns) == set(finder.ids[name]):
        if not finder.ids[name]:
            finder.ids[name] = (ROW_NUMBER,)
            finder.reasons[name].append("it has no key, so its rows are numbered from 0")
        return name, {}
    if question.kind in OF_A_ROW and (question.outcome is not None or len(columns) > 1):
        raise InputError(f"`{question.kind}` asks about each row of a table, so set question.for_each to {name}")
    for key, link in finder.links[name].items():
        if set(key) == set(columns):
            return link.parent, {}
    holders = {}
    for each, table in finder.tables.items():
        spelled = tuple(filter(None, map(table.files[0].column, columns)))
        if len(spelled) == len(columns) and (each == name or [column.casefold() for column in spelled] != ["id"]):
            holders[each] = spelled
    entity = f"combinations of {', '.join(columns[:-1])} and {columns[-1]}" if len(columns) > 1 else given or ""
    return entity if entity not in finder.tables else f"each {entity}", holders


def _entity_columns(finder: Finder, name: str, given: str) -> Key:
    """Return the file's spelling of the columns after the table's name in `for_each`. Each may repeat that name."""
    file = finder.tables[name].files[0]
    columns = []
    for part in key_of_setting(given, file):
        column = file.column(part) or file.column(part.removeprefix(f"{name}."))
        if column is None:
            raise InputError(f"question.for_each: {name!r} has no column {part!r}. {did_you_mean(part, file.types)}")
        columns.append(column)
    return tuple(dict.fromkeys(columns))


def _two_ends(finder: Finder, source: GraphSource, of: str) -> list[Mention]:
    """Return the columns of a log, such as `src` and `dst`, that hold ids of one kind which have no table."""
    table = finder.tables[of]
    try:
        columns = choose_edge_columns(table.files[0], source.columns, None)
    except InputError:
        if source.columns.source or source.columns.target:
            raise
        return []
    ends = [columns.source, columns.target]
    columns_in_use = {table.files[0].column(column) for key in finder.links[of] for column in key}
    columns_in_use |= {
        table.files[0].column(column) for column, kind in source.tables[of].kinds.items() if kind != "ignore"
    }
    are_times = bool(time_columns(table, set(table.columns) - set(ends), numbers_too=False))
    return [] if are_times or columns_in_use.intersection(ends) else [(of, (column,)) for column in ends]


def _for_question(source: GraphSource, question: Question, of: str, mentions: list[Mention]) -> GraphSource:
    """Keep the entities' ids, and a column that is to be filled in, from being used as features."""
    # Each part of a longer id, such as the airport that a route starts at, says something by itself.
    hidden = [(name, columns[0]) for name, columns in mentions if len(columns) == 1]
    if question.column:
        for key in (key for key in ("only", "above") if getattr(question, key) is not None):
            raise InputError(
                f"question.column fills in every row of {of!r}, which has no time, so it takes no `{key}`. "
                f"Leave it out, or set graph.tables.{of}.time"
            )
        column = _filled_column(source, question, of)
        table = source.tables[of]
        assert table.path and table.id
        source = replace(source, labels=LabelSource(table.path, of, table.id, column))
        hidden = [(of, column)]
    tables = {
        name: replace(table, kinds=table.kinds | {column: "ignore" for each, column in hidden if each == name})
        for name, table in source.tables.items()
    }
    return replace(source, tables=tables)


def _with_bare_entities(dataset: Dataset, of: str, mentions: list[Mention]) -> Dataset:
    """Add a table without files for entities that have none, and link each table that holds their ids to it."""
    if not mentions:
        return dataset
    types = tuple(
        kind for name, key in mentions if len(key) == 1 for kind in id_types_of(dataset.tables[name].files, key)
    )
    for name, key in mentions:
        table = dataset.tables[name]
        dataset = dataset.with_table(name, replace(table, links={**table.links, ",".join(key): Link(key, of)}))
    return dataset.with_table(of, LinkedTable(of, (), types, (), None, {}, Features(), is_open=True))
