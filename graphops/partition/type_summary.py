"""Summarising the edge types that the partition's passes found, and comparing them with those of a recipe.

A recipe is a saved model. A *group* is one type, or several rare ones, whose edges are propagated together.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np

from graphops.edge_types import EdgeType, TypeGroups, decode
from graphops.errors import InputError
from graphops.io.edge_types import require_few_types
from graphops.io.inputs import GraphInputs
from graphops.partition.edges import BuildSummary
from graphops.partition.scan import Scanned
from graphops.partition.tally import EXAMPLES
from graphops.runtime.units import Receipt


class GroupProfile(TypedDict):
    """One group of edge types, as an entry of `graph.edge_types` in `metrics.json`."""

    name: str
    types: list[str]
    edges: int
    scores: NotRequired[Mapping[str, Any]]  # set once they are measured; see `predict.type_scores.GroupScores`


def names_of_types(inputs: GraphInputs, scans: Sequence[Receipt[Scanned]]) -> tuple[str, ...]:
    """Return the sorted names of the edges' types, or none if the graph needs no typed edges.

    Unnamed edges get the single name "" if some have negative weights, or if the recipe expects types.
    """
    names = {name for scan in scans for name in scan.info["type_names"]}
    require_few_types(len(names))
    has_negative = any(scan.info["has_negative"] for scan in scans)
    if has_negative and inputs.saved_types is not None and not inputs.saved_types.has_negative:
        raise InputError(
            "graph.edges has negative weights, and the saved model was fitted without any. "
            "Run the job again without its recipe, or set graph.bad_weights to drop"
        )
    return tuple(sorted(names)) or ("",) * (has_negative or bool(inputs.saved_types))


def count_edges_by_type(
    built: Sequence[Receipt[BuildSummary]], names: tuple[str, ...], *, directed: bool
) -> dict[EdgeType, int]:
    """Add up the shards' numbers of distinct edges of each type. An undirected edge counts once."""
    by_code = Counter[int]()
    for shard in built:
        by_code.update(dict(shard.info["type_counts"]))
    positions, signs, _ = decode(np.array(list(by_code), int))
    return {
        EdgeType(names[position], is_negative): count // (1 if directed else 2)
        for position, is_negative, count in zip(positions, signs.tolist(), by_code.values(), strict=True)
    }


def profile_groups(groups: TypeGroups, counts: Mapping[EdgeType, int]) -> list[GroupProfile]:
    """Return each group's name, its types and its number of edges."""
    return [
        GroupProfile(
            name=name,
            types=[groups.describe(each) for each in groups.members(group)],
            edges=sum(counts.get(each, 0) for each in groups.members(group)),
        )
        for group, name in enumerate(groups.names)
    ]


def warnings_about_types(inputs: GraphInputs, counts: Mapping[EdgeType, int]) -> Iterator[str]:
    """Warn of the types that a recipe does not know, and of those that it knows and the graph has lost."""
    saved = inputs.saved_types
    if saved is None or not (saved or inputs.source.columns.type):
        return

    def listed(types: Sequence[EdgeType]) -> str:
        more = f" and {len(types) - EXAMPLES:,} more" * (len(types) > EXAMPLES)
        return ", ".join(repr(saved.describe(each)) for each in types[:EXAMPLES]) + more

    if new := sorted(counts.keys() - saved.placements.keys(), key=lambda each: (-counts[each], each)):
        yield (
            f"{sum(map(counts.__getitem__, new)):,} edges have a type that the recipe does not know: {listed(new)}. "
            "They count as edges of the whole graph only. To tell them apart, run the job again without its recipe"
        )
    if vanished := [each for each in saved.placements if each not in counts]:
        yield f"no edge has the recipe's type {listed(vanished)}. Its columns stay, and are empty"
