"""Exporting the outputs of real runs."""

import shutil

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from graphops.errors import InputError, RunError
from graphops_workflows import export as exporting
from graphops_workflows import run
from graphops_workflows.cli import main
from graphops_workflows.export import export
from support import ROOT, steady_shop, write_tables

RELEASED = ROOT / "tests/released/908db47"


def exported(run_folder, output, tmp_path):
    count = export(str(run_folder), output, str(tmp_path / "exported.parquet")).rows
    rows = pd.read_parquet(tmp_path / "exported.parquet")
    assert len(rows) == count
    return rows


def ask_into(folder, tables, for_each, roles=None):
    question = {"for_each": for_each, "none": "orders", "within": "30d"}
    graph = {"database": str(write_tables(folder / "shop", tables)), "tables": roles or {}}
    run({"graph": graph, "question": question, "predict": {"model": "linear"}}, out=folder / "run")
    return folder / "run"


@pytest.fixture(scope="module")
def churn(tmp_path_factory):
    return ask_into(tmp_path_factory.mktemp("churn"), steady_shop(100), "customers")


@pytest.mark.parametrize("output", ["predictions", "backtest"])
def test_the_key_has_the_users_name_and_the_probability_is_a_plain_column(churn, output, tmp_path):
    rows = exported(churn, output, tmp_path)
    stored = pd.read_parquet(churn / output)
    pd.testing.assert_frame_equal(rows.rename(columns={"customer_id": "id"})[stored.columns], stored)
    np.testing.assert_array_equal(rows.probability, np.stack(stored.probabilities)[:, 1])


def test_entities_without_a_table_are_named_by_their_column_even_if_an_output_has_that_name(tmp_path):
    orders = steady_shop(100)["orders"].rename(columns={"customer_id": "Prediction"})
    rows = exported(ask_into(tmp_path, {"orders": orders}, "orders.Prediction"), "predictions", tmp_path)
    assert set(rows.Prediction) == set(orders.Prediction) and rows.graphops_prediction.dtype == bool


@pytest.mark.parametrize("store", ["north", "north, old"])
def test_a_key_of_two_columns_is_split_unless_that_is_ambiguous(tmp_path, store):
    tables = {
        name: rows.assign(store=np.where(rows.customer_id % 2, store, "007"), number=rows.customer_id // 2).drop(
            columns="customer_id"
        )
        for name, rows in steady_shop(100).items()
    }
    roles = {"customers": {"id": ["store", "number"]}, "orders": {"links": {"store,number": "customers"}}}
    folder = ask_into(tmp_path, tables, "customers", roles)
    rows = exported(folder, "predictions", tmp_path)
    keys = set(zip(tables["customers"].store, tables["customers"].number, strict=True))
    if "," in store:
        assert set(rows["store,number"]) == {f"{name},{number}" for name, number in keys}
    else:
        assert set(zip(rows.store, rows.number, strict=True)) == keys


def test_a_graph_exports_its_recommended_embeddings_and_the_probability_of_each_class(tmp_path):
    random = np.random.default_rng(0)
    nodes = pd.DataFrame({"node_id": range(150), "label": ["cat", "dog", "owl"] * 50})
    edges = pd.DataFrame({"src": random.integers(0, 150, 600), "dst": random.integers(0, 150, 600)})
    write_tables(tmp_path, {"nodes": nodes, "edges": edges})
    job = {
        "candidates": [{"name": "plain", "layers": [1, 2], "dim": 8}],
        "save": "all",
        "predict": {"model": "linear"},
    }
    best = run(job, edges=tmp_path / "edges.parquet", nodes=tmp_path / "nodes.parquet", out=tmp_path / "run")[
        "recommended"
    ]
    for output, layers in (("embeddings", best["layers"]), ("embeddings/plain-1", 1), ("embeddings/plain-2", 2)):
        stored = pd.read_parquet(tmp_path / f"run/embeddings/plain-{layers}").rename(columns={"id": "node_id"})
        pd.testing.assert_frame_equal(exported(tmp_path / "run", output, tmp_path), stored)
    rows = exported(tmp_path / "run", "predictions", tmp_path)
    np.testing.assert_array_equal(
        rows[["probability_cat", "probability_dog", "probability_owl"]], np.stack(rows.probabilities)
    )


@pytest.mark.parametrize("destination", ["lists.csv", "lists.sqlite", "lists.duckdb"])
def test_the_lists_of_an_earlier_release_are_exported(destination, tmp_path):
    for output in ("neighbours", "backtest"):
        done = export(str(RELEASED / "list"), output, str(tmp_path / destination))
        assert done.rows == len(pq.read_table(RELEASED / "list" / output))
    assert (tmp_path / destination).stat().st_size


def test_what_is_missing_is_named(churn, tmp_path):
    with pytest.raises(InputError, match=r"no 'neighbours'.*predictions"):
        exported(churn, "neighbours", tmp_path)
    with pytest.raises(InputError, match="no results of a finished run"):
        exported(churn.parent / "shop", "predictions", tmp_path)
    damaged = shutil.copytree(churn, tmp_path / "damaged")
    (damaged / "backtest/part-00000.parquet").unlink()
    with pytest.raises(InputError, match="missing"):
        exported(damaged, "backtest", tmp_path)


@pytest.mark.parametrize("name", ["shop/orders.parquet", "shop/churn.csv", "run/predictions/all.parquet"])
def test_an_export_does_not_go_among_the_runs_inputs_or_outputs(churn, name):
    with pytest.raises(InputError, match="is among the run's"):
        export(str(churn), "predictions", str(churn.parent / name))


def test_results_that_are_replaced_during_an_export_are_not_published(churn, tmp_path, monkeypatch):
    folder = shutil.copytree(churn, tmp_path / "run")
    read = exporting._read

    def read_while_a_run_publishes(parts):
        yield from read(parts)
        (folder / "predictions/part-00000.parquet").unlink()

    monkeypatch.setattr(exporting, "_read", read_while_a_run_publishes)
    with pytest.raises(RunError, match="during the export"):
        export(str(folder), "predictions", str(tmp_path / "churn.csv"))
    assert [file.name for file in tmp_path.iterdir()] == ["run"]


def test_the_command(churn, tmp_path, capsys):
    assert main(["export", str(churn), "predictions", str(tmp_path / "shop.sqlite"), "--table", "scores"]) == 0
    assert "100 rows to the table 'scores'" in capsys.readouterr().out
    assert main(["export", str(churn), "predictions", f"host={tmp_path} password=hunter2"]) == 2
    assert "hunter2" not in "".join(capsys.readouterr())
