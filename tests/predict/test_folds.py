"""The folds decide which labels each model may know. No label may reach its own prediction."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from graphops.predict.folds import NO_MODEL, Folds, folds_over_time, recent_rows

seeds = st.integers(0, 2**32)


def timed_labels(seed, rows=600, horizon=10.0):
    """Forty entities, asked about at random times. Each label is known after the horizon."""
    random = np.random.default_rng(seed)
    asked = random.uniform(0, 100, rows).round()
    keys = random.integers(40, size=rows).astype(np.uint64)
    return {"keys": keys, "labels": random.integers(2, size=rows), "asked": asked, "known": asked + horizon}


@given(seeds, st.sampled_from([100, 5000]))
def test_no_model_learns_from_an_entity_that_it_predicts(seed, labels):
    known = timed_labels(seed)
    folds = Folds.for_labels(labels, seed)
    for model in range(folds.count):
        predicted = set(known["keys"][folds.answered_by(known) == model])
        learnt = set(known["keys"][folds.known_to(known, model)])
        assert predicted | learnt == set(known["keys"]) and not predicted & learnt
    assert folds.known_to(known, folds.count).all()


def test_an_unlabelled_row_is_predicted_by_the_final_model_and_learnt_by_none():
    known = {"keys": np.arange(50, dtype=np.uint64), "labels": np.full(50, -1)}
    folds = Folds(5, 0)
    assert (folds.answered_by(known) == 5).all()
    assert not any(folds.known_to(known, model).any() for model in folds.models)


@given(seeds, st.sampled_from([0.0, 3.0, 25.0]))
def test_a_model_knows_only_labels_that_were_known_before_its_first_question(seed, horizon):
    known = timed_labels(seed, horizon=horizon)
    folds, _ = folds_over_time(known, np.array([130.0]), 130.0, seed, has_label_times=True)
    assert folds.starts
    answered_by = folds.answered_by(known)
    for model in set(answered_by) - {NO_MODEL}:
        first_question = known["asked"][answered_by == model].min()
        learnt = folds.known_to(known, model)
        assert learnt.any() and known["known"][learnt].max() <= first_question > known["asked"][learnt].max()
    assert [folds.model_at(cutoff) for cutoff in known["asked"]] == answered_by.tolist()


@given(seeds)
def test_tuning_holds_out_the_latest_rows_and_fits_only_on_labels_known_before_them(seed):
    known = timed_labels(seed)
    is_held, is_earlier = Folds(2, seed, starts=(20.0, 60.0, 110.0)).held_back(known)
    assert 0.15 < is_held.mean() < 0.3
    assert known["known"][is_earlier].max() <= known["asked"][is_held].min()


def test_labels_that_arrive_sooner_when_they_are_positive_wait_for_the_slow_outcome():
    known = timed_labels(0)
    known["known"] = known["asked"] + np.where(known["labels"], 1.0, 20.0)
    arrived = {name: values[known["known"] <= 100] for name, values in known.items()}
    folds, is_mature = folds_over_time(arrived, np.array([100.0]), 100.0, 0, has_label_times=True)
    assert folds.delay == 20
    assert arrived["labels"][~is_mature].all() and abs(arrived["labels"][is_mature].mean() - 0.5) < 0.06


def test_the_headline_leaves_out_the_first_period_and_takes_enough_of_the_latest():
    assert recent_rows(np.repeat([0, 1, 2], 100)).tolist() == [False] * 100 + [True] * 200
    assert recent_rows(np.repeat([0, 1, 2, 3], 400)).tolist() == [False] * 800 + [True] * 800
