"""The vectors of timed questions, and a block from another package."""

import os
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from graphops.blocks import paths
from graphops.blocks.vectors import Vectors
from graphops_workflows import ask
from servers import BIN
from support import ROOT, day, read_results, rings, steady_shop, write_tables


def test_vectors_find_what_no_path_sees_and_the_saved_model_has_them_too(monkeypatch):
    tables = rings(3000)
    is_next = tables["frauds"]["at"] >= day(150)
    question = {"for_each": "people", "any": "frauds", "within": "30d", "at": str(day(150))}

    def scored(predictions):
        rows = predictions.sort_by("id").to_pandas()
        return np.stack(rows.probabilities)[:, 1], rows.id.isin(tables["frauds"].person_id[is_next])

    answer = ask(tables, **question)
    chances, truth = scored(answer.predictions)
    assert answer.metrics["question"]["blocks"]["vectors"] and "place in the graph" in answer.report
    later = pd.DataFrame({"account_id": range(6000), "device_id": 0, "at": day(150)})
    again = answer.model.predict(tables=tables | {"logins": pd.concat([tables["logins"], later])}, at=day(150))
    np.testing.assert_allclose(scored(again)[0], chances, atol=1e-4)
    monkeypatch.setattr(Vectors, "width", lambda *_: 0)
    without = scored(ask(tables, **question).predictions)[0]
    assert roc_auc_score(truth, chances) > roc_auc_score(truth, without) + 0.1


def test_vectors_that_add_nothing_are_not_built():
    tables = rings(600)
    tables["logins"]["device_id"] = np.random.default_rng(0).permutation(tables["logins"].device_id)
    answer = ask(tables, "people", any="frauds", within="30d", predict={"model": "linear"})
    assert answer.metrics["question"]["blocks"] == {"paths": True, "recent": True, "vectors": False}
    assert "“vectors” added nothing" in answer.report


def test_an_installed_block_is_planned_saved_applied_and_reported(tmp_path):
    site = shutil.copytree(ROOT / "tests/plugin", tmp_path / "site")
    (site / "plugin-1.0.dist-info").mkdir()
    (site / "plugin-1.0.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: plugin\nVersion: 1.0\n")
    (site / "plugin-1.0.dist-info/entry_points.txt").write_text("[graphops.blocks]\nweekday = weekday:Weekday\n")
    tables = steady_shop(100, rate=300, spread=0, days=120)
    write_tables(tmp_path / "shop", tables | {"orders": tables["orders"].query("placed_at.dt.day_of_week < 5")})

    def graphops(*words):
        environment = os.environ | {"PYTHONPATH": str(site)}
        return subprocess.run(
            [BIN / "graphops", *words], cwd=tmp_path, env=environment, check=True, capture_output=True, text=True
        ).stdout

    graphops(
        "ask",
        "shop",
        "--for-each=customers",
        "--any=orders",
        "--within=1d",
        "--at=2025-04-22",
        "--set=predict.model=linear",
        "--out=first",
    )
    assert "weekday (1)" in graphops("plan", "first/job.yaml", "--out=planned")
    assert read_results(tmp_path / "first")["question"]["blocks"]["weekday"]
    assert "it is the weekend" in (tmp_path / "first/report.html").read_text()
    graphops("apply", "first", "--at=2025-04-26", "--out=saturday")
    tuesday, saturday = (
        np.stack(pd.read_parquet(tmp_path / out / "predictions").probabilities)[:, 1] for out in ("first", "saturday")
    )
    assert saturday.max() < 0.25 < tuesday.min()


@pytest.mark.parametrize("it_matters", [True, False])
def test_paths_that_return_are_built_on_large_tables_only_if_they_add_something(it_matters, monkeypatch):
    """Whether a customer complains follows the faults that others have found in what they bought."""
    random, people = np.random.default_rng(0), 1500
    is_bad = random.random(40) < 0.5
    bought = random.integers(40, size=people)
    orders = pd.DataFrame({"customer_id": range(people), "product_id": bought, "at": day(random.uniform(0, 9, people))})
    orders["faulty"] = random.random(people) < np.where(is_bad[bought], 0.3, 0.0)
    who = np.repeat(np.arange(people), random.poisson(np.where(is_bad[bought] | (not it_matters), 3, 0.2)))
    tables = {"customers": pd.DataFrame({"customer_id": range(people)}), "orders": orders}
    tables["products"] = pd.DataFrame({"product_id": range(40)})
    tables["complaints"] = pd.DataFrame({"customer_id": who, "at": day(random.uniform(10, 100, len(who)))})
    monkeypatch.setattr(paths, "MIN_ROWS_FOR_TRIAL", 4000)
    monkeypatch.setattr(Vectors, "width", lambda *_: 0)
    answer = ask(tables, "customers", any="complaints", within="30d", predict={"model": "linear"})
    groups = [each["group"] for each in answer.metrics["outputs"]["predictions"]["importance"]]
    assert ("orders.product_id.orders.faulty" in groups) == it_matters
    again = answer.model.predict(tables=tables)
    np.testing.assert_allclose(*(each["probabilities"].to_pylist() for each in (again, answer.predictions)), atol=1e-5)
