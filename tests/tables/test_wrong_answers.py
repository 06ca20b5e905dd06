"""Tables that could give a wrong answer with a good score, and tables whose one telling column is easily lost."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from graphops import InputError
from graphops_workflows import ask, rank
from support import day, steady_shop

COUNT = 1000
LINEAR = {"model": "linear"}


class Clinic:
    """Each patient is asked about once, and the last 250 today. A coin decides the answer, unless a test says more."""

    def __init__(self):
        self.random = random = np.random.default_rng(0)
        self.is_open, self.truth = np.arange(COUNT) >= 750, random.random(COUNT) < 0.4
        self.asked = np.where(self.is_open, 400, random.integers(100, 370, COUNT))
        self.patients = pd.DataFrame({"id": range(COUNT), "weight": random.normal(70, 9, COUNT)})
        self.visits = self.visits_of(random.integers(0, COUNT, 3 * COUNT), -random.uniform(1, 90, 3 * COUNT))
        self.roles = {"of": "patients", "time": "time", "known": "known"}

    def visits_of(self, patients, days_after, **columns):
        return pd.DataFrame({"patient": patients, "on": day(self.asked[patients] + days_after), **columns})

    def add_visits(self, is_visited, days_after, **columns):
        self.visits = pd.concat([self.visits, self.visits_of(np.flatnonzero(is_visited), days_after, **columns)])

    @property
    def labels(self):
        label = pd.Series(self.truth).convert_dtypes().mask(self.is_open)
        return pd.DataFrame(
            {"id": range(COUNT), "time": day(self.asked), "known": day(self.asked + 30), "label": label}
        )

    @property
    def tables(self):
        return {"patients": self.patients, "visits": self.visits}

    def fit(self, labels=None, predict=LINEAR, visits=(("time", "on"),), **graph):
        tables = {"patients": {"id": "id"}, "visits": dict(visits) | {"links": {"patient": "patients"}}}
        graph |= {"tables": tables, "labels": self.roles}
        return rank(tables=self.tables, labels=self.labels if labels is None else labels, graph=graph, predict=predict)

    def real(self, predictions):
        rows = predictions.sort_by("id").to_pandas().query("id >= 750")
        return roc_auc_score(self.truth[self.is_open], np.stack(rows.probabilities)[:, 1])


@pytest.fixture
def clinic():
    return Clinic()


def stated(answer):
    return answer.recommended["expected"]["value"]


@pytest.mark.parametrize("column", ["outcome", "visit_count", "last_visit", "note"])
def test_a_column_that_was_filled_in_later_is_left_out(clinic, column):
    came_back = clinic.truth & ~clinic.is_open
    clinic.add_visits(np.ones(COUNT, bool), -1)
    clinic.add_visits(came_back, 10)
    seen = clinic.visits.groupby("patient").on
    later = {"outcome": came_back * 1, "visit_count": seen.size() + 3 * came_back, "last_visit": seen.max()}
    clinic.patients[column] = (later | {"note": np.where(came_back, "readmitted", None)})[column]
    answer = clinic.fit()
    assert stated(answer) < 0.6 and list(answer.metrics["question"]["left_out"]) == [f"patients.{column}"]
    assert f"patients.{column} was dropped to prevent leakage" in answer.report


def test_an_honest_strong_column_is_kept(clinic):
    clinic.patients["marker"] = clinic.truth + clinic.random.normal(0, 0.2, COUNT)
    answer = clinic.fit()
    assert clinic.real(answer.predictions) > 0.99 and not answer.metrics["question"]["left_out"]


def test_a_snapshot_is_left_out_of_an_asked_question_and_a_true_rate_is_not():
    tables = steady_shop(800)
    orders, people = tables["orders"].groupby("customer_id"), tables["customers"]
    people["total_spent"], people["last_order_at"] = orders.price.sum(), orders.placed_at.max()
    people["appetite"] = np.random.default_rng(0).normal(size=800)  # the very draw behind each customer's rate
    answer = ask(tables, "customers", none="orders", within="30d", predict=LINEAR)
    assert answer.metrics["question"]["left_out"].keys() == {"customers.total_spent", "customers.last_order_at"}


def billed(*, pays_after=6.0, seed=0):
    """Monthly invoices as exported on day 600, and all of them. One that is never paid mostly ends its account."""
    random, count = np.random.default_rng(seed), 1200
    days = random.uniform(0, 600, (count, 1)) + random.uniform(25, 35, (count, 25)).cumsum(axis=1) - 30
    is_unpaid = random.random(days.shape) < 0.05
    is_last = random.random(days.shape) < np.where(is_unpaid, 0.8, 0.02)
    exists = (is_last.cumsum(axis=1) - is_last) == 0
    paid = np.where(is_unpaid, np.inf, days + random.exponential(pays_after, days.shape))[exists]
    invoices = pd.DataFrame({"account_id": np.nonzero(exists)[0], "issued_at": day(days[exists])})
    invoices["status"], invoices["paid_at"] = (
        np.where(paid < 600, "paid", "open"),
        day(np.where(paid < 600, paid, np.nan)),
    )
    accounts = pd.DataFrame({"account_id": range(count), "plan": random.choice(["basic", "plus"], count)})
    return {"accounts": accounts, "invoices": invoices[invoices.issued_at < day(600)]}, invoices


def who_stops(tables, invoices):
    """The answer, each open question's probability, and its outcome."""
    answer = ask(tables, "accounts", none="invoices", within="40d", active="35d", predict=LINEAR)
    rows, coming = answer.predictions.to_pandas(), invoices[invoices.issued_at >= day(600)]
    return answer, np.stack(rows.probabilities)[:, 1], ~rows.id.isin(coming.account_id)


