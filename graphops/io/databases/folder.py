"""Lists the tables of a folder, with a file or a subfolder for each, or of a workbook, with a sheet for each.

A RelBench folder also has a manifest that declares keys and times. Whatever is not read as a table is returned as
`Unread`, so that the run can name it.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import yaml

from graphops.errors import InputError
from graphops.io import workbook
from graphops.io.databases.snapshot import Key, StoredTable
from graphops.io.discovery import FoundFile
from graphops.io.documents import holds_a_json_array, holds_a_table
from graphops.io.location import Location
from graphops.io.settings import TextFormat
from graphops.io.tables import inspect_files

_COMPRESSED = r"(\.(gz|bz2|zst|lz4|zip))?$"
_TABLE_SUFFIX = re.compile(r"(?i)(\.(snappy|zstd|gzip))?\.(parquet|pq|csv|tsv|tab|jsonl|ndjson)" + _COMPRESSED)
_TABLE_OR_DOCUMENT = re.compile(r"(?i)\.(txt|dat|json|psv)" + _COMPRESSED)
_OTHER_FORMAT = re.compile(
    r"(?i)\.(feather|arrow|orc|avro|dta|sav|sas7bdat|rds|rdata|pkl|db|sqlite3?|duckdb|zip|7z|tar(\.\w+)?|[ct]sv\.xz)$"
)
_SYSTEM_FILE = re.compile(r"\..*|~\$.*|__MACOSX|__pycache__|_graphops")  # hidden files, and the locks of open workbooks
# The name of one period's rows of a table, such as orders_2024, orders-2024-03 or orders 2024Q1.
_OF_A_PERIOD = re.compile(r"(?i)(?P<table>.*?[^\d_. -])[_. -]*(19|20)\d\d([_. -]?[qhw]?\d\d?){0,2}")

_NOT_A_TABLE = "they hold no table"
_OTHER_FORMATS = "they are not Parquet, CSV, JSON lines or workbooks"
_SAME_NAME = "another file has a table of that name"


@dataclass(frozen=True)
class Unread(StoredTable):
    """A file or subfolder that is skipped unless the job names it. `why` completes the message "not read, as ..."."""

    is_other_format: bool = True
    why: str = _NOT_A_TABLE
    holds_data: bool = False  # Whether it holds data, so that skipping it deserves a warning rather than a note.


def describe_unread(tables: Mapping[str, StoredTable], *, holding_data: bool) -> list[str]:
    """Return a line for each reason why some of `tables` are not read, either for data or for other files."""
    names: dict[str, list[str]] = {}
    for name, table in tables.items():
        if isinstance(table, Unread) and table.holds_data == holding_data:
            names.setdefault(table.why, []).append(name)
    return [f"graph.tables: not read, as {why}: {', '.join(some)}" for why, some in names.items()]


def stem(name: str) -> str:
    """Return the name of the table that a file holds, which is the file's name without its suffixes."""
    for suffix in (_TABLE_SUFFIX, _TABLE_OR_DOCUMENT, _OTHER_FORMAT):
        if suffix.search(name):
            return suffix.sub("", name)
    return name.rpartition(".")[0] if workbook.is_workbook(name) else name


def read_file(file: Location) -> dict[str, StoredTable]:
    """Return the tables of one file: those on a workbook's sheets, or the file itself."""
    return dict(_sheets(file)) if workbook.is_workbook(file.name) else {stem(file.name): StoredTable(file.uri)}


def read(root: Location) -> dict[str, StoredTable]:
    """Return a folder's tables by name. A file's content decides whether it is a table, and never its name."""
    if (manifest := (root / "manifest.yaml").read()) is not None and (root / "db").exists():
        return _relbench(root, manifest)
    entries: dict[str, list[str]] = {}
    for path in root.files():
        top, _, rest = path.partition("/")
        entries.setdefault(top, []).extend([rest] if rest else [])

    found: dict[str, StoredTable] = {}
    sheets: list[tuple[str, str, StoredTable]] = []
    unread: dict[str, Unread] = {}
    for top, below in entries.items():
        if workbook.is_workbook(top) and not below and not _SYSTEM_FILE.fullmatch(top):
            sheets += _sheets_or_problem(root / top)
        elif isinstance(table := _entry(root / top, below), Unread):
            unread[top] = table
        elif found.setdefault(stem(top), table) != table:
            raise InputError(f"{root} has the table {stem(top)!r} twice. Remove one, or give each table its path")

    counts = Counter(name for _, name, _ in sheets)
    for file, name, table in sheets:
        name = name if counts[name] == 1 else f"{stem(file)}_{name}"
        if name in found:
            found[f"{name} in {file}"] = Unread(table.path, why=_SAME_NAME, holds_data=True)
        else:
            found[name] = table
    for file, table in unread.items():
        if stem(file) in found:
            found[file] = replace(table, why=_SAME_NAME, holds_data=False)
        else:
            found[stem(file)] = table
    return found if any(not isinstance(each, Unread) or each.holds_data for each in found.values()) else {}


