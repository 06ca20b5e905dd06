"""Timing, tables, and writing them into the docs. It imports `graphops` alone, for the GPU benchmark's sake."""

import argparse
import functools
import os
import platform
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from statistics import median

import torch

import graphops

ROOT = Path(__file__).parent.parent
GRAPH_FOLDERS = [ROOT / "examples" / "graphs"]  # `--graphs` puts another first


def graph_files(name: str) -> dict[str, str]:
    """The `graph` section of a job; empty if no folder has that graph."""
    folder = next((folder / name for folder in GRAPH_FOLDERS if (folder / name).is_dir()), None)
    return {path.stem: str(path) for path in folder.glob("*.parquet") if path.stem != "test"} if folder else {}


def at_hand(names: Iterable[str]) -> list[str]:
    return [name for name in names if graph_files(name)]


@functools.cache
def public_graph(name: str) -> graphops.Graph:
    return graphops.read_graph(**graph_files(name))


def files_of(folder: Path) -> dict[str, str]:
    return {"edges": str(folder / "edges"), "nodes": str(folder / "nodes")}


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def alternate(repeats: int, *works: Callable[[], object]) -> list[list[float]]:
    """Each work's times, taken in turn so that a change in the machine's load hits all alike."""
    return [list(times) for times in zip(*([seconds(work) for work in works] for _ in range(repeats)), strict=True)]


def ratio(above: Sequence[float], below: Sequence[float]) -> str:
    """The median of the paired ratios, and their range."""
    ratios = [a / b for a, b in zip(above, below, strict=True)]
    return f"**{median(ratios):.2f}×**" + f" ({min(ratios):.2f}–{max(ratios):.2f})" * (len(ratios) > 1)


def duration(times: Sequence[float]) -> str:
    middle = median(times)
    return f"{1000 * middle:.0f} ms" if middle < 1 else f"{middle:.3g} s"


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def hardware() -> str:
    """docs/performance.md describes the machines in full."""
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"EPYC|Xeon|Ryzen|Core", cpuinfo.read_text()) if cpuinfo.exists() else None
    cores, gpu = len(os.sched_getaffinity(0)), torch.cuda.is_available() and torch.cuda.get_device_name()
    return f"{cores} {named[0] if named else platform.machine()} core{'s' * (cores > 1)}" + f" and {gpu}" * bool(gpu)


def main(description: str | None, sections: Mapping[str, Callable[[], str]]) -> None:
    """Runs the sections and prints them. `--write` puts each between its markers in the docs."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", nargs="+", choices=list(sections), default=list(sections))
    parser.add_argument("--write", action="store_true", help="update the docs")
    parser.add_argument(
        "--graphs", type=Path, help="a folder of further graphs: NAME/edges.parquet, NAME/nodes.parquet"
    )
    given = parser.parse_args()
    if given.graphs:
        GRAPH_FOLDERS.insert(0, given.graphs.absolute())
    for name in given.only:
        text = f"{sections[name]()}\n\nVersion {graphops.__version__} on {hardware()}."
        print(f"\n## {name}\n\n{text}", flush=True)
        if given.write:
            start, end = f"<!-- {name} -->\n", f"\n<!-- /{name} -->"
            (path,) = (page for page in ROOT.glob("docs/*.md") if start in page.read_text())
            before, rest = path.read_text().split(start)
            path.write_text(f"{before}{start}{text}{rest[rest.index(end) :]}")
