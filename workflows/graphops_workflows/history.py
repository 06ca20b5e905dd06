"""The history of checked runs: one Parquet file for each, written once, with a row for every score."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.location import Location

FORMAT = 1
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


@dataclass(frozen=True)
class Record:
    job: str
    run: str
    date: str
    finished: str
    scoring: dict[str, Any]  # settings that make scores incomparable when they differ
    profile: dict[str, Any]
    scores: list[dict[str, Any]]
    verdict: dict[str, Any] | None = None

    @staticmethod
    def of(results: dict[str, Any]) -> "Record":
        job, graph, finished = results["job"], results["graph"], results["run"]["finished"]
        features = graph["features"] or {}
        profile = {name: graph.get(name) for name in PROFILE} | {
            "max_degree": graph["degree"]["max"],
            "feature_zero_share": features.get("zero_share"),
            "feature_mean_norm": features.get("mean_norm"),
        }
        scoring = {
            f"{section}.{name}": job[section][name]
            for section, names in {
                "recoverability": ("batch_size", "bandwidth", "p"),
                "reconstruction": ("similarity",),
                "link_prediction": ("similarity", "holdout"),
            }.items()
            for name in names
        } | {"sampler": results["sampling"]["sampler"]}
        scores = [
            {name: result[name] for name in ("candidate", "layers", "settings")}
            | {"metric": metric, "value": found["value"], "stderr": found["stderr"]}
            | {"coverage": result.get("coverage", {}).get("share")}
            for result in results["results"]
            for metric, found in result["metrics"].items()
        ]
        run = digest(results["run"]["key"], finished)
        return Record(job["name"], run, job["date"] or finished[:10], finished, scoring, profile, scores)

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
        for name in reversed(self._names):
            if name.startswith(f"{record.job}~") and name.endswith(".parquet") and name < record.file_name:
                yield self._read(name)

    def is_accepted(self, record: Record) -> bool:
        return record.run in self._accepted

    def accept(self, record: Record) -> None:
        if not self.is_accepted(record):
            (self._folder / "_accepted" / record.run).write(record.file_name.encode())
            self._accepted.add(record.run)

    def add(self, record: Record) -> None:
        assert record.verdict
        run = {name: getattr(record, name) for name in ("job", "run", "date", "finished")} | record.profile
        run |= {"format": FORMAT, "status": record.verdict["status"]}
        run |= {"scoring": json.dumps(record.scoring), "verdict": json.dumps(record.verdict)}
        sink = pa.BufferOutputStream()
        pq.write_table(pa.Table.from_pylist([run | score for score in record.scores], _SCHEMA), sink)
        (self._folder / record.file_name).write(sink.getvalue().to_pybytes())

    def _read(self, name: str) -> Record:
        location = self._folder / name
        data = location.read() or b""
        try:
            rows = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).to_pylist()
            first = rows[0]
            version = first["format"]
        except (pa.ArrowException, OSError, KeyError, IndexError) as error:
            raise InputError(f"the history file {location} is damaged ({error}). Restore it or remove it") from None
        if version > FORMAT:
            raise InputError(f"{location} has format {version}, and this graphops reads up to {FORMAT}. Upgrade it")
        return Record(
            **{name: first[name] for name in ("job", "run", "date", "finished")},
            scoring=json.loads(first["scoring"]),
            profile={name: first[name] for name in PROFILE},
            scores=[{name: row[name] for name in _SCORE} for row in rows],
            verdict=json.loads(first["verdict"]),
        )
