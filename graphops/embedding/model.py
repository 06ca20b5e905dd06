"""Storing the fitted parts of an embedding in a recipe, and restoring them for a later graph.

A fit is named by its position in the expression, as in `fits/0.2/readouts/`, so that renaming code breaks no recipe.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from graphops.embedding.alignment import anchor_vectors_to_keep, needs_alignment, without_alignment
from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import Expr
from graphops.embedding.source import Stored
from graphops.errors import InputError
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, Unit, run_units
from graphops.sampling.anchors import Anchors
from graphops.sampling.plan import Context

# This many surviving anchors, or the embedding's width if larger, are enough even if most are gone. It is a judgement.
_ENOUGH_ANCHORS = 256


def _fitted_parts(expr: Expr, position: str = "0") -> Iterator[tuple[str, object]]:
    """Yield each part of an expression whose fit a recipe may store, after the prefix of its arrays."""
    if expr.keeps_its_fit:
        yield f"fits/{position}/readouts/", expr
    for number, part in enumerate(expr.parts):
        if isinstance(part, Expr):
            yield from _fitted_parts(part, f"{position}.{number}")
        else:
            yield f"fits/{position}.{number}/input/", part.propagation.input
            yield f"fits/{position}.{number}/weights/", part.propagation


def _fits_of(expr: Expr, result: Embedded) -> Iterator[tuple[object, BundleRef | None]]:
    """Yield each part of an expression with the bundle of its fit, or None if it has none."""
    yield expr, result.fitted
    for part, computed in zip(expr.parts, result.parts, strict=True):
        if isinstance(part, Expr):
            assert isinstance(computed, Embedded)
            yield from _fits_of(part, computed)
        else:
            assert not isinstance(computed, Embedded)
            yield part.propagation.input, computed.start.fitted if isinstance(computed.start, Stored) else None
            yield part.propagation, computed.trained.checkpoint if computed.trained else None


def is_fitted_afresh(context: Context, expr: Expr, result: Embedded) -> bool:
    """Return whether tomorrow's run of the same job would put its vectors in another space."""
    has_fits = any(ref and _chooses_axes(part) for part, ref in _fits_of(expr, without_alignment(result)))
    return (expr.is_refitted or has_fits) and context.workspace.kept is None


def _chooses_axes(part: object) -> bool:
    """Return whether refitting this part on another graph would change the embedding's axes."""
    if not isinstance(part, Expr):
        return True
    return any(readout.is_fitted and not readout.follows_random_features for readout in part.readouts)


def arrays_to_keep(context: Context, expr: Expr, result: Embedded, anchor_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the recipe's arrays for an embedding: its fits, and its anchors."""
    fits = dict(_fits_of(expr, without_alignment(result)))
    arrays: dict[str, np.ndarray] = {}
    stored: set[object] = set()
    for prefix, part in _fitted_parts(expr):
        if (ref := fits[part]) and part not in stored:
            stored.add(part)
            arrays |= {prefix + name: values for name, values in Bundle(ref).arrays().items() if "adam/" not in name}
    arrays["anchors/keys"] = context.samples.known(Anchors.name)["keys"]
    if needs_alignment(expr):
        arrays["anchors/vectors"] = anchor_vectors_to_keep(context, anchor_rows)
    return arrays


def restore_fits(context: Context, expr: Expr) -> Plan[Context]:
    """Return a context whose `fits` hold the recipe's fitted arrays, if the job has a recipe."""
    if not (kept := context.workspace.kept):
        return context
    folder = context.workspace.folder("kept", context.samples)
    parts = [(prefix, part) for prefix, part in _fitted_parts(expr) if kept.has(prefix)]
    units = [
        Unit(folder / f"fit-{i}.json", partial(copy_arrays, kept=kept, prefix=part[0])) for i, part in enumerate(parts)
    ]
    check = Unit(folder / "anchors.json", partial(_require_anchors, context=context, kept=kept, expr=expr))
    *receipts, _ = yield from run_units([*units, check])
    return replace(context, fits={part: receipt.ref for (_, part), receipt in zip(parts, receipts, strict=True)})


def copy_arrays(writer: BundleWriter, kept: FittedModel, prefix: str) -> None:
    """Store the recipe's arrays whose names start with `prefix` in a bundle."""
    for name, values in kept.arrays(prefix).items():
        writer.add(name, values)


def _require_anchors(writer: BundleWriter, context: Context, kept: FittedModel, expr: Expr) -> None:
    """Refuse a recipe of another width, or one with too few anchor nodes left in this graph for alignment."""
    if expr.width != kept.description["width"]:
        raise InputError(
            f"the recipe was fitted for {kept.description['width']} columns, and this job gives {expr.width}"
        )
    if not expr.is_refitted and all(layer.propagation.input.uses_features for layer in expr.layers()):
        return  # the stored fits embed any node from its features, so no anchors are needed
    old = kept.arrays("anchors/")["keys"]
    surviving = int(np.isin(old, context.samples.known(Anchors.name)["keys"]).sum())
    if surviving < (needed := min(-(-len(old) // 2), max(expr.width, _ENOUGH_ANCHORS))):
        raise InputError(
            f"only {surviving:,} of the recipe's {len(old):,} anchor nodes are in this graph, and {needed:,} are "
            "needed to keep its space. Check the ids, use a later night's recipe, or start again without one"
        )
