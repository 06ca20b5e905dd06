"""Reads the first rows of a table, whose values confirm or refute what its column names suggest about the schema."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.ids import canonical_ids, id_kind, is_text, plain, value_type
from graphops.io.inputs import first_batches
from graphops.io.kinds import decide
from graphops.io.settings import TextFormat
from graphops.io.tables import Batch, TableFile
from graphops.tables.clocks import Clock, find_clock
from graphops.tables.dataset import Key
from graphops.tables.inspection import KIND_ROWS, is_unnamed
from graphops.tables.scan import combined_hash, key_columns

SAMPLE_ROWS = 200_000  # enough to show repeats and strays, and read in a fraction of a second
PARENT_ROWS = 5_000_000  # the keys of a parent table that are held in memory to look values up: 40 MB

# The share of values that must agree with a guess. Real exports have orphans, repeats and strays, but seldom a tenth.
NEARLY_ALL = 0.9


@dataclass(frozen=True)
class Keys:
    """The values of some columns as 64-bit numbers: integers as they are, and anything else hashed."""

    values: np.ndarray  # one for each row, and meaningless where the row's key is null
    is_valid: np.ndarray
    are_integers: bool

    @cached_property
    def present(self) -> np.ndarray:
        """The values that are not null, in the order of their rows."""
        return self.values[self.is_valid]

    @cached_property
    def distinct(self) -> np.ndarray:
        """The distinct values, sorted."""
        ordered = np.sort(self.present)
        return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered

    def contain(self, values: np.ndarray) -> np.ndarray:
        """Return whether each of `values` is among these keys."""
        return pc.is_in(values, pa.array(self.distinct)).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class TableSample:
    """Reads a table's first rows column by column, and remembers what it has read."""

    name: str
    files: list[TableFile]
    text: TextFormat
    is_excerpt: bool = False  # the files hold only the first rows of a database's table
    _keys: dict[tuple[Key, int, bool], Keys | None] = field(default_factory=dict)
    _kinds: dict[str, str] = field(default_factory=dict)

    @property
    def setting(self) -> str:
        """The table's section of the job, for messages."""
        return f"graph.tables.{self.name}"

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files)

    @cached_property
    def columns(self) -> list[str]:
        """The columns that have a name to go by."""
        return [name for name in self.files[0].types if not is_unnamed(name)]

    def type_of(self, column: str) -> pa.DataType:
        return value_type(self.files[0].types[self.files[0].column(column) or column])

    def batches(self, columns: Key, most: int = SAMPLE_ROWS, *, are_ids: bool = False) -> list[Batch]:
        """Read whole batches until there are at least `most` rows, or the table ends."""
        if not self.rows:
            return []
        batches: list[Batch] = []
        for batch in first_batches(self.setting, self.files, columns, columns if are_ids else (), SAMPLE_ROWS):
            batches.append(batch)
            if sum(len(each.table) for each in batches) >= most:
                break
        return batches

    def could_be_key(self, column: str) -> bool:
        """Return whether the column has a type that ids may have."""
        try:
            id_kind(self.type_of(column), column)
        except (InputError, KeyError):
            return False
        return True

    def keys(self, columns: Key, most: int = SAMPLE_ROWS, *, hashed: bool = False) -> Keys | None:
        """Return the columns' values, or None if they cannot be ids. With `hashed`, integers are hashed too."""
        request = (columns, most if self.rows > SAMPLE_ROWS else SAMPLE_ROWS, hashed)
        if request not in self._keys:
            try:
                is_possible = all(map(self.could_be_key, columns))
                self._keys[request] = self._read_keys(columns, most, hashed=hashed) if is_possible else None
            except InputError:  # such as floats with a fraction
                self._keys[request] = None
        return self._keys[request]

    def _read_keys(self, columns: Key, most: int, *, hashed: bool) -> Keys | None:
        if len(columns) > 1:  # Many pairs are tried, so they are made from each column's remembered hashes.
            each_column = [keys for column in columns if (keys := self.keys((column,), most, hashed=True))]
            if len(each_column) < len(columns):
                return None
            is_valid = np.logical_and.reduce([keys.is_valid for keys in each_column])
            return Keys(combined_hash(keys.values for keys in each_column), is_valid, are_integers=False)
        batches = self.batches(columns, most, are_ids=True)
        are_integers = not hashed
        if are_integers:
            parts = [canonical_ids(batch.table[columns[0]], "").values for batch in batches]
            are_integers = all(part.type == pa.int64() for part in parts)
        if not are_integers:
            parts = [key_columns(batch, columns, "key")["key"] for batch in batches]
        values = pa.chunked_array(parts, pa.int64())
        return Keys(values.fill_null(0).to_numpy(), values.is_valid().to_numpy(), are_integers)

    def comparable_keys(self, columns: Key, parent: "TableSample", theirs: Key, most: int) -> tuple[Keys, Keys] | None:
        """Return these keys and those of the parent's first `most` rows, either both as integers or both hashed."""
        own = self.keys(columns)
        others = own and parent.keys(theirs, most)
        if own and others and own.are_integers != others.are_integers:
            own = self.keys(columns, hashed=True) if own.are_integers else own
            others = parent.keys(theirs, most, hashed=True) if others.are_integers else others
        return (own, others) if own and others else None

    def distinct_share(self, columns: Key) -> float:
        """Return the number of distinct keys over the number of rows. An empty table contradicts nothing, and has 1."""
        keys = self.keys(columns)
        if keys is None:
            return 0.0
        return len(keys.distinct) / len(keys.values) if len(keys.values) else 1.0

    def is_unique(self, columns: Key) -> bool:
        return self.distinct_share(columns) == 1

    def distinct_pairs(self, column: str, other: str) -> int:
        """Count the distinct pairs of values in two columns. A nested `other` column is taken to be constant."""
        names = (column,) if pa.types.is_nested(self.type_of(other)) else tuple(dict.fromkeys((column, other)))
        parts = [pa.table({name: plain(batch.table[name]) for name in names}) for batch in self.batches(names)]
        rows = pa.concat_tables(parts, promote_options="permissive").slice(0, SAMPLE_ROWS)
        return len(rows.group_by(list(names), use_threads=False).aggregate([]))

    def holds_words(self, column: str) -> bool:
        """Return whether the column holds UUIDs, or text that is neither numbers nor dates."""
        kind = self.type_of(column)
        if not (self.rows and is_text(kind)):
            return bool(self.rows) and kind == pa.binary(16)
        try:
            return self.kind_of(column) in ("category", "text")
        except InputError:  # numbers or dates in an ambiguous form
            return False

    def kind_of(self, column: str) -> str:
        """Return the kind that the column would have as a feature, such as "number" or "time"."""
        if column not in self._kinds:
            batches = first_batches(self.setting, self.files, [column], (), KIND_ROWS)
            self._kinds[column] = decide(column, batches, self.text).kind
        return self._kinds[column]

    def clock(self, column: str) -> Clock:
        return find_clock(self.setting, self.files, column, self.text)

    def moments(self, clock: Clock) -> np.ndarray:
        """Return the time of each sampled row, with NaN where it has none."""
        return np.concatenate([clock.moments(batch) for batch in self.batches((clock.column,))])
