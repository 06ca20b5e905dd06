"""Row questions about a log of events, each as of its own moment."""

import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from graphops_workflows import ask
from graphops_workflows.cli import main
from support import read_results

START = pd.Timestamp("2024-01-01")
QUESTION = {"outcome": "rating < 0", "age": 0}
SMALL_SAMPLE = {"model": "linear", "rows": 600}


def ratings(count=2000, seed=0):
    """Several events share each hour, so one that saw its own moment would see its neighbours' outcomes."""
    rng = np.random.default_rng(seed)
    sources, targets = rng.integers(0, 60, (2, count))
    rating = np.where(rng.random(count) < np.where(targets < 15, 0.85, 0.05), -5.0, 2.0)
    time = START + pd.to_timedelta(np.sort(rng.integers(0, count // 3, count)), "h") + pd.Timedelta("7min")
    return pd.DataFrame({"src": sources, "dst": targets, "rating": rating, "time": time})


def by_id(table):
    return table.to_pandas().set_index("id").sort_index()


def chances(rows):
    return np.stack(rows.probabilities)[:, 1]


@pytest.fixture(scope="module")
def backtested():
    log = ratings()
    return log, ask({"ratings": log}, "ratings", **QUESTION, predict=SMALL_SAMPLE | {"features": True})


def test_every_event_is_scored_although_few_are_learnt_from(backtested):
    log, answer = backtested
    past = by_id(answer.backtest)
    assert list(past.index) == list(log.index)
    assert past.prediction[100:].notna().all()
    assert roc_auc_score(log.rating[1000:] < 0, chances(past)[1000:]) > 0.85


def test_earlier_outcomes_are_those_of_plain_sql(backtested):
    log, answer = backtested
    features = by_id(answer.features)
    rows = log.reset_index(names="id")  # noqa: F841 (DuckDB reads it)
    joins = {
        "same dst": "b.dst = a.dst",
        "src as dst": "b.dst = a.src",
        "same src and dst": "b.src = a.src and b.dst = a.dst",
        "same src and dst in reverse": "b.src = a.dst and b.dst = a.src",
    }
    for match, condition in joins.items():
        fading = features.filter(
            regex=rf"^number of known outcomes of ratings with the {match} \(half-life [\d.]+ days"
        )
        half_life = float(fading.columns[-1].split()[-2])
        expected = (
            duckdb.connect()
            .sql(
                f"""select count(b.id) as count, avg((b.rating < 0)::int) as share,
            coalesce(sum(0.5 ** ((epoch(a.time) - epoch(b.time)) / 86400 / {half_life})), 0) as faded
            from rows a left join rows b on {condition} and b.time < a.time group by a.id order by a.id"""
            )
            .df()
        )
        np.testing.assert_array_equal(
            features[f"number of known outcomes of ratings with the {match}"], expected["count"]
        )
        share = features[f"share of ratings with the {match} where the outcome is yes"]
        np.testing.assert_allclose(share, expected.share, atol=1e-6)
        np.testing.assert_allclose(fading.iloc[:, -1], expected.faded, rtol=0.02, atol=1e-3)


@pytest.mark.parametrize(("seed", "shards"), [(1, 1), (2, 3)])
def test_no_later_event_and_no_outcome_of_its_moment_changes_a_backtest(backtested, seed, shards):
    log, answer = backtested
    rng = np.random.default_rng(seed)
    moment = log.time[rng.integers(800, 1900)]
    changed = log.copy()
    changed.loc[log.time >= moment, "rating"] *= -1
    for end in ("src", "dst"):
        changed.loc[log.time > moment, end] = rng.integers(0, 60, (log.time > moment).sum())
    again = ask({"ratings": changed}, "ratings", **QUESTION, predict=SMALL_SAMPLE, resources={"shards": shards})
    before, after = (chances(by_id(each.backtest)) for each in (answer, again))
    np.testing.assert_allclose(after[log.time <= moment], before[log.time <= moment], atol=1e-6)
    assert np.abs(after - before)[log.time > moment].max() > 0.1


def test_two_columns_with_the_same_names_in_them_are_rivals():
    rng = np.random.default_rng(0)
    home = rng.integers(0, 40, 3000)
    away = (home + rng.integers(1, 40, 3000)) % 40
    strengths = rng.normal(size=40)
    leads = strengths[home] - strengths[away]
    matches = pd.DataFrame({"host": [f"team {each}" for each in home], "guest": [f"team {each}" for each in away]})
    matches = matches.assign(played_on=START + pd.to_timedelta(np.arange(3000) // 5, "D"), margin=rng.normal(leads))
    answer = ask({"matches": matches}, "matches", outcome="margin > 0", age=0, predict={"model": "linear"})
    output = answer.metrics["outputs"]["predictions"]
    assert roc_auc_score(matches.margin[2000:] > 0, chances(by_id(answer.backtest))[2000:]) > (
        roc_auc_score(matches.margin[2000:] > 0, leads[2000:]) - 0.02
    )
    assert "strength rating" in output["importance"][0]["name"]


def test_a_log_in_several_files_is_numbered_applied_and_checked_night_by_night(tmp_path, capsys):
    log = ratings(2400)
    folder = tmp_path / "tables" / "ratings"
    folder.mkdir(parents=True)

    def run_night(date, *command):
        out = str(tmp_path / date)
        assert main([*command, "--date", date, "--out", out]) == 0
        return main(["check", out, "--history", str(tmp_path / "history")])

    log[:900].to_csv(folder / "1.csv", index=False)
    log[900:1700].to_csv(folder / "2.csv", index=False)
    question = ["--for-each", "ratings", "--outcome", "rating < 0", "--age", "0", "--set", "predict.model=linear"]
    assert run_night("2025-01-01", "ask", str(folder.parent), *question) == 0
    assert list(pd.read_parquet(tmp_path / "2025-01-01/backtest").sort_values("id").time) == list(log.time[:1700])

    apply = ["apply", str(tmp_path / "2025-01-01"), "--tables", str(folder.parent)]
    log.assign(rating=log.rating.mask(log.index >= 1900))[1700:2050].to_csv(folder / "3.csv", index=False)
    assert run_night("2025-01-02", *apply) == 0
    new = pd.read_parquet(tmp_path / "2025-01-02/predictions").sort_values("id")
    assert list(new.id) == list(range(1900, 2050)) and not new.fallback.any()
    assert roc_auc_score(log.rating[1900:2050] < 0, chances(new)) > 0.85

    log.assign(rating=np.random.default_rng(0).permutation(log.rating))[1700:].to_csv(folder / "3.csv", index=False)
    assert run_night("2025-01-03", *apply) == 3
    assert "ROC AUC of predictions/ fell" in "".join(capsys.readouterr())
    assert read_results(tmp_path / "2025-01-03")["outputs"]["predictions"]["scores"]["roc_auc"]["value"] < 0.6
