"""Row questions: `outcome`, `known` and `age`."""

import re
import sqlite3

import numpy as np
import pandas as pd
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import chaos
from graphops import InputError
from graphops_workflows import ask, load, run
from graphops_workflows.cli import main
from support import ROOT, read_results, write_tables

START = pd.Timestamp("2024-01-01")
END = 400
LATE = {"outcome": "paid_at > due_at", "known": "paid_at"}
QUICK = {"predict": {"model": "linear"}}


def days(values):
    return pd.to_timedelta(values, unit="D")


def all_invoices(seed=0, count=1500, spread=9):
    """Each customer has a habit of paying. The invoices go on past `END`, and all have their payment."""
    rng = np.random.default_rng(seed)
    habits = rng.normal(27, spread, 60)
    who = rng.integers(0, 60, count)
    issued = START + days(np.sort(rng.integers(0, END + 60, count)))
    took = np.maximum(1, habits[who] + rng.normal(0, 4, count)).round()
    columns = {"invoice_id": range(count), "customer_id": who, "issued_at": issued, "due_at": issued + days(30)}
    return pd.DataFrame(columns | {"amount": rng.uniform(20, 100, count).round(2), "paid_at": issued + days(took)})


def exported(invoices, end=END, filled_later=("paid_at",)):
    """Return the tables as they stood on the day `end`."""
    moment = START + days(end)
    rows = invoices[invoices.issued_at < moment].copy()
    is_open = rows.paid_at >= moment
    for column in filled_later:
        rows[column] = rows[column].mask(is_open)
    return {"customers": pd.DataFrame({"customer_id": range(60), "region": list("ABC") * 20}), "invoices": rows}


def frame(table):
    return table.to_pandas().sort_values(["id", "time"], ignore_index=True)


def chances(table):
    return np.stack(frame(table).probabilities)[:, 1]


def stated(answer):
    output = answer.metrics["outputs"]["predictions"]
    return output["scores"][output["headline"]]


def is_late(invoices, answer):
    return (invoices.paid_at > invoices.due_at)[frame(answer.predictions).id].to_numpy()


@pytest.fixture(scope="module")
def books():
    invoices = all_invoices()
    return invoices, ask(exported(invoices), "invoices", **LATE, **QUICK)


@pytest.fixture(scope="module")
def at_issue():
    invoices = all_invoices(count=800)
    return invoices, ask(exported(invoices), "invoices", **LATE, age=0, **QUICK)


def in_sql(tables, query):
    with sqlite3.connect(":memory:") as database:
        tables["invoices"].to_sql("invoices", database)
        return database.execute(query).fetchall()


def test_open_rows_are_answered_as_well_as_stated(books):
    invoices, answer = books
    open_rows = in_sql(exported(invoices), "select invoice_id from invoices where paid_at is null order by 1")
    assert list(frame(answer.predictions).id) == [each for (each,) in open_rows]
    assert set(frame(answer.predictions).time) == {START + days(END)}
    truth = is_late(invoices, answer)
    real = roc_auc_score(truth, chances(answer.predictions))
    assert real > 0.85 and abs(stated(answer)["value"] - real) < 0.08
    assert abs(chances(answer.predictions).mean() - truth.mean()) < 0.12


def test_past_rows_are_asked_while_open_and_at_the_ages_of_the_open_rows(books):
    invoices, answer = books
    past = frame(answer.backtest).merge(invoices, left_on="id", right_on="invoice_id")
    assert (past.label == (past.paid_at > past.due_at)).all()
    assert ((past.issued_at < past.time) & (past.time <= past.paid_at)).all()
    ages = (past.time - past.issued_at).dt.days
    open_ages = (START + days(END) - invoices.issued_at[frame(answer.predictions).id]).dt.days
    assert np.abs(np.quantile(ages, [0.25, 0.5, 0.9]) - np.quantile(open_ages, [0.25, 0.5, 0.9])).max() <= 3
    assert past.issued_at.max() < START + days(END - 38)  # Of the newer rows, only the quick payers are in.


@pytest.mark.parametrize(
    ("outcome", "label", "age"),
    [
        ("paid_at > due_at", "paid_at > due_at", 20),
        ("date_diff('day', issued_at, paid_at) / 2", "(julianday(paid_at) - julianday(issued_at)) / 2", 0),
    ],
)
def test_the_labels_are_those_of_plain_sql(outcome, label, age):
    tables = exported(all_invoices(count=500))
    question = {"outcome": outcome, "known": "paid_at", "age": f"{age}d", "settles": "50d", "at": "2024-12-01"}
    past = frame(ask(tables, "invoices", **question, **QUICK).backtest)
    expected = in_sql(
        tables,
        f"""select invoice_id, datetime(issued_at, '+{age} days'), {label} from invoices
        where date(paid_at) >= date(issued_at, '+{age} days') and date(paid_at) < '2024-12-01'
        and date(issued_at, '+50 days') < '2024-12-01' order by 1""",
    )
    assert len(expected) > 150
    assert list(zip(past.id, past.time.dt.strftime("%F %T"), past.label, strict=True)) == expected


