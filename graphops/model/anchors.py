"""Reads the anchor vectors of a saved model, and rebuilds them for models that were stored without them.

The *anchors* are a sample of nodes whose vectors a saved model keeps. A later run rotates its own vectors onto them, so
that all runs share one space. A *recipe* is a job with its saved model, and `kept` is that model once loaded.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from graphops.embedding.alignment import needs_alignment
from graphops.embedding.expression import Expr
from graphops.hashing import node_hash, smallest
from graphops.predict.saved_rows import LABELS, VECTORS, vectors_in
from graphops.predict.saving import saved_layout
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.keyed_rows import KeyedRows
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.sampling.anchors import Anchors
from graphops.sampling.labelled import KNOWN
from graphops.sampling.plan import Context

_SCANNED_ROWS = 1 << 14


def restore_anchors(context: Context, expr: Expr, training_rows: int) -> Plan[Context]:
    """Return the context with the anchor vectors of the job's recipe among its fits, if the expression needs them.

    `training_rows` is the largest number of labels that the recipe's predictor can have learnt from.
    """
    kept = context.workspace.kept
    if not (kept and needs_alignment(expr) and (kept.has("anchors/vectors") or kept.rows(VECTORS))):
        return context
    write = partial(_write_anchors, kept=kept, training_rows=training_rows, seed=context.workspace.seed)
    receipt = yield from run_unit(Unit(context.workspace.folder("anchors", training_rows) / "vectors.json", write))
    return replace(context, fits={**context.fits, Anchors.name: receipt.ref})


def _write_anchors(writer: BundleWriter, kept: FittedModel, training_rows: int, seed: int) -> None:
    anchors = kept.arrays("anchors/")
    if "vectors" in anchors:
        writer.add("keys", anchors["keys"])
        writer.add("vectors", anchors["vectors"])
        return
    # Release 0.3.0 kept anchor vectors only for refitted embeddings. It has every node's vector in float16, however.
    saved_vectors = kept.rows(VECTORS)
    assert saved_vectors
    is_found, rows = saved_vectors.find(anchors["keys"])
    writer.add("keys", anchors["keys"][is_found])
    writer.add("vectors", vectors_in(rows) + _shift_since_training(kept, saved_vectors, training_rows, seed))
    writer.add("is_rounded", np.ones(1, bool))


def _shift_since_training(kept: FittedModel, saved_vectors: KeyedRows, training_rows: int, seed: int) -> np.ndarray:
    """Return the vector that moves the saved vectors back to where the saved predictor expects them.

    Each night of release 0.3.0 saved that night's vectors beside the first night's predictor. The predictor knows
    the exact mean of the rows that it learnt from, which shows how far they have moved together since.
    """
    labels = kept.rows(LABELS)
    width = kept.manifest["width"]
    if not (labels and kept.manifest.get("predictor") and len(saved_layout(kept).embedding) == width):
        return np.zeros(width, np.float32)
    keys = np.empty(0, np.uint64)
    for _, _, rows in labels.scan(_SCANNED_ROWS * 64):
        keys = np.concatenate([keys, rows["key"]])
        keys = keys[smallest(node_hash(keys, seed, KNOWN), training_rows)]
    total = np.zeros(width)
    count = 0
    for some_keys in np.array_split(np.sort(keys), len(keys) // _SCANNED_ROWS + 1):
        rows = saved_vectors.find(some_keys)[1]
        total += vectors_in(rows).sum(axis=0, dtype=np.float64)
        count += len(rows)
    if not count:
        return np.zeros(width, np.float32)
    last_model = kept.predictor["folds"]["count"]
    expected_mean = kept.arrays(f"predictor/{last_model}/")["typical"][:width]
    return (expected_mean - total / count).astype(np.float32)
