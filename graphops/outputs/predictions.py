"""The `predictions` output: a prediction for every node, and its score on labels that the models did not see."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.embedding.passes import block_rows
from graphops.graph import TEST, blocks
from graphops.io.location import Location
from graphops.matrix.arrays import Array, take_rows
from graphops.outputs.base import Output, Written
from graphops.outputs.monitoring import NodeScores
from graphops.outputs.node_task import NodeFeatures, NodeTask
from graphops.outputs.parts import write_parts
from graphops.outputs.prediction_checks import (
    CHECKED_ROWS,
    Unlabelled,
    node_score_name,
)
from graphops.partition.stored import StoredGraph
from graphops.predict.assessment import Assessment, describe, distribution
from graphops.predict.folds import LEAST_LABELS
from graphops.predict.pipeline import SavedPredictor, score_and_write, train
from graphops.predict.predictors import PREDICTORS
from graphops.predict.reasons import MOST_REASONS, effects, importance, strongest
from graphops.predict.saving import Learnt, Unseen
from graphops.predict.table import class_metadata, prediction_columns
from graphops.predict.training import Models, NodeAnswerer
from graphops.runtime.bundle import Bundle, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.sampling.anchors import Anchors
from graphops.sampling.base import Sample
from graphops.sampling.labelled import TESTED, TRAINING, LabelSample
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Estimate
from graphops.settings import MAX_SAMPLE, require_range

_SCORED_ON = {
    TESTED: "test nodes",
    TRAINING: "labelled nodes, each by a model that did not see it",
    Unseen.name: "labels that the saved predictor has not seen",
}
_PART_ROWS = 1 << 18  # the most rows in one file; a judgement
# Feature importance is measured on at most this many rows, and about this many rows × groups. Both are judgements.
_EXPLAINED_ROWS = 1000
_EXPLAINED_VALUES = 40_000


@dataclass(frozen=True)
class Predictions(Output):
    """The job's `predict` section, which trains a predictor or loads the recipe's, and applies it to every node."""

    folder = "predictions"
    purpose = "labels"

    rows: int = 50_000  # the most labels to learn from
    model: str = "auto"
    reasons: int = 0  # the number of reasons to list for each row
    refit: bool = False  # whether to train again even if the recipe has a predictor

    def __post_init__(self) -> None:
        require_range("predict.rows", self.rows, LEAST_LABELS, MAX_SAMPLE)
        require_range("predict.reasons", self.reasons, 0, MOST_REASONS)
        if self.model != "auto":
            PREDICTORS[self.model]

    def is_saved_in(self, kept: FittedModel | None) -> bool:
        """Return whether the recipe's predictor is used, instead of training a new one."""
        return bool(kept and kept.description.get("predictor") and not self.refit)

    def named_reasons(self, assessment: Assessment) -> list[str]:
        """Return the feature groups that a row's reasons may name.

        Each costs one more pass of the predictor, so only the most important ones overall are used.
        """
        return [each["name"] for each in assessment.get("importance", ())][: MOST_REASONS if self.reasons else 0]

    def samples(self, kept: FittedModel | None) -> Sequence[Sample]:
        if kept and self.is_saved_in(kept):
            return [Unseen(self.rows, kept), Learnt(min(self.rows, CHECKED_ROWS), kept), Unlabelled(kept)]
        return [LabelSample(TRAINING, self.rows), LabelSample(TESTED, self.rows, (TEST,)), Unlabelled(None)]

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        kept = context.workspace.kept if self.is_saved_in(context.workspace.kept) else None
        saved = SavedPredictor(kept, {}) if kept else None
        trained = yield from train(NodeTask(context, result, self.model, kept), saved)
        models = trained.table.open(trained.models)
        writing = self._write_predictions(trained.table, models, staging)
        scores, (summary, parts) = yield from score_and_write(trained, writing)
        drawn = context.samples.drawn
        group = trained.table.scored_group
        assessment = summary | scores.info
        assessment["is_from_saved_predictor"] = self.is_saved_in(kept)
        statement = f"by the saved predictor, and not scored on new labels, since {drawn[group]['reason']}"
        if assessment["scores"]:
            statement = f"{describe(assessment)}, on {assessment['scored']:,} {_SCORED_ON[group]}"
        if assessment.get("beats_baseline") is False:
            statement += ". That is no better than knowing nothing, so do not act on them"
        if result.saw_labels:
            statement += ". Its vectors were trained on the labels, so the predictor does not read them"
        statement += _describe_checks(assessment, has_unlabelled=context.samples.size(Unlabelled.name) > 0)
        return Written(parts, assessment, statement, models, None, NodeScores(scores.ref, node_score_name(models)))

    def _write_predictions(
        self, table: NodeFeatures, models: Models, staging: Location
    ) -> Plan[tuple[Assessment, list[Location]]]:
        """Summarise the final model, and then write every node's prediction. Return the summary and the files."""
        context = table.context
        folder = context.workspace.folder("predictions", models.key, context.samples, self.reasons, staging)
        summarising = Unit(folder / "summary.json", _summarise, (context, models), **table.scoring_resources)
        summary = (yield from run_unit(summarising)).info
        parts = yield from write_parts(
            context,
            folder,
            partial(_tables, context, models, self.named_reasons(summary), self.reasons),
            staging,
            one_row_each=not context.graph.subject,
            part_rows=_PART_ROWS,
            row_bytes=8 + 4 * models.target.columns + 24 * self.reasons,
            holds=table.bytes_per_prediction * min(context.graph.nodes, _block_rows(models)),
        )
        return summary, parts


