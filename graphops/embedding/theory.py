"""Checking a candidate against the conditions of the GRNN paper's reconstruction theorem.

GRNN is the graph reconstructable neural network; see docs/papers.md. The theorem needs a large enough self weight ε and
enough random features, and both bounds grow with ‖w‖₁, the largest sum of a node's aggregation weights.
"""

from graphops.embedding.candidate import Candidate
from graphops.embedding.inputs.norf import corollary_dim
from graphops.graph import GraphSize


def theorem_status(candidate: Candidate, size: GraphSize, *, degrees_known: bool = True) -> str:
    """Describe whether Theorem 3 guarantees that one layer separates linked pairs from unlinked ones."""
    start = candidate.make_input()
    aggregator = candidate.make_aggregator()
    terms = aggregator.theorem_terms(size.max_degree)
    if not (terms and start.is_noise and candidate.depths[-1]) or candidate.parts or candidate.apart:
        return "does not apply"
    epsilon, weight_norm = terms
    dim = corollary_dim(size.nodes, candidate.confidence, weight_norm)
    unmet = []
    if epsilon < weight_norm / 2:
        unmet.append(f"epsilon ≥ {weight_norm / 2:.4g}")
    if start.on(size).width < dim:
        unmet.append(f"dim ≥ {dim:,}")
    # Before the graph is read, `size.max_degree` is only a lower bound. That matters if the terms depend on the degree.
    if not degrees_known and aggregator.theorem_terms(1) != aggregator.theorem_terms(2):
        return f"not met: needs at least {' and '.join(unmet)}" if unmet else "depends on the largest degree"
    return f"not met: needs {' and '.join(unmet)}" if unmet else "met"
