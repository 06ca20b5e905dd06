"""Questions about a table whose times are whole months or weeks, such as 202301."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from graphops.errors import InputError
from graphops.io.cells import MONTH_FORMS
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset
from graphops.tables.period_keys import MONTH_KEY, PERIOD_KEYS, WEEK_KEY, last_days
from graphops.tasks.question import Question, table_and_column
from graphops.tasks.windows import Duration

_UNITS = dict.fromkeys((*MONTH_FORMS, MONTH_KEY), "mo") | {WEEK_KEY: "w"}
_DURATIONS = ("within", "active", "settles")


def in_period_units(question: Question, dataset: Dataset) -> Question:
    """Return the question with its plain numbers read in the unit of the target's times.

    For a table of months, `within: 3` becomes `3mo`, and `at: 202404` becomes `2024-04-01`. A question about any other
    table is returned as it is.
    """
    target, _ = table_and_column(question.target, list(dataset.tables), f"question.{question.kind}")
    clock = dataset.tables[target].clock or next(iter(dataset.clocks), None)
    if clock is None or clock.form not in _UNITS:
        return question
    unit = _UNITS[clock.form]
    changes: dict[str, Any] = {
        name: f"{value}{unit}"
        for name in _DURATIONS
        if re.fullmatch(r"[1-9]\d*", value := str(getattr(question, name)))
    }
    if at := re.fullmatch(r"(\d{4})-?(\d\d)(\.0)?", str(question.at)):
        changes["at"] = _first_day(float(at[1] + at[2]), unit)
    question = replace(question, **changes)
    if unit == "mo" and Duration.parse(question.within or "", "question.within").unit not in ("mo", "y"):
        raise InputError(
            f"the times in {clock.column!r} are whole months, so windows of {question.within} would hold different "
            "numbers of them. Give question.within in months, such as 1mo"
        )
    return question


def _first_day(key: float, unit: str) -> str:
    (moment,) = last_days(np.array([key]), MONTH_KEY if unit == "mo" else WEEK_KEY, "question.at")
    last_day = np.datetime64(int(moment // DAY), "D")
    return str(last_day.astype("datetime64[M]").astype("datetime64[D]") if unit == "mo" else last_day - 6)


def require_fitted_on_dates(dataset: Dataset, learnt_until: float) -> None:
    """Refuse a saved model that took times such as 202301 for plain numbers, since its inputs have another unit."""
    for clock in dataset.clocks:
        if clock.form in PERIOD_KEYS and 0 < learnt_until < DAY:
            raise InputError(
                f"the saved model took the times in {clock.column!r} for plain numbers, which they are not: they have "
                f"the form {clock.form}. Ask the question again to fit a new model"
            )
