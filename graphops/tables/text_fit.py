"""Fits the principal components of a linked table's text columns, on a sample of strings up to the last cutoff."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.hashing import node_keys
from graphops.io.features import FeatureColumn, text_rows
from graphops.io.ids import plain
from graphops.io.prose import pack_projection, shortened, weighted
from graphops.io.tables import Batch
from graphops.matrix.arrays import on_host
from graphops.matrix.axes import principal_axes
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import LinkedTable
from graphops.tables.joins import ORDER, Joins, Piece, Rows, whole
from graphops.tables.scan import scan, times_in

# These three sizes are judgements.
OWN_COMPONENTS = 128  # The number of components for the text of the entity table.
OTHER_COMPONENTS = 24  # Other tables get fewer, because each component has several statistics along each join path.
_SAMPLED_STRINGS = 4000
_TEXT = "text"


def with_fitted_text(joins: Joins, table: LinkedTable, until: float) -> Plan[LinkedTable]:
    """Return the table with a projection for each text column, fitted on its rows up to the time `until`."""
    columns = list(table.features.columns)
    for position, column in enumerate(columns):
        if column.kind == "text":
            names = [column.name, *([table.clock.column] if table.clock else [])]
            rows = scan(table, names, (), 1000, partial(_strings, table=table, name=column.name, until=until))
            sample = yield from joins.gather(Rows(tuple(partial(_sampled, piece) for piece in rows.pieces), 0))
            (fitted,) = yield from joins.run([partial(_fit, sample=sample, column=column)])
            columns[position] = replace(column, projection=fitted.info)
    return replace(table, features=replace(table.features, columns=tuple(columns)))


def _strings(batch: Batch, order: np.ndarray, *, table: LinkedTable, name: str, until: float) -> pa.Table:
    """Return a sample of a batch's distinct strings, from the rows up to the time `until`."""
    times = times_in(batch, table, if_missing=-np.inf)
    texts = shortened(plain(batch.table[name])).filter(times <= until).drop_null().unique()
    return _first_by_hash(pa.table({_TEXT: texts, ORDER: node_keys(texts).view(np.int64)}))


def _first_by_hash(rows: pa.Table) -> pa.Table:
    """Return the distinct strings with the lowest hashes, which is a sample that does not depend on the sharding."""
    return rows.take(np.unique(rows[ORDER].to_numpy(), return_index=True)[1][:_SAMPLED_STRINGS])


def _sampled(piece: Piece) -> Iterator[pa.Table]:
    yield _first_by_hash(whole(piece))


def _fit(writer: BundleWriter, sample: Piece, column: FeatureColumn) -> str:
    """Fit IDF weights and principal components, and return them packed as text."""
    texts = plain(_first_by_hash(whole(sample))[_TEXT])
    rows = text_rows(pa.concat_arrays([texts, pa.array([""], texts.type)]), column)
    idf = np.ones(rows.shape[1])
    if not column.encoder:
        document_counts = np.bincount(rows.indices, minlength=rows.shape[1])
        idf = np.log(rows.shape[0] / document_counts.clip(1)) * (document_counts > 1)
        rows = weighted(rows, idf).tocsr()
    axes = np.zeros((rows.shape[1], column.width), np.float32)
    if count := min(column.width, len(texts) // 2):
        components = on_host(principal_axes(rows, count, 0))
        axes[:, : components.shape[1]] = components
    return pack_projection(idf, axes)
