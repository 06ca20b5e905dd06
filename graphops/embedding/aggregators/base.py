"""The base class of aggregators, and the types with which one describes its message-passing layer."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple, Self

import numpy as np

from graphops.graph import GraphSize, Shard
from graphops.registry import Method

if TYPE_CHECKING:
    from torch import Tensor

    from graphops.embedding.neural.layer import LayerWeights


class Coefficients(NamedTuple):
    """The scalars of one layer, each given for every node of a shard or as one number for all.

    `own` multiplies the node's own vector, and `factor` the sum over its neighbours. As a matrix, the layer is M =
    diag(own) + diag(factor)·A, where A is the adjacency matrix.

    `conjugate` is an optional scale s for each node, which turns the layer into the similar matrix diag(s)⁻¹·M·diag(s).
    For example, s = 1/√degree turns the mean D⁻¹·A into the symmetric D^−½·A·D^−½. The kernels hold s·h between layers,
    so this needs no edge weights.
    """

    own: np.ndarray | float
    factor: np.ndarray | float
    conjugate: np.ndarray | None = None


@dataclass(frozen=True)
class Attention:
    """Dot-product attention: edge weights are the softmax of h_i·h_j over a node's edges.

    Subclasses define other logits.
    """

    vectors: int = 0  # the number of trainable attention vectors in a layer
    has_loops: bool = False  # whether the node itself takes part in the softmax, in place of the coefficient `own`
    projects: bool = False  # whether the logits are computed from W·h instead of h

    def logit_terms(self, weights: "LayerWeights", source: "Tensor", target: "Tensor", columns: slice) -> "Tensor":
        """Return the contribution of `columns` to each edge's logit, given those columns of its two end points."""
        return (source * target).sum(dim=1)

    def finish_logits(self, logits: "Tensor") -> "Tensor":
        """Apply any non-linearity to the logits, once the terms of all columns have been summed."""
        return logits


@dataclass(frozen=True)
class Traits:
    """The ways in which an aggregator's layer differs from a weighted sum followed by a ReLU MLP."""

    reduce: Literal["sum", "max"] = "sum"  # a maximum ignores the edges' weights
    attention: Attention | None = None
    is_plain_sum: bool = False  # the sum is not normalised, so values grow with the degree and overflow float16
    has_root: bool = False  # whether an MLP has a separate weight matrix for the node's own vector
    has_relu: bool = True
    depth_weights: tuple[float, ...] | None = None  # the default of `Candidate.depth_weights`


@dataclass(frozen=True)
class Aggregator(Method):
    """The base class of message-passing layers.

    A layer computes h_i ← own_i·h_i + factor_i·Σ_j weight_ij·h_j, over the in-neighbours j of i.

    Examples:
        >>> class Mean(Aggregator):
        ...     name = "mean"
        ...     def coefficients(self, shard):
        ...         return Coefficients(own=0.0, factor=1 / shard.degrees.clip(1))
    """

    @property
    def traits(self) -> Traits:
        return Traits()

    def on(self, size: GraphSize) -> Self:
        """Return a copy in which the settings that depend on the graph are resolved to numbers."""
        return self

    def coefficients(self, shard: Shard) -> Coefficients:
        """Return the layer's `own` and `factor` for the nodes of one shard."""
        raise NotImplementedError

    def theorem_terms(self, max_degree: int) -> tuple[float, float] | None:
        """Return the terms (ε, ‖w‖₁) of the reconstruction theorem, or None if it does not cover this aggregator.

        That is Theorem 3 of the paper on graph reconstructable neural networks (GRNN), which docs/papers.md cites. ε is
        the weight of a node's own vector, and ‖w‖₁ the largest sum of the weights of a node's neighbours.
        """
        return None


def inverse(values: np.ndarray) -> np.ndarray:
    """Return 1 / values, with 1 where a value is 0, as it is for a node without edges."""
    return 1 / np.where(values > 0, values, 1)


def unless_isolated(own: float, shard: Shard) -> np.ndarray:
    """Return the self weight `own` for each node, but 1 for an isolated node, which so keeps its vector."""
    return np.where(shard.degrees > 0, own, 1.0)
