"""The output folder. graphops replaces or deletes only files that it has recorded as its own.

A run writes its outputs to a staging folder, and publishing moves them into place. The ledger, `files.json`, lists the
files that graphops owns.
"""

import json
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from posixpath import dirname
from typing import TypedDict

from pyarrow import fs

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.io.location import Location
from graphops.runtime.checked import read_checked, write_checked
from graphops.runtime.recipe import RECIPE, RECIPE_FOLDER
from graphops_workflows.results.document import FORMAT, Document, Findings
from graphops_workflows.results.migration import migrated

METRICS = "metrics.json"
REPORT = "report.html"
FOUND_JOB = "job.yaml"  # the schema that the run found, for the user to edit
MONITORING = "_graphops/monitoring"
SUSPECTS = "suspects/part-00000.parquet"
UNFINISHED = "part-UNFINISHED.parquet"


@dataclass(frozen=True)
class Outcome:
    """What a pipeline has found, and the staged files that are to be published."""

    findings: Findings
    staged: dict[str, list[Location]]  # the Parquet parts of each folder of the output
    recipe: dict[str, Location]
    monitoring: dict[str, Location] = field(default_factory=dict)


def sealed(job: bytes) -> bytes:
    """Append a checksum to a generated job file, by which a later run can tell whether the user has edited it."""
    return job + f"# unedited: {digest(job.hex())}\n".encode()


def is_as_written(job: bytes) -> bool:
    """Return whether a job file still matches the checksum that `sealed` gave it."""
    return job == sealed(job[: job.rfind(b"# unedited")])


class Failure(TypedDict):
    """Why the last run in a folder failed."""

    message: str
    bad_input: bool


def _read_results(location: Location) -> Document | None:
    """Read a metrics.json, or return None if it is missing or was not written by graphops."""
    try:
        stored = json.loads(location.read() or b"")
        if "graphops" not in stored["versions"]:
            return None
        version = int(stored["format"])
    except (ValueError, KeyError, TypeError, IsADirectoryError):
        return None
    if version > FORMAT:
        raise InputError(f"{location} has format {version}, and this graphops reads up to {FORMAT}. Upgrade it")
    return migrated(stored)


