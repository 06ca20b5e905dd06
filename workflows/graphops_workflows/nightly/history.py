"""The history of checked runs: one Parquet file for each, written once, with a row for every score."""

import json
import re
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple, TypedDict

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.location import Location
from graphops.metrics import METRICS
from graphops.metrics.base import ResultName
from graphops.outputs.summary import Sketch
from graphops.scoring.estimate import EstimateJson
from graphops.tables.survey import TableProfile
from graphops_workflows.results.document import Document, OutputSummary, name_of

FORMAT = 1
_SHOWN = 8
_EXTRA, _CHECKSUM = (
    b"graphops.run",
    b"graphops.checksum",
)  # in a file's metadata, so that its columns stay as they were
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
_RUN = dict.fromkeys(("job", "run", "date", "finished", "status", "scoring", "verdict"), pa.string())
_SCHEMA = pa.schema({"format": pa.int64()} | _RUN | _SCORE | PROFILE)


class ScoreRow(NamedTuple):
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
    """What `check` compares of an output."""

    score: EstimateJson | None  # its headline
    measure: str | None
    distribution: list[list[float]]


def _watched(output: OutputSummary) -> Watched:
    name = output.get("headline")
    return Watched(score=output["scores"].get(name or ""), measure=name, distribution=output.get("distribution", []))


class Finding(NamedTuple):
    is_regression: bool
    text: str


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
    """

    status: Literal["fine", "unfinished", "bad_input", "incomparable", "regressed"]
    summary: str
    regressions: list[str] = field(default_factory=list)
    changes: list[str] = field(default_factory=list)
    baseline: list[str] = field(default_factory=list)
    drift: list[str] = field(default_factory=list)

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
    job: str
    run: str
    date: str
    finished: str
    scoring: dict[str, object]  # settings that make scores incomparable when they differ
    profile: dict[str, float | None]  # the figures of PROFILE
    scores: list[ScoreRow]
    verdict: Verdict | None = None
    seed: int | None = None  # unknown in the first release's files, like the sketches
    sketches: dict[str, Sketch] = field(default_factory=dict)  # by result and settings
    outputs: dict[str, Watched] = field(default_factory=dict)  # by folder; unknown in earlier releases' files
    tables: dict[str, TableProfile] = field(default_factory=dict)  # of timed questions; likewise
    until: float | None = None  # the last moment that those saw, if it is a date
    leaders: frozenset[tuple[ResultName, str]] = frozenset()  # with the score that each won; not stored
    dropped: frozenset[ResultName] = frozenset()  # by the race; not stored
    needs_no_labels: bool = False  # it ran from a recipe; not stored

    @staticmethod
    def of(results: Document) -> "Record":
        job, graph, finished = results["job"], results["graph"], results["run"]["finished"]
        features = graph["features"]
        profile = {
            "nodes": graph["nodes"],
            "edges": graph["edges"],
            "labelled": graph["labelled"],
            "isolated": graph["isolated"],
            "max_degree": graph["degree"]["max"],
            "homophily": graph["homophily"],
            "feature_zero_share": features["zero_share"] if features else None,
            "feature_mean_norm": features["mean_norm"] if features else None,
        }
        scoring = {
            f"{metric.name}.{name}": job[metric.name][name]
            for metric in METRICS
            for name in metric.comparable
            if name in job.get(metric.name, ())
        }
        if asked := job.get("question"):  # The runs of one job ask the same thing, on different dates.
            scoring["question"] = ", ".join(f"{key}: {value}" for key, value in asked.items() if value and key != "at")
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
            profile=profile,
            scores=scores,
            seed=job["seed"],
            sketches={f"{name} {settings[name]}": found for name, found in results.get("sketches", {}).items()},
            outputs={name: _watched(output) for name, output in results.get("outputs", {}).items()},
            tables=results.get("tables", {}),
            until=question["until"] if (question := results.get("question")) and question["is_dated"] else None,
            needs_no_labels=bool(job.get("recipe")),
            leaders=frozenset((name_of(winner), score) for score, winner in results["best"].items()),
            dropped=frozenset(map(name_of, results.get("dropped", ()))),
        )

    @property
    def file_name(self) -> str:
        """A job's files sort by date, then by the time that the run finished."""
        return f"{self.job}~{self.date}~{re.sub(r'[^0-9]', '', self.finished)}~{self.run}.parquet"


