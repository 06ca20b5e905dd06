"""The checks for lists: a column of the entities that was made from the very items that they had.

An honest column, such as an age or a region, suits an entity's latest items no better than its earlier ones, and one
suitable item does not make the next less so. `last_bought` fails the first test, and `favourite_category` the second.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from graphops.leaks.finding import Finding
from graphops.leaks.statistics import binned, correlations, group_means
from graphops.leaks.thresholds import COLLIDER, LEAP, LEAST_ROWS, SIGNIFICANCE
from graphops.predict.scaler import as_matrix
from graphops.tables.features import Origin, features_in
from graphops.tables.scan import ID, TIME
from graphops.tasks.base import ENTITY, ITEM

_FOLDS = 5


class Events(NamedTuple):
    """The events of some entities. Entities and items are numbered from 0."""

    entities: np.ndarray
    items: np.ndarray
    times: np.ndarray


def made_from_items(entities: pa.Table, events: pa.Table, at: float, trusted: Collection[Origin]) -> Iterator[Finding]:
    """Yield the columns of the entities that fail either test, on all events or on those before `at`.

    Args:
        entities: Some entities in a random order, with their own columns.
        events: All of their events.
        at: The cutoff of the open questions.
        trusted: The columns that are not checked.
    """
    owners = pc.index_in(events[ENTITY], entities[ID].combine_chunks())
    events = events.filter(owners.is_valid())
    items = np.unique(events[ITEM].to_numpy(), return_inverse=True)[1]
    everything = Events(owners.drop_null().to_numpy(), items, events[TIME].to_numpy())
    is_before = everything.times < at
    logs = [everything] if is_before.all() else [everything, Events(*(each[is_before] for each in everything))]
    for origin, groups in _groupings(entities):
        for log in logs if origin not in trusted else ():
            if evidence := judge_grouping(groups, log):
                yield Finding(origin, evidence)


def _groupings(entities: pa.Table) -> Iterator[tuple[Origin, np.ndarray]]:
    """Yield the category of each entity for each column of categories, and its bin for each column of numbers."""
    categories: dict[Origin, list[tuple[str, int]]] = {}
    for name, feature in features_in(entities).items():
        if feature.origin and feature.is_category:
            categories.setdefault(feature.origin, []).append((name, 0))
        elif feature.origin and not pa.types.is_nested(entities[name].type):
            yield feature.origin, binned(entities[name].to_numpy(), entities[name].to_numpy())
    for origin, columns in categories.items():
        marks = as_matrix(entities, columns) > 0
        yield origin, np.where(marks.any(axis=1), 1 + marks.argmax(axis=1), 0)


def judge_grouping(groups: np.ndarray, events: Events) -> str | None:
    """Return the evidence that the entities' groups were made from their items, if there is any."""
    if len(np.unique(events.entities)) < LEAST_ROWS:
        return None
    suits = _suitability(groups, events)
    order = np.lexsort((events.times, events.entities))
    entities, times, suits = events.entities[order], events.times[order], suits[order]
    first, stop = (entities.searchsorted(entities, side) for side in ("left", "right"))

    def means_of(is_late: np.ndarray) -> tuple[np.ndarray, ...]:
        """Return the entities that have events of both kinds, and how well their early and late items suit them."""
        cells = 2 * entities + is_late
        counts, sums = (np.bincount(cells, each, 2 * len(groups)).reshape(-1, 2) for each in (None, suits))
        who = np.flatnonzero(counts.all(axis=1))
        return who, *(sums[who] / counts[who]).T

    who, earlier, latest = means_of(times == times[stop - 1])
    if len(who) < LEAST_ROWS:
        return None
    lead = latest - earlier
    if lead.mean() > SIGNIFICANCE * lead.std() / len(who) ** 0.5 and latest.mean() > LEAP * earlier.mean():
        return (
            "it seems to be written from the latest events. Entities that are alike in it share their latest items "
            f"{latest.mean():.0%} more of the time than others do, and their earlier ones {max(earlier.mean(), 0):.0%}"
        )
    who, early, late = means_of(times > times[(first + stop - 1) // 2])
    centred = (each - group_means(groups[who], each)[groups[who]] for each in (early, late))
    (correlation,), (error,) = correlations(*(each[:, None] for each in centred))
    if correlation < min(COLLIDER, -SIGNIFICANCE * error):
        return (
            "it seems to be an effect of the events, and no cause. How well an entity's early items suit it, and how "
            f"well its late ones do, have a correlation of {correlation:.2f}"
        )
    return None


def _suitability(groups: np.ndarray, events: Events) -> np.ndarray:
    """Return for each event the share of its item among the events of other entities of its group, less that of all."""
    found = np.zeros(len(events.items))
    shape = groups.max() + 1, events.items.max() + 1
    for fold in range(_FOLDS):
        is_own = events.entities % _FOLDS == fold
        if is_own.all() or not is_own.any():
            continue
        others = groups[events.entities[~is_own]], events.items[~is_own]
        counts = sparse.csr_array((np.ones(len(others[0])), others), shape)
        group, item = groups[events.entities[is_own]], events.items[is_own]
        overall = counts.sum(axis=0)[item] / len(others[0])
        found[is_own] = (counts[group, item] + overall) / (counts.sum(axis=1)[group] + 1) - overall
    return found
