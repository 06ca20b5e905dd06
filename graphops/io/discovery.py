"""Expands a path, folder, glob, list or lake table into the files that hold a table's rows."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Any
from urllib.parse import unquote

from pyarrow import fs

from graphops.errors import InputError
from graphops.io.documents import holds_a_table, is_part_of
from graphops.io.lake import LakeFile, list_version
from graphops.io.location import Location
from graphops.io.partition_range import PartitionRange
from graphops.io.settings import GraphSource, LakeTable, Paths
from graphops.io.workbook import split_sheet

_GLOB = re.compile(r"[*?\[]")
# Such a name only raises a doubt. The file's content decides whether it is a part of the table.
_MAY_BE_A_DOCUMENT = re.compile(r"(?i)(?!part-)((readme|licen[cs]e|manifest).*|.*\.(md|json))")
_MARKER = re.compile(r".*\.crc|.*_\$folder\$|_SUCCESS")  # which Hadoop and Spark leave, and which hold no rows
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"

_Selection = tuple[int | str, ...] | PartitionRange


@dataclass(frozen=True)
class FoundFile:
    """A file of a table, as the listing of its folder shows it."""

    location: Location
    size: int
    modified: int | None
    partition: dict[str, str | None] = field(default_factory=dict)  # from Hive folders, or a lake table
    lake: LakeFile | None = None
    sheet: str | None = None  # of a workbook


def find_files(paths: Paths, key: str, source: GraphSource, notes: list[str]) -> list[FoundFile]:
    """Return the files that `paths` stands for, within the partitions that the job selects.

    Args:
        paths: A file, folder or glob, a list of those, or a lake table.
        key: The setting that gave `paths`, for messages.
        source: The job's `graph` section.
        notes: Receives a line for the files that are skipped, and for the partitions that are taken.
    """
    if (
        isinstance(paths, str)
        and not Location.of(paths).info().is_file
        and (Location.of(paths) / "_delta_log").exists()
    ):
        paths = LakeTable(delta=paths)
    if isinstance(paths, LakeTable):
        files = _lake_files(paths, key, notes)
    else:
        files = [file for path in ([paths] if isinstance(paths, str) else paths) for file in _expand(path, key, notes)]
    files = list({(file.location, file.sheet): file for file in files}.values())
    if not files:
        raise InputError(f"{key}: {paths or 'the empty list'} holds no data files")
    selections = {name: _selection(name, given) for name, given in source.partitions.items()}
    files = [_with_row_filters(file, selections) for file in files]
    for name in sorted({name for file in files for name in file.partition}):
        present = sorted({str(file.partition.get(name)) for file in files})
        if (wanted := selections.get(name)) is not None:
            files = [file for file in files if _may_hold(file, name, wanted)]
            if not files:
                shown = f" {wanted}" if isinstance(wanted, PartitionRange) else f"={source.partitions[name]}"
                raise InputError(f"{key}: no partition has {name}{shown}; there are {_some(present)}")
        taken = sorted({str(file.partition.get(name)) for file in files})
        hint = f"; they are read as one graph, unless you set graph.partitions.{name}" * (len(taken) > 1 and not wanted)
        notes.append(f"{key}: {len(taken)} of {len(present)} partitions by {name}: {_some(taken)}{hint}")
    return files


def _selection(name: str, given: Any) -> _Selection:
    """Parse one entry of `graph.partitions`: a value, a list of values, or a range."""
    if isinstance(given, dict):
        return PartitionRange.parse(name, given)
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _with_row_filters(file: FoundFile, selections: dict[str, _Selection]) -> FoundFile:
    """Select partitions row by row in a lake file that was written before its table was partitioned."""
    if not file.lake:
        return file
    columns = {column.name for column in file.lake.columns} - file.partition.keys()
    wanted = {
        name: selection if isinstance(selection, PartitionRange) else tuple(map(str, selection))
        for name, selection in selections.items()
        if name in columns
    }
    return replace(file, lake=replace(file.lake, wanted=wanted))


def _may_hold(file: FoundFile, name: str, selection: _Selection) -> bool:
    if file.lake and name in file.lake.wanted:
        return True
    value = file.partition.get(name)
    return (
        value in selection if isinstance(selection, PartitionRange) else any(_same(value, each) for each in selection)
    )


def _lake_files(table: LakeTable, key: str, notes: list[str]) -> list[FoundFile]:
    listed, version = list_version(table, key)
    notes.append(f"{key}: {version}")
    with ThreadPoolExecutor(16) as pool:
        infos = list(pool.map(Location.info, (each.location for each in listed)))
    for each in (each for each, info in zip(listed, infos, strict=True) if not info.is_file):
        raise InputError(f"{key}: {version} needs {each.location}, which is gone")
    found = (
        FoundFile(each.location, info.size, info.mtime_ns, each.partition, each.lake)
        for each, info in zip(listed, infos, strict=True)
    )
    return sorted(found, key=lambda file: file.location)


def _some(values: list[str]) -> str:
    """Join the values with commas, leaving out the middle of a long list."""
    return ", ".join(values if len(values) <= 6 else [*values[:3], "…", *values[-2:]])


def _same(folder_value: str | None, wanted: int | str) -> bool:
    """Return whether a partition folder has the wanted value. The folder `month=03` matches the number 3."""
    padded_number = isinstance(wanted, int) and (folder_value or "").isdecimal() and int(folder_value or 0) == wanted
    return padded_number or folder_value == str(wanted)


def _expand(path: str, key: str, notes: list[str]) -> list[FoundFile]:
    """Return the files of one path, folder or glob, and note those that are skipped."""
    root = Location.of(path)
    workbook, sheet = split_sheet(root.path)
    root = replace(root, path=workbook)
    info = root.info()
    if info.is_file:
        return [FoundFile(root, info.size, info.mtime_ns, sheet=sheet)]
    pattern: list[str] = []
    while info.type == fs.FileType.NotFound and _GLOB.search(root.path):
        pattern.insert(0, root.name)
        root = root.parent
        info = root.info()
    if info.type != fs.FileType.Directory:
        raise InputError(f"{key}: {path} does not exist")
    found = {}
    hidden = []
    for name, file in root.files().items():
        *folders, last = parts = name.split("/")
        if _MARKER.fullmatch(last) or not _matches(parts, pattern):
            continue
        if any(part.startswith(("_", ".", "~$")) for part in parts):
            hidden.append(name)
            continue
        pairs = (folder.split("=", 1) for folder in folders if "=" in folder)
        partition = {unquote(column): None if value == _HIVE_NULL else unquote(value) for column, value in pairs}
        found[name] = FoundFile(root / name, file.size, file.mtime_ns, partition, sheet=sheet)
    _refuse_table_formats(root, {file.location.parent for file in found.values()}, key)
    if hidden:
        notes.append(f"{key}: skipped as hidden, since their names start with _ or a dot: {_some(hidden)}")
    documents = _documents(found)
    notes += [f"{key}: skipped {name}, which holds no rows of this table" for name in documents]
    return [file for name, file in found.items() if name not in documents]


def _documents(files: dict[str, FoundFile]) -> list[str]:
    """Return the names of those of a folder's files that describe its table, and are no part of it."""
    doubtful = {name: file for name, file in files.items() if _MAY_BE_A_DOCUMENT.fullmatch(file.location.name)}
    if not doubtful:
        return []
    largest_first = sorted(files, key=lambda name: (name in doubtful, -files[name].size))
    tables = (name for name in largest_first if name not in doubtful or holds_a_table(files[name].location))
    if (table := next(tables, None)) is None:
        return list(doubtful)
    with ThreadPoolExecutor(16) as pool:
        are_parts = pool.map(lambda name: is_part_of(files[name].location, files[table].location), doubtful)
        return [name for name, is_part in zip(doubtful, are_parts, strict=True) if not is_part and name != table]


