"""Typed graphs: what the types add to the default job, on generated graphs and on public ones.

`--graphs` is a folder with `bitcoin` from `benchmarks.data`, and the `acm` and `imdb` of `benchmarks.tables`.
"""

import sys
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, roc_auc_score

from benchmarks.common import at_hand, graph_files, main, table
from benchmarks.typed_graphs import types_follow_pairs, types_follow_sources
from graphops_workflows import rank

_GENERATED_NODES = 12_000
_LABELLED = {"acm": "paper", "imdb": "movie"}
_BITCOIN_SEEDS = range(3)


def _predictions(edges: pd.DataFrame, nodes: pd.DataFrame, **graph: Any) -> pd.DataFrame:
    """Run the default job with `predict`, and return its predictions for the rows of `nodes`, in order."""
    started = time.process_time()
    ranked = rank(edges, nodes, graph=graph, predict=True, save="none", resources={"executor": "inline"})
    print(f"{time.process_time() - started:.0f} CPU s:", ranked.recommended["statement"], file=sys.stderr, flush=True)
    predictions = ranked.predictions.to_pandas()
    return nodes[[key for key in ("id", "space") if key in nodes]].merge(predictions, how="left")


def typed_generated() -> str:
    graphs = {
        "A node's class sets the types of its edges: 3 types": types_follow_sources(_GENERATED_NODES, 3),
        "The same with 60 types": types_follow_sources(_GENERATED_NODES, 60),
        "An edge's type says whether its ends share a class": types_follow_pairs(_GENERATED_NODES),
    }
    rows = []
    for name, graph in graphs.items():
        guesses = [
            _predictions(graph.edges, graph.nodes, directed=graph.directed, columns={"type": column}).prediction
            for column in (False, "type")
        ]
        rows.append([name, *(f"{graph.accuracy(np.asarray(each)):.3f}" for each in (*guesses, graph.best_guesses))])
    return table(["Graph", "Without types", "With types", "Best possible"], rows)


def _as_one_edge_table(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return a database's link tables as one typed edge table, and its labelled table as the nodes."""
    files = graph_files(name)
    labelled = _LABELLED[name]
    links = [pd.read_parquet(path) for stem, path in sorted(files.items()) if stem.startswith(f"{labelled}_")]
    others = [link.columns.drop(labelled)[0] for link in links]
    edges = [
        pd.DataFrame({"src": link[labelled], "src_type": labelled, "dst": link[other], "dst_type": other})
        for link, other in zip(links, others, strict=True)
    ]
    nodes = pd.read_parquet(files[labelled]).merge(pd.read_parquet(files["labels"]))
    return pd.concat(edges, ignore_index=True), nodes.assign(space=labelled)


def _accuracies(name: str, features: str | bool) -> list[float]:
    """Score on the test split, with the nodes' types as id spaces only, and then also as the types of the edges."""
    edges, nodes = _as_one_edge_table(name)
    is_test = (nodes.split == "test").to_numpy()
    known = nodes.assign(label=nodes.label.where(nodes.split.isin(["train", "valid"])))
    runs = (_predictions(edges, known, columns={"features": features, "type": column}) for column in (False, None))
    return [accuracy_score(nodes.label[is_test], run.prediction[is_test]) for run in runs]


def _distrust_aucs(seed: int) -> list[float]:
    """Half of the ratings are the graph. The label is whether a trader's other ratings are negative on average."""
    ratings = pd.read_parquet(graph_files("bitcoin")["ratings"])
    random = np.random.default_rng(seed)
    is_edge = random.random(len(ratings)) < 0.5
    edges = ratings[is_edge]
    labels = (ratings[~is_edge].groupby("dst").rating.mean() < 0).astype(int)
    labels = labels[labels.index.isin(edges.dst) | labels.index.isin(edges.src)]
    is_test = random.random(len(labels)) < 0.5
    nodes = pd.DataFrame({"id": labels.index, "label": labels.where(~is_test).to_numpy()})
    runs = (_predictions(edges, nodes, directed=True, columns={"weight": column}) for column in (False, "rating"))
    return [roc_auc_score(labels[is_test], np.stack(run.probabilities)[is_test, 1]) for run in runs]


def typed_public() -> str:
    scores = {}
    for name in at_hand(["bitcoin"]):
        scores[f"{name}, ROC AUC"] = np.mean([_distrust_aucs(seed) for seed in _BITCOIN_SEEDS], axis=0)
    for name in at_hand(_LABELLED):
        scores[f"{name}, edges alone, accuracy"] = np.array(_accuracies(name, False))
        scores[f"{name}, with words, accuracy"] = np.array(_accuracies(name, "words"))
    rows = [[name, *(f"{value:.3f}" for value in values)] for name, values in scores.items()]
    return table(["Graph", "Without types", "With types"], rows)


SECTIONS = {"typed_generated": typed_generated, "typed_public": typed_public}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
