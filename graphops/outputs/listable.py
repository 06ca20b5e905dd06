"""The nodes that may appear in a top-k list: which they are, their vectors, and the most popular of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphops.embedding.embedded import Embedded
from graphops.errors import InputError
from graphops.graph import Rows, Shard
from graphops.io.ids import SPACE_SEPARATOR, space_prefix
from graphops.matrix.arrays import Array, all_on_host, index_for
from graphops.matrix.device_copies import stored_arrays
from graphops.matrix.tiled import RowReader, Scaled
from graphops.outputs.approximate import TopK
from graphops.outputs.node_rows import Values
from graphops.partition.stored import StoredGraph
from graphops.partition.times import recency_weighted
from graphops.predict.own_columns import OwnColumns, own_columns
from graphops.predict.shortcut import READ_VALUES, fit_map
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.draws import CALIBRATION_ROWS, Draw, draw_nodes
from graphops.sampling.plan import Context
from graphops.scoring.search import Targets, target_blocks

_HALF_LIFE = 0.05  # in a timed graph, popularity halves over this share of the edges, as in `recent256`
_MOST_POPULAR = 1 << 14  # the number of popular nodes that are stored for fallback lists; a judgement


class Selection(NamedTuple):
    """The nodes of one side of a bipartite graph, or those of one type. By default it has all nodes."""

    side: int | None = None
    node_type: str | None = None

    def marks(self, graph: StoredGraph, shard: int) -> np.ndarray:
        """Mark the selected nodes of one shard."""
        if self.node_type is None:
            return graph.on_side(self.side, shard)
        prefix = space_prefix(self.node_type) + SPACE_SEPARATOR
        return pc.starts_with(graph.stored_ids(shard), prefix).to_numpy(zero_copy_only=False)


def draw_marked(context: Context, marked: Callable[[int], np.ndarray], count: int) -> np.ndarray:
    """Sample up to `count` of the nodes that `marked(shard)` marks, and return them in ascending order."""
    graph = context.graph
    seed = context.workspace.seed
    draws = (
        draw_nodes(graph.column("keys", shard), graph.starts[shard], count, seed, "search", marked(shard))
        for shard in range(graph.shards)
    )
    return np.sort(Draw.merge(draws, count).items)


@dataclass(frozen=True)
class Listable:
    """The `count` nodes that may be listed, with handles to their popularity and their vectors."""

    context: Context
    result: Embedded
    selection: Selection
    count: int
    popularities: tuple[BundleRef, ...]  # each shard's `popularity`, which is −1 for a node that may not be listed
    popular: BundleRef  # the most popular nodes, in descending order
    columns: OwnColumns = field(default_factory=OwnColumns)
    from_columns: BundleRef | None = None  # a linear map that estimates an isolated node's vector from its features

    def marked(self, shard: int) -> np.ndarray:
        """Mark the nodes of one shard that may be listed."""
        popularity = Bundle(self.popularities[shard], cache=True).array("popularity")
        return popularity >= 0

    def blocks(self, shards: range, device: str = "cpu") -> Iterator[Targets]:
        """Yield the listable nodes of the given shards with their vectors, in blocks."""
        return target_blocks(self.context.graph, self.open_on(device), self.marked, shards, device)

    def open_on(self, device: str) -> RowReader:
        """Return a reader of the vectors, in which isolated nodes have estimates from their features, if available."""
        is_same_device = device == self.result.device
        read = self.result.open_on(device, ALL_ROWS) if is_same_device else self.result.open(ALL_ROWS)
        if not self.from_columns:
            return read
        fitted = stored_arrays(device, self.from_columns)
        graph = self.context.graph

        def with_new_nodes(rows: Rows) -> Scaled:
            vectors = read(rows).values
            nodes = np.arange(rows.start, rows.stop) if isinstance(rows, slice) else rows
            is_new = (graph.degrees_of(nodes) == 0) & (graph.take("feature_norms", nodes) > 0)
            if is_new.any():
                estimates = self._columns_of(nodes[is_new], device) @ fitted["matrix"] + fitted["bias"]
                vectors[index_for(vectors, is_new)] = estimates
            return Scaled(vectors)

        return with_new_nodes

    def most_popular(self, excluded: Shard, k: int) -> TopK:
        """Return, for each row of `excluded`, the k most popular nodes that are not in it, each with the score 0."""
        found = TopK.nothing(excluded.size, k)
        popular = Bundle(self.popular).array("nodes")
        for row in range(excluded.size):
            row_excluded = excluded.indices[excluded.indptr[row] : excluded.indptr[row + 1]]
            listed = popular[: k + len(row_excluded)]
            listed = listed[~np.isin(listed, row_excluded)][:k]
            found.nodes[row, : len(listed)] = listed
            found.scores[row, : len(listed)] = 0
        return found

    def open_popularities(self) -> Callable[[slice], Values]:
        """Return a reader of the keys and popularities of a range of rows within one shard, for a saved model."""
        graph = self.context.graph

        def of_rows(rows: slice) -> Values:
            shard = int(np.searchsorted(graph.starts, rows.start, "right")) - 1
            shard_rows = slice(rows.start - graph.starts[shard], rows.stop - graph.starts[shard])
            return graph.column("keys", shard)[shard_rows], {
                "popularity": Bundle(self.popularities[shard]).array("popularity")[shard_rows]
            }

        return of_rows

    def fit_from_columns(self, writer: BundleWriter) -> None:
        """Fit and store the linear map from features to vectors, on a sample of the nodes that have edges."""
        graph = self.context.graph
        device = self.result.device

        def is_linked(shard: int) -> np.ndarray:
            return self.selection.marks(graph, shard) & (np.diff(graph.adjacency().row_starts(shard)) > 0)

        nodes = draw_marked(self.context, is_linked, min(CALIBRATION_ROWS, READ_VALUES // self.result.read_width))
        vectors = self.result.open_on(device, ALL_ROWS)(nodes).values
        is_held_out = np.arange(len(nodes)) % 8 == 7
        matrix, bias = all_on_host(fit_map(self._columns_of(nodes, device), vectors, is_held_out))
        writer.add("matrix", matrix)
        writer.add("bias", bias)

    def _columns_of(self, nodes: np.ndarray, device: str) -> Array:
        return self.columns.read(nodes, len(nodes), device)[0][:, :-1]  # the last column is the degree


def require_nodes(context: Context, selection: Selection, key: str) -> Plan[None]:
    """Refuse the type of node that the job's `key` names, if no node has it."""
    graph = context.graph
    if selection.node_type:
        looking = (partial(_has_any, graph=graph, selection=selection, shard=shard) for shard in range(graph.shards))
        folder = context.workspace.folder("selected", graph, selection)
        if not any(each.info for each in (yield from run_units(units_for(folder, "shard", looking, expected=True)))):
            raise InputError(f"{key} is {selection.node_type!r}, and no node has that type")


