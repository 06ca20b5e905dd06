"""Reading a sharded graph at arbitrary nodes, against its dense adjacency matrix."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from graphops.hashing import node_keys
from graphops.io.inputs import inspect_graph
from graphops.io.location import Location
from graphops.io.settings import GraphSource
from graphops.pairs import neighbourhoods
from graphops.pairs.neighbourhoods import UNKNOWN, Neighbourhoods, node_numbers, with_hubs_capped
from graphops.partition.plan import partition
from graphops.runtime.units import run_plan
from graphops.runtime.workspace import Workspace


@pytest.fixture
def stored(tmp_path):
    matrix = np.triu(np.random.default_rng(0).random((200, 200)) < 0.4, 1)
    pd.DataFrame(np.argwhere(matrix), columns=["src", "dst"]).to_parquet(tmp_path / "edges.parquet")
    scratch = Location.of(tmp_path / "scratch")
    graph = run_plan(partition(inspect_graph(GraphSource(str(tmp_path / "edges.parquet"))), scratch, 3)).graph
    numbers = node_numbers(graph, node_keys(pa.array(range(201))))
    return Workspace(scratch), graph, numbers, np.pad(matrix | matrix.T, (0, 1)).astype(float)


def test_common_neighbours_are_exact_below_the_cap(stored, monkeypatch):
    monkeypatch.setattr(neighbourhoods, "_ENTRIES_AT_ONCE", 5000)
    _, graph, numbers, matrix = stored
    first, second = np.random.default_rng(1).integers(201, size=(2, 1000))
    links = Neighbourhoods(graph)
    found = links.common_neighbours(numbers[[first, second]], matrix.sum(0)[[first, second]], links)
    assert numbers[200] == UNKNOWN and 200 in first
    np.testing.assert_array_equal(found.number, (matrix @ matrix)[first, second])
    np.testing.assert_allclose(found.resource_allocation, (matrix / matrix.sum(0).clip(1) @ matrix)[first, second])
    np.testing.assert_array_equal(links.has_edges(numbers[first], numbers[second]), matrix[first, second])


def test_capped_hubs_estimate_their_common_neighbours(stored, monkeypatch):
    monkeypatch.setattr(neighbourhoods, "MAX_NEIGHBOURS", 30)
    workspace, graph, numbers, matrix = stored
    capped = run_plan(with_hubs_capped(workspace, graph))
    first, second = np.random.default_rng(1).integers(200, size=(2, 1000))
    found = Neighbourhoods(graph).common_neighbours(
        numbers[[first, second]], matrix.sum(0)[[first, second]], Neighbourhoods(capped)
    )
    assert capped.size.max_degree == 30
    assert found.number.mean() == pytest.approx((matrix @ matrix)[first, second].mean(), rel=0.1)
