"""The race: results are embedded and scored in rounds, cheapest first, and those that cannot win are skipped.

A *result* is an embedding candidate at one depth, and a round is also called a *rung*. The *leaders* are the results
that would be written if the race ended now. *Final* metrics score only the finalists, which the other metrics choose.

Only the default candidates are raced. The order depends on estimated work and the skips on the scores, so neither
depends on timing or on resources.
"""

import math
from collections.abc import Iterator

from graphops.embedding.embedded import Embedded
from graphops.embedding.evaluate import layers_of, work_of
from graphops.metrics.base import ResultName, Scores
from graphops.predict.type_scores import GroupScores, layers_of_one_group, score_groups
from graphops.runtime.units import Plan, done, side_by_side
from graphops.sampling.anchors import Anchors
from graphops.sampling.base import ALL_ROWS
from graphops_workflows.job.preflight import ResolvedJob
from graphops_workflows.results.drops import results_to_skip
from graphops_workflows.results.ranking import rank_all, winners
from graphops_workflows.results.recommendation import deciding_score, recommended_for
from graphops_workflows.stages.variants import GraphVariant, Results

_SAW_ALL_EDGES = "it was trained on all edges, so none can be held out from it"
_NEGLIGIBLE_WORK = 512  # a result that adds less work than this to a round joins it, in columns × layers; a judgement


class Race:
    """The state of the race. For each of its `rungs`, call `embed`, `score`, `judge` and `retain` in that order."""

    def __init__(self, job: ResolvedJob, variants: list[GraphVariant]) -> None:
        self._job = job
        self._variants = variants
        self.whole = variants[0]  # the whole graph; the other variants are the metrics' views of it
        self._waiting = list(self.whole.exprs)
        self._leaders: list[ResultName] = []
        self._embedded: list[Results] = []  # this round's results, for each variant
        self.results: dict[ResultName, Embedded] = {}
        self.scores: Scores = {}
        self.dropped: dict[ResultName, str] = {}  # the skipped results, each with the reason

    def rungs(self) -> Iterator[list[ResultName]]:
        """Yield the results to compute in each round. A job that is not raced has one round with all of them."""
        while self._waiting:
            due = self._cheapest() if self._job.is_raced else self._waiting
            self._waiting = [name for name in self._waiting if name not in due]
            yield due

    def embed(self, due: list[ResultName]) -> Plan[None]:
        """Embed the `due` results on every variant of the graph.

        The current leaders are included, since adaptive metrics compare with them to decide how much to sample.
        """
        if not self.results:
            scored = (variant for variant in self._variants if variant.metrics or self._job.job.save != "none")
            yield from side_by_side(variant.evaluator.expect(variant.exprs.values()) for variant in scored)
        names = [name for name in self.whole.exprs if name in due or name in self._leaders]
        self._embedded = yield from side_by_side(
            variant.embed(
                names, self._groups(variant), self._waiting, saved=variant is self.whole and self._job.writes_rows
            )
            for variant in self._variants
        )
        self.results |= self._embedded[0]

    def score_plans(self, *, final: bool) -> list[Plan[Scores]]:
        """Return the plans that score this round's results, by the final metrics or by the others."""
        plans = []
        for variant, results in zip(self._variants, self._embedded, strict=True):
            for metric, groups in variant.metrics:
                if metric.is_final == final:
                    so_far = {name: self.scores.get(name, {}) for name in results}
                    chosen = metric.finalists(so_far, variant.controls) if final else results
                    leaked = [name for name in chosen if metric.holds_out_edges and self._saw_all_edges(name)]
                    to_score = {
                        name: result for name, result in results.items() if name in chosen and name not in leaked
                    }
                    plans.append(metric.plan(variant.context, to_score, groups))
                    plans.append(done({name: metric.undefined(_SAW_ALL_EDGES) for name in leaked}))
        return plans

    def score(self) -> Plan[None]:
        """Score this round's results by every metric, and then the finalists by the final metrics."""
        names = [name for name in self.whole.exprs if name in self.results]
        self.scores = {name: self.scores.get(name, {}) for name in names}
        for final in (False, True):
            for plan_scores in (yield from side_by_side(self.score_plans(final=final))):
                for name, measured in plan_scores.items():
                    best_so_far = self.scores[name]
                    for score, new in measured.items():  # keep the score that used the most batches
                        if score not in best_so_far or (new.batches or 0) > (best_so_far[score].batches or 0):
                            best_so_far[score] = new

    def judge(self) -> list[ResultName]:
        """Drop the waiting results that cannot win, and return those that would be written if the race ended now."""
        job = self._job
        controls = self.whole.controls
        rankings = rank_all(self.scores, controls)
        deciding = [score for purpose in job.asked_purposes if (score := deciding_score([purpose], rankings))]
        if deciding:
            verdicts = [
                results_to_skip(self._waiting, self.whole.exprs, self.scores, score, controls) for score in deciding
            ]
            # A result is dropped only if it is hopeless for every purpose of the job.
            self.dropped |= {name: why for name, why in verdicts[0].items() if all(name in each for each in verdicts)}
            self._waiting = [name for name in self._waiting if name not in self.dropped]
        chosen = [recommended_for(job, self.scores, rankings, controls, purpose) for purpose in job.purposes]
        return [*chosen, *winners(rankings).values()]

    def retain(self, leaders: list[ResultName]) -> Plan[None]:
        """Free all layers but those of the leaders and the waiting results.

        After the last round, only those on the whole graph are kept. So are those that `score_types` will read.
        """
        self._leaders = leaders
        names = [*leaders, *self._waiting]
        for_types = layers_of_one_group(self.whole.exprs[name] for name in self.results)
        on_whole = self.whole.evaluator.retain([*(self.whole.exprs[name] for name in names), *for_types])
        on_views = (
            variant.evaluator.retain([variant.exprs[name] for name in names if self._waiting])
            for variant in self._variants[1:]
        )
        yield from side_by_side([on_whole, *on_views])

    def score_types(self) -> Plan[list[GroupScores]]:
        """After the last round, score each group of edge types by what the computed results derive from it."""
        return score_groups(self.whole.evaluator, [self.whole.exprs[name] for name in self.results])

    def _saw_all_edges(self, name: ResultName) -> bool:
        """Return whether the result is a user's own vectors that were trained on all edges, so none can test it."""
        seen = self._job.exposure.get(name.candidate)
        return seen is not None and seen.edges_before == math.inf

    def _groups(self, variant: GraphVariant) -> list[str]:
        """Return the groups of rows that must be stored for the results on one variant."""
        groups = [group for _, groups in variant.metrics for group in groups]
        if variant is self.whole and self._job.saves_all:
            return [*groups, ALL_ROWS, Anchors.name]
        if variant is self.whole and (groups or self._job.job.save == "none"):  # otherwise saving computes them
            groups.append(Anchors.name)
        return groups

    def _cheapest(self) -> list[ResultName]:
        """Return the waiting result that adds the least work, and those that add little more to it."""
        exprs = self.whole.exprs
        graph = self.whole.context.graph

        def work_with(*names: ResultName) -> int:
            return work_of(layers_of(exprs[name] for name in (*self.results, *names)), graph)

        first = min(self._waiting, key=work_with)
        return [name for name in self._waiting if work_with(first, name) - work_with(first) < _NEGLIGIBLE_WORK]
