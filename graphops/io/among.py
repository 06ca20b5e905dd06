"""Inspecting `neighbours.among`, the table of the only ids that may appear in lists of neighbours."""

from dataclasses import replace

from graphops.errors import InputError
from graphops.io.columns import NodeColumns, name_recogniser
from graphops.io.discovery import find_files
from graphops.io.features import Features
from graphops.io.inputs import GraphInputs, NodeTable, Table, id_types_of, with_rows
from graphops.io.settings import SPACES_BY_TYPE, GraphSource, IdSpaces, Paths
from graphops.io.tables import TableFile, inspect_files

_KEY = "neighbours.among"


def inspect_among(paths: Paths, space: str | None, graph: GraphInputs, notes: list[str]) -> GraphInputs:
    """Inspect the table for a graph job, and return it as the inputs of a graph that has only nodes.

    Its ids are in the id space `space`, or by default in that of the edges' targets. The chosen column is added to
    `notes`.
    """
    source = replace(graph.source, partitions={}, null_ids="drop")
    spaces = graph.source.id_spaces
    if spaces == SPACES_BY_TYPE:
        if space in (None, "all"):
            raise InputError(f"{_KEY} holds the ids of one type of node. Name that type in neighbours.to")
        assert space
        spaces = IdSpaces(space, space)
        source = replace(
            source, id_spaces=spaces, columns=replace(source.columns, source_type=False, target_type=False)
        )
    is_sources = bool(spaces and space == spaces.source != spaces.target)
    names = [graph.edges.columns.source if is_sources else graph.edges.columns.target] if graph.edges else []
    names += [graph.nodes.columns.id, "id"] if graph.nodes else ["id"]
    is_known = name_recogniser(source.columns)
    found = find_files(paths, _KEY, source, notes)
    files = with_rows(_KEY, inspect_files(found, source.text, lambda name: name in names or is_known(name)))
    column = _id_column(files[0], names)
    notes.append(f"{_KEY}: {files[0].name}: id = {column!r}")
    table = NodeTable(
        _KEY, files, id_types_of(files, [column]), NodeColumns(column, (), (), None, None), Features(), None
    )
    spaces = spaces and replace(spaces, nodes=spaces.source if is_sources else spaces.target)
    return replace(graph, source=replace(source, id_spaces=spaces), edges=None, nodes=table)


def inspect_among_items(paths: Paths, names: list[str], source: GraphSource, notes: list[str]) -> tuple[Table, str]:
    """Inspect the table for a list question, and return it together with the name of its id column."""
    found = find_files(paths, _KEY, replace(source, partitions={}), notes)
    files = with_rows(_KEY, inspect_files(found, source.text, names.__contains__))
    column = _id_column(files[0], names)
    return Table(_KEY, tuple(files), id_types_of(files, [column])), column


def _id_column(file: TableFile, names: list[str]) -> str:
    """Return the first of `names` that the file has, or else its only data column."""
    columns = [name for name in file.types if name not in file.index_columns and name not in file.found.partition]
    if found := next(filter(None, map(file.column, names)), columns[0] if len(columns) == 1 else None):
        return found
    raise InputError(f"{_KEY}: cannot tell which column of {file.name} holds the ids. Call it {names[0]!r}")