def test_a_status_that_the_newest_events_have_yet_to_reach_is_left_out():
    answer, predicted, real = who_stops(*billed())
    assert answer.metrics["question"]["left_out"].keys() == {"invoices.status"}
    assert predicted.mean() == pytest.approx(real.mean(), abs=0.03)
    assert roc_auc_score(real, predicted) > 0.7  # `paid_at` still tells what was known by then


def test_a_status_that_is_final_at_once_is_kept():
    answer, predicted, real = who_stops(*billed(pays_after=1e-6))
    assert not answer.metrics["question"]["left_out"] and roc_auc_score(real, predicted) > 0.7


@pytest.mark.parametrize("target", [{"count": "invoices", "where": "status = 'open'"}, {"sum": "invoices.owed"}])
def test_answers_that_are_not_final_stop_the_run_until_it_knows_their_delay(target):
    tables, invoices = billed()
    tables["invoices"] = tables["invoices"].assign(owed=lambda rows: 1.0 * (rows.status == "open"))
    question = target | {"within": "30d", "predict": LINEAR}
    with pytest.raises(InputError, match=r"question\.settles"):
        ask(tables, "accounts", **question)
    answer = ask(tables, "accounts", settles="30d", **question)
    assert answer.backtest.to_pandas().time.max() <= day(540)
    unpaid = 0.05 * invoices.issued_at.between(day(600), day(630)).sum()
    assert answer.predictions.to_pandas().prediction.sum() == pytest.approx(unpaid, rel=0.3)
    assert ask(tables, "accounts", settles=0, **question).backtest.to_pandas().time.max() > day(560)


def test_odd_rows_after_the_question_cost_it_no_column():
    tables, _ = billed(pays_after=1e-6)
    invoices, question = tables["invoices"].drop(columns="paid_at"), {"within": "30d", "at": str(day(450))}
    is_later = invoices.issued_at >= day(450)
    is_basic = tables["accounts"].plan.to_numpy()[invoices.account_id] == "basic"
    odd = invoices.assign(status=invoices.status.mask(is_later, "open"))[~(is_later & is_basic)]
    found = [
        ask(tables | {"invoices": rows}, "accounts", count="invoices", where="status = 'paid'", **question)
        for rows in (odd, invoices[~is_later])
    ]
    assert not found[0].metrics["question"]["left_out"] and found[0].predictions == found[1].predictions


def test_a_leak_that_only_later_rows_show_is_left_out():
    question = {"none": "invoices", "within": "40d", "at": str(day(450)), "predict": LINEAR}
    assert ask(billed()[0], "accounts", **question).metrics["question"]["left_out"].keys() == {"invoices.status"}


def test_a_value_that_every_sunday_lacks_is_kept():
    random, count = np.random.default_rng(0), 1500
    buyers = np.repeat(np.arange(count), random.poisson(np.where(np.arange(count) % 2, 150, 15)))
    days = random.uniform(0, 300, len(buyers))
    in_store = (days % 7 < 5.5) & (random.random(len(days)) < np.where(buyers % 2, 0.8, 0.1))
    orders = pd.DataFrame({"buyer": buyers, "placed_at": day(days), "in_store": in_store})[days < 294]
    answer = ask({"orders": orders}, "orders.buyer", none="orders", within="30d", predict=LINEAR)
    assert not answer.metrics["question"]["left_out"]


