"""Whether `check` catches planted faults in a team's own vectors, and how often it raises a false alarm."""

import shutil
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.linalg import expm
from scipy.sparse import coo_array

import graphops_workflows
from benchmarks.common import main, table
from benchmarks.growing import GrowingGraph
from graphops_workflows.check import Verdict, check

FAULTS = ("zero", "stale", "shuffled", "scaled", "rotated")
PLACES = ("all", "new tonight", "country", "degree")
_SCENARIOS = 5
_HEALTHY_NIGHTS = 20
_NIGHTS_BEFORE_FAULTS = 3
_WIDTH = 32


@dataclass(frozen=True)
class OutsideModel:
    """A team's own model of a growing graph: each node's traits, mixed with its neighbours', plus nightly noise."""

    graph: GrowingGraph
    noise: float
    has_labels: bool = True

    @cached_property
    def _traits(self) -> np.ndarray:
        random = np.random.default_rng([self.graph.seed, 2])
        labels = self.graph.all_nodes["label"].to_numpy()
        centres = random.normal(0, 0.6, (self.graph.classes, _WIDTH))
        return centres[labels] + random.normal(size=(len(labels), _WIDTH)) + random.normal(size=_WIDTH)

    def _adjacency(self, night: int) -> coo_array:
        edges = self.graph.edges(night).query("src != dst")
        count = self.graph.node_count(night)
        directed = coo_array((np.ones(len(edges)), (edges["src"], edges["dst"])), shape=(count, count))
        return ((directed + directed.T) > 0).astype(float)

    def degrees(self, night: int) -> np.ndarray:
        return self._adjacency(night).sum(axis=1)

    def vectors(self, night: int) -> np.ndarray:
        traits = self._traits[: self.graph.node_count(night)]
        around = self._adjacency(night) @ traits / self.degrees(night).clip(1)[:, None]
        noise = np.random.default_rng([self.graph.seed, 3, night]).normal(0, self.noise, traits.shape)
        return (traits + around / 2 + noise).astype(np.float32)

    def run(self, night: int, vectors: np.ndarray, folder: Path) -> Path:
        """Run that night's job on these vectors, and return its output folder."""
        graph = self.graph.write(night, folder) | ({} if self.has_labels else {"columns": {"label": False}})
        pd.DataFrame({"id": np.arange(len(vectors)), "embedding": list(vectors)}).to_parquet(folder / "vectors.parquet")
        job = {
            "graph": graph,
            "candidates": [{"name": "ours", "embeddings": str(folder / "vectors.parquet")}],
            "segments": ["country"],
            "recoverability": {"batches": 2, "batch_size": 500},
            "save": "none",
        }
        graphops_workflows.run(job, out=folder / "out", date=str(np.datetime64("2026-01-01") + night))
        return folder / "out"

    def segment(self, night: int, place: str, random: np.random.Generator) -> tuple[object, np.ndarray]:
        """Return the value under which `check` lists one segment of that kind, and which nodes are in it."""
        nodes = self.graph.nodes(night)
        if place == "country":
            country = random.choice(nodes["country"].unique())
            return country, (nodes["country"] == country).to_numpy()
        if place == "degree":
            least = int(random.choice([4, 8, 16, 32]))
            return f"{least}-{2 * least - 1}", (self.degrees(night) >= least) & (self.degrees(night) < 2 * least)
        if place == "all":
            return "all", np.ones(len(nodes), bool)
        return True, nodes["id"].to_numpy() >= self.graph.node_count(night - 1)

    def spoilt(self, night: int, fault: str, rows: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Return that night's vectors, with a fault in those rows."""
        vectors = self.vectors(night)
        if fault == "zero":
            vectors[rows] = 0
        elif fault == "stale":  # A new node has no earlier row, and gets the mean one.
            earlier = self.vectors(night - 1)
            padded = np.vstack([earlier, np.tile(earlier.mean(axis=0), (len(vectors) - len(earlier), 1))])
            vectors[rows] = padded[rows]
        elif fault == "shuffled":
            vectors[rows] = random.permutation(vectors[rows])
        elif fault == "scaled":
            vectors[rows] *= random.choice([0.01, 0.5, 2, 100])
        else:  # A rotation by 40 to 90 degrees.
            skew = random.normal(size=(_WIDTH, _WIDTH))
            vectors[rows] = vectors[rows] @ expm((skew - skew.T) * random.uniform(0.09, 0.25))
        return vectors


def named_segments(verdict: Verdict) -> set[tuple[str, object]]:
    """Return the segments that a verdict blames. If it blames all nodes, the others follow from that."""
    regressed = {(each["by"], each["value"]) for each in verdict.segments if each["regressed"]}
    return {("all", "all")} if ("all", "all") in regressed else regressed


def _scenario(seed: int) -> OutsideModel:
    random = np.random.default_rng(seed)
    graph = GrowingGraph(
        10_000, int(random.integers(3, 12)), random.uniform(0.5, 0.9), nights=_HEALTHY_NIGHTS, seed=seed
    )
    return OutsideModel(graph, noise=random.uniform(0.01, 0.2), has_labels=seed % 2 == 0)


def _outcomes(seed: int, work: Path) -> Iterator[tuple[str, bool, bool]]:
    """Yield each night's kind, whether `check` raised an alarm, and whether it named the right segment alone."""
    model = _scenario(seed)
    random = np.random.default_rng([seed, 4])
    history = work / "history"
    for night in range(_HEALTHY_NIGHTS + 1):
        for fault, place in product(FAULTS, PLACES) if night == _NIGHTS_BEFORE_FAULTS else ():
            value, rows = model.segment(night, place, random)
            out = model.run(night, model.spoilt(night, fault, rows, random), work / "spoilt")
            verdict = check(out, shutil.copytree(history, work / f"history {fault} {place}"))
            yield fault, verdict.status == "regressed", named_segments(verdict) == {(place, value)}
        verdict = check(model.run(night, model.vectors(night), work / "healthy"), history)
        if night:
            yield "healthy", verdict.status != "fine", False


def faults() -> str:
    counts: Counter[tuple[str, str]] = Counter()
    for seed in range(_SCENARIOS):
        with tempfile.TemporaryDirectory() as folder:
            for kind, has_alarm, is_named in _outcomes(seed, Path(folder)):
                counts.update({(kind, "nights"): 1, (kind, "alarms"): has_alarm, (kind, "named"): is_named})
    rows = [[kind, *(counts[kind, column] for column in ("nights", "alarms", "named"))] for kind in FAULTS]
    rows.append(["none", counts["healthy", "nights"], counts["healthy", "alarms"], "–"])
    return table(["Fault", "Nights", "Alarms", "Alarms that name the right segment alone"], rows)


SECTIONS = {"faults": faults}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
