"""Lists of what comes next."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import chaos
from graphops.recommend.ends import ONE_KIND, TWO_KINDS, judge_ends
from graphops.recommend.item_graph import embed_items, strongest_in_rows
from graphops_workflows import ask, run
from graphops_workflows.cli import main
from support import day, read_results, write_tables

QUESTION = {"for_each": "users", "list": "views.item_id", "within": "20d", "k": 5, "at": str(day(120).date())}


def library(users=300, views=6000, seed=0):
    """Users keep to the genre of their club. Ten items and ten users join on the last day before the question."""
    random = np.random.default_rng(seed)
    who, days = random.integers(0, users, views), random.integers(0, 140, views)
    # A new item comes out every other day, and is viewed for some weeks.
    what = (days * 2 + 60 - 60 * random.random(views) ** 2).astype(int) // 10 * 10 + who % 10
    items = np.arange(350)
    return {
        "users": pd.DataFrame(
            {"user_id": range(users + 10), "club": [f"club {each % 10}" for each in range(users + 10)]}
        ),
        "items": pd.DataFrame(
            {
                "item_id": items,
                "genre": [f"genre {each % 10}" for each in items],
                "created_at": day((items // 10 * 10 - 60) // 2 - 1),
            }
        ),
        "views": pd.DataFrame({"user_id": who, "item_id": what, "viewed_at": day(days)}),
    }


def in_order(lists):
    frame = lists if isinstance(lists, pd.DataFrame) else lists.to_pandas()
    return frame.sort_values(["id", "rank"], ignore_index=True)


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lists")
    job = {"graph": {"database": str(write_tables(folder / "library", library()))}, "question": QUESTION}
    return (
        folder,
        job,
        run(job, out=folder / "first")["outputs"]["neighbours"],
        in_order(pd.read_parquet(folder / "first/neighbours")),
    )


def average_precision(listed, true, k):
    ranks = [rank for rank, item in enumerate(listed, 1) if item in set(true)]
    return sum(hits / rank for hits, rank in enumerate(ranks, 1)) / min(len(true), k)


def test_the_scores_are_those_of_the_backtest_and_hold_in_the_next_window(first):
    folder, _, output, lists = first
    backtest = pd.read_parquet(folder / "first/backtest").dropna()
    for period in output["periods"]:
        rows = list(backtest[backtest.time == period["time"]].itertuples())
        assert period["value"] == pytest.approx(
            np.mean([average_precision(row.prediction, row.label, 5) for row in rows])
        )
        assert period["others"]["recall@5"] == pytest.approx(
            np.mean([np.isin(row.label, row.prediction).mean() for row in rows])
        )
    truth = library()["views"].query("viewed_at >= @day(120)").groupby("user_id").item_id.unique()
    listed = lists.groupby("id").neighbour.agg(list)
    real = np.mean([average_precision(listed[user], items, 5) for user, items in truth.items()])
    assert abs(real - output["scores"]["map"]["value"]) < 2.5 * output["scores"]["map"]["stderr"]
    assert output["beats"] == {"popularity": True, "own_history": True}
    report = (folder / "first/report.html").read_text()
    for words in ("MAP@5", "Hit rate@5", "own history", "of all items appear in some list"):
        assert words in report


def test_new_users_and_new_items_are_listed_by_their_columns(first):
    lists, views = first[3], library()["views"].query("viewed_at < @day(120)")
    newcomers = lists[lists.id >= 300]
    assert len(newcomers) == 50 and newcomers.fallback.all() and not lists[lists.id < 300].fallback.any()
    assert (newcomers.neighbour % 10 == newcomers.id % 10)[newcomers["rank"] == 1].mean() > 0.8
    unseen = lists[~lists.neighbour.isin(views.item_id) & (lists.id < 300)]
    assert len(unseen) > 100 and (unseen.neighbour % 10 == unseen.id % 10).mean() > 0.9
    had = lists.merge(
        views.drop_duplicates(["user_id", "item_id"]),
        how="left",
        left_on=["id", "neighbour"],
        right_on=["user_id", "item_id"],
    )
    assert ((had.reason == "had it before") == had.item_id.notna()).all()


def test_later_rows_change_nothing(first):
    tables = library()
    tables["views"] = tables["views"].query("viewed_at < @day(120)")
    tables["items"] = tables["items"].query("created_at < @day(120)")
    pd.testing.assert_frame_equal(in_order(ask(tables, **QUESTION).neighbours), first[3])


def test_any_shards_and_a_kill_give_the_same_lists_and_so_does_the_saved_model(first):
    folder, job, _, lists = first
    sharded = job | {"resources": {"shards": 4}}
    with chaos.Saboteur("kill", 300).at_work(), pytest.raises(chaos.Killed):
        run(sharded, out=folder / "resumed")
    assert run(sharded, out=folder / "resumed")["timings"]["stages"]["fit"]["reused"]
    assert main(["apply", str(folder / "first"), "--at", QUESTION["at"], "--out", str(folder / "same")]) == 0
    for out in ("resumed", "same"):
        pd.testing.assert_frame_equal(in_order(pd.read_parquet(folder / out / "neighbours")), lists)


def test_check_watches_the_lists(first):
    folder, tables = first[0], library()
    later = tables["views"].viewed_at >= day(120)
    tables["views"].loc[later, "item_id"] = np.random.default_rng(0).integers(0, 300, later.sum())
    write_tables(folder / "spoilt", tables)
    assert main(["check", str(folder / "first"), "--history", str(folder / "history")]) == 0
    for source, code in (("spoilt", 3), ("library", 0)):
        out = str(folder / f"night of {source}")
        assert main(["apply", str(folder / "first"), "--tables", str(folder / source), "--out", out]) == 0
        assert read_results(folder / out)["outputs"]["neighbours"]["scored"] > 200
        assert main(["check", out, "--history", str(folder / "history")]) == code


def test_new_and_among_are_kept_to():
    tables, allowed = library(), pd.DataFrame({"item_id": range(0, 300, 2)})
    lists = in_order(ask(tables, **QUESTION, new=True, neighbours={"among": allowed}).neighbours)
    assert len(lists) == 310 * 5 and lists.neighbour.isin(allowed.item_id).all()
    earlier = tables["views"].query("viewed_at < @day(120)")
    assert lists.merge(earlier, left_on=["id", "neighbour"], right_on=["user_id", "item_id"]).empty


@pytest.mark.parametrize(("users", "views"), [(30, 400), (500, 10_000)])
def test_shuffled_items_give_no_lead_over_popularity(users, views):
    tables = library(users, views)
    tables["views"]["item_id"] = (300 * np.random.default_rng(0).random(views) ** 3).astype(int)
    del tables["items"]["created_at"]
    output = ask(tables, **QUESTION).metrics["outputs"]["neighbours"]
    assert not output["beats"]["popularity"] and "no clear lead over recent popularity" in output["statement"]


def test_people_are_listed_to_those_they_wrote_to_and_never_to_themselves(tmp_path):
    """Each message is answered 5 to 9 days later. User 0 alone writes notes to self."""
    random = np.random.default_rng(0)
    first, days = random.integers(300, size=4000), random.uniform(0, 100, 4000)
    second = (first + random.integers(1, 300, 4000)) % 300
    ends = {"sender": np.r_[first, second, [0] * 100], "receiver": np.r_[second, first, [0] * 100]}
    messages = pd.DataFrame(ends | {"sent_at": day(np.r_[days, days + random.uniform(5, 9, 4000), range(100)])})
    past, future = messages.query("sent_at < @day(90)"), messages.query("@day(90) <= sent_at < @day(97)")
    question = {"for_each": "users", "list": "messages.receiver", "via": "messages.sender", "within": "7d", "k": 5}
    question["at"] = str(day(90).date())

    def listed(name, rows, resources):
        folder = write_tables(tmp_path / name, {"users": pd.DataFrame({"id": range(300)}), "messages": rows})
        links = {"messages": {"links": {"sender": "users", "receiver": "users"}}}
        job = {"graph": {"database": str(folder), "tables": links}, "question": question, "resources": resources}
        run(job, out=tmp_path / f"{name} lists")
        return in_order(pd.read_parquet(tmp_path / f"{name} lists/neighbours"))

    lists = listed("all", messages, {})
    coming = set(zip(future.sender, future.receiver, strict=True))
    hits = lists[[pair in coming for pair in zip(lists.id, lists.neighbour, strict=True)]]
    assert len(hits) > 0.4 * len(coming)  # Half of the messages are answers.
    assert hits.reason.mode()[0] == "has linked to it"
    assert lists.query("id == neighbour").empty
    pd.testing.assert_frame_equal(listed("past", past, {"shards": 3}), lists)
    assert main(["apply", str(tmp_path / "all lists"), "--at", question["at"], "--out", str(tmp_path / "same")]) == 0
    pd.testing.assert_frame_equal(in_order(pd.read_parquet(tmp_path / "same/neighbours")), lists)


def test_a_bare_log_of_messages_lists_newcomers_who_wrote_and_nobody_to_themselves():
    random = np.random.default_rng(0)
    first, second = random.integers(200, size=(2, 1500))
    days = random.uniform(0, 60, 1500)
    log = pd.DataFrame(
        {"a": np.r_[first, second, 900], "b": np.r_[second, first, 5], "at": day(np.r_[days, days + 6, 49])}
    )
    lists = in_order(ask({"log": log}, "log.a", list="log.b", within="7d", k=5, at=str(day(50).date())).neighbours)
    assert (log.a == log.b).any() and lists.query("id == neighbour").empty
    assert lists.query("id == 5 and neighbour == 900").reason.tolist() == ["has linked to it"]


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("answered messages", ONE_KIND),
        ("unanswered messages", ONE_KIND),
        ("named people", ONE_KIND),
        ("numbered products", TWO_KINDS),
        ("other ids", TWO_KINDS),
        ("products numbered like their buyers", TWO_KINDS._replace(reads_reverse_pairs=True)),
    ],
)
def test_shared_ids_alone_do_not_make_items_entities(kind, expected):
    first, second = np.random.default_rng(0).integers(300, size=(2, 6000))
    first, second = {
        "answered messages": (np.r_[first, second], np.r_[second, first]),
        "unanswered messages": (first[first != second], second[first != second]),
        "other ids": (first, second + 1000),
        "products numbered like their buyers": (first, second // 10 * 10 + first % 10),
    }.get(kind, (first, second))
    assert judge_ends(first, second, are_numbered=kind != "named people") == expected


def test_messages_between_random_people_give_no_lead_over_popularity():
    random = np.random.default_rng(0)
    sender, receiver = random.integers(300, size=(2, 8000))
    messages = pd.DataFrame({"sender": sender, "receiver": receiver, "sent_at": day(random.uniform(0, 100, 8000))})
    answer = ask(
        {"users": pd.DataFrame({"id": range(300)}), "messages": messages},
        "users",
        list="messages.receiver",
        via="messages.sender",
        within="7d",
        k=10,
        new=True,
        graph={"tables": {"messages": {"links": {"sender": "users", "receiver": "users"}}}},
    )
    output = answer.metrics["outputs"]["neighbours"]
    assert any("linked to it" in each["name"] for each in output["importance"])
    assert output["scores"]["recall"]["value"] == pytest.approx(10 / 280, abs=0.015)
    lists = in_order(answer.neighbours)
    assert not set(zip(lists.id, lists.neighbour, strict=True)) & set(zip(sender, receiver, strict=True))


def test_the_item_may_be_named_one_link_away():
    tables = library(60, 1200)
    lists = in_order(ask(tables, **QUESTION | {"list": "views.genre", "k": 1}).neighbours).query("id < 60")
    assert list(lists.neighbour) == [f"genre {user % 10}" for user in range(60)]


@given(st.integers(0, 10**6))
def test_the_strongest_of_sparse_rows_are_those_of_a_sort(seed):
    random = np.random.default_rng(seed)
    dense = (1.01 ** random.permutation(200).reshape(10, 20) * (random.random((10, 20)) < 0.3)).astype(np.float32)
    columns, values = strongest_in_rows(sparse.csr_array(dense), 5)
    np.testing.assert_array_equal(values, -np.sort(-dense)[:, :5])
    np.testing.assert_array_equal(columns, np.where(values > 0, np.argsort(-dense)[:, :5], -1))


def test_propagated_vectors_span_the_graphs_strongest_directions():
    random = np.random.default_rng(0)
    had = random.random((400, 200)) < np.where(np.arange(400)[:, None] % 5 == np.arange(200) % 5, 0.4, 0.01)
    graph = had / had.sum(axis=1, keepdims=True) ** 0.25 / had.sum(axis=0) ** 0.25
    vectors = embed_items(sparse.csr_array(had.astype(np.float32)), np.arange(200), 0)
    np.testing.assert_allclose(np.linalg.norm(np.linalg.svd(graph)[2][:5] @ vectors, axis=1), 1, atol=1e-3)
