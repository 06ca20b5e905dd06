"""The earlier output folders that an update's results build on."""

from graphops.io.location import Location
from graphops.runtime.chain import BrokenChain, ModelChain
from graphops.update.plan import CHANGES
from graphops_workflows.results.document import Document
from graphops_workflows.results.output import METRICS, OutputFolder


def is_incremental(results: Document) -> bool:
    """Return whether a run holds only what has changed since earlier ones."""
    return "update" in results and not results["update"]["is_full"]


def bytes_written(results: Document) -> int:
    """Return the size of a run's output. A full run's `changes/` only duplicates its vectors, and is not counted."""
    sizes = results["files"] | results.get("recipe_files", {})
    return sum(size for name, size in sizes.items() if is_incremental(results) or not name.startswith(f"{CHANGES}/"))


def whole_chain(folder: OutputFolder, results: Document) -> ModelChain | None:
    """Return an update's chain, or None for a full run. Raise `BrokenChain` if an earlier run lacks a file."""
    if not is_incremental(results):
        return None
    chain = ModelChain.open(folder.root)
    for link in (OutputFolder(run.uri) for run in chain.runs if run != folder.root):
        earlier = link.results()
        for name in link.missing_files(earlier) if earlier else [METRICS]:
            raise BrokenChain(f"the update {folder.root} builds on {link.root / name}, which is missing or incomplete")
    return chain


def parts_of_each_run(folder: OutputFolder, results: Document, output: str) -> list[list[Location]]:
    """Return an output's Parquet parts in each run that holds some of its current rows, the latest run first."""
    chain = whole_chain(folder, results)
    parts = []
    for run in reversed(chain.runs if chain else [folder.root]):
        earlier = OutputFolder(run.uri).results() or results
        parts.append([run / name for name in earlier["files"] if name.startswith(f"{output}/")])
    return parts
