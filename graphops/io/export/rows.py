"""The rows to export, and their conversion for destinations that have fewer types than Arrow."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import TEXT, canonical_ids, plain
from graphops.io.vectors import is_list


@dataclass(frozen=True)
class ExportRows:
    """A stream of tables with one schema. It can be read once, and an error in it aborts the export."""

    schema: pa.Schema
    batches: Iterable[pa.Table]
    upsert_on: Sequence[str] = ()  # if set, a database table keeps its rows with other values in these columns

    def converted(self, convert: Callable[[pa.Array], pa.Array]) -> "ExportRows":
        """Apply a function to every column. The type of its result may depend only on the column's type."""

        def convert_all(batch: pa.Table) -> pa.Table:
            return pa.table([convert(plain(column)) for column in batch.columns], batch.column_names)

        return ExportRows(convert_all(self.schema.empty_table()).schema, map(convert_all, self.batches), self.upsert_on)


def is_float_list(arrow_type: pa.DataType) -> bool:
    return is_list(arrow_type) and pa.types.is_floating(arrow_type.value_type)


def as_scalars(values: pa.Array) -> pa.Array:
    """Turn lists and structs into JSON text, and binary ids into their usual text. Leave other types as they are."""
    if pa.types.is_nested(values.type):
        return _as_json(values)
    if pa.types.is_fixed_size_binary(values.type) or values.type in (pa.binary(), pa.large_binary()):
        return canonical_ids(values, "the id").values.cast(TEXT)
    return values


def _as_json(values: pa.Array) -> pa.Array:
    if is_float_list(values.type):  # DuckDB would print each float32 with the 17 digits of a float64
        lists = values.cast(pa.large_list(values.type.value_type))
        numbers = pc.if_else(pc.is_finite(lists.values), lists.values, None).cast(TEXT).fill_null("null")
        joined = pc.binary_join(pa.LargeListArray.from_arrays(lists.offsets, numbers), pa.scalar(",", TEXT))
        parts = pa.scalar("[", TEXT), pc.if_else(values.is_valid(), joined, None), pa.scalar("]", TEXT)
        return pc.binary_join_element_wise(*parts, pa.scalar("", TEXT))
    import duckdb

    with duckdb.connect() as connection:
        connection.execute("set timezone = 'UTC'")
        unsliced = pa.concat_arrays([values])  # DuckDB 1.4 misreads a slice of a list of structs
        as_json = connection.from_arrow(pa.table({"value": unsliced})).select("to_json(value)::varchar")
        return plain(pa.table(as_json).column(0)).cast(TEXT)
