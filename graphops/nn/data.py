"""Conversions between a `Graph` and PyTorch Geometric's `Data`, and a transform that adds random features."""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

from graphops.embedding.inputs.norf import Norf
from graphops.errors import InputError
from graphops.graph import NO_SPLIT, TEST, TRAIN, VALID, Graph, Shard, TargetKind
from graphops.hashing import node_keys
from graphops.io.ids import canonical_ids
from graphops.matrix.devices import to_tensor
from graphops.matrix.norf import norf, norf_sphere
from graphops.scoring.targets import as_embedding, as_labels

_MASKS = {"train_mask": TRAIN, "val_mask": VALID, "test_mask": TEST}


def _ids_and_keys(data: Data) -> tuple[np.ndarray, np.ndarray]:
    given: Any = data.ids if "ids" in data else data.n_id if "n_id" in data else np.arange(data.num_nodes)
    ids = given.cpu().numpy() if isinstance(given, torch.Tensor) else np.asarray(given)
    return ids, node_keys(canonical_ids(pa.array(ids), "data.ids").values)


class NORF(BaseTransform):
    """Sets `data.x` to nearly orthogonal random features, a function of the seed and each node's id alone.

    The ids are `data.ids`, or else a mini-batch's `n_id`, or else the row numbers.

    Args:
        dim: The number of columns.
        seed: The random seed.
        distribution: `sign` for random signs, or `sphere` for uniform points on the unit sphere.
        concat: Whether to append the existing features, with each row normalised, instead of replacing them.

    Examples:
        >>> NORF(dim=8)(to_data(graph)).x.shape
        torch.Size([300, 8])
    """

    def __init__(
        self, dim: int = 256, *, seed: int = 0, distribution: Literal["sign", "sphere"] = "sign", concat: bool = False
    ) -> None:
        Norf(dim, distribution)  # validates the settings
        self.dim = dim
        self.seed = seed
        self.distribution = distribution
        self.concat = concat

    def forward(self, data: Data) -> Data:
        make = norf if self.distribution == "sign" else norf_sphere
        device = "cpu" if data.edge_index is None else data.edge_index.device
        x = to_tensor(make(_ids_and_keys(data)[1], self.dim, self.seed), device)
        keep = self.concat and data.x is not None
        data.x = torch.cat([x, torch.nn.functional.normalize(data.x.float())], dim=1) if keep else x
        return data

    def __repr__(self) -> str:
        """Show every setting, since PyG's datasets compare this text to detect a stale cache."""
        return f"NORF({self.dim}, seed={self.seed}, distribution={self.distribution!r}, concat={self.concat})"


def to_data(graph: Graph) -> Data:
    """Convert a graph to PyTorch Geometric's `Data`.

    Args:
        graph: A graph from `read_graph`.

    Returns:
        Data with each undirected edge in both directions, and −1 for an unknown class.

    Examples:
        >>> to_data(graph).num_edges == 2 * graph.num_edges
        True
    """
    arrays = {"edge_index": graph.edge_index, "edge_weight": graph.adjacency.weights, "x": graph.features}
    if graph.labels is not None:
        arrays["y"] = graph.labels.astype(np.int64) if graph.labels.ndim == 1 else graph.labels
    if graph.split is not None:
        arrays |= {name: graph.split == code for name, code in _MASKS.items()}
    tensors = {name: torch.tensor(array) for name, array in arrays.items() if array is not None}
    ids = torch.tensor(graph.ids) if graph.ids.dtype.kind == "i" else graph.ids.tolist()  # PyG cannot select from NumPy
    return Data(**tensors, ids=ids, num_nodes=graph.num_nodes)


def from_data(data: Data, *, directed: bool | None = None) -> Graph:
    """Convert PyTorch Geometric's `Data` to a graph, dropping self-loops. Repeated edges keep their largest weight.

    Args:
        data: A homogeneous graph.
        directed: Whether the graph is directed. By default it is undirected if every edge has its reverse.

    Returns:
        A graph with the nodes in the same order.

    Examples:
        >>> from_data(to_data(graph)).num_edges == graph.num_edges
        True
    """
    data.validate()
    nodes = data.num_nodes
    ids, keys = _ids_and_keys(data)
    edge_index = torch.empty(2, 0, dtype=torch.long) if data.edge_index is None else data.edge_index.cpu()
    weights = None if data.edge_weight is None else data.edge_weight.detach().float().cpu()
    if weights is not None and not (weights.isfinite() & (weights > 0)).all():
        raise InputError("data.edge_weight must be finite and positive")
    directed = data.is_directed() if directed is None else directed
    merge = coalesce if directed else to_undirected
    edge_index, weights = merge(*remove_self_loops(edge_index, weights), num_nodes=nodes, reduce="max")
    labels = None
    split = None
    kind: TargetKind | None = None
    if data.y is not None:
        # The Open Graph Benchmark stores classes as a single integer column.
        is_class_column = data.y.ndim == 2 and data.y.shape[1] == 1 and not data.y.is_floating_point()
        labels = as_labels(data.y[:, 0] if is_class_column else data.y, nodes)
        kind = (
            "classes" if labels.ndim == 1 else "multilabel" if np.isin(np.nan_to_num(labels), (0, 1)).all() else "real"
        )
    if "train_mask" in data and data.train_mask.ndim == 1:
        split = np.full(nodes, NO_SPLIT, np.int8)
        for name in (name for name in _MASKS if name in data):
            split[data[name].cpu().numpy()] = _MASKS[name]
    sources, targets = edge_index.numpy()
    shard = Shard.from_edges(nodes, sources, targets, None if weights is None else weights.numpy())
    features = None if data.x is None else as_embedding(data.x).detach().float().cpu().numpy()
    return Graph(ids, keys, shard, directed, features, labels, target_kind=kind, split=split)
