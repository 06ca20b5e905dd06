"""Link prediction on public graphs and logs, and its cost. Every score is computed from the written `pairs/`.

`PAIRS_SPLITS` sets the number of random splits, and `PAIRS_NODES` the size of the generated graph.
"""

import os
import resource
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.metrics import average_precision_score

from benchmarks.common import at_hand, files_of, graph_files, main, table
from benchmarks.jobs import gib, run_job
from graphops.io.location import Location
from graphops.synthetic import BlockModel
from graphops_workflows import rank
from graphops_workflows.generate import generate

# Hits@50 of MPLP (Dong et al. 2024), and average precision of TPNet (Lu et al. 2024), as published.
MPLP = {
    "usair": 92.1,
    "ns": 90.0,
    "pb": 52.6,
    "yeast": 85.4,
    "celegans": 74.3,
    "power": 32.7,
    "router": 64.7,
    "ecoli": 86.1,
}
TPNET = {"uci-messages": 0.974, "enron": 0.929}
_SPLITS = int(os.environ.get("PAIRS_SPLITS", "5"))
_NODES = int(os.environ.get("PAIRS_NODES", "1000000"))
_RANKED_EDGES = 2000  # the test edges that are ranked among hard negatives
_HARD_NEGATIVES = 20
# The embeddings that a job also ranks play no part in the pairs' scores.
_ONLY_PAIRS: dict[str, Any] = {
    "candidates": ["noise"],
    "save": "none",
    "resources": {"executor": "inline", "actors": 1},
}


