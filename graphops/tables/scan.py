"""Reads a table's files lazily, in partitions, as hashed keys, times and float features.

The names of columns that are not features start with @. The features that come from one source, such as the one-hot
columns of a category, form a *group*, which is what the explanation of a prediction names. A feature's name is that of
its group, followed by `DETAIL` and whatever sets the feature apart within the group.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.hashing import GOLDEN, mix, node_keys
from graphops.io.features import FeatureColumn, Features, column_words, encode_features, kind_advice, read_numeric
from graphops.io.ids import TEXT, canonical_ids, is_text, plain, value_type
from graphops.io.inputs import Table
from graphops.io.kinds import read_scalars, stray_cells
from graphops.io.settings import ROW_NUMBER
from graphops.io.tables import Batch, Span, TableFile, group_spans, read_span
from graphops.io.vectors import as_lists
from graphops.tables.clocks import Clock
from graphops.tables.dataset import Dataset, Key, LinkedTable
from graphops.tables.joins import ORDER, SHARD_BYTES, Rows

ID = "@id"  # the column with the hash of the primary key
TIME = "@time"  # the column with the time from which a row exists, or with an example's cutoff
WEIGHT = "@weight"
DETAIL = "\x1f"  # the ASCII unit separator, which ends the group in a feature's name
DATE = DETAIL + "date"  # the suffix of a feature that holds dates
WIDEST_ATTRIBUTE = 32  # A wider vector is a feature only in the entity table, and is not read along join paths.
_MOST_ROWS = 1 << 20  # the most rows in a batch
# A table of up to this many batches gets a task for each, which keeps more workers busy. A larger one gets a task for
# every two, because many tasks slow the shuffles.
_FEW_TASKS = 128
_ROW_BITS = 36  # A row's `ORDER` has its task's number in the high bits, and its position in the task in these.

Read = Callable[[Batch, np.ndarray], pa.Table]  # takes a batch, and its rows' positions in the table's files


def key_of(link: str) -> str:
    """Return the name of the column that holds a foreign key's hash."""
    return f"@key/{link}"


def spelling_of(key: str) -> str:
    """Return the name of the column that holds a key as the user wrote it."""
    return f"@text{key}"


def rare_word_of(column: str) -> str:
    """Return the name of the column that numbers the rarer values of a category."""
    return f"@rare/{column}"


def group_of(column: str) -> str:
    """Return the group name for a user's column. A name that starts with @, as in some logs, is put in brackets."""
    group = column.replace(DETAIL, "\N{SYMBOL FOR UNIT SEPARATOR}")
    return f"({group})" if group.startswith("@") else group


def is_feature(name: str) -> bool:
    return not name.startswith("@")


def times_of(table: pa.Table) -> np.ndarray:
    """Return the last moment that each row may see, in microseconds since 1970 where times are dates."""
    return table[TIME].to_numpy()


def key_columns(batch: Batch, columns: Key, name: str, *, spelled: bool = False) -> dict[str, pa.Array]:
    """Return the key's hash under `name`, and with `spelled` its text too. A key is null if any of its columns is."""
    parts = [canonical_ids(batch.table[column], batch.where(column)).values for column in columns]
    keys = combined_hash(map(_hash_ids, parts))
    nulls = [part.is_null().to_numpy(zero_copy_only=False) for part in parts if part.null_count]
    hashed = {name: pa.array(keys, mask=np.any(nulls, axis=0) if nulls else None)}
    if spelled:
        hashed[spelling_of(name)] = pc.binary_join_element_wise(
            *(part.cast(TEXT) for part in parts), pa.scalar(",", TEXT)
        )
    return hashed


def combined_hash(hashes: Iterable[np.ndarray]) -> np.ndarray:
    """Return the hash of a key as int64, from the hashes of its columns."""
    words = (each.view(np.uint64) for each in hashes)
    return reduce(lambda keys, more: mix(keys * GOLDEN + more), words).view(np.int64)


