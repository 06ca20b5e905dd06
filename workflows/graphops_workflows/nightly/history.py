"""The history of checked runs: one Parquet file for each, written once, with a row for every score.

A *figure* is any named number that `check` compares, such as a score or a count. A *good* run is one whose verdict was
`fine`. The user may *accept* a run, which starts a new baseline. A *snapshot* is what a run recorded about single nodes
(see `snapshots`).
"""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from functools import cache
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict, cast

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.location import Location
from graphops.metrics import METRICS
from graphops.metrics.base import ResultName
from graphops.outputs.monitoring import NODES_FILE
from graphops.outputs.summary import Sketch
from graphops.predict.assessment import Confirmation
from graphops.scoring.estimate import EstimateJson
from graphops.scoring.titles import current_key, score_title
from graphops.tables.survey import TableProfile
from graphops_workflows.nightly.snapshots import Snapshot
from graphops_workflows.results.chain import bytes_written, is_incremental
from graphops_workflows.results.document import Document, Monitoring, OutputSummary, graph_profile, name_of
from graphops_workflows.results.liveness import RunState

FORMAT = 1
_SHOWN = 8  # the most regressions that a verdict prints
# The keys of a file's metadata. What later releases added is stored there, so that earlier columns stay as they were.
_EXTRA = b"graphops.run"
_CHECKSUM = b"graphops.checksum"
_IN_METADATA = (
    *("seed", "sketches", "outputs", "tables", "until"),
    *("monitoring", "node_figures", "shortfalls", "changes"),
)
_SNAPSHOTS = "_nodes"
PROFILE = {
    "nodes": pa.int64(),
    "edges": pa.int64(),
    "labelled": pa.int64(),
    "isolated": pa.int64(),
    "max_degree": pa.int64(),
    "homophily": pa.float64(),
    "feature_zero_share": pa.float64(),
    "feature_mean_norm": pa.float64(),
}
_SCORE = {
    "candidate": pa.string(),
    "layers": pa.int64(),
    "settings": pa.string(),
    "metric": pa.string(),
    "value": pa.float64(),
    "stderr": pa.float64(),
    "coverage": pa.float64(),
}
COST = {
    "seconds": pa.float64(),
    "work_seconds": pa.float64(),
    "bytes_written": pa.int64(),
    "is_full": pa.bool_(),
}
_RUN = dict.fromkeys(("job", "run", "date", "finished", "status", "scoring", "verdict"), pa.string())
_SCHEMA = pa.schema({"format": pa.int64()} | _RUN | _SCORE | PROFILE | COST)


class ScoreRow(NamedTuple):
    """One score of one result, which is a row of a history file."""

    candidate: str
    layers: int
    settings: str
    metric: str
    value: float | None
    stderr: float | None
    coverage: float | None

    @property
    def result(self) -> ResultName:
        return ResultName(self.candidate, self.layers)

    @property
    def identity(self) -> tuple[ResultName, str, str]:
        return self.result, self.settings, self.metric


class Watched(TypedDict):
    """What `check` compares of an output. The optional keys are those of a graph's predictions."""

    score: EstimateJson | None  # its headline score
    measure: str | None
    distribution: list[list[float]]
    is_from_saved_predictor: NotRequired[bool]
    retested: NotRequired[EstimateJson]
    estimated: NotRequired[EstimateJson]
    confirmed: NotRequired[Confirmation]


def _watched(output: OutputSummary) -> Watched:
    name = output.get("headline")
    watched = Watched(score=output["scores"].get(name or ""), measure=name, distribution=output.get("distribution", []))
    optional = {key: value for key, value in output.items() if key in Watched.__optional_keys__}
    return cast(Watched, {**watched, **optional})


def _profile(results: Document) -> dict[str, float | None]:
    """Return the figures of `PROFILE`. A run of timed questions has only the two counts."""
    figures: dict[str, float | None] = dict.fromkeys(PROFILE)
    figures |= {"nodes": results["graph"]["nodes"], "labelled": results["graph"]["labelled"]}
    if graph := graph_profile(results):
        figures |= {"edges": graph["edges"], "isolated": graph["isolated"], "homophily": graph["homophily"]}
        figures["max_degree"] = graph["degree"]["max"]
        if features := graph["features"]:
            figures |= {"feature_zero_share": features["zero_share"], "feature_mean_norm": features["mean_norm"]}
    return figures


