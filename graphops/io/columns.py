"""Choosing the role of each column of a graph's tables.

A role is guessed only from a well-known name or layout. Otherwise an error says which setting to give.
"""

import json
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.features import could_be_feature
from graphops.io.ids import is_text, value_type
from graphops.io.settings import ROW_NUMBER, SPACES_BY_TYPE, Columns, IdSpaces
from graphops.io.tables import TableFile

# Well-known column names, in the form that `_normalised` gives. Within a role, an earlier name wins.
_END_POINTS = [
    pair.split("/")
    for pair in [
        "src/dst",
        "src/dest",
        "src/tgt",
        "source/target",
        "source/destination",
        "from/to",
        "id1/id2",
        "node1/node2",
        "startid/endid",
        "srcid/dstid",
        "sourceid/targetid",
        "fromid/toid",
        "fromnodeid/tonodeid",
        "sourcenode/targetnode",
        "u/v",
    ]
]
_IDS = ("id", "nodeid", "node", "vertexid", "vertex", "nid")
_WEIGHTS = ("weight", "weights", "edgeweight")
_LABELS = ("label", "labels", "y", "class", "target", "category")
_FEATURES = ("features", "feature", "feat", "feats", "x", "embedding", "embeddings", "emb", "vector")
_NODE_TYPE_SUFFIXES = ("type", "kind", "nodetype", "ntype", "entitytype")
_NODE_TYPES = ("space", *_NODE_TYPE_SUFFIXES)
_EDGE_TYPES = ("type", "edgetype", "etype", "relation", "relationtype", "relationship", "reltype", "predicate")
_KNOWN = {name for names in (*_END_POINTS, _IDS, _WEIGHTS, _LABELS, _FEATURES) for name in names}
_SPLIT = re.compile(r"(data|cv)?(split|fold)s?\d*|(is)?(train|val|valid|validation|test)(mask)?\d*")
_ID_SUFFIX = re.compile(r"[_ ](?i:id)$|[a-z]I[dD]$")
_PLAIN_YAML_TEXT = re.compile(r"(?!(?i:yes|no|on|off|true|false|null)$)[^\W\d]\w*( \w+)*")
_NEO4J_ROLE = re.compile(r".*:(START_ID|END_ID|ID|LABEL)(\(.*\))?", re.IGNORECASE)
_NEO4J_TYPE = re.compile(r":(int|long|float|double|string|boolean)(\[\])?$", re.IGNORECASE)


@dataclass(frozen=True)
class EdgeColumns:
    """The columns of an edge table, by role."""

    source: str
    target: str
    weight: str | None
    time: str | None = None
    time_form: str = ""  # the format of the times, if they are text
    node_types: tuple[str, ...] = ()  # the columns with the source's and the target's type, whether given or detected
    type: str | None = None

    @property
    def names(self) -> list[str]:
        others = filter(None, [self.weight, self.time, *self.node_types, self.type])
        return [self.source, self.target, *dict.fromkeys(others)]


@dataclass(frozen=True)
class NodeColumns:
    """The columns of a node table, by role."""

    id: str
    label: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    split: str | None = None
    space: str | None = None
    segments: tuple[str, ...] = ()  # the columns by which `check` groups the nodes

    @property
    def names(self) -> list[str]:
        others = [name for name in self.segments if name not in (self.id, *self.label, *self.features)]
        return [self.id, *self.label, *self.features, *dict.fromkeys(filter(None, [self.split, self.space, *others]))]


def _normalised(name: str) -> str:
    """Normalise a column name: lower case, without punctuation, and with a Neo4j header reduced to its role or name."""
    role = _NEO4J_ROLE.fullmatch(name.strip())
    return re.sub(r"[\W_]", "", role[1] if role else _NEO4J_TYPE.sub("", name.strip())).casefold()


def name_recogniser(columns: Columns) -> Callable[[str], bool]:
    """Return a test for well-known or configured column names, which mark a row of a text file as its header."""
    given = [name for value in vars(columns).values() for name in _names(value)]
    known = _KNOWN | {_normalised(name) for name in given if not name.isdigit()}
    return lambda name: _normalised(name) in known


def _column_error(file: TableFile, problem: str, setting: str) -> InputError:
    """Return an error that states the problem, lists the file's columns, and names the setting to give."""
    names = list(file.types)
    listed = ", ".join(map(repr, names[:24])) + ", …" * (len(names) > 24)
    return InputError(f"{file.name}: {problem}. Its columns are {listed}. Set {setting}")


