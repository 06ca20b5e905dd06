"""A candidate's trainable weights, and its layers over sampled neighbourhoods."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from graphops.embedding import mixing
from graphops.embedding.aggregators import Operator
from graphops.embedding.kernels import to_tensor
from graphops.embedding.theory import Resolved
from graphops.hashing import generator
from graphops.nn.neighbourhoods import Hop

Parameters = Mapping[str, Tensor]
Dropout = Callable[[Tensor], Tensor]
_CLASSIFIER_LAYERS = 3


def initial_parameters(resolved: Resolved, outputs: int | None) -> dict[str, Tensor]:
    """With `outputs`, a three-layer classifier follows the layers."""
    depth = resolved.candidate.depths[-1]
    parameters = {
        f"layer{layer}.{name}": tensor
        for layer in range(1, depth + 1)
        for name, tensor in mixing.initial_weights(resolved, layer).tensors().items()
    }
    if outputs is None:
        return parameters
    width, random = resolved.width(depth), generator(resolved.seed, "classifier")
    for layer, size in enumerate([width] * (_CLASSIFIER_LAYERS - 1) + [outputs]):
        parameters[f"classifier{layer}.linear"] = mixing.orthogonal(size, width, random)
        parameters[f"classifier{layer}.bias"] = torch.zeros(size)
    return parameters


def layer_weights(parameters: Parameters, layer: int) -> mixing.LayerWeights:
    prefix = f"layer{layer}."
    return mixing.LayerWeights(
        **{name[len(prefix) :]: value for name, value in parameters.items() if name.startswith(prefix)}
    )


def classify(parameters: Parameters, h: Tensor, dropout: Dropout = lambda h: h) -> Tensor:
    for layer in range(_CLASSIFIER_LAYERS):
        h = dropout(h.relu() if layer else h) @ parameters[f"classifier{layer}.linear"].T
        h = h + parameters[f"classifier{layer}.bias"]
    return h


def forward(
    resolved: Resolved,
    parameters: Parameters,
    operator: Operator | None,
    h: Tensor,
    hops: Sequence[Hop],
    dropout: Dropout,
) -> Tensor:
    """From the rows of `hops[0].sources` to those of `hops[-1].targets`. Attention has no `operator`."""
    for layer, hop in enumerate(hops, 1):
        weights, h = layer_weights(parameters, layer), dropout(h) if layer > 1 else h
        aggregated = _attend(resolved, weights, h, hop) if operator is None else _aggregate(operator, h, hop)
        h = mixing.mlp(resolved.candidate, weights, aggregated, _rows(h, hop.own_position))
        if resolved.candidate.renormalize:
            h = torch.nn.functional.normalize(h)
    return h


def _rows(h: Tensor, positions: np.ndarray) -> Tensor:
    return h.index_select(0, to_tensor(positions, h.device))  # unlike h[positions], its gradient is deterministic


def _weighted_sum(h: Tensor, sources: np.ndarray, targets: Tensor, weights: Tensor, rows: int) -> Tensor:
    return h.new_zeros(rows, h.shape[1]).index_add(0, targets, _rows(h, sources) * weights[:, None])


def _aggregate(operator: Operator, h: Tensor, hop: Hop) -> Tensor:
    targets = to_tensor(hop.edge_target, h.device)
    own = to_tensor(operator.own[hop.targets], h.device)[:, None] * _rows(h, hop.own_position)
    if operator.reduce == "max":
        index = targets[:, None].expand(-1, h.shape[1])
        return own + torch.zeros_like(own).scatter_reduce(
            0, index, _rows(h, hop.edge_position), "amax", include_self=False
        )
    weights = hop.edge_weight * operator.factor[hop.targets][hop.edge_target]
    if operator.conjugate is not None:
        weights *= operator.conjugate[hop.sources][hop.edge_position] / operator.conjugate[hop.targets][hop.edge_target]
    return own + _weighted_sum(h, hop.edge_position, targets, to_tensor(weights, h.device), len(own))


def _attend(resolved: Resolved, weights: mixing.LayerWeights, h: Tensor, hop: Hop) -> Tensor:
    candidate, rows = resolved.candidate, len(hop.targets)
    sources, owners = hop.edge_position, hop.edge_target
    if candidate.aggregator != "grnn":
        sources, owners = np.concatenate([sources, hop.own_position]), np.concatenate([owners, np.arange(rows)])
    z, targets = mixing.project(weights, h) if mixing.needs_projection(candidate) else h, to_tensor(owners, h.device)
    ends = _rows(z, sources), _rows(z, hop.own_position[owners])
    logits = mixing.finish_logits(candidate, mixing.logit_terms(candidate, weights, *ends, slice(None)))
    peaks = logits.new_zeros(rows).scatter_reduce(0, targets, logits.detach(), "amax", include_self=False)
    shares = (logits - peaks[targets]).exp()
    shares = shares / _rows(shares.new_zeros(rows).index_add(0, targets, shares), owners)
    total = _weighted_sum(h, sources, targets, shares, rows)
    if candidate.aggregator != "grnn":
        return total
    own = np.where(np.bincount(owners, minlength=rows) > 0, 1 + resolved.epsilon, 1).astype(np.float32)
    return total + to_tensor(own, h.device)[:, None] * _rows(h, hop.own_position)
