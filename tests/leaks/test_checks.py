"""Each leakage check alone, on a leak of its own kind and on honest columns that resemble it."""

import numpy as np
import pytest

from graphops.leaks import thresholds
from graphops.leaks.collider import collision
from graphops.leaks.empty_entities import missing_empty_entities
from graphops.leaks.evidence import Evidence, Panel
from graphops.leaks.items import ItemEvents, judge_grouping
from graphops.leaks.open_questions import is_constant_on_open, likeness_to_one_outcome
from graphops.leaks.statistics import BY_CHANCE, Labels, encode_ranks_and_bins, ranked
from graphops.leaks.summaries import unexplained
from graphops.leaks.unproven import follows_the_count_alone
from graphops.leaks.vanished import decline_of, vanished_values
from graphops.tables.features import RECENCY, Feature, Origin

COUNT = 2000


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(request.param)


def thirds(values):
    return np.digitize(values, np.quantile(values, [1 / 3, 2 / 3])).astype(float)


def test_there_are_few_thresholds():
    assert len([name for name in vars(thresholds) if name.isupper()]) <= 15


def test_a_value_vanishes_only_if_every_earlier_date_had_it(random):
    def decline(*shares):
        return decline_of([random.random(300) < share for share in shares])

    assert decline(0.01, 0.1, 0.2, 0.3).p_value < BY_CHANCE
    assert decline(0.0, 0.0, 0.9, 0.0) is None  # a campaign of one month
    assert decline(0.2, 0.25, 0.3, 0.4) is None  # a cohort that thins out


@pytest.mark.parametrize(("vanishing", "is_blamed"), [(1, True), (2, False)])
def test_a_value_vanishes_from_an_entitys_own_rows_and_not_from_those_of_its_peers(random, vanishing, is_blamed):
    origin = Origin("tracks", "composer")
    features = [Feature(None, ("sales",), RECENCY, is_dated=True)]
    features += [Feature(origin, path, is_category=True) for path in [("tracks",), ("tracks", "genre_id", "tracks")]]
    dates = [np.column_stack([random.random(300), random.random((300, 2)) < 0.5]) for _ in range(4)]
    dates[0][:, vanishing] = 0
    panels = [Panel(dates[0], dates[1:])]
    labels = Labels(random.random(300), np.zeros(300, int), np.arange(300))
    evidence = Evidence(features, {1: origin, 2: origin}, dates[1], [labels], np.arange(2), dates[0], panels)
    assert any(vanished_values(evidence, deciding=[origin])) == is_blamed


def test_only_a_total_is_explained_by_the_final_events_alone(random):
    rate = random.gamma(2, 3, COUNT)
    early = random.poisson(rate)
    final = early + random.poisson(rate)
    columns = np.column_stack([final, thirds(final), rate, random.random(COUNT)])
    now, before = (unexplained(columns, counts[:, None], counts[:, None]) for counts in (final, early))
    assert list(before > thresholds.BETTER_EXPLAINED * (now + thresholds.ROUNDING)) == [True, True, False, False]


def test_a_tier_of_the_total_is_a_collider_and_a_tier_of_the_rate_is_not(random):
    rate = random.gamma(10, 0.4, COUNT)
    early, late = random.poisson(rate, (2, COUNT))

    def correlation(column):
        return collision(
            ranked(early[:, None]), ranked(late[:, None]), encode_ranks_and_bins(column[:, None]), np.empty((COUNT, 0))
        )

    assert correlation(thirds((early + late) * random.lognormal(0, 0.15, COUNT))) < -0.15
    assert correlation(thirds(rate)) is None and correlation(rate) is None


def test_only_a_summary_knows_who_has_no_events(random):
    rate = random.gamma(1, 1, COUNT)
    counts = random.poisson(rate)
    assert missing_empty_entities(counts * random.lognormal(0, 1, COUNT), counts)[0] == 0
    assert missing_empty_entities(rate, counts) is None and missing_empty_entities(thirds(rate), counts) is None
    assert missing_empty_entities(thirds(rate), counts + 1) is None  # Each entity came with its first event.


def test_a_summary_knows_who_has_no_events_where_all_have_one_rate(random):
    for counts in random.poisson(1.5, (5, COUNT)):
        assert missing_empty_entities(np.sign(counts).astype(float), counts)[0] == 0


def test_a_cause_shows_in_how_long_the_events_took(random):
    rate, age = random.gamma(2, 2, COUNT), random.uniform(0.1, 2, COUNT)
    counts = random.poisson(rate * age)

    def follows(column):
        return follows_the_count_alone(encode_ranks_and_bins(column[:, None]), np.log1p(counts)[:, None], age[:, None])

    assert follows(counts + random.normal(0, 3, COUNT))
    assert not follows(rate) and not follows(random.random(COUNT))


def test_open_questions_may_not_all_look_like_one_outcome(random):
    periods = np.repeat(np.arange(4), COUNT)
    labels = Labels((random.random(len(periods)) < 0.4) * 1.0, periods, np.arange(len(periods)))
    marker = labels.outcomes + random.normal(0, 1, len(periods))
    alike = (random.random(COUNT) < 0.4) + random.normal(0, 1, COUNT)

    def likeness(values, open_values):
        return likeness_to_one_outcome(values, labels, open_values, np.arange(5.0), has_rhythm=False)

    assert likeness(marker, random.normal(0, 1, COUNT)) == pytest.approx(1, abs=0.3)
    assert likeness(marker, alike) == 0
    assert likeness(marker - 0.3 * periods, alike - 0.3 * 4) == 0  # a steady trend
    assert is_constant_on_open(marker, labels, np.full(100, np.nan)) and not is_constant_on_open(marker, labels, alike)


def test_a_category_that_went_out_of_use_is_no_leak(random):
    periods = np.repeat(np.arange(12), 200)
    labels = Labels((random.random(len(periods)) < 0.4) * 1.0, periods, np.arange(len(periods)))
    assert is_constant_on_open(labels.outcomes, labels, np.zeros(100))
    assert not is_constant_on_open(labels.outcomes * (periods < 10), labels, np.zeros(100))


def test_a_column_that_was_made_from_the_items_is_told_from_a_taste(random):
    taste = random.integers(0, 20, COUNT)
    items = np.where(random.random((COUNT, 6)) < 0.2, taste[:, None], random.integers(0, 20, (COUNT, 6)))
    events = ItemEvents(np.repeat(np.arange(COUNT), 6), items.ravel(), np.tile(np.arange(6.0), COUNT))
    favourite = np.array([(np.bincount(own, minlength=20) + random.random(20)).argmax() for own in items])
    assert "latest events" in judge_grouping(items[:, -1], events)
    assert "effect of the events" in judge_grouping(favourite, events)
    assert judge_grouping(taste, events) is None and judge_grouping(random.integers(0, 5, COUNT), events) is None
