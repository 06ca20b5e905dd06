"""Running a whole job on data in memory, as in a notebook, without leaving any file behind."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError, did_you_mean
from graphops.io.location import Location
from graphops.io.memory import as_files, as_path, as_tables, is_path, with_settings, without_folder
from graphops.model.new_nodes import Model, SavedModel
from graphops_workflows.apply import later_job
from graphops_workflows.explaining import Explanation, OpenInputs, explain_among
from graphops_workflows.job.config import Job
from graphops_workflows.job.placement import in_this_process, is_local
from graphops_workflows.job.preflight import prepare
from graphops_workflows.job.prepared import Prepared
from graphops_workflows.jobfile import load_job
from graphops_workflows.lifecycle import run_job
from graphops_workflows.report import LINE_BREAK
from graphops_workflows.results.document import Document, Recommended, name_of
from graphops_workflows.results.ranking import in_ranked_order, scores_in
from graphops_workflows.terminal import answer, ranked_table, table_notes, table_rows


@dataclass(frozen=True, repr=False)
class Ranked:
    """The results of `rank` or `ask`. Printing it shows a table of the scores.

    Attributes:
        metrics: The content of `metrics.json`.
        report: The content of `report.html`.
        predictions: The rows of `predictions/`, if the job made them.
        neighbours: The rows of `neighbours/`, if the job made them.
        pairs: The rows of `pairs/`, if the job was given pairs to score.
        backtest: The past questions with their labels and predictions, from `ask`.
        features: The rows of `features/`, with `predict={"features": True}`.
    """

    metrics: Document
    report: str
    predictions: pa.Table | None
    neighbours: pa.Table | None
    _vectors: dict[str, pa.Table]
    _run_again: Callable[[Mapping[str, Any]], "Ranked"] = field(compare=False)
    _open_inputs: OpenInputs | None = field(default=None, compare=False, kw_only=True)
    _stated: Sequence[Any] = field(default=(), compare=False)  # the candidates as they were given
    _model_files: dict[str, bytes] = field(default_factory=dict, compare=False)
    backtest: pa.Table | None = None
    pairs: pa.Table | None = None
    features: pa.Table | None = None

    @cached_property
    def model(self) -> "Model | TableModel":
        """The fitted model. It uses a temporary folder that is deleted with it; `model.save(folder)` keeps a copy."""
        folder = tempfile.mkdtemp(prefix="graphops-")
        for name, data in self._model_files.items():
            (Location.of(folder) / name).write(data)
        model = load_model(folder)
        weakref.finalize(model, shutil.rmtree, folder, ignore_errors=True)
        return model

    @property
    def recommended(self) -> Recommended | None:
        """The recommended result and its expected score, or None if nothing was ranked."""
        return self.metrics["recommended"]

    @property
    def table(self) -> pa.Table:
        """A table with one row for each result, and columns for each score and its standard error."""
        ordered = in_ranked_order(self.metrics)
        chosen = self.recommended and name_of(self.recommended)
        columns: dict[str, list[Any]] = {
            "name": [str(name_of(result)) for result in ordered],
            "candidate": [result["candidate"] for result in ordered],
            "layers": [result["layers"] for result in ordered],
            "width": [result["width"] for result in ordered],
            "recommended": [name_of(result) == chosen for result in ordered],
        }
        for score in scores_in(self.metrics):
            found = [result["metrics"].get(score.name) for result in ordered]
            columns[score.name] = [each and each["value"] for each in found]
            columns[f"{score.name}_stderr"] = [each and each["stderr"] for each in found]
        return pa.table(columns)

    def vectors(self, name: str | None = None) -> pa.Table:
        """Return the `id` and `embedding` of the recommended result, or of the one named, such as "deep-8".

        A result that was not saved is computed by running the job again.
        """
        known = [*self.metrics["results"], *self.metrics.get("dropped", ())]
        names = {str(name_of(result)): result["candidate"] for result in known}
        if name is None:
            name = str(name_of(self.recommended or self.metrics["results"][0]))
        if name not in names:
            raise InputError(f"there is no result {name!r}. {did_you_mean(name, names)}")
        if name not in self._vectors:
            stated = [each for each in self._stated if isinstance(each, Mapping) and each.get("name") == names[name]]
            candidates: list[Any] = stated or [
                each for each in self.metrics["job"]["candidates"] or () if each["name"] == names[name]
            ]
            only_this_candidate = (
                {"candidates": candidates or [names[name]], "predict": False, "neighbours": None, "pairs": None}
                if "question" not in self.metrics
                else {}
            )
            self._vectors.update(self._run_again(only_this_candidate | {"save": "all"})._vectors)
        if name not in self._vectors:
            raise InputError(f"{name} has no vectors of its own")
        return self._vectors[name]

    def explain(self, id: Any) -> Explanation:
        """Explain the prediction for one id in sentences, with the rows or the neighbours behind its reasons."""
        assert self._open_inputs
        rows = self.neighbours if self.predictions is None else self.predictions
        return explain_among(self.metrics, [rows] if rows else [], id, self._open_inputs)

    def __repr__(self) -> str:
        return ranked_table(self.metrics)

    def _repr_html_(self) -> str:
        header, *rows = table_rows(self.metrics) or [[]]
        lines = ["".join(f"<th>{escape(cell)}</th>" for cell in header)]
        lines += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in rows]
        table = "".join(f"<tr>{line}</tr>" for line in lines)
        above, below = (
            "".join(f"<p>{escape(line)}</p>" for line in part(self.metrics)) for part in (answer, table_notes)
        )
        return f"{above}<table>{table}</table>{below}"


def _with_frames_as_files(job: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Write any frames of test edges, pairs, ids to list or vectors to `folder`, and return the job with paths."""

    def with_path(section: Any, key: str, name: str) -> Any:
        if not isinstance(section, Mapping) or section.get(key) is None:
            return section
        return {**section, key: as_path(section[key], folder / name, lambda file: list(file.types))}

    changed = {"retrieval": with_path(job.get("retrieval"), "test", "the test edges")}
    changed["neighbours"] = with_path(job.get("neighbours"), "among", "the ids to list")
    changed["pairs"] = with_path(job, "pairs", "the pairs").get("pairs")
    if isinstance(candidates := job.get("candidates"), list | tuple):
        changed["candidates"] = [
            with_path(each, "embeddings", f"the vectors of candidate {i}") for i, each in enumerate(candidates)
        ]
    return job | {key: value for key, value in changed.items() if value is not None}


