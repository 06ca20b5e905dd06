"""Whole jobs on linked tables."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import chaos
from graphops import InputError
from graphops.predict.folds import folds_over_time
from graphops.tables.shop import Shop
from graphops_workflows import load, rank, run
from graphops_workflows.cli import main


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    assert main(["generate", "--shop", "1200", "--out", str(folder)]) == 0
    return folder


@pytest.fixture(scope="module")
def frames(shop):
    return {name: pd.read_parquet(shop / name) for name in ("customers", "products", "orders", "churn")}


@pytest.fixture(scope="module")
def first(shop, frames):
    """Run a month early, so that the answers to its questions are known."""
    last_month = sorted(frames["churn"].time.unique())[-2]
    return last_month, run(shop / "job.yaml", out=shop / "first", overrides={"graph.as_of": str(last_month)})


def _ranked(frames, graph=(), **changed):
    tables = frames | changed
    labels = tables.pop("churn")
    return rank(tables=tables, labels=labels, graph=Shop.job()["graph"] | dict(graph))


def test_the_forward_headline_promises_no_more_than_the_next_period_gives(shop, frames, first):
    month, results = first
    predicted = pd.read_parquet(shop / "first/predictions").merge(frames["churn"], on=["id", "time"], validate="1:1")
    assert len(predicted) == len(frames["churn"])
    assert set(predicted[predicted.prediction.isna()].time) == {predicted.time.min()}
    asked = predicted[predicted.time == month]
    achieved = roc_auc_score(asked.label.astype(bool), np.stack(asked.probabilities)[:, 1])
    expected, output = results["recommended"]["expected"], results["outputs"]["predictions"]
    assert expected == output["scores"]["roc_auc"]
    assert achieved > 0.8
    assert abs(achieved - expected["value"]) < 1.96 * expected["stderr"]
    assert "orders.returned" in [each["group"] for each in output["importance"][:3]]
    assert "where returned is true" in (shop / "first/report.html").read_text()


def test_the_recipe_answers_as_the_first_run_did_and_can_be_checked(shop, first, capsys):
    shutil.copytree(shop / "first", shop / "moved")
    run(shop / "moved/recipe.yaml", out=shop / "again", overrides={"resources.shards": 3})
    tables = [pd.read_parquet(shop / name / "predictions").sort_values(["id", "time"]) for name in ("first", "again")]
    np.testing.assert_allclose(*(np.stack(table.probabilities) for table in tables), atol=1e-5)
    assert main(["check", str(shop / "first"), "--history", str(shop / "history")]) == 0
    assert main(["plan", str(shop / "job.yaml"), "--out", str(shop / "planned")]) == 0
    assert "orders.product_id" in capsys.readouterr().out


def test_a_saved_model_answers_new_questions(shop, frames, first):
    later = ["--set", "graph.as_of=null", "--labels", str(shop / "churn")]
    assert main(["apply", str(shop / "first"), *later, "--out", str(shop / "applied")]) == 0
    applied = pd.read_parquet(shop / "applied/predictions").set_index(["id", "time"]).probabilities
    some = frames["churn"][(frames["churn"].id < 50) | (frames["churn"].time < frames["churn"].time.max())]
    found = load(shop / "first").predict(some, {"orders": frames["orders"]}, as_of=None).to_pandas()
    assert len(found) == len(some)
    found = found[found.time == found.time.max()].set_index(["id", "time"]).probabilities
    np.testing.assert_allclose(np.stack(found), np.stack(applied[found.index]), atol=1e-5)


@pytest.mark.parametrize("count", [150, 3000])
def test_random_labels_are_at_chance(frames, count):
    churn = frames["churn"].sample(count, random_state=0).assign(label=np.random.default_rng(0).random(count) < 0.5)
    found = _ranked(frames, churn=churn).metrics["outputs"]["predictions"]
    assert abs(found["scores"]["roc_auc"]["value"] - 0.5) < 3 * found["scores"]["roc_auc"]["stderr"]
    assert not found["beats_baseline"]


def test_a_killed_run_resumes_to_the_same_answers(shop, first):
    job, out = {"graph.as_of": str(first[0]), "resources.shards": 2}, shop / "resumed"
    with chaos.Saboteur("kill", 120).at_work(), pytest.raises(chaos.Killed):
        run(shop / "job.yaml", out=out, overrides=job | {"resources.executor": "inline"})
    assert run(shop / "job.yaml", out=out, overrides=job)["timings"]["stages"]["questions"]["reused"]
    tables = [pd.read_parquet(shop / name / "predictions").sort_values(["id", "time"]) for name in ("first", "resumed")]
    np.testing.assert_allclose(*(np.stack(table.probabilities) for table in tables), atol=1e-5)


def test_a_period_learns_only_from_labels_known_before_it():
    random = np.random.default_rng(0)
    asked = random.integers(0, 20, 500).astype(float)
    known = {"asked": asked, "known": asked + random.integers(0, 4, 500), "labels": np.zeros(500, np.int32)}
    known["keys"] = np.arange(500, dtype=np.uint64)
    folds, _ = folds_over_time(known, np.empty(0), 30, 0, has_label_times=True)
    assert folds.count > 2
    for model in np.unique(folds.answered_by(known).clip(0)):
        learnt, first = folds.known_to(known, model), asked[folds.answered_by(known) == model].min()
        assert asked[learnt].max() < first >= known["known"][learnt].max()
    assert folds.known_to(known, folds.count).all()
    assert not folds_over_time(known | {"asked": np.zeros(500)}, np.empty(0), 30, 0, has_label_times=True)[0].starts


def test_faults_in_the_tables_are_named(frames):
    orders, tables = frames["orders"], Shop.job()["graph"]["tables"]
    with pytest.raises(InputError, match=r"graph\.tables\.products: the id '0' is in 2 rows"):
        _ranked(frames, products=pd.concat([frames["products"], frames["products"][:1]]))
    with pytest.raises(InputError, match=r"no table 'product'.*products"):
        _ranked(frames, {"tables": tables | {"orders": tables["orders"] | {"links": {"product_id": "product"}}}})
    with pytest.raises(InputError, match=r"unknown key graph\.tables\.orders\.link\b"):
        _ranked(frames, {"tables": tables | {"orders": {"link": {}}}})
    with pytest.raises(InputError, match="none of its ids"):
        _ranked(frames, orders=orders.assign(product_id="p" + orders.product_id.astype(str)))


@pytest.fixture(scope="module")
def payments():
    """Those who send large amounts are the positives, and nothing else gives them away."""
    random = np.random.default_rng(0)
    label, source = random.random(300) < 0.5, np.repeat(np.arange(300), 5)
    amounts = random.normal(10 + 3 * label[source])
    edges = pd.DataFrame({"src": source, "dst": random.integers(0, 300, 1500), "amount": amounts})
    return edges, pd.DataFrame({"id": range(200), "label": label[:200]}), label


def _accuracy(ranked, label):
    rows = ranked.predictions.to_pandas()
    assert sorted(rows.id) == list(range(300))
    assert "space" not in rows
    return (rows.prediction == label[rows.id])[rows.id >= 200].mean()


def test_edge_attributes_beside_a_label_table(payments):
    edges, labels, label = payments
    ranked = rank(edges, labels=labels, graph={"columns": {"edge_features": "*"}}, predict=True, candidates=["context"])
    assert _accuracy(ranked, label) > 0.95


@pytest.mark.parametrize("count", [40, 300])
def test_random_labels_beside_edge_attributes_are_at_chance(payments, count):
    """Over several draws: with few labels the folds predict each other, which widens the spread."""
    found = []
    for seed in range(1, 5):  # 0 drew the true labels
        labels = pd.DataFrame({"id": range(count), "label": np.random.default_rng(seed).random(count) < 0.5})
        graph = {"columns": {"edge_features": "*"}}
        ranked = rank(payments[0], labels=labels, graph=graph, predict=True, candidates=["context"])
        found.append(ranked.metrics["outputs"]["predictions"]["scores"]["roc_auc"]["value"])
    assert abs(np.mean(found) - 0.5) < 1.25 / count**0.5


def test_untimed_tables_answer_for_the_labelled_table_alone(payments):
    edges, labels, label = payments
    tables = {"people": pd.DataFrame({"id": range(300)}), "shops": pd.DataFrame({"id": range(290)}), "paid": edges}
    settings = {"people": {"id": "id"}, "shops": {"id": "id"}, "paid": {"links": {"src": "people", "dst": "shops"}}}
    graph = {"tables": settings, "labels": {"of": "people"}}
    ranked = rank(tables=tables, labels=labels, graph=graph, predict=True, candidates=["context"])
    assert _accuracy(ranked, label) > 0.95
    assert f"{(edges.dst >= 290).sum()} of 1,500 keys point to no row" in str(ranked.metrics["graph"]["warnings"])
    assert set(ranked.vectors()["space"].to_pylist()) == {"people", "shops"}


def test_as_of_cuts_a_plain_job_and_its_absence_is_pointed_out(payments):
    edges, labels, _ = payments
    timed = edges.assign(at=pd.Timestamp("2026-01-01") + pd.to_timedelta(edges.index % 10, "D"))
    graph, job = {"columns": {"time": "at"}}, {"candidates": [{"name": "a", "dim": 8}], "metrics": ["recoverability"]}
    cut = rank(timed, labels, graph=graph | {"as_of": "2026-01-04"}, **job).metrics["graph"]
    assert cut["edges"] == rank(timed[timed["at"] <= "2026-01-04"], labels, **job).metrics["graph"]["edges"]
    assert "graph.as_of" not in str(cut["warnings"])
    assert "graph.as_of" in str(rank(timed, labels, graph=graph, **job).metrics["graph"]["warnings"])
