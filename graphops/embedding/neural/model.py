"""The trainable model: its parameters, and its forward pass over sampled neighbourhoods."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from graphops.embedding.expression import Propagation
from graphops.embedding.neural.layer import LayerWeights, initial_weights, orthogonal, run_layer
from graphops.embedding.neural.neighbourhoods import Hop
from graphops.hashing import generator
from graphops.matrix.devices import to_tensor
from graphops.propagate.operator import Operator
from graphops.runtime.bundle import Bundle, BundleRef
from graphops.runtime.units import Plan, done, run_plan

Parameters = Mapping[str, Tensor]
Dropout = Callable[[Tensor], Tensor]
_CLASSIFIER_LAYERS = 3


def initial_parameters(propagation: Propagation, outputs: int | None, seed: int) -> dict[str, Tensor]:
    """Return the initial parameters of all layers, by name. With `outputs`, add a classifier with that many."""
    depth = propagation.trained_depth
    parameters = {
        f"layer{layer}.{name}": tensor
        for layer in range(1, depth + 1)
        for name, tensor in initial_weights(propagation, layer, seed).tensors().items()
    }
    if outputs is None:
        return parameters
    width = propagation.width(depth)
    random = generator(seed, "classifier")
    for layer, size in enumerate([width] * (_CLASSIFIER_LAYERS - 1) + [outputs]):
        parameters[f"classifier{layer}.linear"] = orthogonal(size, width, random)
        parameters[f"classifier{layer}.bias"] = torch.zeros(size)
    return parameters


def layer_weights(parameters: Parameters, layer: int) -> LayerWeights:
    """Select one layer's weights from the named parameters."""
    prefix = f"layer{layer}."
    return LayerWeights(**{name[len(prefix) :]: value for name, value in parameters.items() if name.startswith(prefix)})


def classify(parameters: Parameters, h: Tensor, dropout: Dropout = lambda h: h) -> Tensor:
    """Apply the MLP classifier to embeddings, and return its logits or predicted values."""
    for layer in range(_CLASSIFIER_LAYERS):
        h = dropout(h.relu() if layer else h) @ parameters[f"classifier{layer}.linear"].T
        h = h + parameters[f"classifier{layer}.bias"]
    return h


def load_parameters(checkpoint: BundleRef) -> dict[str, Tensor]:
    """Read the model's parameters from a checkpoint, without the optimiser's state."""
    bundle = Bundle(checkpoint)
    return {name: torch.tensor(bundle.array(name)) for name in bundle.index if not name.startswith("adam/")}


def forward(
    propagation: Propagation,
    parameters: Parameters,
    operator: Operator | None,
    h: Tensor,
    hops: Sequence[Hop],
    dropout: Dropout,
) -> Tensor:
    """Compute the embeddings of `hops[-1].targets` from `h`, the input features of `hops[0].sources`.

    `operator` is None for attention that includes self-loops, which needs no fixed coefficients.
    """
    for layer, hop in enumerate(hops, 1):
        steps = _SampledSteps(propagation, layer_weights(parameters, layer), operator, hop)
        h = run_plan(run_layer(propagation, steps, dropout(h) if layer > 1 else h))
    return h


def _select_rows(h: Tensor, positions: np.ndarray) -> Tensor:
    return h.index_select(0, to_tensor(positions, h.device))  # unlike h[positions], its gradient is deterministic


class _WeightedEdges(NamedTuple):
    """Weighted edges, from positions among a hop's sources to positions among its targets."""

    sources: np.ndarray
    owners: np.ndarray  # each edge's target
    weights: Tensor


@dataclass(frozen=True)
class _SampledSteps:
    """The `Steps` of one layer on the tensors of one sampled hop, through which gradients flow."""

    propagation: Propagation
    weights: LayerWeights
    operator: Operator | None
    hop: Hop

    def project(self, rows: Tensor) -> Plan[Tensor]:
        return done(self.weights.project(rows))

    def attend(self, rows: Tensor) -> Plan[_WeightedEdges]:
        hop = self.hop
        attention = self.propagation.attention
        count = len(self.hop.targets)
        assert attention
        sources = hop.edge_position
        owners = hop.edge_target
        if attention.has_loops:
            sources = np.concatenate([sources, hop.own_position])
            owners = np.concatenate([owners, np.arange(count)])
        targets = to_tensor(owners, rows.device)
        ends = _select_rows(rows, sources), _select_rows(rows, hop.own_position[owners])
        logits = attention.finish_logits(attention.logit_terms(self.weights, *ends, slice(None)))
        # A softmax over each target's edges. Subtracting the largest logit prevents overflow.
        max_logits = logits.new_zeros(count).scatter_reduce(0, targets, logits.detach(), "amax", include_self=False)
        shares = (logits - max_logits[targets]).exp()
        totals = shares.new_zeros(count).index_add(0, targets, shares)
        return done(_WeightedEdges(sources, owners, shares / _select_rows(totals, owners)))

    def aggregate(self, rows: Tensor, shares: _WeightedEdges | None) -> Plan[Tensor]:
        hop = self.hop
        operator = self.operator
        shares = shares or self._fixed_weights(rows.device)
        total = rows.new_zeros(len(hop.targets), rows.shape[1])
        owners = to_tensor(shares.owners, rows.device)
        messages = _select_rows(rows, shares.sources)
        if operator and operator.reduce == "max":
            total = total.scatter_reduce(0, owners[:, None].expand_as(messages), messages, "amax", include_self=False)
        else:
            total = total.index_add(0, owners, messages * shares.weights[:, None])
        if operator:
            total = total + to_tensor(operator.own[hop.targets], rows.device)[:, None] * _select_rows(
                rows, hop.own_position
            )
        return done(total)

    def finish(self, aggregated: Tensor, previous: Tensor) -> Plan[Tensor]:
        relu = self.propagation.aggregator.traits.has_relu
        rows = self.weights.mlp(aggregated, _select_rows(previous, self.hop.own_position), relu=relu)
        return done(torch.nn.functional.normalize(rows) if self.propagation.renormalize else rows)

    def _fixed_weights(self, device: torch.device) -> _WeightedEdges:
        """Return the sampled edges with the aggregator's own weights, for a layer without attention."""
        hop = self.hop
        operator = self.operator
        assert operator
        sources = hop.sources[hop.edge_position]
        targets = hop.targets[hop.edge_target]
        weights = hop.edge_weight * operator.factor[targets]
        if operator.conjugate is not None:
            weights *= operator.conjugate[sources] / operator.conjugate[targets]
        return _WeightedEdges(hop.edge_position, hop.edge_target, to_tensor(weights, device))