class FallenFigure(TypedDict):
    """A figure that has regressed. `Record.figure` finds it in other runs by its name."""

    name: str
    value: float
    baseline: float


class CheckFinding(NamedTuple):
    """One difference from the baseline, in words. If it is no regression, it is only mentioned."""

    is_regression: bool
    text: str
    figure: FallenFigure | None = None


class SegmentVerdict(TypedDict):
    """How one group of nodes did: by the test that it failed, or else by its predictions or its vectors."""

    by: str
    value: str | bool | None
    nodes: int
    of: str | None
    measure: str | None
    score: float | None
    baseline: float | None
    regressed: bool


@dataclass(frozen=True)
class Verdict:
    """What `check` returns.

    Attributes:
        status: Only `fine` is exit code 0.
        summary: One line for a person.
        regressions: What got worse.
        changes: What else moved.
        baseline: The dates of the runs that it was compared with.
        drift: How far each saved embedding moved.
        segments: For each group of nodes: `by`, `value`, `nodes`, `score`, `baseline` and whether it `regressed`.
        figures: The `name`, `value` and `baseline` of the figures behind the regressions.
        run: For a run that has begun and not ended: whether it `is_running`, and its last `position`.
    """

    status: Literal["fine", "unfinished", "bad_input", "incomparable", "regressed"]
    summary: str
    regressions: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    baseline: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)
    segments: list[SegmentVerdict] = field(default_factory=list)
    figures: list[FallenFigure] = field(default_factory=list)
    run: RunState | None = None

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def text(self) -> str:
        lines = self.regressions[:_SHOWN]
        if len(self.regressions) > _SHOWN:
            lines.append(f"and {len(self.regressions) - _SHOWN} more")
        return "\n  ".join(
            [f"{self.status}: {self.summary}", *lines, *(f"also: {line}" for line in self.changes + self.drift)]
        )


@dataclass(frozen=True)
class Record:
    """The figures of one run that `check` compares, and that the history stores."""

    job: str
    run: str
    date: str
    finished: str
    scoring: dict[str, object]  # settings that make scores incomparable when they differ
    profile: dict[str, float | None]  # the figures of PROFILE
    scores: list[ScoreRow]
    verdict: Verdict | None = None
    seed: int | None = None  # the job's seed, which the first release did not store
    sketches: dict[str, Sketch] = field(default_factory=dict)  # by result and settings
    outputs: dict[str, Watched] = field(default_factory=dict)  # by folder; unknown in earlier releases' files
    tables: dict[str, TableProfile] = field(default_factory=dict)  # the profile of each input table of a question job
    until: float | None = None  # the latest time that its questions saw, if times are dates
    monitoring: Monitoring | None = None  # what the run recorded about single nodes
    node_figures: dict[str, float] = field(default_factory=dict)  # the score of each test of each segment
    shortfalls: dict[str, float] = field(default_factory=dict)  # by how much its new nodes trailed the old ones
    changes: dict[str, float] = field(default_factory=dict)  # how its nodes had changed since the last good run
    cost: dict[str, float | None] = field(default_factory=dict)  # the figures of COST; unknown in earlier releases
    leaders: frozenset[tuple[ResultName, str]] = frozenset()  # each winning result with its metric; not stored
    dropped: frozenset[ResultName] = frozenset()  # the results that the race dropped; not stored
    needs_no_labels: bool = False  # whether it ran from a recipe; not stored

    @staticmethod
    def of(results: Document) -> "Record":
        """Take the figures from a run's metrics.json."""
        job = results["job"]
        finished = results["run"]["finished"]
        scoring = {
            f"{metric.name}.{name}": job[metric.name][name]
            for metric in METRICS
            for name in metric.comparable
            if name in job.get(metric.name, ())
        }
        if asked := job.get("question"):  # The runs of one job ask the same thing, on different dates.
            given = {key: value for key, value in asked.items() if value or (key == "above" and value == 0)}
            scoring["question"] = ", ".join(f"{key}: {value}" for key, value in given.items() if key != "at")
        scores = [
            ScoreRow(
                *name_of(result),
                settings=result["settings"],
                metric=metric,
                value=found["value"],
                stderr=found["stderr"],
                coverage=result["coverage"]["share"] if "coverage" in result else None,
            )
            for result in results["results"]
            for metric, found in result["metrics"].items()
        ]
        settings = {str(name_of(result)): result["settings"] for result in results["results"]}
        return Record(
            job=job["name"],
            run=digest(results["run"]["key"], finished),
            date=job["date"] or finished[:10],
            finished=finished,
            scoring=scoring | {"sampler": results["sampling"]["sampler"]},
            profile=_profile(results),
            scores=scores,
            seed=job["seed"],
            sketches={f"{name} {settings[name]}": found for name, found in results.get("sketches", {}).items()},
            outputs={name: _watched(output) for name, output in results.get("outputs", {}).items()},
            tables=results.get("tables", {}),
            until=question["until"] if (question := results.get("question")) and question["is_dated"] else None,
            monitoring=results.get("monitoring"),
            cost={
                "seconds": results["timings"]["total"],
                "work_seconds": results["timings"].get("work"),
                "bytes_written": bytes_written(results),
                "is_full": not is_incremental(results),
            },
            needs_no_labels=bool(job.get("recipe")),
            leaders=frozenset((name_of(winner), score) for score, winner in results["best"].items()),
            dropped=frozenset(map(name_of, results.get("dropped", ()))),
        )

    def figure(self, name: str) -> float | None:
        """Return the value in this run of the figure that a `FallenFigure` names, if it has one."""
        figures = {**self.profile, **self.node_figures}
        figures |= {f"{score.metric} of {score.result}": score.value for score in self.scores}
        for folder, output in self.outputs.items():
            scores = {
                headline_figure(folder, output): output["score"],
                retested_figure(folder, output): output.get("retested"),
            }
            figures |= {key: score["value"] for key, score in scores.items() if score}
        return figures.get(name)

    @property
    def file_name(self) -> str:
        """The name of the run's file in the history. A job's files sort by date, and then by when they finished."""
        return f"{self.job}~{self.date}~{re.sub(r'[^0-9]', '', self.finished)}~{self.run}.parquet"