def _has_any(writer: BundleWriter, graph: StoredGraph, selection: Selection, shard: int) -> bool:
    return bool(selection.marks(graph, shard).any())


def find_listable(context: Context, result: Embedded, selection: Selection, *, from_columns: bool) -> Plan[Listable]:
    """Find the nodes that may be listed, and rank them by popularity.

    With `from_columns`, also fit the map that estimates an isolated node's vector from its features.
    """
    graph = context.graph
    workspace = context.workspace
    recent = (yield from recency_weighted(workspace, graph, _HALF_LIFE)) if graph.has_times else graph
    folder = workspace.folder("listable", graph, selection, [ref.receipt for ref in graph.among[:1]])
    rating = (
        partial(_store_popularity, graph=recent, selection=selection, shard=shard) for shard in range(graph.shards)
    )
    expected = (graph.sides.targets if graph.sides else graph.nodes) // graph.shards + 1
    rated = yield from run_units(units_for(folder, "shard", rating, expected=expected))
    if not (count := sum(receipt.info for receipt in rated)):
        raise InputError("no id of neighbours.among is on the side that is listed. Check neighbours.to")
    popular = yield from run_unit(
        Unit(folder / "popular.json", partial(_store_most_popular, starts=graph.starts, popularities=refs(rated)))
    )
    listable = Listable(context, result, selection, count, refs(rated), popular.ref)
    if not (from_columns and graph.features and graph.edges.degree_counts.get(0)):
        return listable
    listable = replace(listable, columns=(yield from own_columns(context, with_brief=False)))
    receipt = workspace.folder("estimate", result, selection) / "map.json"
    holds = 16 * min(READ_VALUES, graph.nodes * 1024)
    fitted = yield from run_unit(Unit(receipt, listable.fit_from_columns, on_actor=True, holds=holds))
    return replace(listable, from_columns=fitted.ref)


def _store_popularity(writer: BundleWriter, graph: StoredGraph, selection: Selection, shard: int) -> int:
    """Store the popularity of one shard's nodes, and return how many of them may be listed."""
    edges = graph.adjacency()[shard]
    may_be_listed = selection.marks(graph, shard)
    if graph.among:
        may_be_listed = may_be_listed & Bundle(graph.among[shard]).array("is_named")
    popularity = edges.weight_sums() if graph.has_times else edges.degrees
    writer.add("popularity", np.where(may_be_listed, popularity, -1).astype(np.float32))
    return int(may_be_listed.sum())


def _store_most_popular(writer: BundleWriter, starts: Sequence[int], popularities: Sequence[BundleRef]) -> None:
    """Store the most popular nodes of all shards. Ties go to the lower node number, which no sharding changes."""
    nodes = np.empty(0, np.int64)
    values = np.empty(0, np.float32)
    for start, ref in zip(starts, popularities, strict=False):
        popularity = Bundle(ref).array("popularity")
        rows = np.flatnonzero(popularity >= 0)
        nodes = np.append(nodes, start + rows)
        values = np.append(values, popularity[rows])
        best = np.argsort(-values, kind="stable")[:_MOST_POPULAR]
        nodes = nodes[best]
        values = values[best]
    writer.add("nodes", nodes)
