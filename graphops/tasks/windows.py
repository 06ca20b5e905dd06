"""Lengths of time as people state them, and the dates on which past questions are asked."""

import math
import re
from dataclasses import dataclass

import numpy as np

from graphops.errors import InputError
from graphops.tables.clocks import DAY, in_utc, on_the_wall

_UNITS = {"h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year", "": "unit"}
_USUAL_DAYS = {"h": 1 / 24, "d": 1, "w": 7, "mo": 365.25 / 12, "y": 365.25}
_MONTHS = {"mo": 1, "y": 12}
_LONGEST_DAYS = 100 * 365.25
_LEAST_DATES, _MOST_DATES = 12, 1000
_WANTED_QUESTIONS = 400_000  # before `active` and the sample thin them out
_FEW_DATES, _FEW_QUESTIONS, _FINEST = 8, 20_000, 4


@dataclass(frozen=True)
class Duration:
    """Days and longer go by the calendar, so a day may have 23 hours. Without a unit, the times are plain numbers."""

    count: int
    unit: str

    @staticmethod
    def parse(text: str | int, setting: str) -> "Duration":
        found = re.fullmatch(r"\s*([0-9]{1,12})\s*(h|d|w|mo|y|)\s*", str(text).lower())
        if not found or not int(found[1]):
            raise InputError(f"{setting} is {text!r}; give a whole number and h, d, w, mo or y, such as 30d")
        if int(found[1]) * _USUAL_DAYS.get(found[2], 0) > _LONGEST_DAYS:
            raise InputError(f"{setting} is {text!r}; the limit is 100 years")
        return Duration(int(found[1]), found[2])

    def __str__(self) -> str:
        return f"{self.count} {_UNITS[self.unit]}{'s' * (self.count > 1)}"

    @property
    def usual_length(self) -> float:
        return self.count * _USUAL_DAYS[self.unit] * DAY if self.unit else self.count

    def require_fit(self, setting: str, *, is_dated: bool) -> None:
        if is_dated and not self.unit:
            raise InputError(f"{setting} needs a unit, such as {self.count}d, as the times are dates")
        if self.unit and not is_dated:
            raise InputError(f"the times are plain numbers, so give {setting} in their unit, such as {self.count}")

    def after(self, moments: np.ndarray, times: int | np.ndarray, zone: str | None) -> np.ndarray:
        """So many times this long after each moment. A month after January 31 is February's last day."""
        if self.unit in ("", "h"):
            return moments + times * round(self.usual_length)
        wall = on_the_wall(moments, zone)
        if self.unit not in _MONTHS:
            return in_utc(wall + times * self.usual_length, zone)
        days = np.floor(wall / DAY).astype(np.int64).astype("datetime64[D]")
        months = days.astype("datetime64[M]")
        later = months + times * self.count * _MONTHS[self.unit]
        moved = np.minimum(later.astype("datetime64[D]") + (days - months), (later + 1).astype("datetime64[D]") - 1)
        return in_utc(moved.astype(np.int64) * DAY + wall % DAY, zone)


NO_TIME = Duration(0, "")


def past_dates(at: float, start: float, end: float, length: Duration, entities: int, zone: str | None) -> np.ndarray:
    """In order. They step back from `at` by `length`, or by a part of it where that gives few questions.

    Each has some history before it, and its whole window lies between `start` and `end`.
    """

    def usable(dates: np.ndarray) -> np.ndarray:
        has_history = dates >= start + length.usual_length / 2
        return np.unique(dates[has_history & (length.after(dates, 1, zone) <= min(at, end))])

    most = int(np.clip(_WANTED_QUESTIONS // max(entities, 1), _LEAST_DATES, _MOST_DATES))
    beyond = max(math.floor((at - end) / length.usual_length) - 1, 0)
    reach = min(most + 3, math.ceil(max(min(at, end) - start, 0) / length.usual_length) + 2)
    steps = np.arange(beyond + 1, beyond + reach + 1)
    dates = usable(length.after(np.full(len(steps), at), -steps, zone))[-most:]
    if not 2 <= len(dates) < _FEW_DATES or entities * len(dates) >= _FEW_QUESTIONS:
        return dates
    unit = Duration(1, "d" if length.unit not in ("", "h") else length.unit)
    parts = np.arange(_FINEST) * round(length.usual_length / unit.usual_length) // _FINEST
    return usable(unit.after(np.repeat(dates, _FINEST), -np.tile(parts, len(dates)), zone))


def describe_moment(moment: float, zone: str | None, *, is_dated: bool) -> str:
    if not is_dated:
        return f"{moment:g}"
    wall = np.datetime64(int(on_the_wall(np.array([moment]), zone)[0]), "us").astype("datetime64[s]")
    return str(wall).removesuffix("T00:00:00").replace("T", " ")
