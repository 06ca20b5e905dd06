"""In-memory graph structures. Nodes are numbered from 0, and edges are grouped by their target node."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Literal, Protocol

import numpy as np

from graphops.edge_types import TypeGroups
from graphops.errors import InputError

ROW_BLOCK = 1 << 15  # the default number of rows to process at once; a judgement
# The codes of a node's split.
TRAIN = 0
VALID = 1
TEST = 2
NO_SPLIT = -1

# Bit flags for the columns of the edge table in which a node appears.
SOURCE = 1
TARGET = 2

# An edge is packed into one int64 as (its target's row in the shard << NODE_BITS) | its source. That allows 2^36 nodes
# in a graph, and SHARD_NODES in one shard.
NODE_BITS = 36
SHARD_NODES = 1 << 63 - NODE_BITS

TargetKind = Literal["classes", "multilabel", "real"]
Rows = slice | np.ndarray


def blocks(start: int, stop: int, size: int = ROW_BLOCK) -> Iterator[slice]:
    """Split the range from `start` to `stop` into consecutive slices of at most `size`."""
    for first in range(start, stop, size):
        yield slice(first, min(first + size, stop))


def node_type(nodes: int) -> type[np.int32 | np.int64]:
    """Return the smaller of int32 and int64 that can number this many nodes."""
    return np.int32 if nodes < 2**31 else np.int64


@dataclass(frozen=True)
class Shard:
    """The incoming edges of a range of nodes, in compressed sparse row (CSR) form with one row for each target.

    Attributes:
        start: The number of its first node.
        indptr: Where each row's edges start, followed by the number of edges, as int64.
        indices: Each edge's source, numbered over the whole graph, in ascending order within a row.
        weights: Each edge's positive float32 weight, or None if the graph is unweighted.

    Examples:
        >>> Shard.from_edges(3, np.array([0, 1]), np.array([2, 2])).degrees.tolist()
        [0, 0, 2]
    """

    start: int
    indptr: np.ndarray
    indices: np.ndarray
    weights: np.ndarray | None = None

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.indptr) - 1

    @property
    def nodes(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def degrees(self) -> np.ndarray:
        """The in-degree of each node."""
        return np.diff(self.indptr)

    @property
    def total_weight(self) -> float:
        """The sum of the edges' weights, or the number of edges if they have none."""
        return float(len(self.indices) if self.weights is None else self.weights.sum(dtype=np.float64))

    def weight_sums(self, power: int = 1) -> np.ndarray:
        """Return each node's sum of weight^power over its incoming edges, in float64. The default weight is 1."""
        if self.weights is None:
            return self.degrees.astype(np.float64)
        return self.reduce_rows(np.add, self.weights.astype(np.float64) ** power)

    def targets(self) -> np.ndarray:
        """Return the target node of every edge."""
        return np.repeat(np.arange(self.start, self.nodes.stop, dtype=node_type(self.nodes.stop)), self.degrees)

    def ends_in(self, values: "ByNode") -> tuple[np.ndarray, np.ndarray]:
        """Given a value for each node, return the values at every edge's source, and those at its target."""
        return values.take(self.indices), np.repeat(values[self.nodes], self.degrees)

    def reduce_rows(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Reduce a value for each edge to a value for each target node. A node without edges gets 0."""
        reduced = np.zeros(self.size, values.dtype)
        linked = self.degrees > 0
        reduced[linked] = operation.reduceat(values, self.indptr[:-1][linked])
        return reduced

    def keep(self, mask: np.ndarray) -> "Shard":
        """Return a shard of the same nodes with only the edges where `mask` is True."""
        kept_before = np.concatenate([[0], np.cumsum(mask)])
        weights = None if self.weights is None else self.weights[mask]
        return Shard(self.start, kept_before[self.indptr], self.indices[mask], weights)

    def within(self, nodes: slice) -> "Shard":
        """Return the shard of a sub-range of the nodes, without copying their edges."""
        indptr = self.indptr[nodes.start - self.start : nodes.stop - self.start + 1]
        edges = slice(indptr[0], indptr[-1])
        weights = None if self.weights is None else self.weights[edges]
        return Shard(nodes.start, indptr - indptr[0], self.indices[edges], weights)

    def in_pieces(self, edges: int = 1 << 17) -> Iterator["Shard"]:
        """Split the shard between rows into pieces of about `edges` edges, so that each fits in the CPU cache."""
        cuts = np.unique(np.searchsorted(self.indptr, np.arange(edges, len(self.indices), edges))).tolist()
        for first, stop in pairwise([0, *cuts, self.size]):
            yield self.within(slice(self.start + first, self.start + stop))

    def take(self, rows: np.ndarray) -> "Shard":
        """Return the given rows, counted from this shard's start, as a new shard that starts at 0."""
        degrees = self.indptr[rows + 1] - self.indptr[rows]
        indptr = np.concatenate([[0], np.cumsum(degrees)])
        edges = np.repeat(self.indptr[rows] - indptr[:-1], degrees) + np.arange(indptr[-1])
        return Shard(0, indptr, self.indices[edges], None if self.weights is None else self.weights[edges])

    @staticmethod
    def stack(shards: Sequence["Shard"]) -> "Shard":
        """Concatenate the rows of several shards into one shard that starts at 0."""
        indptr = np.cumsum(np.concatenate([[0], *(shard.degrees for shard in shards)]))
        indices = np.concatenate([shard.indices for shard in shards])
        weights = [shard.weights for shard in shards if shard.weights is not None]
        return Shard(0, indptr, indices, np.concatenate(weights) if weights else None)

    def has_edges(self, sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """Return whether each (source, target) pair is an edge of this shard, by a vectorised binary search."""
        found = np.zeros(len(sources), bool)
        in_shard = np.flatnonzero((targets >= self.start) & (targets < self.start + self.size))
        if not len(self.indices):
            return found
        rows = targets[in_shard] - self.start
        wanted = sources[in_shard]
        last = len(self.indices) - 1
        low = self.indptr[rows]
        high = self.indptr[rows + 1]
        while (searching := low < high).any():
            middle = (low + high) // 2
            below = searching & (self.indices[np.minimum(middle, last)] < wanted)
            low = np.where(below, middle + 1, low)
            high = np.where(searching & ~below, middle, high)
        found[in_shard] = (low < self.indptr[rows + 1]) & (self.indices[np.minimum(low, last)] == wanted)
        return found

    @staticmethod
    def from_edges(nodes: int, sources: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> "Shard":
        """Build one shard for a whole graph of `nodes` nodes, from distinct directed edges."""
        order = (
            np.argsort(targets.astype(np.int64) << NODE_BITS | sources)
            if nodes <= SHARD_NODES
            else np.lexsort((sources, targets))
        )
        indptr = np.concatenate([[0], np.cumsum(np.bincount(targets, minlength=nodes))])
        indices = sources[order].astype(node_type(sources.max(initial=0)))
        return Shard(0, indptr, indices, None if weights is None else weights[order])


@dataclass(frozen=True)
class TypedShard(Shard):
    """Every row of a typed edge table that ends in a range of nodes, in order of target, source and time.

    Unlike in a plain shard, a pair of nodes may occur several times. A directed graph's edges are also listed under
    their sources, with the flag `OUTGOING`. The weights are magnitudes, since the signs are in the codes.

    Attributes:
        names: The names of the graph's types.
        duplicate_edges: How the weights of repeated rows are to be merged.
        codes: Each edge's type, sign and direction; see `edge_types.decode`.
        times: Each edge's time, if the graph has times.
    """

    names: tuple[str, ...] = field(kw_only=True)
    duplicate_edges: str = field(kw_only=True)
    codes: np.ndarray = field(kw_only=True)
    times: np.ndarray | None = field(default=None, kw_only=True)

    def keep(self, mask: np.ndarray) -> "TypedShard":
        kept = np.flatnonzero(mask)  # This is quicker than a running count, since one type has few of the edges.
        return self._with_edges(self.start, np.searchsorted(kept, self.indptr), kept)

    def within(self, nodes: slice) -> "TypedShard":
        indptr = self.indptr[nodes.start - self.start : nodes.stop - self.start + 1]
        return self._with_edges(nodes.start, indptr - indptr[0], slice(indptr[0], indptr[-1]))

    def starts_pair(self) -> np.ndarray:
        """Mark the first edge between each pair of nodes."""
        is_first = np.diff(self.indices, prepend=-1) != 0
        is_first[self.indptr[:-1][self.degrees > 0]] = True
        return is_first

    def _with_edges(self, start: int, indptr: np.ndarray, edges: Rows) -> "TypedShard":
        weights = None if self.weights is None else self.weights[edges]
        times = None if self.times is None else self.times[edges]
        return replace(
            self,
            start=start,
            indptr=indptr,
            indices=self.indices[edges],
            weights=weights,
            codes=self.codes[edges],
            times=times,
        )


Adjacency = Sequence[Shard]  # a whole graph, as its shards in node order


def edges_into(adjacency: Adjacency, nodes: np.ndarray) -> Shard:
    """Return the incoming edges of `nodes`, which must be ascending, as a shard with one row for each."""
    return Shard.stack(
        [
            shard.take(nodes[slice(*np.searchsorted(nodes, [shard.start, shard.nodes.stop]))] - shard.start)
            for shard in adjacency
        ]
    )


class ByNode(Protocol):
    """A sequence with one value for each node: either an array, or a reader that loads values on demand."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Rows, /) -> np.ndarray: ...

    def take(self, nodes: np.ndarray, /) -> np.ndarray: ...


class Table2D(Protocol):
    """A float32 matrix, in memory or on disk, that is read by indexing with `[rows, columns]`."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, index: tuple[Rows, slice], /) -> np.ndarray: ...


@dataclass(frozen=True)
class GraphSize:
    """The graph statistics from which settings such as `dim: auto` and `epsilon: theory` are derived."""

    nodes: int
    max_degree: int
    feature_width: int
    mean_degree: float = 0.0  # in a weighted graph, the mean over nodes of the sum of their edges' weights
    directed: bool = False
    types: TypeGroups = field(default_factory=TypeGroups)


def row_norms(values: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", values, values, dtype=np.float64)).astype(np.float32)


class Generated:
    """A matrix that is never stored. Indexing it calls `make(rows, columns)`, where `columns` has explicit bounds."""

    def __init__(self, shape: tuple[int, int], make: Callable[[Rows, slice], np.ndarray]) -> None:
        self.shape = shape
        self._make = make

    def __getitem__(self, index: tuple[Rows, slice]) -> np.ndarray:
        rows, columns = index
        return self._make(rows, slice(*columns.indices(self.shape[1])[:2]))


def is_labelled(labels: np.ndarray) -> np.ndarray:
    """Return a mask of the rows with a known label. Unknown is −1 for class codes, and NaN in other targets."""
    return labels >= 0 if labels.ndim == 1 else ~np.isnan(labels).any(axis=1)


def count_columns(labels: np.ndarray) -> int:
    """Return the number of outputs that a model of these labels needs: one for each class, or each target column."""
    return int(labels.max(initial=0)) + 1 if labels.ndim == 1 else labels.shape[1]


@dataclass(frozen=True)
class Graph:
    """A whole graph in memory, from `read_graph`. Row i of every array belongs to `ids[i]`.

    Attributes:
        ids: The node ids, as they are in the user's tables.
        keys: A 64-bit hash of each id, from which the node's random features and its place in samples are derived.
        adjacency: The incoming edges of every node, in compressed sparse row form.
        features: The node table's columns, encoded as float32.
        labels: Class codes with −1 for unknown, or float rows with NaN.
        classes: The user's value for each class code or multi-label column.
        split: 0 for training, 1 for validation, 2 for testing, and −1 for none.
        types: The types and signs of the edges, and their groups. `adjacency` has each linked pair once, of any type.

    Examples:
        >>> graph.num_nodes, list(graph.classes)
        (300, [0, 1, 2])
    """

    ids: np.ndarray
    keys: np.ndarray = field(repr=False)
    adjacency: Shard = field(repr=False)
    directed: bool = False
    features: np.ndarray | None = field(default=None, repr=False)
    labels: np.ndarray | None = field(default=None, repr=False)
    classes: Sequence[Any] = ()
    target_kind: TargetKind | None = None
    split: np.ndarray | None = field(default=None, repr=False)
    summary: Mapping[str, Any] = field(default_factory=dict, repr=False)
    # In a bipartite graph, each node's SOURCE or TARGET flag.
    sides: np.ndarray | None = field(default=None, repr=False)
    types: TypeGroups = field(default_factory=TypeGroups, repr=False)
    typed_edges: TypedShard | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        # The compiled kernel does not check bounds.
        shard = self.adjacency
        indices_fit = not len(shard.indices) or 0 <= shard.indices.min() <= shard.indices.max() < self.num_nodes
        rows_fit = shard.size == self.num_nodes and shard.indptr[0] == 0 and shard.indptr[-1] == len(shard.indices)
        if not (indices_fit and rows_fit and (shard.degrees >= 0).all()):
            raise InputError(f"the adjacency does not describe a graph of {self.num_nodes} nodes")

    @property
    def num_nodes(self) -> int:
        return len(self.ids)

    @property
    def num_edges(self) -> int:
        """The number of edges, in which an undirected edge counts once."""
        return len(self.adjacency.indices) // (1 if self.directed else 2)

    @property
    def edge_index(self) -> np.ndarray:
        """The sources and targets, shape (2, edges), with both directions of an undirected edge."""
        return np.stack([self.adjacency.indices, self.adjacency.targets()]).astype(np.int64)

    @property
    def size(self) -> GraphSize:
        width = 0 if self.features is None else self.features.shape[1]
        max_degree = int(self.adjacency.degrees.max(initial=0))
        mean_degree = self.adjacency.total_weight / max(self.num_nodes, 1)
        return GraphSize(self.num_nodes, max_degree, width, mean_degree, self.directed, self.types)
