"""Computing what a run keeps for later runs: sketches of the chosen results, and the saved model's contents.

A *result* is one candidate embedding, and its *sketch* summarises it on the *anchors*, a sample of nodes by which runs
are compared. The *shortcut* is the linear map that estimates a new node's vector. A *recipe* is a job with its saved
model, and `kept` is the loaded model of the recipe that is being run, if there is one.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple, NotRequired

import numpy as np

from graphops.embedding.alignment import needs_alignment
from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import Expr
from graphops.embedding.model import arrays_to_keep, space_changes_between_runs
from graphops.embedding.source import Stored
from graphops.errors import RunError
from graphops.io.location import Location
from graphops.matrix.arrays import on_host
from graphops.outputs.node_rows import StagedRows, write_rows
from graphops.outputs.parts import is_staged
from graphops.outputs.prediction_checks import REFERENCE
from graphops.outputs.saved_arrays import StagedArrays, write_arrays
from graphops.outputs.self_test import node_inputs, vector_collapse
from graphops.outputs.sketches import sketch_rows
from graphops.outputs.summary import Picture, Sketch, picture, sketch
from graphops.outputs.vectors import save_ids
from graphops.partition.stored import StoredGraph
from graphops.predict.node_predictor import Models
from graphops.predict.own_columns import OwnColumns, own_columns
from graphops.predict.saved_rows import (
    LABELS,
    PASSED_ON,
    POPULARITIES,
    POPULARITY_FIELDS,
    VECTORS,
    label_fields,
    passed_on_fields,
)
from graphops.predict.saving import model_arrays, open_labels, open_passed_on
from graphops.predict.shortcut import READ_VALUES, Closeness, fit_shortcut
from graphops.predict.stack import prefixed
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, side_by_side
from graphops.sampling.anchors import Anchors
from graphops.sampling.plan import Context
from graphops.update.edge_index import EDGES, write_edge_index
from graphops.update.error import ERROR_SAMPLE, error_sample
from graphops.update.running_rows import RUNNING, write_running_rows
from graphops_workflows.stages.variants import GraphVariant
from graphops_workflows.stages.write import Choice, Staged

_WIDEST_SHORTCUT = 4096  # wider vectors get no map for new nodes, whose fit needs memory of width²; a judgement
_LAST_NIGHT = "last night/"  # the prefix of the recipe's arrays against which the next run tests its vectors


class Packed(StagedArrays):
    """The staged file of the saved model's arrays, with what was measured while it was made."""

    picture: Picture
    shortcut: Closeness | None
    collapse: NotRequired[str]  # why the vectors must not be published, if they have collapsed


class Artifacts(NamedTuple):
    """The sketches, and the staged contents of the saved model."""

    sketches: dict[str, Sketch]
    packed: Packed
    rows: Mapping[str, StagedRows]
    ids: list[Location]  # the files of the nodes' ids, if the model makes lists
    models: Models | None


def keep(whole: GraphVariant, staged: Staged, choice: Choice, staging: Location) -> Plan[Artifacts]:
    """Stage the saved model of the recommended result, and sketch it and each saved result.

    Raise `RunError` if a recipe's vectors have collapsed since its previous run.
    """
    context = whole.context
    chosen = choice.recommended
    results = staged.results
    chosen_outputs = {output: written for output, written in staged.outputs.items() if choice.outputs[output] == chosen}
    models = next((written.models for written in chosen_outputs.values() if written.models), None)
    checks = next((written.node_scores.ref for written in chosen_outputs.values() if written.node_scores), None)
    rows = (yield from _predictor_rows(context, models, staging)) if models else {}
    own = models.inputs.own if models else OwnColumns()
    ids = []
    if staged.vector_rows:
        rows[VECTORS] = staged.vector_rows
        if not models and any(layer.propagation.input.uses_features for layer in whole.exprs[chosen].layers()):
            own = yield from own_columns(context, with_brief=False)
        for listable in (written.listable for written in chosen_outputs.values() if written.listable):
            ids = yield from save_ids(context, staging, results[chosen].read_width)
            if context.graph.has_times or context.graph.among:
                folder = context.workspace.folder("rows", listable.popular.receipt, staging)
                rows[POPULARITIES] = yield from write_rows(
                    context, folder, POPULARITY_FIELDS, listable.open_popularities, staging
                )

    neighbourhood = yield from whole.evaluator.graph_in(whole.exprs[chosen].direction)
    # Linked tables, typed graphs and lists are always recomputed, so their models need nothing for updates.
    is_always_full = context.graph.subject or context.graph.types or ids
    if VECTORS in rows and not is_always_full and results[chosen].width <= _WIDEST_SHORTCUT:
        writing = [
            write_running_rows(context, neighbourhood, own, models, staging),
            write_edge_index(context, staging),
        ]
        rows[RUNNING], rows[EDGES] = yield from side_by_side(writing)
    names = list(dict.fromkeys([chosen, *choice.saved]))
    holds = {name: 16 * context.samples.size(Anchors.name) * results[name].read_width for name in names}
    key = [[part["checksum"] for part in each.parts] for each in rows.values()], models and models.key
    width = min(results[chosen].width, _WIDEST_SHORTCUT) + (own.full.width if own.full else 0)
    packing = Unit(
        context.workspace.folder("keep", results[chosen], chosen, staging, key) / "recipe.json",
        partial(
            _pack, context, whole.exprs[chosen], results[chosen], (models, own, rows), checks, neighbourhood, staging
        ),
        on_actor=True,
        holds=holds[chosen]
        + bool(staged.vector_rows) * (8 * min(READ_VALUES, context.graph.nodes * width) + 24 * width**2),
        expected=Packed(
            name="", size=0, checksum="", arrays=[], picture=Picture(x=[], y=[], groups=[], names=[]), shortcut=None
        ),
        intact=partial(is_staged, staging=staging),
    )
    sketching = [
        Unit(
            context.workspace.folder("keep", results[name], name) / "sketch.json",
            partial(_sketch, context, whole.exprs[name], results[name]),
            on_actor=True,
            holds=holds[name],
            expected=Sketch(keys="", vectors="", afresh=False),
        )
        for name in names
    ]
    packed, *sketches = yield [packing, *sketching]
    if reason := packed.info.get("collapse"):
        raise RunError(f"nothing was published, because {reason}")
    by_name = {str(name): receipt.info for name, receipt in zip(names, sketches, strict=True)}
    return Artifacts(by_name, packed.info, rows, ids, models)


