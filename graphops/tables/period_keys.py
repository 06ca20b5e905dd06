"""Reads times that give a calendar period as one number, such as the month 202301 or the week 202352.

These numbers are not evenly spaced, since 202301 follows 202212, so they are converted to dates. A period becomes the
date of its last day, because a row of that period may describe anything up to its end. The serial number that a
spreadsheet writes for a day, such as 45292, is read here too.
"""

import re

import numpy as np

from graphops.errors import InputError

MONTH_KEY = "YYYYMM"
WEEK_KEY = "YYYYWW"
DAY_SERIAL = "days since 1899-12-30"
PERIOD_KEYS = (MONTH_KEY, WEEK_KEY, DAY_SERIAL)

_PERIODS_IN_A_YEAR = {MONTH_KEY: 12, WEEK_KEY: 53}
_WEEK_NAME = re.compile(r"(?i)week|wk|yw\b")
_DATE_NAME = re.compile(r"(?i:date|[\W_](at|on)$)|[a-z](At|On)$")
_SERIAL_OF_1970 = 25569
_USUAL_SERIALS = (29221, 58440)  # The serial numbers of the years 1980 to 2059.


def period_key_forms(column: str, values: np.ndarray) -> list[str]:
    """Return the form in which all of the column's first values are periods, or an empty list if there is none.

    The first twelve weeks of a year look like months, so only the column's name can show that they are weeks.
    """
    if _DATE_NAME.search(column) and ((values >= _USUAL_SERIALS[0]) & (values < _USUAL_SERIALS[1])).all():
        return [DAY_SERIAL]
    form = WEEK_KEY if _WEEK_NAME.search(column) else MONTH_KEY
    return [form] if _is_period(values, form).all() else []


def last_days(keys: np.ndarray, form: str, where: str) -> np.ndarray:
    """Return the last day of each period, in microseconds since 1970. A missing key stays NaN.

    Args:
        keys: The periods, as floats.
        form: `MONTH_KEY`, `WEEK_KEY` for ISO 8601 weeks, or `DAY_SERIAL`, whose fraction is a time of day.
        where: The file and column, for the error about a number that is not a valid period.
    """
    if form == DAY_SERIAL:
        return np.round((keys - _SERIAL_OF_1970) * 86_400) * 1e6
    is_missing = np.isnan(keys)
    for key in keys[~is_missing & ~_is_period(keys, form)][:1]:
        raise InputError(
            f"{where} holds {key:.0f}, which is not in the form {form} of its first rows. Write the column as dates"
        )
    years, periods = np.divmod(np.where(is_missing, 197001, keys).astype(np.int64), 100)
    januaries = (years - 1970).astype("datetime64[Y]")
    if form == MONTH_KEY:
        days = (januaries.astype("datetime64[M]") + periods).astype("datetime64[D]") - 1
    else:  # Week 1 ends on the first Sunday from January 4 on.
        days = np.busday_offset(januaries.astype("datetime64[D]") + 3, periods - 1, roll="forward", weekmask="Sun")
    return np.where(is_missing, np.nan, days.astype("datetime64[us]").astype(np.int64))


def _is_period(keys: np.ndarray, form: str) -> np.ndarray:
    years, periods = np.divmod(keys, 100)
    is_a_year = (years >= 1900) & (years < 2200)
    return is_a_year & (periods >= 1) & (periods <= _PERIODS_IN_A_YEAR[form]) & (periods % 1 == 0)
