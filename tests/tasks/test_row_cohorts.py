"""Row questions about rows that come in cohorts, such as the students of a running course."""

import numpy as np
import pandas as pd
import pytest

from graphops.tables.clocks import DAY
from graphops.tasks.row_cohorts import class_link, dates_like_today
from graphops_workflows import ask

START = pd.Timestamp("2021-01-01")
THIS_YEAR = pd.Timestamp("2023-01-01")
QUICK = {"predict": {"model": "linear"}}


def days(values):
    return pd.to_timedelta(values, unit="D")


def like_today(times, today, horizon, **options):
    times = np.sort(times[times < today])
    return dates_like_today(times, np.ones(len(times)), times < today - horizon, today, horizon, **options)


@pytest.mark.parametrize("seed", range(5))
def test_a_steady_or_growing_stream_has_no_cohorts(seed):
    draws = np.random.default_rng(seed).random(1500)
    assert like_today(1000 * draws, 1000, 50, is_dated=False) == []
    assert like_today(1000 * draws**0.4, 1000, 50, is_dated=False) == []


def test_the_same_day_of_each_earlier_cohort_is_found():
    rng = np.random.default_rng(0)
    times = 200 * rng.integers(1, 5, 4000) - rng.uniform(0, 50, 4000)
    np.testing.assert_allclose(like_today(times, 830, 140, is_dated=False), [230, 430, 630], atol=3)
    yearly = (365 * rng.integers(0, 2, 300) + rng.integers(0, 80, 300)) * DAY
    assert like_today(yearly, 465 * DAY, 250 * DAY, is_dated=True) == [100 * DAY]


def test_classes_are_new_and_large():
    is_open = np.arange(600) >= 300
    links = {"course": np.arange(600) // 60, "campus": np.arange(600) % 3, "tutor": np.arange(600) // 4}
    assert class_link(links, is_open, ~is_open) == "course"
    assert class_link({"campus": links["campus"]}, is_open, ~is_open) is None


@pytest.fixture(scope="module")
def college():
    """Three years of students. Some leave on any day, and courses are marked differently."""
    rng = np.random.default_rng(0)
    count = 2400
    years = rng.integers(0, 3, count)
    ability = rng.normal(size=count)
    starts = START + days(365 * years)
    last_days = np.where(rng.random(count) < 0.35, rng.integers(1, 200, count), 240)
    passed = np.where(ability + rng.normal(0, 0.5, count) > -0.5, "Pass", "Fail")
    students = pd.DataFrame({"enrolment_id": range(count), "course_id": 4 * years + rng.integers(0, 4, count)})
    students["registered_at"] = starts - days(rng.integers(1, 90, count))
    students["result"] = np.where(last_days < 240, "Withdrawn", passed)
    students["ended_at"] = starts + days(last_days)
    marks = []
    for day in range(10, 240, 20):
        scores = 60 + 10 * ability + rng.normal(0, 15, 12)[students.course_id] + rng.normal(0, 4, count)
        columns = {"enrolment_id": range(count), "marked_at": starts + days(day + rng.integers(0, 5, count))}
        marks.append(pd.DataFrame(columns | {"score": scores})[day + 5 < last_days])
    return students, pd.concat(marks)


def exported(college, day):
    students, marks = college
    end = THIS_YEAR + days(day)
    is_open = students.ended_at >= end
    return {
        "courses": pd.DataFrame({"course_id": range(12)}),
        "enrolments": students.assign(result=students.result.mask(is_open), ended_at=students.ended_at.mask(is_open)),
        "marks": marks[marks.marked_at < end],
    }


def accuracy(students, predictions):
    said = predictions.to_pandas()
    return (said.prediction == students.result[said.id].to_numpy()).mean()


def test_a_running_cohort_gets_its_stated_score_without_a_known_column(college):
    students, _ = college
    tables = exported(college, 75)
    answer = ask(tables | {"enrolments": tables["enrolments"].drop(columns="ended_at")}, "enrolments", outcome="result")
    stated = answer.metrics["outputs"]["predictions"]["scores"]["accuracy"]
    real = accuracy(students, answer.predictions)
    assert real > 0.6 and abs(stated["value"] - real) < 1.96 * stated["stderr"] < 0.06
    assert answer.metrics["question"]["blocks"]["classmates"]

    past = answer.backtest.to_pandas().merge(students, left_on="id", right_on="enrolment_id")
    assert set(past.time.dt.strftime("%F")) == {"2021-03-17", "2022-03-17"}
    # One student in eight had left by then. Those who left since their last mark look like all others.
    assert (past.ended_at < past.time - days(25)).mean() < 0.02
    is_running = tables["enrolments"].result.isna()
    assert abs((past.label == "Withdrawn").mean() - (students.result[is_running] == "Withdrawn").mean()) < 0.04


def test_a_saved_model_answers_the_same_cohort_when_it_is_older(college):
    students, _ = college
    answer = ask(exported(college, 35), "enrolments", outcome="result", known="ended_at", **QUICK)
    assert [each["time"] for each in answer.metrics["outputs"]["predictions"]["periods"]] == ["2022-02-05"]
    later = answer.model.predict(tables=exported(college, 155)).to_pandas()
    assert not later.fallback.any()
    withdrawn = students.result[later.id] == "Withdrawn"
    assert withdrawn.mean() < 0.15  # It was twice that on the first day.
    assert abs(np.stack(later.probabilities)[:, 2].mean() - withdrawn.mean()) < 0.07