def test_columns_that_tell_who_has_left_by_now_are_left_out():
    tables, invoices = billed()
    tables["invoices"], accounts = tables["invoices"][["account_id", "issued_at"]], tables["accounts"]
    last = invoices.groupby("account_id").issued_at.max()
    has_left = last + pd.to_timedelta(np.random.default_rng(1).uniform(0, 30, len(last)), "D") < day(600)
    accounts["fee"] = np.where(has_left, 0, np.random.default_rng(2).gamma(2, 10, len(last)))
    accounts["reason"] = np.where(has_left, np.resize(list("abcdefgh"), len(last)), None)
    accounts["is_legacy"] = invoices.groupby("account_id").issued_at.min() < day(150)  # honest, though it thins out
    answer = ask(tables, "accounts", count="invoices", within="60d", predict=LINEAR)
    assert answer.metrics["question"]["left_out"].keys() == {"accounts.fee", "accounts.reason"}


def test_lifetime_totals_are_left_out_though_they_are_not_exact():
    tables, _ = billed()
    accounts, invoices, random = tables["accounts"], tables["invoices"], np.random.default_rng(1)
    own = invoices.groupby("account_id").issued_at
    accounts["points"] = own.size() * random.uniform(0.8, 1, own.ngroups)
    accounts["last_months_count"] = invoices[invoices.issued_at < day(585)].groupby("account_id").size()
    tables["invoices"] = invoices[["account_id", "issued_at"]].assign(of=own.transform("size"))
    left_out = who_stops(tables, invoices)[0].metrics["question"]["left_out"]
    assert left_out.keys() == {"accounts.points", "accounts.last_months_count", "invoices.of"}


def test_a_table_without_times_that_lists_who_has_left_is_left_out():
    tables, invoices = billed()
    last = invoices.groupby("account_id").issued_at.max()
    gone = last.index[last + pd.to_timedelta(np.random.default_rng(1).uniform(0, 30, len(last)), "D") < day(600)]
    tables |= {"invoices": tables["invoices"][["account_id", "issued_at"]], "exits": pd.DataFrame({"account_id": gone})}
    answer = ask(tables, "accounts", count="invoices", within="20d", predict=LINEAR)
    assert answer.metrics["question"]["left_out"].keys() == {"the table exits"}


def test_a_date_that_later_ones_overwrite_is_left_out_though_it_tells_little():
    tables, invoices = billed()
    started = invoices.groupby("account_id", as_index=False).issued_at.min().rename(columns={"issued_at": "created_at"})
    touched = started.created_at + (day(600) - started.created_at) * np.random.default_rng(1).random(len(started))
    tables["contracts"] = started.assign(updated_at=touched, signed_at=touched)
    left_out = who_stops(tables, invoices)[0].metrics["question"]["left_out"]
    assert "overwrite" in left_out["contracts.updated_at"] and "contracts.signed_at" not in left_out


def test_a_trait_that_each_event_repeats_is_kept():
    tables, _ = billed()
    accounts, invoices = tables["accounts"], tables["invoices"][["account_id", "issued_at"]]
    accounts["created_at"] = invoices.groupby("account_id").issued_at.min() - pd.Timedelta(days=20)
    tables["invoices"] = invoices.assign(amount=np.where(accounts.plan[invoices.account_id] == "plus", 90, 20))
    tables["accounts"] = accounts[accounts.created_at < day(560)]  # so all have an invoice at the end, and only then
    answer = ask(tables, "accounts", none="invoices", within="60d", predict=LINEAR)
    assert not answer.metrics["question"]["left_out"]