def _frame(pairs: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(pairs, columns=["src", "dst"])


def _adjacency(edges: np.ndarray, nodes: int) -> sparse.csr_array:
    matrix = sparse.coo_array((np.ones(len(edges)), edges.T), (nodes, nodes))
    return (matrix + matrix.T).tocsr()


def _hits(scores: np.ndarray) -> float:
    """Return the percentage of the first half of the scores that beat the 50th best of the second half."""
    positives, negatives = np.split(scores, 2)
    return 100 * float((positives > np.sort(negatives)[-50]).mean())


def _hits_on_split(name: str, seed: int) -> tuple[float, float]:
    """Return Hits@50 of graphops and of resource allocation, with 70% of the edges as the graph and 20% as the test."""
    files = graph_files(name)
    random = np.random.default_rng(seed)
    edges = random.permutation(pd.read_parquet(files["edges"]).to_numpy())
    nodes = int(edges.max()) + 1
    train = edges[: int(0.7 * len(edges))]
    test = edges[int(0.8 * len(edges)) :]
    drawn = random.integers(nodes, size=(3 * len(test), 2))
    non_edges = drawn[(drawn[:, 0] != drawn[:, 1]) & (_adjacency(edges, nodes)[drawn[:, 0], drawn[:, 1]] == 0)]
    pairs = np.vstack([test, non_edges[: len(test)]])
    graph = {"columns": {"label": False}}
    ranked = rank(_frame(train), files.get("nodes"), pairs=_frame(pairs), graph=graph, **_ONLY_PAIRS)
    assert ranked.pairs
    known = _adjacency(train, nodes)
    allocation = known[pairs[:, 0]].multiply(known[pairs[:, 1]]) @ (1 / known.sum(axis=1).clip(1))
    return _hits(ranked.pairs["score"].to_numpy()), _hits(allocation)


def _mean_hits(name: str) -> np.ndarray:
    return np.mean([_hits_on_split(name, seed) for seed in range(_SPLITS)], axis=0)


def pairs_untimed() -> str:
    rows = {name: [*_mean_hits(name), MPLP[name]] for name in at_hand(MPLP)}
    rows["**Mean**"] = np.mean(list(rows.values()), axis=0).tolist()
    header = [f"Hits@50, mean of {_SPLITS} splits", "graphops", "Resource allocation", "MPLP, published"]
    return table(header, [[name, *(f"{value:.1f}" for value in values)] for name, values in rows.items()])


def pairs_with_features() -> str:
    names = at_hand(["amazon-photo", "coauthor-cs"])
    rows = [[name, *(f"{value:.1f}" for value in _mean_hits(name))] for name in names]
    return table([f"Hits@50, mean of {_SPLITS} splits", "graphops", "Resource allocation"], rows)


def _recency(log: pd.DataFrame, pairs: pd.DataFrame) -> np.ndarray:
    """Return the time of each pair's latest earlier event in either direction, less its own time."""
    both = pd.concat([log, log.rename(columns={"src": "dst", "dst": "src"})]).sort_values("time")
    asked = pairs.reset_index(drop=True).reset_index().sort_values("time")
    latest = both.assign(latest=both["time"])
    joined = pd.merge_asof(asked, latest, on="time", by=["src", "dst"], allow_exact_matches=False).sort_values("index")
    return (joined["latest"] - joined["time"]).fillna(-1e18).to_numpy()


def _with_hard_negatives(log: pd.DataFrame, edges: pd.DataFrame, random: np.random.Generator) -> pd.DataFrame:
    """Follow each edge with other targets at its moment: up to half that its source had before, then random ones."""
    targets = log["dst"].unique()
    by_source = dict(list(log.groupby("src")))
    rows = []
    for source, target, time in edges.itertuples(index=False):
        own = by_source[source]
        current = own.loc[own["time"] == time, "dst"]
        earlier = random.permutation(np.setdiff1d(own.loc[own["time"] < time, "dst"], current))[: _HARD_NEGATIVES // 2]
        others = random.choice(np.setdiff1d(targets, [*current, *earlier]), _HARD_NEGATIVES - len(earlier), False)
        rows += [(source, each, time) for each in (target, *earlier, *others)]
    return pd.DataFrame(rows, columns=edges.columns)


def _timed_rows(name: str, start: float = 0.85, stop: float = 1.0) -> list[list[str]]:
    """Test on the edges between two quantiles of time, each against one random target, as DyGLib does."""
    log = pd.read_parquet(graph_files(name)["edges"])
    after, until = log["time"].quantile([start, stop])
    log = log[log["time"] <= until]
    is_tested = log["time"] > after
    is_first = (log["time"] == log.groupby(["src", "dst"])["time"].transform("min"))[is_tested].to_numpy()
    test = log[is_tested]
    random = np.random.default_rng(0)
    sampled = random.permutation(len(test))[:_RANKED_EDGES]
    negatives = test.assign(dst=random.choice(log["dst"].unique(), len(test)))
    pairs = pd.concat([test, negatives, _with_hard_negatives(log, test.iloc[sampled], random)], ignore_index=True)
    ranked = rank(log, pairs=pairs, graph={"directed": True, "columns": {"time": "time"}}, **_ONLY_PAIRS)
    assert ranked.pairs

    def row(method: str, scores: np.ndarray) -> list[str]:
        paired = scores[: 2 * len(test)].reshape(2, -1)
        precisions = [
            average_precision_score(np.repeat([1, 0], each.shape[1]), each.ravel())
            for each in (paired, paired[:, is_first])
        ]
        lists = scores[2 * len(test) :].reshape(len(sampled), -1)
        ranks = 1 + (lists[:, 1:] > lists[:, :1]).sum(axis=1) + (lists[:, 1:] == lists[:, :1]).sum(axis=1) / 2
        figures = precisions[0], (1 / ranks).mean(), precisions[1], (1 / ranks[is_first[sampled]]).mean()
        return [name, method, *(f"{figure:.3f}" for figure in figures)]

    published = [name, "TPNet, published", f"{TPNET[name]:.3f}", "", "", ""]
    return [
        row("graphops", ranked.pairs["score"].to_numpy()),
        row("The pair's recency", _recency(log, pairs)),
        published,
    ]


def pairs_timed() -> str:
    header = ["Log", "Method", "Average precision", "MRR, hard negatives", "First-time pairs: AP", "MRR"]
    return table(header, [row for name in at_hand(TPNET) for row in _timed_rows(name)])


def pairs_cost() -> str:
    """Time the default job with and without as many pairs as edges. Half of the pairs have a neighbour in common."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        generate(BlockModel(_NODES, 20, 10, 0.8), Location.of(folder / "data"))
        edges = pd.read_parquet(folder / "data/edges").sort_values("src")
        near = edges["dst"].to_numpy()[: len(edges) // 2 + 1]
        pairs = np.vstack(
            [np.column_stack([near[:-1], near[1:]]), np.random.default_rng(0).choice(near, (len(near), 2))]
        )
        _frame(pairs).to_parquet(folder / "pairs.parquet", index=False)
        rows = []
        for title, keys in (("The default job", {}), (f"With {len(pairs):,} pairs", {"pairs": "pairs.parquet"})):
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run = run_job(folder, {"graph": files_of(folder / "data")} | keys, watch=True)
            cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
            rows.append([title, f"{run.seconds:.0f}", f"{cpu_seconds:.0f}", gib(run.memory)])
    return table([f"{_NODES:,} nodes and {len(edges):,} edges", "Seconds", "CPU seconds", "Peak GiB"], rows)


SECTIONS = {each.__name__: each for each in (pairs_untimed, pairs_with_features, pairs_timed, pairs_cost)}

if __name__ == "__main__":
    main(__doc__, SECTIONS)