def _set_flag(role: str, column: str) -> str:
    """Return the command-line flag that gives a column a role, quoted for YAML and for the shell."""
    value = column if _PLAIN_YAML_TEXT.fullmatch(column) else json.dumps(column, ensure_ascii=False)
    return "--set " + shlex.quote(f"graph.columns.{role}={value}")


def _example_of_ends(file: TableFile, source: str | None, target: str | None) -> str:
    """Return an example of the flags that name an edge's ends. It prefers columns such as `user_id`."""
    others = [name for name in file.types if name not in (source, target, *file.index_columns)]
    others.sort(key=lambda name: not _ID_SUFFIX.search(name))
    missing = [role for role, given in (("source", source), ("target", target)) if not given]
    return ", as in " + " ".join(map(_set_flag, missing, others)) if len(others) >= len(missing) else ""


def missing_label_error(file: TableFile, columns: NodeColumns) -> InputError:
    """Return the error for a job that predicts, when no column of its node table is known to be the label."""
    unused = [name for name in file.types if name not in (*columns.names, *file.index_columns)]
    example = f", as in {_set_flag('label', unused[0])}" if unused else ""
    return _column_error(
        file, "predict needs labels, and no column is known to hold them", f"graph.columns.label{example}"
    )


def _require_column(file: TableFile, name: str, setting: str) -> str:
    """Return the file's spelling of a column that the job names, or raise an error if there is none."""
    if (column := file.column(name)) is None:
        raise _column_error(file, f"there is no column {name!r}", setting)
    return column


def _by_name(file: TableFile, names: Sequence[str], setting: str, taken: Collection[str] = ()) -> str | None:
    """Return the column that matches the earliest of `names`, or None. Two matches for one name are an error."""
    for name in names:
        matches = [
            column for column in file.types if _normalised(file.known_as(column)) == name and column not in taken
        ]
        if len(matches) > 1:
            raise _column_error(file, f"{matches[0]!r} and {matches[1]!r} could both be meant", setting)
        if matches:
            return matches[0]
    return None


def choose_edge_columns(file: TableFile, wanted: Columns, spaces: IdSpaces | None) -> EdgeColumns:
    """Choose an edge table's columns: those that the job names, or else by well-known names or by position."""
    both = "graph.columns.source and graph.columns.target"
    source = wanted.source and _require_column(file, wanted.source, "graph.columns.source")
    target = wanted.target and _require_column(file, wanted.target, "graph.columns.target")
    if not (source and target):
        pairs = [
            (source or _by_name(file, [first], both), target or _by_name(file, [second], both))
            for first, second in _END_POINTS
        ]
        if "column_2" in file.types and file.dialect and not any(map(all, pairs)):
            pairs = [(source or file.column("column_1"), target or file.column("column_2"))]
        elif not any(map(all, pairs)) and [name for name in file.types if name not in file.index_columns] == ["0", "1"]:
            pairs = [("0", "1")]  # pandas' default column names
        found = {pair for pair in pairs if all(pair)}
        if len(found) != 1:
            example = _example_of_ends(file, source, target)
            raise _column_error(file, "cannot tell which columns hold the source and the target", both + example)
        source, target = found.pop()
    assert source and target
    if source == target:
        raise _column_error(file, f"{source!r} cannot be both the source and the target", both)
    groups = {role[2] for end in (source, target) if (role := _NEO4J_ROLE.fullmatch(end))}
    if len(groups) > 1 and not spaces:
        raise _column_error(file, "sources and targets come from different id groups", "graph.id_spaces")
    weight = _require_column(file, wanted.weight, "graph.columns.weight") if wanted.weight else None
    if wanted.weight is None:
        weight = _by_name(file, _WEIGHTS, "graph.columns.weight", [source, target])
    time = _require_column(file, wanted.time, "graph.columns.time") if wanted.time else None
    edge_type = _require_column(file, wanted.type, "graph.columns.type") if wanted.type else None
    if edge_type in (source, target):
        raise _column_error(file, f"{edge_type!r} cannot be both an end of an edge and its type", both)
    if edge_type and _is_vector(file.types[edge_type]):
        raise _column_error(file, f"{edge_type!r} has several values for each edge", "graph.columns.type to another")
    node_types = _node_type_columns(file, wanted, source, target)
    return EdgeColumns(source, target, weight, time, node_types=node_types, type=edge_type)


def likely_type_column(file: TableFile) -> str | None:
    """Return a column of an edge table whose name suggests the edges' types, if there is one."""
    return next((name for name in file.types if _normalised(name) in _EDGE_TYPES), None)


def likely_node_type_columns(file: TableFile) -> list[str]:
    """Return the columns of a node table whose names suggest the nodes' types."""
    return [name for name in file.types if _normalised(file.known_as(name)) in _NODE_TYPES]


