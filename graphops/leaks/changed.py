"""Detects entity columns that are overwritten, by comparing two exports of the same table.

A saved model keeps checksums of the cells of a sample of entities. A later run on newer tables compares them.
"""

from collections.abc import Collection, Iterator
from functools import partial

import numpy as np
import pyarrow.compute as pc

from graphops.hashing import GOLDEN, mix
from graphops.leaks.finding import Finding
from graphops.leaks.thresholds import LEAST_ROWS
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.dataset import Checksums
from graphops.tables.describe import with_records
from graphops.tables.features import Origin, features_in
from graphops.tables.joins import Piece, whole
from graphops.tables.paths import attributes
from graphops.tables.rows import EntitySample, Tables
from graphops.tables.scan import ID

_SAMPLED_ENTITIES = 500  # A column that changes for one entity in twenty then shows about 25 changes.


def checksums(tables: Tables, of: str) -> Plan[Checksums | None]:
    """Return checksums of a sample of the entity table `of`, or None if it has no columns to compare.

    Entities are sampled by a hash of their key. After the table has grown, the older entities in the new sample were
    therefore all in the earlier sample too.
    """
    table = tables.dataset.tables[of]
    columns = [each for each in attributes(tables.dataset, of) if each.kind != "text"]  # Text vectors are not exact.
    if not (table.files and table.id and columns):
        return None
    rows = yield from tables.keyed(of, columns, only=[ID])
    sampling_rate = min(_SAMPLED_ENTITIES / max(table.rows, 1), 1)
    sampled_rows = (
        EntitySample(of, sampling_rate)
        .among(rows.where(pc.field(ID).is_valid()), ID)
        .map(partial(with_records, table=of, columns=columns))
    )
    sample = yield from tables.joins.gather(sampled_rows)
    return (yield from tables.joins.run([partial(_checksums, sample)]))[0].info


def _checksums(sample: Piece, writer: BundleWriter) -> Checksums:
    """Hash each of the user's columns to one byte for each sampled entity."""
    rows = whole(sample).sort_by(ID)
    keys = rows[ID].to_numpy()
    hashes: dict[str, np.ndarray] = {}
    for name, feature in features_in(rows).items():
        if feature.origin and (column := feature.origin.column):
            # Equal values must have equal bits: every NaN becomes infinity, and adding 0.0 turns -0.0 into 0.0.
            values = np.nan_to_num(rows[name].to_numpy().astype(np.float64), nan=np.inf) + 0.0
            hashes[column] = mix(hashes.get(column, keys.view(np.uint64)) * GOLDEN + values.view(np.uint64))
    # A one-byte checksum misses only one change in 256, and reveals almost nothing about the value.
    return Checksums(
        keys=keys.tolist(), cells={name: each.astype(np.uint8).tobytes().hex() for name, each in hashes.items()}
    )


def changed_columns(before: Checksums, now: Checksums, of: str, fixed: Collection[Origin]) -> Iterator[Finding]:
    """Yield each column whose value changed for enough of the entities that are in both exports."""
    shared_keys, *positions = np.intersect1d(before["keys"], now["keys"], return_indices=True)
    for column in (column for column in before["cells"] if column in now["cells"] and Origin(of, column) not in fixed):
        cells = (np.frombuffer(bytes.fromhex(each["cells"][column]), np.uint8) for each in (before, now))
        changes = int(np.not_equal(*(each[rows] for each, rows in zip(cells, positions, strict=True))).sum())
        if changes >= LEAST_ROWS:  # A smaller number of changes may be manual corrections.
            yield Finding(
                Origin(of, column),
                f"it changed for {changes} of {len(shared_keys)} sampled entities between two exports, so past "
                "questions would read a later value than they could have known",
            )
