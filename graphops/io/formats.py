"""Reads text formats other than CSV, such as JSON lines and Matrix Market. Each is recognised by its first lines."""

import json
import re
from dataclasses import replace
from functools import lru_cache, partial

import pyarrow as pa

from graphops.errors import InputError
from graphops.io.location import Location
from graphops.io.text import Dialect, decoded

JSON_LINES = "JSON lines"

_FOR_NETWORKX = {
    "GEXF": r"<gexf\b",
    "GraphML": r"<graphml\b",
    "GML": r"(?m)^\s*graph\s*\[",
    "Pajek": r"(?im)^\*vertices \d",
}
_WITH_ATTRIBUTES = re.compile(r".+?([ \t,;])\{('.*)?\}\s*")
_WEIGHT = re.compile(r"'weight': (?:np\.\w+\()?([^,})]+)")
_COUNTS = re.compile(r"\d+ (\d+)\s*")


def special_format(lines: list[str], name: str, plain: Dialect) -> Dialect | None:
    """Return the dialect of a file in one of these formats, or None for delimited text.

    Args:
        lines: The file's first lines.
        name: The file's path, for messages.
        plain: The dialect to start from, which has the file's encoding.
    """
    start = "\n".join(lines[:20])
    for form in (form for form, mark in _FOR_NETWORKX.items() if re.search(mark, start)):
        raise InputError(
            f"{name} is {form}. Convert it with two lines of Python:\n  import networkx as nx\n"
            f"  nx.to_pandas_edgelist(nx.read_{form.lower()}(PATH)).to_parquet('edges.parquet')"
        )
    if not (data := [line for line in lines[:500] if line.strip() and not line.startswith("#")]):
        return None
    if lines[0].lower().startswith("%%matrixmarket"):
        return _matrix_market(lines, name, plain)
    first = next((line for line in data if not line.startswith("//")), "")
    if re.match(r'\s*(\[\s*)?\{\s*("|$)|\s*\[\s*$', first):
        comment = next((mark for mark in ("#", "//") if lines[0].startswith(mark)), "")
        return _json_lines(data, name, replace(plain, comment=comment))
    if attributed := _WITH_ATTRIBUTES.fullmatch(lines[0] if lines[0] in data else data[0]):
        weight = "weight" if any(map(_WEIGHT.search, data)) else "unweighted"
        known = _with_columns(plain, "a NetworkX edge list", "source", "target", "attributes", weight)
        return replace(known, split_line=partial(_split_attributed, attributed[1]))
    if all(re.fullmatch(r"\w+(::[^:]+)+", line) for line in data):
        names = [""] * len(data[0].split("::"))
        return replace(_with_columns(plain, "text split at '::'", *names), split_line=_split_at_colons, hints=())
    if (counts := _COUNTS.fullmatch(lines[0])) and len(data) > 1 and 2 < len(data[1].split()) == int(counts[1]) + 1:
        known = _with_columns(plain, "word2vec text", "id", *(f"dim_{i}" for i in range(int(counts[1]))))
        return replace(known, leading=(lines[0],), quote="")
    return None


def _with_columns(plain: Dialect, form: str, *hints: str) -> Dialect:
    """Return a dialect with numbered columns. `hints` holds what the format calls each of them."""
    return replace(plain, format=form, hints=hints, names=tuple(f"column_{i + 1}" for i in range(len(hints))))


def _matrix_market(lines: list[str], name: str, plain: Dialect) -> Dialect:
    """Describe a Matrix Market file as rows of text, because SciPy's reader would hold the whole matrix."""
    banner = lines[0].lower().split()
    sizes = next((number for number, line in enumerate(lines) if line.strip() and not line.startswith("%")), 0)
    if "coordinate" not in banner or "complex" in banner:
        raise InputError(
            f"{name} is not a sparse matrix of real numbers. Pass scipy.sparse.coo_array(scipy.io.mmread(PATH)) to rank"
        )
    known = _with_columns(plain, "Matrix Market", "source", "target", *["weight"] * ("pattern" not in banner))
    return replace(known, leading=tuple(lines[: sizes + 1]), comment="%")


def json_object(line: str) -> dict[str, object] | None:
    """Return the JSON object on a line, or None if the line holds anything else."""
    try:
        found = json.loads(line)
    except ValueError:
        return None
    return found if isinstance(found, dict) else None


def _json_lines(lines: list[str], name: str, plain: Dialect) -> Dialect:
    if not (names := tuple(dict.fromkeys(key for line in lines for key in json_object(line) or ()))):
        raise InputError(f"{name} is one JSON document. Write one object on each line, as pandas does with lines=True")
    return replace(plain, format=JSON_LINES, names=names, split_line=partial(_split_json, names))


def with_all_json_keys(dialect: Dialect, location: Location, fingerprint: str) -> Dialect:
    """Add a column for each key that first appears after the first lines of a file of JSON lines."""
    names = tuple(dict.fromkeys((*dialect.names, *_json_keys(location, dialect.encoding, fingerprint))))
    return replace(dialect, names=names, split_line=partial(_split_json, names))


@lru_cache(maxsize=4096)
def _json_keys(location: Location, encoding: str, fingerprint: str) -> tuple[str, ...]:
    """Read the whole file for its keys. `fingerprint` only tells the file's versions apart in the cache."""
    import duckdb

    keys: set[str] = set()
    query = "select distinct unnest(json_keys(line)) from lines where json_valid(line)"
    with duckdb.connect(config={"threads": 1}) as connection:
        for block in decoded(location, encoding):
            connection.register("lines", pa.table({"line": block.split("\n")}))
            keys.update(key for (key,) in connection.execute(query).fetchall())
    return tuple(sorted(keys))


def _split_json(names: tuple[str, ...], line: str) -> list[str]:
    if (found := json_object(line)) is None:
        return [line] * (len(names) + 1)  # This row has the wrong width, so it is refused.
    return [_json_cell(found.get(name)) for name in names]


def _json_cell(value: object) -> str:
    """Write a JSON value as a cell. An id such as 31.0, which pandas writes in a column with nulls, becomes 31."""
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**53:
        return str(int(value))
    return "" if value is None else value if isinstance(value, str) else json.dumps(value)


def _split_attributed(delimiter: str, line: str) -> list[str]:
    """Split a line of a NetworkX edge list. An edge without a weight has the weight 1, as it does there."""
    ends, _, attributes = line.partition(delimiter + "{")
    weight = _WEIGHT.search(attributes)
    return [*ends.split(delimiter), "{" + attributes.strip(), weight[1] if weight else "1"]


def _split_at_colons(line: str) -> list[str]:
    return line.strip().split("::")
