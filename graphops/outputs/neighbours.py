"""The `neighbours` output: each node's top k, by exact search where that is cheap, and otherwise with FAISS."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

from graphops.embedding.embedded import Embedded
from graphops.embedding.readouts.unit import UnitRows
from graphops.errors import InputError, did_you_mean
from graphops.graph import SOURCE, TARGET, blocks
from graphops.io.location import Location
from graphops.io.settings import SPACES_BY_TYPE, Paths
from graphops.metrics.retrieval import MAX_K
from graphops.outputs import approximate
from graphops.outputs.base import Output, Written
from graphops.outputs.listable import Selection, find_listable, require_nodes
from graphops.outputs.parts import write_parts
from graphops.outputs.ranked import RankerInputs, train_ranker
from graphops.outputs.search import ProbeTuning, Search
from graphops.partition.stored import StoredGraph
from graphops.recommend.reranking import BASELINE
from graphops.runtime.units import Plan, Unit, refs, run_unit, run_units, units_for
from graphops.runtime.workspace import fixed_layout
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Estimate, EstimateJson
from graphops.settings import require_range

_CHEAP_PRODUCTS = 5e12  # exact search is used up to this many multiplications, which take one core a few minutes
_WORTHWHILE_LISTS = 0.1  # scanning a larger share of FAISS's inverted lists is slower than exact search
_RERANKED_ROWS = 1 << 14  # ranking is far slower than searching, so its parts are smaller; a judgement
_MAX_RERANKED_NODES = 1 << 24  # Ranking takes 16 bytes for each node in every unit, which this bounds; a judgement.
_QUERY_VALUES = 1 << 25  # bounds the values that one part's queries hold in memory; a judgement


class _Resolved(NamedTuple):
    """The settings of a search with their defaults resolved for one graph."""

    queries: Selection
    targets: Selection
    exclude_linked: bool
    similarity: str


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
    rerank: bool | None = None  # whether a ranker may order the lists; by default, it may for retrieval

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range("neighbours.k", self.k, 1, MAX_K)
        require_range("neighbours.recall", self.recall, 0, 1)

    def write(self, context: Context, result: Embedded, staging: Location, similarity: str) -> Plan[Written]:
        search = yield from self._search(context, result, similarity)
        return (yield from self._write(search, extra_bytes=0, staging=staging, similarity=similarity))

    def is_reranked(self, graph: StoredGraph, similarity: str) -> bool:
        """Return whether a ranker may order the lists. It may if they predict new edges, and not similar nodes."""
        resolved = self._resolve(graph, similarity)
        sides = resolved.queries.side, resolved.targets.side
        is_along_edges = sides == (SOURCE, TARGET) or not graph.sides or bool(resolved.targets.node_type)
        is_retrieval = similarity == "dot" and self.similarity is None and resolved.exclude_linked and is_along_edges
        if self.rerank and not is_retrieval:
            raise InputError(
                "neighbours.rerank orders lists of new edges. It needs the metric retrieval, and the defaults of "
                "neighbours.from, to, similarity and exclude_linked"
            )
        return is_retrieval and self.rerank is not False and graph.nodes <= _MAX_RERANKED_NODES

    def write_reranked(
        self, context: Context, result: Embedded, staging: Location, retrieved: RankerInputs
    ) -> Plan[Written]:
        """Write lists in a ranker's order if it beats the vectors on held-out edges, or else in the vectors' order."""
        search_in = partial(self._search, similarity="dot")
        write = partial(self._write, staging=staging, similarity="dot")
        ranker = yield from train_ranker(context, retrieved, search_in, self.k)
        search = yield from search_in(context, result)
        if not (ranker and ranker.is_better):
            written = yield from write(search, extra_bytes=0)
            return written._replace(
                statement=written.statement + ". A ranker did no better on held-out edges" * bool(ranker)
            )
        written = yield from ranker.ranking(search, write)
        assessment = ranker.fitted["assessment"]
        statement = written.statement
        if recall := assessment["scores"].get("recall"):
            by_vectors = assessment["baseline"][BASELINE]["recall"]["value"]
            statement += (
                f". A ranker picks {self.k} of these and of other candidates. Expect a recall@{self.k} of "
                f"{Estimate.from_json(recall).text()}, where the vectors alone have {by_vectors:.3f}"
            )
        scores = assessment["scores"] | written.assessment["scores"]
        return written._replace(assessment=assessment | {"scores": scores}, statement=statement)

    def _write(self, search: Search, extra_bytes: int, *, staging: Location, similarity: str) -> Plan[Written]:
        """Run the search for all nodes, with an index if that is cheaper. A unit holds `extra_bytes` beside it."""
        context = search.context
        result = search.result
        graph = context.graph
        workspace = context.workspace
        folder = workspace.folder(
            "neighbours", result, self, search.k, similarity, staging, search.listable.popular.receipt
        )
        queries = _side_size(graph, search.queries.side)
        targets = search.listable.count
        is_cheap = queries * targets * result.width <= _CHEAP_PRODUCTS or workspace.device != "cpu"
        part_rows = min(_QUERY_VALUES // (result.read_width + 8 * search.k), graph.nodes)
        if search.reorder:
            part_rows = min(part_rows, _RERANKED_ROWS)
        holds = search.holds(part_rows) + extra_bytes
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
        statement = f"the top {search.k} by {self.similarity or similarity}, {linked}, {method_note}{recall_note}"
        statement += f", among {targets:,} nodes" * bool(self.among)
        statement += ". Nodes without edges are listed by their columns" * bool(search.listable.from_columns)
        return Written(parts, {"scores": scores}, statement, listable=search.listable)

    def as_saved(self, context: Context, result: Embedded, similarity: str) -> dict[str, Any]:
        """Return the settings for a saved model, with their defaults resolved for this graph."""
        queries, targets, exclude_linked, resolved_similarity = self._resolve(context.graph, similarity)
        sides = {"from_side": queries.side, "to_side": targets.side}
        return {
            "k": self.k,
            **sides,
            "exclude_linked": exclude_linked,
            "similarity": resolved_similarity,
            "uses_columns": result.uses_columns,
        }

    def _resolve(self, graph: StoredGraph, similarity: str) -> _Resolved:
        """Resolve the defaults. Vectors that are meant for inner products are taken to be for retrieval."""
        queries = _select(graph, "from", self.from_, SOURCE)
        targets = _select(graph, "to", self.to, TARGET)
        by_default = similarity == "dot" or queries != targets
        exclude_linked = by_default if self.exclude_linked is None else self.exclude_linked
        if exclude_linked and graph.directed:
            raise InputError("neighbours can leave out linked nodes only if graph.directed is false. Set one to false")
        return _Resolved(queries, targets, exclude_linked, self.similarity or similarity)

    def _search(self, context: Context, result: Embedded, similarity: str) -> Plan["Search"]:
        queries, targets, exclude_linked, resolved_similarity = self._resolve(context.graph, similarity)
        if resolved_similarity == "cosine":
            result = Embedded((result,), (UnitRows(),), result.width, device=result.device)
        needs_edges = (similarity == "dot" or queries != targets) and not result.uses_columns
        yield from require_nodes(context, queries, "neighbours.from")
        yield from require_nodes(context, targets, "neighbours.to")
        listable = yield from find_listable(context, result, targets, from_columns=needs_edges and similarity == "dot")
        return Search(context, result, listable, self.k, queries, exclude_linked, needs_edges)

    def _index(
        self, search: "Search", folder: Location, ranges: Sequence[slice], holds: int
    ) -> Plan[tuple["Search", ProbeTuning]]:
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
        expected = ProbeTuning(probes=1, recall=EstimateJson(value=None, stderr=None), reached=True)
        tune = partial(search.tune, wanted=self.recall, most=_WORTHWHILE_LISTS if self.search == "auto" else 1)
        tuned = yield from run_unit(Unit(folder / "tuned.json", tune, on_actor=True, holds=holds, expected=expected))
        return search, tuned.info


def _select(graph: StoredGraph, key: str, name: str | None, default: int) -> Selection:
    """Return the nodes that `name` refers to: a side, a type of node, or all."""
    is_by_type = graph.id_spaces and (not graph.sides or graph.sides.names[0] == SPACES_BY_TYPE.source)
    if is_by_type and name not in (None, "all"):
        return Selection(node_type=name)
    sides = dict(zip(graph.sides.names, (SOURCE, TARGET), strict=True)) if graph.sides else {}
    if name is None:
        return Selection(default if sides else None)
    if name not in sides and name != "all":
        raise InputError(
            f"neighbours.{key} is {name!r}, which is no id space of this graph. {did_you_mean(name, [*sides, 'all'])}"
        )
    return Selection(sides.get(name))


def _side_size(graph: StoredGraph, side: int | None) -> int:
    if not (graph.sides and side):
        return graph.nodes
    return graph.sides.sources if side == SOURCE else graph.sides.targets