class OutputFolder:
    """A run's output folder, with its scratch and staging folders and the list of the files that graphops owns."""

    def __init__(self, out: str, scratch: str | None = None) -> None:
        self.root = Location.of(out)
        self.private = self.root / "_graphops"
        self.staging = self.private / "staging"
        # A scratch folder may serve many runs, so each output folder has its own part of it.
        self.scratch = (
            Location.of(scratch) / f"graphops-{digest(str(self.root))}" if scratch else self.private / "scratch"
        )
        self._ledger = self.private / "files.json"
        self._failure = self.private / "failure.json"
        self._unfinished = self.private / "unfinished"
        self.progress = self.private / "progress.json"  # how far an unfinished run has come

    def results(self) -> Document | None:
        """Return the content of metrics.json, or None if no run has finished here."""
        return _read_results(self.root / METRICS)

    def missing_files(self, results: Document) -> list[str]:
        """Return the files that the results list, but that are missing or have another size."""
        expected = results["files"] | results.get("recipe_files", {})
        tops = {name.split("/")[0] for name in expected if "/" in name}
        sizes = {f"{top}/{name}": info.size for top in tops for name, info in (self.root / top).files().items()}
        sizes |= {name: (self.root / name).info().size for name in expected if "/" not in name}
        return [name for name, size in expected.items() if sizes.get(name) != size and name != FOUND_JOB]

    def check_usable(self, folders: Collection[str], inputs: Iterable[Location]) -> None:
        """Refuse an output whose parts in `folders` would replace, or mix with, someone else's files."""
        tops = {folder.split("/")[0] for folder in folders}
        for place in (self.root, *(self.root / top for top in tops)):
            if place.info().type == fs.FileType.File:
                raise InputError(f"{place} is a file, and the output needs a folder there")
        owned = self._owned()
        wanted = [name for name in (METRICS, REPORT, RECIPE) if (self.root / name).exists()]
        prefixes = tuple(f"{folder}/" for folder in folders)
        for name in (f"{top}/{name}" for top in tops for name in (self.root / top).files()):
            if name.startswith(prefixes) and name.split("/")[-1][0] not in "._":
                wanted.append(name)
        for name in wanted:
            if name not in owned:
                raise InputError(f"{self.root / name} was not written by graphops. Move it, or choose another --out")
        for location in {self.root / name for name in owned}.intersection(inputs):
            raise InputError(
                f"the input {location} is an earlier output that this run would replace. Choose another --out"
            )

    def begin(self) -> None:
        """Mark the folder as having an unfinished run, for `check`. The last results stay readable."""
        self._unfinished.write(b"")  # empty, so that even a full disk takes it
        self._failure.delete()
        self.progress.delete()

    def end(self) -> None:
        """Remove the marks of an unfinished or failed run."""
        self._failure.delete()
        self.progress.delete()
        self._unfinished.delete()

    def publish(self, results: Document, outcome: Outcome, report: str) -> None:
        """Move the staged files into place, and add their sizes to `results`.

        Everything is written first, so that only moves are left to fail. No store can swap many files at once, so while
        a folder changes it holds a marker file that stops any Parquet reader.
        """
        staged = outcome.staged
        parts = {f"{folder}/part-{i:05}.parquet": part for folder in staged for i, part in enumerate(staged[folder])}
        self.check_usable([*staged, RECIPE_FOLDER], ())
        if self._has_users_job():
            outcome = replace(
                outcome, recipe={name: file for name, file in outcome.recipe.items() if name != FOUND_JOB}
            )
        with ThreadPoolExecutor(16) as pool:
            results["files"] = dict(zip(parts, pool.map(lambda part: part.info().size, parts.values()), strict=True))
        results["recipe_files"] = {name: file.info().size for name, file in outcome.recipe.items()}
        (self.staging / REPORT).write(report.encode(errors="replace"))
        (self.staging / METRICS).write(json.dumps(results, indent=1, allow_nan=False).encode())
        files = parts | outcome.recipe | {REPORT: self.staging / REPORT}
        files |= {f"{MONITORING}/{name}": file for name, file in outcome.monitoring.items()}
        owned_before = self._owned() - ({FOUND_JOB} if self._has_users_job() else set())
        markers = {f"{dirname(name)}/{UNFINISHED}" for name in {*owned_before, *parts} if name.endswith(".parquet")}
        self._record({*owned_before, *files, *markers, METRICS})
        self._write_markers({name for name in markers if not (self.root / name).exists()})
        if (self.root / METRICS).exists():
            (self.root / METRICS).move(self.private / "previous-metrics.json")
        stale = owned_before - files.keys() - markers - {METRICS}
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(lambda name: (self.root / name).delete(), stale | (owned_before & {RECIPE})))
            list(pool.map(lambda name: files[name].move(self.root / name), files))
            list(pool.map(lambda name: (self.root / name).delete(), markers))
        for folder in {(self.root / name).parent for name in stale | markers} - {self.root}:
            if not folder.files():
                folder.delete_tree()
        (self.staging / METRICS).move(self.root / METRICS)
        self._record({*files, METRICS})

    def _has_users_job(self) -> bool:
        """Return whether the folder has a job file that the user wrote or edited, which is never replaced."""
        job = (self.root / FOUND_JOB).read()
        return job is not None and not is_as_written(job)

    def replace_files(self, files: dict[str, bytes]) -> None:
        """Write a few small files, and delete all others that graphops owns in this folder."""
        before = self._owned()
        self._record(before | files.keys())
        for name, data in files.items():
            (self.root / name).write(data)
        for name in before - files.keys():
            (self.root / name).delete()
        self._record(set(files))

    def _write_markers(self, markers: set[str]) -> None:
        """Write the marker files of the folders that are about to change, or none of them if one fails."""
        try:
            for name in markers:
                (self.root / name).write(b"graphops is replacing this folder. If it was stopped, run the job again.\n")
        except OSError:
            for name in markers:
                (self.root / name).delete()
            raise

    def write_suspects(self, data: bytes) -> None:
        """Add the table of suspect nodes to the run. The next run in this folder removes it."""
        owned = self._owned()
        if SUSPECTS not in owned and (self.root / SUSPECTS).exists():
            raise FileExistsError(f"{self.root / SUSPECTS} was not written by graphops")
        self._record(owned | {SUSPECTS})
        (self.root / SUSPECTS).write(data)

    def write_report(self, report: str) -> None:
        (self.root / REPORT).write(report.encode(errors="replace"))

    def clean(self, keep: str, partition: Location) -> None:
        """Delete the staging folder, and the scratch data that the job's `keep` does not ask for."""
        self.staging.delete_tree()
        if keep == "none":
            self.scratch.delete_tree()
        elif keep == "partitions":
            for stage in {name.split("/")[0] for name in self.scratch.files()} - {partition.name}:
                if (self.scratch / stage).info().type == fs.FileType.Directory:
                    (self.scratch / stage).delete_tree()

    def record_failure(self, message: str, *, bad_input: bool) -> None:
        """Record why the run failed, for `check`, since `ray job submit` gives every failure one exit code."""
        self._unfinished.write(b"")
        write_checked(self._failure, {"message": message, "bad_input": bad_input})

    def is_unfinished(self) -> bool:
        """Return whether a run has begun or failed here since the results were published."""
        return self._unfinished.exists()

    def failure(self) -> Failure | None:
        """Return why the last run failed, or None if it did not."""
        return read_checked(self._failure)

    def _owned(self) -> set[str]:
        names = set((read_checked(self._ledger) or {}).get("files", ()))
        if results := self.results():
            names |= {METRICS, REPORT, *results["files"], *results.get("recipe_files", ())}
        return {name for name in names if ".." not in name.split("/")}

    def _record(self, names: set[str]) -> None:
        write_checked(self._ledger, {"files": sorted(names)})
