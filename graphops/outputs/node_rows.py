"""Writing the files of fixed-size records in which a saved model looks up its nodes by key."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import xxhash

from graphops.graph import blocks
from graphops.io.location import Location
from graphops.outputs.parts import Part, part_units
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.keyed_rows import Fields, fences_of, packed_rows
from graphops.runtime.units import Plan, Receipt, run_units
from graphops.sampling.plan import Context

_PART_ROWS = 1 << 18  # the most rows in one file; a judgement

Values = tuple[np.ndarray, Mapping[str, np.ndarray]]  # some nodes' keys, and their values of each field


class StagedRows(NamedTuple):
    """Files of records that are waiting in the staging folder."""

    fields: Fields
    parts: Sequence[Part]
    receipts: Sequence[Receipt[Part]]  # their bundles hold the files' sparse indexes of keys ("fences")


class RowWriter:
    """Writes one file of records, which must be added in ascending order of key."""

    def __init__(self, writer: BundleWriter, fields: Fields, staging: Location, prefix: str = "") -> None:
        """Open the file. A unit that writes several gives each a `prefix`, for its name and its index in the bundle."""
        self._writer = writer
        self._fields = fields
        self._prefix = prefix
        self._name = f"{prefix}{writer.attempt}.rows"
        self._sink = (staging / self._name).create()
        self._checksum = xxhash.xxh3_64()
        self._keys = [np.empty(0, np.uint64)]

    def add(self, keys: np.ndarray, values: Mapping[str, np.ndarray]) -> None:
        self._keys.append(keys)
        if self._fields:
            self._write(packed_rows(self._fields, keys, values))

    def close(self) -> Part:
        keys = np.concatenate(self._keys)
        self._write(keys.astype("<u8"))
        self._writer.add(f"{self._prefix}fences", fences_of(keys))
        with self._sink:
            return Part(name=self._name, size=self._sink.tell(), checksum=self._checksum.hexdigest())

    def _write(self, values: np.ndarray) -> None:
        data = values.view(np.uint8)
        self._checksum.update(data.data)
        self._sink.write(data)


def write_rows(
    context: Context,
    folder: Location,
    fields: Fields,
    open_values: Callable[[], Callable[[slice], Values]],
    staging: Location,
) -> Plan[StagedRows]:
    """Write the records that `open_values` gives for all nodes, with one unit for each part."""
    row_bytes = 20 + sum(count * np.dtype(kind).itemsize for _, kind, count in fields)
    work = partial(_write_rows, fields=fields, open_values=open_values, staging=staging, step=(1 << 23) // row_bytes)
    units = part_units(context.graph, folder, work, staging, part_rows=_PART_ROWS, row_bytes=row_bytes, holds=1 << 27)
    receipts = yield from run_units(units)
    return StagedRows(fields, [receipt.info for receipt in receipts], receipts)


def _write_rows(
    writer: BundleWriter,
    shard: int,
    part: slice,
    *,
    fields: Fields,
    open_values: Callable[[], Callable[[slice], Values]],
    staging: Location,
    step: int,
) -> Part:
    values_of = open_values()
    rows = RowWriter(writer, fields, staging)
    for block in blocks(part.start, part.stop, step):
        rows.add(*values_of(block))
    return rows.close()
