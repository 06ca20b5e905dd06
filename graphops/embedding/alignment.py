"""Rotating a run's vectors into the space of the run that made its recipe (the saved model).

The axes of some embeddings drift as the graph changes, which would make vectors from different runs incomparable. The
recipe therefore saves the vectors of a sample of a few thousand nodes, the *anchors*. Each later run finds the rotation
that brings its own vectors of those nodes closest to the saved ones (orthogonal Procrustes), and applies it to all
nodes.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import Expr, Fitted, Readout
from graphops.matrix.axes import nearest_rotation
from graphops.matrix.inliers import distances_from, inlier_mean, inlier_weights
from graphops.matrix.tiled import Scaled
from graphops.runtime.bundle import Bundle, BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.sampling.anchors import Anchors
from graphops.sampling.plan import Context

_WIDEST_ALIGNED = 4096  # A wider rotation has more unknowns than the anchors can determine.
_PULL_TO_IDENTITY = 1e-4  # As a share of the anchors' variance. It leaves directions that they do not span unturned.
_FLOAT16_PRECISION = 2.0**-10


@dataclass(frozen=True)
class Align(Readout):
    """Multiplies each row by the fitted rotation."""

    def apply(self, blocks: list[Scaled], fitted: Fitted) -> list[Scaled]:
        return [Scaled(blocks[0].values @ fitted["rotation"])]


def needs_alignment(expr: Expr) -> bool:
    """Return whether the axes of this expression drift as the graph changes.

    They do if a part is fitted to each graph anew. They also do if random features pass through several layers,
    since each new node then adds its own random vector to its whole community.
    """
    mixes_random_features = any(layer.depth > 1 and layer.propagation.input.is_random for layer in expr.layers())
    return (expr.is_refitted or mixes_random_features) and expr.width <= _WIDEST_ALIGNED


def without_alignment(result: Embedded) -> Embedded:
    """Return the result as it was before `align_onto_anchors`."""
    first = result.parts[0]
    return first if result.readouts == (Align(),) and isinstance(first, Embedded) else result


def align_onto_anchors(context: Context, expr: Expr, result: Embedded) -> Plan[Embedded]:
    """Return the result in the space of the job's recipe, or unchanged if the job has no anchors to follow."""
    if not (Anchors.name in context.fits and needs_alignment(expr)):
        return result
    unit = Unit(
        context.workspace.folder("turn", result) / "turn.json",
        partial(_fit_rotation, context=context, result=result),
        on_actor=True,
        holds=32 * context.samples.size(Anchors.name) * result.read_width + 64 * result.width**2,
    )
    rotation = yield from run_unit(unit)
    return Embedded((result,), (Align(),), result.width, rotation.ref, result.device)


def anchor_vectors_to_keep(context: Context, rows: np.ndarray) -> np.ndarray:
    """Return the anchor vectors for the next recipe: this run's `rows`, but the saved vector wherever there is one.

    Every run then aligns on the same vectors, so alignment errors do not accumulate from run to run.
    """
    positions, kept = _match_saved_anchors(context, rows)
    vectors = rows.copy()
    vectors[positions] = kept
    return vectors


def _match_saved_anchors(context: Context, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions among this run's anchors of those that the recipe also has, and their saved vectors."""
    stored = Bundle(context.fits[Anchors.name]).arrays() if Anchors.name in context.fits else {}
    if not stored:
        return np.empty(0, int), rows[:0]
    keys = context.samples.known(Anchors.name)["keys"]
    _, positions, saved_positions = np.intersect1d(keys, stored["keys"], return_indices=True)
    vectors = stored["vectors"][saved_positions]
    if "is_rounded" in stored:
        # Recipes of release 0.3.0 may have only float16 vectors. A new row that agrees within that rounding error is
        # the more precise record, and replaces the saved one.
        precision = _FLOAT16_PRECISION * np.abs(vectors).max(axis=1)
        is_same = np.abs(rows[positions] - vectors).max(axis=1) <= precision
        vectors[is_same] = rows[positions][is_same]
    return positions, vectors


def _fit_rotation(writer: BundleWriter, context: Context, result: Embedded) -> None:
    rows = result.rows(Anchors.name)
    positions, kept = _match_saved_anchors(context, rows)
    rotation = fit_rotation(rows[positions], kept) if len(kept) else np.eye(result.width)
    writer.add("0/rotation", rotation.astype(np.float32))


def fit_rotation(rows: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the orthogonal matrix Q for which rows·Q is closest to `targets`, with little weight on outliers."""
    weights = np.minimum(inlier_weights(rows), inlier_weights(targets))
    products = (weights[:, None] * rows).T @ targets
    variance = weights @ distances_from(inlier_mean(targets), targets) ** 2 / len(products)
    return nearest_rotation(products + np.eye(len(products)) * max(_PULL_TO_IDENTITY * variance, 1e-30))
