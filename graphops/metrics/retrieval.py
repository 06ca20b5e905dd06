"""The `retrieval` metric: how many of a node's held-out edges appear in its top-k list."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import ClassVar, TypeVar

import numpy as np

from graphops.embedding.candidate import Candidate
from graphops.embedding.embedded import Embedded
from graphops.embedding.inputs.degree import Popularity
from graphops.errors import InputError
from graphops.graph import TARGET
from graphops.io.settings import Paths
from graphops.matrix.arrays import Array, all_on_host, on_device, zeros
from graphops.matrix.device_copies import add_array, stored_array
from graphops.metrics.base import Metric, ResultName, ScoreInfo, Scores, Sections
from graphops.partition.stored import StoredGraph
from graphops.partition.times import before_latest
from graphops.partition.views import drop_held_out, view
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, refs, run_units
from graphops.sampling.base import ALL_ROWS, Sample
from graphops.sampling.plan import Context
from graphops.sampling.queries import EdgeCounts, Queries, draw_queries
from graphops.scoring.estimate import Measured, MeasuredJson, with_degrees
from graphops.scoring.lists import Top, merge_tops, recall_and_ndcg, top_of
from graphops.scoring.search import (
    QUERY_BLOCK,
    TARGET_BLOCK,
    in_blocks_that_fit,
    locate,
    score_blocks,
    target_blocks,
    with_selves,
)
from graphops.settings import MAX_SAMPLE, require_range

MAX_K = 1000  # a judgement; every query keeps k scores in memory

T = TypeVar("T")

RECALL = ScoreInfo(
    "recall",
    "Recall",
    "The share of a node's unseen edges that are among its top k of all targets, leaving out those it already has. "
    "Popularity is the mark to beat.",
    decides=True,
    control="popularity",
)
NDCG = replace(RECALL, name="ndcg", title="NDCG", meaning="The same, with more credit nearer the top.", decides=False)
VALIDATION_RECALL = replace(
    RECALL,
    name="validation_recall",
    title="Validation recall",
    meaning="Recall on edges held out from the training ones. It chooses the winner; the test edges only report.",
)


@dataclass(frozen=True)
class Retrieval(Metric):
    """Measures recall@k and NDCG@k by inner product over all targets, for a sample of the nodes with test edges."""

    name = "retrieval"
    order = 25
    scores: ClassVar[tuple[ScoreInfo, ...]] = (RECALL, NDCG)
    comparable = ("k", "holdout")
    purpose = "retrieval"
    reads_all_rows = True
    by_inner_product = True
    control = Candidate(Popularity.name, features=Popularity.name, layers=0, normalize=False)
    k: int = 20
    queries: int = 10_000
    test: Paths | None = None
    holdout: float = 0.1

    def __post_init__(self) -> None:
        require_range("k", self.k, 1, MAX_K)
        require_range("queries", self.queries, 1, MAX_SAMPLE)
        require_range("holdout", self.holdout, 0.0001, 0.9)

    @property
    def test_edges(self) -> Paths | None:
        return self.test

    @property
    def holds_out_edges(self) -> bool:
        return not self.test

    def companions(self) -> Sequence[Metric]:
        return [Validation(self.k, self.queries, None, self.holdout)] if self.test else []

    def samples(self, sections: Sections) -> Sequence[Sample]:
        return []

    def view(self, context: Context) -> Plan[StoredGraph]:
        workspace = context.workspace
        graph = context.graph
        if graph.directed:
            raise InputError(
                "retrieval takes an edge as a link both ways. Set graph.directed to false, or for a directed log with "
                "times, use `graphops ask --list`"
            )
        if self.test:
            return super().view(context)
        if graph.has_times:
            return before_latest(workspace, graph, self.holdout)
        return view(workspace, graph, drop_held_out, share=self.holdout)

    def plan(self, context: Context, results: Mapping[ResultName, Embedded], groups: Sequence[str]) -> Plan[Scores]:
        """Gather the queries' vectors, rank each shard's targets separately, and merge the shards' top scores."""
        drawn = yield from draw_queries(context, self.queries, from_table=bool(self.test))
        note = _describe_unscored(drawn.info)
        count = drawn.info["queries"]
        shards = context.graph.shards
        if not count:
            return {name: self.undefined(note) if note else self.without_test_edges(context) for name in results}
        folders = {name: context.workspace.folder("score", results[name], self, drawn.ref.receipt) for name in results}

        def unit(name: ResultName, step: str, work: Callable[..., T], **given: object) -> Unit[T]:
            width = results[name].read_width + results[name].width
            held = 4 * (count * (width + 4 * self.k) + 2 * TARGET_BLOCK * (width + 2 * QUERY_BLOCK))
            function = partial(work, queries=drawn.ref, **given)
            return Unit(folders[name] / f"{step}.json", function, on_actor=True, holds=held)

        def gathering(name: ResultName) -> Unit[None]:
            place = context.workspace.beside_embedding(folders[name], 4 * count * results[name].width * len(results))
            return replace(unit(name, "queries", _gather, result=results[name]), receipt=place / "queries.json")

        gathered = yield from run_units(map(gathering, results))
        ranked = yield from run_units(
            unit(name, f"top-{shard}", self._rank, context=context, result=results[name], vectors=vectors, shard=shard)
            for name, vectors in zip(results, refs(gathered), strict=True)
            for shard in range(shards)
        )
        reducing = (
            unit(name, "scores", self._reduce, tops=refs(ranked[at * shards : (at + 1) * shards]), note=note)
            for at, name in enumerate(results)
        )
        unknown = {score.name: Measured.undefined("the job is only planned").to_json() for score in self.scores}
        reduced = yield from run_units(replace(each, expected=unknown) for each in reducing)
        return {
            name: {score: Measured.from_json(stored) for score, stored in receipt.info.items()}
            for name, receipt in zip(results, reduced, strict=True)
        }

    def _rank(
        self,
        writer: BundleWriter,
        queries: BundleRef,
        context: Context,
        result: Embedded,
        vectors: BundleRef,
        shard: int,
    ) -> None:
        query_set = Queries.load(queries)
        rank = partial(self._top, query_set, stored_array(result.device, vectors, "vectors"), context, result, shard)
        arrays = all_on_host(in_blocks_that_fit(rank, result.device))
        for name, values in zip(("scores", "more", "tests"), arrays, strict=True):
            writer.add(name, values)

    def _top(
        self, query_set: Queries, vectors: Array, context: Context, result: Embedded, shard: int, queries_at_once: int
    ) -> list[Array]:
        """Return the queries' `Top` among one shard's targets, followed by the scores of their test edges."""
        from graphops.matrix.devices import as_array, to_tensor

        device = result.device
        excluded = with_selves(query_set.nodes, query_set.known)
        h = to_tensor(vectors, device)
        read = result.open_on(device, ALL_ROWS)
        top = Top(zeros((len(h), self.k), "float32", device) - np.inf, zeros(len(h), "int64", device))
        test_scores = zeros(len(query_set.tests.indices), "float32", device) - np.inf
        is_target = partial(context.graph.on_side, TARGET)
        for targets in target_blocks(context.graph, read, is_target, range(shard, shard + 1), device):
            for rows, block in score_blocks(h, excluded, targets, queries_at_once):
                scores = as_array(block)
                # Test scores come from the same matrix product as the others, so rounding cannot reorder them.
                tests, at_rows, at_columns = on_device(np.stack(locate(query_set.tests, rows, targets)), device)
                test_scores[tests] = scores[at_rows, at_columns]
                before = Top(top.scores[rows], top.more[rows])
                top.scores[rows], top.more[rows] = merge_tops(before, top_of(scores, self.k))
        return [*top, test_scores]

    def _reduce(
        self, writer: BundleWriter, queries: BundleRef, tops: Sequence[BundleRef], note: str | None
    ) -> dict[str, MeasuredJson]:
        """Merge the shards' top scores, and compute recall and NDCG from them."""
        top = reduce(merge_tops, (Top(Bundle(ref).array("scores"), Bundle(ref).array("more")) for ref in tops))
        test_scores = reduce(np.maximum, (Bundle(ref).array("tests") for ref in tops))
        query_set = Queries.load(queries)
        results = {}
        for score, values in zip(
            self.scores, recall_and_ndcg(top, query_set.tests, test_scores, query_set.unlistable), strict=False
        ):
            measured = with_degrees(partial(_mean_of, values), query_set.known.degrees)
            results[score.name] = measured.qualified(note).to_json()
        return results


@dataclass(frozen=True)
class Validation(Retrieval):
    """Retrieval on held-out training edges, which selects the winner when the user supplies the test edges."""

    name = "retrieval_validation"
    order = 24
    scores = (VALIDATION_RECALL,)
    selectable = False


def _mean_of(values: np.ndarray, rows: np.ndarray) -> Measured:
    return Measured.of(values[rows].mean(), values[rows]).of_trials(len(rows))


def _gather(writer: BundleWriter, queries: BundleRef, result: Embedded) -> None:
    add_array(writer, "vectors", result.open_on(result.device, ALL_ROWS)(Queries.load(queries).nodes).values)


def _describe_unscored(counts: EdgeCounts) -> str | None:
    """Return a note on the test edges that could not be scored, or None if all could."""
    causes = {"an end is new": counts["new"], "they are among the training edges": counts["known"]}
    notes = [
        f"{count:,} of {counts['tests']:,} test edges could not be scored because {cause}"
        for cause, count in causes.items()
        if count
    ]
    return "; ".join(notes) or None
