"""The questions of docs/gallery.md, as they are written, each on a small generated database of its trade."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest

from graphops_workflows.cli import main
from support import ROOT, day, read_results, write_tables

PAGE = (ROOT / "docs/gallery.md").read_text()
COMMANDS = {words[2]: words for words in map(shlex.split, re.findall(r"\*\*.+?\?.*\n\n```sh\n(.+)\n```", PAGE))}
ENTITIES = 40
EVENTS = 600
END = day(360)

# What the product prints for some of the questions. Each database ends within the day before `END`.
SENTENCES = {
    "shop": "Which customers will have no orders in the 30 days from .*\\? Only customers with orders in",
    "forum": "Each user is asked about 1 day after it first appears. Which users will have any posts in the 30 days",
    "airline": "How many flights will each combination of origin and dest have in the 2 weeks from",
    "factory": "For which machines will the highest temperature of their readings in the 2 weeks from .* be above 80",
    "city": "What will be the score of the next inspection of each restaurant in the 2 months from",
}


def trades():
    random = np.random.default_rng(0)

    def things(key, count=ENTITIES, **columns):
        return pd.DataFrame({key: range(count), **{name: np.resize(each, count) for name, each in columns.items()}})

    def log(key, time="created_at", **columns):
        """Return events in order of time. Some entities have far more of them than others."""
        owners = (ENTITIES * random.random(EVENTS) ** 1.5).astype(int)
        return pd.DataFrame({key: owners, time: day(np.sort(random.uniform(0, 360, EVENTS))).floor("s"), **columns})

    def numbers(mean):
        return random.gamma(4, mean / 4, EVENTS).round(1)

    def choices(values):
        return random.choice(values, EVENTS)

    def with_step(rows, key, name, days, *, is_planned=False):
        """Add a key, and the time of a later step. Unless that is planned, it is empty until it has come."""
        times = rows.created_at + pd.to_timedelta(days, "D").round("s")
        return rows.assign(**{key: range(EVENTS), name: times if is_planned else times.where(times < END)})

    def until(days, values):
        return pd.array(np.where(np.arange(EVENTS) < EVENTS * days / 360, values, None), "boolean")

    joined = random.uniform(0, 355, 150)
    posters = random.integers(0, 150, EVENTS)
    posted = pd.DataFrame({"user_id": posters, "created_at": day(joined[posters] + random.exponential(60, EVENTS))})
    posted = posted[posted.created_at < END]
    gifts = posted.rename(columns={"user_id": "donor_id"}).assign(amount=numbers(20)[: len(posted)])
    shipments = with_step(log("client_id"), "shipment_id", "delivered_at", numbers(15))
    ends = {"origin": choices(["AMS", "LIS", "OSL"]), "dest": choices(["JFK", "GRU", "NBO", "SIN"])}
    lines = {"order_id": choices(EVENTS), "product_id": choices(9), "quantity": 1 + choices(5)}
    transfers = log("sender_account_id", receiver_account_id=choices(ENTITIES), amount=numbers(90))
    return {
        "shop": {"customers": things("customer_id"), "orders": log("customer_id")},
        "pharmacy": {
            "patients": things("patient_id"),
            "drugs": things("drug_id", 9, kind=["antibiotic", "statin"]),
            "prescriptions": log("patient_id", drug_id=choices(9)),
        },
        "insurer": {
            "clients": things("client_id", 30),
            "policies": things("policy_id", client_id=range(30)),
            "claims": log("policy_id"),
        },
        "forum": {"users": things("user_id", 150, joined_at=day(joined)), "posts": posted},
        "telecom": {
            "subscribers": things("subscriber_id", tariff=["prepaid", "contract"]),
            "calls": log("subscriber_id", minutes=numbers(15)),
        },
        "factory": {"machines": things("machine_id"), "readings": log("machine_id", temperature=numbers(70))},
        "wholesaler": {
            "clients": things("client_id"),
            "products": things("product_id", 9, price=[2.5, 8, 30]),
            "orders": log("client_id", order_id=range(EVENTS)),
            "lines": pd.DataFrame(lines),
        },
        "books": {
            "customers": things("customer_id"),
            "invoices": with_step(log("customer_id", amount=numbers(99)), "invoice_id", "paid_at", numbers(25)),
        },
        "airline": {"flights": log("crew", "departed_at", **ends, delay=numbers(15))},
        "hotels": {
            "hotels": things("hotel_id"),
            "bookings": with_step(log("hotel_id"), "booking_id", "check_in", numbers(30), is_planned=True),
        },
        "software": {"accounts": things("account_id"), "logins": log("account_id")},
        "bank": {"accounts": things("account_id"), "transfers": transfers},
        "charity": {"gifts": gifts},
        "city": {"restaurants": things("restaurant_id"), "inspections": log("restaurant_id", score=numbers(20))},
        "library": {"members": things("member_id"), "loans": log("member_id", genre=choices(["crime", "art", "law"]))},
        "music": {"listeners": things("listener_id"), "plays": log("listener_id", artist_id=choices(30))},
        "freight": {
            "clients": things("client_id"),
            "shipments": shipments.assign(promised_at=shipments.created_at + pd.Timedelta("15D")),
        },
        "helpdesk": {
            "customers": things("customer_id", plan=["business", "free"]),
            "tickets": with_step(log("customer_id"), "ticket_id", "closed_at", numbers(15)),
        },
        "clinic": {
            "patients": things("patient_id"),
            "appointments": log("patient_id", "starts_at", missed=until(340, choices(4) == 0)),
        },
        "payments": {"payments": log("card", amount=numbers(40), is_fraud=until(350, choices(8) == 0))},
    }


def test_the_page_has_twenty_questions_of_different_trades():
    assert len(COMMANDS) == PAGE.count("```sh") == 20 and COMMANDS.keys() == trades().keys()


@pytest.mark.parametrize("trade", COMMANDS)
def test_the_question_is_answered(trade, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_tables(tmp_path / trade, trades()[trade])
    program, *arguments = COMMANDS[trade]
    is_list = "--list" in arguments
    assert (program, main(arguments + ["--set", "predict.model=linear"] * (not is_list))) == ("graphops", 0)
    assert len(pd.read_parquet("out/neighbours" if is_list else "out/predictions"))
    assert pd.read_parquet("out/backtest").label.astype(str).nunique() > 1
    assert re.match(SENTENCES.get(trade, ".*\\?"), read_results(tmp_path / "out")["question"]["sentence"])
