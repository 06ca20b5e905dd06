"""The recommendation beside ProNE, pycleora and published results. The labels that test it are hidden from its run."""

import functools
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import graphops
import graphops_workflows
from benchmarks import peers
from benchmarks.common import at_hand, files_of, graph_files, main, public_graph, table
from benchmarks.jobs import run_job
from benchmarks.probes import ridge, score
from graphops.graph import TEST, TRAIN, is_labelled
from graphops.store.location import Location
from graphops.synthetic import BlockModel
from graphops_workflows.generate import generate

SEEDS = (0, 1, 2)
STRUCTURE = [
    "airports-usa",
    "ppi",
    "blogcatalog",
    "lastfm-asia",
    "amazon-photo",
    "flickr-attributed",
    "tolokers",
    "dblp-prone",
    "youtube-groups",
]
PUBLISHED = {
    "tolokers": ".838, GAT",
    "amazon-photo": ".968, GraphSAGE",
    "coauthor-cs": ".964, GraphSAGE",
    "pubmed": ".911, GRNN",
    "actor": ".381, GRNN",
    "cora": "",
    "citeseer": "",
    "reddit-banned": "",
}


@dataclass(frozen=True)
class Trial:
    choice: str
    scores: dict[str, float]  # of the probe on each saved result
    predicted: float | None

    @property
    def loss(self) -> float:
        return max(self.scores.values()) - self.scores[self.choice]


def split_of(name: str, seed: int, share: float, *, published: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows whose labels a run may see, and those that test it."""
    graph, nodes = public_graph(name), pq.ParquetFile(graph_files(name)["nodes"])
    if published and "split" in nodes.schema_arrow.names:
        split = graphops.read_graph(
            None, graph_files(name)["nodes"], columns={"split": "split", "features": False}
        ).split
        return np.flatnonzero(split == TRAIN), np.flatnonzero(split == TEST)
    labelled = np.random.default_rng(seed).permutation(np.flatnonzero(is_labelled(graph.labels)))
    train, test = np.split(labelled, [int(share * len(labelled))])
    return train, test


def _column(folder: Path, name: str) -> np.ndarray:
    values = pq.read_table(folder).sort_by("id")[name].combine_chunks()
    return values.flatten().to_numpy().reshape(len(values), -1)


def trial(name: str, seed: int, train: np.ndarray, test: np.ndarray, *, features: bool) -> Trial:
    """The default job, on a node table from which all but the training labels are removed."""
    graph, files = public_graph(name), graph_files(name)
    nodes = pq.read_table(files["nodes"]).sort_by("id")
    label = "labels" if "labels" in nodes.column_names else "label"
    rows = np.arange(len(nodes))
    kept = {"id": nodes["id"], label: nodes[label].take(pa.array(rows, mask=~np.isin(rows, train)))}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        pq.write_table(pa.table(kept | ({"features": nodes["features"]} if features else {})), work / "nodes")
        job = {"graph": files | {"nodes": work / "nodes"}, "seed": seed, "save": "all", "predict": features}
        results = graphops_workflows.run(job | {"resources": {"executor": "inline"}}, out=work / "out")
        scores = {
            saved.name: ridge(_column(saved, "embedding"), graph.labels, train, test)
            for saved in (work / "out/embeddings").iterdir()
        }
        predicted = None
        if features:
            predicted = score(_column(work / "out/predictions", "probabilities")[test], graph.labels[test])
    found = Trial("{candidate}-{layers}".format(**results["recommended"]), scores, predicted)
    print(name, seed, found.choice, predicted, {key: round(scores[key], 4) for key in sorted(scores)}, file=sys.stderr)
    return found


def _summary(trials: list[Trial]) -> tuple[str, float, float]:
    choices = ", ".join(dict.fromkeys(f"`{each.choice}`" for each in trials))
    return choices, np.mean([each.scores[each.choice] for each in trials]), np.mean([each.loss for each in trials])


def structure() -> str:
    rows, figures = [], []
    for name in at_hand(STRUCTURE):
        graph, splits = public_graph(name), [split_of(name, seed, 0.5, published=False) for seed in SEEDS]
        choices, ours, loss = _summary([trial(name, seed, *splits[seed], features=False) for seed in SEEDS])
        probe, cleora = functools.partial(ridge, labels=graph.labels), peers.cleora_defaults(graph.adjacency)
        by_peers = [
            [probe(h, train=train, test=test) for h in (peers.prone(graph.adjacency, seed), cleora)]
            for seed, (train, test) in zip(SEEDS, splits, strict=True)
        ]
        theirs = np.mean(by_peers, axis=0)
        figures.append([ours, *theirs, 100 * (ours - theirs.max()), 100 * loss])
        rows.append([name, choices])
        print(name, figures[-1], file=sys.stderr)
    body = [
        [*row, *(f"{value:.3f}" for value in values[:3]), f"{values[3]:+.1f}", f"{values[4]:.1f}"]
        for row, values in zip([*rows, ["**Mean**", ""]], [*figures, np.mean(figures, axis=0)], strict=True)
    ]
    return table(["Graph", "Recommended", "graphops", "ProNE", "pycleora", "Lead", "Loss to the sweep's best"], body)


def features() -> str:
    rows = []
    for name in at_hand(PUBLISHED):
        trials = [trial(name, seed, *split_of(name, seed, 0.8, published=True), features=True) for seed in SEEDS]
        choices, probed, loss = _summary(trials)
        predicted = [each.predicted for each in trials]
        spread = f"{np.mean(predicted):.3f} ({min(predicted):.3f}–{max(predicted):.3f})"
        rows.append([name, choices, spread, PUBLISHED[name], f"{probed:.3f}", f"{100 * loss:.1f}"])
    header = ["Graph", "Recommended", "Predictions (range)", "Published GNN", "Ridge probe", "Loss to the sweep's best"]
    return table(header, rows)


def million() -> str:
    released = ["paper", "shallow", "fastrp", "deep", "whitened", "noise"]
    rows = []
    for name, share, job in (
        ("Homophily 0.8", 0.8, {}),
        ("The same, with the sweep of version 0.1", 0.8, {"candidates": released}),
        ("Labels independent of the edges", 1 / 7, {}),
    ):
        with tempfile.TemporaryDirectory() as folder:
            generate(BlockModel(1_000_000, 20, 7, share), Location.of(folder))
            run = run_job(Path(folder), job | {"graph": files_of(Path(folder))}, watch=True)
        rows.append(
            [
                name,
                run.results["recommended"]["statement"],
                f"{run.seconds:.0f}",
                f"{run.memory / 2**30:.1f}",
                f"{run.disk / 2**30:.1f}",
            ]
        )
    return table(["Graph", "What the run says", "Seconds", "Memory, GiB", "Disk, GiB"], rows)


if __name__ == "__main__":
    main(__doc__, {"structure": structure, "features": features, "million": million})