def _hash_ids(ids: pa.Array) -> np.ndarray:
    """Hash ids without their trailing spaces, which SQL's CHAR columns add and its comparisons ignore."""
    ids = ids.fill_null("" if ids.type == TEXT else 0) if ids.null_count else ids
    return node_keys(pc.utf8_rtrim(ids, " ") if ids.type == TEXT else ids)


def scan(table: Table, columns: Sequence[str], ids: Sequence[str], row_bytes: int, read: Read) -> Rows:
    """Return the rows that `read` makes of a table's batches. Nothing is read until a unit runs.

    Args:
        table: The table to read.
        columns: The columns that `read` needs.
        ids: Those of them that hold ids.
        row_bytes: The size of one row that `read` returns, which sets the size of the batches.
        read: Turns a batch into the wanted columns.
    """
    names = list(dict.fromkeys(columns)) or list(table.files[0].types)[:1]
    # A row may be larger as it is read than as it is returned, for example if it holds long text.
    stored_bytes = 4 * sum(file.found.size for file in table.files) // max(table.rows, 1)
    rows = int(np.clip(SHARD_BYTES // max(row_bytes, stored_bytes), 1, _MOST_ROWS))
    task_rows = rows if table.rows <= _FEW_TASKS * rows else 2 * rows
    # A range of a text file's bytes does not know the number of its first row.
    tasks = group_spans(table.files, task_rows, cut_text=ROW_NUMBER not in names) or [[]]
    read_task = partial(_read, table.files[0], names, ids, rows, read)
    return Rows(tuple(partial(read_task, spans, task) for task, spans in enumerate(tasks)), table.rows * row_bytes)


def _read(
    first_file: TableFile, names: list[str], ids: Sequence[str], rows: int, read: Read, spans: Sequence[Span], task: int
) -> Iterator[pa.Table]:
    """Yield one task's rows. Small batches are joined, and even no rows give a table, which shows the columns."""
    first = task << _ROW_BITS
    pending: list[pa.Table] = []
    for batch in (batch for span in spans for batch in read_span(span, names, ids, rows, Counter())):
        if sum(map(len, pending)) >= rows // 2:
            yield pa.concat_tables(pending, promote_options="permissive").combine_chunks()
            pending.clear()
        pending.append(read(batch, first + np.arange(len(batch.table))))
        first += len(batch.table)
    empty = pa.table({name: pa.array([], first_file.types.get(first_file.column(name) or "")) for name in names})
    pending = pending or [read(Batch(empty, first_file, 0), np.arange(0))]
    yield pa.concat_tables(pending, promote_options="permissive").combine_chunks()


def is_date(batch: Batch, feature: FeatureColumn) -> bool:
    """Return whether a feature holds dates, unlike a duration or a time of day."""
    kind = plain(batch.table[feature.name].slice(0, 0)).type
    return feature.kind == "time" and (bool(feature.form) or pa.types.is_date(kind) or pa.types.is_timestamp(kind))


def dates_of(batch: Batch, feature: FeatureColumn, zone: str | None) -> np.ndarray:
    """Return a feature's dates in microseconds since 1970. `zone` is that of the dates that state none."""
    kind = plain(batch.table[feature.name].slice(0, 0)).type
    return Clock(feature.name, feature.form, kind, assumed_zone=None if getattr(kind, "tz", None) else zone).moments(
        batch
    )


def is_guessed_number(file: TableFile, feature: FeatureColumn) -> bool:
    """Return whether a feature is read as numbers although its file types it as text."""
    kind = file.types.get(file.column(feature.name) or "", pa.null())
    return feature.kind == "number" and not file.dialect and is_text(value_type(kind))


def _without_strays(batch: Batch, feature: FeatureColumn) -> Batch:
    """Turn the words among a feature's guessed numbers into nulls. `check_stray_cells` reports them."""
    if not is_guessed_number(batch.file, feature):
        return batch
    text = plain(batch.table[feature.name])
    return replace(batch, table=pa.table({feature.name: pc.if_else(stray_cells(text, feature.form), None, text)}))


def numbers_of(batch: Batch, feature: FeatureColumn, section: str) -> np.ndarray:
    """Return a feature of the kind "number", with NaN for a missing value. `section` is the table's setting."""
    advice = kind_advice(section, feature.name)
    return read_scalars(_without_strays(batch, feature), feature.name, "number", feature.form, advice)


def encoded(batch: Batch, feature: FeatureColumn, section: str, zone: str | None) -> dict[str, pa.Array]:
    """Return one feature as named float columns. `section` is the table's setting, for messages."""
    group = group_of(feature.name)
    if is_date(batch, feature):
        return {group + DATE: pa.array(dates_of(batch, feature, zone))}
    alone = Features((feature,))
    values = read_numeric(_without_strays(batch, feature), alone, section)
    if not feature.width:
        values = encode_features(values, [column_words(batch, feature)], alone)
    if feature.width > WIDEST_ATTRIBUTE:
        return {group + DETAIL: as_lists(values).cast(pa.large_list(pa.float32()))}
    details = feature.categories if not feature.width else map(str, range(feature.width))
    return {f"{group}{DETAIL}={detail}": pa.array(values[:, at]) for at, detail in enumerate(details)}


def times_in(batch: Batch, table: LinkedTable, *, if_missing: float = np.inf) -> np.ndarray:
    """Return the time from which each row exists: minus infinity without a clock, and `if_missing` for a null."""
    if table.clock is None:
        return np.full(len(batch.table), -np.inf)
    times = table.clock.endings(batch)
    return np.where(is_missing, if_missing, times) if (is_missing := np.isnan(times)).any() else times


@dataclass(frozen=True)
class _TableReader:
    """The `Read` function of `scan_table`. It is a class so that it can be sent to workers."""

    table: LinkedTable
    keys: dict[str, Key]
    features: tuple[FeatureColumn, ...]
    spelled: Sequence[str]
    zone: str | None
    is_looked_up: bool  # The table has children and no parents, so a row without a time counts as always there.
    more: Read | None

    def __call__(self, batch: Batch, order: np.ndarray) -> pa.Table:
        table = self.table
        times = times_in(batch, table, if_missing=-np.inf if self.is_looked_up else np.inf)
        columns = {ORDER: pa.array(order), TIME: pa.array(times)}
        for name, key in self.keys.items():
            columns |= key_columns(batch, key, name, spelled=name in self.spelled)
        for feature in self.features:
            columns |= encoded(batch, feature, table.key, self.zone)
        if self.more:
            more = self.more(batch, order)
            columns |= dict(zip(more.column_names, more.columns, strict=True))
        return pa.table(columns)


def keys_of(table: LinkedTable) -> dict[str, Key]:
    """Return the columns of the primary key and of each foreign key, by the name of the key's hash."""
    return ({ID: table.id} if table.id else {}) | {key_of(name): link.columns for name, link in table.links.items()}


def scan_table(
    dataset: Dataset,
    name: str,
    keys: dict[str, Key],
    features: Sequence[FeatureColumn] = (),
    *,
    spelled: Sequence[str] = (),
    more: tuple[Sequence[str], Read] | None = None,
) -> Rows:
    """Return a linked table's rows with their order, time, keys and features.

    Args:
        dataset: The linked tables.
        name: The table to read.
        keys: The columns of each key to hash, by the name that the hash gets.
        features: The features to encode.
        spelled: The keys to add as the user wrote them, too.
        more: Further columns to read, and the function that turns them into output columns.
    """
    table = dataset.tables[name]
    ids = [column for key in keys.values() for column in key]
    columns = [*ids, *(each.name for each in features), *([table.clock.column] if table.clock else [])]
    row_bytes = 16 + 8 * len(keys) + 24 * len(spelled) + 4 * sum(each.encoded_width for each in features)
    # A customer whose date of joining was lost is still a customer. An order without a date is no event.
    is_looked_up = not table.links and any(dataset.children(name))
    read = _TableReader(table, keys, tuple(features), spelled, dataset.zone, is_looked_up, more[1] if more else None)
    return scan(table, [*columns, *(more[0] if more else ())], ids, row_bytes + 8 * bool(more), read)


def read_weights(batch: Batch, order: np.ndarray, column: str) -> pa.Table:
    return pa.table({WEIGHT: read_scalars(batch, column, "number", "")})
