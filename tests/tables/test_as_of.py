"""A question's columns, against plain SQL, and against everything that happens later."""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphops.blocks import BlockContext
from graphops.blocks.paths import Paths
from graphops.io.location import Location
from graphops.io.settings import GraphSource, LabelSource, TableSource
from graphops.runtime.units import run_plan
from graphops.tables import joins
from graphops.tables.history import EventHistory
from graphops.tables.inspection import inspect_tables
from graphops.tables.rows import Tables
from graphops.tables.scan import DETAIL, ID, is_feature, spelling_of
from graphops.tables.sorting import EventIndex
from graphops.tables.timeline import profile_tables
from graphops.tasks.base import USER_CUTOFF
from graphops.tasks.listed import ListedTask

MOMENT = 50
LINKS = {
    "users": {"friend": "users"},  # a cycle
    "items": {},
    "orders": {"user": "users"},
    "lines": {"order": "orders", "item": "items"},  # no time of their own
}


def shop(seed):
    """Few distinct times, so that many rows are at the very moment of a question."""
    random = np.random.default_rng(seed)

    def times(count):
        return 10 * random.integers(0, 10, count)

    amounts = np.where(random.random(80) < 0.2, np.nan, random.lognormal(0, 3, 80).astype(np.float32))
    asked = np.repeat([20, MOMENT, 80], 6)
    return {
        "users": pd.DataFrame(
            {"id": range(6), "time": times(6), "age": random.random(6), "friend": random.permutation(6)}
        ),
        "items": pd.DataFrame({"id": range(5), "price": random.random(5)}),
        "orders": pd.DataFrame(
            {"id": range(80), "user": random.integers(0, 7, 80), "time": times(80), "amount": amounts}
        ),
        "lines": pd.DataFrame(
            {"order": random.integers(0, 80, 99), "item": random.integers(0, 5, 99), "units": random.random(99)}
        ),
        "labels": pd.DataFrame(
            {"id": [*range(6)] * 3, "time": asked, "known": asked + times(18) // 2, "label": random.random(18)}
        ),
    }


def described(frames, shards=1, of="users", hops=3):
    """The columns of each question, by its time and id."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: str(Path(folder) / f"{name}.parquet") for name in frames}
        for name, frame in frames.items():
            frame.to_parquet(paths[name], index=False)
        tables = {
            name: TableSource(paths[name], *(role if role in frames[name] else None for role in ("id", "time")), links)
            for name, links in LINKS.items()
        }
        source = GraphSource(tables=tables, labels=LabelSource(paths["labels"], of, time="time", known="known"))
        dataset, labels = inspect_tables(source, None)
        at_work = Tables(dataset, joins.Joins(Location.of(folder) / "scratch", shards))
        questions = run_plan(ListedTask(labels).questions(at_work, run_plan(profile_tables(at_work)), None))
        found = run_plan(
            Paths().describe(
                BlockContext(at_work, of, questions, None), questions.rows, {"hops": hops, "returns": True}
            )
        )
        rows = [row for piece in found.pieces for row in joins.whole(piece).to_pylist()]
    return {
        (row[USER_CUTOFF], int(row[spelling_of(ID)])): {
            name.replace(DETAIL, "/"): np.nan if value is None else value
            for name, value in row.items()
            if is_feature(name)
        }
        for row in rows
    }


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 10**6), st.sampled_from(["users", "items"]))
def test_nothing_at_or_after_the_moment_changes_a_question(seed, of):
    first, other = shop(seed), shop(seed + 1)
    other["orders"]["id"] += 80
    other["lines"]["order"] += 80
    changed = {"items": first["items"]}
    changed["users"] = first["users"].assign(age=lambda rows: rows.age + (rows.time > MOMENT))
    changed["orders"] = pd.concat([first["orders"].query("time < @MOMENT"), other["orders"].query("time >= @MOMENT")])
    lines = pd.concat([first["lines"], other["lines"]])
    changed["lines"] = lines[lines.order.isin(changed["orders"].id)]
    changed["labels"] = first["labels"].assign(
        label=lambda rows: rows.label + ((rows.known > MOMENT) | (rows.time >= MOMENT))
    )

    before, after = described(first, of=of, hops=2), described(changed, of=of, hops=2)
    np.testing.assert_equal(*({key: found[key] for key in found if key[0] <= MOMENT} for found in (before, after)))
    with pytest.raises(AssertionError):
        np.testing.assert_equal(before, after)


@settings(max_examples=8, deadline=None)
@given(st.integers(0, 10**6))
def test_the_aggregates_are_those_of_plain_sql(seed):
    frames, database = shop(seed), duckdb.connect()
    for name, frame in frames.items():
        database.register(name, frame.assign(place=range(len(frame))))
    for (time, user), found in described(frames, hops=2).items():
        past = f"""select *, row_number() over (order by time desc, place desc) as back from orders
            where "user" = {user} and time < {time}"""
        amounts = """any_value(amount) filter (back = 1), max(amount), avg(amount), avg(amount) filter (back <= 16),
            avg(amount) filter (back <= 4), min(amount)"""
        counts = ", ".join(f"count(*) filter (time >= {time} - {days})" for days in (999, 30, 365, 7))
        baskets = f"""select avg(price) as price, any_value(back) as back from ({past}) as past
            left join lines on past.id = "order" left join items on item = items.id group by past.id"""
        prices = f"select avg(price), avg(price) filter (back <= 4) from ({baskets})"
        answers = f"labels where id = {user} and time < {time} and known <= {time}"
        statistics = ("last", "max", "mean", "mean of last 16", "mean of last 4", "min")
        expected = {
            f"select {amounts} from ({past})": [f"orders.amount/=0/{name}" for name in statistics],
            f"select ln(1 + columns(*)) from (select {counts} from ({past}))": [
                f"orders count/{span}" for span in ("", "30 days", "365 days", "7 days")
            ],
            prices: [f"orders.lines.item.price/=0/mean of last 16/{name}" for name in ("mean", "mean of last 4")],
            f"select max(label) from {answers}": ["past labels.label/=0/max"],
        }
        for query, names in expected.items():
            np.testing.assert_allclose(
                [found[name] for name in names],
                np.array(database.execute(query).fetchone(), float),
                rtol=1e-5,
                err_msg=query,
            )


def test_any_sharding_gives_the_same_bits(monkeypatch):
    whole = described(shop(0), hops=2)
    monkeypatch.setattr(joins, "_SMALL_BYTES", 0)
    np.testing.assert_equal(described(shop(0), shards=5, hops=2), whole)


@pytest.mark.parametrize("most_events", [1000, 7])
def test_a_category_gives_what_a_column_of_ones_and_zeros_gives(monkeypatch, most_events):
    """With 7, each user's orders come in parts. Some orders have no user, and some lines no item."""
    monkeypatch.setattr(joins, "_LEAST_SPLIT", most_events)
    monkeypatch.setattr(joins, "_UNEVEN", 0)
    frames = shop(1)
    frames["items"] = frames["items"][:4]
    for name in ("users", "items", "orders"):
        colours = np.resize(["red", "blue", "red", None, "blue"], len(frames[name]))
        frames[name] = frames[name].assign(colour=colours, is_red=1.0 * (colours == "red"))
    compared = set()
    for found in described(frames, shards=2, hops=2).values():
        for name in (name for name in found if "colour/=red" in name):
            np.testing.assert_equal(found[name], found[name.replace("colour/=red", "is_red/=0")], name)
            compared.add(name.partition("=")[0])
    assert compared >= {"colour/", "friend.colour/", "orders.colour/", "orders.lines.item.colour/"}


def test_a_huge_value_of_another_key_does_not_round_this_one_away():
    keys, times = np.array([1, 2, 2]), np.array([9.0, 1, 2])
    rows = pa.table({"amount": [1e30, 1, 2]})
    history = EventHistory(rows, EventIndex(keys, times, np.arange(3)), np.array([2, 3]), np.array([5.0, 5]))
    (means,) = history.statistics("amount", ["mean"])
    np.testing.assert_equal(means.finished(), [1.5, np.nan])


def test_no_events_at_all():
    events = EventIndex(np.empty(0, int), np.empty(0), np.empty(0, int))
    history = EventHistory(pa.table({"amount": np.empty(0)}), events, np.array([2]), np.array([5.0]))
    figures = [history.count(), *history.statistics("amount", ["max"])]
    np.testing.assert_equal([figure.values for figure in figures], [[0], [np.nan]])


@given(st.integers(0, 10**6))
def test_events_are_sorted_exactly_though_their_times_are_rounded(seed):
    random = np.random.default_rng(seed)
    keys, order = np.sort(random.integers(4, size=200)), random.permutation(200)
    times = random.choice([-np.inf, 0, 1e-9, 2e-9, 1, 1 + 1e-15, 1e15, np.inf][: 1 + seed % 8], 200)
    np.testing.assert_equal(EventIndex(keys, times, order).order, np.lexsort((order, times, keys)))


@settings(max_examples=3, deadline=None)
@given(st.integers(0, 10**6))
def test_a_hot_key_in_parts_gives_what_it_does_whole(seed):
    frames = shop(seed)
    frames["orders"].loc[:60, "user"] = 0
    whole = pd.DataFrame(described(frames, hops=2))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(joins, "_SMALL_BYTES", 0)
        patch.setattr(joins, "_LEAST_SPLIT", 1)
        pd.testing.assert_frame_equal(pd.DataFrame(described(frames, 4, hops=2)), whole, check_like=True, rtol=1e-6)


def test_a_date_is_an_age_and_one_yet_to_come_is_hidden():
    def dated(days):
        return pd.Timestamp("2026-01-01") + pd.to_timedelta(days, "D")

    frames = shop(0)
    frames["users"] = frames["users"].assign(time=0, closed=dated(MOMENT - 7))
    for frame in frames.values():
        for name in {"time", "known"} & set(frame):
            frame[name] = dated(frame[name])
    ages = [found["closed/date"] for _, found in sorted(described(frames, hops=1).items())]
    np.testing.assert_allclose(ages[::6], [np.nan, 7, 37])


def test_a_later_date_of_the_latest_event_is_seen_once_it_has_passed():
    frames, start = shop(0), pd.Timestamp("2026-01-01")
    orders = frames["orders"].assign(paid=frames["orders"].time + np.resize([3, 14, np.nan], 80))
    frames["orders"] = orders.query("time < 80 and not paid > 80").copy()  # or it would be a schedule
    expected = {}
    for time, user in described(frames | {"orders": frames["orders"].drop(columns="paid")}, hops=1):
        seen = frames["orders"].query("user == @user and time < @time").sort_values("time", kind="stable")
        paid = seen.paid.iloc[-1] if len(seen) else np.nan
        expected[start + pd.Timedelta(days=time), user] = time - paid if paid < time else np.nan
    for frame in frames.values():
        for name in {"time", "known", "paid"} & set(frame):
            frame[name] = start + pd.to_timedelta(frame[name], "D")
    found = {key: row["orders.paid/last row/date"] for key, row in described(frames, hops=1).items()}
    assert found == pytest.approx(expected, nan_ok=True) and 3 < np.isnan(list(found.values())).sum() < 15
