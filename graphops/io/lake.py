"""Listing the Parquet files of a Delta or Iceberg table.

The format's own library says which files, columns and deleted rows make up a version. graphops reads the files itself.
"""

import dataclasses
import os
import posixpath
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import util
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from graphops.errors import GraphopsError, InputError
from graphops.io.location import Location, is_uri
from graphops.io.partition_range import PartitionRange
from graphops.io.settings import LakeTable

_READABLE_DELTA_FEATURES = {
    *("columnMapping", "deletionVectors", "timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"),
    *("typeWidening", "typeWidening-preview", "variantType", "variantType-preview"),  # variant columns are not used
}


class LakeColumn(NamedTuple):
    """A column of the table's current schema, and how to find it in files that were written before a rename."""

    name: str
    field_id: str  # its Parquet field id, or "" if the table does not use ids
    stored_names: tuple[str, ...]  # the names that it may have in a file without field ids
    type: pa.DataType


@dataclass(frozen=True)
class LakeFile:
    """What the table's metadata says about reading one data file."""

    columns: tuple[LakeColumn, ...]
    deleted: bytes = b""  # the positions of its deleted rows, as little-endian int64
    # The values that graph.partitions selects in columns by which this file is not partitioned, to filter its rows.
    wanted: Mapping[str, tuple[str, ...] | PartitionRange] = dataclasses.field(default_factory=dict)

    def deleted_rows(self) -> np.ndarray:
        return np.frombuffer(self.deleted, "<i8")

    @property
    def digest(self) -> str:
        """A hash of this metadata. A new table version can change a file's rows or columns without touching it."""
        return xxhash.xxh3_64_hexdigest(repr((self.columns, self.wanted)).encode() + self.deleted)


class Listed(NamedTuple):
    """One data file of a table version, with its partition values as text."""

    location: Location
    partition: dict[str, str | None]
    lake: LakeFile


def list_version(table: LakeTable, key: str) -> tuple[list[Listed], str]:
    """Return the data files of the requested version, and a description of that version for the run's notes.

    `key` is the job key that names the table, for error messages.
    """
    library = "deltalake" if table.delta else "pyiceberg"
    extra = "delta" if table.delta else "iceberg"
    if util.find_spec(library) is None:
        raise InputError(f"{key} is a table in {extra.title()} format. Run `pip install 'graphops[{extra}]'`")
    with _as_input_error(f"{key}: cannot read the {extra.title()} table {table.delta or table.iceberg}"):
        return _list_delta(table) if table.delta else _list_iceberg(table)


@contextmanager
def _as_input_error(what: str) -> Iterator[None]:
    """Re-raise any library error as an `InputError` that starts with `what` and keeps the message's first line."""
    try:
        yield
    except GraphopsError:
        raise
    except Exception as error:
        raise InputError(
            f"{what}: {str(error).strip().splitlines()[0] if str(error) else type(error).__name__}"
        ) from error


def _as_text(values: dict[str, Any]) -> dict[str, str | None]:
    def spelled(value: Any) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    return {name: None if value is None else spelled(value) for name, value in values.items()}


def _pack_positions(rows: np.ndarray) -> bytes:
    return np.unique(rows).astype("<i8").tobytes()


def _list_delta(settings: LakeTable) -> tuple[list[Listed], str]:
    from deltalake import DeltaTable

    root = Location.of(settings.delta or "")
    table = DeltaTable(root.root + root.path, version=settings.version, storage_options=_delta_options(root))
    for feature in sorted(set(table.protocol().reader_features or ()) - _READABLE_DELTA_FEATURES):
        raise InputError(f"the Delta table {root} uses {feature}, which graphops cannot read")
    columns = []
    for field in pa.schema(table.schema().to_arrow()):
        physical = (field.metadata or {}).get(b"delta.columnMapping.physicalName", field.name.encode()).decode()
        by_id = table.metadata().configuration.get("delta.columnMapping.mode") == "id"
        field_id = field.metadata[b"delta.columnMapping.id"].decode() if by_id else ""
        columns.append(LakeColumn(field.name, field_id, (physical,), field.type))
    deleted = {
        unquote(posixpath.basename(batch["filepath"][row].as_py())): _pack_positions(
            np.flatnonzero(~np.asarray(kept.values))
        )
        for batch in pa.RecordBatchReader.from_stream(table.deletion_vectors())
        for row, kept in enumerate(batch["selection_vector"])
    }
    listed = []
    actions = pa.table(table.get_add_actions())
    for action in actions.select([name for name in ("path", "partition") if name in actions.column_names]).to_pylist():
        path = unquote(action["path"])
        file = LakeFile(tuple(columns), deleted.get(posixpath.basename(path), b""))
        listed.append(
            Listed(Location.of(path) if is_uri(path) else root / path, _as_text(action.get("partition") or {}), file)
        )
    if sum(bool(each.lake.deleted) for each in listed) != sum(map(bool, deleted.values())):
        raise InputError(f"the Delta table {root} has deletion vectors that do not each match one file")
    return listed, f"version {table.version()} of the Delta table {root}"


