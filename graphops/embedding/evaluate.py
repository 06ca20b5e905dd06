"""Evaluating expressions on demand. Shared layers are computed once, and freed when nothing will read them again.

Scoring a candidate reads only samples of the nodes, so a layer usually stores just the rows of some *groups*: named
samples, or `ALL_ROWS`. A *relation* is the edges of one group of types in one direction, and a *view* is a relation
whose edges may also be reweighted or thinned out. A method that returns a `Plan` is a generator of units of work.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import EdgeView, Expr, Layer, Propagation
from graphops.embedding.layered import write_layers
from graphops.embedding.neural.layers import neural_layers
from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import ColumnPass, Groups, Tiles
from graphops.embedding.source import Input, Stored, SubspaceIteration
from graphops.embedding.subspace import iterate
from graphops.matrix.residency import Parts, Residency
from graphops.partition.relations import Relation, relation_graphs
from graphops.partition.stored import StoredGraph
from graphops.partition.times import recency_weighted
from graphops.partition.transpose import Direction, in_direction
from graphops.partition.views import sparsified
from graphops.propagate.layout import cut_if_needed
from graphops.propagate.locality import with_locality
from graphops.propagate.slabs import value_bytes
from graphops.runtime.units import Plan, Unit, run_units, side_by_side
from graphops.sampling.base import ALL_ROWS, Calibration
from graphops.sampling.plan import Context

_SMALL_GRAPH_NODES = 1 << 16  # above this, picking a group out of all rows reads too much; a judgement
_NODES_FOR_EACH_SAMPLED = 8  # Samples are stored beside all rows only if they add at most an eighth; a judgement.
_CHEAP_LAYERS = 3  # up to this depth, recomputing a layer is judged cheaper than storing all its rows


def layers_of(exprs: Iterable[Expr]) -> list[Layer]:
    """Return the distinct layers that the expressions read, in order of first use."""
    return list(dict.fromkeys(layer for expr in exprs for layer in expr.layers()))


def work_of(layers: Iterable[Layer], graph: StoredGraph) -> int:
    """Estimate the cost of computing the layers, in passes of one float32 column over the edges.

    Propagation is bound by memory bandwidth, so a float16 column counts half.
    """
    depths: dict[Propagation, int] = defaultdict(int)
    for layer in layers:
        depths[layer.propagation] = max(depths[layer.propagation], layer.depth)
    work = sum(each.input.width * depth * value_bytes(each.precision) for each, depth in depths.items())
    for each in {propagation.input.define(graph) for propagation in depths}:
        if isinstance(each, SubspaceIteration):
            work += each.width * each.rounds * each.layers * value_bytes(each.precision)
    return work // 4


class _InputKey(NamedTuple):
    """The key of a prepared input: the input, and the relation that it is fitted on."""

    input: Input
    relation: Relation

    @staticmethod
    def of(propagation: Propagation) -> "_InputKey":
        return _InputKey(propagation.input, propagation.relation if propagation.input.is_refitted else Relation())


class Evaluator:
    """Computes the layers of one graph on demand, and caches them.

    It runs on the driver, and holds only handles to stored data.
    """

    def __init__(self, context: Context, residency: Residency | None = None) -> None:
        self.context = context
        self._residency = residency or Residency(context.workspace)
        self._views: dict[EdgeView, StoredGraph] = {}
        self._inputs: dict[_InputKey, Input] = {}
        self._layers: dict[Layer, Tiles] = {}
        self._written: list[Parts] = []  # the stored matrices that have not been freed
        self._resumable: set[Layer] = set()  # the layers that deeper ones can continue from

    def expect(self, exprs: Iterable[Expr]) -> Plan[None]:
        """Reorder the graph's nodes for cache locality, if evaluating `exprs` would repay the cost."""
        graph = self.context.graph
        work = work_of((layer for layer in layers_of(exprs) if layer.propagation.view == EdgeView()), graph)
        self.context = replace(self.context, graph=(yield from with_locality(self.context.workspace, graph, work)))

    def evaluate(
        self, exprs: Collection[Expr], groups: Collection[str], *, later: Collection[Expr] = (), saved: bool = False
    ) -> Plan[dict[Expr, Embedded]]:
        """Compute the expressions, and return embeddings from which the rows of `groups` can be read.

        Usually only those rows are stored. All rows are stored of the layers that `later` expressions continue from,
        and, if one of `exprs` may be `saved`, of the layers that would be expensive to compute again.
        """
        nested = list(dict.fromkeys(inner for expr in exprs for inner in expr.exprs()))
        # The layers under a readout that is yet to be fitted must also store the calibration sample, to fit it on.
        calibrated = layers_of(expr for expr in nested if expr.has_fit and expr not in self.context.fits)
        missing: dict[Propagation, dict[int, Sequence[str]]] = defaultdict(dict)  # the groups to store, by depth
        # Deepest first, so short work fills the gaps.
        for layer in sorted(layers_of(exprs), key=lambda layer: -layer.depth):
            wanted = sorted({*groups, Calibration.name} if groups and layer in calibrated else groups)
            if not (layer in self._layers and self._layers[layer].has(wanted)):
                missing[layer.propagation][layer.depth] = wanted
        for propagation, depths in missing.items():
            self._request_all_rows_if_cheaper(propagation, depths, layers_of(later), saved=saved)

        # Other views derive from a relation, so each relation is built first, and only once.
        yield from self._build_relations(each.relation for each in missing)
        new_views = [
            view for view in dict.fromkeys(each.view for each in missing) if view not in {EdgeView(), *self._views}
        ]
        self._views |= dict(zip(new_views, (yield from side_by_side(map(self._make_view, new_views))), strict=True))
        yield from self._cut_into_blocks([each for each, depths in missing.items() if any(depths.values())])

        def propagate_from(start: _InputKey) -> Plan[None]:
            propagations = [each for each in missing if _InputKey.of(each) == start]
            # Layers that mix columns always read the input. Others read it only if rows are requested, and there is no
            # stored layer to continue from.
            if any(
                each.mixes_columns or (groups and not self._resumed_from(each, missing[each])) for each in propagations
            ):
                yield from self._prepare(start)
            yield from side_by_side(self._propagate(each, missing[each]) for each in propagations)

        yield from side_by_side(map(propagate_from, dict.fromkeys(map(_InputKey.of, missing))))
        return (yield from self._fit(nested, is_read=bool(groups)))

    def retain(self, exprs: Iterable[Expr]) -> Plan[None]:
        """Free every stored matrix that is not needed to read `exprs`, or to compute their missing layers."""
        layers = set[Layer | None]()
        inputs = set[_InputKey]()
        for layer in layers_of(exprs):
            resume_layer = self._resumed_from(layer.propagation, [layer.depth])
            layers |= {layer} if layer in self._layers else {resume_layer}
            # The input is still needed unless this layer, or one that it can continue from, is stored with all rows.
            if not (resume_layer or (layer in self._layers and self._layers[layer].is_whole)):
                inputs.add(_InputKey.of(layer.propagation))
        self._layers = {layer: tiles for layer, tiles in self._layers.items() if layer in layers}
        self._resumable &= layers
        self._inputs = {
            key: prepared for key, prepared in self._inputs.items() if key in inputs or not key.input.is_refitted
        }
        live = {tiles.refs for tiles in self._layers.values()}
        live |= {prepared.matrix.parts for prepared in self._inputs.values() if isinstance(prepared, Stored)}
        dead = [parts for parts in self._written if parts not in live]
        self._written = [parts for parts in self._written if parts in live]
        yield from self._residency.release(dead)

    def graph_in(self, direction: Direction) -> Plan[StoredGraph]:
        """Return the graph with the edges of that direction. It is built on first use."""
        relation = Relation(direction=direction)
        yield from self._build_relations([relation])
        return self._graph_of(relation)

    def _build_relations(self, relations: Iterable[Relation]) -> Plan[None]:
        views = dict.fromkeys(EdgeView(relation=each) for each in relations if each != Relation())
        new = [view for view in views if view not in self._views]
        graphs = yield from relation_graphs(self.context.workspace, self.context.graph, [view.relation for view in new])
        self._views |= dict(zip(new, graphs, strict=True))

    def _graph_of(self, relation: Relation) -> StoredGraph:
        """Return the graph of a relation that has been built."""
        return self.context.graph if relation == Relation() else self._views[EdgeView(relation=relation)]

    def _make_view(self, view: EdgeView) -> Plan[StoredGraph]:
        """Build the graph that a view describes: a relation, weighted by recency, and then sparsified."""
        workspace = self.context.workspace
        graph = self._graph_of(view.relation)
        if view.half_life and view.relation.group is None:  # Reversing all edges loses their times, so it comes last.
            graph = yield from recency_weighted(workspace, self.context.graph, view.half_life)
            graph = yield from in_direction(workspace, graph, view.relation.direction)
        elif view.half_life:
            graph = yield from recency_weighted(workspace, graph, view.half_life)
        return (yield from sparsified(workspace, graph, view.sparsify)) if view.sparsify else graph

    def _cut_into_blocks(self, propagations: Sequence[Propagation]) -> Plan[None]:
        """Cut each graph that the propagations use into blocks of edges, if its layout calls for that."""
        workspace = self.context.workspace
        matrices = {(each.input.width, each.precision) for each in propagations}
        graph = yield from cut_if_needed(workspace, self.context.graph, matrices)
        self.context = replace(self.context, graph=graph)
        for view in dict.fromkeys(each.view for each in propagations if each.view != EdgeView()):
            self._views[view] = yield from cut_if_needed(workspace, self._views[view], matrices)

    def _request_all_rows_if_cheaper(
        self, propagation: Propagation, depths: dict[int, Sequence[str]], later: Sequence[Layer], *, saved: bool
    ) -> None:
        """Request all rows of a layer where that saves work later, by changing `depths`."""
        graph = self.context.graph
        samples = self.context.samples
        deepest = max(depths)
        is_continued = any(layer.propagation == propagation and layer.depth > deepest for layer in later)
        size = value_bytes(propagation.precision) * graph.nodes * propagation.input.width * len(depths)
        for depth, groups in depths.items():
            sampled = [group for group in groups if group != ALL_ROWS]
            sampled_rows = sum(map(samples.size, sampled))
            samples_cover_graph = graph.shards == 1 and graph.nodes <= min(sampled_rows, _SMALL_GRAPH_NODES)
            is_costly_to_redo = saved and depth > _CHEAP_LAYERS and (bool(later) or self._residency.fits(size))
            if groups and (
                ALL_ROWS in groups or samples_cover_graph or is_costly_to_redo or (is_continued and depth == deepest)
            ):
                # Picking a sample out of all rows reads every tile, so a large graph stores the samples as well.
                is_large = graph.nodes > max(_SMALL_GRAPH_NODES, _NODES_FOR_EACH_SAMPLED * sampled_rows)
                depths[depth] = [ALL_ROWS, *(sampled if is_large else ())]
        if is_continued and depths[deepest] and not propagation.mixes_columns:
            self._resumable.add(Layer(propagation, deepest))

    def _resumed_from(self, propagation: Propagation, depths: Collection[int]) -> Layer | None:
        """Return the deepest stored layer that the propagation can continue from to reach all `depths`, if any."""
        below = [
            layer
            for layer in self._resumable
            if layer.propagation == propagation and layer.depth < min(depths) and layer in self._layers
        ]
        return max(below, key=lambda layer: layer.depth, default=None)

    def _prepare(self, start: _InputKey) -> Plan[None]:
        """Do any work that an input needs before it can be read, such as fitting it, unless that is done already."""
        if start in self._inputs:
            return
        context = replace(self.context, graph=self._graph_of(start.relation))
        defined = start.input.define(context.graph)
        if isinstance(defined, SubspaceIteration):
            made = yield from iterate(context, self._residency, defined)
            self._written += [made.matrix.parts] if isinstance(made, Stored) else []
        else:
            made = yield from defined.prepare(context)
        self._inputs[start] = made

    def _propagate(self, propagation: Propagation, groups: Groups) -> Plan[None]:
        """Compute the layers of one propagation, store the requested groups of rows, and cache their handles."""
        context = replace(self.context, graph=self._views.get(propagation.view, self.context.graph))
        origin = self._inputs.get(_InputKey.of(propagation), propagation.input)
        trained = None
        groups = dict(sorted(groups.items()))
        if propagation.mixes_columns:
            made, trained = yield from neural_layers(context, propagation, origin, max(groups))
            passes = [ColumnPass(context, made[depth], {depth: groups[depth]}, first=depth) for depth in groups]
        else:
            operator = GraphOperator(propagation, context.graph)
            start = origin
            first = 0
            if below := self._resumed_from(propagation, groups):
                tiles = self._layers[below]
                origin = tiles.start
                start = Stored(tiles.key, tiles.matrix(ALL_ROWS))
                first = below.depth
            passes = [ColumnPass(context, start, groups, operator, propagation.precision, first)]
        for columns in passes:
            parts = yield from self._write(propagation, columns)
            for depth in columns.groups:
                self._layers[Layer(propagation, depth)] = Tiles(
                    key=context.workspace.folder("layer", context.graph, propagation).name,
                    layer=depth,
                    width=columns.start.width,
                    refs=parts,
                    groups=tuple(groups[depth]),
                    samples=context.samples,
                    edges=context.graph.edges.count,
                    start=origin,
                    has_mlp=bool(propagation.hidden),
                    is_of_group=propagation.relation.group is not None,
                    uses_columns=propagation.input.uses_features or isinstance(propagation.input, Stored),
                    trained=trained,
                )

    def _write(self, propagation: Propagation, columns: ColumnPass) -> Plan[Parts]:
        """Run a column pass, and return the bundles of its output, or none if no rows are requested."""
        if not any(columns.groups.values()):
            return ()
        context = columns.context
        is_sampled = any(group != ALL_ROWS for groups in columns.groups.values() for group in groups)
        folder = context.workspace.folder(
            "embed", context.graph, propagation, columns.groups, context.samples if is_sampled else None
        )
        parts = yield from write_layers(columns, folder, self._residency)
        self._written.append(parts)
        return parts

    def _fit(self, exprs: list[Expr], *, is_read: bool) -> Plan[dict[Expr, Embedded]]:
        """Fit the readouts from the innermost expressions outward, since each is fitted on the results inside it."""
        context = self.context
        embedded = dict[Expr, Embedded]()
        while waiting := [expr for expr in exprs if expr not in embedded]:
            ready = [
                expr for expr in waiting if all(isinstance(each, Layer) or each in embedded for each in expr.parts)
            ]
            for expr in ready:
                parts = tuple(self._layers[each] if isinstance(each, Layer) else embedded[each] for each in expr.parts)
                fitted = context.fits.get(expr)
                embedded[expr] = Embedded(parts, expr.readouts, expr.width, fitted, context.workspace.device)
            unfitted = [expr for expr in ready if is_read and expr.has_fit and expr not in context.fits]
            receipts = yield from run_units(_fit_unit(context, embedded[expr]) for expr in unfitted)
            for expr, receipt in zip(unfitted, receipts, strict=True):
                embedded[expr] = replace(embedded[expr], fitted=receipt.ref)
        return embedded


def _fit_unit(context: Context, result: Embedded) -> Unit[None]:
    """Return the unit of work that fits an embedding's readouts on the calibration sample."""
    rows = context.samples.size(Calibration.name)
    width = sum(part.width for part in result.parts)
    return Unit(
        context.workspace.folder("fit", result) / "readouts.json",
        partial(result.fit, seed=context.workspace.seed),
        on_actor=True,
        # The rows, a float64 copy of them, and an eigendecomposition with its work space.
        holds=4 * rows * (result.read_width + 2 * width) + 40 * width**2,
        advice="lower `dim`, or leave `whiten` out",
        disk=4 * width * result.width,
    )
