"""Trains the ranker of a graph's top-k recommendations on held-out edges, and applies it to a search's results.

A *query* is a node that gets a list. The search proposes candidates by their vectors, the pair block
(`graphops.pairs.block`) computes their features, and `graphops.recommend.reranking` fits the ranker. A *snapshot* is
the graph without its held-out edges, or the whole graph when the final lists are made.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from graphops.embedding.evaluate import Evaluator
from graphops.embedding.expression import Expr
from graphops.graph import ByNode, blocks
from graphops.io.inputs import GraphInputs
from graphops.matrix.residency import Residency
from graphops.metrics.retrieval import Retrieval
from graphops.outputs.approximate import TopK
from graphops.outputs.search import Search
from graphops.pairs.block import GraphSnapshot, PairBlock, stack_features
from graphops.pairs.counts import HALF_LIVES
from graphops.pairs.log import EventLog, count_log, read_log
from graphops.pairs.neighbourhoods import Neighbourhoods
from graphops.pairs.periods import PairPeriod, period_after
from graphops.pairs.types import linking_graphs
from graphops.pairs.walks import Walks
from graphops.partition.stored import StoredGraph
from graphops.predict.assessment import Assessment
from graphops.predict.stack import add_arrays
from graphops.recommend.reranking import (
    BASELINE,
    CANDIDATES_AT_ONCE,
    TO_FIND,
    VECTORS_RANK,
    WALK_BYTES,
    CandidateReader,
    FittedRanker,
    GraphCandidates,
    InitialCandidates,
    ListExamples,
    ListSnapshot,
    fit_ranker,
    most_candidates,
    ranker_scores,
    search_depth,
    top_k,
)
from graphops.runtime.bundle import BundleRef, BundleWriter
from graphops.runtime.units import Plan, Receipt, Unit, refs, run_unit, run_units, units_for
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.sampling.queries import Queries, draw_queries

MIN_QUERIES = 500  # with fewer nodes that have a held-out edge, no ranker is fitted; a judgement
_TRAINING_BYTES = 384 << 20  # the most that the features of all sampled queries' candidates may take; a judgement
_FEATURE_BYTES = 4 * 60  # one candidate's 60 or so float32 features; timed edges double it
_ADVICE = "set neighbours.rerank to false"

T = TypeVar("T")


class RankerInputs(NamedTuple):
    """What the ranker needs to embed the graph again without some edges: the expression, and the input tables."""

    expr: Expr
    inputs: GraphInputs


@dataclass(frozen=True)
class TrainedRanker:
    """A ranker, with the block that describes its candidates. It runs on the driver."""

    block: PairBlock
    log: EventLog | None
    model: BundleRef
    fitted: FittedRanker

    @property
    def is_better(self) -> bool:
        """Whether it found clearly more of the held-out edges than the vectors did."""
        return self.fitted["assessment"]["beats"][BASELINE]

    def ranking(self, search: Search, write: Callable[[Search, int], Plan[T]]) -> Plan[T]:
        """Run `write` with the search whose lists are ranked, and with the bytes that ranking adds to a unit."""

        def use(source: ListSnapshot) -> Plan[T]:
            reorder = partial(_reorder, source=source, model=self.model, k=search.k)
            return write(replace(search, k=search_depth(search.k), reorder=reorder), _holds(source))

        parts = [part for part in self.block.parts if part not in self.fitted["dropped"]]
        return _with_snapshot(self.block, self.log, search.context.graph, parts, use)


def train_ranker(
    context: Context, retrieved: RankerInputs, search_in: Callable[..., Plan[Search]], k: int
) -> Plan[TrainedRanker | None]:
    """Hold out edges as the retrieval metric does, and train a ranker to pick them out among the candidates.

    `search_in(context, result)` prepares a search of some vectors. The result is None if too few edges are held out.
    """
    whole = replace(context.graph, among=())  # Every target teaches the ranker, whichever may be listed today.
    graph = yield from Retrieval().view(replace(context, graph=whole))
    # The metric has made and freed layers on the same graph, so these get a folder of their own.
    workspace = replace(context.workspace, scratch=context.workspace.folder("ranker", whole, retrieved.expr, k))
    context = Context(workspace, graph, context.samples, whole)
    query_bytes = _FEATURE_BYTES * (2 if whole.has_times else 1) * most_candidates(k)
    wanted = min(max(_TRAINING_BYTES // query_bytes, MIN_QUERIES), graph.nodes)
    drawn = yield from draw_queries(context, wanted, from_table=False)
    if (count := drawn.info["queries"]) < MIN_QUERIES:
        return None

    in_files = Residency(replace(workspace, resident=0))  # The job's own results may be using all the memory.
    evaluator = Evaluator(context, in_files)
    result = (yield from evaluator.evaluate([retrieved.expr], [ALL_ROWS]))[retrieved.expr]
    search = replace((yield from search_in(context, result)), k=search_depth(k))
    block = yield from PairBlock.on(replace(context, graph=whole), Walks.for_size(whole), in_files)
    block = yield from block.with_types_of(graph)
    linking = list((yield from linking_graphs(workspace, whole, block.groups)).values()) or [whole]
    log = None
    if whole.has_times:
        log = yield from read_log(retrieved.inputs, whole.types, workspace.scratch / "log", is_mirrored=not whole.sides)

    def describe(source: ListSnapshot) -> Plan[list[Receipt[list[tuple[str, str]]]]]:
        work = partial(_write_examples, queries=drawn.ref, search=search, source=source, linking=linking, k=k)
        units = units_for(
            workspace.scratch,
            "examples",
            (partial(work, rows=rows) for rows in blocks(0, count, _queries_at_once(k))),
            on_actor=True,
            holds=_holds(source) + search.holds(_queries_at_once(k)),
            advice=_ADVICE,
            disk=_FEATURE_BYTES * CANDIDATES_AT_ONCE,
            expected=[VECTORS_RANK],
        )
        return run_units(units)

    examples = yield from _with_snapshot(block, log, graph, block.parts, describe)
    yield from evaluator.retain([])
    if not (features := next((each.info for each in examples if each.info), None)):
        return None
    fit = partial(fit_ranker, stored=refs(examples), features=features, costly=block.parts, k=k, seed=workspace.seed)
    expected = FittedRanker(dropped=[], assessment=Assessment(scores={}, beats={BASELINE: True}))
    holds = 3 * count * query_bytes // 2  # the features, and the sample of them that is learnt from
    fitted = yield from run_unit(
        Unit(workspace.scratch / "ranker.json", fit, holds=holds, advice=_ADVICE, expected=expected)
    )
    return TrainedRanker(block, log, fitted.ref, fitted.info)


def _queries_at_once(k: int) -> int:
    return CANDIDATES_AT_ONCE // most_candidates(k)


def _holds(source: ListSnapshot) -> int:
    """Return the bytes that describing candidates takes. A sparse product needs a work space for every node."""
    return max(source.snapshot.holds, WALK_BYTES) + 16 * source.snapshot.graph.nodes


def _with_snapshot(
    block: PairBlock,
    log: EventLog | None,
    graph: StoredGraph,
    parts: Collection[str],
    use: Callable[[ListSnapshot], Plan[T]],
) -> Plan[T]:
    """Run `use` on the snapshot of `graph`, and on the log up to the end of that graph's edges."""
    counted = None
    moment = 0.0
    if log:
        folder = block.context.workspace.folder("log", graph)
        find = partial(period_after, log=log, graph=None if graph.key == block.context.graph.key else graph)
        # This stands in for the result when the job is only planned.
        typical = PairPeriod(cutoff=0, last=0, is_open=True, starts=[], half_lives=[1] * HALF_LIVES)
        period = (yield from run_unit(Unit(folder / "period.json", find, expected=typical))).info
        moment = period["cutoff"]
        counted = yield from count_log(log, folder, period["half_lives"], moment, by_type=False)

    def with_log(snapshot: GraphSnapshot) -> Plan[T]:
        return use(ListSnapshot(snapshot, counted, moment))

    return (yield from block.with_snapshot(graph, parts, with_log))


