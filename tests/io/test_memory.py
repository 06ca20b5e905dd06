import networkx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import torch
from scipy import sparse
from torch_geometric.data import Data

import graphops
from graphops import InputError, read_graph
from support import random_tables, write_graph

EDGES, NODES = random_tables(weighted=True)
EDGES = EDGES | {end: np.searchsorted(np.sort(NODES["id"]), EDGES[end]) for end in ("src", "dst")}
NODES = pa.table(NODES).sort_by("id").set_column(0, "id", [np.arange(90)])
X = np.stack(NODES["features"].to_numpy())


def as_networkx():
    graph = networkx.Graph()
    graph.add_nodes_from((row.pop("id"), row) for row in NODES.to_pylist())
    graph.add_weighted_edges_from(zip(*(EDGES[name].tolist() for name in EDGES), strict=True))
    return (graph,)


def as_pyg():
    ends = np.stack([EDGES["src"], EDGES["dst"]])
    tensors = {"edge_index": np.hstack([ends, ends[::-1]]), "edge_weight": np.tile(EDGES["weight"], 2), "x": X}
    return (
        Data(
            **{name: torch.tensor(values) for name, values in tensors.items()},
            y=torch.tensor(NODES["label"].to_numpy()),
        ),
    )


SOURCES = {
    "arrow": lambda: (pa.table(EDGES).to_reader(), NODES),
    "pandas": lambda: (pd.DataFrame(EDGES), NODES.to_pandas().set_index("id")),
    "polars": lambda: (pl.DataFrame(EDGES).cast({"src": pl.String, "dst": pl.String}), pl.from_arrow(NODES)),
    "scipy": lambda: (sparse.csr_array((EDGES["weight"], (EDGES["src"], EDGES["dst"])), shape=(90, 90)), NODES),
    "networkx": as_networkx,
    "pyg": as_pyg,
}


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_gives_the_vectors_of_parquet(tmp_path, source):
    graph, expected = read_graph(*SOURCES[source]()), read_graph(**write_graph(tmp_path, EDGES, NODES))
    assert graph.labels.tolist() == expected.labels.tolist() and not graph.directed
    assert torch.equal(*(graphops.embed(each, features="norf+contextual") for each in (graph, expected)))


@pytest.mark.parametrize("kind", [pa.string_view(), pa.decimal64(10, 0)], ids=str)
def test_arrows_newer_types_as_ids(kind):
    ids = pa.array(["1", "2", "3"]).cast(kind)
    assert [int(node) for node in read_graph(pa.table({"src": ids[:2], "dst": ids[1:]})).ids] == [1, 2, 3]


def test_errors_name_the_table_and_no_temporary_file():
    with pytest.raises(InputError, match=r"^the edge table: cannot tell which columns"):
        read_graph(pd.DataFrame({"a": [1], "b": [2]}))
    with pytest.raises(InputError, match="one type"):
        read_graph(pd.DataFrame({"src": [1, "a"], "dst": [2, 3]}))
    with pytest.raises(InputError, match="edges is a ndarray"):
        read_graph(np.zeros((2, 5)))
    assert read_graph(networkx.grid_2d_graph(3, 3)).num_edges == 12
    assert read_graph(sparse.csr_array(np.ones((2, 3)))).num_nodes == 5
