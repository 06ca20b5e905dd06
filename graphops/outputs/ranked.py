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
from graphops.io.location import Location
from graphops.matrix.residency import Residency
from graphops.metrics.retrieval import Retrieval
from graphops.outputs.approximate import TopK
from graphops.outputs.recall_drift import allowing_for_drift, recall_a_period_earlier, recall_of
from graphops.outputs.search import Search
from graphops.pairs.block import Features, GraphSnapshot, PairBlock, stack_features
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
from graphops.runtime.workspace import Workspace
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.sampling.queries import Queries, draw_queries
from graphops.scoring.estimate import Z95

MIN_QUERIES = 500  # with fewer nodes that have a held-out edge, no ranker is fitted; a judgement
_TRAINING_BYTES = 384 << 20  # the most that the features of all sampled queries' candidates may take; a judgement
_FEATURE_BYTES = 4 * 60  # one candidate's 60 or so float32 features; timed edges double it
# Candidates that are more than this share of all targets are too many to be told from a random choice; a judgement.
_MAX_SCREENED_SHARE = 0.1
_ADVICE = "set neighbours.rerank to false"

T = TypeVar("T")


class RankerInputs(NamedTuple):
    """What the ranker needs to embed the graph again without some edges: the expression, and the input tables."""

    expr: Expr
    inputs: GraphInputs


