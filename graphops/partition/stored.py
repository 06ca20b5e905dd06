"""The handle to a partitioned graph: a small description from which each worker opens the shards that it needs.

A *shard* is a range of nodes with their incoming edges. It is stored in *bundles*, which are files of named arrays. A
node's *key* is the hash of its id, whereas a graph's `key` identifies its content.
"""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypedDict, TypeVar

import numpy as np
import pyarrow as pa

from graphops.edge_types import TypeGroups
from graphops.graph import SOURCE, TARGET, TEST, TRAIN, VALID, ByNode, Graph, GraphSize, Shard, count_columns, row_norms
from graphops.io.features import FeatureColumn, Features
from graphops.io.ids import in_users_type, plain, split_space
from graphops.io.labels import Target
from graphops.io.location import IN_MEMORY
from graphops.io.settings import IdSpaces
from graphops.matrix.sparse import SparseMatrix
from graphops.matrix.tiled import Matrix
from graphops.partition.blocks import Blocks
from graphops.partition.by_node import ShardedColumn
from graphops.partition.subject import Subject
from graphops.partition.typed_edges import TypedEdges, add_typed_rows
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter, Tile
from graphops.runtime.remembered import remembered
from graphops.runtime.units import USUAL_HOLDINGS, Receipt, refs

EXCLUDED = -2  # The split of a node whose label must not be used, because the user's vectors were trained on it.
_UNCHANGED_SPLITS = (TRAIN, VALID, TEST)
_MIN_VALIDATION_LABELS = 100  # With fewer, the test labels have to help in ranking. The value is a judgement.
_LOOKUP_BYTES = 10  # the bytes that a look-up holds for each node: its 8-byte key, and a label or a role


class ShardSummary(TypedDict):
    """The degrees and the total edge weight of one shard."""

    degrees: list[list[int]]  # pairs of an in-degree and the number of nodes that have it
    weight: float


Summary = TypeVar("Summary", bound=ShardSummary)


@dataclass(frozen=True)
class TimedShard(Shard):
    """A shard with the time of each edge. A duplicated edge has the earliest of its times."""

    times: np.ndarray = field(kw_only=True)

    def keep(self, mask: np.ndarray) -> "TimedShard":
        return TimedShard(**vars(super().keep(mask)), times=self.times[mask])


def add_shard(writer: BundleWriter, shard: Shard) -> ShardSummary:
    """Store a shard's CSR arrays in a bundle, and return its summary."""
    writer.add("indptr", shard.indptr, lasting=True)
    writer.add("indices", shard.indices, lasting=True)
    if shard.weights is not None:
        writer.add("weights", shard.weights, lasting=True)
    if isinstance(shard, TimedShard):
        writer.add("times", shard.times)
    degrees = np.stack(np.unique(shard.degrees, return_counts=True), 1)
    return ShardSummary(degrees=degrees.tolist(), weight=shard.total_weight)


def feature_matrix(
    encoding: Features, parts: tuple[BundleRef, ...], starts: tuple[int, ...]
) -> Matrix | SparseMatrix | None:
    """Return a handle to the stored node features, dense or sparse, or None if there are none."""
    kind = Matrix if encoding.entries is None else SparseMatrix
    return kind("features", (starts[-1], encoding.width), parts, starts) if encoding.width else None


class ShardFiles(Sequence[Shard]):
    """A graph's stored shards as a sequence. A shard is memory-mapped only while it is in use."""

    def __init__(self, starts: Sequence[int], refs: tuple[BundleRef, ...]) -> None:
        self._starts = starts
        self.refs = refs
        self.nodes = starts[-1]
        self._bundle = cache(lambda number: Bundle(refs[number], cache=True))

    def __len__(self) -> int:
        return len(self.refs)

    def __getitem__(self, number: int) -> Shard:  # type: ignore[override]
        bundle = self._bundle(number)
        return Shard(self._starts[number], bundle.array("indptr"), bundle.array("indices"), bundle.optional("weights"))

    def within(self, nodes: slice) -> Iterator[Shard]:
        """Yield the part of each shard that overlaps a range of nodes."""
        for number in range(bisect_right(self._starts, nodes.start) - 1, bisect_left(self._starts, nodes.stop)):
            first = max(nodes.start, self._starts[number])
            stop = min(nodes.stop, self._starts[number + 1])
            if first < stop:
                yield self[number].within(slice(first, stop))

    def row_starts(self, number: int) -> np.ndarray:
        """Return a shard's `indptr`, without reading its edges."""
        return self._bundle(number).array("indptr")

    def __iter__(self) -> Iterator[Shard]:
        for number in range(len(self)):
            if number + 1 < len(self):
                self._bundle(number + 1).read_ahead()
            yield self[number]


