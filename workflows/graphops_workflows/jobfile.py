"""Building a validated job from a YAML file, command-line flags and overrides."""

import dataclasses
import datetime
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin, get_type_hints

import yaml
from pydantic import BaseModel, ValidationError

from graphops.errors import InputError, did_you_mean
from graphops.io.databases.connection_strings import is_connection_string
from graphops.io.location import Location, is_uri
from graphops_workflows.job.config import Job

MAX_JOB_BYTES = 1 << 20  # this limit and the next are judgements, far above any real job
_MAX_VALUES = 200_000  # YAML aliases can make a small file expand without bound
_PATH_KEYS = (
    ("graph", "edges"),
    ("graph", "nodes"),
    ("graph", "database"),
    ("retrieval", "test"),
    ("neighbours", "among"),
    ("pairs",),
    ("recipe",),
    ("out",),
    ("scratch",),
)

PathLike = str | os.PathLike[str]


class _Loader(yaml.SafeLoader):
    """A YAML loader that refuses repeated keys, and reads scalars as YAML 1.2 does.

    So 1e-3 is a number, while 007, `no` and dates stay text.
    """

    yaml_implicit_resolvers = {}  # noqa: RUF012

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"the key {key.value!r} is repeated", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # A merge (<<) leaves the overridden keys in place, where they would look repeated and could pile up.
        node.value = list(
            {key.value if isinstance(key, yaml.ScalarNode) else key: (key, value) for key, value in node.value}.values()
        )


for _tag, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(0|[1-9][0-9_]*)",
    "float": r"[-+]?((0|[1-9][0-9]*)\.[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?|[-+]?[0-9]+[eE][-+]?[0-9]+",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"(?:{_pattern})$"), None)


def load_job(
    job: PathLike | Mapping[str, Any] | None = None,
    *,
    edges: PathLike | None = None,
    nodes: PathLike | None = None,
    out: PathLike | None = None,
    overrides: Mapping[str, Any] | Sequence[str] = (),
    date: str | None = None,
) -> Job:
    """Read and validate a job, from the arguments that `run` takes.

    Paths in a job file are relative to the file, and those given here to the working folder.

    Returns:
        The job, with each key as an attribute.

    Examples:
        >>> load_job(edges="data/edges", overrides=["resources.shards=8"]).resources.shards
        8
    """
    settings: Any = _plain_copy(job or {}) if job is None or isinstance(job, Mapping) else read_job(Location.of(job))
    _expand_tables(settings)
    given = {"graph.edges": edges, "graph.nodes": nodes, "out": out, "date": date}
    pairs = list(overrides.items()) if isinstance(overrides, Mapping) else [_parse_override(text) for text in overrides]
    for key, value in [*pairs, *((key, value) for key, value in given.items() if value is not None)]:
        _assign(settings, key, _plain_copy(value))
        _expand_tables(settings)
    _fill_date(settings)
    _check_keys(settings, Job, "")
    try:
        return Job.model_validate(settings)
    except ValidationError as error:
        raise InputError(_explain(error, settings)) from None