def with_periods_joined(tables: Mapping[str, StoredTable], named: Collection[str]) -> dict[str, StoredTable]:
    """Return the tables, with those such as `orders_2024` and `orders_2025` joined if the job names `orders`.

    Such files could also be successive exports of the same rows, so only the job's own use of the short name says
    that they are parts. It then says so for the whole folder, since `lines_2024` must be joined where `orders` is.

    Args:
        tables: The tables of a folder or a workbook.
        named: The names of tables that the job uses, in lower case.
    """
    taken = {name.casefold() for name in tables}
    parts: dict[str, list[str]] = {}
    for name in sorted(tables):
        match = _OF_A_PERIOD.fullmatch(name)
        if match and match["table"].casefold() not in taken and not isinstance(tables[name], Unread):
            parts.setdefault(match["table"], []).append(name)
    parts = {table: names for table, names in parts.items() if not any(name.casefold() in named for name in names)}
    found = dict(tables)
    if any(table.casefold() in named for table in parts):
        for table, names in parts.items():
            found[table] = StoredTable(tuple(str(found.pop(name).path) for name in names))
    return found


def _entry(place: Location, below: Sequence[str]) -> StoredTable:
    """Classify one file, or one subfolder with the files `below` it."""
    if _SYSTEM_FILE.fullmatch(place.name):
        return Unread(place.uri, why="they are hidden or temporary")
    if any(path.startswith("_graphops/") for path in below):
        return Unread(place.uri, why="they hold the results of a run")
    files = [place / path for path in below if not re.search(r"(^|/)[._]", path)] if below else [place]
    if any(_is_table(file, is_part=bool(below)) for file in files):
        if below and place.name.startswith("_"):
            return Unread(place.uri, why="a folder whose name starts with _ is hidden", holds_data=True)
        return StoredTable(place.uri)
    if any(
        _OTHER_FORMAT.search(file.name) or (file.name.endswith(".json") and holds_a_json_array(file)) for file in files
    ):
        return Unread(place.uri, why=_OTHER_FORMATS, holds_data=True)
    return Unread(place.uri)


def _is_table(file: Location, *, is_part: bool) -> bool:
    """Return whether a file is a table, judging by its suffix, or by its content if the suffix is ambiguous."""
    if _TABLE_SUFFIX.search(file.name) or (
        is_part and (file.name.startswith("part-") or workbook.is_workbook(file.name))
    ):
        return True
    return bool(_TABLE_OR_DOCUMENT.search(file.name) or "." not in file.name) and holds_a_table(file)


def _sheets(file: Location) -> Iterator[tuple[str, StoredTable]]:
    """Yield a workbook's sheets by name. If only one of them is a table, it takes the name of the file."""
    tables = workbook.table_sheets(file)
    for sheet in workbook.sheets(file):
        path = replace(file, path=f"{file.path}{workbook.SHEET_MARK}{sheet}").uri
        if sheet not in tables:
            yield sheet if tables else stem(file.name), Unread(path)
            continue
        name = stem(file.name) if len(tables) == 1 else sheet
        try:  # A sheet may be a report for people, which must not stop a question about other sheets.
            found = FoundFile(file, file.info().size, None, sheet=sheet)
            inspect_files([found], TextFormat(), "id".__eq__, likely_header=True)
        except InputError as error:
            yield name, Unread(path, why=str(error), holds_data=True)
        else:
            yield name, StoredTable(path)


def _sheets_or_problem(file: Location) -> list[tuple[str, str, StoredTable]]:
    """Return the file's name, the table's name and the table for each sheet of a workbook that lies in a folder."""
    try:
        return [(file.name, name, table) for name, table in _sheets(file)]
    except InputError as error:
        return [(file.name, stem(file.name), Unread(file.uri, why=str(error), holds_data=True))]


def _relbench(root: Location, manifest: bytes) -> dict[str, StoredTable]:
    """Return the tables in `db`, with the keys and times that the manifest declares."""
    found = read(root / "db")
    try:
        for name, stated in yaml.safe_load(manifest)["tables"].items():
            links: dict[Key, tuple[str, Key]] = {
                (column,): (parent, ()) for column, parent in (stated.get("fkeys") or {}).items()
            }
            primary = (stated["pkey"],) if stated.get("pkey") else ()
            found[name] = replace(found[name], id=primary, links=links, time=stated.get("time_col"), states_time=True)
    except (yaml.YAMLError, KeyError, TypeError, AttributeError) as error:
        raise InputError(
            f"{root / 'manifest.yaml'} does not describe the tables in db, as RelBench's does: {error}"
        ) from None
    return found
