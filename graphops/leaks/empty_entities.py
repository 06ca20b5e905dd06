"""Detects a column that reveals which entities have no events at all, as a total or a tier of a total does.

When events are rare, chance alone leaves some entities without any. If the entities with some value of a legitimate
column have 2 events on average, at least 13% of them have none. Among those with a positive total, none do.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import pdtr

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import BY_CHANCE, binned, group_means
from graphops.leaks.thresholds import RARER


def columns_that_reveal_activity(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that have a value which occurs only on entities with events."""
    for panel in evidence.panels:
        for count_column in evidence.counts:
            counts = np.expm1(np.nan_to_num(panel.final[:, count_column])).round()
            for column in evidence.undated:
                values = panel.final[:, column]
                if not evidence.features[column].is_dated and (found := missing_empty_entities(values, counts)):
                    yield Finding(
                        evidence.suspects[column],
                        f"it seems to be computed from the events. Among the entities with certain values of it, "
                        f"{found[0]:.0f} have no events, where chance alone would give {found[1]:.0f}",
                    )


def missing_empty_entities(values: np.ndarray, counts: np.ndarray) -> tuple[float, float] | None:
    """Return the observed and the expected number of entities without events, if far too few are observed.

    All bins of `values` are counted, except the one with the fewest events on average. A Poisson process leaves a share
    of exp(-mean) without events, and a mixture of rates or bursts of events only raise that share.
    """
    total_empty = np.count_nonzero(counts == 0)
    if not total_empty or pdtr(total_empty, len(counts) * np.exp(-counts.mean())) < BY_CHANCE:
        return None  # Entities are created with their first event, so few of any kind are without events.
    bins = binned(values, values)
    means = group_means(bins, counts)
    is_active = means > means[np.bincount(bins) > 0].min()
    observed = np.bincount(bins, counts == 0)[is_active].sum()
    expected = (np.bincount(bins) * np.exp(-means))[is_active].sum()
    return (observed, expected) if RARER * observed < expected and pdtr(observed, expected) < BY_CHANCE else None
