"""The `predictions` output: a prediction for every node, and its score on labels that the models did not see.

`kept` is the saved model of an earlier run, also called its recipe. A part is one Parquet file of the output.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.embedding.passes import block_rows
from graphops.errors import InputError
from graphops.graph import TEST, blocks, is_labelled
from graphops.io.features import Numeric
from graphops.io.labels import Target
from graphops.io.location import Location
from graphops.matrix.arrays import take_rows
from graphops.outputs.base import Output, Written
from graphops.outputs.highlights import HighlightedPart, MarkedTables, highlights_of_parts, write_with_highlights
from graphops.outputs.monitoring import NodeScores
from graphops.outputs.node_task import NodeFeatures, NodeTask
from graphops.outputs.parts import Part, part_units, write_part
from graphops.outputs.prediction_checks import (
    CHECKED_ROWS,
    Unlabelled,
    node_score_name,
)
from graphops.partition.stored import StoredGraph
from graphops.predict.assessment import Assessment, describe, distribution
from graphops.predict.decisions import DecisionRule, Payoff, has_two_classes
from graphops.predict.folds import LEAST_LABELS
from graphops.predict.node_explainer import LABEL_CODE, NodeExplainer, node_rule, readable_node_columns
from graphops.predict.node_predictor import Models, NodePredictor
from graphops.predict.pipeline import SavedModels, score_and_write, train
from graphops.predict.predictors import PREDICTORS
from graphops.predict.readable import ReadableFeature, ReadableSubject
from graphops.predict.reasons import MOST_REASONS, Importance, sample_size
from graphops.predict.saving import SavedTrainingSample, Unseen, saved_target
from graphops.predict.table import class_metadata, prediction_columns
from graphops.runtime.bundle import Bundle, BundleWriter
from graphops.runtime.recipe import FittedModel
from graphops.runtime.units import Plan, Unit, run_unit, run_units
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
_REASON_BYTES = 56  # three numbers and a name of about 40 letters, which these files do not compress
FEATURES = "features"  # the folder that `predict.features` asks for


@dataclass(frozen=True)
class Predictions(Output):
    """The job's `predict` section, which trains a predictor or loads the recipe's, and applies it to every node.

    Timed questions take their settings from it too.
    """

    folder = "predictions"
    purpose = "labels"

    rows: int = 50_000  # the most labels to learn from
    model: str = "auto"
    reasons: int = 0  # the number of reasons to list for each row. A question that does not set it gets three
    refit: bool = False  # whether to train again even if the recipe has a predictor
    payoff: Payoff | None = None  # sets the threshold of a yes-or-no target
    features: bool = False  # whether to write the features of timed questions

    def __post_init__(self) -> None:
        require_range("predict.rows", self.rows, LEAST_LABELS, MAX_SAMPLE)
        require_range("predict.reasons", self.reasons, 0, MOST_REASONS)
        if self.model != "auto":
            # Looking the name up raises an error if there is no such predictor.
            PREDICTORS[self.model]

    def is_saved_in(self, kept: FittedModel | None) -> bool:
        """Return whether the recipe's predictor is used, instead of training a new one."""
        return bool(kept and kept.manifest.get("predictor") and not self.refit)

    def require_applies(self, target: Target | None, *, is_timed: bool) -> None:
        """Refuse the keys that do not apply to the job's target. A list question has no `target`."""
        if self.payoff and not has_two_classes(target):
            found = target.describe() if target else "lists"
            raise InputError(f"predict.payoff needs a yes-or-no target, and this job predicts {found}. Remove it")
        if self.features and not (target and is_timed):
            advice = "To train your own model on a graph, use its embeddings/" if target else "Remove it"
            raise InputError(f"predict.features is for timed questions that ask for a class or a number. {advice}")

    def importance_to_save(self, assessment: Assessment) -> list[Importance]:
        """Return the groups of features from which a saved model chooses the reasons of new nodes."""
        return assessment.get("importance", [])[: MOST_REASONS if self.reasons else 0]

    def samples(self, kept: FittedModel | None) -> Sequence[Sample]:
        if kept and self.is_saved_in(kept):
            return [Unseen(self.rows, kept), SavedTrainingSample(min(self.rows, CHECKED_ROWS), kept), Unlabelled(kept)]
        return [LabelSample(TRAINING, self.rows), LabelSample(TESTED, self.rows, (TEST,)), Unlabelled(None)]

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        kept = context.workspace.kept if self.is_saved_in(context.workspace.kept) else None
        if target := saved_target(kept) if kept else context.graph.target:
            self.require_applies(target, is_timed=False)
        saved = SavedModels(kept, {}) if kept else None
        trained = yield from train(NodeTask(context, result, self.model, kept, self.payoff), saved)
        models = trained.table.open(trained.models)
        writing = self._write_predictions(trained.table, models, staging)
        scores, (summary, parts) = yield from score_and_write(trained, writing)
        assessment = summary | scores.info
        assessment["is_from_saved_predictor"] = kept is not None
        statement = ". ".join(_sentences(assessment, context, trained.table.scored_group, result))
        return Written(parts, assessment, statement, models, None, NodeScores(scores.ref, node_score_name(models)))

    def _write_predictions(
        self, table: NodeFeatures, models: Models, staging: Location
    ) -> Plan[tuple[Assessment, list[Location]]]:
        """Summarise the final model, and then write every node's prediction. Return the summary and the files."""
        context = table.context
        folder = context.workspace.folder("predictions", models.key, context.samples, self, staging)
        summarising = Unit(
            folder / "summary.json", _summarise, (context, models, self.payoff), **table.scoring_resources
        )
        summary = (yield from run_unit(summarising)).info
        units = part_units(
            context.graph,
            folder,
            _PartWriter(context, models, self, summary.get("importance", []), staging),
            staging,
            part_rows=_PART_ROWS,
            row_bytes=12 + 4 * models.target.columns + _REASON_BYTES * self.reasons,
            holds=table.bytes_per_prediction * min(context.graph.nodes, _block_rows(models)),
        )
        parts = [cast(HighlightedPart, receipt.info) for receipt in (yield from run_units(units))]
        if highlights := highlights_of_parts(parts):
            summary["highlights"] = highlights
        return summary, [staging / part["name"] for part in parts]