def _describe_checks(assessment: Assessment, *, has_unlabelled: bool) -> str:
    """Return sentences on the estimated scores to append to the statement, each preceded by a full stop."""
    text = ""
    if (confirmed := assessment.get("confirmed")) and confirmed["estimated"]["value"] is not None:
        text += f". Without those labels, the estimate for them was {Estimate.from_json(confirmed['estimated']).text()}"
    if has_unlabelled and (estimated := assessment.get("estimated")) and estimated["value"] is not None:
        text += f". For the nodes without a label, the estimate is {Estimate.from_json(estimated).text()}"
    return text


def _block_rows(models: Models) -> int:
    return block_rows(models.inputs.layout.width + models.target.columns)


def _explain(models: Models, answerer: NodeAnswerer, nodes: np.ndarray, x: Array, names: Sequence[str]) -> np.ndarray:
    """Return the effect of each named feature group on each node's prediction."""
    groups = models.inputs.layout.groups()
    typical = Bundle(models.stacks[-1]).array("typical")
    row_effects = np.zeros((len(nodes), len(names)), np.float32)
    for positions, rows, stack in answerer.rows(nodes, x):
        row_effects[positions] = effects(
            stack, rows, typical, {name: groups[name] for name in names}, models.target.kind
        )
    return row_effects


def _summarise(writer: BundleWriter, context: Context, models: Models) -> Assessment:
    """Describe the final model without using labels: its members, its feature importance and its outputs' quantiles."""
    answerer = models.open()
    samples = context.samples
    assessment = Assessment(scores={})
    nodes = samples.rows(Anchors.name)
    names = list(models.inputs.layout.groups())
    if (is_answered := _is_asked(context.graph, nodes)).any():
        nodes = nodes[is_answered]
    x = answerer.reader.label_free(nodes)
    explained = slice(int(np.clip(_EXPLAINED_VALUES // len(names), 50, _EXPLAINED_ROWS)))
    assessment["model"] = "+".join(answerer.stacks[-1].used)
    assessment["importance"] = importance(_explain(models, answerer, nodes[explained], x[explained], names), names)
    assessment["distribution"] = distribution(np.nan_to_num(answerer(nodes, x)))
    return assessment


def _is_asked(graph: StoredGraph, nodes: np.ndarray) -> np.ndarray:
    """Mark the nodes that get a prediction. In a graph of linked tables, those are the labelled table's rows."""
    if graph.subject is None:
        return np.ones(len(nodes), bool)
    return graph.subject.is_asked(graph.take_ids(nodes)).to_numpy(zero_copy_only=False)


def _tables(
    context: Context, models: Models, names: list[str], reasons: int, shard: int, part: slice
) -> Iterator[pa.Table]:
    """Yield the predictions for one part of a shard, block by block."""
    graph = context.graph
    answerer = models.open()
    ids = graph.stored_ids(shard)
    first = graph.starts[shard]
    for rows in blocks(part.start, part.stop, _block_rows(models)):
        nodes = np.arange(rows.start, rows.stop)
        x = answerer.reader.label_free(rows)
        block_ids = ids[rows.start - first : rows.stop - first]
        if graph.subject:
            is_asked = _is_asked(graph, nodes)
            nodes = nodes[is_asked]
            x = take_rows(x, is_asked)
            block_ids = block_ids.filter(is_asked)
        columns = graph.subject.columns(block_ids) if graph.subject else graph.id_columns(block_ids)
        columns |= prediction_columns(models.target, answerer(nodes, x), answerer.stacks[-1].arrays)
        if reasons:
            columns["reasons"] = strongest(_explain(models, answerer, nodes, x, names), names, reasons)
        yield pa.table(columns, metadata=class_metadata(models.target))
