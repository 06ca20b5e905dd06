"""Messages that a newcomer meets in a first job: each must be true, and its advice must work as printed."""

import shlex

import numpy as np
import pandas as pd
import pytest

from graphops import InputError
from graphops_workflows import ask as ask_question
from graphops_workflows import explain
from graphops_workflows.cli import main
from graphops_workflows.results.sentences import shortfall
from graphops_workflows.terminal import answer
from support import random_tables, run, write_graph


@pytest.mark.parametrize("header", ["user_id,friend_id", "User ID,Friend's ID", "userId,friendId"])
def test_a_header_of_id_columns_is_found_and_the_advised_flags_work(tmp_path, capsys, header):
    edges = tmp_path / "friends.csv"
    edges.write_text("\n".join([header, *(f"u{i},u{(7 * i + 1) % 50}" for i in range(50))]))
    command = ["plan", "--edges", str(edges), "--out", str(tmp_path / "out")]
    assert main(command) == 2
    assert main([*command, *shlex.split(capsys.readouterr().err.partition(", as in ")[2])]) == 0


def test_nodes_without_a_label_column_get_their_columns_and_a_flag(tmp_path, capsys):
    graph = write_graph(tmp_path, {"src": [0, 1, 2], "dst": [1, 2, 3]}, {"id": range(4), "segment": list("abab")})
    command = ["plan", "--edges", str(graph["edges"]), "--nodes", str(graph["nodes"]), "--set", "predict=true"]
    assert main(command) == 2
    assert (
        "'id', 'segment'. Set graph.columns.label, as in --set graph.columns.label=segment" in capsys.readouterr().err
    )


def test_the_neighbours_with_the_label_of_a_reason_come_first(tmp_path):
    random = np.random.default_rng(0)
    labels = random.choice(["edu", "gov", "smb"], 200)
    edges = pd.DataFrame(random.integers(200, size=(3000, 2)), columns=["src", "dst"])
    edges = edges[(labels[edges.src] == labels[edges.dst]) | (random.random(3000) < 0.3)].query("src != dst")
    known = np.where(np.arange(200) < 100, labels, None)
    graph = write_graph(tmp_path, edges.to_dict("list"), {"id": range(200), "label": known})
    run(tmp_path / "out", graph, [{"name": "a", "dim": 8, "layers": 1}], predict={"model": "linear", "reasons": 6})
    for node in range(100, 104):
        ((name, rows),) = (each for each in explain(tmp_path / "out", node).rows.items() if "the label" in each[0])
        label = name.split()[-1]
        neighbours = list({*edges.src[edges.dst == node], *edges.dst[edges.src == node]})
        matching = min((known[neighbours] == label).sum(), 5)
        assert rows["label"].to_pylist()[:matching] == [label] * matching


@pytest.mark.parametrize(("value", "words"), [(0.572, "scores worse than"), (0.745, "has no clear lead over")])
def test_a_model_that_is_behind_a_baseline_is_called_worse(value, words):
    assessment = {
        "headline": "r2",
        "scores": {"r2": {"value": value, "stderr": 0.07}},
        "baseline": {"waiting": {"r2": {"value": 0.752, "stderr": 0.07}}},
        "beats": {"shares": True, "waiting": False},
    }
    assert shortfall(assessment) == f"The model {words} the waiting rows alone."


@pytest.fixture
def ask_about_churn(tmp_path):
    """The command for a question that leaves out customer 0, who has no orders."""
    random = np.random.default_rng(0)
    times = pd.Timestamp("2025-01-01") + pd.to_timedelta(random.uniform(0, 300, 900), "D")
    orders = pd.DataFrame({"customer_id": random.integers(1, 100, 900), "at": times, "total": random.random(900)})
    (tmp_path / "db").mkdir()
    orders.to_parquet(tmp_path / "db/orders.parquet")
    pd.DataFrame({"customer_id": range(100)}).to_parquet(tmp_path / "db/customers.parquet")
    question = ["--for-each", "customers", "--none", "orders", "--within", "30d", "--active", "90d"]
    options = ["--where", "total > 0.1", "--set", "predict.model=linear", "--out", str(tmp_path / "out")]
    return ["ask", str(tmp_path / "db"), *question, *options]


def test_an_entity_that_was_not_asked_about_is_told_who_was(tmp_path, ask_about_churn):
    assert main(ask_about_churn) == 0
    with pytest.raises(InputError, match=r"no prediction.*last 90 days are asked about\. Any order counts for that"):
        explain(tmp_path / "out", 0)


@pytest.mark.parametrize("date", ["2026-01-01", "2026-01-03"])
def test_the_history_of_another_job_is_refused_with_advice_that_works(tmp_path, capsys, ask_about_churn, date):
    history = ["--history", str(tmp_path / "history")]
    graph = write_graph(tmp_path, *random_tables(nodes=200, edges=800))
    run(tmp_path / "graph", graph, [{"name": "a", "dim": 8, "layers": 1}], date=date)
    assert main(["check", str(tmp_path / "graph"), *history]) == 0
    ask = [*ask_about_churn, "--date", "2026-01-02"]
    assert main(ask) == 0
    assert main(["check", str(tmp_path / "out"), *history]) == 2
    assert "of another job" in capsys.readouterr().out and len(list(tmp_path.glob("history/*.parquet"))) == 1
    assert main([*ask, "--set", "name=churn"]) == 0
    assert main(["check", str(tmp_path / "out"), *history]) == 0


def test_the_scores_of_pairs_are_stated_first(tmp_path):
    sources, targets = np.random.default_rng(0).integers(100, size=(2, 800))
    graph = write_graph(tmp_path, {"src": sources, "dst": targets})
    pd.DataFrame({"src": [1, 2], "dst": [3, 999]}).to_parquet(tmp_path / "pairs.parquet")
    candidates = [{"name": "a", "dim": 8, "layers": 1}]
    first, second, *_ = answer(run(tmp_path / "out", graph, candidates, pairs=str(tmp_path / "pairs.parquet")))
    assert first.startswith("pairs/ has") and "1 of the pairs has an id" in first
    assert second.startswith("The job also ranked")
    only_control = answer(run(tmp_path / "control", graph, ["noise"], pairs=str(tmp_path / "pairs.parquet")))
    assert only_control[0].startswith("pairs/ has") and "The job also ranked" not in " ".join(only_control)


def test_a_reason_from_earlier_outcomes_claims_no_rows():
    rng = np.random.default_rng(0)
    who = rng.integers(0, 40, 800)
    issued = pd.Timestamp("2025-01-01") + pd.to_timedelta(rng.integers(0, 365, 800), "D")
    paid = issued + pd.to_timedelta(rng.normal(rng.normal(27, 9, 40)[who], 4).clip(1).round(), "D")
    invoices = pd.DataFrame({"invoice_id": range(800), "customer_id": who, "issued_at": issued})
    invoices = invoices.assign(due_at=issued + pd.Timedelta("30D"), paid_at=paid.where(paid < "2026-01-01"))
    tables = {"invoices": invoices, "customers": pd.DataFrame({"customer_id": range(40)})}
    asked = ask_question(tables, "invoices", outcome="paid_at > due_at", known="paid_at", predict={"model": "linear"})
    explained = asked.explain(invoices.invoice_id[invoices.paid_at.isna()].iloc[0])
    of_outcomes = {each["name"] for each in explained.prediction["reasons"] if "outcome" in each["name"]}
    assert of_outcomes and not of_outcomes & set(explained.rows)
