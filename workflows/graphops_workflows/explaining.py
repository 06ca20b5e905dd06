"""`graphops explain`: one prediction in sentences, with the rows or the neighbours behind its reasons."""

import datetime
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.io.ids import plain
from graphops.io.inputs import GraphInputs
from graphops.io.location import Location
from graphops.outputs.highlights import ids_as_text
from graphops.outputs.neighbours import Neighbours
from graphops.outputs.predictions import Predictions
from graphops.partition.lookup import NEIGHBOUR, neighbours_of, node_rows
from graphops.predict.node_explainer import NEIGHBOURS, NODES
from graphops.predict.reasons import FeatureSource, RowReason
from graphops.runtime.recipe import RECIPE
from graphops.tables.clocks import in_utc
from graphops.tables.dataset import Dataset
from graphops.tables.evidence import SupportingRows, rows_behind
from graphops.tables.flatten import as_of_moment
from graphops.tasks.wording import singular
from graphops_workflows.apply import later_job
from graphops_workflows.job.preflight import ResolvedJob, prepare
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.job.questions import QuestionJob
from graphops_workflows.results.chain import parts_of_each_run
from graphops_workflows.results.document import Document, OutputSummary
from graphops_workflows.results.output import OutputFolder
from graphops_workflows.results.sentences import (
    effect_subject,
    entities_of,
    find_feature,
    number_text,
    percent_text,
    positive_text,
    reason_text,
    shortfall,
)
from graphops_workflows.stages.preview import aligned

_SHOWN_ROWS = 5
_SHOWN_CHARACTERS = 60  # of one cell


@dataclass(frozen=True, repr=False)
class Explanation:
    """One prediction and what is behind it. Printing it shows the `text`.

    Attributes:
        text: The explanation in sentences.
        prediction: The entity's row of `predictions/`, with its `reasons`. For a list, `list` holds its rows.
        rows: The latest rows, or some of the neighbours, behind each reason that has any, by the reason's name.
    """

    text: str
    prediction: dict[str, Any]
    rows: dict[str, pa.Table]

    def __repr__(self) -> str:
        return self.text


OpenInputs = Callable[[], AbstractContextManager[Prepared]]  # inspects a job's inputs, and keeps them readable


def explain_prediction(run: str, entity: Any) -> Explanation:
    """Explain the latest prediction for one id in a run's output folder. The rows are read from the run's inputs."""
    folder = OutputFolder(run)
    if (results := folder.results()) is None:
        raise InputError(f"{folder.root} holds no results of a finished run")
    runs = parts_of_each_run(folder, results, _explained_folder(results))
    latest = next(filter(None, (list(_row_groups_with(parts, str(entity))) for parts in runs)), [])

    @contextmanager
    def open_inputs() -> Iterator[Prepared]:
        job = later_job(str(folder.root / RECIPE), None, None, results["job"]["date"], {"resources.device": "cpu"})
        with tempfile.TemporaryDirectory(prefix="graphops-") as snapshots:
            yield prepare(job, Location.of(snapshots))

    return explain_among(results, latest, entity, open_inputs)


def explain_among(
    results: Document, predictions: Iterable[pa.Table], entity: Any, open_inputs: OpenInputs
) -> Explanation:
    """Explain the latest of the `predictions` that is about `entity`. For a list question, they are its lists."""
    folder = _explained_folder(results)
    output = results["outputs"][folder]
    rows = _rows_about(results, predictions, str(entity))
    if folder == Neighbours.folder:
        listed = rows.sort_by("rank")
        lines = _describe_list(results, output, listed)
        return Explanation(_joined(lines), {"id": listed["id"][0].as_py(), "list": listed.to_pylist()}, {})
    row = rows.sort_by([("time", "descending")])[:1] if "time" in rows.column_names else rows
    prediction = row.to_pylist()[0]
    reasons: list[RowReason] = prediction.get("reasons") or []
    groups = {reason["name"]: find_feature(output, reason["name"])[0] for reason in reasons}
    sources = {name: group.get("source") for name, group in groups.items() if group}
    with_paths = {name: source for name, source in sources.items() if source and source["path"]}
    notes = []
    evidence: dict[str, SupportingRows] = {}
    if "reasons" not in prediction:
        notes.append(
            "This run wrote no reasons. To get them, run it again with --set predict.reasons=3 and a new --out. "
            "That computes the predictions again, so they may change."
        )
        if "question" not in results:
            with_paths[NEIGHBOURS] = FeatureSource(path=[NEIGHBOURS], table=NODES, column=None)
    try:
        if with_paths:
            with open_inputs() as prepared:
                evidence = _evidence(prepared, results, row, with_paths)
                if _have_changed(prepared, results):
                    notes.append("The inputs have changed since the run, so these rows may not be those that it read.")
    except (InputError, OSError) as error:
        notes.append(f"The rows behind the reasons are not shown, because the inputs cannot be read: {error}")
    text = _joined([*_headline(results, output, row), *_describe_reasons(reasons, output, evidence), *notes])
    return Explanation(text, prediction, {name: each.rows for name, each in evidence.items()})


