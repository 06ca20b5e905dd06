"""Looks up the user's own rows behind one entity's feature, in order to explain a prediction.

For the feature "mean amount of a customer's orders", these are that customer's latest orders. The feature's path of
foreign keys is followed step by step. Each table on it is read once, in one process, and only matching rows are held.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.ids import TEXT, plain
from graphops.io.tables import Batch
from graphops.tables.dataset import Dataset, Key
from graphops.tables.joins import ORDER
from graphops.tables.scan import TIME, scan_table, spelling_of
from graphops.tables.steps import Step, follow, steps_of

_MOST_HELD = 1000  # Only this many of the latest matching rows are held while a table is read. It is a judgement.
_OTHER_COLUMNS = 3  # This many further columns are shown, which fit a terminal beside the keys and the time.
_ARRIVAL = "@arrival"  # the key by which a step finds its rows
_DEPARTURE = "@departure"  # the key with which the next step leaves them


class SupportingRows(NamedTuple):
    """The latest of the rows that a feature summarises.

    Attributes:
        table: The table that they are from.
        rows: Their keys and their time, and the feature's column.
        total: The number of such rows before the cutoff.
        leads_further: Whether the feature is made from further rows, which these lead to.
    """

    table: str
    rows: pa.Table
    total: int
    leads_further: bool = False


def rows_behind(
    dataset: Dataset, of: str, entity: str, path: Sequence[str], column: str | None, *, cutoff: float, most: int
) -> SupportingRows | None:
    """Return up to `most` of the rows that a feature summarises, or None if it reads only a single row.

    Where the path fans out a second time, these are the rows at which it first does.

    Args:
        dataset: The linked tables.
        of: The table of the entities.
        entity: The entity's key, as text.
        path: The feature's path.
        column: The column that it reads in the last table of the path, if it reads one.
        cutoff: Rows from this moment on are left out.
        most: The number of rows to return.
    """
    steps = follow(steps_of(dataset), of, path) or []
    down_steps = [number for number, step in enumerate(steps) if not step.is_up]
    if not down_steps:
        return None
    if len(down_steps) > 1:
        steps = steps[: down_steps[0] + 1]
        column = None
    tables = [of, *(step.table for step in steps)]
    ends = [_join_columns(dataset, table, step) for table, step in zip(tables, steps, strict=False)]
    keys = pa.array([entity], TEXT)
    if ends[0][0] != dataset.tables[of].id and dataset.tables[of].files:
        keys = _find_rows(dataset, of, keys, (dataset.tables[of].id, ends[0][0]), (), np.inf)[0][_DEPARTURE]
    shown = pa.table({})
    total = 0
    for number, step in enumerate(steps):
        is_last = number == len(steps) - 1
        own_keys = (ends[number][1], ends[number][1] if is_last else ends[number + 1][0])
        if not dataset.tables[step.table].files:  # Its rows exist only as the keys that point to them.
            continue
        columns = _identifying_columns(dataset, step.table) if number == down_steps[0] else []
        if is_last and not column:  # The feature reads whole rows, so some of their columns say what they are.
            columns += _plain_columns(dataset, step.table)
        columns += [column] if is_last and column and column not in columns else []
        rows, count = _find_rows(dataset, step.table, keys, own_keys, columns, cutoff)
        if number == down_steps[0]:  # The first step down gives the rows that are shown.
            shown = rows[:most]
            total = count
        elif number > down_steps[0]:  # A step up adds its column to the rows that are shown.
            parents = rows.take(pc.index_in(shown[_DEPARTURE], plain(rows[_ARRIVAL])))
            shown = shown.drop_columns(_DEPARTURE).append_column(_DEPARTURE, parents[_DEPARTURE])
            for name in columns:
                shown = shown.append_column(f"{step.table}.{name}", parents[name])
        keys = (shown if number >= down_steps[0] else rows)[_DEPARTURE]
    shown = shown.drop_columns([ORDER, TIME, _ARRIVAL, _DEPARTURE])
    return SupportingRows(steps[down_steps[0]].table, shown, total, leads_further=len(down_steps) > 1)


def _join_columns(dataset: Dataset, table: str, step: Step) -> tuple[Key, Key]:
    """Return the columns by which a step leaves `table`, and those by which it arrives."""
    link = dataset.tables[table if step.is_up else step.table].links[step.link]
    ends = link.columns, link.to or dataset.tables[link.parent].id
    return ends if step.is_up else ends[::-1]


def _identifying_columns(dataset: Dataset, name: str) -> list[str]:
    table = dataset.tables[name]
    keys = [*table.id, *(column for link in table.links.values() for column in link.columns)]
    return list(dict.fromkeys([*([table.clock.column] if table.clock else []), *keys]))


def _plain_columns(dataset: Dataset, name: str) -> list[str]:
    columns = dataset.tables[name].features.columns
    names = [each.name for each in columns if each.kind not in ("vector", "text")]
    return [each for each in names if each not in _identifying_columns(dataset, name)][:_OTHER_COLUMNS]


def _find_rows(
    dataset: Dataset, name: str, wanted: pa.Array, keys: tuple[Key, Key], columns: Sequence[str], cutoff: float
) -> tuple[pa.Table, int]:
    """Return the latest rows of the table `name` before the cutoff that have a `wanted` key, and the number of all.

    `keys` holds the columns that are compared with `wanted`, and those by which the next step leaves the table.
    """
    table = dataset.tables[name]
    # A row without a time of its own is as new as the newest row that it points to.
    timed_links = {
        f"@link/{key}": link
        for key, link in table.links.items()
        if not table.clock and dataset.tables[link.parent].clock and np.isfinite(cutoff)
    }
    key_columns = {_ARRIVAL: keys[0], _DEPARTURE: keys[1]} | {key: link.columns for key, link in timed_links.items()}
    scanned = scan_table(
        dataset, name, key_columns, spelled=list(key_columns), more=(columns, partial(_read_as_stored, columns))
    )
    wanted = pc.utf8_rtrim(plain(wanted).drop_null(), " ")
    held: list[pa.Table] = []
    total = 0
    for batch in (batch for piece in scanned.pieces for batch in piece()):
        texts = {key: pc.utf8_rtrim(batch[spelling_of(key)], " ") for key in key_columns}
        rows = pa.table({column: batch[column] for column in (ORDER, TIME, *columns)} | texts)
        rows = rows.filter(pc.and_(pc.is_in(rows[_ARRIVAL], wanted), pc.less(rows[TIME], cutoff)))
        total += len(rows)
        latest = pa.concat_tables([*held, rows], promote_options="permissive")
        latest = latest.sort_by([(TIME, "descending"), (ORDER, "descending")])
        held = [latest if timed_links else latest[:_MOST_HELD]]
    (rows,) = held
    for key, link in timed_links.items():
        parent_key = link.to or dataset.tables[link.parent].id
        parents, _ = _find_rows(dataset, link.parent, rows[key], (parent_key, parent_key), (), cutoff)
        places = pc.index_in(rows[key], plain(parents[_ARRIVAL]))
        times = pc.max_element_wise(rows[TIME], parents[TIME].take(places))
        rows = rows.drop_columns(TIME).append_column(TIME, times)
        rows = rows.filter(pc.or_(places.is_valid(), rows[key].is_null())).drop_columns(key)
        rows = rows.sort_by([(TIME, "descending"), (ORDER, "descending")])
        total = len(rows)
    return rows, total


def _read_as_stored(columns: Sequence[str], batch: Batch, order: np.ndarray) -> pa.Table:
    return pa.table({name: plain(batch.table[name]) for name in columns})
