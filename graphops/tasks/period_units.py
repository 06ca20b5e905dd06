"""Questions about a table whose times are whole months or weeks, such as 202301."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from graphops.errors import InputError
from graphops.io.cells import MONTH_FORMS
from graphops.tables.clocks import DAY, in_utc, to_local_time
from graphops.tables.dataset import Dataset
from graphops.tables.period_keys import MONTH_KEY, PERIOD_KEYS, WEEK_KEY, last_days
from graphops.tasks.question import Question

_UNITS = dict.fromkeys((*MONTH_FORMS, MONTH_KEY), "mo") | {WEEK_KEY: "w"}
_DURATIONS = ("within", "active", "settles", "after", "age")


def in_period_units(question: Question, dataset: Dataset, target: str) -> Question:
    """Return the question with its plain numbers read in the unit of the target's times.

    For a table of months, `within: 3` becomes `3mo`, and `at: 202404` becomes `2024-04-01`. A question about any other
    table is returned as it is.
    """
    if (unit := _unit_of(dataset, target)) is None:
        return question
    changes: dict[str, Any] = {
        name: f"{value}{unit}"
        for name in _DURATIONS
        if re.fullmatch(r"[1-9]\d*", value := str(getattr(question, name)))
    }
    if at := re.fullmatch(r"(\d{4})-?(\d\d)(\.0)?", str(question.at)):
        changes["at"] = _first_day(float(at[1] + at[2]), unit)
    question = replace(question, **changes)
    if unit == "mo" and question.length.unit not in ("mo", "y"):
        raise InputError(
            f"the times of {target!r} are whole months, so windows of {question.within} would hold different "
            "numbers of them. Give question.within in months, such as 1mo"
        )
    return question


def whole_periods(dates: np.ndarray, dataset: Dataset, target: str) -> np.ndarray:
    """Move each cutoff back to the start of its month or week, if the target's times are such periods."""
    if (unit := _unit_of(dataset, target)) is None:
        return dates
    days = (to_local_time(dates, dataset.zone) // DAY).astype(np.int64).astype("datetime64[D]")
    starts = _starts(days, unit).astype("datetime64[us]").astype(np.int64)
    return np.unique(in_utc(starts.astype(np.float64), dataset.zone))


def _unit_of(dataset: Dataset, target: str) -> str | None:
    """Return the unit of the target's times. A target without a time of its own goes by the other tables' times."""
    own = dataset.tables[target].clock
    units = {_UNITS.get(clock.form) for clock in ([own] if own else dataset.clocks)}
    return units.pop() if len(units) == 1 else None


def _starts(days: np.ndarray, unit: str) -> np.ndarray:
    """Return the first day of each day's month or week."""
    if unit == "mo":
        return days.astype("datetime64[M]").astype("datetime64[D]")
    return np.busday_offset(days, 0, roll="backward", weekmask="Mon")


def _first_day(key: float, unit: str) -> str:
    moments = last_days(np.array([key]), MONTH_KEY if unit == "mo" else WEEK_KEY, "question.at")
    return str(_starts((moments // DAY).astype(np.int64).astype("datetime64[D]"), unit)[0])


def require_fitted_on_dates(dataset: Dataset, learnt_until: float) -> None:
    """Refuse a saved model that took times such as 202301 for plain numbers, since its inputs have another unit."""
    for clock in dataset.clocks:
        # Dates are held as microseconds since 1970. So a last training time within the first day is no date, but a
        # plain number such as 202301.
        if clock.form in PERIOD_KEYS and 0 < learnt_until < DAY:
            raise InputError(
                f"the saved model took the times in {clock.column!r} for plain numbers, which they are not: they have "
                f"the form {clock.form}. Ask the question again to fit a new model"
            )