def _sentences(assessment: Assessment, context: Context, group: str, result: Embedded) -> Iterator[str]:
    """Yield the statement of the predictions' scores. `group` names the labelled nodes that they are scored on."""
    if assessment["scores"]:
        yield f"the predictions have {describe(assessment)}"
        yield f"This was measured on {assessment['scored']:,} {_SCORED_ON[group]}"
    else:
        reason = context.samples.drawn[group]["reason"]
        yield f"the saved predictor was used, and not scored on new labels, since {reason}"
    if assessment.get("beats_baseline") is False:
        yield "That is no better than the constant baseline, so do not act on them"
    if result.saw_labels:
        yield "Its vectors were trained on the labels, so the predictor does not read them"
    if confirmed := assessment.get("confirmed"):
        foreseen = confirmed["estimated"]["value"]
        interval = Estimate.from_json(confirmed["measured"]).interval
        if foreseen is not None and interval and not interval[0] <= foreseen <= interval[1]:
            yield f"Without seeing those labels, the predictor had expected to score {foreseen:.3f} on them"
    estimated = assessment.get("estimated")
    if context.samples.size(Unlabelled.name) and estimated and estimated["value"] is not None:
        yield f"For the nodes without a label, the estimate is {Estimate.from_json(estimated).text_within()}"


def _block_rows(models: Models) -> int:
    return block_rows(models.inputs.layout.width + models.target.columns)


def _explainer(
    graph: StoredGraph, models: Models, predictor: NodePredictor, rule: DecisionRule | None
) -> NodeExplainer:
    brief = models.inputs.own.brief
    return NodeExplainer(
        layout=models.inputs.layout,
        encoding=graph.encoding,
        readable=_readable_columns(graph),
        is_directed=graph.directed,
        edge_types=graph.types.names,
        target=models.target,
        positive=rule.positive if rule else None,
        scaling=Bundle(brief.fitted).arrays() if brief and brief.fitted else {},
        typical=Bundle(models.stacks[-1]).array("typical"),
        stacks=predictor.stacks,
        label_codes=[Bundle(ref).arrays(LABEL_CODE) for ref in models.beliefs],
    )


