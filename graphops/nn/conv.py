"""GRNN as a PyG layer."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import degree, scatter, softmax

from graphops.embedding.aggregators.grnn import Grnn
from graphops.errors import InputError


class GRNNConv(MessagePassing):
    """The graph reconstructable layer h_i ← MLP((1 + ε)·h_i + Σ_j w_ij·h_j), over the in-neighbours j of i.

    `weights` is `sqrt` (1/√deg), `mean` (1/deg), `attention` (softmax of h_i·h_j) or `max` (the elementwise
    maximum in place of the sum). A node with no in-neighbour enters the MLP unchanged. Given both channel counts,
    the MLP is ReLU(W·h + b) with W orthogonal at first; without them there is none.

    Shapes: x (nodes, in_channels), edge_index (2, edges), edge_weight (edges,) → (nodes, out_channels).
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
        Grnn(weights, epsilon)
        if (in_channels is None) != (out_channels is None):
            raise InputError("give both in_channels and out_channels for a layer with an MLP, or neither")
        self.weights, self.epsilon = weights, epsilon
        self.lin = nn.Linear(in_channels, out_channels) if in_channels and out_channels else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.lin is not None:
            nn.init.orthogonal_(self.lin.weight)
            nn.init.zeros_(self.lin.bias)

    def forward(self, x: Tensor, edge_index: Tensor, edge_weight: Tensor | None = None) -> Tensor:
        source, target = edge_index
        share = x.new_ones(len(source)) if edge_weight is None or self.weights == "max" else edge_weight.to(x.dtype)
        if self.weights == "attention":
            share = softmax((x[source] * x[target]).sum(dim=1), target, num_nodes=len(x))
        elif self.weights != "max":
            power = 2 if self.weights == "sqrt" else 1
            total = scatter(share**power, target, dim_size=len(x), reduce="sum")
            share = share / total.masked_fill(total == 0, 1)[target] ** (1 / power)
        own = 1 + self.epsilon * (degree(target, len(x)) > 0).to(x.dtype)
        out = own[:, None] * x + self.propagate(edge_index, x=x, share=share)
        return out if self.lin is None else torch.relu(self.lin(out))

    def message(self, x_j: Tensor, share: Tensor) -> Tensor:
        return share[:, None] * x_j

    def __repr__(self) -> str:
        channels = "" if self.lin is None else f"{self.lin.in_features}, {self.lin.out_features}, "
        return f"GRNNConv({channels}weights={self.weights!r}, epsilon={self.epsilon})"
