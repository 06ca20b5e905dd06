"""The features of a pair in a graph with several types of edge.

Edge types are merged into a few numbered *groups*, and a *relation* is the edges of one group in one direction. A pair
may ask whether there is an edge of one group, or of any. A group is *negative* if its edges have negative weights.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa

from graphops.edge_types import EdgeType, TypeGroups
from graphops.pairs.neighbourhoods import Neighbourhoods
from graphops.partition.relations import Relation, directions_of, relation_graphs
from graphops.partition.stored import StoredGraph
from graphops.runtime.units import Plan
from graphops.runtime.workspace import Workspace

ANY_TYPE = -1  # the group of a pair that names no type
UNSEEN_TYPE = -2  # the group of a type that no edge has
_UNTYPED_SHARE = 0.15  # this share of the examples has no type, so that the model can score such pairs; a judgement


def groups_of(names: pa.Array | None, types: TypeGroups, rows: int) -> np.ndarray:
    """Return the group of each type name, for edges of positive weight. `names` is None if there is no type column."""
    if names is None:
        return np.full(rows, ANY_TYPE, np.int8)
    encoded = names.dictionary_encode()
    group_by_name = {name: types.group_of(EdgeType(name)) for name in encoded.dictionary.to_pylist()}
    groups = [(UNSEEN_TYPE if name else ANY_TYPE) if group is None else group for name, group in group_by_name.items()]
    return np.array(groups, np.int8)[encoded.indices.to_numpy()]


def groups_with_edges(workspace: Workspace, graph: StoredGraph) -> Plan[tuple[int, ...]]:
    """Return the groups that have an edge in this snapshot, or none if there are fewer than two.

    They are sorted by name and not by number, since the numbers follow the sizes, which later edges change.
    """
    if not graph.types.is_split:
        return ()
    groups = sorted(range(graph.types.count), key=graph.types.members)
    graphs = yield from relation_graphs(workspace, graph, [Relation(group) for group in groups])
    nonempty = tuple(group for group, each in zip(groups, graphs, strict=True) if each.edges.count)
    return nonempty if len(nonempty) > 1 else ()


def linking_graphs(workspace: Workspace, graph: StoredGraph, groups: Sequence[int]) -> Plan[dict[int, StoredGraph]]:
    """Return the edges of each of these groups that is not negative. Only those are links to be predicted."""
    linking = [group for group in groups if not graph.types.is_negative(group)]
    graphs = yield from relation_graphs(workspace, graph, [Relation(group) for group in linking])
    return dict(zip(linking, graphs, strict=True))


def relations_for(groups: Sequence[int], *, directed: bool) -> list[Relation]:
    return [Relation(group, direction) for group in groups for direction in directions_of(directed)]


def known_groups(asked: np.ndarray, groups: Sequence[int]) -> tuple[np.ndarray, np.ndarray]:
    """Replace each group that a model does not tell apart by `ANY_TYPE`, and mark those that are new to the model."""
    known = np.where(np.isin(asked, groups), asked, ANY_TYPE).astype(np.int8)
    return known, (known != asked) & bool(groups)


def some_untyped(groups: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return the groups of training examples, with a share of them replaced by `ANY_TYPE`."""
    return np.where(random.random(len(groups)) < _UNTYPED_SHARE, ANY_TYPE, groups).astype(np.int8)


def type_features(
    relations: Mapping[Relation, Neighbourhoods], ends: np.ndarray, asked: np.ndarray
) -> dict[str, np.ndarray]:
    """Return both ends' degrees in each relation and in the one that is asked about, and which ones link the pair."""
    features: dict[str, np.ndarray] = {}
    for number, (relation, edges) in enumerate(relations.items()):
        is_asked = asked == relation.group
        features[f"asks about {number}"] = is_asked
        features[f"is linked by {number}"] = edges.has_edges(*ends)
        for end, nodes in zip(("source", "target"), ends, strict=True):
            degrees = edges.degrees(nodes)
            features[f"{end}'s degree in {number}"] = degrees
            name = f"{end}'s {relation.direction} edges of the type that is asked about"
            features[name] = np.where(is_asked, degrees, features.get(name, np.nan))
    return features
