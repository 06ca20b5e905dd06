"""Describes incomplete tables to the user: in warnings, in refusals, and in the timelines that the report draws.

A timeline counts a table's rows over time. Strays are the few rows that are dated far outside its body. A gap is a
stretch of time with incomplete data, and a lag is the time by which the newest rows trail the cutoff.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from graphops.errors import InputError
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset, SavedTables
from graphops.tables.gaps import HOURS_IN_A_DAY
from graphops.tables.observed import Gap
from graphops.tables.survey import Bar, GapSummary, TimelineSummary
from graphops.tables.timeline import HOUR, Timeline
from graphops.tasks.windows import describe_moment

_MOST_BARS = 80
_MOST_WARNINGS = 3  # The most warnings about the gaps of one table. The report shows all of the gaps.
_WINDOWS_READ = 12  # The longest recent history that a feature reads is 12 windows, or a year.


@dataclass(frozen=True)
class Completeness:
    """Describes the timelines of a data set whose tables have their coverage.

    Attributes:
        dataset: The data set.
        timelines: The timeline of each table that has a time column.
        now: The cutoff of the latest questions.
    """

    dataset: Dataset
    timelines: Mapping[str, Timeline]
    now: float

    def moment(self, time: float) -> str:
        """Return a time as the user would write it."""
        return describe_moment(time, self.dataset.zone, is_dated=self.dataset.is_dated)

    def length(self, span: float) -> str:
        """Return a length of time in words, such as "3 days"."""
        if not self.dataset.is_dated:
            return f"{span:g}"
        count, unit = (round(span / DAY), "day") if span >= DAY else (max(round(span / HOUR), 1), "hour")
        return f"{count:,} {unit}{'s' * (count > 1)}"

    def describe_gap(self, table: str, gap: Gap) -> str:
        fault = {
            "rows": f"{table} has few rows or none",
            "values": f"{gap.column} is empty in far more rows than usual",
            "repeats": f"the rows of {table} were loaded more than once",
        }[gap.cause]
        until = "on" if gap.end >= self.now else f"to {self.moment(gap.end)}"
        return f"{fault} from {self.moment(gap.start)} {until}"

    def warnings(self) -> list[str]:
        warnings = []
        for name, timeline in self.timelines.items():
            table = self.dataset.tables[name]
            if table.links and (strays := _late_strays(timeline)) and self.now < timeline.latest[-1]:
                warnings.append(
                    f"{name}{f'.{table.clock.column}' if table.clock else ''} ends on {self.moment(timeline.last)}, "
                    f"but for {strays:,} stray {'row' if strays == 1 else 'rows'} up to "
                    f"{self.moment(timeline.latest[-1])}. Such dates are taken for mistakes"
                )
            warnings += [
                f"{self.describe_gap(name, gap)}. That time is treated as unobserved, and not as inactivity"
                for gap in table.coverage.gaps[-_MOST_WARNINGS:]
            ]
            if lag := table.coverage.lag:
                warnings.append(
                    f"the complete rows of {name} are {self.length(lag)} behind the questions, so the model learns "
                    "from past questions that see that table as far behind"
                )
        return warnings

    def summary(self, name: str) -> TimelineSummary | None:
        """Return the table's timeline up to the questions, for metrics.json, or None if it had no rows by then."""
        if name not in self.timelines or not len(timeline := self.timelines[name].before(self.now)):
            return None
        coverage = self.dataset.tables[name].coverage
        body = timeline.body
        stop = np.ceil(self.now / body.step)
        periods_per_bar = np.ceil(max(stop - body.periods[0], 1) / _MOST_BARS)
        if periods_per_bar > 2:  # Bars of whole weeks, or else of whole days, do not flicker with the rhythm.
            whole = body.cycle if periods_per_bar * body.step > 2 * DAY else np.gcd(body.cycle, HOURS_IN_A_DAY)
            periods_per_bar = whole * np.ceil(periods_per_bar / whole)
        rows = np.bincount(((stop - 1 - body.periods) // periods_per_bar).clip(0).astype(int), body.rows)[::-1]
        edges = (stop - periods_per_bar * np.arange(len(rows), -1, -1)) * body.step
        # A bar is marked if gaps cover over half of it, or over half the length of the shortest gap.
        is_incomplete = 2 * coverage.missing_between(edges[:-1], edges[1:]) > np.minimum(
            np.diff(edges), min((gap.end - gap.start for gap in coverage.gaps), default=0)
        )
        return TimelineSummary(
            first=self.moment(body.first),
            last=self.moment(body.last),
            strays=int(self.timelines[name].rows.sum() - self.timelines[name].body.rows.sum()),
            lag=self.length(coverage.lag) if coverage.lag else None,
            gaps=[
                GapSummary(start=gap.start, end=gap.end, cause=gap.cause, text=self.describe_gap(name, gap))
                for gap in coverage.gaps
            ],
            bar_length=self.length(periods_per_bar * body.step),
            bars=[
                Bar(start=self.moment(start), rows=int(count), is_incomplete=bool(flag))
                for start, count, flag in zip(edges[:-1], rows, is_incomplete, strict=True)
            ],
        )

    def histories(self) -> dict[str, list[float]]:
        """Return the first and the last time of each table of events, which a saved model keeps."""
        return {
            name: [timeline.first, min(timeline.last, self.now)]
            for name, timeline in self.timelines.items()
            if self.dataset.tables[name].links
        }

    def require_history(self, saved: SavedTables, of: str, window: float | None, *, reads_last_year: bool) -> None:
        """Refuse a table that holds only its newest rows, where the saved model reads a long history.

        The check is skipped if the entity table has under half of its saved size. A few new entities with all of their
        rows are a valid input, although their history is short.
        """
        if 0 < 2 * self.dataset.tables[of].rows < saved.get("entities", 0):
            return
        longest_read = _WINDOWS_READ * window if window else 365 * DAY if self.dataset.is_dated else np.inf
        if reads_last_year:
            longest_read = 2 * 365 * DAY
        for name, (first_then, last_then) in saved.get("histories", {}).items():
            if name in self.timelines and (first := self.timelines[name].first) > first_then:
                needed = min(last_then - first_then, longest_read) / 2
                if self.now - first < needed and first - first_then > needed:
                    raise InputError(
                        f"the rows of {name!r} begin on {self.moment(first)}, and the saved model learnt from rows "
                        f"since {self.moment(first_then)}. Its features read each entity's history, so give it the "
                        "earlier rows together with the new ones"
                    )


def _late_strays(timeline: Timeline) -> int:
    return int(timeline.rows[timeline.earliest > timeline.last].sum())
