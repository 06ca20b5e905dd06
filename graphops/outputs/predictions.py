"""A prediction for every node.

The known labels are cut into folds, and a model is trained without each. A node whose label was used gets the model
that never saw it, and every other node gets the mean of all. So no node's label reaches its own prediction.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.errors import InputError
from graphops.hashing import node_hash
from graphops.io.labels import Target
from graphops.io.vectors import as_lists
from graphops.metrics.classification import grade_all
from graphops.outputs.base import Output, Written
from graphops.outputs.parts import write_parts
from graphops.outputs.vectors import reading_memory, rows_with_ids
from graphops.run.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import Sample
from graphops.sampling.labelled import NO_LABELS, Taught, Tested
from graphops.sampling.plan import Context
from graphops.scoring.estimate import EstimateJson
from graphops.spec import MAX_SAMPLE, require_range
from graphops.store.bundle import Bundle, BundleRef, BundleWriter
from graphops.store.location import Location

FOLDS = 5
_LEAST_LABELS = 10
_PART_ROWS = 1 << 18


@dataclass(frozen=True)
class Predictions(Output):
    folder = "predictions"
    purpose = "labels"
    rows: int = 50_000  # the most labels to learn from

    def __post_init__(self) -> None:
        require_range("predict.rows", self.rows, _LEAST_LABELS, MAX_SAMPLE)

    def samples(self) -> Sequence[Sample]:
        return [Taught(self.rows), Tested(self.rows)]

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        target, taught = context.graph.target, context.samples.drawn[Taught.name]
        if not target or taught["reason"]:
            raise InputError(f"predict needs labels to learn from, but {taught['reason'] or NO_LABELS}")
        folder = context.workspace.folder("predict", result, context.samples, staging)
        holds = 4 * taught["distinct"] * (2 * result.read_width + 2 * result.width + 6 * target.columns)
        fits = (partial(_fit, context=context, result=result, fold=fold) for fold in range(FOLDS))
        models = refs((yield from run_units(units_for(folder, "model", fits, on_actor=True, holds=holds))))
        has_test = bool(context.samples.drawn[Tested.name]["sizes"])
        group = Tested.name if has_test else Taught.name
        grade = partial(_grade, context=context, result=result, models=models, group=group)
        graded = yield from run_unit(
            Unit(folder / "scores.json", grade, on_actor=True, holds=holds, expected=dict[str, EstimateJson]())
        )
        parts = yield from write_parts(
            context,
            folder,
            partial(_tables, context, result, models),
            staging,
            part_rows=_PART_ROWS,
            row_bytes=8 + 4 * target.columns,
            holds=reading_memory(result, context.graph.nodes) + 16 * min(context.graph.nodes, 1 << 15) * target.columns,
        )
        on = "test nodes" if has_test else "labelled nodes, each by the model that did not see it"
        return Written(parts, graded.info, f"scored on {context.samples.size(group):,} {on}")


def _folds(context: Context) -> np.ndarray:
    keys = context.samples.known(Taught.name)["keys"]
    return node_hash(keys, context.workspace.seed, "folds") % FOLDS


def _fit(writer: BundleWriter, context: Context, result: Embedded, fold: int) -> None:
    from graphops.matrix.devices import require_device
    from graphops.scoring.predictor import fit_predictor

    target, workspace, others = context.graph.target, context.workspace, _folds(context) != fold
    assert target
    if len(others) < _LEAST_LABELS or others.sum() < 2:
        raise InputError(f"predict needs at least {_LEAST_LABELS} labels to learn from, and has {len(others)}")
    h, y = result.rows(Taught.name)[others], context.samples.known(Taught.name)["labels"][others]
    device = str(require_device(workspace.device))
    weights = fit_predictor(h, y, target.kind, target.columns, seed=workspace.seed ^ fold, device=device)
    for name, values in weights.items():
        writer.add(name, values)


class _Models:
    def __init__(self, context: Context, models: Sequence[BundleRef]) -> None:
        assert context.graph.target
        self._kind = context.graph.target.kind
        self._weights = [Bundle(ref).arrays() for ref in models]
        taught, folds = context.samples.rows(Taught.name), _folds(context)
        self._unseen = [taught[folds == fold] for fold in range(FOLDS)]

    def __call__(self, nodes: np.ndarray, h: np.ndarray) -> np.ndarray:
        from graphops.scoring.predictor import predict

        outputs = [predict(weights, h, self._kind) for weights in self._weights]
        mean = sum(outputs[1:], outputs[0]) / np.float32(FOLDS)
        for output, unseen in zip(outputs, self._unseen, strict=True):
            own = np.isin(nodes, unseen)
            mean[own] = output[own]
        return mean


def _grade(
    writer: BundleWriter, context: Context, result: Embedded, models: Sequence[BundleRef], group: str
) -> dict[str, EstimateJson]:
    target = context.graph.target
    assert target
    output = _Models(context, models)(context.samples.rows(group), result.rows(group)).astype(np.float64)
    if target.kind != "real":
        output = np.log(output.clip(1e-30)) if target.kind == "classes" else output - 0.5
    grades = grade_all(target.kind, output, context.samples.known(group)["labels"])
    return {name: measured.reported() for name, measured in grades.items()}


def _tables(
    context: Context, result: Embedded, models: Sequence[BundleRef], shard: int, part: slice
) -> Iterator[pa.Table]:
    target, model = context.graph.target, _Models(context, models)
    assert target
    metadata = {"classes": json.dumps(target.class_values().to_pylist(), default=str)} if target.classes else None
    for rows, ids, vectors in rows_with_ids(context.graph, result, shard, part):
        yield pa.table(ids | _columns(target, model(np.arange(rows.start, rows.stop), vectors)), metadata=metadata)


def _columns(target: Target, output: np.ndarray) -> dict[str, pa.Array]:
    if target.kind == "real":
        return {"prediction": as_lists(output) if target.columns > 1 else pa.array(output[:, 0])}
    if target.kind == "classes":
        prediction = target.class_values().take(output.argmax(axis=1))
    elif target.classes:
        offsets = np.concatenate([[0], np.cumsum((output > 0.5).sum(axis=1))])
        prediction = pa.ListArray.from_arrays(offsets, target.class_values().take(np.nonzero(output > 0.5)[1]))
    else:
        prediction = as_lists((output > 0.5).astype(np.int8))
    return {"prediction": prediction, "probabilities": as_lists(output)}
