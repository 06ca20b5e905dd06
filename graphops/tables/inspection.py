"""Turns a job's `graph.tables` and `graph.labels` into a data set and a label table, from footers and first rows.

No table is read in full. A column's *role* is to be a primary key, a foreign key or a time, and its *kind* is how it is
encoded as a feature, such as "number" or "category". A *clock* is a time column with its format, and a *recipe* is a
saved model with its job.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.errors import InputError, did_you_mean
from graphops.io.columns import is_split_name, require_columns
from graphops.io.discovery import find_files
from graphops.io.features import Features, could_be_feature
from graphops.io.first_rows import describe_kinds, first_features, saved_encoding_for
from graphops.io.ids import is_text, plain
from graphops.io.inputs import Table, first_batches, has_rows, id_types_of, with_rows
from graphops.io.kinds import decide
from graphops.io.numbering import numbered_in_turn
from graphops.io.settings import ROW_NUMBER, ColumnKind, GraphSource, LabelSource, Paths, TableSource
from graphops.io.tables import TableFile, inspect_files, with_columns_of
from graphops.io.vectors import parse_numbers
from graphops.tables.clocks import Clock, find_clock, on_one_clock
from graphops.tables.dataset import PAST_LABELS, Dataset, Key, Link, LinkedTable, SavedTables
from graphops.tables.text_fit import OWN_COMPONENTS

QUESTION_COLUMNS = "labels"  # the name under which a label table's other columns are read and saved
KIND_ROWS = 4096  # the number of rows in each batch from which a column's kind is decided
# This matches the names of identifiers, such as `store_id`, `zip`, `storeNo` and `phone_number`.
_NAMES_A_THING = re.compile(
    r"(?i:^|[\W_])(?i:id|key|code|zip|zipcode|postcode|sku|no)$|[a-z](Id|ID|Key|Code|No)$|#$"
    r"|(?i:(phone|\bfax|\btel|^mobile|^ssn|^iban)$|(phone|fax|mobile|account|card|serial|tracking)[\W_]?(number|num|nr)$)"
)


@dataclass(frozen=True)
class LabelTable(Table):
    """A table of examples that the user supplies, each about one row of the entity table.

    Attributes:
        of: The name of the entity table.
        id: The columns that hold the entity's key.
        label: The label columns. There are none if a saved model is applied to a table without labels.
        clock: The column with each example's cutoff, if there is one.
        known: The column with the time at which each label became known, if there is one.
        split: The column that assigns examples to training or testing, if there is one.
        number_form: The format of the labels, if they are numbers in a text file.
        features: The table's other columns, which are features if the examples have cutoffs.
        kinds: The kinds that the job states for those columns.
    """

    of: str
    id: Key
    label: tuple[str, ...]
    clock: Clock | None
    known: Clock | None
    split: str | None
    number_form: str | None
    features: Features = field(default_factory=Features)
    kinds: Mapping[str, ColumnKind] = field(default_factory=dict)


def key_of_setting(given: str | Sequence[str] | bool | None, file: TableFile | None = None) -> Key:
    """Return the columns that a setting names. Several may be given as a list, or as one text with commas."""
    if not isinstance(given, str):
        return tuple(given) if isinstance(given, Sequence) else ()
    return (given,) if file and file.column(given) else tuple(part.strip() for part in given.split(","))


def is_identifier_name(column: str) -> bool:
    """Return whether a column's name says that its numbers identify something, such as a store or a phone."""
    return _NAMES_A_THING.search(column.strip()) is not None


def is_unnamed(column: str) -> bool:
    """Return whether a column has no name, or only the one that pandas makes up for an index."""
    return re.fullmatch(r"Unnamed: \d+(\.\d+)?|__index_level_\d+__|", column) is not None


def table_files(key: str, paths: Paths, source: GraphSource, names: Sequence[str], notes: list[str]) -> list[TableFile]:
    """Return a table's files that have rows, or else one empty file that shows its columns.

    A column that the first file lacks, as one that was added later, is null in the files without it. `names` are the
    columns that the job states, which show which row of a text file is its header.
    """
    found = find_files(paths, key, source, notes)
    # Tables are linked by their columns' names, so a header is likely unless the job uses names such as `column_1`.
    has_header = not any(re.fullmatch(r"column_\d+", name) for name in names)
    files = inspect_files(found, source.text, lambda name: name in names, likely_header=has_header)
    if not has_rows(files):
        return [replace(files[0], rows=0, row_groups=())]
    files = [file for file in files if file.rows]
    added = {
        name.strip().casefold(): (name, kind)
        for file in files
        for name, kind in file.types.items()
        if files[0].column(name) is None and not is_unnamed(name)
    }
    return with_columns_of(files, dict(added.values()))