@settings(max_examples=4, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(1, 1000), st.integers(-9, 25), st.integers(END - 90, END - 1), st.booleans())
def test_the_labels_at_any_age_and_cutoff_are_those_of_plain_sql(seed, age, cutoff, has_known):
    invoices = all_invoices(seed, count=300).assign(late=lambda rows: (rows.paid_at > rows.due_at).astype("boolean"))
    tables = exported(invoices, filled_later=("paid_at", "late"))
    at = str((START + days(cutoff)).date())
    question = {"outcome": "late", "age": f"{age}d", "settles": "60d", "at": at}
    asked = tables if has_known else tables | {"invoices": tables["invoices"].drop(columns="paid_at")}
    past = frame(ask(asked, "invoices", **question, **QUICK).backtest)
    known = "date(paid_at)" if has_known else "date(issued_at, '+60 days')"
    expected = in_sql(
        tables,
        f"""select invoice_id, datetime(issued_at, '{age} days'), late from invoices
        where late is not null and {known} >= date(issued_at, '{age} days') and {known} < '{at}'
        and date(issued_at, '+60 days') < '{at}' order by 1""",
    )
    assert len(expected) > 50
    assert list(zip(past.id, past.time.dt.strftime("%F %T"), past.label, strict=True)) == expected


@settings(max_examples=3, deadline=None, derandomize=True, phases=[Phase.generate])
@given(st.integers(0, 1000), st.integers(END - 25, END - 5))
def test_no_later_row_and_no_part_of_its_own_outcome_changes_a_prediction(at_issue, seed, moment):
    """Whatever happens from `moment` on is redrawn, and so the outcome of each row that was open then."""
    invoices, answer = at_issue
    rng = np.random.default_rng(seed)
    then = START + days(moment)
    changed = invoices.copy()
    is_later = changed.issued_at > then
    changed.loc[is_later, "customer_id"] = rng.integers(0, 60, is_later.sum())
    changed.loc[is_later, "amount"] *= 3
    is_open = changed.paid_at >= then
    changed.loc[is_open, "paid_at"] = changed.issued_at.clip(then)[is_open] + days(rng.integers(0, 60, is_open.sum()))

    before = frame(answer.predictions).set_index("id")
    after = frame(answer.model.predict(tables=exported(changed, END + 20), at=str(then.date()))).set_index("id")
    both = before.index.intersection(after.index)
    assert len(both) >= 5
    np.testing.assert_allclose(np.stack(after.probabilities[both]), np.stack(before.probabilities[both]), atol=1e-5)


def test_rows_after_the_cutoff_change_no_fit(books):
    invoices, answer = books
    later = ask(exported(invoices, END + 40), "invoices", **LATE, at=str((START + days(END)).date()), **QUICK)
    assert frame(later.backtest)[["id", "time", "label"]].equals(frame(answer.backtest)[["id", "time", "label"]])
    np.testing.assert_allclose(chances(later.predictions), chances(answer.predictions), atol=1e-4)


def test_random_outcomes_score_at_chance_whatever_is_filled_in_with_them():
    rng = np.random.default_rng(1)
    invoices = all_invoices(spread=0)
    disputed = rng.random(len(invoices)) < 0.4
    invoices = invoices.assign(disputed=pd.array(disputed, "boolean"), refund=disputed * invoices.amount + 1)
    invoices["month"] = invoices.issued_at.dt.strftime("%b")
    tables = exported(invoices, filled_later=("paid_at", "disputed", "refund"))
    rows = tables["invoices"]
    rows["status"] = np.where(rows.paid_at.isna(), "open", np.where(rows.disputed.fillna(False), "credited", "paid"))
    rows["fee"] = (rows.status == "credited") * 15.0
    answer = ask(tables, "invoices", column="invoices.disputed")
    assert abs(stated(answer)["value"] - 0.5) < 0.1
    assert set(answer.metrics["question"]["left_out"]) == {"invoices.refund", "invoices.status", "invoices.fee"}
    assert "known at paid_at" in answer.metrics["question"]["sentence"]


def test_a_link_that_is_filled_in_with_the_outcome_is_hidden_from_the_saved_model_too():
    invoices = all_invoices(count=600, spread=0)
    reasons = pd.array(np.random.default_rng(0).integers(0, 40, 600), "Int64")
    tables = exported(invoices.assign(reason_id=reasons, lost=reasons < 15), END, ("paid_at", "reason_id", "lost"))
    tables["reasons"] = pd.DataFrame({"reason_id": range(40), "severity": np.arange(40) / 10})
    answer = ask(tables, "invoices", outcome="lost", **QUICK)
    assert answer.metrics["schema"]["invoices"]["links"]["reason_id"] == "reasons"
    assert list(answer.metrics["question"]["left_out"]) == ["invoices.reason_id"] and stated(answer)["value"] < 0.65
    np.testing.assert_allclose(chances(answer.model.predict(tables=tables)), chances(answer.predictions), atol=1e-5)