@pytest.mark.parametrize("has_label_table", [False, True])
def test_those_who_left_long_ago_cost_a_mean_no_honest_column(has_label_table):
    random, count = np.random.default_rng(0), 1500
    joins = random.uniform(-100, 2000, count)
    grade = joins / 600 + random.normal(0, 0.3, count)  # later members are better, and each stays for 200 days
    members = np.repeat(np.arange(count), 12)
    days = joins[members] + random.uniform(0, 200, len(members))
    runs = pd.DataFrame({"member_id": members, "run_at": day(days), "pace": random.normal(grade[members])})
    tables = {"members": pd.DataFrame({"member_id": range(count), "grade": grade}), "runs": runs[days < 2000]}
    answer = ask(tables, "members", mean="runs.pace", within="30d", at=str(day(2000)), predict=LINEAR)
    if has_label_table:
        past, now = answer.backtest.to_pandas()[["id", "time", "label"]], answer.predictions.to_pandas()
        labels = pd.concat([past.dropna(), now[["id", "time"]]])
        labels["known"] = labels.time + pd.Timedelta(days=30)
        graph = {"labels": {"of": "members", "time": "time", "known": "known"}}
        answer = rank(tables=tables, labels=labels, graph=graph, predict=LINEAR)
    assert not answer.metrics["question"]["left_out"]


def test_events_whose_time_is_not_named_are_still_events(clinic):
    clinic.add_visits(clinic.truth & ~clinic.is_open, 10)
    assert stated(clinic.fit(visits=())) < 0.6


def test_a_date_lasts_its_whole_day(clinic):
    clinic.add_visits(clinic.truth, 0)
    clinic.visits["on"], clinic.asked = clinic.visits.on.dt.date, clinic.asked + 0.5
    assert stated(clinic.fit()) < 0.6


def test_a_local_date_that_is_stored_in_utc_lasts_its_whole_day(clinic):
    clinic.add_visits(clinic.truth, 0)
    clinic.visits["on"] = clinic.visits.on.dt.floor("D").dt.tz_localize("America/New_York").dt.tz_convert("UTC")
    clinic.asked = clinic.asked + 0.5
    assert stated(clinic.fit(timezone="America/New_York")) < 0.6


def test_times_with_and_without_a_zone_need_a_setting(clinic):
    clinic.add_visits(clinic.truth, 0.1)
    labels = clinic.labels.assign(
        **{role: clinic.labels[role].dt.tz_localize("America/Phoenix") for role in ("time", "known")}
    )
    with pytest.raises(InputError, match=r"graph\.timezone"):
        clinic.fit(labels)
    assert stated(clinic.fit(labels, timezone="America/Phoenix")) < 0.6


@pytest.mark.parametrize("has_label_times", [True, False])
def test_overlapping_windows_do_not_foretell_each_other(clinic, has_label_times):
    events = np.cumsum(clinic.random.exponential(120, (200, 1, 20)), axis=2)
    dates = np.arange(200, 260 if has_label_times else 400, 6)
    truth = ((events >= dates[:, None]) & (events < dates[:, None] + 80)).any(axis=2)
    asked = np.tile(dates, 200)
    labels = pd.DataFrame({"id": np.repeat(range(200), len(dates)), "time": day(asked), "label": truth.ravel()})
    clinic.visits = pd.DataFrame({"patient": np.repeat(range(200), 20), "on": day(events.ravel())}).query(
        "on < @day(480)"
    )
    if has_label_times:
        labels["known"] = day(asked + 80)
    else:
        del clinic.roles["known"]
    assert stated(clinic.fit(labels, True)) < 0.6


def test_the_interval_counts_entities(clinic):
    ids = np.repeat(range(40), 50)
    clinic.patients["marker"] = clinic.truth + clinic.random.normal(size=COUNT)
    labels = pd.DataFrame(
        {"id": ids, "time": day(np.tile(np.arange(50), 40)), "known": day(900), "label": clinic.truth[ids]}
    )
    expected = clinic.fit(labels, True).recommended["expected"]
    assert expected["value"] < 0.92 and expected["stderr"] > 0.04


def test_the_model_that_answers_is_the_one_that_was_scored(clinic):
    clinic.patients[["dose", "age"]] = clinic.random.normal(size=(COUNT, 2))
    clinic.truth = (clinic.patients.dose * clinic.patients.age > 0).to_numpy()
    answer = clinic.fit(predict=True)
    assert clinic.real(answer.predictions) > max(0.85, stated(answer) - 0.05)


def test_answers_that_come_at_once_do_not_skew_the_periods(clinic):
    clinic.asked[:750] = clinic.random.integers(100, 400, 750)
    labels = clinic.labels.assign(known=day(clinic.asked + np.where(clinic.truth, 2, 140)))
    answer = clinic.fit(labels.assign(label=labels.label.mask(labels.known > day(400))))
    chances = np.stack(answer.predictions.sort_by("id").to_pandas().probabilities[750:])[:, 1]
    assert abs(stated(answer) - 0.5) < 0.12 and abs(chances.mean() - 0.4) < 0.06