def _linked_tables(graph: Mapping[str, Any], frames: Mapping[str, Any], labels: Any, folder: Path) -> dict[str, Any]:
    """Return the settings `tables` and `labels`, after writing each frame to a file in `folder`."""

    def with_path(settings: Mapping[str, Any], frame: Any, name: str) -> dict[str, Any]:
        ignored = [column for column, kind in settings.get("kinds", {}).items() if kind == "ignore"]
        kinds = {column: kind for column, kind in settings.get("kinds", {}).items() if column not in ignored}
        path = as_path(frame, folder / name, lambda file: [column for column in file.types if column not in ignored])
        return {**settings, "path": path} | ({"kinds": kinds} if ignored and not is_path(frame) else {})

    tables = dict(graph.get("tables") or {})
    for name, frame in frames.items():
        tables[name] = with_path(tables.get(name) or {}, frame, f"the table {quote(name, safe=' ')}")
    found = {"tables": tables, "labels": graph.get("labels")}
    return found | (
        {} if labels is None else {"labels": with_path(graph.get("labels") or {}, labels, "the label table")}
    )


def rank_graph(edges: Any, nodes: Any, job: dict[str, Any], tables: Any, labels: Any) -> Ranked:
    """Run a job in a temporary folder, and read its outputs back into memory."""
    if "out" in job:
        raise InputError("rank leaves no file behind, so it takes no `out`; use `run` for that")
    section = with_settings(as_tables(edges, nodes), job.get("graph") or {})
    source = section.pop("tables") if isinstance(section.get("tables"), str | os.PathLike) else None
    if source or not isinstance(tables, Mapping):
        if not isinstance(source := source or tables, str | os.PathLike):
            raise InputError(f"tables is a {type(tables).__name__}; give a path, a URL, or names with their frames")
        section["database"] = os.fspath(source)
        tables = tables if isinstance(tables, Mapping) else {}

    def read(folder: Path) -> pa.Table | None:
        return pq.read_table(folder) if folder.exists() else None

    @contextmanager
    def job_with(changes: Mapping[str, Any]) -> Iterator[tuple[Job, Path]]:
        """Write the frames to a temporary folder, and yield the job that reads them, with that folder."""
        plain = {key: value for key, value in section.items() if key not in ("tables", "database", "labels", "as_of")}
        with as_files(plain, job.get("scratch"), job.get("segments") or ()) as (graph, folder):
            graph = section | graph | _linked_tables(section, tables, labels, folder)
            settings = {**job, **changes, "graph": graph, "scratch": None}
            yield load_job(_with_frames_as_files(settings, folder), out=folder / "out"), folder

    @contextmanager
    def open_inputs() -> Iterator[Prepared]:
        with job_with({}) as (checked, folder):
            yield prepare(checked, Location.of(folder))

    def run_with(changes: Mapping[str, Any]) -> Ranked:
        with job_with(changes) as (checked, folder):
            out = folder / "out"
            # A small graph runs in this process. A cluster would not help, and could not see its temporary files.
            given = checked.resources.model_fields_set
            may_choose_executor = not given & {"executor", "address"} and (
                "actors" in given or not is_local(checked.resources)
            )
            if may_choose_executor and prepare(checked, Location.of(folder)).is_small:
                checked = checked.model_copy(update={"resources": in_this_process(checked.resources)})
            document = run_job(checked)
            document["notes"] = [without_folder(note, folder) for note in document["notes"]]
            return Ranked(
                metrics=document,
                report=without_folder((out / "report.html").read_text("utf-8").replace(LINE_BREAK, ""), folder),
                predictions=read(out / "predictions"),
                neighbours=read(out / "neighbours"),
                pairs=read(out / "pairs"),
                backtest=read(out / "backtest"),
                features=read(out / "features"),
                _vectors={saved.name: pq.read_table(saved) for saved in out.glob("embeddings/*")},
                _run_again=run_with,
                _open_inputs=open_inputs,
                _stated=job.get("candidates") or (),
                _model_files={name: (out / name).read_bytes() for name in document["recipe_files"]},
            )

    return run_with({})


