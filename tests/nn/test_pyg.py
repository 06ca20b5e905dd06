import numpy as np
import pyarrow as pa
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


@pytest.mark.parametrize("weights", ["sqrt", "mean", "max", "attention"])
@pytest.mark.filterwarnings("ignore:Sparse")
def test_sparse_bipartite_and_lazy_layers(small_graph, weights):
    data = NORF(8)(to_data(small_graph))
    x, edges, layer = data.x, data.edge_index, GRNNConv(-1, 4, weights=weights)
    expected = layer(x, edges)
    torch.testing.assert_close(layer.lin.weight @ layer.lin.weight.T, torch.eye(4))
    one_way = edges[:, edges[0] < edges[1]]
    adj_t = torch.sparse_coo_tensor(one_way.flip(0), torch.ones(one_way.shape[1]), (len(x), len(x)))
    for form in (adj_t, adj_t.to_sparse_csr()):
        torch.testing.assert_close(layer(x, form), layer(x, one_way))
    torch.testing.assert_close(layer((x, x[:10]), edges[:, edges[1] < 10]), expected[:10])


def test_a_model_trains_under_autocast(small_graph):
    data, layers = NORF(16)(to_data(small_graph)), [GRNNConv(16, 16), GRNNConv(16, 8)]

    def loss():
        return graphops.recoverability_loss(layers[1](layers[0](data.x, data.edge_index), data.edge_index), data.y)

    with torch.autocast("cpu", torch.bfloat16):
        found = loss()
    found.backward()
    assert found.item() == pytest.approx(loss().item(), rel=0.02) and layers[0].lin.weight.grad.abs().sum() > 0


def test_norf_is_the_same_in_a_mini_batch():
    whole, chosen = NORF(8)(Data(num_nodes=9)), torch.tensor([7, 2, 4])
    torch.testing.assert_close(NORF(8)(Data(num_nodes=3, n_id=chosen)).x, whole.x[chosen])
    assert repr(NORF(8)) != repr(NORF(8, seed=1))


def test_text_ids_in_a_subgraph():
    data = to_data(graphops.read_graph(pa.table({"src": list("abcd"), "dst": list("bcde")})))
    for chosen in (torch.tensor([3, 1]), torch.tensor([3])):
        torch.testing.assert_close(NORF(8)(data.subgraph(chosen)).x, NORF(8)(data).x[chosen])
