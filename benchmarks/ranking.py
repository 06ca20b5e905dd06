"""Does the training-free ranking pick what training would, and is the pick better than the peers'?"""

import functools
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import torch
from scipy.stats import spearmanr

import graphops
from benchmarks import peers
from benchmarks.common import at_hand, files_of, main, public_graph, seconds, table
from benchmarks.jobs import run_job
from graphops.embedding.candidate import Candidate
from graphops.graph import TEST, TRAIN
from graphops.hashing import node_hash, to_unit
from graphops.partition.views import held_out
from graphops.sampling.draws import calibration_rows, draw_edges
from graphops.sampling.pairs import sample_pairs
from graphops.scoring.edges import score_pairs
from graphops.scoring.probe import probe
from graphops.scoring.solvers import gaussian_kernel
from graphops.store.location import Location
from graphops.synthetic import BlockModel
from graphops_workflows.generate import generate
from graphops_workflows.job.sweep import default_sweep

PUBLIC = ("cora", "citeseer", "pubmed", "actor")
FOLDS = 3  # each tests on its own fifth of the labels
SCORES = ("−ρ", "gain", "LogME", "leave-one-out R²")
# With the default sweep, these make a pool that mixes features, widths, aggregators and depths.
OTHERS = (
    Candidate("narrow", dim=16, weights="mean", epsilon=-0.7, layers=(2, 8)),
    Candidate("medium", dim=64, layers=(1, 4)),
    Candidate("gcn", dim=128, aggregator="gcn", layers=2),
    Candidate("sums", dim=128, aggregator="graphconv", layers=3),
    Candidate("wide-noise", dim=1024, layers=0),
    Candidate("sage-features", features="contextual", aggregator="sage", layers=(1, 3)),
    Candidate("gcn-features", features="contextual", aggregator="gcn", layers=(2, 16)),
    Candidate("sums-features", features="contextual", aggregator="graphconv", layers=4),
    Candidate("diluted", features="norf+contextual", feature_scale=0.4, layers=(0, 1)),
    Candidate("diluted-narrow", features="norf+contextual", dim=32, feature_scale=0.7, layers=0),
)
Result = tuple[Candidate, int]


@dataclass(frozen=True)
class Trial:
    """By fold, and in seconds for one fold."""

    accuracy: np.ndarray
    scores: dict[str, np.ndarray]
    seconds: dict[str, float]


@functools.cache
def graph_named(name: str) -> graphops.Graph:
    if name in PUBLIC:
        return public_graph(name)
    with tempfile.TemporaryDirectory() as folder:
        generate(BlockModel(6000, 10, 5, float(name.split()[-1]), features=16), Location.of(folder))
        return graphops.read_graph(**files_of(Path(folder)))


def results_of(graph: graphops.Graph, candidates: tuple[Candidate, ...]) -> list[Result]:
    usable = (candidate for candidate in candidates if graph.features is not None or not candidate.uses_features)
    return [(candidate, depth) for candidate in usable for depth in candidate.depths]


def embed(graph: graphops.Graph, result: Result | None) -> np.ndarray:
    """None is pycleora."""
    if result is None:
        return peers.cleora_defaults(graph.adjacency)
    return graphops.embed(graph, **asdict(result[0]) | {"layers": result[1], "columns": result[0].columns}).numpy()


def leave_one_out(h: np.ndarray, classes: np.ndarray) -> float:
    """R² of kernel ridge regression on gain's kernel, over two batches."""
    shares = []
    for rows, y in zip(torch.tensor(h).split(1000), torch.eye(classes.max() + 1)[classes].split(1000), strict=True):
        inverse = torch.linalg.inv(gaussian_kernel(rows, 1.0)[0] + torch.eye(len(rows)))
        y = y - y.mean(0)
        shares.append(1 - float((inverse @ y / inverse.diag()[:, None]).square().sum() / y.square().sum()))
    return float(np.mean(shares))


@functools.cache
def trial(name: str, result: Result | None) -> Trial:
    """Scores see the training labels only, and the probe is graded on the others."""
    graph = graph_named(name)
    known = graph.labels >= 0
    h, labels, order = (
        embed(graph, result)[known],
        graph.labels[known],
        to_unit(node_hash(graph.keys[known], 0, "folds")),
    )
    found, times = defaultdict(list), defaultdict(float)

    def measure(what: str, work: functools.partial) -> None:
        times[what] += seconds(lambda: found[what].append(work())) / FOLDS

    for fold in range(FOLDS):
        split = np.where((order * 5).astype(int) == fold, TEST, TRAIN)
        train = np.random.default_rng(fold).permutation(np.flatnonzero(split == TRAIN))
        measure("gain", functools.partial(graphops.recoverability, h[train], labels[train], seed=fold))
        measure("LogME", functools.partial(peers.logme, h[train[:2000]], labels[train[:2000]]))
        measure("leave-one-out R²", functools.partial(leave_one_out, h[train[:2000]], labels[train[:2000]]))
        measure("probe", functools.partial(probe, h, labels, split, "classes", int(labels.max()) + 1, fold))
    found["−ρ"], found["gain"] = [-s.rho.value for s in found["gain"]], [s.gain.value for s in found["gain"]]
    accuracy = np.array([measured.estimate.value for measured in found["probe"]])
    label = "pycleora" if result is None else f"{result[0].name}-{result[1]}"
    print(name, label, *(f"{np.mean(each):.4f}" for each in (accuracy, *map(found.get, SCORES))), file=sys.stderr)
    return Trial(accuracy, {score: np.array(found[score]) for score in SCORES}, times | {"−ρ": times["gain"]})


