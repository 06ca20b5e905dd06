import numpy as np
import pytest
import torch
from references import assert_close
from torch_geometric.data import Data
from torch_geometric.nn import MessagePassing

import graphops
from graphops.embedding.features import InputMatrix
from graphops.embedding.theory import resolve
from graphops.nn import NORF, GRNNConv, from_data, to_data
from graphops.nn.training import Trainer
from graphops.spec import Candidate, Training
from support import edge_set, random_tables, write_graph

CPU = torch.device("cpu")


def trainer_for(graph, settings, **training):
    resolved = resolve(Candidate(dim=32, train=Training(**training), **settings), graph.size, 0)
    return Trainer(resolved, InputMatrix(resolved, graph.inputs(with_features=False)), [graph.adjacency], None, CPU)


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


@pytest.mark.parametrize(
    "settings",
    [{"weights": name} for name in ("sqrt", "max", "attention")]
    + [{"aggregator": name} for name in ("sage", "gcn", "gat", "gatv2")],
    ids=str,
)
def test_the_model_that_is_trained_is_the_one_that_is_applied(tmp_path, settings):
    graph = graphops.read_graph(**write_graph(tmp_path, *random_tables(weighted=True)), directed=True)
    sampled = trainer_for(graph, settings, fanout=1000).embed(np.arange(90), np.random.default_rng(0), lambda h: h)
    assert_close(sampled.detach(), graphops.embed(graph, 32, mlp=True, normalize=False, **settings).numpy(), 1e-5)


def test_skipgram_lowers_its_loss_and_improves_reconstruction(small_graph):
    trainer = trainer_for(small_graph, {"weights": "mean"}, learning_rate=0.01)
    first, _, last = (trainer.run(range(start, start + 40)) for start in (0, 40, 80))
    assert last < 0.85 * first
    untrained = graphops.embed(small_graph, 32, weights="mean", mlp=True)
    trained = graphops.embed(small_graph, 32, weights="mean", train={"steps": 300, "learning_rate": 0.01})
    before, after = (graphops.reconstruction(small_graph, h)["auc"].value for h in (untrained, trained))
    assert after > before + 0.05