def _plain_copy(value: Any) -> Any:
    """Return a deep copy made of dictionaries, lists and scalars, in which no two places share an object."""
    budget = iter(range(_MAX_VALUES))

    def convert(value: Any, depth: int) -> Any:
        if next(budget, None) is None or depth > 16:
            raise InputError(f"the job expands to more than {_MAX_VALUES:,} values, or nests too deeply")
        if isinstance(value, Mapping):
            return {key: convert(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | range):
            return [convert(item, depth + 1) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return convert(value, 0)


def _parse(text: str | bytes, name: str) -> Any:
    try:
        return _plain_copy(yaml.load(text, _Loader))
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{name}{line}: {error.problem}") from None
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        raise InputError(f"{name} is not YAML in UTF-8 or UTF-16: {str(error).splitlines()[0]}") from None


def read_job(file: Location) -> dict[str, Any]:
    """Read a job file's settings, and resolve its relative paths against the file's folder."""
    info = file.info()
    if not info.is_file:
        raise InputError(f"the job file {file} does not exist")
    if info.size > MAX_JOB_BYTES:
        raise InputError(f"the job file {file} has {info.size:,} bytes; the limit is {MAX_JOB_BYTES:,}")
    settings = _parse(file.read() or b"", str(file))
    if not isinstance(settings := {} if settings is None else settings, dict):
        raise InputError(f"{file} must hold keys and values, such as `graph: {{edges: PATH}}`")

    def from_job_file(path: str) -> str:
        rooted = not path or is_uri(path) or is_connection_string(path) or os.path.isabs(os.path.expanduser(path))
        return path if rooted else Location.of((file.parent / path).uri).uri

    _expand_tables(settings)
    tables = settings["graph"].get("tables") if isinstance(settings.get("graph"), dict) else None
    if isinstance(tables, dict) and any(isinstance(each, dict) and "path" not in each for each in tables.values()):
        settings["graph"].setdefault("database", ".")
    _rewrite_paths(settings, from_job_file)
    return settings


def _expand_tables(settings: dict[str, Any]) -> None:
    """Expand the short forms of `graph.tables` in place: one source for all, or a table given by a path or name."""
    graph = settings.get("graph")
    if isinstance(graph, dict) and isinstance(graph.get("tables"), str):
        graph["database"] = graph.pop("tables")
    elif isinstance(graph, dict) and isinstance(tables := graph.get("tables"), dict):
        for name, table in tables.items():
            tables[name] = {"path": table} if isinstance(table, str | list) else {} if table is None else table


def _rewrite_paths(settings: dict[str, Any], rewrite: Callable[[str], str]) -> None:
    """Apply `rewrite` to every path in the settings, in place."""
    places: list[tuple[Any, str]] = [
        (settings.get(keys[0]) if len(keys) > 1 else settings, keys[-1]) for keys in _PATH_KEYS
    ]
    if isinstance(candidates := settings.get("candidates"), list):
        places += [(candidate, "embeddings") for candidate in candidates]
    if isinstance(graph := settings.get("graph"), dict):
        tables = graph["tables"].values() if isinstance(graph.get("tables"), dict) else ()
        places += [(table, "path") for table in (*tables, graph.get("labels"))]
        # Any other may name a hub model.
        places += [(graph, "text_model")] * str(graph.get("text_model")).startswith(".")
    for section, key in places:
        if isinstance(section, dict) and isinstance(value := section.get(key), str | list | dict):
            section[key] = each_text(value, rewrite)


def each_text(value: Any, rewrite: Callable[[str], str]) -> Any:
    """Apply `rewrite` to a path, to each path of a list, to the location of a lake table, or to a range's ends."""
    if isinstance(value, list):
        return [each_text(item, rewrite) for item in value]
    if isinstance(value, dict) and not value.get("catalog"):
        texts = ("delta", "iceberg", "from", "to")
        return {key: each_text(item, rewrite) if key in texts else item for key, item in value.items()}
    return rewrite(value) if isinstance(value, str) else value


def _fill_date(settings: dict[str, Any]) -> None:
    """Replace `{date}` in the paths, the partition filters and the cutoff times, in place."""
    date = settings.get("date")
    if date is not None:
        today = datetime.datetime.now(datetime.UTC).date()
        named = {"today": today, "yesterday": today - datetime.timedelta(days=1)}
        try:
            date = (named.get(str(date)) or datetime.date.fromisoformat(str(date))).isoformat()
            settings["date"] = date
        except ValueError:
            raise InputError(f"the date is {date!r}; give it as YYYY-MM-DD, today or yesterday") from None

    def fill(text: str) -> str:
        if date is None and "{date}" in text:
            raise InputError(f"{text} needs a date: give --date YYYY-MM-DD")
        return text.replace("{date}", date or "")

    _rewrite_paths(settings, fill)
    for name, key in (("graph", "as_of"), ("question", "at")):
        if isinstance(section := settings.get(name), dict) and isinstance(section.get(key), str | datetime.date):
            section[key] = fill(str(section[key]))
    if isinstance(graph := settings.get("graph"), dict) and isinstance(filters := graph.get("partitions"), dict):
        graph["partitions"] = {name: each_text(value, fill) for name, value in filters.items()}


def _parse_override(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not (key.strip() and equals):
        raise InputError(f"--set takes KEY=VALUE, such as resources.shards=8, and got {text!r}")
    if "#" in value and not value.lstrip().startswith(("'", '"', "[", "{")):
        return key.strip(), value.strip()  # YAML would cut the text short, as if the rest were a comment.
    return key.strip(), _parse(value, f"--set {key}")


def _assign(settings: dict[str, Any], dotted: str, value: Any) -> None:
    """Set the value at a dotted key. An item of a list is addressed by its position or by its `name`."""
    section: Any = settings
    parts = dotted.split(".")
    for depth, part in enumerate(parts, 1):
        key: Any = part
        if isinstance(section, list):
            names = [item.get("name") if isinstance(item, dict) else None for item in section]
            key = names.index(part) if part in names else int(part) if part.isdecimal() else len(section)
            if key >= len(section):
                raise InputError(f"{dotted}: {'.'.join(parts[: depth - 1])} has no entry {part!r}")
        elif not isinstance(section, dict):
            raise InputError(f"{dotted}: {'.'.join(parts[: depth - 1])} is {section!r}, which has no keys")
        if depth == len(parts):
            section[key] = value
        elif isinstance(section, dict) and (section.get(key) is None or isinstance(section[key], bool)):
            section[key] = {}
        section = section[key]


def _annotations(annotation: Any) -> Iterator[Any]:
    """Yield a type annotation and all those nested in it."""
    yield annotation
    for argument in get_args(annotation):
        yield from _annotations(argument)


def _fields(annotation: Any) -> dict[str, Any] | None:
    """Return the keys and types of the first settings class in an annotation, or None if it has none."""
    for kind in _annotations(annotation):
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            return {name: field.annotation for name, field in kind.model_fields.items()}
        if isinstance(kind, type) and dataclasses.is_dataclass(kind):
            hints = get_type_hints(kind)
            return {field.metadata.get("alias", field.name): hints[field.name] for field in dataclasses.fields(kind)}
    return None


def _check_keys(value: Any, annotation: Any, path: str) -> None:
    """Refuse unknown keys, suggesting the nearest known one, and booleans where pydantic would read 0 or 1."""
    if isinstance(value, list):
        for number, item in enumerate(value):
            _check_keys(item, annotation, f"{path}{number}.")
    elif isinstance(value, dict) and get_origin(annotation) is dict:
        for key, item in value.items():
            _check_keys(item, get_args(annotation)[1], f"{path}{key}.")
    elif isinstance(value, dict) and (fields := _fields(annotation)):
        for key, item in list(value.items()):
            if key not in fields:
                raise InputError(f"unknown key {path}{key}. {did_you_mean(str(key), fields)}")
            if item is None and _fields(fields[key]):  # a section with nothing under it
                del value[key]
            _check_keys(item, fields[key], f"{path}{key}.")
    elif isinstance(value, bool) and not any(kind is bool or kind is value for kind in _annotations(annotation)):
        raise InputError(f"{path[:-1]} cannot be {str(value).lower()}")


def _explain(error: ValidationError, settings: dict[str, Any]) -> str:
    """Turn pydantic's errors into one message about the first wrong key, where a union gives one for each type."""

    def dotted_key(location: tuple[int | str, ...]) -> str:
        value: Any = settings
        parts = []
        part: Any
        for part in location:
            if (isinstance(value, dict) and part in value) or (isinstance(value, list) and isinstance(part, int)):
                parts.append(str(part))
                value = value[part]
        return ".".join(parts)

    errors = error.errors()
    first = max(
        errors,
        key=lambda problem: (
            dotted_key(problem["loc"]).count(".")
            if dotted_key(problem["loc"]).startswith(dotted_key(errors[0]["loc"]))
            else -1
        ),
    )
    where = dotted_key(first["loc"])
    if first["type"] == "value_error":
        return f"{where}: {first['ctx']['error']}".removeprefix(": ")
    if first["type"] == "missing":
        return f"{where}.{first['loc'][-1]} is required"
    wanted = dict.fromkeys(
        problem["msg"].removeprefix("Input should be ") for problem in errors if dotted_key(problem["loc"]) == where
    )
    expected = re.sub(r"a dictionary or an instance of \w+", "keys and values", " or ".join(wanted))
    given = "empty" if first["input"] is None else repr(str(first["input"])[:80])
    return f"{where} is {given}; expected {expected.replace('tuple', 'list')}"
