import numpy as np
import pytest
import torch
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

import graphops
from graphops.nn import NORF, GRNNConv, from_data, to_data
from references import assert_close
from support import edge_set, random_tables, write_graph


def test_norf_and_grnnconv_reproduce_embed(small_graph):
    data, conv = NORF(64, seed=3)(to_data(small_graph)), GRNNConv()
    assert isinstance(conv, MessagePassing)
    h = conv(conv(data.x, data.edge_index), data.edge_index)
    assert_close(h, graphops.embed(small_graph, 64, 2, seed=3, normalize=False).numpy(), 1e-5)


def test_grnnconv_starts_orthogonal_and_learns(small_graph):
    data, conv = to_data(small_graph), GRNNConv(11, 8, weights="attention")
    assert_close(conv.lin.weight.detach() @ conv.lin.weight.detach().T, np.eye(8), 1e-5)
    h = conv(data.x, data.edge_index)
    graphops.recoverability_loss(h, data.y).backward()
    assert h.min() >= 0 and conv.lin.weight.grad.abs().sum() > 0


@pytest.mark.parametrize("directed", [False, True])
def test_data_round_trip(tmp_path, directed):
    edges, nodes = random_tables(weighted=True)
    edges |= {end: [f"n{i}" for i in edges[end]] for end in ("src", "dst")}
    graph = graphops.read_graph(
        **write_graph(tmp_path, edges, nodes | {"id": [f"n{i}" for i in nodes["id"]]}), directed=directed
    )
    back = from_data(to_data(graph))
    assert (back.directed, edge_set(back), back.labels.tolist()) == (directed, edge_set(graph), graph.labels.tolist())
    assert torch.equal(*(graphops.embed(g, features="norf+contextual") for g in (graph, back)))


def test_from_data_drops_loops_and_repeats():
    graph = from_data(Data(edge_index=torch.tensor([[0, 0, 1, 2], [1, 1, 1, 0]]), num_nodes=4), directed=False)
    assert (graph.num_nodes, edge_set(graph)) == (4, {(0, 1), (0, 2)})
