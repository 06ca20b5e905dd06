"""The statistics that the partition collects about a graph, which form the `graph` section of `metrics.json`."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NotRequired, TypedDict

import numpy as np

from graphops.edge_types import EdgeType
from graphops.graph import TargetKind
from graphops.io.kinds import Kind
from graphops.partition.edges import HUBS, BuildSummary
from graphops.partition.nodes import Numbered
from graphops.partition.stored import StoredGraph
from graphops.partition.tally import Account, Tally, account
from graphops.partition.type_summary import GroupProfile, profile_groups

DegreeBin = TypedDict("DegreeBin", {"from": int, "to": int, "nodes": int})


class Degrees(TypedDict):
    """The distribution of the in-degrees. The histogram's bins double in width."""

    mean: float
    median: int
    p99: int
    max: int
    histogram: list[DegreeBin]


class Hub(TypedDict):
    """One of the nodes with the highest degrees."""

    id: str
    degree: int


class TargetProfile(TypedDict):
    """The kind of the labels, and their number of classes or target columns."""

    kind: TargetKind
    columns: int


class FeatureColumnProfile(TypedDict):
    """How one feature column of the node table was read and encoded."""

    name: str
    kind: Kind
    example: NotRequired[str]
    width: int
    categories: list[str]
    missing: str | None  # what was done about missing values
    scaling: NotRequired[str]  # set once a candidate has scaled it


class FeatureProfile(TypedDict):
    """The encoded node features: their columns, their total width, and the share of nodes whose row is all zeros."""

    columns: list[FeatureColumnProfile]
    width: int
    zero_share: float
    mean_norm: float


class Profile(TypedDict):
    """The `graph` section of `metrics.json`."""

    nodes: int
    edges: int
    labelled: int
    dropped: dict[str, int]  # the number of edge rows that were dropped, by reason
    directed: bool
    id_type: str
    rows: dict[str, Account]
    degree: Degrees
    hubs: list[Hub]
    isolated: int
    label_coverage: float
    target: TargetProfile | None
    features: FeatureProfile | None
    shards: int
    shard_skew: float  # the edges of the largest shard, divided by the mean over the shards
    warnings: list[str]
    homophily: NotRequired[float | None]  # set once the samples are drawn
    edge_types: NotRequired[list[GroupProfile]]  # the groups of edge types, if there are several


def profile_graph(
    graph: StoredGraph,
    numbered: Sequence[Numbered],
    built: Sequence[BuildSummary],
    edges: Tally,
    nodes: Tally | None,
    type_counts: Mapping[EdgeType, int],
) -> Profile:
    """Combine the shards' summaries and the row counts into the graph's profile."""
    loads = [sum(degree * count for degree, count in shard["degrees"]) for shard in built]
    edge_count = sum(type_counts.values()) or sum(loads) // (1 if graph.directed else 2)
    hubs = sorted((hub for shard in built for hub in shard["hubs"] if hub[0]), key=lambda hub: -hub[0])
    labelled = sum(shard.get("labelled", 0) for shard in numbered)
    rows = {"edges": account(edges, edge_count)}
    if nodes:
        rows["nodes"] = account(nodes, graph.nodes - nodes.mended["missing_node"])
    features = None
    if graph.features:
        columns = [
            FeatureColumnProfile(
                name=column.name,
                kind=column.kind,
                example=column.example,
                width=column.encoded_width,
                categories=list(column.categories),
                missing="replaced by the mean, and flagged in one more column" if column.flagged else None,
            )
            for column in graph.encoding.columns
        ]
        features = FeatureProfile(
            columns=columns,
            width=graph.features.shape[1],
            zero_share=sum(shard.get("zero_features", 0) for shard in numbered) / graph.nodes,
            mean_norm=sum(shard.get("feature_norm_sum", 0) for shard in numbered) / graph.nodes,
        )
    profile = Profile(
        nodes=graph.nodes,
        edges=edge_count,
        labelled=labelled,
        dropped={"duplicate": 0, "self_loop": 0} | dict(edges.dropped),
        directed=graph.directed,
        id_type=str(graph.id_type),
        rows=rows,
        degree=_degree_profile(graph.edges.degree_counts),
        hubs=[Hub(id=node, degree=degree) for degree, node in hubs[:HUBS]],
        isolated=graph.edges.degree_counts.get(0, 0),
        label_coverage=labelled / graph.nodes,
        target=TargetProfile(kind=graph.target.kind, columns=graph.target.columns) if graph.target else None,
        features=features,
        shards=graph.shards,
        shard_skew=max(loads) * len(loads) / sum(loads) if edge_count else 1.0,
        warnings=[],
    )
    if graph.types.is_split:
        profile["edge_types"] = profile_groups(graph.types, type_counts)
    return profile


def _degree_profile(counts: dict[int, int]) -> Degrees:
    degrees = np.array(list(counts))
    nodes = np.array(list(counts.values()))
    cumulative = np.cumsum(nodes) / nodes.sum()
    bins: Counter[int] = Counter()
    for degree, count in counts.items():
        bins[degree.bit_length()] += count
    return {
        "mean": float(degrees @ nodes / nodes.sum()),
        "median": int(degrees[np.searchsorted(cumulative, 0.5)]),
        "p99": int(degrees[np.searchsorted(cumulative, 0.99)]),
        "max": int(degrees[-1]),
        "histogram": [
            {"from": (1 << bits) >> 1, "to": (1 << bits) - 1, "nodes": bins[bits]} for bits in range(max(bins) + 1)
        ],
    }
