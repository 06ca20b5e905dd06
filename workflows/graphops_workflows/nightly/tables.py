"""Comparing a question's input tables with those of the last good night, above all in the rows added since.

A *night* is one run, and a good one had the verdict `fine`. A table's *feed* is the new rows that it gets each day.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphops.tables.clocks import DAY
from graphops.tables.survey import TableProfile
from graphops_workflows.nightly.history import CheckFinding, Record

# The values of these constants are judgements.
_WEEKS_COMPARED = 4  # the number of earlier weeks with which a table's new rows are compared
_LEAST_ROWS = 10  # the absence of rows counts only if at least this many were expected
_DEAD = 0.1  # a feed with less than this share of its expected rows has stopped
_THIN = 0.5  # one with less than this share is mentioned
_FRESH_DAYS = 2  # data that ends within this many days of each run's date follows the calendar
_ERRORS = 4.0  # a share must rise by this many standard errors


def table_findings(run: Record, baseline: Sequence[Record], max_shrink: float) -> Iterator[CheckFinding]:
    """Yield each table that is gone, has shrunk or has stopped growing, and each column that has gone bad."""
    last = baseline[0]
    for name in sorted(last.tables.keys() - run.tables.keys()):
        yield CheckFinding(True, f"the table {name} is no longer read")
    for name in sorted(last.tables.keys() & run.tables.keys()):
        before = last.tables[name]
        now = run.tables[name]
        days = _new_days(name, run, baseline)
        if now["rows"] < (1 - max_shrink) * before["rows"]:
            yield CheckFinding(True, f"{name} has {now['rows']:,} rows, down from {before['rows']:,}")
        yield from _feed(name, now, days, last.date)
        yield from _new_gaps(before, now)
        change = _Change(before, now, max(now["rows"] - before["rows"], _rows_on(now, days)), max_shrink)
        yield from change.missing_values(name)
        yield from change.new_categories(name)


def _new_gaps(before: TableProfile, now: TableProfile) -> Iterator[CheckFinding]:
    """Yield each repeated load and each stretch of empty cells that the last good night did not have.

    A feed that has stopped or thinned out is judged by `_feed`, which knows how late the table usually is.
    """
    if "timeline" in before and "timeline" in now:
        known = before["timeline"]["gaps"]
        for gap in (gap for gap in now["timeline"]["gaps"] if gap["cause"] != "rows"):
            if not any(old["start"] < gap["end"] and gap["start"] < old["end"] for old in known):
                yield CheckFinding(True, gap["text"])


def _new_days(name: str, run: Record, baseline: Sequence[Record]) -> range:
    """Return the days on which the table should have got rows, allowing for how late it usually is."""
    last = baseline[0]
    lags = [
        (old.until - latest) // DAY
        for old in baseline
        if old.until is not None and name in old.tables and (latest := old.tables[name]["latest"]) is not None
    ]
    if run.until is None or last.until is None or not lags:
        return range(0)
    first = round(last.until / DAY)
    stop = round(run.until / DAY)
    behind = min(_date(old) - round(old.until / DAY) for old in baseline if old.until is not None)
    # If the data usually reaches the date of the run, rows are expected up to that date, even if all tables stopped.
    if abs(behind) <= _FRESH_DAYS:
        stop = max(stop, _date(run) - max(behind, 0))
    return range(first - int(min(lags)), stop - int(min(lags)))


def _date(record: Record) -> int:
    return int(np.datetime64(record.date, "D").astype(int))


def _rows_on(table: TableProfile, days: range) -> int:
    return sum(rows for day, rows in table["days"].items() if int(day) in days)


def _feed(name: str, now: TableProfile, days: range, since: str) -> Iterator[CheckFinding]:
    """Yield a finding if the new days have far fewer rows than the same days of earlier weeks."""
    step = 7 * math.ceil(len(days) / 7)
    earliest = min(map(int, now["days"]), default=0)
    spans = [range(days.start - step * back, days.stop - step * back) for back in range(1, _WEEKS_COMPARED + 1)]
    usual = min((_rows_on(now, span) for span in spans if span.start >= earliest), default=0)
    if usual >= _LEAST_ROWS and (rows := _rows_on(now, days)) < _THIN * usual:
        text = f"{name} has {rows:,} new rows since {since}, where the same days of earlier weeks had {usual:,} or more"
        yield CheckFinding(rows < _DEAD * usual, text)


@dataclass(frozen=True)
class _Change:
    """A table's profile on two nights. `limit` is the largest rise in a share of rows that is tolerated."""

    before: TableProfile
    now: TableProfile
    new_rows: int
    limit: float

    def _rise(self, before: int, now: int) -> str | None:
        """Describe the jump of a count as a share of all rows or of the new ones, or return None."""
        usual = before / max(self.before["rows"], 1)
        for count, rows, which in ((now, self.now["rows"], "rows"), (now - before, self.new_rows, "new rows")):
            sampling_error = _ERRORS * math.sqrt(max(usual * (1 - usual), 0.01) / max(rows, 1))
            if rows >= _LEAST_ROWS and (share := min(count / rows, 1)) - usual > max(self.limit, sampling_error):
                return f"{share:.0%} of the {which}, up from {usual:.0%}"
        return None

    def missing_values(self, name: str) -> Iterator[CheckFinding]:
        """Yield each rise in missing times, nulls, zeros and foreign keys that point to no row."""
        before = self.before
        now = self.now
        if (untimed := now["untimed"] - before["untimed"]) > max(self.limit * (self.new_rows + untimed), _LEAST_ROWS):
            yield CheckFinding(True, f"{name} has {untimed:,} more rows without a time")
        for column in sorted(before["columns"].keys() & now["columns"].keys()):
            if rise := self._rise(before["columns"][column]["missing"], now["columns"][column]["missing"]):
                yield CheckFinding(True, f"{name}.{column} is null in {rise}")
            zeros = [table["columns"][column].get("zeros") for table in (before, now)]
            if zeros[0] is not None and zeros[1] is not None and (rise := self._rise(zeros[0], zeros[1])):
                yield CheckFinding(True, f"{name}.{column} is 0 in {rise}")
        for column in sorted(before["columns"].keys() - now["columns"].keys()):
            yield CheckFinding(True, f"{name}.{column} is no longer read: it is gone, or has no values")
        for link in sorted(before["dangling"].keys() & now["dangling"].keys()):
            if rise := self._rise(before["dangling"][link], now["dangling"][link]):
                yield CheckFinding(True, f"{name}.{link} points to no row in {rise}")

    def new_categories(self, name: str) -> Iterator[CheckFinding]:
        """Yield each unseen category. It is a regression if another stops, as after a rename, or if it is frequent."""
        for column in sorted(self.before["columns"].keys() & self.now["columns"].keys()):
            before, now = (table["columns"][column]["words"] for table in (self.before, self.now))
            unseen = {word: count for word, count in now.items() if word not in before}
            if not before or (count := sum(unseen.values())) < _LEAST_ROWS / 2:
                continue
            expected = {word: self.new_rows * rows / self.before["rows"] for word, rows in before.items()}
            stopped = [
                word
                for word, rows in before.items()
                if now.get(word, 0) < _THIN * rows - _LEAST_ROWS / 2
                or (expected[word] >= _LEAST_ROWS and now.get(word, 0) - rows < _DEAD * expected[word])
            ]
            text = f"{name}.{column} has the unseen category {max(unseen, key=unseen.__getitem__)!r} in {count:,} rows"
            text += f", and {max(stopped, key=before.__getitem__)!r} has stopped" if stopped else ""
            yield CheckFinding(bool(stopped or self._rise(0, count)), text)
