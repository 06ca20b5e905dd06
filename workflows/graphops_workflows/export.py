"""`graphops export`: one output of a finished run, under the user's own column names, in a file or a database."""

import ast
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphops.errors import InputError, RunError, did_you_mean
from graphops.hashing import CANONICAL_INTEGER, node_keys
from graphops.io.databases.connection_strings import is_connection_string
from graphops.io.export import ExportRows, write_rows
from graphops.io.export.postgres_table import LONGEST_NAME_BYTES
from graphops.io.export.short_names import with_short_names
from graphops.io.ids import canonical_ids, in_space, plain
from graphops.io.location import Location
from graphops.outputs.predictions import FEATURES, Predictions
from graphops.pairs.table import PAIRS
from graphops.predict.saved_rows import VECTORS
from graphops.runtime.chain import ModelChain
from graphops.runtime.keyed_rows import LayeredRows
from graphops.tables.inspection import key_of_setting
from graphops.tasks.question import table_and_column
from graphops.update.plan import CHANGES
from graphops_workflows.progress import log
from graphops_workflows.results.chain import is_incremental, whole_chain
from graphops_workflows.results.document import Document
from graphops_workflows.results.output import UNFINISHED, OutputFolder

_BATCH_BYTES = 8 << 20  # of Arrow's values. As text they take up to four times as much, in several copies
_MOST_CLASS_COLUMNS = 100  # more would be unreadable, and PostgreSQL's rows have room for only 1,600 columns

Step = Callable[[pa.Table], pa.Table]
Sources = dict[Location, LayeredRows]  # Parquet parts, each with the nodes whose rows in it are out of date


@dataclass(frozen=True)
class Exported:
    """How many rows an export wrote, and a description of where that holds no password."""

    rows: int
    destination: str


def export(run: str, output: str, destination: str, table: str | None = None) -> Exported:
    """Write one output of a run to a file or a database table.

    Args:
        run: The output folder of `ask`, `run`, `update` or `apply`.
        output: A folder in it, such as `predictions`. `embeddings` stands for the recommended ones.
            After an update, both are whole current tables, and `changes` is upserted into a database.
        destination: A CSV, Parquet, SQLite or DuckDB file, or a PostgreSQL connection string.
        table: The table to write in a database. The default is the name of the output.
    """
    folder = OutputFolder(run)
    results = folder.results()
    chain = whole_chain(folder, results) if results else None
    is_upsert = output.strip("/") == CHANGES and bool(chain)
    sources = _current_parts(chain, output) if chain and not is_upsert else _own_parts(folder, results, output)
    parts = list(sources)
    if not is_connection_string(destination):
        for each in (folder, *(OutputFolder(run.uri) for run in (chain.runs if chain else ()))):
            _refuse_own_files(Location.of(destination), each, results)
    if folder.is_unfinished():
        log.warning("warning: a later run in %s has not finished, so these are the results before it", folder.root)
    with parts[0].open() as stream:
        empty = pq.read_schema(stream).empty_table()
    # The rows of `pairs` are the user's own, so a column `id` among them is no key of the graph.
    is_keyed = output.strip("/") != PAIRS
    name_key = _key_naming(_key_columns(results) if results else (), parts) if is_keyed else lambda batch: batch
    versions = _versions(parts)
    count = 0

    def batches() -> Iterator[pa.Table]:
        nonlocal count
        for part, replaced in sources.items():
            for batch in _read([part]):
                current = batch.filter(~replaced.contains(_node_keys(batch))) if replaced.stores else batch
                count += len(current)
                if len(current):
                    yield name_key(_with_plain_probabilities(current))
        if _versions(parts) != versions:
            raise RunError(f"another run replaced the results in {folder.root} during the export. Export them again")

    schema = name_key(_with_plain_probabilities(empty)).schema
    rows = ExportRows(schema, batches(), name_key(empty.drop_columns("embedding")).column_names if is_upsert else ())
    if output.strip("/") == FEATURES and is_connection_string(destination):
        rows = with_short_names(rows, LONGEST_NAME_BYTES)
    described = write_rows(rows, destination, table, default_table=output.partition("/")[0])
    return Exported(count, described)


