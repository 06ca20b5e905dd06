"""Evaluating expressions on demand. Common parts are computed once, and what nothing will read is freed."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import Expr, Layer, Propagation, View
from graphops.embedding.layered import write_layers
from graphops.embedding.neural.layers import neural_layers
from graphops.embedding.operators import GraphOperator
from graphops.embedding.passes import ColumnPass, Groups, Tiles
from graphops.embedding.source import Input, Stored, SubspaceIteration
from graphops.embedding.subspace import iterate
from graphops.matrix.residency import Parts, Residency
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

_SMALL_GRAPH_NODES = 1 << 16  # past this, picking a group out of all rows reads too much
_CHEAP_LAYERS = 3  # so few are computed again sooner than all their rows are kept


def layers_of(exprs: Iterable[Expr]) -> list[Layer]:
    return list(dict.fromkeys(layer for expr in exprs for layer in expr.layers()))


def work_of(layers: Iterable[Layer], graph: StoredGraph) -> int:
    """In layers of one float32 column. A layer waits on memory, so one of float16 counts half."""
    depths: dict[Propagation, int] = defaultdict(int)
    for layer in layers:
        depths[layer.propagation] = max(depths[layer.propagation], layer.depth)
    work = sum(each.input.width * depth * value_bytes(each.precision) for each, depth in depths.items())
    for each in {propagation.input.define(graph) for propagation in depths}:
        if isinstance(each, SubspaceIteration):
            work += each.width * each.rounds * each.layers * value_bytes(each.precision)
    return work // 4


class _Start(NamedTuple):
    """An input, and the direction of the edges that it is fitted on."""

    input: Input
    direction: Direction

    @staticmethod
    def of(propagation: Propagation) -> "_Start":
        return _Start(propagation.input, propagation.direction if propagation.input.is_refitted else "incoming")


class Evaluator:
    """The layers of one graph that have been computed so far. It lives on the driver, and holds only descriptions."""

    def __init__(self, context: Context, residency: Residency | None = None) -> None:
        self.context = context
        self._residency = residency or Residency(context.workspace)
        self._views: dict[View, StoredGraph] = {}
        self._inputs: dict[_Start, Input] = {}
        self._layers: dict[Layer, Tiles] = {}
        self._written: list[Parts] = []
        self._resumable: set[Layer] = set()  # from which deeper layers go on

    def expect(self, exprs: Iterable[Expr]) -> Plan[None]:
        """Renumbers the graph for the cache, if all that work would repay it."""
        graph = self.context.graph
        work = work_of((layer for layer in layers_of(exprs) if layer.propagation.view == View()), graph)
        self.context = replace(self.context, graph=(yield from with_locality(self.context.workspace, graph, work)))

    def evaluate(
        self, exprs: Collection[Expr], groups: Collection[str], *, later: Collection[Expr] = (), saved: bool = False
    ) -> Plan[dict[Expr, Embedded]]:
        """Results that have the rows of `groups`.

        All rows are kept of the layers that `later` expressions go on from, and, if one of `exprs` may be `saved`,
        of those that would be dear to compute again.
        """
        nested = list(dict.fromkeys(inner for expr in exprs for inner in expr.exprs()))
        calibrated = layers_of(expr for expr in nested if expr.has_fit and expr not in self.context.fits)
        missing: dict[Propagation, dict[int, Sequence[str]]] = defaultdict(dict)
        for layer in sorted(layers_of(exprs), key=lambda layer: -layer.depth):  # short work fills the gaps at the end
            wanted = sorted({*groups, Calibration.name} if groups and layer in calibrated else groups)
            if not (layer in self._layers and self._layers[layer].has(wanted)):
                missing[layer.propagation][layer.depth] = wanted
        for propagation, depths in missing.items():
            self._widen(propagation, depths, layers_of(later), saved=saved)

        # Other views start from the plain directions, so those are made first, and once.
        for direction in dict.fromkeys(each.direction for each in missing):
            yield from self.graph_in(direction)
        unmade = [view for view in dict.fromkeys(each.view for each in missing) if view not in {View(), *self._views}]
        self._views |= dict(zip(unmade, (yield from side_by_side(map(self._make_view, unmade))), strict=True))
        yield from self._cut_into_blocks([each for each, depths in missing.items() if any(depths.values())])

        def from_input(start: _Start) -> Plan[None]:
            own = [each for each in missing if _Start.of(each) == start]
            if any(each.mixes_columns or (groups and not self._resumed_from(each, missing[each])) for each in own):
                yield from self._prepare(start)
            yield from side_by_side(self._propagate(each, missing[each]) for each in own)

        yield from side_by_side(map(from_input, dict.fromkeys(map(_Start.of, missing))))
        return (yield from self._fit(nested, is_read=bool(groups)))

    def retain(self, exprs: Iterable[Expr]) -> Plan[None]:
        """Frees all that is of no use for reading `exprs`, or for computing what they still lack."""
        layers, inputs = set[Layer | None](), set[_Start]()
        for layer in layers_of(exprs):
            below = self._resumed_from(layer.propagation, [layer.depth])
            layers |= {layer} if layer in self._layers else {below}
            if not (below or (layer in self._layers and self._layers[layer].is_whole)):
                inputs.add(_Start.of(layer.propagation))
        self._layers = {layer: tiles for layer, tiles in self._layers.items() if layer in layers}
        self._resumable &= layers
        self._inputs = {key: made for key, made in self._inputs.items() if key in inputs or not key.input.is_refitted}
        live = {tiles.refs for tiles in self._layers.values()}
        live |= {made.matrix.parts for made in self._inputs.values() if isinstance(made, Stored)}
        dead = [parts for parts in self._written if parts not in live]
        self._written = [parts for parts in self._written if parts in live]
        yield from self._residency.release(dead)

    def graph_in(self, direction: Direction) -> Plan[StoredGraph]:
        """Return the graph with the edges of that direction. It is made when it is first asked for."""
        view = View(direction=direction)
        if view != View() and view not in self._views:
            self._views[view] = yield from in_direction(self.context.workspace, self.context.graph, direction)
        return self._views.get(view, self.context.graph)

    def _make_view(self, view: View) -> Plan[StoredGraph]:
        workspace, graph = self.context.workspace, self.context.graph
        if view.half_life:
            graph = yield from recency_weighted(workspace, graph, view.half_life)
            graph = yield from in_direction(workspace, graph, view.direction)
        else:
            graph = yield from self.graph_in(view.direction)
        return (yield from sparsified(workspace, graph, view.sparsify)) if view.sparsify else graph

    def _cut_into_blocks(self, propagations: Sequence[Propagation]) -> Plan[None]:
        workspace, matrices = self.context.workspace, {(each.input.width, each.precision) for each in propagations}
        graph = yield from cut_if_needed(workspace, self.context.graph, matrices)
        self.context = replace(self.context, graph=graph)
        for view in dict.fromkeys(each.view for each in propagations if each.view != View()):
            self._views[view] = yield from cut_if_needed(workspace, self._views[view], matrices)

    def _widen(
        self, propagation: Propagation, depths: dict[int, Sequence[str]], later: Sequence[Layer], *, saved: bool
    ) -> None:
        """Replaces the sampled groups by all rows where that saves work."""
        graph, samples, deepest = self.context.graph, self.context.samples, max(depths)
        goes_on = any(layer.propagation == propagation and layer.depth > deepest for layer in later)
        size = value_bytes(propagation.precision) * graph.nodes * propagation.input.width * len(depths)
        for depth, groups in depths.items():
            sampled = sum(map(samples.size, groups))
            overlap = graph.shards == 1 and graph.nodes <= min(sampled, _SMALL_GRAPH_NODES)
            is_dear = saved and depth > _CHEAP_LAYERS and (bool(later) or self._residency.fits(size))
            if groups and (ALL_ROWS in groups or overlap or is_dear or (goes_on and depth == deepest)):
                depths[depth] = [ALL_ROWS]
        if goes_on and depths[deepest] and not propagation.mixes_columns:
            self._resumable.add(Layer(propagation, deepest))

    def _resumed_from(self, propagation: Propagation, depths: Collection[int]) -> Layer | None:
        below = [
            layer
            for layer in self._resumable
            if layer.propagation == propagation and layer.depth < min(depths) and layer in self._layers
        ]
        return max(below, key=lambda layer: layer.depth, default=None)

    def _prepare(self, start: _Start) -> Plan[None]:
        if start in self._inputs:
            return
        context = replace(self.context, graph=(yield from self.graph_in(start.direction)))
        defined = start.input.define(context.graph)
        if isinstance(defined, SubspaceIteration):
            made = yield from iterate(context, self._residency, defined)
            self._written += [made.matrix.parts] if isinstance(made, Stored) else []
        else:
            made = yield from defined.prepare(context)
        self._inputs[start] = made

    def _propagate(self, propagation: Propagation, groups: Groups) -> Plan[None]:
        context = replace(self.context, graph=self._views.get(propagation.view, self.context.graph))
        origin, trained = self._inputs.get(_Start.of(propagation), propagation.input), None
        groups = dict(sorted(groups.items()))
        if propagation.mixes_columns:
            made, trained = yield from neural_layers(context, propagation, origin, max(groups))
            passes = [ColumnPass(context, made[depth], {depth: groups[depth]}, first=depth) for depth in groups]
        else:
            operator, start, first = GraphOperator(propagation, context.graph), origin, 0
            if below := self._resumed_from(propagation, groups):
                tiles = self._layers[below]
                origin, start, first = tiles.start, Stored(tiles.key, tiles.matrix(ALL_ROWS)), below.depth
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
                    uses_columns=propagation.input.uses_features or isinstance(propagation.input, Stored),
                    trained=trained,
                )

    def _write(self, propagation: Propagation, columns: ColumnPass) -> Plan[Parts]:
        if not any(columns.groups.values()):
            return ()
        context = columns.context
        is_sampled = any(ALL_ROWS not in groups for groups in columns.groups.values())
        folder = context.workspace.folder(
            "embed", context.graph, propagation, columns.groups, context.samples if is_sampled else None
        )
        parts = yield from write_layers(columns, folder, self._residency)
        self._written.append(parts)
        return parts

    def _fit(self, exprs: list[Expr], *, is_read: bool) -> Plan[dict[Expr, Embedded]]:
        """Level by level, since an expression is fitted on the results of those inside it."""
        context, embedded = self.context, dict[Expr, Embedded]()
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
    rows, width = context.samples.size(Calibration.name), sum(part.width for part in result.parts)
    return Unit(
        context.workspace.folder("fit", result) / "readouts.json",
        partial(result.fit, seed=context.workspace.seed),
        on_actor=True,
        # The rows, a float64 copy of them, and an eigendecomposition with its work space.
        holds=4 * rows * (result.read_width + 2 * width) + 40 * width**2,
        advice="lower `dim`, or leave `whiten` out",
        disk=4 * width * result.width,
    )