class Inspector:
    """Inspects a job's tables one by one, and collects notes. With `saved`, it reads them as an earlier run did."""

    def __init__(self, source: GraphSource, saved: SavedTables | None) -> None:
        self.source = source
        self.saved = saved
        self.notes: list[str] = []

    def clock(self, key: str, files: Sequence[TableFile], column: str | bool | None) -> Clock | None:
        if not isinstance(column, str):
            return None
        return find_clock(key, files, column, self.source.text) if files[0].rows else Clock(column, "", pa.null())

    def features(
        self, name: str, key: str, files: Sequence[TableFile], kinds: Mapping[str, ColumnKind], names: Sequence[str]
    ) -> Features:
        """Decide how the columns `names` are encoded. `name` is the table's name in a saved model."""
        read = partial(first_batches, key, files)
        first = files[0]
        if self.saved is not None:
            if name not in self.saved["features"]:
                raise InputError(f"the recipe was not fitted with the table {name!r}")
            saved = Features.from_json(self.saved["features"][name])
            return (
                saved_encoding_for(first, names, read, self.source.text, saved, key)
                if saved.columns and first.rows
                else saved
            )
        if not (names and first.rows):
            return Features()
        id_kinds: dict[str, ColumnKind] = {
            column: "category"
            for column in names
            if is_identifier_name(column) and not pa.types.is_nested(first.types[column])
        }
        columns = first_features(
            first, names, read, self.source.text, id_kinds | dict(kinds), text_model=self.source.text_model, section=key
        ).columns
        features = Features(
            tuple(replace(each, width=OWN_COMPONENTS) if each.kind == "text" else each for each in columns)
        )
        self.notes += [f"{key}: {line}" for line in describe_kinds(first, features)]
        return features

    def table(self, name: str, given: TableSource) -> LinkedTable:
        """Inspect one table whose roles are all stated."""
        key = f"graph.tables.{name}"
        if given.path is None:
            raise InputError(f"{key}.path is required, unless graph.database has that table")
        stated = [*key_of_setting(given.id), *(column for link in given.links for column in key_of_setting(link))]
        files = table_files(key, given.path, self.source, [*stated, str(given.time)], self.notes)
        first = files[0]
        primary = key_of_setting(given.id, first)
        if ROW_NUMBER in primary:
            files = numbered_in_turn(files)
        links = {
            link: self._parse_link(f"{key}.links.{link}", key_of_setting(link, first), target)
            for link, target in given.links.items()
            if target
        }
        roles = [*primary, *(column for link in links.values() for column in link.columns)]
        roles += [given.time] if given.time else []
        require_columns(files, [*roles, *given.kinds])
        # A part of a longer key, such as the store in which an order has its number, says something by itself.
        composite_key_parts = set(primary if len(primary) > 1 else ()) - {
            column for link in links.values() for column in link.columns
        }
        names = self._feature_columns(
            key, files, [each for each in roles if each not in composite_key_parts or each == given.time], given.kinds
        )
        require_columns(files, names)
        layout = f" ({first.dialect.describe()})" if first.dialect else ""
        about = "about " * any(file.is_estimate for file in files)
        self.notes.append(f"{key}: {first.name}{layout}: {about}{sum(file.rows for file in files):,} rows")
        features = self.features(name, key, files, given.kinds, names)
        clock = self.clock(key, files, given.time)
        id_types = id_types_of(files, primary) if len(primary) == 1 else ()
        return LinkedTable(key, tuple(files), id_types, primary, clock, links, features)

    def _feature_columns(
        self, key: str, files: Sequence[TableFile], roles: Sequence[str], kinds: Mapping[str, ColumnKind]
    ) -> list[str]:
        """Return the columns that become features. A note names each other one that the job does not account for."""
        first = files[0]
        taken = {first.column(each) for each in roles}
        taken |= {first.column(column) for column, kind in kinds.items() if kind == "ignore"}
        names = []
        for name in (name for name in first.types if name not in taken):
            if not could_be_feature(first.types[name]):
                self.notes.append(f"{key}: {name!r} is left out, as its type {first.types[name]} cannot be a feature")
            elif (is_unnamed(name) or name in first.index_columns) and _numbers_the_rows(key, files, name):
                if not (first.range_index and is_unnamed(name)):  # pandas stores no such column
                    self.notes.append(f"{key}: {name!r} is left out, as it is empty or only numbers the rows")
            else:
                names.append(name)
        return names

    def _parse_link(self, key: str, columns: Key, target: str) -> Link:
        """Parse the setting `key`, whose value `target` is a table or `table.column`."""
        tables = self.source.tables
        parent, _, other = (target, "", "") if target in tables else target.rpartition(".")
        if parent not in tables:
            raise InputError(f"{key}: there is no table {target!r}. {did_you_mean(target, tables)}")
        if not (primary := key_of_setting(tables[parent].id)):
            raise InputError(f"{key} points to {parent!r}, so set graph.tables.{parent}.id")
        to = key_of_setting(other) if other else primary
        if len(to) != len(columns):
            raise InputError(f"{key} has {len(columns)} columns, and the key of {parent!r} has {len(to)}")
        return Link(columns, parent, () if to == primary else to)

    def labels(self, given: LabelSource, of: str) -> LabelTable:
        """Inspect the user's label table, whose ids are those of the table `of`."""
        key = "graph.labels"
        label = (given.label,) if isinstance(given.label, str) else given.label
        files = with_rows(
            key, table_files(key, given.path, self.source, [*key_of_setting(given.id), *label], self.notes)
        )
        ids = key_of_setting(given.id, files[0])
        if self.saved is not None and not all(map(files[0].column, label)):
            label = ()
            given = replace(given, known=None, split=None)
        roles = [each for each in (*ids, *label, given.time, given.known, given.split) if each]
        require_columns(files, roles)
        form = None
        features = Features()
        if len(label) == 1 and files[0].dialect:
            decision = decide(label[0], first_batches(key, files, label, (), KIND_ROWS), self.source.text)
            form = decision.form if decision.kind == "number" else None
        if given.time and (self.saved is None or QUESTION_COLUMNS in self.saved["features"]):
            names = self._feature_columns(key, files, roles, given.kinds)
            for name in filter(is_split_name, list(names)):
                names.remove(name)
                self.notes.append(f"{key}: {name!r} is no feature. To split the labels by it, set {key}.split")
            features = self.features(QUESTION_COLUMNS, key, files, given.kinds, names)
        clock = self.clock(key, files, given.time)
        known = self.clock(key, files, given.known)
        id_types = id_types_of(files, ids) if len(ids) == 1 else ()
        return LabelTable(key, files, id_types, of, ids, label, clock, known, given.split, form, features, given.kinds)

    def dataset(
        self, tables: Mapping[str, LinkedTable], labels: LabelTable | None
    ) -> tuple[Dataset, LabelTable | None]:
        """Put the tables and the labels on one clock, and restore what a saved model learnt about their columns."""
        saved = self.saved or SavedTables(features={})
        for name in saved["features"].keys() - tables.keys() - {QUESTION_COLUMNS, PAST_LABELS}:
            raise InputError(f"the recipe needs the table {name!r}")
        clocks = [table.clock for table in tables.values() if table.rows] + (
            [labels.clock, labels.known] if labels else []
        )
        settled = on_one_clock(list(filter(None, clocks)), self.source.timezone, wants_dates=labels is None)

        def as_settled(clock: Clock | None) -> Clock | None:
            return clock and settled.get(clock, clock)

        tables = {
            name: replace(
                table,
                clock=as_settled(table.clock),
                rare_words={
                    column: tuple(words) for column, words in saved.get("rare_words", {}).get(name, {}).items()
                },
                schedules=tuple(saved.get("schedules", {}).get(name, ())),
            )
            for name, table in tables.items()
        }
        labels = labels and replace(labels, clock=as_settled(labels.clock), known=as_settled(labels.known))
        return Dataset(self.source, tables, tuple(self.notes), saved.get("hops")), labels


