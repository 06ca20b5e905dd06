"""The `neighbours` output: each node's top k, by exact search where that is cheap, and otherwise with FAISS."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from graphops.embedding.embedded import Embedded
from graphops.embedding.readouts.unit import UnitRows
from graphops.errors import InputError, did_you_mean
from graphops.graph import SOURCE, TARGET, Shard, blocks
from graphops.io.location import Location
from graphops.io.settings import Paths
from graphops.matrix.arrays import Array, on_host, take_rows
from graphops.metrics.retrieval import MAX_K
from graphops.outputs import approximate
from graphops.outputs.approximate import Found
from graphops.outputs.base import Output, Written
from graphops.outputs.listable import Listable, draw_marked, find_listable
from graphops.outputs.parts import write_parts
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.runtime.workspace import fixed_layout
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
from graphops.settings import require_range

_CHEAP_PRODUCTS = 5e12  # exact search is used up to this many multiplications, which take one core a few minutes
_WORTHWHILE_LISTS = 0.1  # scanning a larger share of the lists is slower than exact search
_QUERY_VALUES = 1 << 25  # bounds the values that one part's queries hold in memory; a judgement
_CHECKED_QUERIES = 1000  # the sample that tunes and measures an approximate search; a judgement
_TRAINING_VALUES = 1 << 25  # bounds the values that k-means is trained on; a judgement


IdsOf = Callable[[np.ndarray], dict[str, pa.Array]]


class _Resolved(NamedTuple):
    """The settings of a search with their defaults resolved for one graph. A side of None means all nodes."""

    from_side: int | None
    to_side: int | None
    exclude_linked: bool
    similarity: str


class _Tuned(TypedDict):
    """The number of inverted lists to probe, the recall that this gives, and whether it reached the wanted one."""

    probes: int
    recall: EstimateJson
    reached: bool


@dataclass(frozen=True)
class Neighbours(Output):
    """The job's `neighbours` section, which writes each node's k most similar nodes."""

    folder = "neighbours"
    purpose = "retrieval"
    k: int = 20
    from_: str | None = field(default=None, metadata={"alias": "from"})
    to: str | None = None
    exclude_linked: bool | None = None  # by default, true for retrieval and for a search from one side to the other
    similarity: Literal["cosine", "dot", None] = None  # by default, the one that the vectors are meant for
    search: Literal["auto", "exact", "approximate"] = "auto"
    recall: float = 0.98  # the recall that an approximate search is tuned to reach
    among: Paths | None = None  # a table of the ids that may be listed

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("neighbours.k", self.k, 1, MAX_K)
        require_range("neighbours.recall", self.recall, 0, 1)

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        graph = context.graph
        workspace = context.workspace
        search = yield from self._search(context, result, similarity)
        folder = workspace.folder("neighbours", result, self, similarity, staging, search.listable.popular.receipt)
        queries = _side_size(graph, search.from_side)
        targets = search.listable.count
        is_cheap = queries * targets * result.width <= _CHEAP_PRODUCTS or workspace.device != "cpu"
        part_rows = min(_QUERY_VALUES // (result.read_width + 8 * self.k), graph.nodes)
        holds = 12 * part_rows * (result.read_width + 8 * self.k)
        holds += 8 * min(TARGET_BLOCK, graph.nodes) * (2 * result.read_width + 2 * QUERY_BLOCK)
        scores = {}
        method_note = "searched exactly"
        if self.search == "approximate" or (self.search == "auto" and not is_cheap):
            approximate.require_faiss("neighbours calls for an approximate search")
            # An index is held twice while it is written or read.
            shard_bytes = 2 * (4 * result.width + 8) * targets // graph.shards + 1
            shards_at_once = int(np.clip(0.8 * (workspace.room - holds) // shard_bytes, 1, graph.shards))
            shards_at_once = fixed_layout(folder, {"shards": shards_at_once})["shards"]
            holds += shards_at_once * shard_bytes
            indexed, tuned = yield from self._index(
                search, folder, list(blocks(0, graph.shards, shards_at_once)), holds
            )
            if tuned["reached"] or self.search == "approximate":
                search = replace(indexed, probes=tuned["probes"])
                scores = {"search_recall": tuned["recall"]}
                method_note = f"searched by FAISS in {search.probes:,} of its lists for each node"
        parts = yield from write_parts(
            context,
            folder,
            search.tables,
            staging,
            part_rows=part_rows,
            row_bytes=24 * self.k * queries // graph.nodes,
            holds=holds,
            one_row_each=False,
        )
        linked = "leaving out linked nodes" if search.exclude_linked else "linked nodes included"
        recall_note = "".join(f", finding {each['value'] or 0:.1%} of the exact lists" for each in scores.values())
        statement = f"the top {self.k} by {self.similarity or similarity}, {linked}, {method_note}{recall_note}"
        statement += f", among {targets:,} nodes" * bool(self.among)
        statement += ". Nodes without edges are listed by their columns" * bool(search.listable.from_columns)
        return Written(parts, {"scores": scores}, statement, listable=search.listable)

    def as_saved(self, context: Context, result: Embedded, similarity: str) -> dict[str, Any]:
        """Return the settings for a saved model, with their defaults resolved for this graph."""
        resolved = self._resolve(context.graph, similarity)._asdict()
        return {"k": self.k} | resolved | {"uses_columns": result.uses_columns}

    def _resolve(self, graph: StoredGraph, similarity: str) -> _Resolved:
        """Resolve the defaults. Vectors that are meant for inner products are taken to be for retrieval."""
        from_side = _side(graph, "from", self.from_, SOURCE)
        to_side = _side(graph, "to", self.to, TARGET)
        by_default = similarity == "dot" or from_side != to_side
        exclude_linked = by_default if self.exclude_linked is None else self.exclude_linked
        if exclude_linked and graph.directed:
            raise InputError("neighbours can leave out linked nodes only if graph.directed is false. Set one to false")
        return _Resolved(from_side, to_side, exclude_linked, self.similarity or similarity)

    def _search(self, context: Context, result: Embedded, similarity: str) -> Plan["_Search"]:
        from_side, to_side, exclude_linked, chosen = self._resolve(context.graph, similarity)
        if chosen == "cosine":
            result = Embedded((result,), (UnitRows(),), result.width, device=result.device)
        needs_edges = (similarity == "dot" or from_side != to_side) and not result.uses_columns
        listable = yield from find_listable(context, result, to_side, from_columns=needs_edges and similarity == "dot")
        return _Search(context, result, listable, self.k, from_side, exclude_linked, needs_edges)

    def _index(
        self, search: "_Search", folder: Location, ranges: Sequence[slice], holds: int
    ) -> Plan[tuple["_Search", _Tuned]]:
        """Build a FAISS index for each range of shards, and tune the number of lists to probe."""
        width = search.result.width
        centres = yield from run_unit(Unit(folder / "centres.json", search.train, on_actor=True, holds=holds))
        building = (
            partial(search.build, centres=centres.ref, shards=range(shard_range.start, shard_range.stop))
            for shard_range in ranges
        )
        disk = (4 * width + 8) * search.listable.count // len(ranges)
        built = yield from run_units(units_for(folder, "index", building, on_actor=True, holds=holds, disk=disk))
        search = replace(search, indexes=refs(built))
        expected = _Tuned(probes=1, recall=EstimateJson(value=None, stderr=None), reached=True)
        tune = partial(search.tune, wanted=self.recall, most=_WORTHWHILE_LISTS if self.search == "auto" else 1)
        tuned = yield from run_unit(Unit(folder / "tuned.json", tune, on_actor=True, holds=holds, expected=expected))
        return search, tuned.info


def list_table(found: Found, is_fallback: np.ndarray, own_ids: IdsOf, listed_ids: IdsOf) -> pa.Table:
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


def _side(graph: StoredGraph, key: str, name: str | None, default: int) -> int | None:
    """Return the side that `name` refers to, or None for all nodes."""
    known = dict(zip(graph.sides.names, (SOURCE, TARGET), strict=True)) if graph.sides else {}
    if name is None:
        return default if known else None
    if name not in known and name != "all":
        raise InputError(
            f"neighbours.{key} is {name!r}, which is no id space of this graph. {did_you_mean(name, [*known, 'all'])}"
        )
    return known.get(name)


def _side_size(graph: StoredGraph, side: int | None) -> int:
    if not (graph.sides and side):
        return graph.nodes
    return graph.sides.sources if side == SOURCE else graph.sides.targets


@dataclass(frozen=True)
class _Search:
    """A prepared search, whose methods run on actors. It is exact unless it has `indexes`."""

    context: Context
    result: Embedded
    listable: Listable
    k: int
    from_side: int | None
    exclude_linked: bool
    needs_edges: bool  # whether an isolated node's vector is uninformative, so that it gets the fallback list
    indexes: tuple[BundleRef, ...] = ()
    probes: int = 0

    def tables(self, shard: int, part: slice) -> Iterator[pa.Table]:
        """Yield the lists of one part of a shard. A node without a useful vector gets the most popular nodes."""
        graph = self.context.graph
        on_side = graph.on_side(self.from_side, shard)[
            part.start - graph.starts[shard] : part.stop - graph.starts[shard]
        ]
        nodes = part.start + np.flatnonzero(on_side)
        queries = take_rows(self.result.open_on(self.result.device, ALL_ROWS)(part).values, on_side)
        excluded = self._excluded(nodes)
        if self.indexes and len(nodes):
            found = approximate.search_indexes(self.indexes, on_host(queries), excluded, self.k, self.probes)
        else:
            found = self._search_exactly(queries, excluded)
        is_cold = ~on_host(queries.any(axis=1)) | (self.needs_edges & (graph.degrees_of(nodes) == 0))
        if len(cold := np.flatnonzero(is_cold)):
            found.scores[cold], found.nodes[cold] = self.listable.most_popular(excluded.take(cold), self.k)
        yield list_table(
            found,
            is_cold,
            lambda rows: graph.id_columns(graph.take_ids(nodes[rows])),
            lambda listed: graph.id_columns(graph.take_ids(listed)),
        )

    def train(self, writer: BundleWriter) -> None:
        lists = approximate.list_count(self.listable.count)
        nodes = draw_marked(
            self.context, self.listable.marked, min(40 * lists, _TRAINING_VALUES // self.result.read_width)
        )
        approximate.train_lists(writer, self.listable.open_on("cpu")(nodes).values, lists)

    def build(self, writer: BundleWriter, centres: BundleRef, shards: range) -> None:
        approximate.build_index(writer, centres, self.listable.blocks(shards))

    def tune(self, writer: BundleWriter, wanted: float, most: float) -> _Tuned:
        """Raise the number of probed lists until the recall is `wanted`, or the share `most` of the lists is probed.

        Half of a sample of queries decides when to stop, and the other half measures the recall.
        """
        nodes = draw_marked(self.context, partial(self.context.graph.on_side, self.from_side), _CHECKED_QUERIES)
        queries = self.result.open(ALL_ROWS)(nodes).values
        excluded = self._excluded(nodes)
        exact = self._search_exactly(queries, excluded).scores
        listed = exact > -np.inf
        kth_score = np.where(listed, exact, np.inf).min(axis=1, keepdims=True)
        # A tie with the k-th counts as a hit.
        kth_score -= 1e-5 * np.abs(np.where(listed, exact, 0)).max(axis=1, keepdims=True)
        probes = 1
        lists = approximate.list_count(self.listable.count)
        while True:
            found = approximate.search_indexes(self.indexes, queries, excluded, self.k, probes)
            recalls = np.where(
                listed.any(axis=1), (found.scores >= kth_score).sum(axis=1) / listed.sum(axis=1).clip(1), 1
            )
            reached = bool(recalls[::2].mean() >= wanted)
            if reached or probes >= most * lists:
                checked = recalls[1::2] if len(recalls) > 1 else recalls
                recall = Measured.of(checked.mean(), checked).estimate.to_json()
                return _Tuned(probes=probes, recall=recall, reached=reached)
            probes = min(probes + (probes + 1) // 2, lists)

    def _excluded(self, nodes: np.ndarray) -> Shard:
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

    def _search_exactly(self, queries: Array, excluded: Shard) -> Found:
        return in_blocks_that_fit(partial(self._search_blocks, queries, excluded), self.result.device)

    def _search_blocks(self, queries: Array, excluded: Shard, queries_at_once: int) -> Found:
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
                # Targets arrive in node order.
                best[rows], places = top_scores(torch.hstack([best[rows], values]), self.k)
                nodes[rows] = torch.hstack([nodes[rows], target_nodes[columns]]).gather(1, places)
        return Found(*Download([best, nodes]).finish())
