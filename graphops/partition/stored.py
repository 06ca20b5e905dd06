"""A partitioned graph: a small description that workers open for themselves."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import TypedDict, TypeVar

import numpy as np
import pyarrow as pa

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
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter, Tile
from graphops.runtime.remembered import remembered
from graphops.runtime.units import USUAL_HOLDINGS, Receipt, refs

EXCLUDED = -2  # The split of a node whose label must not be used, because outside vectors were trained on it.
_OWN_SPLITS = (TRAIN, VALID, TEST)
_LEAST_VALIDATION_LABELS = 100  # With fewer, the test labels have to help in ranking.
_LOOKUP_BYTES = 10  # for each node: its key, and a label or a role


class ShardSummary(TypedDict):
    degrees: list[list[int]]  # each in-degree, and how many nodes have it
    weight: float


Summary = TypeVar("Summary", bound=ShardSummary)


@dataclass(frozen=True)
class TimedShard(Shard):
    """With the time of each edge. A repeated edge has that of its first row."""

    times: np.ndarray = field(kw_only=True)

    def keep(self, mask: np.ndarray) -> "TimedShard":
        return TimedShard(**vars(super().keep(mask)), times=self.times[mask])


def add_shard(writer: BundleWriter, shard: Shard) -> ShardSummary:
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
    kind = Matrix if encoding.entries is None else SparseMatrix
    return kind("features", (starts[-1], encoding.width), parts, starts) if encoding.width else None


class ShardFiles(Sequence[Shard]):
    """Maps a shard only while it is in use."""

    def __init__(self, starts: Sequence[int], refs: tuple[BundleRef, ...]) -> None:
        self._starts, self.refs, self.nodes = starts, refs, starts[-1]
        self._bundle = cache(lambda number: Bundle(refs[number], cache=True))

    def __len__(self) -> int:
        return len(self.refs)

    def __getitem__(self, number: int) -> Shard:  # type: ignore[override]
        bundle = self._bundle(number)
        return Shard(self._starts[number], bundle.array("indptr"), bundle.array("indices"), bundle.optional("weights"))

    def within(self, nodes: slice) -> Iterator[Shard]:
        """A piece of each shard that has some of those nodes."""
        for number in range(bisect_right(self._starts, nodes.start) - 1, bisect_left(self._starts, nodes.stop)):
            first, stop = max(nodes.start, self._starts[number]), min(nodes.stop, self._starts[number + 1])
            if first < stop:
                yield self[number].within(slice(first, stop))

    def row_starts(self, number: int) -> np.ndarray:
        """A shard's `indptr`, without reading its edges."""
        return self._bundle(number).array("indptr")

    def __iter__(self) -> Iterator[Shard]:
        for number in range(len(self)):
            if number + 1 < len(self):
                self._bundle(number + 1).read_ahead()
            yield self[number]


@dataclass(frozen=True)
class Edges:
    refs: tuple[BundleRef, ...]
    degree_counts: dict[int, int]  # E edges allow at most about √(2E) different degrees
    weight: float
    reordered: BundleRef | None = None  # the same edges, between nodes that are renumbered for the cache
    blocks: Blocks | None = None  # the same edges, by the ranges of their ends

    @staticmethod
    def of(receipts: Sequence[Receipt[Summary]]) -> "Edges":
        counts: Counter[int] = Counter()
        for receipt in receipts:
            for degree, nodes in receipt.info["degrees"]:
                counts[degree] += nodes
        return Edges(refs(receipts), dict(sorted(counts.items())), sum(receipt.info["weight"] for receipt in receipts))

    @property
    def count(self) -> int:
        """An undirected edge counts twice."""
        return sum(degree * nodes for degree, nodes in self.degree_counts.items())


@dataclass(frozen=True)
class Sides:
    """Of a graph in which no node is both a source and a target."""

    names: tuple[str, str]
    sources: int
    targets: int

    @staticmethod
    def of(counts: Sequence[int], spaces: IdSpaces | None) -> "Sides | None":
        if counts[SOURCE | TARGET] or not counts[TARGET]:
            return None
        return Sides((spaces.source, spaces.target) if spaces else ("source", "target"), counts[SOURCE], counts[TARGET])