@dataclass(frozen=True)
class Edges:
    """A handle to the stored edges of all shards, with their degree histogram and total weight."""

    refs: tuple[BundleRef, ...]
    degree_counts: dict[int, int]  # the number of nodes with each in-degree; E edges allow only about √(2E) entries
    weight: float
    reordered: BundleRef | None = None  # the same edges, with the nodes renumbered for cache locality
    blocks: Blocks | None = None  # the same edges, cut into blocks by the ranges of their ends

    @staticmethod
    def of(receipts: Sequence[Receipt[Summary]]) -> "Edges":
        counts: Counter[int] = Counter()
        for receipt in receipts:
            for degree, nodes in receipt.info["degrees"]:
                counts[degree] += nodes
        return Edges(refs(receipts), dict(sorted(counts.items())), sum(receipt.info["weight"] for receipt in receipts))

    @property
    def count(self) -> int:
        """The number of stored edges. An undirected edge counts twice."""
        return sum(degree * nodes for degree, nodes in self.degree_counts.items())


@dataclass(frozen=True)
class Sides:
    """The names and sizes of the two sides of a bipartite graph, where no node is both a source and a target."""

    names: tuple[str, str]
    sources: int
    targets: int

    @staticmethod
    def of(counts: Sequence[int], spaces: IdSpaces | None) -> "Sides | None":
        """Return the sides, or None if the graph is not bipartite. `counts` is as in `Numbered.sides`."""
        if counts[SOURCE | TARGET] or not counts[TARGET]:
            return None
        return Sides((spaces.source, spaces.target) if spaces else ("source", "target"), counts[SOURCE], counts[TARGET])