def _list_iceberg(settings: LakeTable) -> tuple[list[Listed], str]:
    from pyiceberg.catalog import load_catalog
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.table import StaticTable
    from pyiceberg.transforms import IdentityTransform

    name = settings.iceberg or ""
    table = (
        load_catalog(settings.catalog).load_table(name)
        if settings.catalog
        else StaticTable.from_metadata(_without_query(Location.of(name)), _iceberg_options(Location.of(name)))
    )
    scan = table.scan(snapshot_id=settings.version)
    schema = scan.projection()
    snapshot = scan.snapshot()
    if snapshot is None:
        raise InputError(f"the Iceberg table {name} has no such snapshot")
    for field in (field for field in schema.fields if field.initial_default is not None):
        raise InputError(f"the Iceberg table {name} has a default value for {field.name!r}, which graphops cannot read")
    types = schema_to_pyarrow(schema)
    mapped_names = {each.field_id: tuple(each.names) for each in table.name_mapping() or ()}
    columns = tuple(
        LakeColumn(
            each.name, str(each.field_id), mapped_names.get(each.field_id, (each.name,)), types.field(each.name).type
        )
        for each in schema.fields
    )
    listed = []
    query = "" if settings.catalog else Location.of(name).query
    for task in scan.plan_files():
        for file in (file for file in (task.file, *task.delete_files) if file.file_format != "PARQUET"):
            raise InputError(
                f"the Iceberg table {name} has a file in {file.file_format.value}, which graphops cannot read"
            )
        partition = {}
        for position, field in enumerate(table.specs()[task.file.spec_id].fields):
            if isinstance(field.transform, IdentityTransform) and (column := schema.find_column_name(field.source_id)):
                value = task.file.partition[position]
                kind = schema.find_type(field.source_id)
                partition[column] = None if value is None else field.transform.to_human_string(kind, value)
        deleted = [
            _deleted_in(_iceberg_location(each.file_path, query), task.file.file_path) for each in task.delete_files
        ]
        file = LakeFile(columns, _pack_positions(np.concatenate([np.empty(0, int), *deleted])))
        listed.append(Listed(_iceberg_location(task.file.file_path, query), partition, file))
    return listed, f"snapshot {snapshot.snapshot_id} of the Iceberg table {name}"


def _iceberg_location(path: str, query: str) -> Location:
    """Return the location of a path from Iceberg's metadata, which is literal although it looks like a URI.

    `query` holds the connection settings of the table's object store.
    """
    location = Location.of(path.removeprefix("file://").removeprefix("file:"))
    return location if location.is_local else dataclasses.replace(location, query=query)


def _deleted_in(delete_file: Location, data_file: str) -> np.ndarray:
    """Return the rows of `data_file` that an Iceberg position delete file removes."""
    with delete_file.open() as source:
        return pq.read_table(source, columns=["pos"], filters=[("file_path", "==", data_file)])["pos"].to_numpy()


def _without_query(location: Location) -> str:
    return location.root + location.path


def _s3_endpoint(location: Location) -> tuple[str | None, str | None]:
    """Return the S3 endpoint and region that Arrow would use: from the URI's query, or else the environment."""
    query = dict(parse_qsl(location.query.removeprefix("?")))
    endpoint = query.get("endpoint_override") or os.environ.get("AWS_ENDPOINT_URL")
    if endpoint and "://" not in endpoint:
        endpoint = f"{query.get('scheme', 'https')}://{endpoint}"
    region = query.get("region") or os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return (endpoint, region) if location.root.startswith("s3:") else (None, None)


def _delta_options(location: Location) -> dict[str, str]:
    endpoint, region = _s3_endpoint(location)
    options = {"aws_endpoint_url": endpoint, "aws_region": region}
    options["aws_allow_http"] = "true" if endpoint and endpoint.startswith("http:") else None
    return {name: value for name, value in options.items() if value}


def _iceberg_options(location: Location) -> dict[str, str]:
    options = zip(("s3.endpoint", "s3.region"), _s3_endpoint(location), strict=True)
    return {name: value for name, value in options if value}
