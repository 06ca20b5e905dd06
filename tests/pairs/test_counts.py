"""Decayed counts, against a direct sum over the earlier events."""

import numpy as np
import pytest

from graphops.pairs.counts import DecayedCounter, PairCounts, half_lives_for, pair_keys


def count_pairs(events, pairs, half_lives):
    event_sources, event_targets, times = events
    sources, targets, moments = pairs
    by_pair = DecayedCounter.of(pair_keys(event_sources, event_targets), times, half_lives)
    by_source = DecayedCounter.of(event_sources, times, half_lives)
    by_target = DecayedCounter.of(event_targets, times, half_lives)
    return PairCounts.read(
        lambda first, second: by_pair.count(pair_keys(first, second), moments),
        lambda nodes: by_source.count(nodes, moments),
        lambda nodes: by_target.count(nodes, moments),
        sources,
        targets,
    )


def random_log(seed, rows):
    random = np.random.default_rng(seed)
    return random.integers(-3, 4, rows), random.integers(-3, 4, rows), random.integers(0, 60, rows).astype(float)


@pytest.mark.parametrize("rows", [0, 1, 400])
def test_counts_equal_a_direct_sum_over_earlier_events(rows):
    sources, targets, times = random_log(0, rows)
    pairs = random_log(1, 40)
    half_lives = half_lives_for(60)
    counts = count_pairs((sources, targets, times), pairs, half_lives)
    for row, (source, target, moment) in enumerate(zip(*pairs, strict=True)):
        groups = {
            "pair": (sources == source) & (targets == target),
            "reverse": (sources == target) & (targets == source),
            "from_source": sources == source,
            "to_source": targets == source,
            "from_target": sources == target,
            "to_target": targets == target,
        }
        for name, is_in_group in groups.items():
            found = getattr(counts, name)
            ages = moment - times[is_in_group & (times < moment)]
            assert found.total[row] == len(ages)
            np.testing.assert_equal(found.since_last[row], ages.min() if len(ages) else np.nan)
            np.testing.assert_equal(found.since_first[row], ages.max() if len(ages) else np.nan)
            expected = (0.5 ** (ages[:, None] / half_lives)).sum(axis=0)
            np.testing.assert_allclose(found.decayed[row], expected, rtol=1e-4, atol=1e-20)


def test_later_events_change_no_bit():
    log = random_log(2, 2000)
    sources, targets, _ = random_log(3, 50)
    pairs = sources, targets, np.full(50, 30.0)
    earlier = tuple(column[log[2] < 30][::-1] for column in log)
    np.testing.assert_equal(
        count_pairs(log, pairs, half_lives_for(60)), count_pairs(earlier, pairs, half_lives_for(60))
    )