class TableModel(SavedModel):
    """A saved model of linked tables. Its features need the tables' whole history, so it predicts by a run."""

    def predict(
        self, labels: Any = None, tables: Any = None, *, at: Any = None, date: str | None = None, **graph: Any
    ) -> pa.Table:
        """Predict for later questions with the saved model.

        Args:
            labels: For a model of a label table: the questions, as a path or a frame.
            tables: A source, or names with their paths or frames. Others are read from where the first run found them.
            at: For a model from `ask`: the moment to answer for. The default is the end of the data.
            date: Fills the job's `{date}`, if it has any.
            **graph: Keys of `graph` to replace, such as `as_of=None`.

        Returns:
            A table as in `predictions/`, or for lists as in `neighbours/`.
        """
        frames = tables if isinstance(tables, Mapping) else {}
        source = None if tables is None or isinstance(tables, Mapping) else os.fspath(tables)
        given = {f"graph.tables.{name}.path": name for name in frames if "." not in name}
        given |= {"graph.labels.path": "labels"} if labels is not None else {}
        given |= {f"graph.{key}": value for key, value in graph.items()}
        later = later_job(self.recipe, source, at, date, given)
        job = later.model_dump(mode="json", by_alias=True, exclude_unset=True)  # `to_json` would redact the URLs
        if not (job.get("predict") or job.get("question")):
            raise InputError("the model has no predictor. Run its recipe once, with `predict: true`")
        edges = job["graph"].pop("edges", None)
        nodes = job["graph"].pop("nodes", None)
        answered = rank_graph(edges, nodes, job | {"save": "none"}, frames, labels)
        return answered.neighbours if answered.predictions is None else answered.predictions


def load_model(folder: str | os.PathLike[str]) -> Model | TableModel:
    """Open a run's saved model as the class that suits its kind."""
    return TableModel(folder) if SavedModel(folder).is_of_tables else Model(folder)
