"""Whether a saved predictor holds as its graph grows, and whether it can estimate its score before the labels exist."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import graphops_workflows
from benchmarks.common import at_hand, graph_files, main, table
from benchmarks.growing import GrowingGraph
from graphops_workflows.check import check
from graphops_workflows.job.sweep import Situation, sweep_for

NIGHTS = 10
PUBLIC_GRAPHS = ("cora", "lastfm-asia", "amazon-photo", "flickr-attributed")


@dataclass(frozen=True)
class Nights:
    """A graph on each night, as its edges and its node table, and the true label of every node."""

    name: str
    tables: Callable[[int], tuple[pd.DataFrame, pd.DataFrame]]
    truth: pd.Series

    def run(self, night: int, job: Any, work: Path) -> tuple[dict[str, Any], pd.Series]:
        """Return the night's `metrics.json`, and whether each prediction for a node without a label is right."""
        edges, nodes = self.tables(night)
        edges.to_parquet(work / "edges.parquet", index=False)
        nodes.to_parquet(work / "nodes.parquet", index=False)
        results = graphops_workflows.run(
            job,
            edges=work / "edges.parquet",
            nodes=work / "nodes.parquet",
            out=work / str(night),
            date=str(np.datetime64("2026-01-01") + night),
        )
        predicted = pd.read_parquet(work / str(night) / "predictions").set_index("id")["prediction"]
        unlabelled = nodes["id"][nodes["label"].isna()]
        return results, predicted[unlabelled] == self.truth[unlabelled]


def _generated(name: str, graph: GrowingGraph) -> Nights:
    return Nights(name, lambda night: (graph.edges(night), graph.nodes(night)), graph.all_nodes["label"])


def _shuffled_public_graph(name: str) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Return the edges and the nodes in random order, with every other label hidden, and all the labels."""
    edges, nodes = (
        pd.read_parquet(graph_files(name)[part]).sample(frac=1, random_state=0) for part in ("edges", "nodes")
    )
    truth = nodes.set_index("id")["label"]
    hidden = nodes["label"].astype("Int64").mask(np.arange(len(nodes)) % 2 == 0)
    return edges, nodes.drop(columns="split", errors="ignore").assign(label=hidden), truth


def _among(edges: pd.DataFrame, nodes: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    return edges[edges["src"].isin(nodes["id"]) & edges["dst"].isin(nodes["id"])], nodes


def _growing_public_graph(name: str) -> Nights:
    """Each night brings 1% more edges: half of them with new nodes, and half between old ones."""
    edges, nodes, truth = _shuffled_public_graph(name)

    def tables(night: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        share = 1.005 ** (night - NIGHTS)
        return _among(edges[: int(share * len(edges))], nodes[: int(share**0.5 * len(nodes))])

    return Nights(name, tables, truth)


def _follow(nights: Nights, candidate: str) -> tuple[float, float, int]:
    """Return the first night's accuracy, its largest loss on the same nodes on a later night, and the alarms."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        first = nights.run(0, {"candidates": [candidate], "predict": True, "metrics": ["recoverability"]}, work)[1]
        check(work / "0", work / "history")
        losses = []
        alarms = 0
        for night in range(1, NIGHTS + 1):
            right = nights.run(night, work / str(night - 1) / "recipe.yaml", work)[1]
            losses.append(first.mean() - right[first.index].mean())
            if (verdict := check(work / str(night), work / "history")).status != "fine":
                print(verdict.text(), file=sys.stderr)
                alarms += 1
            shutil.rmtree(work / str(night - 1))
    print(nights.name, candidate, f"{first.mean():.3f} {max(losses):+.3f} {alarms}", file=sys.stderr, flush=True)
    return first.mean(), max(losses), alarms


