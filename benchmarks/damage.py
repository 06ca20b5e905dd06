"""The faults of real exports, planted at random in a generated database: leaks, lags, outages and stray rows."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from pandas.api.typing import DataFrameGroupBy

from benchmarks.businesses import EXPORT, Business, time_of

# A leak has this name, so that no check can find it by its name.
PLANTED = "planted"
Leak = Callable[[Business, np.random.Generator], None]


def _events(business: Business) -> DataFrameGroupBy:
    return business.tables[business.target].groupby(business.key)


def _total(business: Business) -> pd.Series:
    return _events(business)[business.amount].sum().reindex(business.tables[business.entities].index, fill_value=0)


def _idle_days(business: Business) -> pd.Series:
    return (time_of(EXPORT) - _events(business)[business.time].max()).dt.days


def _on_entities(figure: Callable[[Business, np.random.Generator], pd.Series]) -> Leak:
    def plant(business: Business, random: np.random.Generator) -> None:
        business.tables[business.entities][PLANTED] = figure(business, random)

    return plant


def _on_events(figure: Callable[[Business, pd.DataFrame], pd.Series]) -> Leak:
    def plant(business: Business, _: np.random.Generator) -> None:
        events = business.tables[business.target]
        events[PLANTED] = figure(business, events)

    return plant


def _noisy_total(business: Business, random: np.random.Generator) -> pd.Series:
    total = _total(business)
    return total * np.exp(random.uniform(0.1, 0.4) * random.normal(size=len(total)))


def _tier(business: Business, random: np.random.Generator) -> pd.Series:
    return (_total(business).rank(pct=True) * random.integers(3, 6)).map(lambda rank: f"tier {np.ceil(rank):.0f}")


def _status(business: Business, random: np.random.Generator) -> pd.Series:
    return (_idle_days(business) > random.uniform(1, 3) * business.window).map({True: "gone", False: "here"})


def _summary_table(business: Business, _: np.random.Generator) -> None:
    figures = {PLANTED: (business.amount, "size"), "latest": (business.time, "max")}
    business.tables["summaries"] = _events(business).agg(**figures).reset_index()


def _link_to_the_last_event(business: Business, _: np.random.Generator) -> None:
    id = business.tables[business.target].columns[0]
    business.tables[business.entities][f"last_{id}"] = _events(business)[id].max().astype("Int64")


def _days_to_the_next(business: Business, events: pd.DataFrame) -> pd.Series:
    return (_events(business)[business.time].shift(-1) - events[business.time]).dt.days


LEAKS: dict[str, Leak] = {
    "a count": _on_entities(lambda business, _: _events(business).size()),
    "a total": _on_entities(lambda business, _: _total(business)),
    "a noisy total": _on_entities(_noisy_total),
    "a tier": _on_entities(_tier),
    "a last date": _on_entities(lambda business, _: _events(business)[business.time].max()),
    "idle days": _on_entities(lambda business, _: _idle_days(business)),
    "a status": _on_entities(_status),
    "a summary table": _summary_table,
    "a link to the last event": _link_to_the_last_event,
    "a flag on events": _on_events(lambda business, events: ~events.duplicated(business.key, keep="last")),
    "a gap on events": _on_events(_days_to_the_next),
    "a count on events": _on_events(lambda business, _: _events(business)[business.amount].transform("size")),
}


def _leak(business: Business, random: np.random.Generator) -> str:
    name = str(random.choice(list(LEAKS)))
    LEAKS[name](business, random)
    return name


def _any_events(business: Business, random: np.random.Generator) -> tuple[str, pd.DataFrame]:
    name = str(random.choice([business.target, business.side]))
    return name, business.tables[name]


def _lag(business: Business, random: np.random.Generator) -> str:
    name, rows = _any_events(business, random)
    days = int(random.integers(2, 22))
    business.tables[name] = rows[rows[business.time] < time_of(EXPORT - days)]
    return f"{name} is {days} days late"


def _outage(business: Business, random: np.random.Generator) -> str:
    """The rows of a stretch are all lost, or nearly all, or they lose their link to the entities."""
    name, rows = _any_events(business, random)
    days = int(random.integers(4, 36))
    start = int(random.integers(EXPORT - 200, EXPORT - days))
    is_lost = rows[business.time].between(time_of(start), time_of(start + days), inclusive="left")
    is_lost &= random.random(len(rows)) < random.choice([1, 0.9])
    if random.random() < 1 / 3:
        business.tables[name] = rows.assign(**{business.key: rows[business.key].astype("Int64").mask(is_lost)})
        return f"{name} has no links for {days} days from day {start}"
    business.tables[name] = rows[~is_lost]
    return f"{name} has no rows for {days} days from day {start}"


def _stray_rows(business: Business, random: np.random.Generator) -> str:
    """A few rows get a mistyped year or a placeholder date."""
    name, rows = _any_events(business, random)
    times = rows[business.time].copy()
    strays = random.choice(rows.index, random.integers(1, 11), replace=False)
    mistake = str(random.choice(["1", "10", "-20", "1970-01-01", "2099-12-31"]))
    is_date = len(mistake) == len("1970-01-01")
    times[strays] = pd.Timestamp(mistake) if is_date else times[strays] + pd.DateOffset(years=int(mistake))
    business.tables[name] = rows.assign(**{business.time: times})
    return f"{len(strays)} rows of {name} are " + (f"dated {mistake}" if is_date else f"{mistake} years off")


FAULTS = {"A leak": _leak, "A lag": _lag, "An outage": _outage, "Stray rows": _stray_rows}


def damage(business: Business, random: np.random.Generator) -> dict[str, str]:
    """Plant each kind of fault with a chance of one half, and at least one. Return a description of each."""
    is_planted = np.zeros(len(FAULTS), bool)
    while not is_planted.any():
        is_planted = random.random(len(FAULTS)) < 0.5
    return {kind: FAULTS[kind](business, random) for kind, chosen in zip(FAULTS, is_planted, strict=True) if chosen}
