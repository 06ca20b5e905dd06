"""Embedding recipes. Equal inputs, propagations and fits are done once, however many recipes use them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from graphops.embedding.embedded import Embedded
from graphops.embedding.inputs import Input, Stored
from graphops.embedding.layer import run_layer
from graphops.embedding.locality import with_locality
from graphops.embedding.passes import Tiles, column_pass
from graphops.embedding.recipe import Layer, Propagation, Recipe
from graphops.embedding.sharded_layer import ShardedSteps, graph_operator
from graphops.embedding.training.plan import train
from graphops.partition.views import sparsified
from graphops.sampling.base import Calibration
from graphops.sampling.plan import Context
from graphops.store.units import PROCESS_BYTES, Plan, Unit, run_units, side_by_side

_LAYERS_OF_A_FIT = 8  # at least, in an input that is fitted to the graph

Depths = Mapping[Propagation, set[int]]


def embed_recipes(
    context: Context, recipes: Collection[Recipe], groups: Collection[str]
) -> Plan[dict[Recipe, Embedded]]:
    """Only the rows of `groups` are written."""
    nested = list(dict.fromkeys(inner for recipe in recipes for inner in recipe.recipes()))
    fitted = [recipe for recipe in nested if recipe.has_fit and recipe not in context.fits]
    calibrated = {layer.propagation for recipe in fitted for layer in recipe.layers()}
    depths: Depths = defaultdict(set)
    # The deepest go first, so that short work fills the gaps at the end.
    for layer in sorted((layer for recipe in recipes for layer in recipe.layers()), key=lambda layer: -layer.depth):
        depths[layer.propagation].add(layer.depth)
    wanted = {
        each: sorted({*groups, Calibration.name} if each in calibrated and groups else {*groups}) for each in depths
    }

    work = sum(
        each.input.width * (max(depths[each]) + _LAYERS_OF_A_FIT * each.input.is_refitted)
        for each in depths
        if groups and not each.sparsify
    )
    context = replace(
        context,
        graph=(yield from with_locality(context.workspace, context.graph, work)),
        workspace=replace(
            context.workspace, may_hold=context.workspace.may_hold and sum(map(len, depths.values())) == 1
        ),
    )
    sparsifiers = list(dict.fromkeys(each.sparsify for each in depths if each.sparsify))
    views = yield from side_by_side(sparsified(context.workspace, context.graph, how) for how in sparsifiers)
    graphs = {None: context.graph} | dict(zip(sparsifiers, views, strict=True))

    def from_input(start: Input) -> Plan[dict[Layer, Tiles]]:
        prepared = (
            (yield from start.prepare(context)) if groups or any(each.mixes_columns for each in depths) else start
        )
        found = yield from side_by_side(
            _propagate(
                replace(context, graph=graphs[each.sparsify]), each, prepared, sorted(depths[each]), wanted[each]
            )
            for each in depths
            if each.input == start
        )
        return {layer: tiles for some in found for layer, tiles in some.items()}

    computed = yield from side_by_side(map(from_input, dict.fromkeys(each.input for each in depths)))
    return (
        yield from _fit(
            context, nested, bool(groups), {layer: tiles for some in computed for layer, tiles in some.items()}
        )
    )


def _propagate(
    context: Context, propagation: Propagation, start: Input, depths: Sequence[int], groups: Sequence[str]
) -> Plan[dict[Layer, Tiles]]:
    origin = start
    trained = (yield from train(context, propagation, start)) if propagation.train else None
    if not propagation.mixes_columns:
        tiles = yield from column_pass(
            context,
            start,
            depths,
            groups,
            operator=partial(graph_operator, propagation, context.graph),
            operator_key=propagation.aggregator,
            precision=propagation.precision,
            may_hold=context.workspace.may_hold,
        )
    else:
        tiles = {}
        for depth in range(depths[-1] + 1):
            if depth:
                steps = ShardedSteps(context, propagation, depth, trained.checkpoint if trained else None)
                start = yield from run_layer(propagation, steps, start)
            if depth in depths:
                tiles[depth] = (yield from column_pass(context, start, [0], groups, operator_key=propagation))[0]
    return {
        Layer(propagation, depth): replace(
            tiles[depth],
            uses_columns=propagation.input.uses_features or isinstance(propagation.input, Stored),
            start=origin,
            has_mlp=bool(propagation.hidden),
            trained=trained,
            depth=depth,
        )
        for depth in depths
    }


def _fit(
    context: Context, recipes: list[Recipe], is_read: bool, layers: Mapping[Layer, Tiles]
) -> Plan[dict[Recipe, Embedded]]:
    """Level by level, since a recipe is fitted on the results of those inside it."""
    embedded: dict[Recipe, Embedded] = {}
    while waiting := [recipe for recipe in recipes if recipe not in embedded]:
        ready = [recipe for recipe in waiting if all(part in layers or part in embedded for part in recipe.parts)]
        for recipe in ready:
            parts = (layers[part] if isinstance(part, Layer) else embedded[part] for part in recipe.parts)
            embedded[recipe] = Embedded(
                tuple(parts), recipe.readouts, recipe.width, context.fits.get(recipe), context.workspace.device
            )
        fitted = [recipe for recipe in ready if is_read and recipe.has_fit and recipe not in context.fits]
        receipts = yield from run_units(_fit_unit(context, embedded[recipe]) for recipe in fitted)
        for recipe, receipt in zip(fitted, receipts, strict=True):
            embedded[recipe] = replace(embedded[recipe], fitted=receipt.ref)
    return embedded


def _fit_unit(context: Context, result: Embedded) -> Unit[None]:
    rows, width = context.samples.size(Calibration.name), sum(part.width for part in result.parts)
    return Unit(
        context.workspace.folder("fit", result) / "readouts.json",
        partial(result.fit, seed=context.workspace.seed),
        on_actor=True,
        # The rows, a float64 copy of them, and an eigendecomposition with its work space.
        memory=PROCESS_BYTES + 4 * rows * (result.read_width + 2 * width) + 40 * width**2,
        advice="lower `dim`, or leave `whiten` out",
        disk=4 * width * result.width,
    )
