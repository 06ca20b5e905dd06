"""Settings that follow from the first paper's theorems, and the widths of a candidate's layers."""

import math
from dataclasses import dataclass, replace

from graphops.errors import InputError
from graphops.graph import GraphSize
from graphops.spec import MAX_WIDTH, Candidate

NORF_BLOCK = 64  # columns that one hash yields


def weight_norm(candidate: Candidate, max_degree: int) -> float:
    """The largest ‖w‖₁ over the nodes."""
    if candidate.aggregator in ("gin", "graphconv"):
        return float(max_degree)
    return math.sqrt(max_degree) if (candidate.aggregator, candidate.weights) == ("grnn", "sqrt") else 1.0


def corollary_dim(nodes: int, confidence: float, weight_norm: float = 1.0) -> int:
    """Corollary 1: d = (169‖w‖₁⁴/8)·(ln(n(n−1)/2) − ln(1−p))."""
    pairs = max(nodes * (nodes - 1) / 2, 1)
    return math.ceil(169 * weight_norm**4 / 8 * (math.log(pairs) - math.log(1 - confidence)))


@dataclass(frozen=True)
class Resolved:
    """A candidate on one graph, with every `auto` and `theory` turned into a number."""

    candidate: Candidate
    seed: int
    epsilon: float
    random_width: int  # NORF or identity columns, which come first
    feature_width: int

    @property
    def input_width(self) -> int:
        return self.random_width + self.feature_width

    def width(self, layer: int) -> int:
        if not (layer and self.candidate.has_mlp):
            return self.input_width
        dim = self.candidate.dim
        return self.candidate.hidden or (dim if isinstance(dim, int) else self.input_width)

    def result_width(self, depth: int) -> int:
        widths = [self.width(layer) for layer in self.candidate.terms(depth)]
        return sum(widths) if self.candidate.concat else widths[0]

    def anonymous(self) -> "Resolved":
        """Without the name, which has no bearing on the numbers."""
        return replace(self, candidate=replace(self.candidate, name="embedding"))


def resolve(candidate: Candidate, size: GraphSize, seed: int) -> Resolved:
    if candidate.embeddings:
        return Resolved(candidate, seed, 0.0, 0, size.feature_width)
    if candidate.uses_features and not size.feature_width:
        raise InputError(
            f"candidate {candidate.name!r} needs node features, and the graph has none. "
            "Give graph.nodes and graph.columns.features, or use `features: norf`"
        )
    if candidate.epsilon == "theory":
        epsilon = weight_norm(candidate, size.max_degree) / 2
    else:
        epsilon = (0.5 if candidate.aggregator == "grnn" else 0.0) if candidate.epsilon is None else candidate.epsilon
    feature_width = size.feature_width if candidate.uses_features else 0
    resolved = Resolved(candidate, seed, float(epsilon), _random_width(candidate, size.nodes), feature_width)
    if (width := resolved.result_width(candidate.depths[-1])) > 2 * MAX_WIDTH:
        raise InputError(f"candidate {candidate.name!r} would have {width:,} columns; the limit is {2 * MAX_WIDTH:,}")
    return resolved


def _random_width(candidate: Candidate, nodes: int) -> int:
    if candidate.features == "contextual":
        return 0
    if candidate.features == "identity":
        if nodes > MAX_WIDTH:
            raise InputError(
                f"identity features for {nodes:,} nodes take {nodes**2 * 4 / 2**30:,.1f} GiB; "
                f"the limit is {MAX_WIDTH:,} nodes. Use `features: norf`"
            )
        return nodes
    if candidate.dim == "auto":
        return math.ceil(corollary_dim(nodes, candidate.confidence) / NORF_BLOCK) * NORF_BLOCK
    return candidate.dim


def theorem_status(resolved: Resolved, size: GraphSize, *, degrees_known: bool = True) -> str:
    """Whether Theorem 3 guarantees that one layer tells linked pairs from unlinked ones."""
    candidate = resolved.candidate
    if candidate.embeddings or candidate.features != "norf" or candidate.aggregator not in ("grnn", "gin"):
        return "does not apply"
    if not candidate.depths[-1]:
        return "does not apply"
    norm = weight_norm(candidate, size.max_degree)
    dim = corollary_dim(size.nodes, candidate.confidence, norm)
    needs = [f"epsilon ≥ {norm / 2:.4g}"] * (resolved.epsilon < norm / 2)
    needs += [f"dim ≥ {dim:,}"] * (resolved.random_width < dim)
    if not degrees_known and weight_norm(candidate, 4) > 1:  # `size` then holds a lower bound on the degree
        return f"not met: needs at least {' and '.join(needs)}" if needs else "depends on the largest degree"
    return f"not met: needs {' and '.join(needs)}" if needs else "met"
