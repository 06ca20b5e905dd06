"""Spreadsheet workbooks. A sheet is turned into CSV text, so that it is read by the same rules as a CSV file."""

import csv
import datetime
import io
import re
from functools import lru_cache

from graphops.errors import InputError
from graphops.io.location import Location

SHEET_MARK = "#"  # between a workbook's path and a sheet's name, as in `shop.xlsx#orders`

_SUFFIX = r"\.(?:xls[xmb]?|ods)"
_EXACT_BELOW = 1e15  # a spreadsheet keeps 15 digits of a number


def is_workbook(name: str) -> bool:
    return re.search(f"(?i){_SUFFIX}$", name) is not None


def split_sheet(path: str) -> tuple[str, str | None]:
    """Split `shop.xlsx#orders` into the workbook's path and the sheet's name. Any other path has no sheet."""
    found = re.fullmatch(f"(?i)(.*{_SUFFIX}){SHEET_MARK}([^/]+)", path)
    return (found[1], found[2]) if found else (path, None)


def sheets(location: Location) -> dict[str, str]:
    """Return the CSV text of each sheet that is not empty, by its name."""
    info = location.info()
    return _read_sheets(location, info.size, info.mtime_ns)


def choose_sheet(location: Location, wanted: str | None) -> str:
    """Return the name of the sheet to read: the `wanted` one, or else the workbook's only table."""
    found = sheets(location)
    names = [name for name in found if name == wanted] if wanted else table_sheets(location) or list(found)
    if len(names) == 1:
        return names[0]
    if not found:
        raise InputError(f"{location} holds no rows")
    problem = f"has no sheet {wanted!r} with any cells" if wanted else "has several sheets"
    raise InputError(
        f"{location} {problem}. Choose one of {list(found)}, as in {location.name}{SHEET_MARK}{next(iter(found))}"
    )


def table_sheets(location: Location) -> list[str]:
    """Return the sheets that have two rows of several cells. The others hold a cover page or notes."""

    def is_table(text: str) -> bool:
        wide_rows = (row for row in csv.reader(io.StringIO(text)) if sum(map(bool, row)) > 1)
        return all(next(wide_rows, None) for _ in range(2))

    return [name for name, text in sheets(location).items() if is_table(text)]


@lru_cache(maxsize=8)
def _read_sheets(location: Location, size: int, modified: int | None) -> dict[str, str]:
    """Parse a workbook once for all the scans of a run. `size` and `modified` only tell its versions apart."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum

    found = {}
    try:
        with CalamineWorkbook.from_filelike(io.BytesIO(location.read() or b"")) as book:
            for name in (each.name for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet):
                sheet = book.get_sheet_by_name(name, load_merged_cells=not location.name.lower().endswith(".ods"))
                rows = [list(map(_cell_text, row)) for row in sheet.to_python(skip_empty_area=False)]
                # A cell that is merged downwards belongs to each of its rows, but is stored only in the first.
                for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
                    for row in rows[top + 1 : bottom + 1]:
                        row[left : left + 1] = rows[top][left : left + 1]
                if columns := [column for column in zip(*rows, strict=True) if any(column)]:
                    text = io.StringIO()
                    csv.writer(text, lineterminator="\n").writerows(zip(*columns, strict=True))
                    found[name] = text.getvalue()
    except CalamineError as error:
        raise InputError(f"{location} is damaged, protected by a password, or not a workbook: {error}") from None
    return found


def _cell_text(value: object) -> str:
    """Write a cell in a form that no locale changes. Dates are in ISO 8601."""
    if isinstance(value, float) and value.is_integer():
        # A longer number has lost its last digits. In this form it is refused as an id.
        return str(int(value)) if abs(value) < _EXACT_BELOW else f"{value:.5E}"
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return str(value).replace("\r\n", "\n")