def headline_figure(folder: str, output: Watched) -> str:
    return f"{score_title(output['measure'] or 'score', output['score'])} of {folder}/"


def retested_figure(folder: str, output: Watched) -> str:
    measure = output["retested"].get("measure", "score") if "retested" in output else "score"
    return f"{measure} of {folder}/ on the labels that the saved predictor learnt from"


class History:
    """The folder of checked runs. It also keeps the monitored nodes of two good runs of each job."""

    def __init__(self, folder: str) -> None:
        self._folder = Location.of(folder)
        if self._folder.info().is_file:
            raise InputError(f"--history {folder} is a file; it must be a folder")
        self._names = list(self._folder.files(recursive=False))
        self._read = cache(self._read_file)
        self._accepted = set((self._folder / "_accepted").files())  # pandas skips names that start with "_"

    def stored(self, record: Record) -> Record | None:
        return self._read(record.file_name) if record.file_name in self._names else None

    def before(self, record: Record) -> Iterator[Record]:
        """Yield the job's earlier runs, the latest first. A file is read only when its run is reached."""
        return map(self._read, reversed(self._earlier(record)))

    def next_after(self, record: Record) -> Record | None:
        """Return the job's first run after this one, if there is any."""
        return next((self._read(name) for name in self._names_of_job(record) if name > record.file_name), None)

    def since_accepted(self, record: Record) -> Iterator[Record]:
        """Yield the job's earlier runs in order, from the last accepted one or else from its first."""
        return map(self._read, self._from_last_accepted(self._earlier(record)))

    def snapshots_before(self, record: Record) -> list[Snapshot]:
        """Return the kept snapshots of the job's good runs since a baseline was accepted, the earliest first."""
        kept = self._snapshot_names(record)
        records = (self._read(name) for name in self._from_last_accepted(self._earlier(record)) if name in kept)
        return [
            Snapshot(self._snapshot_folder(old.file_name), old.monitoring, old.date)
            for old in records
            if old.monitoring
        ]

    def keep_snapshot(self, record: Record, snapshot: Snapshot) -> None:
        if record.file_name not in self._snapshot_names(record):
            snapshot.copy_to(self._snapshot_folder(record.file_name))

    def prune_snapshots(self, record: Record) -> None:
        """Delete all of the job's snapshots but the latest, and the first since a baseline was accepted."""
        whole = self._snapshot_names(record)
        current = [name for name in self._from_last_accepted(self._names_of_job(record)) if name in whole]
        for name in self._snapshot_names(record, only_whole=False) - {*current[:1], *current[-1:]}:
            self._snapshot_folder(name).delete_tree()

    def _snapshot_folder(self, file_name: str) -> Location:
        return self._folder / _SNAPSHOTS / file_name.removesuffix(".parquet")

    def _snapshot_names(self, record: Record, *, only_whole: bool = True) -> set[str]:
        """Return the file names of the job's runs that have a snapshot."""
        paths = (path.partition("/") for path in (self._folder / _SNAPSHOTS).files())
        folders = (folder for folder, _, file in paths if file == NODES_FILE or not only_whole)
        return {f"{folder}.parquet" for folder in folders if folder.startswith(f"{record.job}~")}

    def _from_last_accepted(self, names: list[str]) -> list[str]:
        runs = (name.removesuffix(".parquet").split("~")[-1] for name in names)
        return names[max((at for at, run in enumerate(runs) if run in self._accepted), default=0) :]

    def _names_of_job(self, record: Record) -> list[str]:
        return sorted(name for name in self._names if name.startswith(f"{record.job}~") and name.endswith(".parquet"))

    def _earlier(self, record: Record) -> list[str]:
        return [name for name in self._names_of_job(record) if name < record.file_name]

    def is_accepted(self, record: Record) -> bool:
        return record.run in self._accepted

    def accept(self, record: Record) -> None:
        if not self.is_accepted(record):
            (self._folder / "_accepted" / record.run).write(record.file_name.encode())
            self._accepted.add(record.run)

    def add(self, record: Record) -> None:
        """Write a judged run's file."""
        assert record.verdict
        run = (
            {name: getattr(record, name) for name in ("job", "run", "date", "finished")} | record.profile | record.cost
        )
        run |= {"format": FORMAT, "status": record.verdict.status}
        verdict = record.verdict.to_json()
        details = {name: verdict.pop(name) for name in ("segments", "figures")}  # Every row would repeat them.
        run |= {"scoring": json.dumps(record.scoring), "verdict": json.dumps(verdict)}
        rows = pa.Table.from_pylist([run | score._asdict() for score in record.scores] or [run], _SCHEMA)
        extra = json.dumps({name: getattr(record, name) for name in _IN_METADATA} | {"verdict": details})
        sink = pa.BufferOutputStream()
        pq.write_table(rows.replace_schema_metadata({_EXTRA: extra, _CHECKSUM: digest(rows.to_pylist(), extra)}), sink)
        (self._folder / record.file_name).write(sink.getvalue().to_pybytes())
        self._names.append(record.file_name)

    def _read_file(self, name: str) -> Record:
        """Read and verify one run's file, of this release or an earlier one."""
        location = self._folder / name
        data = location.read() or b""
        try:
            table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
            table.validate(full=True)
            rows = table.to_pylist()
            notes = table.schema.metadata or {}
            first = rows[0]
            extra = notes.get(_EXTRA, b"{}").decode()
            if first["format"] > FORMAT:
                raise InputError(
                    f"{location} has format {first['format']}, and this graphops reads up to {FORMAT}. Upgrade it"
                )
            # The first release wrote neither key. One flipped bit cannot hide both.
            if (_EXTRA in notes or _CHECKSUM in notes) and notes[_CHECKSUM].decode() != digest(rows, extra):
                raise ValueError("its checksum does not match")
            metadata = json.loads(extra)
            details = metadata.pop("verdict", {})
            for output in metadata.get("outputs", {}).values():
                output["measure"] = current_key(output["measure"], output["score"])
            return Record(
                **{name: first[name] for name in ("job", "run", "date", "finished")},
                scoring=json.loads(first["scoring"]),
                profile={name: first[name] for name in PROFILE},
                cost={name: first[name] for name in COST if name in first},
                scores=[ScoreRow(*(row[name] for name in _SCORE)) for row in rows if row["metric"]],
                verdict=Verdict(**json.loads(first["verdict"]), **details),
                **metadata,
            )
        except InputError:
            raise
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the history file {location} is damaged ({error}). Restore it or remove it") from None