def _matches(parts: list[str], pattern: list[str]) -> bool:
    """Return whether a path matches a glob, both split at slashes. A pattern that names a folder takes all of it."""
    if not pattern or not parts:
        return not pattern
    if pattern[0] == "**":
        return _matches(parts, pattern[1:]) or _matches(parts[1:], pattern)
    return fnmatchcase(parts[0], pattern[0]) and _matches(parts[1:], pattern[1:])


def _refuse_table_formats(root: Location, folders: set[Location], key: str) -> None:
    """Refuse to read a lake table as plain files. Its root lies above its partition folders and Iceberg's `data`."""
    suspects = {root}
    for folder in folders | {root}:
        while "=" in folder.name or folder.name == "data":
            folder = folder.parent
        suspects.add(folder)
    for folder in sorted(suspects):
        metadata = folder / "metadata"
        iceberg = metadata.info().type == fs.FileType.Directory and any(
            name.endswith(".metadata.json") for name in metadata.files(recursive=False)
        )
        marks = {"Delta": (folder / "_delta_log").exists(), "Hudi": (folder / ".hoodie").exists(), "Iceberg": iceberg}
        advice = {"Delta": "that folder itself, with graph.partitions", "Iceberg": "{iceberg: its metadata file}"}
        for name in (name for name, marked in marks.items() if marked):
            raise InputError(
                f"{key}: {folder} holds a table in {name} format, whose folder keeps superseded files beside the "
                f"current ones. Set {key} to {advice.get(name, 'the list of the current files')}"
            )