def growth() -> str:
    graphs = [
        _generated("generated, 5 classes", GrowingGraph(8000, 5, homophily=0.4, features=8)),
        _generated("generated, 20 classes", GrowingGraph(12_000, 20, homophily=0.45, labelled_share=0.2, seed=1)),
        *map(_growing_public_graph, at_hand(PUBLIC_GRAPHS)),
    ]
    rows = []
    for nights in graphs:
        sweep = sweep_for(Situation(has_features="features" in nights.tables(0)[1], purposes=("labels",)))
        found = {each.name: _follow(nights, each.name) for each in sweep if each.name != "noise"}
        accuracies = [accuracy for accuracy, _, _ in found.values()]
        worst = max(found, key=lambda name: found[name][1])
        rows.append(
            [
                nights.name,
                len(found),
                f"{min(accuracies):.3f} to {max(accuracies):.3f}",
                f"{found[worst][1]:.3f} (`{worst}`)",
                sum(alarms for _, _, alarms in found.values()),
            ]
        )
    return table(["Graph", "Candidates", "Accuracy on the first night", "Largest loss on any night", "Alarms"], rows)


def _with_young_nodes(seed: int, young_edges: int) -> Nights:
    """The first night has a few young nodes with only so many edges. The second has half as many as old ones."""
    graph = GrowingGraph(12_000, 5, homophily=0.5, labelled_share=0.5, nights=0, seed=seed)
    random = np.random.default_rng([seed, 5])
    old_labels = graph.all_nodes["label"].to_numpy()
    young = pd.DataFrame({"id": len(old_labels) + np.arange(6000), "label": random.integers(5, size=6000)})
    sources = young.loc[young.index.repeat(young_edges)]
    targets = random.integers(len(old_labels), size=len(sources))
    for label in range(5):
        rows = (sources["label"] == label).to_numpy() & (random.random(len(sources)) < graph.homophily)
        targets[rows] = random.choice(np.flatnonzero(old_labels == label), rows.sum())
    edges = pd.concat([graph.edges(0), pd.DataFrame({"src": sources["id"], "dst": targets})])
    shown = young.assign(label=young["label"].astype("Int64").where(young.index < 150))
    nodes = pd.concat([graph.nodes(0)[["id", "label"]], shown], ignore_index=True)
    truth = pd.concat([graph.all_nodes["label"], young["label"]], ignore_index=True)
    name = f"generated, new nodes of degree {young_edges}"
    return Nights(name, lambda night: _among(edges, nodes if night else nodes[: len(old_labels) + 300]), truth)


def _with_thinned_newcomers(name: str) -> Nights:
    """Two fifths of the nodes arrive on the second night, with one edge or none. A twentieth were like that before."""
    edges, nodes, truth = _shuffled_public_graph(name)
    nodes = nodes[["id", "label"]].reset_index(drop=True)
    young = nodes["id"][int(0.55 * len(nodes)) :]
    both_ways = pd.concat([edges, edges.rename(columns={"src": "dst", "dst": "src"})])
    to_old = both_ways[~both_ways["dst"].isin(young)]
    edges = pd.concat(
        [
            to_old[~to_old["src"].isin(young)],
            to_old[to_old["src"].isin(young[young.index % 3 > 0])].drop_duplicates("src"),
        ]
    )
    first_count = int(0.6 * len(nodes))
    nodes.loc[first_count:, "label"] = pd.NA
    return Nights(name, lambda night: _among(edges, nodes if night else nodes[:first_count]), truth)


def _shifts() -> Iterator[Nights]:
    yield from (_with_young_nodes(seed, young_edges) for seed, young_edges in enumerate((1, 2, 3)))
    yield from map(_with_thinned_newcomers, at_hand(["pubmed", "lastfm-asia", "amazon-photo", "coauthor-cs"]))


def estimates() -> str:
    rows = []
    for nights in _shifts():
        with tempfile.TemporaryDirectory() as folder:
            before = nights.run(0, {"predict": True, "candidates": ["blend"]}, Path(folder))[1]
            results, after = nights.run(1, Path(folder) / "0/recipe.yaml", Path(folder))
        estimate = results["outputs"]["predictions"]["estimated"]["value"]
        rows.append([nights.name, *(f"{each:.3f}" for each in (before.mean(), after.mean(), estimate))])
    return table(["Graph", "Real accuracy before", "Real accuracy after", "Estimate"], rows)


SECTIONS = {"growth": growth, "estimates": estimates}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
