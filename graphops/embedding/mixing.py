"""The parts of a layer that need whole rows: its weights, the MLP and attention.

A layer is: project (GATv2) → edge logits, summed over slabs → softmax → aggregate by slabs → MLP by rows.
Linear maps commute with weighted sums, so every aggregator can apply its matrix after aggregating.
"""

from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import leaky_relu

from graphops.embedding.aggregators import Operator, grnn_self_weight, operator_for
from graphops.embedding.kernels import to_tensor
from graphops.embedding.readout import true_values, unit_rows
from graphops.embedding.theory import Resolved
from graphops.graph import Adjacency, Shard, blocks
from graphops.hashing import generator
from graphops.spec import Candidate

LEAKY_SLOPE = 0.2


@dataclass(frozen=True)
class LayerWeights:
    linear: Tensor | None = None  # (out, in)
    root: Tensor | None = None  # (out, in): `sage` and `graphconv` weigh a node's own vector separately
    bias: Tensor | None = None
    attention: Tensor | None = None  # gat: (2, out) for source and target; gatv2: (1, out)

    def tensors(self) -> dict[str, Tensor]:
        return {field.name: value for field in fields(self) if (value := getattr(self, field.name)) is not None}

    def to(self, device: torch.device) -> "LayerWeights":
        return LayerWeights(**{name: tensor.to(device) for name, tensor in self.tensors().items()})


def orthogonal(rows: int, columns: int, random: np.random.Generator) -> Tensor:
    basis, triangle = np.linalg.qr(random.standard_normal((max(rows, columns), min(rows, columns))))
    basis *= np.sign(np.diag(triangle))
    return to_tensor((basis if rows >= columns else basis.T).astype(np.float32))


def initial_weights(resolved: Resolved, layer: int) -> LayerWeights:
    """Random orthogonal weights for layer 1, 2, …"""
    candidate, random = resolved.candidate, generator(resolved.seed, "weights", layer)
    width, weights = resolved.width(layer), LayerWeights()
    if candidate.has_mlp:
        linear = orthogonal(width, resolved.width(layer - 1), random)
        weights = LayerWeights(linear, linear.clone() if _has_root(candidate) else None, torch.zeros(width))
    if candidate.aggregator in ("gat", "gatv2"):
        attention = random.standard_normal((2 if candidate.aggregator == "gat" else 1, width)) / width**0.5
        weights = replace(weights, attention=to_tensor(attention.astype(np.float32)))
    return weights


def _has_root(candidate: Candidate) -> bool:
    return candidate.has_mlp and candidate.aggregator in ("sage", "graphconv")


def mixing_operator(resolved: Resolved, adjacency: Adjacency, nodes: int) -> Operator:
    """The aggregation of a layer without attention. With a root matrix, the MLP adds the node's own term."""
    operator = operator_for(resolved, adjacency, nodes)
    return replace(operator, own=np.zeros_like(operator.own)) if _has_root(resolved.candidate) else operator


def attention_operator(adjacency: Adjacency, own: np.ndarray) -> Operator:
    """The aggregation over edges whose weights came from `attend`."""
    return Operator(adjacency, own, np.ones_like(own), growth=float(np.abs(own).max()) + 1)


def needs_projection(candidate: Candidate) -> bool:
    """GATv2's logits are not linear in h, so they are taken from W·h."""
    return candidate.aggregator == "gatv2" and candidate.has_mlp


def project(weights: LayerWeights, rows: Tensor) -> Tensor:
    assert weights.linear is not None
    return rows @ weights.linear.T


def mlp(candidate: Candidate, weights: LayerWeights, aggregated: Tensor, previous: Tensor | None) -> Tensor:
    """ReLU(W·aggregated + W_root·previous + b); `sgc` has no ReLU."""
    if weights.linear is None:
        return aggregated
    values = torch.nn.functional.linear(aggregated, weights.linear, weights.bias)
    if weights.root is not None and previous is not None:
        values = values + previous @ weights.root.T
    return values if candidate.aggregator == "sgc" else values.relu()


def finish_rows(candidate: Candidate, weights: LayerWeights, aggregated: Tensor, previous: Tensor | None) -> np.ndarray:
    rows = mlp(candidate, weights, aggregated, previous).cpu().numpy()
    return unit_rows(rows) if candidate.renormalize else true_values(rows, 0)


def logit_terms(candidate: Candidate, weights: LayerWeights, source: Tensor, target: Tensor, columns: slice) -> Tensor:
    """What `columns` of the end points' rows add to each edge's logit."""
    if weights.attention is None:
        return (source * target).sum(dim=1)
    if candidate.aggregator == "gatv2":
        return leaky_relu(source + target, LEAKY_SLOPE) @ weights.attention[0, columns]
    attention = weights.attention if weights.linear is None else weights.attention @ weights.linear
    return source @ attention[0, columns] + target @ attention[1, columns]


def finish_logits(candidate: Candidate, logits: Tensor) -> Tensor:
    return leaky_relu(logits, LEAKY_SLOPE) if candidate.aggregator == "gat" else logits


def partial_logits(
    candidate: Candidate, weights: LayerWeights, slab: Tensor, columns: slice, shard: Shard
) -> np.ndarray:
    """One slab's share of the logits: one for each of the shard's edges, then one for each node's own loop."""
    loops = np.arange(shard.nodes.start, shard.nodes.stop, dtype=np.int32)
    sources, targets = (
        to_tensor(np.concatenate([end, loops]), slab.device) for end in (shard.indices, shard.targets())
    )
    logits = slab.new_empty(len(sources))
    for edges in blocks(0, len(sources), max(1, (1 << 19) // slab.shape[1])):
        ends = slab.index_select(0, sources[edges]), slab.index_select(0, targets[edges])
        logits[edges] = logit_terms(candidate, weights, *ends, columns)
    return logits.cpu().numpy()


def attend(resolved: Resolved, shard: Shard, logits: np.ndarray) -> tuple[Shard, np.ndarray]:
    """The shard with softmax weights on its edges, and each node's weight on itself."""
    candidate = resolved.candidate
    logits = finish_logits(candidate, to_tensor(true_values(logits, 0))).double().numpy()
    of_edges, of_loops = logits[: len(shard.indices)], logits[len(shard.indices) :]
    has_loops = candidate.aggregator != "grnn"
    peak = shard.reduce_rows(np.maximum, of_edges)
    if has_loops:
        peak = np.where(shard.degrees > 0, np.maximum(peak, of_loops), of_loops)
    of_edges = np.exp(of_edges - np.repeat(peak, shard.degrees))
    of_loops = np.exp(of_loops - peak) if has_loops else np.zeros(shard.size)
    total = shard.reduce_rows(np.add, of_edges) + of_loops
    own = of_loops / total if has_loops else grnn_self_weight(resolved.epsilon, shard)
    weights = (of_edges / np.repeat(total, shard.degrees)).astype(np.float32)
    return replace(shard, weights=weights), own.astype(np.float32)