def _own_parts(folder: OutputFolder, results: Document | None, output: str) -> Sources:
    """Return the files of an output in the run itself. After a full run, every vector is a change."""
    is_all_changes = output.strip("/") == CHANGES and results and not is_incremental(results)
    return dict.fromkeys(_parts(folder, results, "embeddings" if is_all_changes else output), LayeredRows([]))


def _current_parts(chain: ModelChain, output: str) -> Sources:
    """Return the files of an output in the full run and in each update, with the keys that later updates replace."""
    folders = [OutputFolder(run.uri) for run in chain.runs]
    parts = _parts(folders[0], folders[0].results(), output)
    name = parts[0].parent.path.removeprefix(f"{folders[0].root.path}/")
    updated_as = {f"embeddings/{chain.base.manifest['name']}": CHANGES, Predictions.folder: Predictions.folder}
    if name not in updated_as:
        raise InputError(
            f"updates keep only {' and '.join(updated_as)} current. {folders[0].root} has {name} as it was"
        )
    changed = chain.changed_rows(VECTORS).stores
    sources = dict.fromkeys(parts, LayeredRows(changed))
    for number, folder in enumerate(folders[1:], 1):
        sources |= dict.fromkeys(_parts(folder, folder.results(), updated_as[name]), LayeredRows(changed[number:]))
    return sources


def _node_keys(batch: pa.Table) -> np.ndarray:
    ids = canonical_ids(batch["id"], "the id").values
    return node_keys(in_space(plain(batch["space"]), ids) if "space" in batch.column_names else ids)


def _parts(folder: OutputFolder, results: Document | None, output: str) -> list[Location]:
    """Return the Parquet files of an output. `apply` for new nodes leaves such files without a metrics.json."""
    listed = results["files"] if results else folder.root.files() if (folder.private / "files.json").exists() else ()
    names = [name for name in listed if name.endswith(".parquet") and not name.startswith("_")]
    if not names:
        raise InputError(f"{folder.root} holds no results of a finished run")
    if any(name.endswith(UNFINISHED) for name in names) or (results and {*folder.missing_files(results)} & {*names}):
        raise InputError(f"some of the results in {folder.root} are missing or have been changed. Run the job again")
    outputs = list(dict.fromkeys(name.rpartition("/")[0] for name in names))
    chosen = output.strip("/")
    if below := [name for name in outputs if name.startswith(f"{chosen}/")]:
        recommended = results and results.get("recommended")
        best = f"{chosen}/{recommended['candidate']}-{recommended['layers']}" if recommended else None
        if best not in below and len(below) > 1:
            raise InputError(f"{folder.root} holds several {chosen}. Name one of: {', '.join(below)}")
        chosen = best if best in below else below[0]
    if chosen not in outputs:
        raise InputError(f"{folder.root} has no {output!r}. {did_you_mean(output, outputs)}")
    return [folder.root / name for name in names if name.rpartition("/")[0] == chosen]


def _refuse_own_files(file: Location, folder: OutputFolder, results: Document | None) -> None:
    """Refuse a file that would replace the run's inputs or outputs, or be read as one of them on the next night."""
    if file.uri.startswith(f"{folder.root.uri}/") and file.parent != folder.root:
        raise InputError(f"{file} is among the run's own files. Choose a place outside the folders of {folder.root}")
    if not results or not file.name.lower().endswith((".csv", ".parquet")):
        return
    inputs = {each["path"] for files in results["inputs"].values() for each in files}
    source = results["job"]["graph"].get("database")
    is_in_source = source and not is_connection_string(source) and str(file).startswith(f"{Location.of(source)}/")
    if str(file) in inputs or is_in_source:
        raise InputError(
            f"{file} is among the run's input tables, where the next run would read it. Choose another place"
        )


def _versions(parts: Sequence[Location]) -> list[tuple[int | None, int | None]]:
    return [(info.size, info.mtime_ns) for info in map(Location.info, parts)]