def picked(trials: list[Trial], score: str) -> float:
    """The mean accuracy of each fold's top pick."""
    return np.mean([max(trials, key=lambda t: t.scores[score][fold]).accuracy[fold] for fold in range(FOLDS)])


def _agreement(names: list[str], extra: tuple[Candidate, ...]) -> str:
    rows, figures, times = [], [], defaultdict(list)
    for name in names:
        sweep = default_sweep(has_edges=True, has_features=True, for_links=False)
        trials = [trial(name, result) for result in results_of(graph_named(name), (*sweep, *extra))]
        accuracy = [t.accuracy.mean() for t in trials]
        figures.append(
            [
                (
                    spearmanr([t.scores[score].mean() for t in trials], accuracy)[0],
                    max(accuracy) - picked(trials, score),
                )
                for score in SCORES
            ]
        )
        rows.append([name.capitalize(), len(trials), f"{max(accuracy):.3f}"])
        for what in (*SCORES, "probe"):
            times[what] += [t.seconds[what] for t in trials]
    rows.append(["**Mean**", "", ""])
    for row, pairs in zip(rows, [*figures, np.mean(figures, axis=0)], strict=True):
        row += [f"{correlation:.3f} / {100 * loss:.1f}" for correlation, loss in pairs]
    rows.append(["Seconds for one result", "", *(f"{np.mean(times[what]):.2f}" for what in ("probe", *SCORES))])
    return table(["Graph", "Results", "Best probe", *SCORES], rows)


def agreement() -> str:
    return (
        f"The default sweep and a mix of other candidates:\n\n{_agreement(at_hand(PUBLIC), OTHERS)}\n\n"
        f"The default sweep alone:\n\n{_agreement(at_hand(PUBLIC), ())}"
    )


def homophily() -> str:
    return _agreement([f"homophily {share}" for share in (0.1, 0.3, 0.5, 0.7, 0.9)], ())


def _edge_scores(graph: graphops.Graph, result: Result | None) -> tuple[float, float]:
    """Reconstruction AUC, and the AUC of a tenth of the edges held out."""
    shard, hidden = graph.adjacency, held_out(graph.adjacency, graph.keys, 0.1, 0)
    edges = draw_edges(shard.keep(hidden), graph.keys, 10_000, 0, directed=False).items
    sample = sample_pairs([shard], edges, calibration_rows(graph.keys, 0), 10_000, 0)
    blind = embed(replace(graph, adjacency=shard.keep(~hidden)), result)
    links = score_pairs(blind, sample, "cosine").auc.estimate.value
    return graphops.reconstruction(graph, embed(graph, result))["auc"].value, links


def picks() -> str:
    def label(result: Result) -> str:
        return f"{result[0].name}-{result[1]}"

    rows, accuracies = defaultdict(list), []
    for name in at_hand(PUBLIC):
        graph = graph_named(name)
        for_labels, for_links = (
            results_of(
                graph,
                tuple(replace(c, dim=256) for c in default_sweep(has_edges=True, has_features=False, for_links=links)),
            )
            for links in (False, True)
        )
        fastrp = next(result for result in for_labels if result[0].aggregator == "fastrp")
        trials = [trial(name, result) for result in for_labels]
        accuracies.append([picked(trials, "gain"), *(trial(name, peer).accuracy.mean() for peer in (None, fastrp))])
        leader = max(for_labels, key=lambda result: trial(name, result).scores["gain"].mean())
        rows["Accuracy"].append([name.capitalize(), label(leader), *(f"{value:.3f}" for value in accuracies[-1])])
        scores = {result: _edge_scores(graph, result) for result in [*for_links, None]}
        for column, metric in enumerate(("Reconstruction", "Held-out links")):
            best = max(for_links, key=lambda result: scores[result][column])
            rows[metric].append(
                [name.capitalize(), label(best), *(f"{scores[r][column]:.4f}" for r in (best, None, fastrp))]
            )
    rows["Accuracy"].insert(
        3, ["**Mean of those three**", "", *(f"{value:.3f}" for value in np.mean(accuracies[:3], axis=0))]
    )
    body = [[metric, *row] for metric, some in rows.items() for row in some]
    return table(["Measure", "Graph", "Pick", "graphops", "pycleora", "FastRP"], body)


def million() -> str:
    rows = []
    for name, share in (("Homophily 0.8", 0.8), ("Labels independent of the edges", 1 / 7)):
        with tempfile.TemporaryDirectory() as folder:
            generate(BlockModel(1_000_000, 20, 7, share), Location.of(folder))
            run = run_job(Path(folder), {"graph": files_of(Path(folder)), "save": "none"})
        paper = next(result for result in run.results["results"] if result["candidate"] == "paper")
        statement = run.results["ranking"]["gain"]["statement"]
        rows.append([name, statement, f"{paper['metrics']['gain']['value']:.3f}", f"{run.seconds:.0f}"])
    return table(["Graph", "What the run says", "Gain of `paper`", "Seconds"], rows)


if __name__ == "__main__":
    main("choosing.md", __doc__, {"agreement": agreement, "picks": picks, "homophily": homophily, "million": million})
