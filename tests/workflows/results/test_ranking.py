import numpy as np

from graphops.metrics.base import ResultName
from graphops.scoring.estimate import Measured
from graphops_workflows.results.ranking import rank


def test_ranking_pairs_results_and_calls_ties():
    random = np.random.default_rng(0)
    shared = random.normal(0.5, 1, 2000)  # noise that hides a small lead unless the results are paired
    wobble = random.normal(0, 0.1, 2000)
    rows = {"a": shared + 0.02, "b": shared + 0.019 + wobble - wobble.mean(), "c": shared}
    ranking = rank("gain", {ResultName(name, 1): Measured.of(row.mean(), row) for name, row in rows.items()}, [])
    assert [(entry["candidate"], entry["tied"]) for entry in ranking["order"]] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]
    assert ranking["beats_noise"] and "tied with b-1" in ranking["statement"]


def test_a_certain_lead_too_small_to_print_is_a_tie():
    rows = {"a": np.full(100, 1.0), "b": np.full(100, 0.99998), "c": np.full(100, 0.9995)}
    ranking = rank("link_auc", {ResultName(name, 1): Measured.of(row.mean(), row) for name, row in rows.items()}, [])
    assert [entry["tied"] for entry in ranking["order"]] == [False, True, False]