def _readable_columns(graph: StoredGraph) -> Mapping[str, Sequence[ReadableFeature]]:
    subject = graph.subject
    return subject.readable if isinstance(subject, ReadableSubject) else readable_node_columns(graph.encoding)


def _table_rows(graph: StoredGraph, nodes: np.ndarray) -> Numeric | None:
    """Return the encoded rows of the node table, or None if it has no number or category that a reason could show."""
    return graph.features.open().rows(nodes) if graph.features and _readable_columns(graph) else None


def _summarise(writer: BundleWriter, context: Context, models: Models, payoff: Payoff | None) -> Assessment:
    """Describe the final model without using labels: its members, its feature importance and its outputs' quantiles."""
    graph = context.graph
    predictor = models.open()
    rule = node_rule(models, payoff)
    summary = Assessment(scores={}, model="+".join(predictor.stacks[-1].used), predicts=models.target.kind)
    if rule:
        summary.update(rule.describe())
    nodes = context.samples.rows(Anchors.name)
    if (is_answered := _is_asked(graph, nodes)).any():
        nodes = nodes[is_answered]
    x = predictor.reader.label_free(nodes)
    explained = nodes[: sample_size(len(models.inputs.layout.groups()))]
    final = models.folds.count
    inputs = predictor.reader.complete(x[: len(explained)], explained, final)
    explainer = _explainer(graph, models, predictor, rule).for_rows(final, inputs, _table_rows(graph, explained))
    summary["importance"] = explainer.importance()
    summary["distribution"] = distribution(np.nan_to_num(predictor(nodes, x)))
    return summary


def _is_asked(graph: StoredGraph, nodes: np.ndarray) -> np.ndarray:
    """Mark the nodes that get a prediction. In a graph of linked tables, those are the labelled table's rows."""
    if graph.subject is None:
        return np.ones(len(nodes), bool)
    return graph.subject.is_asked(graph.take_ids(nodes)).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class _PartWriter:
    """The work of a unit that writes the predictions for some rows of one shard."""

    context: Context
    models: Models
    settings: Predictions
    importance: Sequence[Importance]
    staging: Location

    def __call__(self, writer: BundleWriter, shard: int, part: slice) -> HighlightedPart:
        rule = node_rule(self.models, self.settings.payoff)

        def write(tables: Iterator[pa.Table]) -> Part:
            one_row_each = not self.context.graph.subject
            return write_part(
                writer, shard, part, tables=lambda *_: tables, staging=self.staging, one_row_each=one_row_each
            )

        return write_with_highlights(self._tables(shard, part, rule), rule, write)

    def _tables(self, shard: int, part: slice, rule: DecisionRule | None) -> MarkedTables:
        """Yield the predictions block by block, and mark the nodes without a label, or all nodes if there is none."""
        graph = self.context.graph
        models = self.models
        predictor = models.open()
        explainer = _explainer(graph, models, predictor, rule) if self.settings.reasons else None
        has_unlabelled = self.context.samples.size(Unlabelled.name) > 0
        ids = graph.stored_ids(shard)
        first = graph.starts[shard]
        for rows in blocks(part.start, part.stop, _block_rows(models)):
            nodes = np.arange(rows.start, rows.stop)
            x = predictor.reader.label_free(rows)
            block_ids = ids[rows.start - first : rows.stop - first]
            if graph.subject:
                is_asked = _is_asked(graph, nodes)
                nodes = nodes[is_asked]
                x = take_rows(x, is_asked)
                block_ids = block_ids.filter(is_asked)
            columns = graph.subject.columns(block_ids) if graph.subject else graph.id_columns(block_ids)
            columns |= prediction_columns(models.target, predictor(nodes, x), predictor.stacks[-1].arrays, rule)
            if explainer:
                numbers = np.unique(models.folds.answered_by(models.labels(nodes))).tolist()
                by_model = zip(numbers, predictor.rows(nodes, x), strict=True)
                inputs = [(number, positions, complete) for number, (positions, complete, _) in by_model]
                columns["reasons"] = explainer.reasons(
                    inputs, _table_rows(graph, nodes), self.importance, self.settings.reasons
                )
            is_shown = ~is_labelled(models.labels(nodes)["labels"]) | (not has_unlabelled)
            yield pa.table(columns, metadata=class_metadata(models.target)), is_shown
