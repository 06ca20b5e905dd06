"""A search for each node's top k by its vector, which is exact or uses FAISS indexes, and its results as a table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypedDict

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.graph import Shard
from graphops.matrix.arrays import Array, on_host, take_rows
from graphops.outputs import approximate
from graphops.outputs.approximate import TopK
from graphops.outputs.listable import Listable, Selection, draw_marked
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.scoring.estimate import EstimateJson, Measured
from graphops.scoring.search import (
    QUERY_BLOCK,
    TARGET_BLOCK,
    in_blocks_that_fit,
    score_blocks,
    top_scores,
    with_selves,
)

_CHECKED_QUERIES = 1000  # the sample that tunes and measures an approximate search; a judgement
_TRAINING_VALUES = 1 << 25  # bounds the values that k-means is trained on; a judgement


IdsOf = Callable[[np.ndarray], dict[str, pa.Array]]


class ProbeTuning(TypedDict):
    """The number of inverted lists to probe, the recall that this gives, and whether it reached the wanted one."""

    probes: int
    recall: EstimateJson
    reached: bool


def list_table(found: TopK, is_fallback: np.ndarray, own_ids: IdsOf, listed_ids: IdsOf) -> pa.Table:
    """Return the lists as a table with a row for each entry.

    `own_ids` gives the ids of the queries from their rows in `found`, and `listed_ids` those of the listed nodes.
    """
    rows, ranks = np.nonzero(found.scores > -np.inf)
    own = own_ids(rows)
    others = listed_ids(found.nodes[rows, ranks])
    columns = {"id": own.pop("id"), "neighbour": others.pop("id")}
    columns |= {"rank": pa.array(ranks + 1, pa.int32()), "score": pa.array(found.scores[rows, ranks])}
    columns |= own | {f"neighbour_{name}": values for name, values in others.items()}
    return pa.table(columns | {"fallback": pa.array(is_fallback[rows])})


@dataclass(frozen=True)
class Search:
    """A prepared search, whose methods run on actors. It is exact unless it has `indexes`."""

    context: Context
    result: Embedded
    listable: Listable
    k: int
    queries: Selection
    exclude_linked: bool
    needs_edges: bool  # whether an isolated node's vector is uninformative, so that it gets the fallback list
    indexes: tuple[BundleRef, ...] = ()
    probes: int = 0
    reorder: "Callable[[Search, np.ndarray, TopK], TopK] | None" = None  # makes the lists from the nodes' top k

    def holds(self, queries: int) -> int:
        """Return the bytes that an exact search for this many queries takes."""
        width = self.result.read_width
        targets = min(TARGET_BLOCK, self.context.graph.nodes)
        return 12 * queries * (width + 8 * self.k) + 8 * targets * (2 * width + 2 * QUERY_BLOCK)

    def tables(self, shard: int, part: slice) -> Iterator[pa.Table]:
        """Yield the lists of one part of a shard. A node without a useful vector gets the most popular nodes."""
        graph = self.context.graph
        on_side = self.queries.marks(graph, shard)[part.start - graph.starts[shard] : part.stop - graph.starts[shard]]
        nodes = part.start + np.flatnonzero(on_side)
        queries = take_rows(self.result.open_on(self.result.device, ALL_ROWS)(part).values, on_side)
        excluded = self.excluded(nodes)
        if self.indexes and len(nodes):
            found = approximate.search_indexes(self.indexes, on_host(queries), excluded, self.k, self.probes)
        else:
            found = self.exactly(queries, excluded)
        if self.reorder:
            found = self.reorder(self, nodes, found)
        is_cold = ~on_host(queries.any(axis=1)) | (self.needs_edges & (graph.degrees_of(nodes) == 0))
        if len(cold := np.flatnonzero(is_cold)):
            found.scores[cold], found.nodes[cold] = self.listable.most_popular(
                excluded.take(cold), found.nodes.shape[1]
            )
        yield list_table(
            found,
            is_cold,
            lambda rows: graph.id_columns(graph.take_ids(nodes[rows])),
            lambda listed: graph.id_columns(graph.take_ids(listed)),
        )

    def train(self, writer: BundleWriter) -> None:
        """Cluster a sample of the listable vectors, and store the centres of FAISS's inverted lists."""
        lists = approximate.list_count(self.listable.count)
        nodes = draw_marked(
            self.context, self.listable.marked, min(40 * lists, _TRAINING_VALUES // self.result.read_width)
        )
        approximate.train_lists(writer, self.listable.open_on("cpu")(nodes).values, lists)

    def build(self, writer: BundleWriter, centres: BundleRef, shards: range) -> None:
        """Store the FAISS indexes of the listable nodes of some shards."""
        approximate.build_index(writer, centres, self.listable.blocks(shards))

    def tune(self, writer: BundleWriter, wanted: float, most: float) -> ProbeTuning:
        """Raise the number of probed lists until the recall is `wanted`, or the share `most` of the lists is probed.

        Half of a sample of queries decides when to stop, and the other half measures the recall.
        """
        nodes = draw_marked(self.context, partial(self.queries.marks, self.context.graph), _CHECKED_QUERIES)
        queries = self.result.open(ALL_ROWS)(nodes).values
        excluded = self.excluded(nodes)
        exact = self.exactly(queries, excluded).scores
        has_result = exact > -np.inf
        kth_score = np.where(has_result, exact, np.inf).min(axis=1, keepdims=True)
        # A tie with the k-th counts as a hit.
        kth_score -= 1e-5 * np.abs(np.where(has_result, exact, 0)).max(axis=1, keepdims=True)
        probes = 1
        lists = approximate.list_count(self.listable.count)
        while True:
            found = approximate.search_indexes(self.indexes, queries, excluded, self.k, probes)
            recalls = np.where(
                has_result.any(axis=1), (found.scores >= kth_score).sum(axis=1) / has_result.sum(axis=1).clip(1), 1
            )
            reached = bool(recalls[::2].mean() >= wanted)
            if reached or probes >= most * lists:
                checked = recalls[1::2] if len(recalls) > 1 else recalls
                recall = Measured.of(checked.mean(), checked).estimate.to_json()
                return ProbeTuning(probes=probes, recall=recall, reached=reached)
            probes = min(probes + (probes + 1) // 2, lists)  # grows by half in each round

    def excluded(self, nodes: np.ndarray) -> Shard:
        """Return what each of the ascending `nodes` must not list: itself, and with `exclude_linked` its neighbours."""
        graph = self.context.graph
        if not (self.exclude_linked and len(nodes)):
            return with_selves(nodes, None)
        cuts = np.searchsorted(nodes, graph.starts)
        adjacency = graph.adjacency()
        rows = [
            adjacency[shard].take(nodes[cuts[shard] : cuts[shard + 1]] - graph.starts[shard])
            for shard in np.flatnonzero(np.diff(cuts)).tolist()
        ]
        return with_selves(nodes, Shard.stack(rows))

    def exactly(self, queries: Array, excluded: Shard) -> TopK:
        """Return the top k of each query's vector among all listable nodes but its `excluded` ones."""
        return in_blocks_that_fit(partial(self._search_blocks, queries, excluded), self.result.device)

    def _search_blocks(self, queries: Array, excluded: Shard, queries_at_once: int) -> TopK:
        import torch

        from graphops.matrix.devices import Download, to_tensor

        graph = self.context.graph
        device = self.result.device
        h = to_tensor(queries, device)
        best = h.new_full((len(h), self.k), -np.inf)
        nodes = h.new_zeros((len(h), self.k), dtype=torch.int64)
        for targets in self.listable.blocks(range(graph.shards if len(h) else 0), device):
            target_nodes = to_tensor(targets.nodes, device)
            for rows, scores in score_blocks(h, excluded, targets, queries_at_once):
                values, columns = top_scores(scores, self.k)
                # Targets arrive in node order, and earlier ones come first here, so ties go to the lower node.
                best[rows], places = top_scores(torch.hstack([best[rows], values]), self.k)
                nodes[rows] = torch.hstack([nodes[rows], target_nodes[columns]]).gather(1, places)
        return TopK(*Download([best, nodes]).finish())
