"""A wide database, of whose longer paths only the helpful columns are built."""

import numpy as np
import pandas as pd
import pytest

from graphops.blocks import screening
from graphops.blocks.vectors import Vectors
from graphops.predict import selection
from graphops.tables import describe, paths
from graphops_workflows import rank

PEOPLE = 300
MONTHS = 8


@pytest.fixture(autouse=True)
def small_counts_as_wide(monkeypatch):
    monkeypatch.setattr(paths, "WIDE_FROM", 50)
    monkeypatch.setattr(screening, "_CHOSEN_COLUMNS", 4)
    monkeypatch.setattr(selection, "CHOSEN_COLUMNS", 8)
    monkeypatch.setattr(Vectors, "width", lambda *_: 0)


@pytest.fixture(scope="module")
def clinic():
    """Each patient visits one of many doctors each month. The label follows one of the doctors' 30 columns."""
    random = np.random.default_rng(0)
    doctors = pd.DataFrame(random.normal(size=(200, 30))).add_prefix("skill").assign(id=range(200))
    patient, month = np.divmod(np.arange(PEOPLE * MONTHS), MONTHS)
    visits = pd.DataFrame({"patient": patient, "doctor": random.integers(200, size=len(month)), "time": 30 * month})
    visits[[f"reading{number}" for number in range(4)]] = random.normal(size=(len(visits), 4))
    care = doctors.skill7[visits.doctor].groupby(patient).transform(lambda each: each.rolling(4, 1).mean()).to_numpy()
    labels = pd.DataFrame({"id": patient, "time": visits.time + 1, "known": visits.time + 20})
    labels["label"] = 1 * (care + random.normal(0, 0.3, len(care)) > 0)
    return {"patients": pd.DataFrame({"id": range(PEOPLE)}), "doctors": doctors, "visits": visits}, labels


def answered(frames, labels):
    tables = {name: {"id": "id"} for name in ("patients", "doctors")}
    links = {"patient": "patients", "doctor": "doctors"}
    tables["visits"] = {"time": "time", "links": links}
    roles = {"of": "patients", "time": "time", "known": "known"}
    return rank(tables=frames, labels=labels, graph={"tables": tables, "labels": roles}, predict={"model": "linear"})


def probabilities(predictions):
    rows = predictions.to_pandas().set_index(["time", "id"]).sort_index()
    return rows.probabilities.map(lambda each: each[1])


def test_the_helpful_column_is_found_and_a_saved_model_builds_only_what_it_reads(clinic, monkeypatch):
    frames, labels = clinic
    result = answered(frames, labels)
    summary = result.metrics["outputs"]["predictions"]
    assert summary["scores"]["roc_auc"]["value"] > 0.88 and "skill7" in summary["importance"][0]["name"]

    read = set()
    columns_read = describe.columns_read

    def recording(*arguments, **options):
        read.update(column.name for column in columns_read(*arguments, **options))
        return columns_read(*arguments, **options)

    monkeypatch.setattr(describe, "columns_read", recording)
    last = labels[labels.time == labels.time.max()]
    again = probabilities(result.model.predict(last.drop(columns=["label", "known"]), frames))
    np.testing.assert_allclose(again, probabilities(result.predictions)[again.index], atol=1e-5)
    assert "skill7" in read and sum(name.startswith("skill") for name in read) <= 4


def test_random_labels_score_at_chance_and_none_reaches_its_own_prediction(clinic):
    frames, labels = clinic
    random = np.random.default_rng(1)
    labels = labels.assign(label=random.integers(2, size=len(labels)))
    first = answered(frames, labels)
    assert abs(first.metrics["outputs"]["predictions"]["scores"]["roc_auc"]["value"] - 0.5) < 0.06

    # From the fourth month on, the labels become the real ones, which choose other columns.
    second = answered(frames, labels.assign(label=labels.label.mask(labels.time > 90, clinic[1].label)))
    before, after = (probabilities(each.predictions) for each in (first, second))
    np.testing.assert_array_equal(before.loc[:91], after.loc[:91])
    assert before.loc[:91].notna().sum() >= 2 * PEOPLE and not np.allclose(before.loc[211:], after.loc[211:])