@dataclass(frozen=True, repr=False)
class StoredGraph:
    key: str  # names the content; stages that read this graph put it in their own names
    starts: tuple[int, ...]  # each shard's first node, then the number of nodes
    node_refs: tuple[BundleRef, ...]
    edges: Edges
    directed: bool
    features: Matrix | SparseMatrix | None
    encoding: Features
    target: Target | None
    has_split: bool
    id_type: pa.DataType
    id_spaces: bool
    sides: Sides | None = None
    has_times: bool = False
    duplicate_edges: str = "max"  # how the weights of repeats were merged
    test: "StoredGraph | None" = None  # a table of test edges, numbered on its own, whose rows are the queries
    among: tuple[BundleRef, ...] = ()  # for each shard, which nodes may be in a list, if not all
    subject: Subject | None = None  # if its nodes come from linked tables
    split_sizes: tuple[int, ...] = (0, 0, 0)  # The labelled nodes in the train, valid and test splits.
    split_codes: tuple[int, ...] = _OWN_SPLITS  # The split as which each of those three is read.
    held_out_from: float | None = None  # Metrics hold out the edges from this time on, in place of a share.
    is_vast: bool = False  # no process has room for a value of every node

    @staticmethod
    def of(graph: Graph, *, with_features: bool) -> "StoredGraph":
        """One shard that shares the arrays of a graph in memory."""
        writer = BundleWriter(IN_MEMORY)
        summary = add_shard(writer, graph.adjacency)
        norms = row_norms(graph.features) if with_features and graph.features is not None else None
        columns = {"keys": graph.keys, "labels": graph.labels, "split": graph.split, "sides": graph.sides}
        for name, values in (columns | {"feature_norms": norms}).items():
            if values is not None:
                writer.add(name, values, lasting=True)
        if graph.features is not None:
            writer.add("features", graph.features, Tile(matrix="features", row=0, column=0, exponent=0), lasting=True)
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
        return GraphSize(self.nodes, max(self.edges.degree_counts), width, self.edges.weight / self.nodes)

    @property
    def log_degree_scale(self) -> tuple[float, float]:
        """The mean and deviation of log(1 + degree)."""
        logs, nodes = np.log1p(list(self.edges.degree_counts)), list(self.edges.degree_counts.values())
        mean = np.average(logs, weights=nodes)
        return float(mean), max(float(np.sqrt(np.average((logs - mean) ** 2, weights=nodes))), 1e-6)

    def rows_of(self, shard: int) -> slice:
        return slice(self.starts[shard], self.starts[shard + 1])

    def with_edges(self, key: str, receipts: Sequence[Receipt[ShardSummary]]) -> "StoredGraph":
        return replace(self, key=key, edges=Edges.of(receipts))

    def adjacency(self) -> ShardFiles:
        return ShardFiles(self.starts, self.edges.refs)

    def timed_shard(self, number: int) -> TimedShard:
        return TimedShard(**vars(self.adjacency()[number]), times=Bundle(self.edges.refs[number]).array("times"))

    def within(self, room: int) -> "StoredGraph":
        """For units that may hold that many bytes. Values of all nodes may take a quarter."""
        return replace(self, is_vast=_LOOKUP_BYTES * self.nodes > max(room, USUAL_HOLDINGS) // 4)

    def column(self, name: str, shard: int | None = None) -> np.ndarray:
        """`keys`, `sides`, `listed`, `labels`, `split` or `feature_norms`, of one shard or of all."""
        if shard is None:
            return self._joined(name, partial(self.column, name))
        values = Bundle(self.node_refs[shard], cache=True).array(name)
        if name == "split" and self.split_codes != _OWN_SPLITS:
            return np.where(values < 0, values, np.array(self.split_codes, np.int8)[values])
        return values

    def has_labels_outside(self, splits: Collection[int]) -> bool:
        """Return whether a split other than these has enough labelled nodes to give a score."""
        return sum(size for code, size in enumerate(self.split_sizes) if code not in splits) >= 2

    def without_labels_of(self, splits: Collection[int]) -> "StoredGraph":
        """Return the graph in which those splits are `EXCLUDED`, and the remaining ones take their place.

        The test labels stay test labels if enough others remain.
        """
        if not (splits and self.has_split):
            return self
        others = sum(self.split_sizes[code] for code in (TRAIN, VALID) if code not in splits)
        roles = TRAIN, TRAIN, TEST if others >= _LEAST_VALIDATION_LABELS else TRAIN
        codes = tuple(EXCLUDED if code in splits else role for code, role in enumerate(roles))
        return replace(self, key=f"{self.key} with splits {codes}", split_codes=codes)

    def holding_out_from(self, time: float | None) -> "StoredGraph":
        return self if time is None else replace(self, key=f"{self.key} tested from {time!r}", held_out_from=time)

    def by_node(self, name: str, of_shard: Callable[[int], np.ndarray] | None = None) -> ByNode:
        """For looking up any node, such as an edge's source: in a column, or in values that `of_shard` derives."""
        of_shard = of_shard or partial(self.column, name)
        return ShardedColumn(self.starts, of_shard) if self.is_vast else self._joined(name, of_shard)

    def _joined(self, name: str, of_shard: Callable[[int], np.ndarray]) -> np.ndarray:
        """Read-only. A process keeps it for the next shard's unit."""

        def load() -> np.ndarray:
            first = of_shard(0)
            values = np.empty((self.nodes, *first.shape[1:]), first.dtype)
            for shard in range(self.shards):
                values[self.rows_of(shard)] = of_shard(shard) if shard else first
            return values

        return load() if self.node_refs[0].held else remembered((self.node_refs[0], name), load)

    @property
    def held_nodes(self) -> int:
        """The values that `by_node` holds."""
        return 0 if self.is_vast else self.nodes

    @property
    def edge_task_holdings(self) -> int:
        """Of a task that looks up the sources of a shard's edges."""
        return USUAL_HOLDINGS + _LOOKUP_BYTES * self.held_nodes

    def take(self, name: str, nodes: np.ndarray) -> np.ndarray:
        """`column(name)[nodes]`, one shard at a time."""
        return ShardedColumn(self.starts, partial(self.column, name)).take(nodes)

    def degrees_of(self, nodes: np.ndarray) -> np.ndarray:
        degrees, homes = np.empty(len(nodes), np.int64), np.searchsorted(self.starts, nodes, "right") - 1
        adjacency = self.adjacency()
        for home in np.unique(homes).tolist():
            indptr, rows = adjacency.row_starts(home), nodes[homes == home] - self.starts[home]
            degrees[homes == home] = indptr[rows + 1] - indptr[rows]
        return degrees

    def on_side(self, side: int | None, shard: int) -> np.ndarray:
        """Marks the nodes of one shard. In a graph without sides, every node is on both."""
        if self.sides and side:
            return self.column("sides", shard) == side
        return np.ones(self.starts[shard + 1] - self.starts[shard], bool)

    def take_ids(self, nodes: np.ndarray) -> pa.Array:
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
        """Ids in the user's own values and type."""
        if not self.id_spaces:
            return {"id": in_users_type(stored_ids, self.id_type)}
        spaces, ids = split_space(stored_ids)
        return {"id": in_users_type(ids, self.id_type), "space": spaces}
