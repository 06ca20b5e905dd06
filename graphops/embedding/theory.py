"""Checking a candidate against the conditions of the GRNN paper's reconstruction theorem."""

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
    epsilon, norm = terms
    dim = corollary_dim(size.nodes, candidate.confidence, norm)
    needs = []
    if epsilon < norm / 2:
        needs.append(f"epsilon ≥ {norm / 2:.4g}")
    if start.on(size).width < dim:
        needs.append(f"dim ≥ {dim:,}")
    # `size` has only a lower bound.
    if not degrees_known and aggregator.theorem_terms(1) != aggregator.theorem_terms(2):
        return f"not met: needs at least {' and '.join(needs)}" if needs else "depends on the largest degree"
    return f"not met: needs {' and '.join(needs)}" if needs else "met"
