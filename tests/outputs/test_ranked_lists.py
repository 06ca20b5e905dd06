"""A graph's lists, ordered by a ranker."""

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops_workflows import rank

# Four columns cannot tell forty communities apart, so short walks know much more than these vectors.
NARROW = {"features": "factors", "dim": 4, "aggregator": "history", "layers": 1, "normalize": False}


@pytest.fixture(autouse=True)
def few_queries(monkeypatch):
    monkeypatch.setattr("graphops.outputs.ranked.MIN_QUERIES", 300)


def friendships(nodes=800, edges=5000, groups=40):
    random = np.random.default_rng(0)
    first = random.integers(nodes, size=edges)
    pairs = np.column_stack([first, random.integers(nodes // groups, size=edges) * groups + first % groups])
    return pd.DataFrame(pairs[pairs[:, 0] != pairs[:, 1]], columns=["src", "dst"])


def listed(edges, shards=1, ranges=None, **neighbours):
    resources = {"shards": shards, "ranges": ranges, "executor": "inline"}
    ranked = rank(
        edges, candidates=[NARROW], metrics=["retrieval"], neighbours={"k": 5} | neighbours, resources=resources
    )
    return ranked.neighbours.to_pandas().sort_values(["id", "rank"], ignore_index=True), ranked.metrics["outputs"][
        "neighbours"
    ]


def test_ranked_lists_find_what_the_vectors_miss_with_any_number_of_shards():
    edges = friendships()
    allowed = pd.DataFrame({"id": range(700)})
    lists, output = listed(edges, among=allowed)
    plain, _ = listed(edges, among=allowed, rerank=False)
    assert (lists.id % 40 == lists.neighbour % 40).mean() > 0.9 > (plain.id % 40 == plain.neighbour % 40).mean()
    assert output["beats"] == {"vectors": True}
    assert (lists.groupby("id").size() == 5).all() and lists.groupby("id").score.is_monotonic_decreasing.all()
    known = {*zip(edges.src, edges.dst, strict=True), *zip(edges.dst, edges.src, strict=True)}
    assert not known & set(zip(lists.id, lists.neighbour, strict=True))
    assert (lists.id != lists.neighbour).all() and (lists.neighbour < 700).all()
    pd.testing.assert_frame_equal(listed(edges, 3, among=allowed)[0], lists)


def test_layers_in_blocks_give_nearly_the_same_ranked_lists():
    (whole, expected), (in_blocks, found) = listed(friendships()), listed(friendships(), 3, ranges=2)
    assert found["beats"] == expected["beats"] == {"vectors": True}
    shared = len(whole.merge(in_blocks, on=["id", "neighbour"])) / len(whole)
    assert shared > 0.8
    recall = expected["scores"]["recall"]
    assert found["scores"]["recall"]["value"] == pytest.approx(recall["value"], abs=recall["stderr"])


def test_no_ranker_is_fitted_on_random_edges(monkeypatch):
    monkeypatch.setattr("graphops.outputs.ranked.fit_ranker", lambda *_, **__: pytest.fail("a ranker was fitted"))
    edges = friendships(groups=1)
    pd.testing.assert_frame_equal(listed(edges)[0], listed(edges, rerank=False)[0])


def test_lists_go_from_one_type_of_node_to_another():
    edges = friendships().assign(src_type="user")
    edges["dst_type"] = np.where(edges.index % 3, "item", "user")
    graph = {"columns": {"source_type": "src_type", "target_type": "dst_type"}}

    def lists_of(**neighbours):
        return rank(edges, graph=graph, candidates=[NARROW], metrics=["retrieval"], neighbours={"k": 5} | neighbours)

    ranked = lists_of(**{"from": "user", "to": "item", "among": pd.DataFrame({"id": range(700)})})
    lists = ranked.neighbours.to_pandas()
    assert set(lists.space) == {"user"} and set(lists.neighbour_space) == {"item"} and (lists.neighbour < 700).all()
    assert (lists.id % 40 == lists.neighbour % 40).mean() > 0.9
    with pytest.raises(InputError, match=r"neighbours\.from is 'users', and no node has that type"):
        lists_of(**{"from": "users"})


def test_a_search_for_similar_nodes_cannot_be_ranked():
    with pytest.raises(InputError, match=r"neighbours\.rerank"):
        listed(friendships(), similarity="cosine", rerank=True)