def _read(parts: Sequence[Location], columns: list[str] | None = None) -> Iterator[pa.Table]:
    for part in parts:
        with part.open() as stream:
            parquet = pq.ParquetFile(stream, buffer_size=_BATCH_BYTES, pre_buffer=False)
            # No value takes more than 8 bytes but text, which Parquet may have compressed to nothing.
            row_bytes = 8 * sum(getattr(field.type, "list_size", 1) for field in parquet.schema_arrow)
            for batch in parquet.iter_batches(max(_BATCH_BYTES // row_bytes, 1), columns=columns, use_threads=False):
                yield pa.Table.from_batches([batch])


def _key_columns(results: Document) -> tuple[str, ...]:
    """Return the names that the user's tables have for `id`, or none if they have no such name."""
    graph = results["job"]["graph"]
    tables = graph.get("tables") or {}
    if question := results["job"].get("question"):
        name, column = table_and_column(question["for_each"], list(tables), "question.for_each")
        return tuple(part.removeprefix(f"{name}.") for part in key_of_setting(column or tables[name]["id"]))
    if (of := (graph.get("labels") or {}).get("of")) in tables:
        return key_of_setting(tables[of]["id"])
    # Unless the job states the node table's id, only the notes say which column was taken for it.
    noted = (re.match(r"""graph\.nodes: id = ('[^']*'|"[^"]*")""", note) for note in results["notes"])
    node_id = graph["columns"]["id"] or next((ast.literal_eval(match[1]) for match in noted if match), None)
    return (node_id,) if node_id and not node_id.startswith(("@", "__index_level_")) else ()


def _key_naming(names: tuple[str, ...], parts: Sequence[Location]) -> Step:
    """Return the step that replaces `id`. A key of several columns is stored as one text with commas."""
    if len(names) <= 1:
        return partial(_with_key, dict.fromkeys(names or ("id",)))
    are_integers = [True] * len(names)
    for batch in _read(parts, ["id"]):
        split = pc.split_pattern(plain(batch["id"]), ",")
        if pc.any(pc.not_equal(pc.list_value_length(split), len(names))).as_py():
            log.warning("warning: some values of the key hold a comma, so it stays one column, %r", ",".join(names))
            return partial(_with_key, {",".join(names): None})
        for position in range(len(names)):
            values = pc.list_element(split, position)
            fits = pc.and_(pc.match_substring_regex(values, CANONICAL_INTEGER), pc.less(pc.utf8_length(values), 19))
            are_integers[position] &= not fits.false_count
    types = (pa.int64() if is_integer else pa.string() for is_integer in are_integers)
    return partial(_with_key, dict(zip(names, types, strict=True)))


def _with_key(key: dict[str, pa.DataType | None], batch: pa.Table) -> pa.Table:
    """Put the key's columns first. Another column that has one of their names gets the prefix `graphops_`."""
    columns = dict.fromkeys(key, batch["id"])
    if len(key) > 1:
        split = pc.split_pattern(plain(batch["id"]), ",")
        columns = {name: pc.list_element(split, position).cast(key[name]) for position, name in enumerate(key)}
    taken = {name.casefold() for name in key}
    for name in batch.drop_columns("id").column_names:
        columns[f"graphops_{name}" if name.casefold() in taken else name] = batch[name]
    return pa.table(columns, metadata=batch.schema.metadata)


def _with_plain_probabilities(batch: pa.Table) -> pa.Table:
    """Add `probability` for a yes-or-no question, and otherwise `probability_<class>` for each class."""
    classes = json.loads((batch.schema.metadata or {}).get(b"classes", "[]"))
    if "probabilities" not in batch.column_names or len(classes) > _MOST_CLASS_COLUMNS:
        return batch
    positions = {f"probability_{name}": position for position, name in enumerate(classes)}
    if [*map(repr, classes)] == ["False", "True"]:
        positions = {"probability": 1}
    elif len({name.casefold() for name in positions if len(name.encode()) <= LONGEST_NAME_BYTES}) < len(classes):
        return batch  # a database could not tell the columns apart
    for name, position in positions.items():
        if name not in batch.column_names:
            column = pc.list_element(batch["probabilities"], position)
            batch = batch.add_column(batch.column_names.index("probabilities"), name, column)
    return batch
