"""Reads a data set's rows, with their foreign keys resolved and the time from which each exists.

A *clock* is a table's time column. The methods return plans (see `runtime/units.py`), because they may need joins.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.io.features import FeatureColumn
from graphops.runtime.units import Plan
from graphops.tables.dataset import Dataset
from graphops.tables.joins import Joins, Rows, extended, matches
from graphops.tables.scan import ID, TIME, Read, key_of, keys_of, scan_table, spelling_of

_OTHER_KEY = "@other key"  # the hash of the parent's columns that a foreign key names, if not its primary key
_DRAW_STEPS = 1 << 24  # A sample is chosen by a key's low 24 bits, since the high ones choose its shard.


@dataclass(frozen=True)
class EntitySample:
    """A hash sample of the entity table, whose name is `of`. It holds about the given `share` of the entities."""

    of: str
    share: float

    def key_in(self, dataset: Dataset, name: str) -> str | None:
        """Return the key by which a table's rows are drawn, or None if they do not point to the table `of`."""
        links = (key_of(key) for key, link in dataset.tables[name].links.items() if link.parent == self.of)
        return ID if name == self.of else next(links, None)

    def among(self, rows: Rows, key: str) -> Rows:
        """Return the rows whose `key` is in the sample."""
        return replace(rows.map(partial(self._keep_sampled, key)), size=int(rows.size * self.share))

    def contains(self, keys: np.ndarray) -> np.ndarray:
        """Return whether each of the hashed keys is in the sample."""
        return keys & (_DRAW_STEPS - 1) < math.ceil(self.share * _DRAW_STEPS)

    def _keep_sampled(self, key: str, rows: pa.Table) -> pa.Table:
        return rows.filter(self.contains(rows[key].fill_null(0).to_numpy()))


@dataclass(frozen=True)
class Tables:
    """Reads a data set's tables shard by shard.

    Attributes:
        dataset: The tables and their roles.
        joins: Runs the steps.
        supplied: The rows of the tables that have no files.
        drawn: A sample of the entities. If it is set, only they and their rows are read.
    """

    dataset: Dataset
    joins: Joins
    supplied: Mapping[str, Rows] = field(default_factory=dict)
    drawn: EntitySample | None = None

    def keyed(
        self,
        name: str,
        features: Sequence[FeatureColumn] = (),
        *,
        only: Sequence[str] | None = None,
        spelled: Sequence[str] = (),
        more: tuple[Sequence[str], Read] | None = None,
    ) -> Plan[Rows]:
        """Return a table's rows. Each foreign key holds its parent's primary key, whichever column it names.

        `only` limits the keys that are read. `scan_table` explains the other arguments.
        """
        table = self.dataset.tables[name]
        drawn_by = self.drawn and self.drawn.key_in(self.dataset, name)
        keys = {key: columns for key, columns in keys_of(table).items() if only is None or key in (*only, drawn_by)}
        rows = scan_table(self.dataset, name, keys, features, spelled=spelled, more=more)
        for key, link in ((key_of(key), link) for key, link in table.links.items() if link.to and key_of(key) in keys):
            both = {ID: self.dataset.tables[link.parent].id, _OTHER_KEY: link.to}
            parents = scan_table(self.dataset, link.parent, both, spelled=[ID] if key in spelled else [])
            rows = yield from self.joins.join(rows, key, parents, _OTHER_KEY, partial(_by_primary_key, key))
            rows = Rows(rows.pieces, rows.size)  # Its shards were those of the other key.
        return self.drawn.among(rows, drawn_by) if self.drawn and drawn_by else rows

    def timed(
        self,
        name: str,
        features: Sequence[FeatureColumn] = (),
        *,
        only: Sequence[str] | None = None,
        spelled: Sequence[str] = (),
        more: tuple[Sequence[str], Read] | None = None,
        seen: Sequence[str] = (),
    ) -> Plan[Rows]:
        """Return the rows of `keyed`. In a table without a clock, each has the time of the newest row it points to.

        `seen` holds the tables that the recursion has already visited, which stops it at a cycle of foreign keys.
        """
        if name in self.supplied:
            return self.supplied[name]
        table = self.dataset.tables[name]
        seen = (*seen, name)
        inherited = {
            key_of(key): link.parent
            for key, link in table.links.items()
            if not table.clock and link.parent in self.dataset.timed and link.parent not in seen
        }
        only = None if only is None else [*only, *inherited]
        rows = yield from self.keyed(name, features, only=only, spelled=spelled, more=more)
        for key, parent in inherited.items():
            parents = yield from self.timed(parent, only=[ID], seen=seen)
            rows = yield from self.joins.join(rows, key, parents, ID, partial(_inherit_time, key))
        return rows.where(pc.field(TIME) < np.inf) if self.drawn and inherited else rows


def _by_primary_key(key: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    """Replace a foreign key with its parent's primary key. One that points to no row stays as it is."""
    matched = parents.take(matches(rows[key], parents[_OTHER_KEY]))
    pairs = {key: ID, spelling_of(key): spelling_of(ID)}
    return extended(
        rows,
        {mine: pc.coalesce(matched[theirs], rows[mine]) for mine, theirs in pairs.items() if mine in rows.column_names},
    )


def _inherit_time(key: str, rows: pa.Table, parents: pa.Table) -> pa.Table:
    """Give each row its parent's time, if that is later. No question sees a row whose parent is missing."""
    parent_times = parents[TIME].take(matches(rows[key], parents[ID])).fill_null(np.inf)
    parent_times = pc.if_else(rows[key].is_null(), -np.inf, parent_times)
    return extended(rows, {TIME: pc.max_element_wise(rows[TIME], parent_times)})
