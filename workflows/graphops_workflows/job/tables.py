"""Opens a job's tables, and finds the keys, links and times that the job does not state."""

from dataclasses import dataclass, replace
from functools import partial
from typing import TypedDict

from graphops.errors import InputError, did_you_mean
from graphops.io.databases import StoredTable, database_connector, list_files
from graphops.io.databases.connection_strings import without_secrets
from graphops.io.databases.folder import describe_unread
from graphops.io.features import Features
from graphops.io.inputs import id_types_of
from graphops.io.location import Location
from graphops.io.settings import GraphSource, LabelSource, TableSource, is_table_name
from graphops.tables.dataset import Dataset, Link, LinkedTable, SavedTables
from graphops.tables.finding.finder import Finder
from graphops.tables.from_graph import inspect_as_tables
from graphops.tables.inspection import LabelTable, inspect_tables
from graphops.tables.survey import with_expected_words
from graphops.tasks.question import Question, table_and_column
from graphops_workflows.job.database import SourceTables, copy_needed_tables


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
    """

    stated: GraphSource
    dataset: Dataset
    labels: LabelTable | None
    of: str
    reasons: dict[str, list[str]]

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
        return Linked(graph, with_expected_words(dataset, labels.of), labels, labels.of, {})
    if not (question or graph.labels):
        raise InputError(
            "graph.tables needs a question, or graph.labels, whose `of` names the table that they are about"
        )

    opened = _open_source(graph, question, snapshots)
    finder, of, holders = _find_links(graph, question, opened.tables)
    search = _searches(graph, question)
    target = _target_table(finder, question) if question else None
    is_timed = question.column is None if question else bool(graph.labels and graph.labels.time)
    if graph.find is not False and saved is None and (search or is_timed):
        finder.find_times(
            of if is_timed and of in finder.tables else None,
            holders if is_timed else (),
            target,
            search=search,
            numbers_too=is_timed,
        )

    found = finder.found()
    source = _for_question(found, question, of, holders) if question else found
    dataset, labels = inspect_tables(source, saved)
    notes = [
        f"graph.tables.{name}: {'; '.join(whys)}"
        for name, whys in finder.reasons.items()
        if whys and name in found.tables
    ]
    dataset = replace(
        _with_bare_entities(dataset, of, holders),
        notes=(*opened.notes, *notes, *dataset.notes),
        warnings=(*finder.warnings, *opened.warnings),
    )
    tables = {
        name: replace(table, path=graph.tables.get(name, TableSource()).path) for name, table in found.tables.items()
    }
    stated = replace(found, tables=tables)
    return Linked(stated, with_expected_words(dataset, of), labels, of, finder.reasons)


def _open_source(graph: GraphSource, question: Question | None, snapshots: Location) -> SourceTables:
    """Return the tables of `graph.database`: all the files of a folder, or the needed tables of a database."""
    if not graph.database:
        return SourceTables({})
    if connect := database_connector(graph.database):
        return copy_needed_tables(connect, graph, question, snapshots, partial(_linked_names, graph, question))
    files = list_files(graph.database)
    skipped = _files_of_other_formats(graph, question, files)
    tables = {name: table for name, table in files.items() if name not in skipped}
    unread = {name: files[name] for name in skipped if graph.find is not False}
    warnings = describe_unread(unread, holding_data=True)
    warnings += [
        f"graph.tables: {name!r} is not read, as a table's name must be printable and not start with @"
        for name in tables
        if not is_table_name(name)
    ]
    return SourceTables(tables, warnings, notes=describe_unread(unread, holding_data=False))


def _files_of_other_formats(graph: GraphSource, question: Question | None, stored: dict[str, StoredTable]) -> list[str]:
    """Return the files to skip. One that the job names is tried, so that its reader can say what is wrong."""
    named = [*graph.tables, *((question.for_each, question.target) if question else ())]
    wanted = {name.partition(".")[0].casefold() for name in named}
    return [name for name, table in stored.items() if table.is_other_format and name.casefold() not in wanted]


def _searches(graph: GraphSource, question: Question | None) -> bool:
    """Return whether to search for the roles that are neither stated nor declared."""
    has_roles = any(table.id or table.time or table.links for table in graph.tables.values())
    return graph.find if graph.find is not None else bool(question or graph.database or not has_roles)


def _find_links(
    graph: GraphSource, question: Question | None, stored: dict[str, StoredTable]
) -> tuple[Finder, str, dict[str, str]]:
    """Find keys and links, and drop the tables to which none leads. Return the finder, and what `_entities` does."""
    finder = Finder(_with_paths(graph, stored), stored if graph.find is not False else {})
    search = _searches(graph, question)
    finder.find_keys(search=search)
    if question:
        of, holders = _entities(finder, question)
        finder.keep_near([*(holders or [of]), _target_table(finder, question)])
        return finder, of, holders
    of = (graph.labels and graph.labels.of) or ""
    if search and of in finder.tables:
        finder.keep_near([of])
    return finder, of, {}


def _linked_names(graph: GraphSource, question: Question | None, stored: dict[str, StoredTable]) -> list[str]:
    finder, of, _ = _find_links(graph, question, stored)
    return list(finder.tables) if of else []


def _target_table(finder: Finder, question: Question) -> str:
    return table_and_column(question.target, list(finder.tables), f"question.{question.kind}")[0]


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


def _entities(finder: Finder, question: Question) -> tuple[str, dict[str, str]]:
    """Return the name of the entities' table, and the tables that hold their ids.

    The second is empty unless the entities have no table of their own, as with `for_each: orders.customer_id`. It
    then has each table with that column, and the column's spelling there.
    """
    name, column = table_and_column(question.for_each, list(finder.tables), "question.for_each")
    file = finder.tables[name].files[0]
    if column and not file.column(column):
        raise InputError(f"question.for_each: {name!r} has no column {column!r}. {did_you_mean(column, file.types)}")
    if column is None or (file.column(column),) == finder.ids[name]:
        if not finder.ids[name]:
            raise InputError(f"question.for_each: no key of {name!r} was found. Set graph.tables.{name}.id")
        return name, {}
    if link := finder.links[name].get((file.column(column) or column,)):
        return link.parent, {}
    spelled = {each: table.files[0].column(column) for each, table in finder.tables.items()}
    holders = {each: found for each, found in spelled.items() if found and (each == name or found.casefold() != "id")}
    return column if column not in finder.tables else f"each {column}", holders


def _for_question(source: GraphSource, question: Question, of: str, holders: dict[str, str]) -> GraphSource:
    """Keep the entities' ids, and a column that is to be filled in, from being used as features."""
    hidden = dict(holders)
    if question.column:
        name, column = table_and_column(question.column, list(source.tables), "question.column")
        table = source.tables[name]
        if name != of or not column:
            raise InputError(f"question.column must be a column of the table in for_each, such as {of}.segment")
        assert table.path and table.id
        source = replace(source, labels=LabelSource(table.path, of, table.id, column))
        hidden = {of: column}
    tables = {
        name: replace(table, kinds=table.kinds | {hidden[name]: "ignore"}) if name in hidden else table
        for name, table in source.tables.items()
    }
    return replace(source, tables=tables)


def _with_bare_entities(dataset: Dataset, of: str, holders: dict[str, str]) -> Dataset:
    """Add a table without files for entities that have none, and link each table that holds their ids to it."""
    if not holders:
        return dataset
    types = tuple(
        kind for name, column in holders.items() for kind in id_types_of(dataset.tables[name].files, [column])
    )
    for name, column in holders.items():
        table = dataset.tables[name]
        dataset = dataset.with_table(name, replace(table, links={**table.links, column: Link((column,), of)}))
    return dataset.with_table(of, LinkedTable(of, (), types, (), None, {}, Features(), is_open=True))
