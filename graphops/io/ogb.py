"""Reads the `raw` folder of an Open Graph Benchmark (OGB) dataset, in which a node's id is its row number."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.discovery import FoundFile
from graphops.io.settings import TextFormat
from graphops.io.tables import Span, TableFile, inspect_files, read_span

_FORMAT = TextFormat(delimiter=",", header=False)


def _by_role(files: list[FoundFile]) -> dict[str, FoundFile]:
    """Key the files by their names without extensions, such as "edge" and "node-feat"."""
    return {file.location.name.removesuffix(".gz").removesuffix(".csv"): file for file in files}


def is_ogb(files: list[FoundFile]) -> bool:
    return {"edge", "num-node-list"} <= _by_role(files).keys()


def ogb_edges(files: list[FoundFile]) -> list[TableFile]:
    """Return the edge file, raising `InputError` if the folder holds several graphs or edge types."""
    roles = _by_role(files)
    (counts,) = _inspect(roles["num-node-list"])
    graphs = len(next(read_span(Span(counts), ["column_1"], (), 2, Counter())).table)
    if graphs > 1 or sum(file.location.name.startswith("edge.") for file in files) > 1:
        raise InputError(f"{counts.found.location.parent} holds several graphs or edge types; name one edge file")
    return _inspect(roles["edge"])


def ogb_nodes(files: list[FoundFile]) -> list[TableFile]:
    """Return the feature and label files as one table, or an empty list if there is neither.

    The columns are named feature_1, feature_2, … and label_1, label_2, …, without the number if there is only one.
    """
    roles = _by_role(files)
    tables = []
    for role, prefix in (("node-feat", "feature"), ("node-label", "label")):
        if role in roles:
            (table,) = _inspect(roles[role])
            assert table.dialect
            count = len(table.dialect.names)
            names = (prefix,) if count == 1 else tuple(f"{prefix}_{number}" for number in range(1, count + 1))
            dialect = replace(table.dialect, names=names, leading=(), keeps_blank_rows=True)
            tables.append(replace(table, types=dict.fromkeys(names, pa.string()), dialect=dialect))
    if len(tables) < 2:
        return tables
    features, labels = tables
    return [replace(features, types=features.types | labels.types, companions=(labels,))]


def _inspect(file: FoundFile) -> list[TableFile]:
    return inspect_files([file], _FORMAT, lambda name: False)
