"""Each aggregator by two independent routes: a dense float64 formula, and PyG's own layers."""

import numpy as np
import torch
from torch_geometric import nn

from graphops.graph import Shard
from graphops.nn import GRNNConv
from graphops.propagate.operator import Operator


def dense_layer(graph, aggregator="grnn", weights="sqrt", epsilon=None):
    n = graph.num_nodes
    a, eye = np.zeros((n, n)), np.eye(n)
    source, target = graph.edge_index
    a[target, source] = 1 if graph.adjacency.weights is None else graph.adjacency.weights
    total, linked = a.sum(1, keepdims=True), a.any(1, keepdims=True)
    mean = a / np.where(linked, total, 1)
    if aggregator in ("gcn", "sgc"):
        return (a + eye) / np.sqrt((total + 1) * (total + 1).T)
    if aggregator != "grnn":
        return eye * (1 + (epsilon or 0)) + (mean if aggregator == "sage" else a)
    own = eye * np.where(linked, 1 + (0.5 if epsilon is None else epsilon), 1)
    return own + (mean if weights == "mean" else a / np.where(linked, np.linalg.norm(a, axis=1, keepdims=True), 1))


def dense_links(graph):
    return dense_layer(graph, "graphconv") - np.eye(graph.num_nodes)


def pyg_layer(settings, linear, root=None, bias=None, attention=None):
    """The PyG layer with the given weights, as a function of (x, edge_index, edge_weight), without activation."""
    aggregator, (width_out, width_in) = settings.get("aggregator", "grnn"), linear.shape
    bias, root = torch.zeros(width_out) if bias is None else bias, linear if root is None else root
    dense = torch.nn.Linear(width_in, width_out)
    dense.load_state_dict({"weight": linear, "bias": bias})
    if aggregator == "grnn":
        conv = GRNNConv(weights=settings.get("weights", "sqrt"), epsilon=settings.get("epsilon", 0.5))
        return lambda *graph: dense(conv(*graph))
    if aggregator == "gin":
        conv = nn.GINConv(torch.nn.Identity(), settings.get("epsilon", 0.0))
        return lambda x, edge_index, _: dense(conv(x, edge_index))
    kind, state = {
        "gcn": (nn.GCNConv, {"lin.weight": linear, "bias": bias}),
        "sgc": (nn.SGConv, {"lin.weight": linear, "lin.bias": bias}),
        "sage": (nn.SAGEConv, {"lin_l.weight": linear, "lin_l.bias": bias, "lin_r.weight": root}),
        "graphconv": (nn.GraphConv, {"lin_rel.weight": linear, "lin_rel.bias": bias, "lin_root.weight": root}),
        "gat": (nn.GATConv, {"lin.weight": linear, "bias": bias}),
        "gatv2": (nn.GATv2Conv, {"bias": bias}),
    }[aggregator]
    if aggregator == "gat":
        state |= {"att_src": attention[0].view(1, 1, -1), "att_dst": attention[1].view(1, 1, -1)}
    if aggregator == "gatv2":
        state["att"] = attention.view(1, 1, -1)
        for side in ("lin_l", "lin_r"):
            state |= {f"{side}.weight": linear, f"{side}.bias": torch.zeros(width_out)}
    conv = kind(width_in, width_out)
    conv.load_state_dict(state)
    return conv if aggregator in ("gcn", "sgc", "graphconv") else lambda x, edge_index, _: conv(x, edge_index)


def pyg_model(graph, x, settings, layers):
    """`layers` holds each layer's tensors by name. Those without a `linear` have no MLP."""
    edge_index, weights = torch.tensor(graph.edge_index), graph.adjacency.weights
    with torch.no_grad():
        for tensors in layers:
            layer = pyg_layer(settings, **{"linear": torch.eye(x.shape[1])} | tensors)
            x = layer(x, edge_index, None if weights is None else torch.tensor(weights))
            x = x.relu() if "linear" in tensors and settings.get("aggregator") != "sgc" else x
            x = torch.nn.functional.normalize(x) if settings.get("renormalize") else x
    return x.numpy()


def assert_close(found, expected, tolerance):
    """Relative to the largest entry, since plain sums are not of order one."""
    np.testing.assert_allclose(np.asarray(found), expected, rtol=0, atol=tolerance * np.abs(expected).max())


def dense_rho(h, y, bandwidth=1.0, p=2):
    distances = ((h[:, None].astype(float) - h[None]) ** 2).sum(2)
    eigenvalues, vectors = np.linalg.eigh(np.exp(-distances / (bandwidth * distances.mean())))
    residuals = y - vectors @ np.diag(eigenvalues.clip(0, 1)) @ vectors.T @ y
    return ((np.abs(residuals) ** p).mean(0) ** (1 / p)).mean()


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def assert_equals_the_formula(kernel, width, dtype, weight, device="cpu"):
    """Empty rows, a hub and two shards. Every aggregator that sums is some `own` and `factor`."""
    random, degrees = np.random.default_rng(width), np.array([0, 1, 9000, 17, 0, 16, 3])
    indptr, nodes = np.r_[0, degrees.cumsum()], len(degrees)
    indices = random.integers(nodes, size=indptr[-1], dtype=np.int32)
    weights = weight and weight * random.uniform(0.5, 1, indptr[-1]).astype(np.float32)
    own, factor = random.random(nodes, np.float32), (1 / (1 + degrees) / (weight or 1)).astype(np.float32)
    shards = [
        Shard(a, indptr[a : b + 1] - indptr[a], indices[edges], weight and weights[edges])
        for a, b in [(0, 2), (2, nodes)]
        for edges in [slice(indptr[a], indptr[b])]
    ]
    source = torch.tensor(random.uniform(0.5, 1, (nodes, width))).to(device, dtype)
    target, dense = torch.full_like(source, np.nan), np.zeros((nodes, nodes))
    np.add.at(dense, (np.repeat(np.arange(nodes), degrees), indices), weights if weight else 1)
    kernel(Operator(shards, own, factor, 2), torch.device(device), resident=False)(source, target, 0.5)
    expected = 0.5 * (np.diag(own) + factor[:, None] * dense) @ source.double().cpu().numpy()
    np.testing.assert_allclose(target.double().cpu(), expected, rtol=max(torch.finfo(dtype).eps, 1e-5))


KERNEL_CASES = [
    (1, torch.float32, None),
    (7, torch.float32, 1e-8),
    (33, torch.float16, 1e5),
    (8, torch.float16, 1e-8),
    (64, torch.bfloat16, 1.0),
]
