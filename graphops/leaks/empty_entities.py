"""The check for a column that knows which entities have no events at all, as a total or a tier of one does.

Where events are few, chance alone leaves some entities without any, whatever their cause. If those with some value of
an honest column have 2 events on average, at least 13% of them have none. Of those with a positive total, none do.
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import pdtr

from graphops.leaks.evidence import Evidence
from graphops.leaks.finding import Finding
from graphops.leaks.statistics import BY_CHANCE, binned, group_means
from graphops.leaks.thresholds import RARER


def never_empty(evidence: Evidence) -> Iterator[Finding]:
    """Yield the undated columns that have a value which only entities with events get."""
    for panel in evidence.panels:
        for count in evidence.counts:
            counts = np.expm1(np.nan_to_num(panel.final[:, count])).round()
            for column in evidence.undated:
                values = panel.final[:, column]
                if not evidence.features[column].is_dated and (found := missing_empty_entities(values, counts)):
                    yield Finding(
                        evidence.suspects[column],
                        f"it seems to be computed from the events. Some of its values are on {found[0]:.0f} entities "
                        f"without any, where chance alone would leave {found[1]:.0f}",
                    )


def missing_empty_entities(values: np.ndarray, counts: np.ndarray) -> tuple[float, float] | None:
    """Return how many entities without events some values have and how many they should have, if far too few do.

    A Poisson process leaves a share of exp(-mean) empty, and any mixture of them or any bursts leave more.
    """
    all_empty = (counts == 0).sum()
    if not all_empty or pdtr(all_empty, len(counts) * np.exp(-counts.mean())) < BY_CHANCE:
        return None  # Most entities come with their first event.
    bins = binned(values, values)
    means = group_means(bins, counts)
    is_busy = means > means[np.bincount(bins) > 0].min()
    empty = np.bincount(bins, counts == 0)[is_busy].sum()
    expected = (np.bincount(bins) * np.exp(-means))[is_busy].sum()
    return (empty, expected) if RARER * empty < expected and pdtr(empty, expected) < BY_CHANCE else None
