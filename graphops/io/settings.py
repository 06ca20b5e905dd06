"""The `graph` section of a job, which says where the user's tables are and how to read them."""

import codecs
from dataclasses import dataclass, field
from typing import Any, Literal, get_args
from zoneinfo import ZoneInfo

from graphops.errors import InputError, did_you_mean
from graphops.settings import Settings, build, require_name

ColumnKind = Literal["number", "category", "time", "tags", "text", "vector", "ignore"]
ROW_NUMBER = "@row"  # a pseudo-column that holds each row's number, for use as an id


@dataclass(frozen=True)
class LakeTable(Settings):
    """A Delta or an Iceberg table. Without a `version`, the one that is current when the run starts is read."""

    delta: str | None = None
    iceberg: str | None = None  # a metadata file, or the table's name in the `catalog`
    version: int | None = None  # the Delta version, or the id of an Iceberg snapshot
    catalog: str | None = None  # a catalog's name in PyIceberg's own configuration

    def __post_init__(self) -> None:
        if bool(self.delta) == bool(self.iceberg) or (self.delta and self.catalog):
            raise InputError("a table is either {delta: URI} or {iceberg: URI}, and only the second takes a catalog")


Paths = str | tuple[str, ...] | LakeTable


@dataclass(frozen=True)
class Columns(Settings):
    """The roles of a graph's columns, as in `graph.columns`. None detects a column by name, and False uses none."""

    source: str | None = None
    target: str | None = None
    weight: str | Literal[False] | None = None
    id: str | None = None
    label: str | tuple[str, ...] | Literal[False] | None = None
    features: str | tuple[str, ...] | Literal[False] | None = None
    split: str | None = None
    time: str | None = None  # the time of an edge
    kinds: dict[str, ColumnKind] = field(default_factory=dict, hash=False)  # overrides the detected kinds of features
    edge_features: str | tuple[str, ...] | None = None
    # The columns that hold the types of an edge's two nodes. Equal ids of different types are then different nodes.
    source_type: str | Literal[False] | None = None
    target_type: str | Literal[False] | None = None
    # The column that holds an edge's type. Without it the types of its two nodes stand in, unless it is False.
    type: str | Literal[False] | None = None

    def __post_init__(self) -> None:
        if bool(self.source_type) != bool(self.target_type):
            raise InputError("source_type and target_type go together: give a column for both, or for neither")
        _require_kinds(self.kinds)


def is_table_name(name: str) -> bool:
    return bool(name) and name.isprintable() and not name.startswith("@")


def _require_kinds(kinds: dict[str, ColumnKind]) -> None:
    for name, kind in kinds.items():
        if kind not in get_args(ColumnKind):
            raise InputError(f"kinds.{name} cannot be {kind!r}. {did_you_mean(str(kind), get_args(ColumnKind))}")


@dataclass(frozen=True)
class TableSource(Settings):
    """One of several linked tables. Columns without a role are features, and False says that a role is absent."""

    path: Paths | None = None
    id: str | tuple[str, ...] | Literal[False] | None = None  # its primary key
    time: str | Literal[False] | None = None  # the column with the time at which a row was created
    # The table that each foreign key refers to, or `table.column` if it does not refer to the primary key.
    links: dict[str, str | Literal[False]] = field(default_factory=dict, hash=False)
    kinds: dict[str, ColumnKind] = field(default_factory=dict, hash=False)
    fixed: tuple[str, ...] = ()  # the columns that never change after their row is created

    def __post_init__(self) -> None:
        _require_kinds(self.kinds)


@dataclass(frozen=True)
class LabelSource(Settings):
    """A label table, as in `graph.labels`. Each row asks about one id, and has its label if that is known yet."""

    path: Paths
    of: str | None = None  # the table or id space that the ids refer to
    id: str | tuple[str, ...] = "id"
    label: str | tuple[str, ...] = "label"
    time: str | None = None  # the cutoff: only rows strictly before it may be used for this prediction
    known: str | None = None  # the time at which the label became known
    split: str | None = None
    kinds: dict[str, ColumnKind] = field(default_factory=dict, hash=False)  # the kinds of its other columns

    def __post_init__(self) -> None:
        _require_kinds(self.kinds)
        if self.known and not self.time:
            raise InputError("labels.known needs labels.time")


@dataclass(frozen=True)
class TextFormat(Settings):
    """The format of a text table, as in `graph.text`. None detects a setting from the start of the file."""

    delimiter: str | None = None  # one character, or "whitespace"
    header: bool | None = None
    encoding: str | None = None
    decimal: Literal[".", ",", None] = None
    comment: str | None = None  # the prefix of comment lines, or "" if there are none
    quote: Literal['"', "'", "", None] = None
    escape: Literal["\\", "", None] = None  # "" if a quote inside quotes is doubled
    null_id: str | None = None  # a word that means a missing id, as an empty field does
    skip: int | None = None  # the number of lines above the header, or above the first row
    date_format: str | None = None  # in the syntax of strptime


