"""What the partition learned about a graph, as the `graph` section of the results."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphops.io.store import Receipt
from graphops.partition.edges import HUBS
from graphops.partition.scan import Tally
from graphops.partition.stored import StoredGraph


def account(tally: Tally, used: int) -> dict[str, Any]:
    """Rows read = rows used + rows dropped."""
    if tally.rows != used + tally.dropped.total():
        raise AssertionError(f"read {tally.rows} rows, but used {used} and dropped {dict(tally.dropped)}")
    examples = {reason: examples for reason, examples in tally.examples.items() if examples}
    return {
        "read": tally.rows,
        "used": used,
        "dropped": dict(tally.dropped),
        "mended": dict(tally.mended),
        "examples": examples,
    }


def describe_account(name: str, rows: dict[str, Any]) -> str:
    def reasons(counts: dict[str, int]) -> list[str]:
        return [
            f"{count:,} {reason}" + (f" (such as {rows['examples'][reason][0]})" if reason in rows["examples"] else "")
            for reason, count in counts.items()
        ]

    balance = " + ".join([f"{rows['used']:,} used", *reasons(rows["dropped"])])
    mended = f"; filled in: {', '.join(reasons(rows['mended']))}" if rows["mended"] else ""
    return f"{name}: {rows['read']:,} rows read = {balance}{mended}"


def profile_graph(
    graph: StoredGraph,
    numbered: Sequence[Receipt],
    built: Sequence[Receipt],
    edge_tally: Tally,
    node_tally: Tally | None,
) -> dict[str, Any]:
    def total(name: str) -> Any:
        return sum(receipt.info.get(name, 0) for receipt in numbered)

    counts = graph.degree_counts
    loads = [sum(degree * nodes for degree, nodes in receipt.info["degrees"]) for receipt in built]
    edges = sum(loads) // (1 if graph.directed else 2)
    hubs = sorted((hub for receipt in built for hub in receipt.info["hubs"] if hub[0]), key=lambda hub: -hub[0])
    rows = {"edges": account(edge_tally, edges)}
    if node_tally:
        rows["nodes"] = account(node_tally, graph.nodes - node_tally.mended["missing_node"])
    profile = {
        "nodes": graph.nodes,
        "edges": edges,
        "labelled": total("labelled"),
        "dropped": {"duplicate": 0, "self_loop": 0} | dict(edge_tally.dropped),
        "directed": graph.directed,
        "id_type": str(graph.id_type),
        "rows": rows,
        "degree": _degree_profile(counts),
        "hubs": [{"id": node, "degree": degree} for degree, node in hubs[:HUBS]],
        "isolated": counts.get(0, 0),
        "label_coverage": total("labelled") / graph.nodes,
        "target": graph.target and {"kind": graph.target.kind, "columns": graph.target.columns},
        "features": None,
        "shards": graph.shards,
        "shard_skew": max(loads) * len(loads) / sum(loads) if edges else 1.0,
    }
    if graph.features:
        means = {
            "zero_share": total("zero_features") / graph.nodes,
            "mean_norm": total("feature_norm_sum") / graph.nodes,
        }
        profile["features"] = {"width": graph.features.shape[1]} | means
    return profile


def _degree_profile(counts: dict[int, int]) -> dict[str, Any]:
    degrees, nodes = np.array(list(counts)), np.array(list(counts.values()))
    below = np.cumsum(nodes) / nodes.sum()
    bins: Counter[int] = Counter()
    for degree, count in counts.items():
        bins[degree.bit_length()] += count
    return {
        "mean": float(degrees @ nodes / nodes.sum()),
        "median": int(degrees[np.searchsorted(below, 0.5)]),
        "p99": int(degrees[np.searchsorted(below, 0.99)]),
        "max": int(degrees[-1]),
        "histogram": [
            {"from": (1 << bits) >> 1, "to": (1 << bits) - 1, "nodes": bins[bits]} for bits in range(max(bins) + 1)
        ],
    }