def _node_type_columns(file: TableFile, wanted: Columns, source: str, target: str) -> tuple[str, ...]:
    """Return the columns that the job names, or else a pair such as `src_type` and `dst_type`."""
    if wanted.source_type and wanted.target_type:
        return (
            _require_column(file, wanted.source_type, "graph.columns.source_type"),
            _require_column(file, wanted.target_type, "graph.columns.target_type"),
        )
    if False in (wanted.source_type, wanted.target_type):
        return ()
    by_bare_name = {_normalised(name): name for name, kind in file.types.items() if not _is_vector(kind)}
    for ends in [(_normalised(source), _normalised(target)), *_END_POINTS]:
        for suffix in _NODE_TYPE_SUFFIXES:
            names = [end.removesuffix("id") + suffix for end in ends]
            if names[0] != names[1] and all(name in by_bare_name for name in names):
                return tuple(by_bare_name[name] for name in names)
    return ()


def choose_node_columns(file: TableFile, wanted: Columns, spaces: IdSpaces | None, *, outside: bool) -> NodeColumns:
    """Choose a node table's columns: those that the job names, or else by well-known names.

    In an `outside` table of embeddings, the vectors take the role of the features.
    """
    prefix = "the candidate's columns" if outside else "graph.columns"
    vectors = f"{prefix}.{'embedding' if outside else 'features'}"
    node = _require_column(file, wanted.id, f"{prefix}.id") if wanted.id else _by_name(file, _IDS, f"{prefix}.id")
    split = _require_column(file, wanted.split, "graph.columns.split") if wanted.split else None
    space = None
    if spaces == SPACES_BY_TYPE:
        setting = "the nodes' types in a column called `type` or `space`"
        if not (space := _by_name(file, _NODE_TYPES, setting)):
            raise _column_error(file, "the edges give each node a type, and this table gives none", setting)
    elif spaces and not spaces.nodes:
        space = _require_column(
            file, spaces.column, "graph.id_spaces.column, or graph.id_spaces.nodes to the space of all rows"
        )
    taken = {name for name in (node, split, space, *file.index_columns) if name}
    label = _select(file, wanted.label, "graph.columns.label", taken)
    # Patterns are matched only after the id and the label are chosen, so that they cannot capture those.
    named = [name for name in _names(wanted.features) if file.column(name)]
    features = _select(file, tuple(named), vectors, taken)
    if wanted.label is None:
        single = _by_name(file, _LABELS, "graph.columns.label", taken | set(features))
        coordinates = single and _normalised(single) == "y" and _is_scalar(file, _by_name(file, ["x"], vectors))
        if coordinates and wanted.features is None:
            raise _column_error(
                file, "x and y may be a feature and a label, or coordinates", f"graph.columns.label and {vectors}"
            )
        label = (single,) if single else _numbered(file, taken | set(features), "graph.columns.label", labels=True)
    taken |= set(label)
    if wanted.features is None:
        single = _by_name(file, _FEATURES, vectors, taken)
        features = (single,) if single else _numbered(file, taken, vectors, labels=False) or _only_vector(file, taken)
    elif len(named) < len(_names(wanted.features)):
        if not node:
            node = _implied_id(file, taken | set(features), f"{prefix}.id")
        unusable = {name for name, kind in file.types.items() if _has_other_role(name) or not could_be_feature(kind)}
        features = _select(file, wanted.features, vectors, taken | unusable | {node})
    kinds = [
        _require_column(file, name, "graph.columns.kinds") for name, kind in wanted.kinds.items() if kind != "ignore"
    ]
    if wanted.features is None:  # a column that is given a kind becomes a feature
        features = tuple(dict.fromkeys([*features, *(name for name in kinds if name not in taken)]))
    ignored = {file.column(name) for name, kind in wanted.kinds.items() if kind == "ignore"}
    features = tuple(name for name in features if name not in ignored)
    if outside and not features:
        raise _column_error(file, "cannot tell which columns hold the vectors", vectors)
    return NodeColumns(node or _implied_id(file, taken | set(features), f"{prefix}.id"), label, features, split, space)


def with_segments(file: TableFile, columns: NodeColumns, segments: Sequence[str]) -> NodeColumns:
    """Return the columns with the job's `segments`, as the file spells them."""
    names = tuple(dict.fromkeys(_require_column(file, name, "segments") for name in segments))
    for name in names:
        if _is_vector(file.types[name]):
            raise _column_error(file, f"{name!r} has several values for each node, so it cannot group them", "segments")
    return replace(columns, segments=names)


def _is_scalar(file: TableFile, column: str | None) -> bool:
    return column is not None and not _is_vector(file.types[column])


