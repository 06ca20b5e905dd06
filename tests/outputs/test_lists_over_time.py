"""Recommendations from timed edges: recency, new users, new items, and a limit on what may be listed."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops.io.location import Location
from graphops.tables.shop import Shop
from graphops_workflows import load, rank
from graphops_workflows import run as run_file
from graphops_workflows.generate import generate
from support import run, values, write_graph

SPACES = {"source": "user", "target": "item"}
TIMED = {"id_spaces": SPACES, "columns": {"time": "time"}}
FACTORS = {
    "name": "factors",
    "features": "factors",
    "dim": 12,
    "aggregator": "history",
    "layers": 1,
    "normalize": False,
}
RETRIEVAL = {"metrics": ["retrieval"], "retrieval": {"k": 5}}


def purchases(users=200, items=100, seed=0):
    random = np.random.default_rng(seed)
    user = random.integers(users, size=8 * users)
    item = random.integers(items // 5, size=len(user)) * 5 + user % 5
    return pd.DataFrame({"src": user, "dst": item, "time": random.permutation(len(user))}).drop_duplicates(
        ["src", "dst"]
    )


def lists_in(out):
    return pd.read_parquet(out / "neighbours").sort_values(["id", "rank"], ignore_index=True)


def test_the_shop_beats_recent_popularity_next_month_new_users_included(tmp_path):
    generate(Shop(1500), Location.of(tmp_path))
    orders = pd.read_parquet(tmp_path / "orders").sort_values("placed_at")
    orders = orders.drop_duplicates(["customer_id", "product_id"])
    past, future = orders[: int(0.9 * len(orders))], orders[int(0.9 * len(orders)) :]
    graph = {
        "id_spaces": SPACES | {"nodes": "user"},
        "columns": {"source": "customer_id", "target": "product_id", "time": "placed_at"},
    }
    ranked = rank(past, pd.DataFrame({"id": range(1500)}), graph=graph, metrics=["retrieval"], neighbours={"k": 20})
    lists = ranked.neighbours.to_pandas()
    listed, known = lists.groupby("id").neighbour.agg(set), past.groupby("customer_id").product_id.agg(set)
    wanted = future.groupby("customer_id").product_id.agg(set)
    is_new = ~wanted.index.isin(known.index)
    assert is_new.sum() > 10 and set(wanted.index[is_new]) <= set(lists[lists.fallback].id)

    def recalls(list_of):
        return np.array([len(items & list_of(user)) / len(items) for user, items in wanted.items()])

    def popular(share):
        order = past[-int(share * len(past)) :].product_id.value_counts().index
        return recalls(lambda user: set(order[~order.isin(known.get(user, ()))][:20]))

    ours = recalls(listed.get)
    assert ours.mean() > 1.2 * max(popular(share).mean() for share in (0.02, 0.05, 0.1, 0.3))
    assert ours[is_new].mean() > popular(1)[is_new].mean()
    output = ranked.metrics["outputs"]["neighbours"]
    assert output["beats"] == {"vectors": True} and "A ranker picks 20" in output["statement"]
    expected, old = output["scores"]["recall"], ours[~is_new]
    found = values(ranked.metrics)
    assert found["fading256", 1, "recall"] > found["factors256", 1, "recall"]
    assert abs(old.mean() - expected["value"]) < 1.96 * np.hypot(expected["stderr"], old.std() / len(old) ** 0.5)


@pytest.mark.parametrize("shards", [1, 3])
def test_recency_weights_follow_the_formula(tmp_path, shards):
    edges = purchases().assign(weight=lambda frame: 1.0 + frame.src % 3)
    candidate = {"name": "a", "features": "activity", "layers": 0, "normalize": False, "half_life": 0.2}
    run(tmp_path, write_graph(tmp_path / "in", edges) | TIMED, [candidate], {"shards": shards})
    later = 1 - edges.time.rank() / len(edges)
    expected = (edges.weight * 0.5 ** (later / 0.2)).groupby(edges.dst).sum()
    found = pd.read_parquet(tmp_path / "embeddings/a-0").query("space == 'item'").sort_values("id")
    np.testing.assert_allclose(np.stack(found.embedding)[:, 0], expected, rtol=3e-3)


def test_hidden_edges_reach_no_weight(tmp_path):
    """A late burst on one item would make it the most popular, and the score would show it."""
    edges = purchases()
    burst = pd.DataFrame({"src": range(0, 150), "dst": 1, "time": 10_000})
    edges = pd.concat([edges[edges.dst != 1], pd.DataFrame({"src": [199], "dst": 1, "time": -1}), burst])
    graph = write_graph(tmp_path, edges) | TIMED
    results = run(
        tmp_path / "out", graph, ["latest_popularity"], metrics=["retrieval"], retrieval={"k": 5, "holdout": 0.09}
    )
    assert values(results)["latest_popularity", 0, "recall"] < 0.01


def test_a_half_life_needs_times(tmp_path):
    with pytest.raises(InputError, match=r"graph\.columns\.time"):
        run(tmp_path / "out", write_graph(tmp_path, purchases()[["src", "dst"]]), ["recent256"])


def test_a_new_user_gets_what_is_popular_now_from_the_run_and_from_its_model(tmp_path):
    edges = purchases()
    edges = pd.concat([edges, pd.DataFrame({"src": range(5), "dst": 500, "time": 10_000})])
    graph = write_graph(tmp_path, edges, {"id": [0, 900]}) | TIMED | {"id_spaces": SPACES | {"nodes": "user"}}
    run(tmp_path / "out", graph, [FACTORS], **RETRIEVAL, neighbours={"k": 5})
    new = lists_in(tmp_path / "out").query("id == 900")
    assert new.fallback.all() and 500 in set(new.neighbour)
    from_model = load(tmp_path / "out").neighbours(None, pd.DataFrame({"id": [901]}))
    assert from_model["neighbour"].to_pylist() == list(new.neighbour)


@pytest.mark.parametrize("search", ["exact", "approximate"])
def test_among_limits_the_lists_of_the_run_its_recipe_and_its_model(tmp_path, search):
    edges, in_stock = purchases(), set(range(0, 100, 3))
    (tmp_path / "stock.csv").write_text("dst\n" + "\n".join(map(str, [*in_stock, 0, 777])))
    graph = write_graph(tmp_path, edges, {"id": [0, 900]}) | {"id_spaces": SPACES | {"nodes": "user"}}
    lists = {"k": 5, "among": str(tmp_path / "stock.csv"), "search": search, "recall": 1}
    results = run(tmp_path / "out", graph, [FACTORS], {"shards": 3}, **RETRIEVAL, neighbours=lists)
    assert "1 of its 35 ids are no nodes" in str(results["graph"]["warnings"])
    found, vectors = lists_in(tmp_path / "out"), pd.read_parquet(tmp_path / "out/embeddings/factors-1")
    assert set(found.neighbour) <= in_stock and (found.groupby("id").size() == 5).all()
    users, items = (vectors[vectors.space == space].set_index("id").embedding for space in SPACES.values())
    for user, known in edges.groupby("src").dst:
        scores = sorted((users[user] @ items[item] for item in in_stock - set(known)), reverse=True)
        np.testing.assert_allclose(found[found.id == user].score, scores[:5], atol=1e-4)

    new = load(tmp_path / "out").neighbours(pd.DataFrame({"src": 999, "dst": [2, 7]}))
    assert len(new) == 5 and set(new["neighbour"].to_pylist()) <= in_stock
    (tmp_path / "stock.csv").write_text("dst\n4\n")
    run_file(tmp_path / "out/recipe.yaml", out=tmp_path / "next")
    assert set(lists_in(tmp_path / "next").neighbour) == {4}


@pytest.mark.parametrize(
    ("table", "message"), [({"id": [777]}, "none of its ids"), ({"a": [1], "b": [2]}, "which column")]
)
def test_a_bad_table_of_ids_is_named(table, message):
    with pytest.raises(InputError, match=f"neighbours.among: .*{message}"):
        rank(purchases(), candidates=[FACTORS], neighbours={"among": pd.DataFrame(table)})


def test_an_item_with_columns_and_no_edges_is_listed_for_those_who_like_its_kind(tmp_path):
    ids = np.r_[np.arange(100), 1000 + np.arange(5)]
    items = {"id": ids, "kind": [f"kind {item % 5}" for item in ids]}
    graph = write_graph(tmp_path, purchases(), items) | {"id_spaces": SPACES | {"nodes": "item"}}
    run(tmp_path / "out", graph | {"columns": {"features": "*"}}, [FACTORS], **RETRIEVAL, neighbours={"k": 15})
    run_file(tmp_path / "out/recipe.yaml", out=tmp_path / "next")
    for out in ("out", "next"):
        new = lists_in(tmp_path / out).query("neighbour >= 1000")
        assert (new.neighbour % 5 == new.id % 5).mean() > 0.95 and new.id.nunique() > 150
    assert len(load(tmp_path / "out").neighbours(pd.DataFrame({"src": 999, "dst": [2, 7]}))) == 15


def test_items_that_were_new_in_the_test_period_count_as_missed():
    def recall(last_items):
        rows = [(user, item, item) for user in range(60) for item in range(9) if (user + item) % 9]
        rows += [(user, last_items(user), 9) for user in range(60)]
        edges = pd.DataFrame(rows, columns=["src", "dst", "at"])
        graph = {"columns": {"time": "at"}, "id_spaces": {"source": "user", "target": "item"}}
        ranked = rank(edges, graph=graph, metrics=["retrieval"], candidates=["fastrp"])
        return ranked.metrics["results"][0]["metrics"]["recall"]["value"]

    assert recall(lambda user: -user % 9) == 1
    assert recall(lambda user: -user % 9 if user % 3 == 0 else 99) == pytest.approx(1 / 3)
