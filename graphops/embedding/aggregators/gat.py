"""The `gat` and `gatv2` aggregators."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from graphops.embedding.aggregators.base import Aggregator, Attention, Traits

if TYPE_CHECKING:
    from torch import Tensor

    from graphops.embedding.neural.layer import LayerWeights


def _leaky_relu(values: "Tensor") -> "Tensor":
    """Apply LeakyReLU with the negative slope 0.2, which is the default of PyG's attention layers."""
    return values.maximum(0.2 * values)


class _Additive(Attention):
    """GAT's attention logits, which add one linear term for each end of the edge."""

    def logit_terms(self, weights: "LayerWeights", source: "Tensor", target: "Tensor", columns: slice) -> "Tensor":
        assert weights.attention is not None
        vectors = weights.attention if weights.linear is None else weights.attention @ weights.linear
        return source @ vectors[0, columns] + target @ vectors[1, columns]

    def finish_logits(self, logits: "Tensor") -> "Tensor":
        return _leaky_relu(logits)


class _Dynamic(Attention):
    """GATv2's attention logits, which apply the non-linearity before the attention vector."""

    def logit_terms(self, weights: "LayerWeights", source: "Tensor", target: "Tensor", columns: slice) -> "Tensor":
        assert weights.attention is not None
        return _leaky_relu(source + target) @ weights.attention[0, columns]


@dataclass(frozen=True)
class Gat(Aggregator):
    """Graph attention with one head: the logit of an edge is LeakyReLU(a·W·h_j + b·W·h_i)."""

    name = "gat"
    traits = Traits(attention=_Additive(vectors=2, has_loops=True))


@dataclass(frozen=True)
class GatV2(Aggregator):
    """Dynamic attention with one head: the logit of an edge is a·LeakyReLU(W·h_j + W·h_i)."""

    name = "gatv2"
    traits = Traits(attention=_Dynamic(vectors=1, has_loops=True, projects=True))