class _RankerResidency(Residency):
    """Keeps the ranker's vectors on a GPU beside the job's own results, which may be using all the resident budget.

    They get the same sixteenth of that budget as in `Workspace.beside_embedding`. On a CPU they go to files.
    """

    def __init__(self, workspace: Workspace) -> None:
        super().__init__(replace(workspace, resident=0 if workspace.device == "cpu" else workspace.resident // 16))

    def _place(self, folder: Location, parent: Location) -> Location:
        """Return a location of the ranker's own, since another stage may have made and freed the same matrix."""
        return super()._place(folder, parent / self._workspace.scratch.name)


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

    `search_in(context, result)` prepares a search of some vectors. The result is None if too few edges are held out,
    or if the candidates include no more of them than a random choice would.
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

    residency = _RankerResidency(workspace)
    evaluator = Evaluator(context, residency)
    result = (yield from evaluator.evaluate([retrieved.expr], [ALL_ROWS]))[retrieved.expr]
    search = replace((yield from search_in(context, result)), k=search_depth(k))
    block = yield from PairBlock.on(replace(context, graph=whole), Walks.for_size(whole), residency)
    block = yield from block.with_types_of(graph)
    linking = list((yield from linking_graphs(workspace, whole, block.groups)).values()) or [whole]
    in_blocks = list(blocks(0, count, _queries_at_once(k)))

    def screen(source: ListSnapshot) -> Plan[Receipt[bool]]:
        work = partial(
            _may_beat_chance, queries=drawn.ref, in_blocks=in_blocks, search=search, source=source, linking=linking, k=k
        )
        holds = _holds(source) + search.holds(_queries_at_once(k))
        receipt = workspace.scratch / "screened.json"
        return run_unit(Unit(receipt, work, on_actor=True, holds=holds, advice=_ADVICE, expected=True))

    # The nodes' columns could pick out the edges even among random candidates, so such a graph is not screened.
    if not whole.features and not (yield from _with_snapshot(block, None, graph, (), screen)).info:
        yield from evaluator.retain([])
        return None
    log = None
    if whole.has_times:
        log = yield from read_log(retrieved.inputs, whole.types, workspace.scratch / "log", is_mirrored=not whole.sides)

    def describe(source: ListSnapshot) -> Plan[list[Receipt[list[tuple[str, str]]]]]:
        work = partial(_write_examples, queries=drawn.ref, search=search, source=source, linking=linking, k=k)
        units = units_for(
            workspace.scratch,
            "examples",
            (partial(work, rows=rows) for rows in in_blocks),
            on_actor=True,
            holds=_holds(source) + search.holds(_queries_at_once(k)),
            advice=_ADVICE,
            disk=_FEATURE_BYTES * CANDIDATES_AT_ONCE,
            expected=[VECTORS_RANK],
        )
        return run_units(units)

    examples = yield from _with_snapshot(block, log, graph, block.parts, describe)
    latest = (yield from recall_of(context, result, k)) if whole.has_times else None
    yield from evaluator.retain([])
    if not (features := next((each.info for each in examples if each.info), None)):
        return None
    fit = partial(fit_ranker, stored=refs(examples), features=features, costly=block.parts, k=k, seed=workspace.seed)
    expected = FittedRanker(dropped=[], assessment=Assessment(scores={}, beats={BASELINE: True}))
    holds = 3 * count * query_bytes // 2  # the features, and the sample of them that is learnt from
    fitted = yield from run_unit(
        Unit(workspace.scratch / "ranker.json", fit, holds=holds, advice=_ADVICE, expected=expected)
    )
    ranker = TrainedRanker(block, log, fitted.ref, fitted.info)
    if not (latest and ranker.is_better):
        return ranker
    earlier = yield from recall_a_period_earlier(context, retrieved.expr, residency, k)
    assessment = fitted.info["assessment"]
    scores = {name: allowing_for_drift(score, earlier, latest) for name, score in assessment["scores"].items()}
    return replace(ranker, fitted=fitted.info | {"assessment": assessment | {"scores": scores}})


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


class _Labelled(NamedTuple):
    """The candidates of some sampled queries. Edges of a negative weight, or of unselected nodes, do not count."""

    to_find: np.ndarray  # each query's number of held-out edges
    listable: np.ndarray  # the number of those whose target may be listed
    features: Features  # empty if there is no candidate
    queries: np.ndarray  # each candidate's position among the queries
    is_edge: np.ndarray


def _labelled_candidates(
    queries: BundleRef, rows: slice, search: Search, source: ListSnapshot, linking: Sequence[StoredGraph], k: int
) -> _Labelled:
    """Find and describe the candidates of some of the sampled queries, and mark those that are held-out edges."""
    graph = search.context.graph
    sample = Queries.load(queries).take(np.arange(rows.start, rows.stop))

    def is_link(sources: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.any([Neighbourhoods(each).has_edges(targets, sources) for each in linking], axis=0)

    query_of_edge = sample.tests.targets()
    targets = sample.tests.indices
    is_wanted = is_link(sample.nodes[query_of_edge], targets) & _may_be_listed(search).take(targets)
    is_query = graph.by_node(f"selected by {search.queries}", partial(search.queries.marks, graph)).take(sample.nodes)
    listable = np.bincount(query_of_edge, is_wanted, len(sample.nodes)) * is_query
    to_find = listable + sample.unlistable * is_query
    order = np.argsort(sample.nodes)
    order = order[to_find[order] > 0]
    if len(nodes := sample.nodes[order]):
        vectors = search.result.open_on(search.result.device, ALL_ROWS)(nodes).values
        candidates = _open_candidates(search, source, k)(nodes, search.exactly(vectors, search.excluded(nodes)))
        if candidates.features:
            is_edge = is_link(nodes[candidates.queries], candidates.targets)
            return _Labelled(to_find, listable, candidates.features, order[candidates.queries], is_edge)
    return _Labelled(to_find, listable, {}, np.empty(0, int), np.empty(0, bool))


def _may_beat_chance(
    writer: BundleWriter,
    *,
    queries: BundleRef,
    in_blocks: Sequence[slice],
    search: Search,
    source: ListSnapshot,
    linking: Sequence[StoredGraph],
    k: int,
) -> bool:
    """Return False if the candidates include no more held-out edges than as many random targets would.

    Neither the vectors, nor short walks, nor popularity then say anything about new edges. This reads only as many
    blocks of queries as it takes to show otherwise, which is usually one.
    """
    if most_candidates(k) > _MAX_SCREENED_SHARE * search.listable.count:
        return True
    found = 0
    by_chance = 0.0
    for rows in in_blocks:
        labelled = _labelled_candidates(queries, rows, search, source, linking, k)
        found += labelled.is_edge.sum()
        by_chance += labelled.listable[labelled.queries].sum() / search.listable.count
        if found > by_chance + Z95 * math.sqrt(by_chance):  # Random hits follow a Poisson distribution.
            return True
    return False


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
    """Store some queries' labelled candidates and numbers of edges to find, and return the names of the features."""
    labelled = _labelled_candidates(queries, rows, search, source, linking, k)
    writer.add(TO_FIND, labelled.to_find)
    if labelled.features:
        order = np.argsort(labelled.queries, kind="stable")
        x = stack_features(labelled.features)[order]
        add_arrays(writer, ListExamples(x, rows.start + labelled.queries[order], labelled.is_edge[order])._asdict())
    return list(labelled.features)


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
