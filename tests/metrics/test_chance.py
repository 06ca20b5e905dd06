"""On random labels, every score of every metric is at chance: with fewer labels than columns, as many, and more."""

import pytest

from graphops.metrics import METRICS
from support import random_labels, random_tables, run, write_graph

WIDTH = 48
EDGES, NODES = random_tables(nodes=900, edges=2500)
SUPERVISED = {"objective": "supervised", "steps": 60, "learning_rate": 0.03}
CANDIDATES = [
    {"name": "rough", "dim": WIDTH, "layers": 1},
    {"name": "smooth", "dim": WIDTH, "weights": "mean", "layers": 8},
    {"name": "trained", "dim": WIDTH, "layers": 1, "train": SUPERVISED},
]
SMALL = {"reconstruction": {"pairs": 50}, "link_prediction": {"pairs": 50}, "retrieval": {"queries": 20}}

# What knowing nothing scores, by the kind of label. A new score that follows the labels fails until it is listed.
CHANCE = {
    "held_back": {"classes": 0.25, "rare": 0.5, "multilabel": 0.45, "real": 0},
    "accuracy": {"classes": 0.25, "rare": 0.88, "multilabel": 0.3, "real": 0},
    "model_accuracy": {"classes": 0.25, "rare": 0.88, "multilabel": 0.3, "real": 0},
    "roc_auc": dict.fromkeys(("classes", "rare", "multilabel"), 0.5),
    "average_precision": {"classes": 0.25, "rare": 0.12, "multilabel": 0.3},
    "macro_f1": {"classes": 0.25, "rare": 0.5, "multilabel": 0.3},
    "gain": dict.fromkeys(("classes", "rare", "multilabel", "real"), 0),
    "nmi": {"classes": 0, "rare": 0},
}
PARTS_OF_GAIN = {"rho", "rho_null"}


def scored(folder, kind, count, seed, candidates=CANDIDATES):
    nodes = {"id": NODES["id"][:count], "label": random_labels(kind, count, seed)}
    metrics = [metric.name for metric in METRICS if metric.selectable]
    job = {"metrics": metrics, "save": "none", "communities": {"count": 4}} | SMALL
    return run(folder / "out", write_graph(folder, EDGES, nodes), candidates, **job)


def test_every_score_that_follows_the_labels_has_a_known_chance(tmp_path):
    first, second = (scored(tmp_path / str(seed), "classes", 100, seed, CANDIDATES[:1]) for seed in (0, 1))
    before, after = (found["results"][0]["metrics"] for found in (first, second))
    assert {name for name in before if before[name] != after[name]} == {*CHANCE, *PARTS_OF_GAIN} - {"model_accuracy"}


@pytest.mark.parametrize("count", [WIDTH - 16, WIDTH + 1, 900])
@pytest.mark.parametrize("kind", ["classes", "rare", "multilabel", "real"])
def test_random_labels_score_at_chance(tmp_path, kind, count):
    results = scored(tmp_path, kind, count, seed=count)
    for result in results["results"]:
        for name, found in result["metrics"].items():
            # A supervised candidate's gain says how well it has fitted, and takes no part in the ranking.
            if name in CHANCE and found["value"] is not None and (name, result["candidate"]) != ("gain", "trained"):
                rows = count if name in ("held_back", "gain") else count / 5
                rows *= 0.25 if kind == "rare" else 1  # the rare class sets the noise
                assert found["value"] <= CHANCE[name][kind] + 1.6 / rows**0.5, (result["candidate"], name)
    assert not [name for name, ranking in results["ranking"].items() if name in CHANCE and ranking["beats_noise"]]
    assert results["recommended"]["statement"].startswith("Nothing beats noise")
