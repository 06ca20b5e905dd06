"""The Elo-like ratings of the two parties to each event."""

import numpy as np
import pyarrow as pa
import pytest

from graphops.blocks.ratings import STRENGTH, TENDENCY, Rater, Rating


def rated(kind, events, cuts=()):
    """Return the ratings of the first and of the second party after each event."""
    rating = Rating(kind, ["first", "second"], ["outcome"])
    rater = Rater(rating)
    parts = [rater.rate(events.take(rows)) for rows in np.split(np.arange(len(events)), cuts)]
    return [np.concatenate([part[rating.name(key, "outcome")] for part in parts]) for key in rating.keys]


def latest(parties, ratings):
    return np.array([ratings[parties == party][-1] for party in np.unique(parties)])


@pytest.fixture(scope="module")
def league():
    """Teams meet only those of about their own strength, so nearly all of them win about as often as they lose."""
    rng = np.random.default_rng(0)
    home = rng.integers(0, 30, 12_000)
    away = home + rng.choice([-6, -3, -1, 1, 3, 6], len(home))
    home, away = (side[(away >= 0) & (away < 30)] for side in (home, away))
    margins = (home - away) / 10 + 0.3 + rng.normal(0, 0.5, len(home))
    return pa.table({"first": home, "second": away, "outcome": margins})


def test_a_strength_allows_for_the_opponents(league):
    home = league["first"].to_numpy()
    middle = slice(6, 24)
    means = np.bincount(home, league["outcome"]) / np.bincount(home)
    assert np.corrcoef(means[middle], np.arange(30)[middle])[0, 1] < 0.6
    assert np.corrcoef(latest(home, rated(STRENGTH, league)[0])[middle], np.arange(30)[middle])[0, 1] > 0.9


def test_a_tendency_belongs_to_one_role():
    rng = np.random.default_rng(0)
    kindness, quality = rng.normal(size=(2, 40))
    raters, rated_ones = rng.integers(0, 40, (2, 4000))
    events = pa.table({"first": raters, "second": rated_ones, "outcome": 3 + kindness[raters] + quality[rated_ones]})
    first, second = rated(TENDENCY, events)
    assert np.corrcoef(latest(raters, first), kindness)[0, 1] > 0.98
    assert np.corrcoef(latest(rated_ones, second), quality)[0, 1] > 0.98


@pytest.mark.parametrize("kind", [STRENGTH, TENDENCY])
def test_neither_later_events_nor_the_sharding_change_a_rating(league, kind):
    events = league[:6000]
    whole = np.array(rated(kind, events))
    np.testing.assert_array_equal(rated(kind, events, [1, 17, 17, 5003]), whole)
    np.testing.assert_array_equal(rated(kind, events[:4999]), whole[:, :4999])


def test_an_event_without_one_of_its_parties_is_not_rated():
    events = pa.table({"first": [1, None, 1], "second": [2, 2, 2], "outcome": [0.0, 9.0, 1.0]})
    first, second = rated(STRENGTH, events)
    np.testing.assert_allclose(first, [0, np.nan, 0.5 / 3])
    np.testing.assert_allclose(second, -first)
