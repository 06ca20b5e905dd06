"""Shortening column names for a database that limits their length, which the readable names of features may exceed."""

import pyarrow as pa

from graphops.hashing import digest
from graphops.io.export.rows import ExportRows

_DIGEST_LETTERS = 8  # Two of 4,096 names that start and end alike then collide in one table of 500.


def with_short_names(rows: ExportRows, longest: int) -> ExportRows:
    """Replace the middle of each name of over `longest` bytes by its digest, which is the same every night."""
    names = [_shortened(name, longest) for name in rows.schema.names]
    schema = pa.schema(field.with_name(name) for field, name in zip(rows.schema, names, strict=True))
    return ExportRows(schema, (batch.rename_columns(names) for batch in rows.batches))


def _shortened(name: str, longest: int) -> str:
    encoded = name.encode()
    if len(encoded) <= longest:
        return name
    middle = f"~{digest(name)[:_DIGEST_LETTERS]}~"
    kept = (longest - len(middle)) // 2
    return encoded[:kept].decode(errors="ignore") + middle + encoded[-kept:].decode(errors="ignore")