@dataclass(frozen=True, repr=False)
class StoredGraph:
    """A partitioned graph: its metadata, and handles to the nodes and edges of each shard."""

    key: str  # identifies the content; stages that read this graph include it in their cache keys
    starts: tuple[int, ...]  # each shard's first node, then the number of nodes
    node_refs: tuple[BundleRef, ...]
    edges: Edges
    directed: bool
    features: Matrix | SparseMatrix | None
    encoding: Features  # how the node table's columns became `features`
    target: Target | None  # the kind and the classes of the labels, if there are any
    has_split: bool
    id_type: pa.DataType
    id_spaces: bool  # whether stored ids have a prefix for their kind of node, as in "user:7"
    sides: Sides | None = None
    has_times: bool = False
    duplicate_edges: str = "max"  # how the weights of duplicate edges were merged
    # The user's test edges, as a separately numbered graph whose rows are the queries.
    test: "StoredGraph | None" = None
    among: tuple[BundleRef, ...] = ()  # for each shard, a mask of the nodes that may be listed; empty if all may
    subject: Subject | None = None  # the table that the labels are about, if the nodes come from linked tables
    split_sizes: tuple[int, ...] = (0, 0, 0)  # the numbers of labelled nodes in the train, valid and test splits
    split_codes: tuple[int, ...] = _UNCHANGED_SPLITS  # the splits that train, valid and test labels are read as
    held_out_from: float | None = None  # metrics hold out the edges from this time on, instead of a share of them
    is_vast: bool = False  # whether a value for every node is too much for one process's memory
    types: TypeGroups = field(default_factory=TypeGroups)  # the types and signs of the edges, and their groups
    typed: TypedEdges | None = None  # the edges with their types; read them through `relations.typed_edges`

    @staticmethod
    def of(graph: Graph, *, with_features: bool) -> "StoredGraph":
        """Wrap an in-memory graph as a single shard, without copying its arrays."""
        writer = BundleWriter(IN_MEMORY)
        summary = add_shard(writer, graph.adjacency)
        norms = row_norms(graph.features) if with_features and graph.features is not None else None
        columns = {"keys": graph.keys, "labels": graph.labels, "split": graph.split, "sides": graph.sides}
        for name, values in (columns | {"feature_norms": norms}).items():
            if values is not None:
                writer.add(name, values, lasting=True)
        if graph.features is not None:
            writer.add("features", graph.features, Tile(matrix="features", row=0, column=0, exponent=0), lasting=True)
        if rows := graph.typed_edges:
            add_typed_rows(writer, rows, rows.codes, rows.times)
        ref = writer.close()
        target = None
        if graph.labels is not None and graph.target_kind:
            target = Target(graph.target_kind, count_columns(graph.labels))
        return StoredGraph(
            key="graph",
            starts=(0, graph.num_nodes),
            node_refs=(ref,),
            edges=Edges.of([Receipt(summary, ref)]),
            directed=graph.directed,
            features=None if graph.features is None else Matrix("features", graph.features.shape, (ref,)),
            encoding=Features((FeatureColumn("features", "vector", graph.size.feature_width),)),
            target=target,
            has_split=graph.split is not None,
            id_type=pa.null(),
            id_spaces=False,
            sides=None if graph.sides is None else Sides.of(np.bincount(graph.sides, minlength=4).tolist(), None),
            types=graph.types,
            typed=TypedEdges((ref,), (0, graph.num_nodes), rows.names, rows.duplicate_edges, len(rows.codes))
            if rows
            else None,
        )

    def __repr__(self) -> str:
        return f"StoredGraph({self.key})"

    @property
    def nodes(self) -> int:
        return self.starts[-1]

    @property
    def shards(self) -> int:
        return len(self.node_refs)

    @property
    def size(self) -> GraphSize:
        width = self.features.shape[1] if self.features else 0
        mean_degree = self.edges.weight / self.nodes
        return GraphSize(self.nodes, max(self.edges.degree_counts), width, mean_degree, self.directed, self.types)

    @property
    def log_degree_scale(self) -> tuple[float, float]:
        """The mean and standard deviation of log(1 + degree)."""
        logs = np.log1p(list(self.edges.degree_counts))
        nodes = list(self.edges.degree_counts.values())
        mean = np.average(logs, weights=nodes)
        return float(mean), max(float(np.sqrt(np.average((logs - mean) ** 2, weights=nodes))), 1e-6)

    def rows_of(self, shard: int) -> slice:
        return slice(self.starts[shard], self.starts[shard + 1])

    def with_edges(self, key: str, receipts: Sequence[Receipt[ShardSummary]]) -> "StoredGraph":
        """Return the same nodes with the edges that these units stored, under a new `key`."""
        return replace(self, key=key, edges=Edges.of(receipts), typed=self.typed and replace(self.typed, is_stale=True))

    def adjacency(self) -> ShardFiles:
        return ShardFiles(self.starts, self.edges.refs)

    def timed_shard(self, number: int) -> TimedShard:
        return TimedShard(**vars(self.adjacency()[number]), times=Bundle(self.edges.refs[number]).array("times"))

    def within(self, room: int) -> "StoredGraph":
        """Return the graph as seen by workers that have `room` bytes of memory.

        It `is_vast` if a value for every node would take over a quarter of that. `by_node` then loads one shard at a
        time.
        """
        return replace(self, is_vast=_LOOKUP_BYTES * self.nodes > max(room, USUAL_HOLDINGS) // 4)

    def column(self, name: str, shard: int | None = None) -> np.ndarray:
        """Read `keys`, `sides`, `listed`, `labels`, `split` or `feature_norms`, for one shard or for all nodes."""
        if shard is None:
            return self._joined(name, partial(self.column, name))
        values = Bundle(self.node_refs[shard], cache=True).array(name)
        if name == "split" and self.split_codes != _UNCHANGED_SPLITS:
            return np.where(values < 0, values, np.array(self.split_codes, np.int8)[values])
        return values

    def has_labels_outside(self, splits: Collection[int]) -> bool:
        """Return whether a split other than these has enough labelled nodes to give a score."""
        return sum(size for code, size in enumerate(self.split_sizes) if code not in splits) >= 2

    def without_labels_of(self, splits: Collection[int]) -> "StoredGraph":
        """Return the graph in which the labels of `splits` are `EXCLUDED`, and all others are training labels.

        As an exception, the test labels stay test labels if enough others remain.
        """
        if not (splits and self.has_split):
            return self
        others = sum(self.split_sizes[code] for code in (TRAIN, VALID) if code not in splits)
        roles = TRAIN, TRAIN, TEST if others >= _MIN_VALIDATION_LABELS else TRAIN
        codes = tuple(EXCLUDED if code in splits else role for code, role in enumerate(roles))
        return replace(self, key=f"{self.key} with splits {codes}", split_codes=codes)

    def holding_out_from(self, time: float | None) -> "StoredGraph":
        """Return the graph on which metrics hold out the edges from `time` on, or this graph if that is None."""
        return self if time is None else replace(self, key=f"{self.key} tested from {time!r}", held_out_from=time)

    def by_node(self, name: str, of_shard: Callable[[int], np.ndarray] | None = None) -> ByNode:
        """Return values that can be indexed by any node, such as an edge's source, and not only by one shard's.

        They are the stored column `name`, or else what `of_shard` computes, in which case `name` is their cache key.
        """
        of_shard = of_shard or partial(self.column, name)
        return ShardedColumn(self.starts, of_shard) if self.is_vast else self._joined(name, of_shard)

    def _joined(self, name: str, of_shard: Callable[[int], np.ndarray]) -> np.ndarray:
        """Concatenate the values of all shards. The process caches the result, so it must not be modified."""

        def load() -> np.ndarray:
            first = of_shard(0)
            values = np.empty((self.nodes, *first.shape[1:]), first.dtype)
            for shard in range(self.shards):
                values[self.rows_of(shard)] = of_shard(shard) if shard else first
            return values

        return load() if self.node_refs[0].held else remembered((self.node_refs[0], name), load)

    @property
    def held_nodes(self) -> int:
        """The number of values that `by_node` holds in memory."""
        return 0 if self.is_vast else self.nodes

    @property
    def edge_task_holdings(self) -> int:
        """The estimated working set, in bytes, of a task that looks up the sources of a shard's edges."""
        return USUAL_HOLDINGS + _LOOKUP_BYTES * self.held_nodes

    def take(self, name: str, nodes: np.ndarray) -> np.ndarray:
        """Return `column(name)[nodes]`, loading one shard at a time."""
        return ShardedColumn(self.starts, partial(self.column, name)).take(nodes)

    def degrees_of(self, nodes: np.ndarray) -> np.ndarray:
        degrees = np.empty(len(nodes), np.int64)
        node_shards = np.searchsorted(self.starts, nodes, "right") - 1
        adjacency = self.adjacency()
        for shard in np.unique(node_shards).tolist():
            indptr = adjacency.row_starts(shard)
            rows = nodes[node_shards == shard] - self.starts[shard]
            degrees[node_shards == shard] = indptr[rows + 1] - indptr[rows]
        return degrees

    def in_node_table(self, shard: int) -> np.ndarray:
        """Mark the nodes of one shard that the node table lists. These exist whatever the edges are."""
        listed = Bundle(self.node_refs[shard], cache=True).optional("listed")
        return np.zeros(self.starts[shard + 1] - self.starts[shard], bool) if listed is None else listed

    def on_side(self, side: int | None, shard: int) -> np.ndarray:
        """Mark one shard's nodes that are on the given side. If the graph is not bipartite, every node is on both."""
        if self.sides and side:
            return self.column("sides", shard) == side
        return np.ones(self.starts[shard + 1] - self.starts[shard], bool)

    def take_ids(self, nodes: np.ndarray) -> pa.Array:
        """Return the stored ids of the given nodes, in the same order."""
        distinct, positions = np.unique(nodes, return_inverse=True)
        cuts = np.searchsorted(distinct, self.starts)
        parts = [
            self.stored_ids(shard).take(distinct[cuts[shard] : cuts[shard + 1]] - self.starts[shard])
            for shard in range(self.shards)
            if not shard or cuts[shard] < cuts[shard + 1]
        ]
        return pa.concat_arrays(parts).take(positions)

    def stored_ids(self, shard: int) -> pa.Array:
        return plain(Bundle(self.node_refs[shard]).table("ids")["id"])

    def segment_columns(self, shard: int) -> dict[str, pa.ChunkedArray]:
        """Return the text of each of the job's `segments` for one shard's nodes, named with `SEGMENT_PREFIX`."""
        bundle = Bundle(self.node_refs[shard])
        table = bundle.table("segments") if "segments" in bundle.index else pa.table({})
        return {name: table[name] for name in table.column_names}

    def id_columns(self, stored_ids: pa.Array) -> dict[str, pa.Array]:
        """Convert stored ids back to the user's own values and type, with a column `space` if there are id spaces."""
        if not self.id_spaces:
            return {"id": in_users_type(stored_ids, self.id_type)}
        spaces, ids = split_space(stored_ids)
        return {"id": in_users_type(ids, self.id_type), "space": spaces}
