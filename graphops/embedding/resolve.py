"""Compiling a candidate (the settings of one embedding) to an expression for one graph.

Settings that depend on the graph become numbers here. `dim: auto` and `epsilon: theory` ask for the values that the
paper on graph reconstructable neural networks (GRNN) derives from the graph's size and degrees; see docs/method.md.

*Outside* vectors are those that the user computed elsewhere, and gave as a candidate's `embeddings`.
"""

from dataclasses import replace

from graphops.embedding.candidate import Candidate
from graphops.embedding.expression import Expr, Layer, Propagation
from graphops.embedding.readouts.balance import Balance
from graphops.embedding.readouts.concat import Concat
from graphops.embedding.readouts.depth_sum import DepthSum
from graphops.embedding.readouts.unit import UnitRows
from graphops.embedding.readouts.whiten import Whiten
from graphops.embedding.source import Stored
from graphops.errors import InputError
from graphops.graph import GraphSize
from graphops.partition.relations import Relation, directions_of
from graphops.propagate.slabs import NARROWEST_SLAB
from graphops.settings import MAX_WIDTH


def propagation_for(candidate: Candidate, size: GraphSize, outside: Stored | None = None) -> Propagation:
    """Return a candidate's input and layer for a graph of this size. `outside` replaces the input if it is given."""
    if candidate.uses_features and not size.feature_width:
        raise InputError(
            f"candidate {candidate.name!r} needs node features, and the graph has none. "
            "Give graph.nodes and graph.columns.features, or use `features: norf`"
        )
    if not size.types and ("types" in candidate.apart or candidate.make_input().reads_types):
        raise InputError(
            f"candidate {candidate.name!r} needs edges with types or signs, and the graph has none. "
            "Set graph.columns.type"
        )
    start = outside or candidate.make_input().on(size)
    hidden = candidate.hidden or (start.width if candidate.dim == "auto" else candidate.dim)
    return Propagation(
        input=start,
        aggregator=candidate.make_aggregator().on(size),
        hidden=hidden if candidate.has_mlp else None,
        renormalize=candidate.renormalize,
        precision=candidate.precision,
        sparsify=candidate.sparsify,
        train=candidate.train,
        trained_depth=candidate.depths[-1] if candidate.train else 0,
        half_life=candidate.half_life,
        relation=Relation(direction=candidate.direction),
    )


def expression_for(candidate: Candidate, depth: int, size: GraphSize, outside: Stored | None = None) -> Expr:
    """Return the expression of a candidate's result at `depth`.

    `outside` holds the vectors of a candidate that has `embeddings`.
    """
    if candidate.parts:
        # Each part contributes one block of columns for each of its own depths, scaled to the part's `share`.
        parts = [(part, depth) for part in candidate.parts for depth in part.depths]
        balance = Balance(tuple(part.share or 1.0 for part, _ in parts))
        expr = Expr(tuple(expression_for(part, depth, size) for part, depth in parts), (balance, Concat()))
    elif candidate.apart:
        expr = _concatenate_relations(candidate, depth, size)
    else:
        expr = _combine_layers(candidate, depth, propagation_for(candidate, size, outside))
    if candidate.whiten:
        expr = expr.then(Whiten())
    for readout in candidate.make_readouts():
        expr = readout.extend(expr)
    if candidate.normalize:
        expr = expr.then(UnitRows())
    if expr.width > 2 * MAX_WIDTH:
        raise InputError(
            f"candidate {candidate.name!r} would have {expr.width:,} columns; the limit is {2 * MAX_WIDTH:,}"
        )
    return expr


def _concatenate_relations(candidate: Candidate, depth: int, size: GraphSize) -> Expr:
    """Return the expression of a candidate with `apart`: one propagation for each relation, with results side by side.

    A relation is the edges of one group of types in one direction. The relations divide the candidate's `dim` equally.
    """
    groups = range(size.types.count) if "types" in candidate.apart and size.types else [None]
    directions = directions_of(size.directed) if "directions" in candidate.apart else [candidate.direction]
    relations = [Relation(group, direction) for group in groups for direction in directions]
    dim = int(candidate.dim)
    # Round down to a multiple of NARROWEST_SLAB, since the kernels pad their columns to such a multiple anyway.
    relation_dim = max(dim // len(relations) // NARROWEST_SLAB, 1) * NARROWEST_SLAB
    propagation = propagation_for(replace(candidate, dim=min(relation_dim, dim)), size)
    parts = tuple(_combine_layers(candidate, depth, replace(propagation, relation=each)) for each in relations)
    return Expr(parts, (UnitRows(), Concat()) if candidate.normalize else (Concat(),))


def _combine_layers(candidate: Candidate, depth: int, propagation: Propagation) -> Expr:
    """Return the expression that combines the layers of the result at `depth` into one block."""
    terms = candidate.terms(depth)
    expr = Expr(tuple(Layer(propagation, layer) for layer in terms))
    if candidate.concat:
        return expr.then(UnitRows(), Concat())
    if candidate.depth_weights and depth:
        return expr.then(DepthSum(tuple(terms.values())))
    # Rows are normalised before whitening, so that long rows do not dominate the covariance.
    return expr.then(UnitRows()) if candidate.whiten else expr