def _may_be_listed(search: Search) -> ByNode:
    return search.context.graph.by_node(f"listable by {search.listable.popular.receipt}", search.listable.marked)


def _open_candidates(search: Search, source: ListSnapshot, k: int) -> Callable[[np.ndarray, TopK], GraphCandidates]:
    """Return a function from ascending nodes, and what the search found for them, to their candidates."""
    graph = search.context.graph
    read = CandidateReader(source, _may_be_listed(search), k)

    def candidates(nodes: np.ndarray, found: TopK) -> GraphCandidates:
        popular = search.listable.most_popular(search.excluded(nodes), k if graph.has_times else math.ceil(k / 4))
        return read(InitialCandidates(nodes, *found, np.where(popular.scores > -np.inf, popular.nodes, -1)))

    return candidates


def _write_examples(
    writer: BundleWriter,
    *,
    queries: BundleRef,
    rows: slice,
    search: Search,
    source: ListSnapshot,
    linking: Sequence[StoredGraph],
    k: int,
) -> list[tuple[str, str]]:
    """Store the labelled candidates of some of the sampled queries, and return the names of their features.

    Also store each query's number of edges to find. Those of a negative weight, or of nodes that are not selected, do
    not count.
    """
    graph = search.context.graph
    sample = Queries.load(queries).take(np.arange(rows.start, rows.stop))

    def is_link(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.any([Neighbourhoods(each).has_edges(targets, sources) for each in linking], axis=0)

    query_of_edge = sample.tests.targets()
    targets = sample.tests.indices
    is_wanted = is_link(sample.nodes[query_of_edge], targets) & _may_be_listed(search).take(targets)
    is_query = graph.by_node(f"selected by {search.queries}", partial(search.queries.marks, graph)).take(sample.nodes)
    hidden_counts = (np.bincount(query_of_edge, is_wanted, len(sample.nodes)) + sample.unlistable) * is_query
    writer.add(TO_FIND, hidden_counts)
    order = np.argsort(sample.nodes)
    order = order[hidden_counts[order] > 0]
    if not len(nodes := sample.nodes[order]):
        return []
    vectors = search.result.open_on(search.result.device, ALL_ROWS)(nodes).values
    candidates = _open_candidates(search, source, k)(nodes, search.exactly(vectors, search.excluded(nodes)))
    if candidates.features:
        is_edge = is_link(nodes[candidates.queries], candidates.targets)
        places = rows.start + order[candidates.queries]
        by_place = np.argsort(places, kind="stable")
        examples = ListExamples(stack_features(candidates.features)[by_place], places[by_place], is_edge[by_place])
        add_arrays(writer, examples._asdict())
    return list(candidates.features)


def _reorder(search: Search, nodes: np.ndarray, found: TopK, *, source: ListSnapshot, model: BundleRef, k: int) -> TopK:
    """Return each node's k best candidates by the ranker. A node without edges keeps the order of the vectors."""
    ranked = TopK(found.scores[:, :k].copy(), found.nodes[:, :k].copy())
    candidates_of = _open_candidates(search, source, k)
    linked = np.flatnonzero(search.context.graph.degrees_of(nodes))
    for block in blocks(0, len(linked), _queries_at_once(k)):
        rows = linked[block]
        candidates = candidates_of(nodes[rows], TopK(found.scores[rows], found.nodes[rows]))
        if candidates.features:
            scores = ranker_scores(model, candidates.features)
            listed, ranks = top_k(candidates.queries, scores, candidates.features[VECTORS_RANK], k)
            places = rows[candidates.queries[listed]], ranks
            ranked.scores[places] = scores[listed]
            ranked.nodes[places] = candidates.targets[listed]
    return ranked
