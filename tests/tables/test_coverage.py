"""Where a table's complete data end, and which stretches of it are missing."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.tables.clocks import DAY
from graphops.tables.coverage import coverage_from, end_of_data, find_gaps
from graphops.tables.observed import Coverage, Gap
from graphops.tables.timeline import Timeline
from graphops_workflows import ask
from graphops_workflows.cli import main
from support import day, steady_shop, write_tables

DAYS = np.arange(800)
LINEAR = {"model": "linear"}

# The expected rows of each day, in tables that are complete.
RHYTHMS = {
    "steady": np.full(800, 30.0),
    "rare": np.full(800, 0.1),
    "growing": 3 * np.exp(DAYS / 250),
    "taking off": 0.2 * np.exp(DAYS / 100),
    "shrinking": 500 * np.exp(-DAYS / 120),
    "closed at weekends": 200.0 * (DAYS % 7 < 5),
    "monthly batches": 900.0 * (DAYS % 30 == 0),
    "busy in December": 40.0 * np.where(DAYS % 365 > 333, 4, 1),
    "closed over Christmas": 300.0 * (DAYS % 365 < 354),
    "an off-season": 60.0 * ((DAYS + 60) % 365 > 110),
    "fortnightly races in a season": 20.0 * (DAYS % 14 == 0) * (DAYS % 365 > 110),
    "noisy": 300 * np.random.default_rng(0).lognormal(0, 0.35, 800),
}


def timeline_of(days, filled=None, periods_in_a_day=1):
    rows = pd.DataFrame({"time": DAY * days, "filled": np.ones(len(days)) if filled is None else filled})
    rows["single"] = ~rows.time.duplicated(keep=False)
    by_day = rows.groupby(np.floor(days * periods_in_a_day))
    counts = by_day.size().to_numpy()
    times = [by_day.time.min().to_numpy(), by_day.time.max().to_numpy()]
    return Timeline(
        DAY / periods_in_a_day,
        True,
        *times,
        counts,
        counts,
        by_day.single.sum().to_numpy(),
        {"x": by_day.filled.sum().values},
    )


def drawn(rhythm, seed):
    random = np.random.default_rng(seed)
    days = np.repeat(DAYS, random.poisson(RHYTHMS[rhythm]))
    return days + random.random(len(days)), random


def gaps_of(days, now=800, filled=None):
    found = coverage_from(find_gaps(timeline_of(days, filled), now * DAY, ["x"]), now * DAY, 30 * DAY)
    return [
        (gap.cause, pytest.approx(gap.start / DAY, abs=3), pytest.approx(gap.end / DAY, abs=3)) for gap in found.gaps
    ]


@pytest.mark.parametrize("rhythm", RHYTHMS)
def test_complete_tables_have_no_gap_and_no_stray_whenever_they_are_exported(rhythm):
    for seed, now in enumerate([724, 727, 733, 760, 800]):
        days, _ = drawn(rhythm, seed)
        days = days[days < now]
        assert gaps_of(days, now) == [] and timeline_of(days).last == DAY * days.max(), now


@pytest.mark.parametrize("rhythm", ["steady", "growing", "closed at weekends", "busy in December", "noisy"])
@pytest.mark.parametrize(("start", "stop"), [(560, 574), (602, 686), (784, 800)])
def test_each_fault_is_found_where_it_was_planted(rhythm, start, stop):
    days, random = drawn(rhythm, start)
    is_hit = (start <= days) & (days < stop)
    luck = random.random(len(days))
    assert gaps_of(days[~is_hit]) == [("rows", start, stop)]
    assert gaps_of(days[~is_hit | (luck < 0.1)]) == [("rows", start, stop)]
    assert gaps_of(days, filled=~is_hit | (luck < 0.4)) == [("values", start, stop)]
    assert gaps_of(np.append(days, days[is_hit])) == [("repeats", start, stop)]


@pytest.mark.parametrize("rhythm", ["steady", "closed at weekends", "monthly batches", "noisy"])
@pytest.mark.parametrize(
    "strays", [[1000], [900] * 5, [860, 875, 1100], np.arange(860, 1160, 7), [-20_000, 950, *[2_900_000] * 4000]]
)
def test_stray_dates_move_neither_end(rhythm, strays):
    days, _ = drawn(rhythm, 0)
    timeline = timeline_of(np.append(days, strays))
    assert (timeline.first, timeline.last) == (DAY * days.min(), DAY * days.max())


def test_a_last_date_that_is_partly_loaded_is_a_lag():
    days, random = drawn("closed at weekends", 0)
    dates = np.floor(days) + 1 - 1 / DAY
    for share, lag in ((1, 0), (0.5, 1)):
        loaded = dates[(days < 799) | (random.random(len(days)) < share)]
        assert coverage_from(find_gaps(timeline_of(loaded), 800 * DAY), 800 * DAY, DAY).lag == lag * DAY


def test_the_silence_of_a_rare_target_does_not_end_the_data_and_that_of_a_busy_one_does():
    busy, rare = (drawn(rhythm, 0)[0] for rhythm in ("steady", "rare"))
    ends = [end_of_data(timeline_of(each[each < 775]), [timeline_of(busy)], 30 * DAY) / DAY for each in (rare, busy)]
    assert ends == pytest.approx([800, 775], abs=0.3)


@pytest.mark.parametrize("seed", range(5))
def test_the_observed_clock_shows_a_question_exactly_the_complete_rows_before_its_lag(seed):
    random = np.random.default_rng(seed)
    starts = np.sort(random.integers(-50, 50, 3))
    gaps = tuple(Gap(float(start), float(start + random.integers(1, 25)), "rows") for start in starts)
    coverage = Coverage(gaps, lag=float(random.integers(0, 4)))
    times = np.arange(-60.0, 90)
    is_complete = [not any(gap.start <= time < gap.end for gap in gaps) for time in times]
    is_seen = coverage.row_times(times) <= coverage.cutoffs(np.nextafter(times, -np.inf))[:, None]
    np.testing.assert_equal(is_seen, (times < times[:, None] - coverage.lag) & is_complete)


def total(answer):
    return answer.predictions.to_pandas().prediction.sum()


@pytest.mark.parametrize("fault", ["outage", "no customer", "no price", "loaded twice", "stale export", "typo"])
def test_incomplete_orders_give_the_total_of_complete_ones(fault):
    tables = steady_shop(300, rate=40, days=400)
    orders = tables["orders"]
    is_hit = orders.placed_at.between(day(345), day(385))
    is_late = orders.placed_at > day(355)
    spoiled = {
        "outage": orders[~is_hit],
        "no customer": orders.assign(
            customer_id=orders.customer_id.astype("Int64").mask(is_late & (orders.index % 3 > 0))
        ),
        "no price": orders.assign(price=orders.price.mask(is_late)),
        "loaded twice": pd.concat([orders, orders[is_hit]]),
        "stale export": orders[orders.placed_at < day(386)],
        "typo": pd.concat([orders, orders[:1].assign(placed_at=day(600))]),
    }[fault]
    at = None if fault == "typo" else str(day(400))
    answer = ask(tables | {"orders": spoiled}, "customers", sum="orders.price", within="30d", at=at, predict=LINEAR)
    assert total(answer) == pytest.approx(orders.price.sum() * 30 / 400, rel=0.08)
    assert "orders" in answer.metrics["graph"]["warnings"][0]
    timeline = answer.metrics["tables"]["orders"]["timeline"]
    assert any(bar["is_incomplete"] for bar in timeline["bars"]) == (fault != "typo")
    assert "The rows of orders over time" in answer.report
    assert total(answer) == pytest.approx(
        answer.model.predict(tables=tables | {"orders": spoiled}, at=at).to_pandas().prediction.sum(), rel=1e-4
    )


@pytest.mark.parametrize(("export", "at"), [(339, None), (334, None), (339, 280)])
@pytest.mark.parametrize("has_the_running_month", [True, False])
def test_monthly_totals_that_are_dated_at_their_start_foretell_nothing(export, at, has_the_running_month):
    tables = steady_shop(400, spread=0, days=export)
    orders = tables["orders"]
    months = orders.assign(month=orders.placed_at.dt.to_period("M").dt.start_time)
    totals = months.groupby(["customer_id", "month"], as_index=False).price.sum()
    tables["totals"] = totals if has_the_running_month else totals[totals.month < day(334)]
    answer = ask(tables, "customers", none="orders", within="30d", at=at and str(day(at)), predict=LINEAR)
    assert answer.recommended["expected"]["value"] < 0.58


def test_a_feed_that_is_behind_is_as_far_behind_for_past_questions():
    tables = steady_shop(500, rate=20, spread=0)
    orders = tables["orders"]
    visits = pd.DataFrame({"customer_id": orders.customer_id, "seen_at": orders.placed_at - pd.Timedelta(days=5)})
    tables["orders"] = orders[orders.placed_at < day(340)]
    fresh, late = (
        ask(
            tables | {"visits": visits[visits.seen_at < day(until)]},
            "customers",
            any="orders",
            within="5d",
            predict=LINEAR,
        )
        for until in (340, 334)
    )
    assert fresh.recommended["expected"]["value"] > 0.8 and late.recommended["expected"]["value"] < 0.58
    assert late.metrics["tables"]["visits"]["timeline"]["lag"] == "6 days"


def test_a_saved_model_refuses_the_newest_rows_alone_and_a_question_about_nobody():
    tables = steady_shop(200)
    orders = tables["orders"]
    model = ask(tables, "customers", count="orders", within="30d", active="60d", predict=LINEAR).model
    with pytest.raises(InputError, match="earlier rows together with the new ones"):
        model.predict(tables=tables | {"orders": orders[orders.placed_at > day(350)]})
    with pytest.raises(InputError, match="nothing to predict"):
        model.predict(tables=tables, at=day(-10))
    assert len(model.predict(tables=tables | {"orders": orders[orders.placed_at > day(100)]})) > 100


def test_check_names_zeroed_amounts_and_a_repeated_load(tmp_path, capsys):
    tables = steady_shop(100, rate=360, days=61)
    orders = tables["orders"]
    is_new = orders.placed_at >= day(60)

    def night(name, rows, *command):
        source = write_tables(tmp_path / f"{name} tables", tables | {"orders": rows})
        date = day(60 if name == "first" else 61).date()
        assert main([*map(str, (*command, source, "--date", date, "--out", tmp_path / name))]) == 0
        capsys.readouterr()
        return main(["check", str(tmp_path / name), "--history", str(tmp_path / "history")]), capsys.readouterr().out

    question = ["--for-each=customers", "--sum=orders.price", "--within=7d", "--set=predict.model=linear"]
    assert night("first", orders[~is_new], "ask", *question)[0] == 0
    faults = {
        "orders.price is 0 in 100% of the new rows": orders.assign(price=orders.price.mask(is_new, 0)),
        "the rows of orders were loaded more than once": pd.concat([orders, orders[is_new]]),
    }
    for number, (message, rows) in enumerate(faults.items()):
        code, said = night(f"fault {number}", rows, "apply", tmp_path / "first", "--tables")
        assert code == 3 and message in said
    assert night("good", orders, "apply", tmp_path / "first", "--tables")[0] == 0


@pytest.mark.parametrize("days", [10, 110])
def test_by_the_hour_nights_and_weekends_are_no_gaps_and_an_outage_is(days):
    times = np.sort(np.random.default_rng(0).uniform(0, days, 2000 * days))
    times = times[(abs(times % 1 - 0.5) < 0.25) & ((times % 7 < 5) | (days < 21))]

    def gaps_by_the_hour(times, now):
        found = find_gaps(timeline_of(times, periods_in_a_day=24), now * DAY)
        return [(round(gap.start / DAY, 1), round(gap.end / DAY, 1)) for gap in found]

    for now in np.arange(days - 6, days, 0.3):
        assert gaps_by_the_hour(times, now) == []
    outage = days - 3  # a Wednesday
    ((start, end),) = gaps_by_the_hour(times[abs(times - outage - 0.5) > 0.1], days)
    assert (start, end) == pytest.approx((outage + 0.4, outage + 0.6), abs=0.05)