def test_counts_are_numbers_within_their_range(clinic):
    clinic.patients["need"] = clinic.random.gamma(0.5, 5, COUNT)
    clinic.truth = clinic.random.poisson(clinic.patients.need)
    predicted = clinic.fit().predictions.to_pandas().dropna()
    assert "probabilities" not in predicted and predicted.low.min() >= 0 and predicted.prediction.min() >= 0


@pytest.mark.parametrize("signal", ["rare kind", "schedule", "question", "at sign", "ward_id"])
def test_the_one_telling_column_is_read(clinic, signal):
    labels, truth = clinic.labels, clinic.truth
    if signal == "rare kind":
        clinic.visits = pd.concat([clinic.visits] * 5)
        clinic.visits["kind"] = clinic.random.integers(0, 20, len(clinic.visits)).astype(str) + " routine"
        clinic.add_visits(truth, -clinic.random.uniform(1, 90, truth.sum()), kind="emergency")
    elif signal == "schedule":
        clinic.visits = clinic.visits_of(
            np.arange(COUNT),
            -clinic.random.uniform(1, 200, COUNT),
            booked_until=day(clinic.asked + np.where(truth, 10, 50)),
        )
    elif signal == "question":
        labels["fever"] = truth + clinic.random.normal(0, 0.1, COUNT)
    elif signal == "at sign":
        clinic.patients["@level"] = truth + clinic.random.normal(0, 0.1, COUNT)
    else:
        clinic.patients["ward_id"] = 2 * clinic.random.integers(0, 10, COUNT) + truth
    assert clinic.real(clinic.fit(labels).predictions) > 0.9


def test_a_question_may_be_about_the_row_that_has_just_come(clinic):
    clinic.patients = clinic.patients.assign(admitted=day(clinic.asked), marker=clinic.truth * 1.0)
    graph = {"tables": {"patients": {"id": "id", "time": "admitted"}}, "labels": clinic.roles}
    answer = rank(tables={"patients": clinic.patients}, labels=clinic.labels, graph=graph, predict=LINEAR)
    assert clinic.real(answer.predictions) > 0.99


def test_the_saved_model_keeps_past_answers_and_stops_on_new_spellings(clinic):
    clinic.patients["plan"] = clinic.random.choice(["basic", "full"], COUNT)
    ids, asked = np.tile(np.arange(750, COUNT), 5), np.repeat(np.arange(100, 300, 40), 250)
    past = pd.DataFrame({"id": ids, "time": day(asked), "known": day(asked + 30), "label": clinic.truth[ids]})
    model, today = clinic.fit(past).model, clinic.labels[750:]
    assert clinic.real(model.predict(today, clinic.tables)) > 0.99
    clinic.patients["plan"] = clinic.patients.plan.str.upper()
    with pytest.raises(InputError, match="plan"):
        model.predict(today, clinic.tables)


def test_the_saved_model_reads_a_log_whose_invoice_numbers_go_on():
    orders = steady_shop(600)["orders"]
    orders["invoice"] = [f"C{max(row // 3, 10)}" for row in range(len(orders))]  # the first has many lines
    answer = ask({"orders": orders}, "orders.customer_id", none="orders", within="30d", predict=LINEAR)
    assert answer.model.predict(tables={"orders": orders}).sort_by("id") == answer.predictions.sort_by("id")


@pytest.mark.parametrize("form", ["a few lost times", "yyyymmdd", "padded keys", "empty table"])
def test_ordinary_databases_give_the_clean_answer(form):
    tables = steady_shop(150)
    orders = tables["orders"].assign(placed_at=tables["orders"].placed_at.dt.date)
    clean = tables | {"orders": orders, "customers": tables["customers"]}
    changed = {
        "a few lost times": {"orders": pd.concat([orders, orders[:3].assign(placed_at=None)])},
        "yyyymmdd": {"orders": orders.assign(placed_at=[int(f"{each:%Y%m%d}") for each in orders.placed_at])},
        "padded keys": {"orders": orders.assign(customer_id=orders.customer_id.astype(str).str.ljust(6))},
        "empty table": {"returns": orders[:0]},
    }[form]
    answers = (
        ask(each, "customers", count="orders", within="30d", predict=LINEAR) for each in (clean, clean | changed)
    )
    np.testing.assert_allclose(*(each.predictions.sort_by("id")["prediction"] for each in answers), rtol=1e-3)
