import numpy as np
import pytest

from graphops.embedding.resolve import expression_for
from graphops.graph import GraphSize
from graphops.metrics import score_info
from graphops.metrics.base import ResultName
from graphops.scoring.estimate import Measured
from graphops_workflows.job.sweep import Situation, sweep_for
from graphops_workflows.results.drops import results_to_skip

EXPRS = {
    ResultName(each.name, depth): expression_for(each, depth, GraphSize(1000, 9, 0))
    for each in sweep_for(Situation())
    for depth in each.depths
}
WAITING = [ResultName("deep", 32), ResultName("whitened", 32), ResultName("rounds", 1)]


@pytest.mark.parametrize(
    ("rows", "deep_8", "deep_16", "whitened_16", "dropped"),
    [
        (20_000, 0.80, 0.78, 0.70, ["deep-32", "whitened-32"]),
        (20_000, 0.80, 0.78, 0.85, ["deep-32"]),
        (20_000, 0.70, 0.78, 0.70, []),
        (20_000, 0.25, 0.25, 0.25, []),
        (20_000, 0.90, 0.9995, 0.70, ["deep-32", "whitened-32", "rounds-1"]),
        (100, 0.80, 0.78, 0.70, []),
        (100, 0.90, 1.00, 0.70, []),
    ],
)
def test_only_what_is_clearly_without_hope_is_dropped(rows, deep_8, deep_16, whitened_16, dropped):
    random, scores = np.random.default_rng(0), {}
    shares = {("deep", 8): deep_8, ("deep", 16): deep_16, ("whitened", 16): whitened_16, ("noise", 0): 0.25}
    for name, share in shares.items():
        right = random.permutation(np.arange(rows) < share * rows).astype(float)
        scores[ResultName(*name)] = {"held_back": Measured.of(right.mean(), right).of_trials(rows)}
    found = results_to_skip(WAITING, EXPRS, scores, score_info("held_back"), [ResultName("noise", 0)])
    assert list(map(str, found)) == dropped
