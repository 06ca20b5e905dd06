"""Measures how much recall changes from one period of a timed graph to the next.

Recall on the latest edges is a forecast of recall on the coming ones, and periods differ by more than sampling
explains: tastes move, and users run out of popular items. One period cannot show that, so two are scored.
"""

import math

from graphops.embedding.embedded import Embedded
from graphops.embedding.evaluate import Evaluator
from graphops.embedding.expression import Expr
from graphops.matrix.residency import Residency
from graphops.metrics.base import ResultName
from graphops.metrics.retrieval import RECALL, Retrieval
from graphops.partition.times import before, latest_cutoff
from graphops.runtime.units import Plan
from graphops.sampling.base import ALL_ROWS
from graphops.sampling.plan import Context
from graphops.scoring.estimate import Estimate, EstimateJson

_QUERIES = 2000  # on which each period is scored; a judgement
_RESULT = ResultName("vectors", 0)


def recall_of(context: Context, vectors: Embedded, k: int) -> Plan[Estimate]:
    """Return the vectors' recall@k on the edges of `context.whole` that `context.graph` lacks."""
    scores = yield from Retrieval(k, _QUERIES).plan(context, {_RESULT: vectors}, [ALL_ROWS])
    return scores[_RESULT][RECALL.name].estimate


def recall_a_period_earlier(context: Context, expr: Expr, residency: Residency, k: int) -> Plan[Estimate]:
    """Hold out the latest edges of `context.graph` too, embed the rest, and return the recall@k on those edges."""
    cutoff = yield from latest_cutoff(context.workspace, context.graph, Retrieval.holdout)
    if cutoff is None:
        return Estimate.undefined("there is no earlier period")
    graph = yield from before(context.workspace, context.whole, cutoff)
    earlier = Context(context.workspace, graph, context.samples, whole=context.graph)
    evaluator = Evaluator(earlier, residency)
    vectors = (yield from evaluator.evaluate([expr], [ALL_ROWS]))[expr]
    recall = yield from recall_of(earlier, vectors, k)
    yield from evaluator.retain([])
    return recall


def allowing_for_drift(score: EstimateJson, earlier: Estimate, latest: Estimate) -> EstimateJson:
    """Widen a score's error by the change between two periods, as far as their sampling errors do not explain it.

    Examples:
        >>> score = EstimateJson(value=0.5, stderr=0.03)
        >>> round(allowing_for_drift(score, Estimate(0.34, 0.0), Estimate(0.30, 0.0))["stderr"], 3)
        0.05
    """
    if earlier.value is None or latest.value is None or score["stderr"] is None:
        return score
    drift = (latest.value - earlier.value) ** 2 - (latest.stderr or 0) ** 2 - (earlier.stderr or 0) ** 2
    return score | {"stderr": math.sqrt(score["stderr"] ** 2 + max(drift, 0))}
