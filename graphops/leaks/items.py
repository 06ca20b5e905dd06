"""Leakage checks for recommendations: they detect an entity column that was computed from the entity's own items.

An item's affinity to a column is how much more often it is chosen by other entities with the same value. For a
legitimate column, such as an age or a region, two things hold. The latest items have no more affinity than earlier
ones, and the affinities of early and late items are not negatively correlated. `last_bought` fails the first test, and
`favourite_category` the second.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from graphops.leaks.finding import Finding
from graphops.leaks.statistics import binned, correlations, group_means
from graphops.leaks.thresholds import COLLIDER_CORRELATION, LEAST_ROWS, MAX_STEP_RATIO, SIGNIFICANCE
from graphops.predict.scaler import as_matrix
from graphops.tables.features import Origin, features_in
from graphops.tables.scan import ID, TIME
from graphops.tasks.base import ENTITY, ITEM

_FOLDS = 5  # Affinities are computed out of fold, so that an entity's own events never count towards them.


class ItemEvents(NamedTuple):
    """The events of some entities. Entities and items are numbered from 0."""

    entities: np.ndarray
    items: np.ndarray
    times: np.ndarray


def made_from_items(entities: pa.Table, events: pa.Table, at: float, trusted: Collection[Origin]) -> Iterator[Finding]:
    """Yield the entity columns that fail either test, on all events or on those before `at`.

    Args:
        entities: A sample of entities in a random order, with their own columns.
        events: All events of those entities.
        at: The cutoff of the open questions.
        trusted: The columns that are not checked.
    """
    entity_rows = pc.index_in(events[ENTITY], entities[ID].combine_chunks())
    events = events.filter(entity_rows.is_valid())
    items = np.unique(events[ITEM].to_numpy(), return_inverse=True)[1]
    all_events = ItemEvents(entity_rows.drop_null().to_numpy(), items, events[TIME].to_numpy())
    is_before = all_events.times < at
    logs = [all_events] if is_before.all() else [all_events, ItemEvents(*(each[is_before] for each in all_events))]
    for origin, groups in _groupings(entities):
        for log in logs if origin not in trusted else ():
            if evidence := judge_grouping(groups, log):
                yield Finding(origin, evidence)


def _groupings(entities: pa.Table) -> Iterator[tuple[Origin, np.ndarray]]:
    """Yield each column with a group number for every entity: its category, or its quantile bin for a number."""
    categories: dict[Origin, list[tuple[str, int]]] = {}
    for name, feature in features_in(entities).items():
        if feature.origin and feature.is_category:
            categories.setdefault(feature.origin, []).append((name, 0))
        elif feature.origin and not pa.types.is_nested(entities[name].type):
            yield feature.origin, binned(entities[name].to_numpy(), entities[name].to_numpy())
    for origin, columns in categories.items():
        one_hot = as_matrix(entities, columns) > 0
        yield origin, np.where(one_hot.any(axis=1), 1 + one_hot.argmax(axis=1), 0)


def judge_grouping(groups: np.ndarray, events: ItemEvents) -> str | None:
    """Return a message with the evidence that the entities' groups were computed from their items, or None."""
    if len(np.unique(events.entities)) < LEAST_ROWS:
        return None
    affinities = _affinities(groups, events)
    order = np.lexsort((events.times, events.entities))
    entities = events.entities[order]
    times = events.times[order]
    affinities = affinities[order]
    first, stop = (entities.searchsorted(entities, side) for side in ("left", "right"))

    def mean_affinities(is_late: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the entities that have both early and late events, and the mean affinity of each kind."""
        cells = 2 * entities + is_late  # Each entity has one cell for its early events, and one for its late ones.
        counts, sums = (np.bincount(cells, each, 2 * len(groups)).reshape(-1, 2) for each in (None, affinities))
        compared = np.flatnonzero(counts.all(axis=1))
        return compared, *(sums[compared] / counts[compared]).T

    compared, earlier, latest = mean_affinities(times == times[stop - 1])
    if len(compared) < LEAST_ROWS:
        return None
    difference = latest - earlier
    if (
        difference.mean() > SIGNIFICANCE * difference.std() / len(compared) ** 0.5
        and latest.mean() > MAX_STEP_RATIO * earlier.mean()
    ):
        return (
            "it seems to be written from the latest events. Entities with the same value of it share their latest "
            f"items {latest.mean():.0%} more of the time than others do, but their earlier items only "
            f"{max(earlier.mean(), 0):.0%} more"
        )
    compared, early, late = mean_affinities(times > times[(first + stop - 1) // 2])
    centred = (each - group_means(groups[compared], each)[groups[compared]] for each in (early, late))
    (correlation,), (error,) = correlations(*(each[:, None] for each in centred))
    if correlation < min(COLLIDER_CORRELATION, -SIGNIFICANCE * error):
        return (
            "it seems to be an effect of the events rather than a cause. The better it matches an entity's early "
            f"items, the worse it matches the late ones, with a correlation of {correlation:.2f}"
        )
    return None


def _affinities(groups: np.ndarray, events: ItemEvents) -> np.ndarray:
    """Return each event's affinity: its item's out-of-fold frequency in the entity's group, minus that overall."""
    affinities = np.zeros(len(events.items))
    shape = groups.max() + 1, events.items.max() + 1
    for fold in range(_FOLDS):
        is_held_out = events.entities % _FOLDS == fold
        if is_held_out.all() or not is_held_out.any():
            continue
        training_cells = groups[events.entities[~is_held_out]], events.items[~is_held_out]
        counts = sparse.csr_array((np.ones(len(training_cells[0])), training_cells), shape)
        group = groups[events.entities[is_held_out]]
        item = events.items[is_held_out]
        overall = counts.sum(axis=0)[item] / len(training_cells[0])
        # The group's frequency is smoothed towards the overall one, with the weight of one event.
        affinities[is_held_out] = (counts[group, item] + overall) / (counts.sum(axis=1)[group] + 1) - overall
    return affinities