def _explained_folder(results: Document) -> str:
    outputs = results.get("outputs", {})
    if "question" in results:
        return next(iter(outputs))
    if Predictions.folder not in outputs:
        raise InputError("this run has no predictions/ to explain. A job on a graph writes them with predict: true")
    return Predictions.folder


def _joined(lines: Iterable[str]) -> str:
    """Join lines that hold the user's own text, without any character that would control the terminal."""
    return "\n".join("".join(each if each.isprintable() else " " for each in line) for line in lines).strip()


def _has_id(rows: pa.Table, entity: str) -> pa.Array:
    return pc.or_(pc.equal(ids_as_text(rows), entity), pc.equal(ids_as_text(rows.select(["id"])), entity))


def _row_groups_with(parts: Sequence[Location], entity: str) -> Iterator[pa.Table]:
    """Yield the row groups of some Parquet files that hold the id. Of the others, only the ids are read."""
    for part in parts:
        with part.open() as stream:
            parquet = pq.ParquetFile(stream)
            keys = [name for name in ("id", "space") if name in parquet.schema_arrow.names]
            for group in range(parquet.num_row_groups):
                if _has_id(parquet.read_row_group(group, keys), entity).true_count:
                    yield parquet.read_row_group(group)


def _rows_about(results: Document, predictions: Iterable[pa.Table], entity: str) -> pa.Table:
    found = [rows.filter(_has_id(rows, entity)) for rows in predictions]
    if not any(map(len, found)):
        message = f"this run has no prediction for the id {entity!r}"
        if question := results.get("question"):
            message += (
                f". Either the id is unknown, or it was not asked about. The question was: {question['sentence']}"
            )
        raise InputError(message)
    rows = pa.concat_tables(found)
    if len(names := ids_as_text(rows).unique()) > 1:
        raise InputError(f"several nodes have the id {entity!r}. Name one of: {', '.join(names.to_pylist())}")
    return rows


def _subject(results: Document, rows: pa.Table) -> str:
    """Return the start of a sentence, which names the entity and any cutoff."""
    subject = f"For {singular(entities_of(results))} {ids_as_text(rows)[0].as_py()}"
    return f"{subject}, as of {_cell_text(rows['time'][0].as_py())}" if "time" in rows.column_names else subject


def _describe_list(results: Document, output: OutputSummary, listed: pa.Table) -> Iterator[str]:
    """Yield the question, and each listed item with its source and its reasons."""
    yield results["question"]["sentence"]
    yield f"{_subject(results, listed)}, this is the list. A reason says how far it moves {effect_subject(output)}."
    yield from filter(None, [shortfall(output)])
    for item in listed.to_pylist():
        yield ""
        yield f"{item['rank']}. {_cell_text(item['neighbour'])} (proposed as: {item['reason']})"
        yield from (f"   {reason_text(reason, output).sentence}" for reason in item.get("reasons", ()))


def _headline(results: Document, output: OutputSummary, rows: pa.Table) -> Iterator[str]:
    """Yield the question, the prediction, and any reason not to trust it."""
    row = rows.to_pylist()[0]
    if question := results.get("question"):
        yield question["sentence"]
    subject = _subject(results, rows)
    if row["prediction"] is None:
        yield f"{subject}, there is no prediction, because no outcomes were known yet to learn from."
        return
    text = f"{subject}, the prediction is {_cell_text(row['prediction'], is_prediction=True)}."
    if "probability" in row:
        text += f" The probability of {positive_text(output)} is {percent_text(row['probability'])}"
        text += f", and the threshold is {percent_text(output['threshold'])}."
    elif "probabilities" in row and not isinstance(row["prediction"], list):
        text += f" The likeliest class has a probability of {percent_text(max(row['probabilities']))}."
    elif row.get("low") is not None:
        text += f" Its 80% interval is {number_text(row['low'])} to {number_text(row['high'])}."
    yield text
    if row.get("fallback"):
        yield _fallback_text(results)
    yield from filter(None, [shortfall(output)])


def _fallback_text(results: Document) -> str:
    """Say why a prediction is marked `fallback`, which depends on the kind of question."""
    asked = results["job"].get("question") or {}
    if asked.get("outcome"):
        return "This row's age is outside the ages that the model learnt from, so the prediction is less reliable."
    if asked.get("age") is not None:
        return "This id has no history, or is younger than the question's age, so the prediction rests on little."
    return "There was no history for this id, so the prediction rests on little."


def _describe_reasons(
    reasons: Sequence[RowReason], output: OutputSummary, evidence: dict[str, SupportingRows]
) -> Iterator[str]:
    if reasons:
        yield f"These are the main reasons, with how far each moves {effect_subject(output)}:"
    already_shown: dict[str, int] = {}
    for number, reason in enumerate(reasons, 1):
        yield ""
        yield f"{number}. {reason_text(reason, output).sentence}"
        if found := evidence.get(reason["name"]):
            lines = list(_describe_rows(found))
            first = already_shown.setdefault("\n".join(lines), number)
            lines = lines if first == number else [f"The rows behind it are those of reason {first}."]
            yield from (f"   {line}".rstrip() for line in lines)
    if not reasons and NEIGHBOURS in evidence:
        yield from _describe_rows(evidence[NEIGHBOURS])
    yield ""