class History:
    def __init__(self, folder: str) -> None:
        self._folder = Location.of(folder)
        if self._folder.info().is_file:
            raise InputError(f"--history {folder} is a file; it must be a folder")
        self._names = list(self._folder.files(recursive=False))
        self._accepted = set((self._folder / "_accepted").files())  # pandas skips names that start with "_"

    def stored(self, record: Record) -> Record | None:
        return self._read(record.file_name) if record.file_name in self._names else None

    def before(self, record: Record) -> Iterator[Record]:
        """The job's earlier runs, the latest first. Files are read only as far as they are asked for."""
        return map(self._read, reversed(self._earlier(record)))

    def since_accepted(self, record: Record) -> Iterator[Record]:
        """The job's earlier runs, from the last accepted one or else from its first."""
        names = self._earlier(record)
        accepted = [
            at for at, name in enumerate(names) if name.removesuffix(".parquet").split("~")[-1] in self._accepted
        ]
        return map(self._read, names[accepted[-1] if accepted else 0 :])

    def _earlier(self, record: Record) -> list[str]:
        own = (name for name in self._names if name.startswith(f"{record.job}~") and name.endswith(".parquet"))
        return [name for name in own if name < record.file_name]

    def is_accepted(self, record: Record) -> bool:
        return record.run in self._accepted

    def accept(self, record: Record) -> None:
        if not self.is_accepted(record):
            (self._folder / "_accepted" / record.run).write(record.file_name.encode())
            self._accepted.add(record.run)

    def add(self, record: Record) -> None:
        assert record.verdict
        run = {name: getattr(record, name) for name in ("job", "run", "date", "finished")} | record.profile
        run |= {"format": FORMAT, "status": record.verdict.status}
        run |= {"scoring": json.dumps(record.scoring), "verdict": json.dumps(record.verdict.to_json())}
        rows = pa.Table.from_pylist([run | score._asdict() for score in record.scores] or [run], _SCHEMA)
        extra = json.dumps({name: getattr(record, name) for name in ("seed", "sketches", "outputs", "tables", "until")})
        sink = pa.BufferOutputStream()
        pq.write_table(rows.replace_schema_metadata({_EXTRA: extra, _CHECKSUM: digest(rows.to_pylist(), extra)}), sink)
        (self._folder / record.file_name).write(sink.getvalue().to_pybytes())

    def _read(self, name: str) -> Record:
        location = self._folder / name
        data = location.read() or b""
        try:
            table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
            table.validate(full=True)
            rows, notes = table.to_pylist(), table.schema.metadata or {}
            first, extra = rows[0], notes.get(_EXTRA, b"{}").decode()
            if first["format"] > FORMAT:
                raise InputError(
                    f"{location} has format {first['format']}, and this graphops reads up to {FORMAT}. Upgrade it"
                )
            # The first release wrote neither key. One flipped bit cannot hide both.
            if (_EXTRA in notes or _CHECKSUM in notes) and notes[_CHECKSUM].decode() != digest(rows, extra):
                raise ValueError("its checksum does not match")
            return Record(
                **{name: first[name] for name in ("job", "run", "date", "finished")},
                scoring=json.loads(first["scoring"]),
                profile={name: first[name] for name in PROFILE},
                scores=[ScoreRow(*(row[name] for name in _SCORE)) for row in rows if row["metric"]],
                verdict=Verdict(**json.loads(first["verdict"])),
                **json.loads(extra),
            )
        except InputError:
            raise
        except (pa.ArrowException, OSError, LookupError, TypeError, ValueError) as error:
            raise InputError(f"the history file {location} is damaged ({error}). Restore it or remove it") from None
