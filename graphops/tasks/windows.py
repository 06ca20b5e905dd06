"""Lengths of time and moments, as people state them."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from graphops.errors import InputError
from graphops.tables.clocks import DAY, in_utc, to_local_time
from graphops.tables.dataset import Dataset

_UNITS = {"h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year", "": "unit"}
_USUAL_DAYS = {"h": 1 / 24, "d": 1, "w": 7, "mo": 365.25 / 12, "y": 365.25}
_MONTHS = {"mo": 1, "y": 12}
_LONGEST_DAYS = 100 * 365.25  # Anything longer is taken for a typing error.


@dataclass(frozen=True)
class Duration:
    """A length of time. Without a unit, the times are plain numbers.

    Days and longer units go by the calendar, so a day may have 23 hours.
    """

    count: int
    unit: str

    @staticmethod
    def parse(text: str | int, setting: str) -> "Duration":
        parts = re.fullmatch(r"\s*([0-9]{1,12})\s*(h|d|w|mo|y|)\s*", str(text).lower())
        if not parts or not int(parts[1]):
            raise InputError(f"{setting} is {text!r}; give a whole number and h, d, w, mo or y, such as 30d")
        if int(parts[1]) * _USUAL_DAYS.get(parts[2], 0) > _LONGEST_DAYS:
            raise InputError(f"{setting} is {text!r}; the limit is 100 years")
        return Duration(int(parts[1]), parts[2])

    @staticmethod
    def parse_or_zero(text: str | int, setting: str) -> "Duration":
        """Parse a length that may also be 0, with or without a unit."""
        return NO_TIME if re.fullmatch(r"\s*0+\s*(h|d|w|mo|y|)\s*", str(text)) else Duration.parse(text, setting)

    def __str__(self) -> str:
        return f"{self.count} {_UNITS[self.unit]}{'s' * (self.count > 1)}"

    @property
    def usual_length(self) -> float:
        """The average length in microseconds, or the plain count if there is no unit."""
        return self.count * _USUAL_DAYS[self.unit] * DAY if self.unit else self.count

    def require_fit(self, setting: str, *, is_dated: bool) -> None:
        """Refuse a length without a unit if the times are dates, and one with a unit if they are plain numbers."""
        if is_dated and self.count and not self.unit:
            raise InputError(f"{setting} needs a unit, such as {self.count}d, as the times are dates")
        if self.unit and not is_dated:
            raise InputError(f"the times are plain numbers, so give {setting} in their unit, such as {self.count}")

    def after(self, moments: np.ndarray, times: int | np.ndarray, zone: str | None) -> np.ndarray:
        """Add this length to each moment so many `times`. A month after January 31 is February's last day."""
        if self.unit in ("", "h"):
            return moments + times * round(self.usual_length)
        wall = to_local_time(moments, zone)
        if self.unit not in _MONTHS:
            return in_utc(wall + times * self.usual_length, zone)
        days = np.floor(wall / DAY).astype(np.int64).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        later = months + times * self.count * _MONTHS[self.unit]
        moved = np.minimum(later.astype("datetime64[D]") + (days - months), (later + 1).astype("datetime64[D]") - 1)
        return in_utc(moved.astype(np.int64) * DAY + wall % DAY, zone)


NO_TIME = Duration(0, "")


def describe_moment(moment: float, zone: str | None, *, is_dated: bool) -> str:
    """Return a moment as the user would write it, without the time of day if that is midnight."""
    if not is_dated:
        return f"{moment:g}"
    wall = np.datetime64(int(to_local_time(np.array([moment]), zone)[0]), "us").astype("datetime64[s]")
    return str(wall).removesuffix("T00:00:00").replace("T", " ")


def time_type(dataset: Dataset, table: str) -> pa.DataType:
    """Return the type in which the outputs give times, which has a zone if the table's own times have one."""
    if not dataset.is_dated:
        return pa.float64()
    clock = dataset.tables[table].clock or dataset.clocks[0]
    return pa.timestamp("us", dataset.zone if clock.zone else None)


def as_stated(moments: np.ndarray, kind: pa.DataType, zone: str | None) -> pa.Array:
    """Return moments in the `time_type` of the outputs."""
    if not pa.types.is_timestamp(kind):
        return pa.array(moments)
    return pa.array((moments if kind.tz else to_local_time(moments, zone)).astype(np.int64), kind)
