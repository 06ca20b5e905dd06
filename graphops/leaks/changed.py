"""The check for a column of the entities that differs between two exports, which proves that it is overwritten.

A saved model keeps checksums of some entities' cells. A later run on newer tables compares them.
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
from graphops.tables.rows import Draw, Tables
from graphops.tables.scan import ID

_SAMPLED_ENTITIES = 500  # A column that changes for one entity in twenty then shows about 25 changes.


def checksums(tables: Tables, of: str) -> Plan[Checksums | None]:
    """Return checksums of a sample of the entities, or None if they have no columns.

    The sample is drawn by key, so that of a table which has grown lies within the earlier one.
    """
    table = tables.dataset.tables[of]
    columns = [each for each in attributes(tables.dataset, of) if each.kind != "text"]  # Text vectors are not exact.
    if not (table.files and table.id and columns):
        return None
    rows = yield from tables.keyed(of, columns, only=[ID])
    share = min(_SAMPLED_ENTITIES / max(table.rows, 1), 1)
    chosen = (
        Draw(of, share)
        .among(rows.where(pc.field(ID).is_valid()), ID)
        .map(partial(with_records, table=of, columns=columns))
    )
    sample = yield from tables.joins.gather(chosen)
    return (yield from tables.joins.run([partial(_checksums, sample)]))[0].info


def _checksums(sample: Piece, writer: BundleWriter) -> Checksums:
    rows = whole(sample).sort_by(ID)
    keys = rows[ID].to_numpy()
    sums: dict[str, np.ndarray] = {}
    for name, feature in features_in(rows).items():
        if feature.origin and (column := feature.origin.column):
            values = np.nan_to_num(rows[name].to_numpy().astype(np.float64), nan=np.inf) + 0.0
            sums[column] = mix(sums.get(column, keys.view(np.uint64)) * GOLDEN + values.view(np.uint64))
    # One byte misses a change in 256, and says next to nothing about the value.
    return Checksums(
        keys=keys.tolist(), cells={name: each.astype(np.uint8).tobytes().hex() for name, each in sums.items()}
    )


def changed_columns(before: Checksums, now: Checksums, of: str, fixed: Collection[Origin]) -> Iterator[Finding]:
    """Yield each column that has changed for enough of the entities that both exports have."""
    shared, *places = np.intersect1d(before["keys"], now["keys"], return_indices=True)
    for column in (column for column in before["cells"] if column in now["cells"] and Origin(of, column) not in fixed):
        cells = (np.frombuffer(bytes.fromhex(each["cells"][column]), np.uint8) for each in (before, now))
        changes = int(np.not_equal(*(each[rows] for each, rows in zip(cells, places, strict=True))).sum())
        if changes >= LEAST_ROWS:  # Fewer may be corrections.
            yield Finding(
                Origin(of, column),
                f"it changed for {changes} of {len(shared)} sampled entities between two exports, so past questions "
                "would read a later value than they could have known",
            )
