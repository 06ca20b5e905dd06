"""The output folder. graphops replaces or deletes only files that it has recorded as its own."""

import json
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypedDict

from pyarrow import fs

from graphops.errors import InputError
from graphops.hashing import digest
from graphops.store.checked import read_checked, write_checked
from graphops.store.location import Location
from graphops_workflows.results.document import FORMAT, Document, Findings

METRICS, REPORT, RECIPE, RECIPE_FOLDER = "metrics.json", "report.html", "recipe.yaml", "recipe"


@dataclass(frozen=True)
class Outcome:
    findings: Findings
    staged: dict[str, list[Location]]  # the Parquet parts of each folder of the output
    recipe: dict[str, Location]


class Failure(TypedDict):
    message: str
    bad_input: bool


def _read_results(location: Location) -> Document | None:
    try:
        found = json.loads(location.read() or b"")
        if "graphops" not in found["versions"]:
            return None
        version = int(found["format"])
    except (ValueError, KeyError, TypeError, IsADirectoryError):
        return None
    if version > FORMAT:
        raise InputError(f"{location} has format {version}, and this graphops reads up to {FORMAT}. Upgrade it")
    return found


class OutputFolder:
    def __init__(self, out: str, scratch: str | None = None) -> None:
        self.root = Location.of(out)
        self.private = self.root / "_graphops"
        self.staging = self.private / "staging"
        # A scratch folder may serve many runs, so each output folder has its own part of it.
        self.scratch = (
            Location.of(scratch) / f"graphops-{digest(str(self.root))}" if scratch else self.private / "scratch"
        )
        self._ledger, self._failure = self.private / "files.json", self.private / "failure.json"

    def results(self) -> Document | None:
        """metrics.json, if a run has finished here."""
        return _read_results(self.root / METRICS)

    def missing_files(self, results: Document) -> list[str]:
        tops = {name.split("/")[0] for name in results["files"]}
        sizes = {f"{top}/{name}": info.size for top in tops for name, info in (self.root / top).files().items()}
        return [name for name, size in results["files"].items() if sizes.get(name) != size]

    def check_usable(self, folders: Collection[str], inputs: Iterable[Location]) -> None:
        """Refuses an output in which parts in `folders` would replace, or mix with, someone else's files."""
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
        """From here until `publish` ends, the folder holds no finished run."""
        if (self.root / METRICS).exists():
            self._record(self._owned())
            (self.root / METRICS).move(self.private / "previous-metrics.json")
        if REPORT in self._owned():
            (self.root / REPORT).delete()
        self._failure.delete()

    def publish(self, results: Document, outcome: Outcome, report: str) -> None:
        """Adds the saved files' sizes to `results`, and writes metrics.json last."""
        staged = outcome.staged
        parts = {f"{folder}/part-{i:05}.parquet": part for folder in staged for i, part in enumerate(staged[folder])}
        self.check_usable([*staged, RECIPE_FOLDER], ())
        results["files"] = dict.fromkeys(parts, 0)
        parts |= outcome.recipe
        before = self._owned() - {METRICS, REPORT}
        self._record({*before, *parts, METRICS, REPORT})
        with ThreadPoolExecutor(16) as pool:
            sizes = dict(zip(parts, pool.map(lambda part: part.info().size, parts.values()), strict=True))
            results["files"] = {name: sizes[name] for name in results["files"]}
            results["recipe_files"] = {name: sizes[name] for name in outcome.recipe}
            list(pool.map(lambda name: parts[name].move(self.root / name), parts))
            list(pool.map(lambda name: (self.root / name).delete(), before - parts.keys()))
        for folder in {(self.root / name).parent for name in before - parts.keys()}:
            if not folder.files():
                folder.delete_tree()
        self._record({*parts, METRICS, REPORT})
        self.write_report(report)
        (self.root / METRICS).write(json.dumps(results, indent=1, allow_nan=False).encode())

    def write_report(self, report: str) -> None:
        (self.root / REPORT).write(report.encode(errors="replace"))

    def clean(self, keep: str, partition: Location) -> None:
        self.staging.delete_tree()
        if keep == "none":
            self.scratch.delete_tree()
        elif keep == "partitions":
            for stage in {name.split("/")[0] for name in self.scratch.files()} - {partition.name}:
                if (self.scratch / stage).info().type == fs.FileType.Directory:
                    (self.scratch / stage).delete_tree()

    def record_failure(self, message: str, *, bad_input: bool) -> None:
        """For `check`, since `ray job submit` reduces every failure to one exit code."""
        write_checked(self._failure, {"message": message, "bad_input": bad_input})

    def failure(self) -> Failure | None:
        return read_checked(self._failure)

    def _owned(self) -> set[str]:
        names = set((read_checked(self._ledger) or {}).get("files", ()))
        if results := self.results():
            names |= {METRICS, REPORT, *results["files"], *results.get("recipe_files", ())}
        return {name for name in names if ".." not in name.split("/")}

    def _record(self, names: set[str]) -> None:
        write_checked(self._ledger, {"files": sorted(names)})