def test_open_rows_are_not_taken_for_average_ones_without_a_known_column():
    invoices = all_invoices(count=4000)
    late = pd.array(invoices.paid_at > invoices.due_at, "boolean")
    tables = exported(invoices.assign(late=late), filled_later=("late",))
    answer = ask({"invoices": tables["invoices"][["invoice_id", "issued_at", "late"]]}, "invoices", outcome="late")
    is_overdue = (invoices.due_at < START + days(END))[frame(answer.predictions).id].to_numpy()
    assert chances(answer.predictions)[is_overdue].mean() > 0.7 > 0.5 > late.mean()
    assert any("settle early" in each for each in answer.metrics["graph"]["warnings"])


def test_scheduled_rows_see_their_own_columns():
    rng = np.random.default_rng(0)
    departs = START + days(np.sort(rng.uniform(0, 70, 1500))).round("min")
    distance = rng.uniform(0, 1, 1500)
    delay = pd.Series(40 * distance + rng.normal(0, 5, 1500))
    is_open = departs >= START + days(63)
    flights = pd.DataFrame({"flight_id": range(1500), "departs_at": departs, "distance": distance})
    flights = flights.assign(departure_delay=delay.mask(is_open), arrival_delay=(delay + 1).mask(is_open))
    answer = ask({"flights": flights}, "flights", outcome="arrival_delay > 15", **QUICK)
    past = frame(answer.backtest)
    assert (past.time.to_numpy() < departs[past.id]).all()
    assert list(answer.metrics["question"]["left_out"]) == ["flights.departure_delay"]
    real = roc_auc_score(delay[is_open] > 14, chances(answer.predictions))
    assert real > 0.9 and abs(stated(answer)["value"] - real) < 0.04


def test_a_column_that_old_rows_lack_as_often_as_new_ones_is_filled_in():
    rng = np.random.default_rng(0)
    customers = pd.DataFrame({"customer_id": range(400), "joined_at": START + days(rng.integers(0, 300, 400))})
    customers["spend"] = rng.random(400)
    truth = pd.Series(np.where(customers.spend > 0.5, "keen", "idle"))
    customers["segment"] = truth.mask(rng.random(400) < 0.3)
    filled = frame(ask({"customers": customers}, "customers", column="customers.segment", **QUICK).predictions)
    assert list(filled.id) == list(customers.index[customers.segment.isna()])
    assert (filled.prediction == truth[filled.id].to_numpy()).mean() > 0.9


def test_the_command_plans_shards_resumes_saves_and_reports(books, tmp_path, capsys):
    invoices, answer = books
    for name, end in (("first", END), ("next", END + 60)):
        (tmp_path / name).mkdir()
        for table, rows in exported(invoices, end).items():
            rows.to_csv(tmp_path / name / f"{table}.csv", index=False)
    out = tmp_path / "out"
    question = ["--for-each", "invoices", "--outcome", LATE["outcome"], "--known", "paid_at"]
    flags = ["--set", "predict.model=linear", "--set", "resources.shards=3", "--out", str(out)]
    assert main(["ask", str(tmp_path / "first"), *question, *flags]) == 0
    np.testing.assert_allclose(chances(load(out).predict()), chances(answer.predictions), atol=1e-3)
    assert "paid_at &gt; due_at" in (out / "report.html").read_text()
    assert main(["plan", str(out / "job.yaml"), "--out", str(tmp_path / "planned")]) == 0
    assert "outcomes (" in capsys.readouterr().out

    with chaos.Saboteur("kill", 150).at_work(), pytest.raises(chaos.Killed):
        run(out / "job.yaml", out=tmp_path / "resumed")
    assert run(out / "job.yaml", out=tmp_path / "resumed")["timings"]["stages"]["questions"]["reused"]
    assert pd.read_parquet(tmp_path / "resumed/predictions").prediction.equals(
        pd.read_parquet(out / "predictions").prediction
    )

    assert main(["apply", str(out), "--tables", str(tmp_path / "next"), "--out", str(tmp_path / "later")]) == 0
    output = read_results(tmp_path / "later")["outputs"]["predictions"]
    assert "after the saved model was fitted" in output["statement"] and output["scores"]["roc_auc"]["value"] > 0.85
    assert main(["check", str(out), "--history", str(tmp_path / "history")]) == 0