@dataclass(frozen=True)
class IdSpaces(Settings):
    """Separate namespaces for the ids of sources and of targets, so that user 7 is not item 7.

    `column` is the node table's column that says which space each row belongs to.
    """

    source: str
    target: str
    column: str = "space"
    nodes: str | None = None  # the space of all rows of the node table, in place of that column

    def __post_init__(self) -> None:
        require_name("the id space", self.source)
        require_name("the id space", self.target)
        if self.nodes not in (None, self.source, self.target):
            raise InputError(f"id_spaces.nodes is {self.nodes!r}; it must be {self.source!r} or {self.target!r}")


# The id spaces of a graph whose edge table gives each node's type. The types then name the spaces.
SPACES_BY_TYPE = IdSpaces("by type", "by type")


@dataclass(frozen=True)
class GraphSource(Settings):
    """The tables of a job, and how to read them. Its parameters are the keys of `graph`.

    Examples:
        >>> GraphSource("edges.csv", columns=Columns("from", "to"), text=TextFormat(delimiter=";")).directed
        False
    """

    edges: Paths | None = None
    nodes: Paths | None = None
    directed: bool = False
    columns: Columns = field(default_factory=Columns)
    partitions: dict[str, int | str | tuple[int | str, ...] | dict[str, int | str]] = field(default_factory=dict)
    text: TextFormat = field(default_factory=TextFormat)
    id_spaces: IdSpaces | None = None
    label_kind: Literal["auto", "classes", "multilabel", "real"] = "auto"
    unlabelled: int | float | str | None = None
    null_ids: Literal["drop", "stop"] = "drop"
    missing_nodes: Literal["add", "drop", "stop"] = "add"
    duplicate_nodes: Literal["stop", "drop"] = "stop"
    duplicate_edges: Literal["max", "sum", "mean", "stop"] = "max"
    self_loops: Literal["drop", "stop"] = "drop"
    bad_weights: Literal["stop", "drop"] = "stop"
    bad_features: Literal["stop", "zero", "impute"] = "stop"
    tables: dict[str, TableSource] = field(default_factory=dict)
    labels: LabelSource | None = None
    as_of: str | float | None = None  # a cutoff time; no later row is used
    database: str | None = None  # the source of tables without a path: a folder, a database file or a PostgreSQL URL
    find: bool | None = None  # whether to detect the keys, links and times that are not stated
    text_model: str | None = None  # a pretrained encoder for free text: its name on the model hub, or a folder
    timezone: str | None = None  # the time zone of timestamps that have none
    placeholder_ids: tuple[int | str, ...] | None = None  # ids that mean "missing", and are read as null

    @property
    def sums_repeats(self) -> bool:
        """Whether duplicate edges are summed, so that without a weight column an edge weighs its number of rows."""
        return self.duplicate_edges == "sum"

    @property
    def is_relational(self) -> bool:
        """Whether the job is run as linked tables, instead of as plain edges and nodes."""
        return bool(self.tables or self.database or self.labels or self.columns.edge_features)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.tables or self.database) and (self.edges or self.nodes):
            raise InputError("graph.tables stands in place of graph.edges and graph.nodes; give one or the other")
        if self.columns.source_type:
            if self.id_spaces not in (None, SPACES_BY_TYPE) or self.is_relational:
                raise InputError(
                    "graph.columns.source_type cannot be used with id_spaces, tables, labels or edge_features"
                )
            object.__setattr__(self, "id_spaces", SPACES_BY_TYPE)
        if self.columns.type and self.is_relational:
            raise InputError(
                "graph.columns.type cannot be used with tables, labels or edge_features. "
                "Name that column in graph.columns.edge_features instead"
            )
        if self.placeholder_ids and self.is_relational:
            raise InputError("graph.placeholder_ids cannot be used with tables, labels or edge_features")
        for name in self.tables:
            if not is_table_name(name):
                raise InputError(f"the table {name!r} needs another name: printable, and without a leading @")
        if self.as_of is not None and not (self.is_relational or self.columns.time):
            raise InputError("graph.as_of needs the edges' times: set graph.columns.time")
        try:
            ZoneInfo(self.timezone or "UTC")
        except (KeyError, ValueError, OSError):
            raise InputError(f"graph.timezone is {self.timezone!r}; give a name such as Europe/Berlin or UTC") from None
        try:
            codecs.lookup(self.text.encoding or "utf-8")
        except LookupError:
            raise InputError(f"text.encoding: {self.text.encoding!r} is not an encoding that Python knows") from None
        delimiter = self.text.delimiter
        if delimiter not in (None, "whitespace") and not (len(delimiter or "") == 1 and (delimiter or "").isascii()):
            raise InputError(f"text.delimiter is {delimiter!r}; give one ASCII character, or 'whitespace'")


def graph_source(section: dict[str, Any]) -> GraphSource:
    """Build the settings of a graph of edges and nodes from a mapping, refusing linked tables and label tables."""
    if any(section.get(key) for key in ("tables", "database", "labels")):
        raise InputError("graph.tables and graph.labels need a whole job: use `rank` or `run`")
    return build(
        GraphSource, section, columns=Columns, text=TextFormat, id_spaces=IdSpaces, edges=LakeTable, nodes=LakeTable
    )
