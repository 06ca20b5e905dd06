"""The graph reconstructable neural network (GRNN) layer for PyTorch Geometric."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, is_sparse, scatter, softmax, to_edge_index

from graphops.embedding.aggregators.grnn import Grnn
from graphops.errors import InputError


class GRNNConv(MessagePassing):
    """The graph reconstructable layer h_i ← MLP((1 + ε)·h_i + Σ_j w_ij·h_j), over the in-neighbours j of i.

    A node with no in-neighbour enters the MLP unchanged. In a call, `x` may be a pair of sources and targets, and
    `edge_index` a sparse `adj_t`.

    Args:
        in_channels: The input width of the MLP, ReLU(W·h + b) with W initially orthogonal. -1 infers it on first use.
        out_channels: The output width of the MLP. Leave out both widths for a layer without an MLP.
        weights: `sqrt` (1/√deg), `mean` (1/deg), `attention` (softmax of h_i·h_j), or `max` in place of the sum.
        epsilon: The ε in the node's weight on itself, 1 + ε.

    Examples:
        >>> GRNNConv(8, 4)(torch.ones(3, 8), torch.tensor([[0, 1], [1, 2]])).shape
        torch.Size([3, 4])
    """

    def __init__(
        self,
        in_channels: int | None = None,
        out_channels: int | None = None,
        *,
        weights: Literal["sqrt", "mean", "max", "attention"] = "sqrt",
        epsilon: float = 0.5,
    ) -> None:
        super().__init__(aggr="max" if weights == "max" else "sum")
        Grnn(weights, epsilon)  # validates the settings
        if (in_channels is None) != (out_channels is None):
            raise InputError("give both in_channels and out_channels for a layer with an MLP, or neither")
        self.weights = weights
        self.epsilon = epsilon
        self.lin: Any = None
        if in_channels and out_channels:
            self.lin = nn.LazyLinear(out_channels) if in_channels < 0 else nn.Linear(in_channels, out_channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.lin is not None and not isinstance(self.lin.weight, nn.UninitializedParameter):
            nn.init.orthogonal_(self.lin.weight)
            nn.init.zeros_(self.lin.bias)

    def forward(
        self, x: Tensor | tuple[Tensor, Tensor], edge_index: Tensor, edge_weight: Tensor | None = None
    ) -> Tensor:
        x_source, x_target = (x, x) if isinstance(x, Tensor) else x
        if x_target is None or x_source.shape[1] != x_target.shape[1]:
            raise InputError("GRNNConv adds sources to targets, so it needs both, with the same number of channels")
        if is_sparse(edge_index):  # PyG's adj_t, whose rows are the targets
            edge_index, values = to_edge_index(edge_index)
            edge_index = edge_index.flip(0)
            edge_weight = values if edge_weight is None else edge_weight
        source, target = edge_index
        nodes = len(x_target)
        sum_dtype = torch.promote_types(x_source.dtype, torch.float32)  # half precision cannot count a hub's edges
        share = (x_source.new_ones(len(source)) if edge_weight is None or self.weights == "max" else edge_weight).to(
            sum_dtype
        )
        if self.weights == "attention":
            share = softmax((x_source[source] * x_target[target]).sum(dim=1, dtype=sum_dtype), target, num_nodes=nodes)
        elif self.weights != "max":
            power = 2 if self.weights == "sqrt" else 1
            total = scatter(share**power, target, dim_size=nodes, reduce="sum")
            share = share / total.masked_fill(total == 0, 1)[target] ** (1 / power)
        self_weight = 1 + self.epsilon * (degree(target, nodes) > 0).to(sum_dtype)
        out = (self_weight[:, None] * x_target + self.propagate(edge_index, x=(x_source, x_target), share=share)).to(
            x_target.dtype
        )
        if self.lin is None:
            return out
        if isinstance(self.lin.weight, nn.UninitializedParameter):
            self.lin.weight.materialize((self.lin.out_features, out.shape[1]))
            self.lin.in_features = out.shape[1]
            self.lin.bias.materialize((self.lin.out_features,))
            self.reset_parameters()
        return torch.relu(self.lin(out))

    def message(self, x_j: Tensor, share: Tensor) -> Tensor:
        return share[:, None] * x_j

    def __repr__(self) -> str:
        channels = "" if self.lin is None else f"{self.lin.in_features}, {self.lin.out_features}, "
        return f"GRNNConv({channels}weights={self.weights!r}, epsilon={self.epsilon})"
