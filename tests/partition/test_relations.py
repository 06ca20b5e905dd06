"""Relations, compared with the rows of the edge table that they stand for."""

import numpy as np
import pandas as pd
import pytest

import graphops
from graphops import InputError, read_graph
from graphops.edge_types import MAX_COUNTERS, MAX_GROUPS, EdgeType, TypeGroups
from graphops.io.inputs import inspect_graph
from graphops.io.location import IN_MEMORY
from graphops.io.settings import graph_source
from graphops.partition.plan import partition
from graphops.partition.relations import Relation, relation_graphs
from graphops.partition.times import before
from graphops.partition.views import drop_held_out, view
from graphops.runtime.units import run_plan
from graphops.runtime.workspace import Workspace

BY_KIND = {"type": "kind"}


def random_log(seed, rows=600):
    """A log in which many pairs repeat, with several types, with both signs, and in both directions."""
    random = np.random.default_rng(seed)
    log = pd.DataFrame({"src": random.integers(20, size=rows), "dst": random.integers(20, size=rows)})
    log["kind"] = random.choice(["pays", "calls", ""], rows)
    log["weight"] = random.choice([-2.0, 1.0, 2.0, 4.0], rows)
    log["at"] = random.permutation(rows)
    return log.query("src != dst")


def partitioned(folder, log, shards, **settings):
    for number, part in enumerate(np.array_split(np.arange(len(log)), 3)):
        log.iloc[part].replace({"kind": {"": None}}).to_parquet(folder / f"{number}.parquet", index=False)
    source = graph_source({"edges": str(folder), "columns": BY_KIND | {"time": "at"}} | settings)
    return run_plan(partition(inspect_graph(source), IN_MEMORY, shards))


def stored_edges(graph):
    """Return the weight and the time of each (source, target) pair of ids."""
    ids = np.array(graph.take_ids(np.arange(graph.nodes)))
    return {
        (source, target): (weight, time)
        for shard in map(graph.timed_shard, range(graph.shards))
        for source, target, weight, time in zip(
            ids[shard.indices], ids[shard.targets()], shard.weights, shard.times, strict=True
        )
    }


def expected_edges(log, edge_type, direction, merge):
    rows = log[(log.kind == edge_type.name) & ((log.weight < 0) == edge_type.is_negative)]
    turned = rows.rename(columns={"src": "dst", "dst": "src"})
    rows = pd.concat({"incoming": [rows], "outgoing": [turned], "undirected": [rows, turned]}[direction])
    merged = rows.assign(weight=rows.weight.abs()).groupby(["src", "dst"]).agg({"weight": merge, "at": "min"})
    return {pair: (weight, time) for pair, weight, time in merged.itertuples()}


def assert_relations_follow(log, graph, merge):
    directions = ["incoming", "outgoing", "undirected"] if graph.directed else ["undirected"]
    relations = [Relation(group, direction) for group in range(graph.types.count) for direction in directions]
    assert graph.types.count == 6
    for relation, made in zip(relations, run_plan(relation_graphs(Workspace(), graph, relations)), strict=True):
        (edge_type,) = graph.types.members(relation.group)
        assert stored_edges(made) == expected_edges(log, edge_type, relation.direction, merge)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize(("shards", "merge"), [(1, "max"), (3, "sum")])
def test_a_relation_has_the_rows_of_its_type_sign_and_direction(tmp_path, directed, shards, merge):
    log = random_log(shards)
    found = partitioned(tmp_path, log, shards, directed=directed, duplicate_edges=merge)
    assert_relations_follow(log, found.graph, merge)
    pairs = log[["src", "dst"]].to_numpy()
    distinct = set(zip(map(tuple, pairs if directed else np.sort(pairs)), log.kind, log.weight < 0, strict=True))
    assert found.profile["edges"] == sum(group["edges"] for group in found.profile["edge_types"]) == len(distinct)


