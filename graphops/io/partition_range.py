"""A range of partition values, as in `graph.partitions: {day: {from: 2026-03-01, to: 2026-03-07}}`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

from graphops.errors import InputError

_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_DATE = re.compile(r"(\d{4})-(\d\d?)(?:-(\d\d?))?")  # a month or a day, with or without leading zeros
_TIME = re.compile(r"\d{4}-\d\d-\d\d[ T]\d\d.*")


@dataclass(frozen=True)
class PartitionRange:
    """The values of the partition column `name` from `first` to `last`, both included. Either end may be open.

    Numbers are compared as numbers, dates and times by the calendar, and anything else as text. A month or a day as
    an end includes all of its days or times.
    """

    name: str
    first: str | None
    last: str | None

    @staticmethod
    def parse(name: str, given: Mapping[str, Any]) -> "PartitionRange":
        if not given or given.keys() - {"from", "to"}:
            raise InputError(f"graph.partitions.{name}: a range has the keys `from` and `to`, or one of them")
        first, last = (None if given.get(key) is None else str(given[key]) for key in ("from", "to"))
        return PartitionRange(name, first, last)

    def __str__(self) -> str:
        return " ".join(f"{word} {end}" for word, end in (("from", self.first), ("to", self.last)) if end is not None)

    def __contains__(self, value: str | None) -> bool:
        if value is None:
            return False
        is_too_early = self.first is not None and self._compare(value, self.first) < 0
        is_too_late = self.last is not None and self._compare(value, self.last) > 0
        return not (is_too_early or is_too_late)

    def _compare(self, value: str, end: str) -> int:
        """Return -1, 0 or 1 as the value lies before the end, within it, or after it."""
        kind, parts = _parsed(value)
        end_kind, end_parts = _parsed(end)
        if end_kind == "text":
            return (value > end) - (value < end)
        if kind != end_kind:
            raise InputError(
                f"graph.partitions.{self.name}: the range ends at the {end_kind} {end}, which cannot be compared with "
                f"the partition {self.name}={value}. Write the end as the partitions are written, or list the values"
            )
        shared = min(len(parts), len(end_parts))
        return (parts[:shared] > end_parts[:shared]) - (parts[:shared] < end_parts[:shared])


def _parsed(text: str) -> tuple[str, tuple[Any, ...]]:
    """Return whether the text is a number, a date or only text, and its parts from the most significant on."""
    if _NUMBER.fullmatch(text):
        return "number", (Decimal(text),)
    if date := _DATE.fullmatch(text):
        return "date", tuple(int(part) for part in date.groups() if part)
    if _TIME.fullmatch(text):
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            return "text", (text,)
        return "date", (time.astimezone(UTC) if time.tzinfo else time).timetuple()[:6]
    return "text", (text,)
