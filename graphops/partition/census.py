"""Estimating the number of nodes and the largest degree from a sample of the edge table.

`graphops plan` uses this *census* to size a job without reading the whole table. A *key* is the hash of a node's id.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.edge_types import EdgeType
from graphops.errors import InputError
from graphops.hashing import node_keys
from graphops.io.edge_types import count_types
from graphops.io.inputs import EdgeTable, GraphInputs
from graphops.io.tables import Span, group_spans, read_span
from graphops.partition.scan import end_ids
from graphops.partition.tally import Tally

SAMPLED_ROWS = 1 << 22  # about 4M; a judgement that keeps `graphops plan` quick
# The sample is read from this many places in the table, whose order may not be random. The number is a judgement.
_SAMPLE_SITES = 16


class Census(NamedTuple):
    """Estimates of a graph's size."""

    nodes: int
    max_degree: int
    share: float  # the fraction of the edge table's rows that was read
    types: dict[EdgeType, int]  # the number of those rows that have each type and sign


def take_census(inputs: GraphInputs) -> Census | None:
    """Estimate the graph's size, or return None if no rows can be read. The run itself reports what is wrong."""
    edges = inputs.edges
    if not edges:
        return None
    parts = group_spans(edges.files, max(edges.rows // _SAMPLE_SITES, 1), cut_text=False)
    places = (
        [[span for part in parts for span in part]]
        if edges.rows <= SAMPLED_ROWS
        else parts[:: -(-len(parts) // _SAMPLE_SITES)]
    )
    types = Counter[EdgeType]()
    try:
        samples = [_keys_of_ends(spans, edges, inputs, SAMPLED_ROWS // len(places), types) for spans in places]
    except InputError:
        return None
    if not (rows_read := sum(len(sources) for sources, _ in samples)):
        return None
    share = min(rows_read / edges.rows, 1) if edges.rows > SAMPLED_ROWS else 1
    sources, targets = (np.concatenate([_without_runs(keys) for keys in end]) for end in zip(*samples, strict=True))
    # If no source is also a target, the graph looks bipartite, and the nodes of each side are estimated separately.
    sides = (
        [np.concatenate([sources, targets])]
        if pc.any(pc.is_in(sources, pa.array(targets))).as_py()
        else [sources, targets]
    )
    degree_samples = [ends[1] if inputs.source.directed else np.concatenate(ends) for ends in samples]
    return Census(
        max(sum(_estimate_distinct(side, share) for side in sides), 2),
        _largest_degree(degree_samples, share),
        share,
        types,
    )


def _keys_of_ends(
    spans: list[Span], edges: EdgeTable, inputs: GraphInputs, rows: int, types: Counter[EdgeType]
) -> list[np.ndarray]:
    """Return the node keys of the sources and of the targets in about the first `rows` rows of the spans.

    The types of those rows are added to `types`.
    """
    names = edges.columns.names[:2]
    read = replace(edges.columns, time=None).names
    found: dict[str, list[np.ndarray]] = {name: [np.empty(0, np.uint64)] for name in names}
    for batch in (batch for span in spans for batch in read_span(span, read, names, min(rows, 1 << 18), Counter())):
        for name, ids in zip(names, end_ids(batch, edges.columns, inputs.source, Tally()), strict=True):
            found[name].append(node_keys(ids.drop_null()))
        types.update(count_types(batch, edges.columns, inputs.source))
        if (rows := rows - len(batch.table)) <= 0:
            break
    return [np.concatenate(keys) for keys in found.values()]


def _without_runs(keys: np.ndarray) -> np.ndarray:
    """Collapse each run of equal keys to one, since a sorted table lists a node's edges together."""
    return keys[np.append(True, keys[1:] != keys[:-1])[: len(keys)]]


def _estimate_distinct(sightings: np.ndarray, share: float) -> int:
    """Estimate the number of distinct nodes from how many were seen once and twice, after Chao and Lin (2012).

    `sightings` holds a key for each time that a node was seen, and `share` is the fraction of the table that was read.
    The estimate is too low if the degrees have a long tail.
    """
    counts = np.unique(sightings, return_counts=True)[1]
    once = int((counts == 1).sum())
    twice = int((counts == 2).sum())
    unseen = once**2 / (2 * twice + once * share / (1 - share)) if once and share < 1 else 0
    return len(counts) + round(unseen)


def _largest_degree(samples: list[np.ndarray], share: float) -> int:
    """Estimate the largest degree, scaling each node's count up by the sampled `share` less three standard errors.

    A node that is seen in only one place may have all its edges there, so its count is not scaled.
    """
    keys, counts = map(
        np.concatenate, zip(*(np.unique(keys_in_place, return_counts=True) for keys_in_place in samples), strict=True)
    )
    if not len(keys):
        return 0
    _, node, places = np.unique(keys, return_inverse=True, return_counts=True)
    seen = np.bincount(node, counts)
    is_spread = (places > 1) | (len(samples) == 1)
    return int(np.where(is_spread, np.maximum((seen - 3 * np.sqrt(seen)) / share, seen), seen).max())