def _is_vector(kind: pa.DataType) -> bool:
    return pa.types.is_nested(kind.storage_type if isinstance(kind, pa.BaseExtensionType) else kind)


def _natural_order(name: str) -> list[int | str]:
    """Return a sort key that orders the numbers in names by value, so that dim_2 precedes dim_10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _names(wanted: object) -> list[str]:
    """Return a setting that is one name or several as a list, and any other value as an empty list."""
    return [wanted] if isinstance(wanted, str) else list(wanted) if isinstance(wanted, tuple | list) else []


def _has_other_role(name: str) -> bool:
    """Return whether a name suggests an id, a label, a split or an index, even if the job does not use it as one."""
    is_nameless = name.startswith("Unnamed: ")  # a saved index, or the result of a trailing delimiter
    return _normalised(name) in (*_IDS, "label", "labels") or is_split_name(name) or is_nameless


def is_split_name(name: str) -> bool:
    """Return whether a column's name suggests a data split, as `fold` and `train_mask` do."""
    return _SPLIT.fullmatch(_normalised(name)) is not None


def _select(file: TableFile, wanted: object, setting: str, taken: Collection[str]) -> tuple[str, ...]:
    """Return the columns that match `wanted`, which is a name, a pattern such as `dim_*`, or a list of those."""
    chosen: list[str] = []
    for name in _names(wanted):
        matches = [column for column in file.types if fnmatchcase(column, name) and column not in taken]
        chosen += (
            sorted(matches, key=_natural_order)
            if matches and not file.column(name)
            else [_require_column(file, name, setting)]
        )
    return tuple(dict.fromkeys(chosen))


def _numbered(file: TableFile, taken: Collection[str], setting: str, *, labels: bool) -> tuple[str, ...]:
    """Return the one family of numbered columns, such as dim_0, dim_1, …, in numeric order, if there is one."""
    families = defaultdict(list)
    for column in file.types:
        if column not in taken and (parts := re.fullmatch(r"(.*?)\d+", file.known_as(column).strip())):
            stem = _normalised(parts[1])
            if (stem in _LABELS) == labels and stem not in ("column", "unnamed") and not is_split_name(column):
                families[stem].append(column)
    found = [family for family in families.values() if len(family) > 1]
    if len(found) > 1:
        raise _column_error(
            file, f"{found[0][0]!r}… and {found[1][0]!r}… could both be meant", f"{setting}, such as 'dim_*'"
        )
    return tuple(sorted(found[0], key=_natural_order)) if found else ()


def _only_vector(file: TableFile, taken: Collection[str]) -> tuple[str, ...]:
    """Return the table's only unused column of float vectors, if it has exactly one."""
    vectors = [
        column
        for column, kind in file.types.items()
        if column not in taken and _is_vector(kind) and re.search("float|double", str(kind))
    ]
    return tuple(vectors) if len(vectors) == 1 else ()


def _implied_id(file: TableFile, taken: Collection[str], setting: str) -> str:
    """Find the id among columns without a well-known name: pandas' index, or a lone name such as `user_id`.

    An unnamed index is used only if no other column could be the id.
    """
    possible_ids = [
        column
        for column, kind in file.types.items()
        if column not in taken
        and column not in file.found.partition
        and (pa.types.is_integer(value_type(kind)) or is_text(value_type(kind)))
    ]
    if len(file.index_columns) == 1:
        index = file.index_columns[0]
        if not possible_ids or not index.startswith(("__index_level_", "Unnamed: ")):
            return index
    id_like = [column for column in possible_ids if _ID_SUFFIX.search(column.strip())]
    if len(id_like) == 1 and (len(possible_ids) == 1 or id_like[0] == next(iter(file.types))):
        return id_like[0]
    raise _column_error(
        file, "cannot tell which column holds the node id", f"{setting} to a column, or to {ROW_NUMBER!r}"
    )


def require_columns(files: Sequence[TableFile], names: Sequence[str]) -> None:
    """Refuse a table if any of its files lacks one of these columns."""
    for file in files:
        for name in names:
            if file.column(name) is None:
                raise _column_error(
                    file, f"the column {name!r} of the other files is missing", "the path to files that agree"
                )


def without_missing_labels(file: TableFile, wanted: Columns) -> Columns:
    """Drop the label and split settings if the file lacks those columns, as it may when a recipe runs later."""
    is_there = any(
        file.column(name) or any(fnmatchcase(column, name) for column in file.types) for name in _names(wanted.label)
    )
    label = wanted.label if is_there or not wanted.label else False
    return replace(wanted, label=label, split=wanted.split if wanted.split and file.column(wanted.split) else None)