def _predictor_rows(context: Context, models: Models, staging: Location) -> Plan[dict[str, StagedRows]]:
    """Write the saved model's records of the training labels, and of what each node passes to its neighbours."""
    tables = {LABELS: (label_fields(models.target), partial(open_labels, models))}
    if models.inputs.messages:
        tables[PASSED_ON] = passed_on_fields(models.inputs.layout), partial(open_passed_on, context.graph, models)
    rows = {}
    for name, (fields, open_values) in tables.items():
        folder = context.workspace.folder("rows", name, models.key, staging)
        rows[name] = yield from write_rows(context, folder, fields, open_values, staging)
    return rows


def _sketch(context: Context, expr: Expr, result: Embedded, writer: BundleWriter) -> Sketch:
    keys = context.samples.known(Anchors.name)["keys"]
    return sketch(keys, result.device_rows(Anchors.name), afresh=space_changes_between_runs(context, expr, result))


def _pack(
    context: Context,
    expr: Expr,
    result: Embedded,
    fitted: tuple[Models | None, OwnColumns, Mapping[str, StagedRows]],
    checks: BundleRef | None,
    neighbourhood: StoredGraph,
    staging: Location,
    writer: BundleWriter,
) -> Packed:
    """Write all of the saved model's arrays to one staged file, and test the vectors against the previous run's."""
    models, own, rows = fitted
    anchor_rows = result.device_rows(Anchors.name)
    if needs_alignment(expr):  # the recipe stores these rows, so they leave the device anyway
        anchor_rows = on_host(anchor_rows)
    arrays = (
        arrays_to_keep(context, expr, result, anchor_rows) | own.arrays() | (model_arrays(models) if models else {})
    )
    current = node_inputs(context.graph, context.samples.rows(Anchors.name))
    current["sketches"] = on_host(sketch_rows(anchor_rows))
    arrays |= prefixed(_LAST_NIGHT, current)
    arrays |= prefixed(REFERENCE, Bundle(checks).arrays(REFERENCE)) if checks else {}
    for table, staged in rows.items():
        arrays[f"fences/{table}"] = np.concatenate([Bundle(each.ref).array("fences") for each in staged.receipts])
    closeness = None
    if VECTORS in rows and result.width <= _WIDEST_SHORTCUT and not expr.reads_types:
        shortcut, closeness = fit_shortcut(replace(context, graph=neighbourhood), result, own)
        arrays |= prefixed("shortcut/", shortcut)
    if RUNNING in rows:
        arrays |= prefixed(ERROR_SAMPLE, error_sample(neighbourhood))
    labels = context.samples.known(Anchors.name).get("labels")
    packed = Packed(
        **write_arrays(writer, arrays, staging),
        picture=picture(anchor_rows, labels, context.graph.target),
        shortcut=closeness,
    )
    # Outside vectors are an input of the job, so their changes are left for `check` to report.
    is_outside = any(isinstance(layer.propagation.input, Stored) for layer in expr.layers())
    kept = context.workspace.kept
    if (
        kept
        and kept.has(_LAST_NIGHT)
        and not is_outside
        and (reason := vector_collapse(kept.arrays(_LAST_NIGHT), current))
    ):
        packed["collapse"] = reason
    return packed
