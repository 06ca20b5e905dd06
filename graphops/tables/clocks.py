"""Converts time columns to one scale: dates become microseconds since 1970 in UTC, and plain numbers are kept.

A *clock* is a table's time column, together with the format and the time zone in which it is written. A *moment* is a
time on the common scale.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.errors import InputError
from graphops.io.cells import names_a_zone
from graphops.io.ids import is_text, plain, value_type
from graphops.io.inputs import first_batches
from graphops.io.kinds import decide, read_moments
from graphops.io.settings import TextFormat
from graphops.io.tables import Batch, TableFile
from graphops.io.warnings import refuse_mixed_units
from graphops.tables.period_keys import PERIOD_KEYS, last_days, period_key_forms

DAY = 86_400e6
WEEK = 7 * DAY
DATE_KEY = "YYYYMMDD"
_EPOCH_UNITS = {"seconds since 1970": 1e6, "milliseconds since 1970": 1e3}
_EPOCH_RANGE = (3e8, 4.2e9)  # Plausible Unix times, in seconds: the years 1979 to 2103.
_SAMPLED_ROWS = 4096  # The form is detected on this many first rows. This value and the next two are judgements.
_MIN_MIDNIGHT_SHARE = 0.6  # A column holds dates without a time of day if over this share of its values are midnights.
_EXAMPLE_COUNT = 32


@dataclass(frozen=True)
class Clock:
    """Describes how one time column is written, and reads its values."""

    column: str
    form: str  # The format of its text or its numbers, or "" if the values need no parsing.
    type: pa.DataType  # The type in which outputs give its values.
    zone: str | None = None  # The time zone that its values state.
    is_daily: bool = False  # Whether its values are dates, each of which covers a whole day.
    assumed_zone: str | None = None  # The time zone that is assumed if the values state none.
    could_be: str = ""  # For a column of numbers, a format in which they could be dates, such as YYYYMMDD.
    examples: tuple[float, ...] = field(default=(), compare=False, repr=False)  # A sample of its times.

    @property
    def is_dated(self) -> bool:
        return pa.types.is_temporal(self.type)

    @property
    def lag(self) -> float:
        """The delay between a row's stated time and the time by which it certainly exists."""
        return DAY - 1 if self.is_daily else 0.0

    def stated(self, batch: Batch) -> pa.Array:
        """Return the column's values in the type in which outputs give them back."""
        if not self.form:
            values = plain(batch.table[self.column])
            return (read_moments(batch, self.column, "") if is_text(values.type) else values).cast(self.type)
        wall_times = self._as_written(batch)
        return pa.array(wall_times, from_pandas=True).cast(pa.int64()).cast(self.type)

    def moments(self, batch: Batch) -> np.ndarray:
        """Return the column's times on the common scale, with NaN for a missing time."""
        return in_utc(self._as_written(batch), self.assumed_zone)

    def endings(self, batch: Batch) -> np.ndarray:
        """Return the time from which each row is visible. A row with only a date is visible from that day's end."""
        wall_times = self._as_written(batch)
        if not self.is_daily:
            return in_utc(wall_times, self.assumed_zone)
        is_date = (to_local_time(wall_times, self.zone) % DAY) == 0
        # A date becomes the last microsecond of its day: the next midnight, minus 1.
        return in_utc(wall_times + DAY * is_date, self.assumed_zone) - is_date

    def _as_written(self, batch: Batch) -> np.ndarray:
        """Return the column's times as floats, before any assumed time zone is applied."""
        is_number = self.form in (DATE_KEY, *PERIOD_KEYS, *_EPOCH_UNITS)
        found = read_moments(batch, self.column, "" if is_number else self.form)
        values = found.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self.form in PERIOD_KEYS:
            return last_days(values, self.form, batch.where(self.column))
        if self.form == DATE_KEY:
            return _from_date_keys(values)
        return values * _EPOCH_UNITS[self.form] if self.form in _EPOCH_UNITS else values


def weekday_of(days: np.ndarray) -> np.ndarray:
    """Return the weekday, with 0 for Monday, of times that are given in days since 1970, which began on a Thursday."""
    return (np.floor(days) + 3) % 7


