"""Seasons, yearly fees and the days of the week."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.blocks.seasons import Seasons
from graphops.tables.clocks import DAY
from graphops.tables.observed import Coverage
from graphops_workflows import ask
from support import day, steady_shop

DAYS = np.arange(1064)  # to the first of the third December
LINEAR = {"model": "linear"}


def seasons_of(rates, seed=0):
    counts = np.random.default_rng(seed).poisson(rates)
    return Seasons(0.0, np.array([counts, 0 * counts, 0 * counts]), Coverage())


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "rates",
    [20 + 0 * DAYS, 0.3 + 0 * DAYS, 1 + DAYS / 10, np.exp(DAYS / 200), np.where((DAYS > 330) & (DAYS < 365), 90, 20)],
    ids=["steady", "rare", "growing", "taking off", "one freak month"],
)
def test_what_does_not_come_back_is_no_season(rates, seed):
    assert seasons_of(rates, seed).noise(30 * DAY) is None


def test_a_factor_is_that_of_earlier_years_and_reads_no_later_day():
    rates = np.exp(DAYS / 1000) * np.where(DAYS % 365 >= 334, 150, 50)
    starts = DAY * np.array([699.0, 600])
    seasons = seasons_of(rates)
    noise = seasons.noise(30 * DAY)
    found = seasons.factors(starts, starts + 30 * DAY, noise)
    assert found == pytest.approx([3, 1], rel=0.1)
    changed = Seasons(0.0, seasons.totals * np.where(DAYS >= 600, 7, 1), Coverage())
    assert changed.factors(starts, starts + 30 * DAY, noise)[1] == found[1]


@pytest.mark.parametrize("target", [{"count": "orders"}, {"none": "orders"}])
def test_the_third_december_and_the_january_after_it_are_forecast(target):
    tables = steady_shop(300, rate=72 if "count" in target else 18, spread=0.5, days=1130)
    orders = tables["orders"]
    orders = orders[(orders.placed_at.dt.month == 12) | (orders.index % 3 == 0)]
    tables["orders"] = orders
    answer = ask(tables, "customers", **target, within="1mo", at="2027-12-01")
    january = answer.model.predict(tables=tables, at="2028-01-01")
    for predictions, month in ((answer.predictions, "2027-12"), (january, "2028-01")):
        rows = predictions.to_pandas()
        came = orders[orders.placed_at.dt.strftime("%Y-%m") == month]
        if "count" in target:
            assert rows.prediction.sum() == pytest.approx(len(came), rel=0.1)
        else:
            assert np.stack(rows.probabilities)[:, 1].mean() == pytest.approx(
                1 - came.customer_id.nunique() / 300, abs=0.1
            )
    with pytest.raises(InputError, match="earlier rows"):
        answer.model.predict(tables=tables | {"orders": orders[orders.placed_at > "2027-05-01"]}, at="2028-01-01")


def test_a_yearly_fee_is_expected_on_its_anniversary():
    tables = steady_shop(200, days=900)
    due = np.random.default_rng(0).integers(0, 365, 200)
    fees = [
        pd.DataFrame({"customer_id": range(200), "placed_at": day(due + 365 * year), "price": 500.0})
        for year in range(3)
    ]
    tables["orders"] = pd.concat([tables["orders"], *fees]).query("placed_at < @day(900)")
    answer = ask(tables, "customers", sum="orders.price", within="30d", at=str(day(900)), predict=LINEAR)
    predicted = answer.predictions.sort_by("id")["prediction"].to_numpy()
    is_due = (due + 730 >= 900) & (due + 730 < 930)
    assert predicted[is_due].min() > 350 and predicted[~is_due].max() < 200


def test_a_forecast_for_one_day_knows_the_weekend():
    tables = steady_shop(40, rate=1000, spread=0.3, days=100)
    orders = tables["orders"]
    tables["orders"] = orders[(orders.placed_at.dt.day_of_week < 5) | (orders.index % 2 == 0)]
    answer = ask(tables, "customers", count="orders", within="1d", at="2025-04-04", predict=LINEAR)
    saturday = answer.model.predict(tables=tables, at="2025-04-05")
    friday_total, saturday_total = (each["prediction"].to_numpy().sum() for each in (answer.predictions, saturday))
    assert saturday_total / friday_total == pytest.approx(0.5, abs=0.1)