@pytest.mark.parametrize("directed", [False, True])
def test_the_relations_of_a_view_lack_all_that_it_hides(tmp_path, directed):
    log = random_log(0)
    graph = partitioned(tmp_path, log, 2, directed=directed, duplicate_edges="sum").graph
    assert_relations_follow(log[log["at"] < 300], run_plan(before(Workspace(), graph, 300)), "sum")
    thinned = run_plan(view(Workspace(), graph, drop_held_out, share=0.5))
    is_kept = log.set_index(["src", "dst"]).index.isin(list(stored_edges(thinned)))
    assert 0.3 < is_kept.mean() < 0.7
    assert_relations_follow(log[is_kept], thinned, "sum")


def test_two_types_between_two_nodes_are_no_duplicates():
    edges = pd.DataFrame({"src": [1, 1, 2], "dst": [2, 2, 1], "kind": ["pays", "calls", "pays"]})
    assert read_graph(edges[:2], columns=BY_KIND, duplicate_edges="stop").summary["edges"] == 2
    with pytest.raises(InputError, match="more than once"):
        read_graph(edges, columns=BY_KIND, duplicate_edges="stop")


def test_many_types_are_grouped_within_the_limits_and_signs_stay_apart():
    counts = {EdgeType(str(number), number % 5 == 0): 1000 - number for number in range(300)}
    groups = TypeGroups.of(counts)
    assert (groups.count, groups.counters) == (MAX_GROUPS, MAX_COUNTERS)
    assert groups.members(1) == [EdgeType("1")]
    assert all(len({each.is_negative for each in groups.members(group)}) == 1 for group in range(groups.count))
    assert (
        TypeGroups.saved_in({"edge_types": groups.to_json()}) == groups == TypeGroups.of(dict(reversed(counts.items())))
    )


def test_a_column_that_is_no_type_is_refused():
    edges = pd.DataFrame({"src": np.arange(11_000), "dst": np.arange(11_000) + 1, "kind": np.arange(11_000)})
    with pytest.raises(InputError, match="over 10,000 types"):
        read_graph(edges, columns=BY_KIND)
    with pytest.raises(InputError, match="both an end of an edge and its type"):
        read_graph(edges, columns={"type": "dst"})
    with pytest.raises(InputError, match="needs edges with types or signs"):
        graphops.embed(read_graph(edges[:9]), apart=["types"])


def test_propagating_apart_equals_propagating_over_each_relation_alone():
    log = random_log(1, rows=150)
    graph = read_graph(log, directed=True, columns=BY_KIND)
    settings = {"weights": "mean", "layers": 1, "normalize": False}
    blocks = np.hsplit(graphops.embed(graph, dim=96, apart=["types", "directions"], **settings).numpy(), 12)
    inputs = graphops.embed(graph, dim=8, layers=0, normalize=False).numpy()
    for number, block in enumerate(blocks):
        (edge_type,) = graph.types.members(number // 2)
        weights = np.zeros((20, 20))
        for (source, target), (weight, _) in expected_edges(
            log, edge_type, ("incoming", "outgoing")[number % 2], "max"
        ).items():
            weights[target, source] = weight
        totals = weights.sum(axis=1, keepdims=True)
        np.testing.assert_allclose(block, (totals > 0) * (1.5 * inputs + weights @ inputs / totals.clip(1)), atol=1e-5)


def test_type_counts_are_each_nodes_distinct_neighbours_and_shares_of_weight():
    log = random_log(2, rows=150)
    graph = read_graph(log, directed=True, columns=BY_KIND, duplicate_edges="sum")
    counts = np.zeros((20, 12))
    weights = np.zeros((20, 12))
    for offset, direction in ((0, "incoming"), (6, "outgoing")):
        for edge_type, placement in graph.types.placed:
            for (_, target), (weight, _) in expected_edges(log, edge_type, direction, "sum").items():
                counts[target, offset + placement.counter] += 1
                weights[target, offset + placement.counter] += weight
    expected = np.hstack([np.log1p(counts), weights / weights.sum(axis=1, keepdims=True)])
    found = graphops.embed(graph, features="type_counts", layers=0, normalize=False)
    np.testing.assert_allclose(found.numpy(), expected, atol=1e-6)