def in_utc(wall: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert local wall-clock times in `zone` to UTC.

    A time that occurs twice, when the clocks go back, is taken as the later one. That can only hide a row for longer.
    """
    if zone in (None, "UTC"):
        return wall
    found = pc.assume_timezone(_as_timestamps(wall), zone, ambiguous="latest", nonexistent="latest")
    return found.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def to_local_time(moments: np.ndarray, zone: str | None) -> np.ndarray:
    """Convert times in UTC to local wall-clock times in `zone`."""
    if zone in (None, "UTC"):
        return moments
    found = pc.local_timestamp(_as_timestamps(moments).cast(pa.timestamp("us", zone)))
    return found.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _as_timestamps(moments: np.ndarray) -> pa.Array:
    is_missing = ~np.isfinite(moments)
    return pa.array(np.where(is_missing, 0, moments).astype(np.int64), pa.timestamp("us"), mask=is_missing)


def _from_date_keys(keys: np.ndarray) -> np.ndarray:
    """Convert numbers such as 20240131 to microseconds since 1970, with NaN for a number that is not a valid date."""
    whole = np.nan_to_num(keys).astype(np.int64)
    year = whole // 10_000
    month = whole // 100 % 100
    day = whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    is_date = (whole == keys) & (year >= 1900) & (year <= 9999) & (month >= 1) & (month <= 12)
    return np.where(is_date & (dates.astype("datetime64[M]") == months), dates.astype(np.int64) * DAY, np.nan)


def find_clock(key: str, files: Sequence[TableFile], column: str, text: TextFormat) -> Clock:
    """Return how a column of times is written, judging by its first rows."""
    decision = decide(column, first_batches(key, files, [column], (), _SAMPLED_ROWS), text, "time")
    declared = value_type(files[0].types[files[0].column(column) or column])
    zone = getattr(declared, "tz", None) or ("UTC" if decision.form and names_a_zone(decision.example) else None)
    kind = pa.timestamp("us", zone) if decision.form else pa.float64() if is_text(declared) else declared
    clock = Clock(column, decision.form, kind, zone)
    values = clock.moments(next(first_batches(key, files, [column], (), _SAMPLED_ROWS)))
    values = values[np.isfinite(values)]
    if not len(values):
        return replace(clock, is_daily=pa.types.is_date(declared))
    if clock.is_dated:
        examples = tuple(values[:: -(-len(values) // _EXAMPLE_COUNT)].tolist())
        return replace(clock, is_daily=_are_midnights(values, zone), examples=examples)
    refuse_mixed_units(values, column)
    forms = [DATE_KEY] if np.isfinite(_from_date_keys(values)).mean() > 0.9 else period_key_forms(column, values)
    for form, unit in _EPOCH_UNITS.items():
        forms += [form] if _EPOCH_RANGE[0] < np.median(values) * unit / 1e6 < _EPOCH_RANGE[1] else []
    return replace(clock, could_be=forms[0] if forms else "")


def _are_midnights(moments: np.ndarray, zone: str | None) -> bool:
    """Return whether most of the times are midnight in `zone`."""
    return bool(len(moments) and (to_local_time(moments, zone) % DAY == 0).mean() > _MIN_MIDNIGHT_SHARE)


def on_one_clock(clocks: Sequence[Clock], timezone: str | None, *, wants_dates: bool) -> dict[Clock, Clock]:
    """Return a replacement for each clock, so that the times of all columns can be compared.

    Numbers that could be dates are read as dates only if another column holds dates, or if `wants_dates` is set.
    """
    resolved = {clock: clock for clock in clocks}
    if wants_dates or any(clock.is_dated for clock in clocks):
        resolved |= {clock: _as_dates(clock) for clock in clocks if clock.could_be}
    dated = [clock for clock in resolved.values() if clock.is_dated]
    for clock in (clock for clock in resolved.values() if dated and not clock.is_dated):
        raise InputError(
            f"the time column {dated[0].column!r} holds dates and {clock.column!r} holds plain numbers, so they cannot "
            "be compared"
        )
    zoned = [clock for clock in dated if clock.zone]
    for clock in (clock for clock in dated if zoned and not (clock.zone or clock.is_daily or timezone)):
        raise InputError(
            f"the times in {zoned[0].column!r} have a zone, and those in {clock.column!r} have none, so they cannot be "
            f"put in order. Set graph.timezone to the zone of {clock.column!r}, such as UTC or Europe/Berlin"
        )
    for given, clock in resolved.items():  # Exports often store local dates as their midnights, converted to UTC.
        if timezone and clock.zone and _are_midnights(np.array(clock.examples), timezone):
            resolved[given] = replace(clock, zone=timezone, is_daily=True)
    zone = timezone or (zoned[0].zone if zoned else None)
    return {
        given: replace(clock, assumed_zone=zone) if clock.is_dated and not clock.zone else clock
        for given, clock in resolved.items()
    }


def _as_dates(clock: Clock) -> Clock:
    if clock.could_be in (DATE_KEY, *PERIOD_KEYS):
        return Clock(clock.column, clock.could_be, pa.timestamp("us"), is_daily=True)
    return Clock(clock.column, clock.could_be, pa.timestamp("us", "UTC"), "UTC")
