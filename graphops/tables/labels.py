"""Reads the ids and labels of a label table, and chooses the type in which outputs give the ids."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.ids import plain
from graphops.io.kinds import read_scalars
from graphops.io.tables import Batch
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.inspection import LabelTable
from graphops.tables.joins import ORDER, Joins, Piece, Rows
from graphops.tables.scan import ID, key_columns, spelling_of


def ids_in(batch: Batch, order: np.ndarray, labels: LabelTable) -> dict[str, pa.Array]:
    """Return a batch's row order and entity key columns, and raise an error for a row without an id."""
    columns = {ORDER: pa.array(order)} | key_columns(batch, labels.id, ID, spelled=True)
    for row in pc.indices_nonzero(columns[ID].is_null())[:1].to_pylist():
        raise InputError(f"{batch.where(labels.id[0], row)} has no id")
    return columns


def read_label(batch: Batch, labels: LabelTable, column: str) -> pa.Array:
    """Return one label column of a batch, parsed as numbers if it holds numbers written as text."""
    if labels.number_form is None:
        return plain(batch.table[column])
    return pa.array(read_scalars(batch, column, "number", labels.number_form), from_pandas=True)


def users_id_type(declared: tuple[pa.DataType, ...]) -> pa.DataType:
    """Return the type in which outputs give the ids, from the types that the user's files declare.

    It is text if the files declare no type or several, and for a key of several columns.
    """
    types = {kind for kind in declared if not pa.types.is_null(kind)}
    kind = types.pop() if len(types) == 1 else pa.string()
    return pa.int64() if pa.types.is_floating(kind) else kind


def settled_id_type(joins: Joins, rows: Rows, key: str, declared: tuple[pa.DataType, ...]) -> Plan[pa.DataType]:
    """Return the type in which outputs give the ids, reading the ids if their files declare no type.

    Ids from a text file become integers if every one of them is written as an integer.
    """
    if declared or not all((yield from joins.each(rows, partial(_are_integers, key=key)))):
        return users_id_type(declared)
    return pa.int64()


def _are_integers(writer: BundleWriter, piece: Piece, key: str) -> bool:
    spelled = (rows[spelling_of(key)].unique() for rows in piece())
    return all(
        pc.all(pc.match_substring_regex(ids, "^(0|-?[1-9][0-9]{0,17})$"), min_count=0).as_py() for ids in spelled
    )
