"""A partitioned graph: a small description that workers open for themselves."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from graphops.graph import GraphSize, NodeInputs, Shard
from graphops.io.ids import in_users_type, plain, split_space
from graphops.io.labels import Target
from graphops.io.matrix import Matrix
from graphops.io.store import Bundle, BundleRef, BundleWriter, Receipt


def add_shard(writer: BundleWriter, shard: Shard) -> dict[str, Any]:
    """Returns what `degree_counts` merges."""
    writer.add("indptr", shard.indptr)
    writer.add("indices", shard.indices)
    if shard.weights is not None:
        writer.add("weights", shard.weights)
    return {"degrees": np.stack(np.unique(shard.degrees, return_counts=True), 1).tolist()}


def degree_counts(receipts: Iterable[Receipt]) -> dict[int, int]:
    """How many nodes have each in-degree. E edges allow at most about √(2E) different degrees."""
    counts: Counter[int] = Counter()
    for receipt in receipts:
        counts.update(dict(receipt.info["degrees"]))
    return dict(sorted(counts.items()))


class ShardFiles(Sequence[Shard]):
    """Maps a shard only while it is in use."""

    def __init__(self, starts: Sequence[int], refs: Sequence[BundleRef]) -> None:
        self._starts, self._bundles = starts, [Bundle(ref, cache=True) for ref in refs]

    def __len__(self) -> int:
        return len(self._bundles)

    def __getitem__(self, number: int) -> Shard:  # type: ignore[override]
        bundle = self._bundles[number]
        return Shard(self._starts[number], bundle.array("indptr"), bundle.array("indices"), bundle.optional("weights"))

    def __iter__(self) -> Iterator[Shard]:
        return (self[number] for number in range(len(self)))


@dataclass(frozen=True)
class StoredGraph:
    key: str  # names the content; stages that read this graph put it in their own names
    starts: tuple[int, ...]  # each shard's first node, then the number of nodes
    node_refs: tuple[BundleRef, ...]
    edge_refs: tuple[BundleRef, ...]
    directed: bool
    degree_counts: dict[int, int]
    features: Matrix | None
    target: Target | None
    has_split: bool
    id_type: pa.DataType
    id_spaces: bool

    @property
    def nodes(self) -> int:
        return self.starts[-1]

    @property
    def shards(self) -> int:
        return len(self.node_refs)

    @property
    def directed_edges(self) -> int:
        return sum(degree * nodes for degree, nodes in self.degree_counts.items())

    @property
    def size(self) -> GraphSize:
        return GraphSize(self.nodes, max(self.degree_counts), self.features.shape[1] if self.features else 0)

    def adjacency(self) -> ShardFiles:
        return ShardFiles(self.starts, self.edge_refs)

    def column(self, name: str, shard: int | None = None) -> np.ndarray:
        """`keys`, `labels`, `split` or `feature_norms`, of one shard or of all."""
        refs = self.node_refs if shard is None else self.node_refs[shard : shard + 1]
        return np.concatenate([Bundle(ref, cache=True).array(name) for ref in refs])

    def take(self, name: str, nodes: np.ndarray) -> np.ndarray:
        """`column(name)[nodes]`, one shard at a time."""
        order = np.argsort(nodes)
        cuts = np.searchsorted(nodes[order], self.starts)
        parts = [
            Bundle(ref, cache=True).array(name)[nodes[order[cuts[shard] : cuts[shard + 1]]] - self.starts[shard]]
            for shard, ref in enumerate(self.node_refs)
            if not shard or cuts[shard] < cuts[shard + 1]
        ]
        return np.concatenate(parts)[np.argsort(order)]

    def inputs(self, *, with_features: bool) -> NodeInputs:
        if not (with_features and self.features):
            return NodeInputs(self.column("keys"))
        return NodeInputs(self.column("keys"), self.features.open(cache=True), self.column("feature_norms"))

    def stored_ids(self, shard: int) -> pa.Array:
        return plain(Bundle(self.node_refs[shard]).table("ids")["id"])

    def id_columns(self, stored_ids: pa.Array) -> dict[str, pa.Array]:
        """Ids in the user's own values and type."""
        if not self.id_spaces:
            return {"id": in_users_type(stored_ids, self.id_type)}
        spaces, ids = split_space(stored_ids)
        return {"id": in_users_type(ids, self.id_type), "space": spaces}