def _describe_rows(evidence: SupportingRows) -> Iterator[str]:
    shown = len(evidence.rows)
    noun = "neighbours" if evidence.table == NEIGHBOURS else f"rows of {evidence.table}"
    if not shown:
        yield f"There are no {noun} behind it."
        return
    which = "first" if evidence.table == NEIGHBOURS else "latest"
    count = f"the {which} {shown} of {evidence.total:,}" if evidence.total > shown else "all of them"
    yield f"It {'is reached through' if evidence.leads_further else 'comes from'} these {noun} ({count}):"
    cells = [[_cell_text(column[row].as_py()) for column in evidence.rows.columns] for row in range(shown)]
    yield from (f"  {line}" for line in aligned([evidence.rows.column_names, *cells]))


def _cell_text(value: Any, *, is_prediction: bool = False) -> str:
    """Format one of the user's values for a table in the terminal."""
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ", "seconds").removesuffix(" 00:00:00")
    if is_prediction and isinstance(value, bool | float):
        return ("no", "yes")[value] if isinstance(value, bool) else number_text(value)
    text = "" if value is None else f"{value:.7g}" if isinstance(value, float) else str(value)
    return text if len(text) <= _SHOWN_CHARACTERS else text[: _SHOWN_CHARACTERS - 1] + "…"


def _have_changed(prepared: Prepared, results: Document) -> bool:
    """Return whether any input's files differ in size from those that the run read."""
    then = {key: [file["bytes"] for file in files] for key, files in results["inputs"].items()}
    now = {table.key: [file["bytes"] for file in table.fingerprints()] for table in prepared.tables}
    return any(then.get(key, sizes) != sizes for key, sizes in now.items())


def _evidence(
    prepared: Prepared, results: Document, row: pa.Table, sources: dict[str, FeatureSource]
) -> dict[str, SupportingRows]:
    """Look up the rows or the neighbours behind each source, for the entity of one row of `predictions/`."""
    entity = ids_as_text(row)[0].as_py()
    assert isinstance(prepared, QuestionJob | ResolvedJob)
    if isinstance(prepared, ResolvedJob) and not prepared.linked:
        neighbours = neighbours_of(prepared.inputs, entity)
        return {
            name: _neighbour_rows(prepared.inputs, neighbours, name, each["column"]) for name, each in sources.items()
        }
    assert prepared.linked
    dataset = prepared.linked.dataset
    last_seen = (
        results["question"]["until"] if "question" in results else as_of_moment(dataset, is_dated=dataset.is_dated)
    )
    cutoff = float(np.nextafter(last_seen, np.inf))
    if "time" in row.column_names:
        cutoff = min(_moment(row["time"], dataset), cutoff)
    found = {
        name: rows_behind(
            dataset, prepared.linked.of, entity, each["path"], each["column"], cutoff=cutoff, most=_SHOWN_ROWS
        )
        for name, each in sources.items()
    }
    return {name: evidence for name, evidence in found.items() if evidence}


def _moment(times: pa.ChunkedArray, dataset: Dataset) -> float:
    """Return a question's stated time on the clock of the tables."""
    if not pa.types.is_temporal(times.type):
        return float(times[0].as_py())
    zone = getattr(times.type, "tz", None)
    microseconds = times.cast(pa.timestamp("us", zone), safe=False).cast(pa.int64()).to_numpy().astype(np.float64)
    return float(in_utc(microseconds, None if zone else dataset.zone)[0])


def _neighbour_rows(inputs: GraphInputs, neighbours: pa.Table, reason: str, column: str | None) -> SupportingRows:
    """Return the neighbours that bear most on a reason, with one of their columns or else with their labels."""
    roles = inputs.nodes and inputs.nodes.columns
    columns = [column] if column else [*roles.label, *filter(None, [roles.split])] if roles else []
    rows = node_rows(inputs, plain(neighbours[NEIGHBOUR]), columns)
    joined = pa.table(neighbours.columns + rows.columns, neighbours.column_names + rows.column_names)
    if rows.columns:
        relevance = [_relevance(reason, columns[0], value) for value in rows.column(0).to_pylist()]
        joined = joined.take(np.argsort(np.negative(relevance), kind="stable"))
    return SupportingRows(NEIGHBOURS, joined[:_SHOWN_ROWS], len(neighbours))


def _relevance(reason: str, column: str, value: Any) -> int:
    """Return 2 for the label or category that a reason's name ends with, 1 for another value, and 0 for none."""
    if value is None or value == "":
        return 0
    text = f"{value:.15g}" if isinstance(value, float) else str(value)
    endings = (f" with the label {text}".casefold(), f" where {column} is {text}".casefold())
    return 2 if reason.casefold().endswith(endings) else 1