def _numbers_the_rows(key: str, files: Sequence[TableFile], column: str) -> bool:
    """Return whether a column is what remains of a frame's index, or of a delimiter at the end of each line.

    An index holds whole numbers, most of them distinct. They repeat only where frames were concatenated.
    """
    if not files[0].rows or any(file.column(column) is None for file in files):
        return True
    values = plain(next(first_batches(key, files, [column], (), KIND_ROWS)).table[column]).drop_null()
    numbers = parse_numbers(values) if is_text(values.type) else values if pa.types.is_integer(values.type) else None
    if numbers is None or not len(values):
        return not len(values)
    index = numbers.to_numpy(zero_copy_only=False)
    counts_up = np.median(np.diff(index, prepend=-1)) == 1
    return not (index % 1).any() and (counts_up or 2 * len(np.unique(index)) > len(index))


def inspect_tables(source: GraphSource, saved: SavedTables | None = None) -> tuple[Dataset, LabelTable | None]:
    """Inspect the tables and the label table of a job whose roles are all stated."""
    if source.labels and not source.labels.of:
        raise InputError("graph.labels.of must name the table that the labels are about")
    if source.labels and (of := source.labels.of):
        if of not in source.tables:
            raise InputError(f"graph.labels.of: there is no table {of!r}. {did_you_mean(of, source.tables)}")
        if not source.tables[of].id:
            raise InputError(f"graph.labels.of points to {of!r}, so set graph.tables.{of}.id")
    inspector = Inspector(source, saved)
    tables = {name: inspector.table(name, given) for name, given in source.tables.items()}
    return inspector.dataset(tables, inspector.labels(source.labels, source.labels.of or "") if source.labels else None)
