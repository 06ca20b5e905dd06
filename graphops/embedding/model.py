"""Storing the fitted parts of an embedding in a recipe, and restoring them for a later graph.

A recipe is the saved model with which a later run produces vectors in the same space. It keeps two things. The *fits*
are the arrays that were learned from the graph: the scaling of the input, any trained weights, and the parameters of
the readouts. The *anchors* are a sample of nodes, on whose saved vectors a later run aligns its own (see `alignment`).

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


def _storable_parts(expr: Expr, position: str = "0") -> Iterator[tuple[str, object]]:
    """Yield (prefix, part) for each part of an expression whose fit a recipe may store, whether or not it has one.

    A part is an `Expr` (for its readouts), an `Input` (for its scaling) or a `Propagation` (for its trained weights).
    The prefix begins the names of that part's arrays in the recipe.
    """
    if expr.keeps_its_fit:
        yield f"fits/{position}/readouts/", expr
    for number, part in enumerate(expr.parts):
        if isinstance(part, Expr):
            yield from _storable_parts(part, f"{position}.{number}")
        else:
            yield f"fits/{position}.{number}/input/", part.propagation.input
            yield f"fits/{position}.{number}/weights/", part.propagation


def _parts_with_fits(expr: Expr, result: Embedded) -> Iterator[tuple[object, BundleRef | None]]:
    """Yield (part, fit) for each part of a computed expression. The fit is a bundle of arrays, or None."""
    yield expr, result.fitted
    for part, computed in zip(expr.parts, result.parts, strict=True):
        if isinstance(part, Expr):
            assert isinstance(computed, Embedded)
            yield from _parts_with_fits(part, computed)
        else:
            assert not isinstance(computed, Embedded)
            yield part.propagation.input, computed.start.fitted if isinstance(computed.start, Stored) else None
            yield part.propagation, computed.trained.checkpoint if computed.trained else None


def space_changes_between_runs(context: Context, expr: Expr, result: Embedded) -> bool:
    """Return whether the next run of the same job would put its vectors in another space.

    That happens if the job has no recipe, and the embedding's axes depend on something that is fitted to the graph.
    """
    has_fits = any(ref and _refit_changes_axes(part) for part, ref in _parts_with_fits(expr, without_alignment(result)))
    return (expr.is_refitted or has_fits) and context.workspace.kept is None


def _refit_changes_axes(part: object) -> bool:
    """Return whether refitting this part on another graph would change the embedding's axes."""
    if not isinstance(part, Expr):
        return True
    return any(readout.is_fitted and not readout.follows_random_features for readout in part.readouts)


def arrays_to_keep(context: Context, expr: Expr, result: Embedded, anchor_rows: np.ndarray) -> dict[str, np.ndarray]:
    """Return the recipe's arrays for an embedding: its fits, and its anchors."""
    # A part that occurs twice is stored once. The optimiser's state ("adam/") is needed only to resume training.
    fits = dict(_parts_with_fits(expr, without_alignment(result)))
    arrays: dict[str, np.ndarray] = {}
    stored: set[object] = set()
    for prefix, part in _storable_parts(expr):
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
    parts = [(prefix, part) for prefix, part in _storable_parts(expr) if kept.has(prefix)]
    units = [
        Unit(folder / f"fit-{i}.json", partial(copy_arrays, kept=kept, prefix=part[0])) for i, part in enumerate(parts)
    ]
    check = Unit(folder / "anchors.json", partial(_require_compatible_recipe, context=context, kept=kept, expr=expr))
    *receipts, _ = yield from run_units([*units, check])
    return replace(context, fits={part: receipt.ref for (_, part), receipt in zip(parts, receipts, strict=True)})


def copy_arrays(writer: BundleWriter, kept: FittedModel, prefix: str) -> None:
    """Copy the arrays of the recipe `kept` whose names start with `prefix` into a bundle."""
    for name, values in kept.arrays(prefix).items():
        writer.add(name, values)


def _require_compatible_recipe(writer: BundleWriter, context: Context, kept: FittedModel, expr: Expr) -> None:
    """Refuse the recipe `kept` if its width differs, or if too few of its anchor nodes are left in this graph.

    Half of the anchors must be left, but never more than the larger of `_ENOUGH_ANCHORS` and the embedding's width.
    """
    if expr.width != kept.manifest["width"]:
        raise InputError(f"the recipe was fitted for {kept.manifest['width']} columns, and this job gives {expr.width}")
    if not expr.is_refitted and all(layer.propagation.input.uses_features for layer in expr.layers()):
        return  # the stored fits embed any node from its features, so no anchors are needed
    saved_keys = kept.arrays("anchors/")["keys"]
    surviving = int(np.isin(saved_keys, context.samples.known(Anchors.name)["keys"]).sum())
    if surviving < (needed := min(-(-len(saved_keys) // 2), max(expr.width, _ENOUGH_ANCHORS))):
        raise InputError(
            f"only {surviving:,} of the recipe's {len(saved_keys):,} anchor nodes are in this graph, "
            f"and {needed:,} are needed to keep its space. "
            "Check the ids, use a later night's recipe, or start again without one"
        )