def test_a_log_with_two_ends_is_backtested_and_its_new_events_are_scored():
    rng = np.random.default_rng(0)
    sources, targets = rng.integers(0, 80, (2, 1600))
    is_dishonest = rng.random(80) < 0.25
    rating = np.where(rng.random(1600) < np.where(is_dishonest[targets], 0.9, 0.05), -5.0, 2.0)
    time = START + days(np.sort(rng.uniform(0, 300, 1600))).round("s")
    log = pd.DataFrame({"src": sources, "dst": targets, "rating": rating, "time": time})
    answer = ask({"ratings": log[:1400]}, "ratings", outcome="rating < 0", age=0, **QUICK)
    past = frame(answer.backtest)
    assert (
        list(zip(past.id, past.time, past.label, strict=True))
        == list(zip(log.index, time, rating < 0, strict=True))[:1400]
    )

    new = answer.model.predict(tables={"ratings": log.assign(rating=log.rating.mask(log.index >= 1400))})
    assert list(frame(new).time) == list(time[1400:])
    real = roc_auc_score(rating[1400:] < 0, chances(new))
    assert real > 0.85 and abs(stated(answer)["value"] - real) < 0.07

    shuffled = log.assign(rating=rng.permutation(rating)).rename(columns={"src": "buyer", "dst": "seller"})
    ends = {"columns": {"source": "buyer", "target": "seller"}}
    chance = ask({"ratings": shuffled}, "ratings", outcome="rating < 0", age=0, graph=ends, **QUICK)
    assert chance.metrics["question"]["blocks"]["outcomes"] and abs(stated(chance)["value"] - 0.5) < 0.1


def test_a_model_that_was_saved_with_column_keeps_ignoring_time(tmp_path, monkeypatch):
    invoices = all_invoices(count=300)
    tables = exported(invoices.assign(late=pd.array(invoices.amount > 60, "boolean")), filled_later=("late",))
    write_tables(tmp_path / "books", tables)
    question = {"for_each": "invoices", "column": "invoices.late"}
    job = {"graph": {"tables": str(tmp_path / "books")}, "question": question, "candidates": ["shallow"], **QUICK}
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr("graphops_workflows.job.tables._as_row_question", lambda *_: None)
        run(job, out=tmp_path / "first")
    results = run(tmp_path / "first/recipe.yaml", out=tmp_path / "next")
    assert results["job"]["graph"]["tables"]["invoices"]["time"] == "issued_at"
    assert results["job"]["question"]["column"] == "invoices.late" and "question" not in results
    assert len(pd.read_parquet(tmp_path / "next/predictions")) == len(tables["invoices"])


def test_the_example_of_the_docs(capsys):
    code, shown = re.findall(r"(?s)```(?:python|text)\n(.*?)```", (ROOT / "docs/rows.md").read_text())
    exec(code, {})
    printed = capsys.readouterr().out
    assert printed.partition("ROC AUC")[0].split() == shown.partition("ROC AUC")[0].split()
    assert float(re.search(r"ROC AUC ([\d.]+)", printed)[1]) > 0.9


def test_a_window_question_finds_how_long_its_rows_take_to_settle():
    invoices = all_invoices()
    invoices["days_late"] = (invoices.paid_at - invoices.due_at).dt.days.clip(0)
    tables = exported(invoices, filled_later=("paid_at", "days_late"))
    answer = ask(tables, "customers", count="invoices", where="days_late > 0", within="30d", **QUICK)
    past = frame(answer.backtest)
    last = past.time.max()
    truth = invoices.issued_at[invoices.days_late > 0].between(last, last + days(30), inclusive="left").sum()
    assert past.label[past.time == last].sum() == truth


@pytest.mark.parametrize(
    ("question", "message"),
    [
        ({"outcome": "paid > due_at"}, "question.outcome: 'invoices' has no column 'paid'"),
        ({"outcome": "paid_at > now()"}, "question.outcome cannot call now"),
        ({"outcome": "amount > (select 1)"}, "question.outcome can read only its table's own row"),
        ({"outcome": "paid_at - due_at"}, "date_diff"),
        ({**LATE, "known": "payed_at"}, "question.known: 'invoices' has no column 'payed_at'"),
        ({**LATE, "age": 3}, "question.age needs a unit"),
        ({**LATE, "within": "30d"}, "takes no `within`"),
        ({"any": "invoices", "within": "30d", "known": "paid_at"}, "known"),
        ({"outcome": "amount > 50"}, "every row of 'invoices' has its outcome"),
        ({**LATE, "for_each": "customers", "outcome": "region"}, "the rows of 'customers' have no time"),
        ({**LATE, "for_each": "invoices.amount"}, "set question.for_each to invoices"),
    ],
)
def test_a_bad_question_is_refused_with_its_cause(question, message):
    with pytest.raises(InputError, match=message):
        ask(exported(all_invoices(count=200)), **{"for_each": "invoices", **question})
