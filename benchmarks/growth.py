"""Whether a saved predictor holds as its graph grows, and whether it can estimate its score before the labels exist."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifierCV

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


class Followed(NamedTuple):
    """What became of one candidate's first night. Each loss is the largest on any later night, on the same nodes."""

    accuracy: float
    loss: float
    downstream_loss: float  # That of a user's own classifier of the vectors.
    alarms: int


def _saved_vectors(results: dict[str, Any], out: Path) -> pd.DataFrame:
    saved = pd.read_parquet(out / "embeddings/{candidate}-{layers}".format(**results["recommended"]))
    return pd.DataFrame(np.stack(saved["embedding"]), saved["id"])


def _follow(nights: Nights, candidate: str) -> Followed:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        results, first = nights.run(
            0, {"candidates": [candidate], "predict": True, "metrics": ["recoverability"]}, work
        )
        check(work / "0", work / "history")
        vectors = _saved_vectors(results, work / "0")
        training = vectors.drop(first.index)
        downstream = RidgeClassifierCV(np.geomspace(0.01, 1000, 6)).fit(training, nights.truth[training.index])

        def downstream_accuracy(vectors: pd.DataFrame) -> float:
            return downstream.score(vectors.loc[first.index], nights.truth[first.index])

        losses = []
        alarms = 0
        for night in range(1, NIGHTS + 1):
            results, right = nights.run(night, work / str(night - 1) / "recipe.yaml", work)
            later = _saved_vectors(results, work / str(night))
            losses.append(
                [first.mean() - right[first.index].mean(), downstream_accuracy(vectors) - downstream_accuracy(later)]
            )
            if (verdict := check(work / str(night), work / "history")).status != "fine":
                print(verdict.text(), file=sys.stderr)
                alarms += 1
            shutil.rmtree(work / str(night - 1))
    followed = Followed(float(first.mean()), *np.max(losses, axis=0).tolist(), alarms)
    print(nights.name, candidate, *np.round(followed, 3), file=sys.stderr, flush=True)
    return followed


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
        accuracies, losses, downstream_losses, alarms = np.array(list(found.values())).T
        largest = [f"{max(each.max(), 0):.3f} (`{list(found)[each.argmax()]}`)" for each in (losses, downstream_losses)]
        rows.append(
            [nights.name, len(found), f"{accuracies.min():.3f} to {accuracies.max():.3f}", *largest, int(alarms.sum())]
        )
    header = [
        "Graph",
        "Candidates",
        "Accuracy on the first night",
        "Largest loss",
        "That of a ridge classifier",
        "Alarms",
    ]
    return table(header, rows)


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
