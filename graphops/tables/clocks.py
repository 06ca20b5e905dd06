"""Columns of times, brought onto one clock: microseconds in UTC for dates, and plain numbers as they are."""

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
_EPOCH_RANGE = (3e8, 4.2e9)  # 1979 to 2103, in seconds
_GLANCED_ROWS = 4096
_MOSTLY = 0.6
_EXAMPLES = 32


@dataclass(frozen=True)
class Clock:
    column: str
    form: str  # how its text or its numbers are written
    type: pa.DataType  # in which outputs give it back
    zone: str | None = None  # that its values state
    is_daily: bool = False  # its values are dates, each of which lasts its whole day
    assumed_zone: str | None = None  # of values that state none
    could_be: str = ""  # a form in which its numbers would be dates
    examples: tuple[float, ...] = field(default=(), compare=False, repr=False)  # some of its moments

    @property
    def is_dated(self) -> bool:
        return pa.types.is_temporal(self.type)

    @property
    def lag(self) -> float:
        """From the time that a row states to the moment at which it is surely there."""
        return DAY - 1 if self.is_daily else 0.0

    def stated(self, batch: Batch) -> pa.Array:
        """Return the column's values in the type in which outputs give them back."""
        if not self.form:
            values = plain(batch.table[self.column])
            return (read_moments(batch, self.column, "") if is_text(values.type) else values).cast(self.type)
        wall = self._as_written(batch)
        return pa.array(wall, from_pandas=True).cast(pa.int64()).cast(self.type)

    def moments(self, batch: Batch) -> np.ndarray:
        """NaN where there is none."""
        return in_utc(self._as_written(batch), self.assumed_zone)

    def endings(self, batch: Batch) -> np.ndarray:
        """Return the time from which each row is visible. A row with only a date is visible from that day's end."""
        wall = self._as_written(batch)
        if not self.is_daily:
            return in_utc(wall, self.assumed_zone)
        is_date = (on_the_wall(wall, self.zone) % DAY) == 0
        return in_utc(wall + DAY * is_date, self.assumed_zone) - is_date

    def _as_written(self, batch: Batch) -> np.ndarray:
        is_number = self.form in (DATE_KEY, *PERIOD_KEYS, *_EPOCH_UNITS)
        found = read_moments(batch, self.column, "" if is_number else self.form)
        values = found.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        if self.form in PERIOD_KEYS:
            return last_days(values, self.form, batch.where(self.column))
        return _from_date_keys(values) if self.form == DATE_KEY else values * _EPOCH_UNITS.get(self.form, 1)


def in_utc(wall: np.ndarray, zone: str | None) -> np.ndarray:
    """A time that occurs twice, when clocks go back, is taken as the later: that can only hide a row for longer."""
    if zone in (None, "UTC"):
        return wall
    found = pc.assume_timezone(_as_timestamps(wall), zone, ambiguous="latest", nonexistent="latest")
    return found.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def on_the_wall(moments: np.ndarray, zone: str | None) -> np.ndarray:
    if zone in (None, "UTC"):
        return moments
    found = pc.local_timestamp(_as_timestamps(moments).cast(pa.timestamp("us", zone)))
    return found.cast(pa.int64()).cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


def _as_timestamps(moments: np.ndarray) -> pa.Array:
    is_missing = ~np.isfinite(moments)
    return pa.array(np.where(is_missing, 0, moments).astype(np.int64), pa.timestamp("us"), mask=is_missing)


def _from_date_keys(keys: np.ndarray) -> np.ndarray:
    whole = np.nan_to_num(keys).astype(np.int64)
    year, month, day = whole // 10_000, whole // 100 % 100, whole % 100
    months = ((year - 1970) * 12 + month - 1).astype("datetime64[M]")
    dates = months.astype("datetime64[D]") + (day - 1)
    is_date = (whole == keys) & (year >= 1900) & (year <= 9999) & (month >= 1) & (month <= 12)
    return np.where(is_date & (dates.astype("datetime64[M]") == months), dates.astype(np.int64) * DAY, np.nan)


def find_clock(key: str, files: Sequence[TableFile], column: str, text: TextFormat) -> Clock:
    """Return how a column of times is written, judging by its first rows."""
    decision = decide(column, first_batches(key, files, [column], (), _GLANCED_ROWS), text, "time")
    declared = value_type(files[0].types[files[0].column(column) or column])
    zone = getattr(declared, "tz", None) or ("UTC" if decision.form and names_a_zone(decision.example) else None)
    kind = pa.timestamp("us", zone) if decision.form else pa.float64() if is_text(declared) else declared
    clock = Clock(column, decision.form, kind, zone)
    values = clock.moments(next(first_batches(key, files, [column], (), _GLANCED_ROWS)))
    values = values[np.isfinite(values)]
    if not len(values):
        return replace(clock, is_daily=pa.types.is_date(declared))
    if clock.is_dated:
        examples = tuple(values[:: -(-len(values) // _EXAMPLES)].tolist())
        return replace(clock, is_daily=_are_midnights(values, zone), examples=examples)
    refuse_mixed_units(values, column)
    forms = [DATE_KEY] if np.isfinite(_from_date_keys(values)).mean() > 0.9 else period_key_forms(column, values)
    for form, unit in _EPOCH_UNITS.items():
        forms += [form] if _EPOCH_RANGE[0] < np.median(values) * unit / 1e6 < _EPOCH_RANGE[1] else []
    return replace(clock, could_be=forms[0] if forms else "")


def _are_midnights(moments: np.ndarray, zone: str | None) -> bool:
    return bool(len(moments) and (on_the_wall(moments, zone) % DAY == 0).mean() > _MOSTLY)


def on_one_clock(clocks: Sequence[Clock], timezone: str | None, *, wants_dates: bool) -> dict[Clock, Clock]:
    """Return the clock to read in place of each, so that all are comparable.

    Numbers become dates only beside dates, or if `wants_dates`.
    """
    settled = {clock: clock for clock in clocks}
    if wants_dates or any(clock.is_dated for clock in clocks):
        settled |= {clock: _as_dates(clock) for clock in clocks if clock.could_be}
    dated = [clock for clock in settled.values() if clock.is_dated]
    for clock in (clock for clock in settled.values() if dated and not clock.is_dated):
        raise InputError(f"of the times {dated[0].column!r} and {clock.column!r}, only one holds dates")
    zoned = [clock for clock in dated if clock.zone]
    for clock in (clock for clock in dated if zoned and not (clock.zone or clock.is_daily or timezone)):
        raise InputError(
            f"the times in {zoned[0].column!r} have a zone, and those in {clock.column!r} have none, so they cannot be "
            f"put in order. Set graph.timezone to the zone of {clock.column!r}, such as UTC or Europe/Berlin"
        )
    for given, clock in settled.items():  # Exports often store local dates as their midnights, converted to UTC.
        if timezone and clock.zone and _are_midnights(np.array(clock.examples), timezone):
            settled[given] = replace(clock, zone=timezone, is_daily=True)
    zone = timezone or (zoned[0].zone if zoned else None)
    return {
        given: replace(clock, assumed_zone=zone) if clock.is_dated and not clock.zone else clock
        for given, clock in settled.items()
    }


def _as_dates(clock: Clock) -> Clock:
    if clock.could_be in (DATE_KEY, *PERIOD_KEYS):
        return Clock(clock.column, clock.could_be, pa.timestamp("us"), is_daily=True)
    return Clock(clock.column, clock.could_be, pa.timestamp("us", "UTC"), "UTC")
