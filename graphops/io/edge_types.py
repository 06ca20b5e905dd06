"""Reading the types of edges, and of the nodes at their ends, from a batch of an edge table."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.edge_types import MAX_TYPE_NAMES, EdgeType
from graphops.errors import InputError
from graphops.io.columns import EdgeColumns
from graphops.io.ids import SPACE_SEPARATOR, TEXT, canonical_ids, plain
from graphops.io.settings import SPACES_BY_TYPE, GraphSource
from graphops.io.tables import Batch
from graphops.io.vectors import numbers


def node_type_names(batch: Batch, column: str) -> pa.Array:
    """Return a column of node types as the names of id spaces."""
    types = plain(batch.table[column]).cast(TEXT)
    for row in pc.indices_nonzero(pc.match_substring(types, SPACE_SEPARATOR).fill_null(True))[:1].to_pylist():
        raise InputError(f"{batch.where(column, row)} holds {types[row].as_py()!r}. A type is a name without a colon")
    return types


def type_names(batch: Batch, columns: EdgeColumns, source: GraphSource) -> pa.Array | None:
    """Return the name of each edge's type, which is empty where it has none, or None if the table has no types.

    Without a column of its own, a type is named after the types of the two nodes, as in "author and paper".
    """
    if columns.type:
        values = plain(batch.table[columns.type])
        return pc.if_else(values.is_null(nan_is_null=True), pa.scalar("", TEXT), values.cast(TEXT))
    if source.id_spaces != SPACES_BY_TYPE or source.columns.type is False:
        return None
    ends = [node_type_names(batch, name) for name in columns.node_types]
    if source.directed:
        return pc.binary_join_element_wise(*ends, pa.scalar(" to ", TEXT))
    return pc.binary_join_element_wise(pc.min_element_wise(*ends), pc.max_element_wise(*ends), pa.scalar(" and ", TEXT))


def require_few_types(count: int) -> None:
    """Refuse a table whose edges have more than `MAX_TYPE_NAMES` distinct types."""
    if count > MAX_TYPE_NAMES:
        raise InputError(
            f"graph.edges has over {MAX_TYPE_NAMES:,} types of edge, the limit. "
            "Set graph.columns.type to a column with fewer values, or to false"
        )


def count_types(batch: Batch, columns: EdgeColumns, source: GraphSource) -> dict[EdgeType, int]:
    """Count a batch's edges by type and sign. The result is empty if the table can have neither."""
    names = type_names(batch, columns, source)
    is_negative = np.zeros(len(batch.table), bool)
    if columns.weight and source.bad_weights == "stop":
        is_negative = numbers(batch.table[columns.weight], batch.where(columns.weight), batch.first_row) < 0
    elif names is None:
        return {}
    rows = pa.table({"name": pa.repeat("", len(is_negative)) if names is None else names, "is_negative": is_negative})
    counted = rows.group_by(rows.column_names, use_threads=False).aggregate([([], "count_all")])
    require_few_types(pc.count_distinct(counted["name"]).as_py())
    return {EdgeType(each["name"], each["is_negative"]): each["count_all"] for each in counted.to_pylist()}


def id_with_two_types(batches: Sequence[Batch], columns: EdgeColumns) -> str | None:
    """Return an id to which the columns of node types give more than one type in these batches, if there is one."""
    mentions = [
        pa.table(
            {
                "id": canonical_ids(batch.table[end], batch.where(end)).values.cast(TEXT),
                "type": plain(batch.table[node_type]).cast(TEXT),
            }
        )
        for batch in batches
        for end, node_type in zip((columns.source, columns.target), columns.node_types, strict=True)
    ]
    if not mentions:
        return None
    counted = pa.concat_tables(mentions).drop_null().group_by("id").aggregate([("type", "count_distinct")])
    return pc.min(counted.filter(pc.field("type_count_distinct") > 1)["id"]).as_py()
