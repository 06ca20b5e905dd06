"""One neural graph layer: the order of its steps, and its weights.

Linear maps commute with weighted sums, so every aggregator can apply its weight matrix after aggregating.
"""

from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np

from graphops.embedding.expression import Propagation
from graphops.hashing import generator
from graphops.runtime.units import Plan

if TYPE_CHECKING:
    import torch
    from torch import Tensor

Rows = TypeVar("Rows")
Shares = TypeVar("Shares")


class Steps(Protocol[Rows, Shares]):
    """The steps of a layer, implemented once for a whole stored graph and once for sampled minibatches.

    `Rows` is the implementation's type for node features, and `Shares` is its type for attention weights.
    """

    def project(self, rows: Rows) -> Plan[Rows]:
        """Apply the layer's weight matrix, for attention that is computed from projected features."""

    def attend(self, rows: Rows) -> Plan[Shares]:
        """Compute the attention weight of every edge."""

    def aggregate(self, rows: Rows, shares: Shares | None) -> Plan[Rows]:
        """Combine each node with its neighbours, by the attention weights or else by the aggregator's fixed ones."""

    def finish(self, aggregated: Rows, previous: Rows) -> Plan[Rows]:
        """Apply the MLP and any normalisation. `previous` is the layer's input, for the root weight."""


def run_layer(propagation: Propagation, steps: Steps[Rows, Shares], previous: Rows) -> Plan[Rows]:
    """Compute one layer's output from the `previous` layer's."""
    shares = None
    if attention := propagation.attention:
        projected = (yield from steps.project(previous)) if attention.projects and propagation.hidden else previous
        shares = yield from steps.attend(projected)
    aggregated = yield from steps.aggregate(previous, shares)
    return (yield from steps.finish(aggregated, previous))


@dataclass(frozen=True)
class LayerWeights:
    """The parameters of one layer. Those that the layer does not have are None."""

    linear: "Tensor | None" = None  # shape (out, in), applied to the aggregated features
    root: "Tensor | None" = None  # shape (out, in), applied to the node's own input features
    bias: "Tensor | None" = None
    attention: "Tensor | None" = None  # shape (vectors, out)

    def tensors(self) -> dict[str, "Tensor"]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def to(self, device: "torch.device") -> "LayerWeights":
        return LayerWeights(**{name: tensor.to(device) for name, tensor in self.tensors().items()})

    def project(self, rows: "Tensor") -> "Tensor":
        return rows if self.linear is None else rows @ self.linear.T

    def mlp(self, aggregated: "Tensor", previous: "Tensor | None", *, relu: bool) -> "Tensor":
        """Return W·aggregated + W_root·previous + b, with a ReLU if asked. Without an MLP, return `aggregated`."""
        if self.bias is None:
            return aggregated
        values = self.project(aggregated) + self.bias
        if self.root is not None and previous is not None:
            values = values + previous @ self.root.T
        return values.relu() if relu else values


def orthogonal(rows: int, columns: int, random: np.random.Generator) -> "Tensor":
    """Return a uniformly random matrix with orthonormal rows or columns, whichever are fewer."""
    import torch

    basis, triangle = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return torch.from_numpy(np.ascontiguousarray(basis if rows >= columns else basis.T, np.float32))


def initial_weights(propagation: Propagation, layer: int, seed: int) -> LayerWeights:
    """Return the random initial weights of a layer, whose number counts from 1. The matrices are orthogonal."""
    import torch

    random = generator(seed, "weights", layer)
    width = propagation.width(layer)
    weights = LayerWeights()
    if propagation.hidden:
        linear = orthogonal(width, propagation.width(layer - 1), random)
        weights = LayerWeights(linear, linear.clone() if propagation.has_root else None, torch.zeros(width))
    if propagation.attention and propagation.attention.vectors:
        attention = random.standard_normal((propagation.attention.vectors, width)) / width**0.5
        weights = replace(weights, attention=torch.from_numpy(attention).float())
    return weights
