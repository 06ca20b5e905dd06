"""Candidate generation: retrieving items for each question, and computing their ranking features.

A *question* is one entity at one cutoff, and an entity *has had* an item if an event links the two. Several *sources*
each propose their best items, and the union of those is what the ranker orders. An entity's *profile* is a vector to
compare with the items' `vectors`, `traits` or `audience`, which `Catalogue` describes.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from graphops.graph import blocks
from graphops.recommend.catalogue import Catalogue
from graphops.recommend.ends import SelfListing
from graphops.recommend.item_graph import strongest_in_rows
from graphops.recommend.log import (
    EVER,
    LAST_THREE,
    LAST_WINDOW,
    LOOKBACK_PERIODS,
    Histories,
    PairHistories,
    positions_in,
)
from graphops.tables.scan import ID

# The sources of candidates. The one that ranked an item highest is shown to the user as the reason for listing it.
# Features are grouped under the same names, and under ACTIVITY if they describe the entity alone.
OWN, POPULAR, TOGETHER, VECTORS, COLUMNS, REVERSE = SOURCES = (
    "had it before",
    "popular lately",
    "goes with its items",
    "near it in the graph",
    "suits its columns or its taste",
    "has linked to it",
)
ACTIVITY = "its activity"
# The sizes below are judgements. Similarity is scored only against a pool of the most popular and the newest items, so
# that no step costs entities × items.
_POPULAR_POOL_SIZE = 2048
_NEWEST_POOL_SIZE = 256
# How many of an entity's latest items are used for co-occurrence, and for its profile vectors.
_COOCCURRENCE_HISTORY = 30
_PROFILE_HISTORY = 200
_QUANTISATION_LEVELS = 127  # vectors are quantised to the range of int8, so that their products are exact in any batch
_CANDIDATES_AT_ONCE = 1 << 15  # from each source, which bounds the memory of one block of questions


class Candidates(NamedTuple):
    """Candidate (question, item) pairs, sorted by question."""

    questions: np.ndarray  # row numbers in the table of questions
    items: np.ndarray  # positions in the catalogue
    figures: dict[tuple[str, str], np.ndarray]  # the ranking features, by (source, name)
    sources: np.ndarray  # positions in SOURCES

    def matrix(self) -> np.ndarray:
        """Return the features as a float32 matrix with one row for each candidate."""
        return np.column_stack([each.astype(np.float32, copy=False) for each in self.figures.values()])


class Proposer:
    """Generates candidates for lists of length `k`, as of one catalogue's cutoff.

    With `new`, items that the entity has already had are excluded. `among`, if given, holds the keys of the only items
    that may be listed.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        k: int,
        *,
        new: bool,
        among: np.ndarray | None = None,
        self_listing: SelfListing = "by habit",
    ) -> None:
        self.catalogue = catalogue
        self._new = new
        self._self_listing = self_listing
        self._count = max(2 * k, 24)  # the candidates to take from a source; a judgement
        self._is_allowed = np.ones(len(catalogue), bool) if among is None else np.isin(catalogue["keys"], among)
        self.block_rows = _CANDIDATES_AT_ONCE // self._count
        counts = catalogue["counts"]
        by_popularity = np.lexsort((-counts[:, EVER], -counts[:, LAST_THREE], -counts[:, LAST_WINDOW]))
        self._popularity_rank = np.argsort(by_popularity)
        newest = np.lexsort((catalogue["entities"], np.where(catalogue["entities"] > 0, -catalogue["first"], -np.inf)))
        popular, fresh = (order[self._is_allowed[order]] for order in (by_popularity, newest))
        popular = popular[: max(_POPULAR_POOL_SIZE, 2 * self._count)]
        self._pool = np.append(popular, fresh[~np.isin(fresh, popular)][:_NEWEST_POOL_SIZE])
        self._pool_position = np.full(len(catalogue), -1)
        self._pool_position[self._pool] = np.arange(len(self._pool))
        self._item_vectors: dict[str, np.ndarray] = {
            name: _quantise(catalogue[name]) for name in ("vectors", "traits", "audience") if name in catalogue.arrays
        }
        self._vector_norms = np.linalg.norm(catalogue["vectors"], axis=1)

    def __call__(self, questions: pa.Table, histories: Histories) -> Candidates:
        """Return the questions' candidates. They must be sorted by distinct entity, and `histories` must be theirs."""
        catalogue = self.catalogue
        size = len(questions)
        entities = questions[ID].to_numpy()
        pairs, received = histories  # `received` has the reversed pairs, if the items are entities too
        rows = entities.searchsorted(pairs.entities)
        items = catalogue["keys"].searchsorted(pairs.items)
        recency_ranks = pairs.places
        recency_weights = 1 / np.sqrt(1 + catalogue.moment.windows_since(pairs.last))

        def history(latest: int) -> sparse.csr_array:
            is_recent = recency_ranks < latest
            return sparse.csr_array(
                (recency_weights[is_recent], (rows[is_recent], items[is_recent])), (size, len(catalogue))
            )

        cooccurrence = history(_COOCCURRENCE_HISTORY) @ self._companions
        weighted_history = history(_PROFILE_HISTORY)
        cooccurrence.sort_indices()
        profiles = {name: _quantise(weighted_history @ catalogue[name]) for name in ("vectors", "traits")}
        if "audience" in self._item_vectors:
            profiles["audience"] = _quantise(catalogue.traits_of(questions))
        interactions = self._positions_of(pairs, entities)

        proposed = self._proposals(interactions, pairs, cooccurrence, profiles)
        if received is not None:
            received = received.take(positions_in(catalogue["keys"], received.items) >= 0)
            reverse = self._positions_of(received, entities)
            listable = self._listable(reverse, interactions)
            proposed += [(REVERSE, best) for best in self._most_frequent_and_latest(listable, received)]
        if received is not None and self._self_listing != "freely":
            # An entity is a candidate for itself only if it has had itself before. With "never", such events have
            # been removed from the log.
            itself = positions_in(catalogue["keys"], entities)[:, None]
            proposed = [(source, np.where((best == itself) & (source != OWN), -1, best)) for source, best in proposed]
        candidate_rows, candidate_items, sources = _merge_proposals(proposed, len(catalogue))
        pair_positions = _entries(interactions, candidate_rows, candidate_items) - 1
        features = _history_features(OWN, pairs, pair_positions, catalogue)
        if received is not None:
            features |= _history_features(
                REVERSE, received, _entries(reverse, candidate_rows, candidate_items) - 1, catalogue
            )
            features[REVERSE, "waiting"] = features[OWN, "last"] - features[REVERSE, "last"]
        features |= _activity_features(pairs, rows, candidate_rows, size, catalogue)
        features |= {(POPULAR, name): values[candidate_items] for name, values in self._item_features.items()}
        closeness = _entries(cooccurrence, candidate_rows, candidate_items)
        features |= {
            (TOGETHER, "sum"): closeness,
            (TOGETHER, "share"): _relative_to_best(closeness, candidate_rows, size),
        }
        for name in ("vectors", "traits", "audience"):
            cosines = (
                np.einsum("ij,ij->i", profiles[name][candidate_rows], self._item_vectors[name][candidate_items])
                if name in profiles
                else np.zeros_like(candidate_rows)
            )
            features[VECTORS if name == "vectors" else COLUMNS, name] = cosines / _QUANTISATION_LEVELS**2
        products = features[VECTORS, "vectors"] * self._vector_norms[candidate_items]
        features[VECTORS, "share"] = _relative_to_best(products, candidate_rows, size)
        return Candidates(candidate_rows, candidate_items, features, sources)

    def _positions_of(self, pairs: PairHistories, entities: np.ndarray) -> sparse.csr_array:
        """Return an entity × item matrix of each pair's position in `pairs`, plus 1 so that 0 can mean no pair."""
        places = entities.searchsorted(pairs.entities), self.catalogue["keys"].searchsorted(pairs.items)
        positions = sparse.csr_array((np.arange(1, len(pairs.items) + 1), places), (len(entities), len(self.catalogue)))
        positions.sort_indices()
        return positions

    def _listable(self, entries: sparse.csr_array, interactions: sparse.csr_array) -> sparse.csr_array:
        """Return an entity × item matrix without the items that each entity has had, if only new ones are listed."""
        return entries - entries * (interactions > 0) if self._new else entries

    def _most_frequent_and_latest(self, positions: sparse.csr_array, pairs: PairHistories) -> Iterator[np.ndarray]:
        """Yield each question's most frequent items among the pairs at those positions, and then its latest."""
        ages = self.catalogue.moment.windows_since(pairs.last)
        by_frequency = pairs.counts[:, EVER] + 1 / (2 + ages)  # recency breaks ties
        by_recency = 1 / (1 + ages)
        for strengths in (by_frequency, by_recency):
            had = sparse.csr_array(
                (strengths[positions.data - 1], positions.indices, positions.indptr), positions.shape
            )
            yield strongest_in_rows(had @ self._allowed, self._count + self._count // 2)[0]

    @cached_property
    def _allowed(self) -> sparse.dia_array:
        """A diagonal matrix that removes the items which may not be listed."""
        return sparse.diags_array(self._is_allowed.astype(float))

    def _proposals(
        self,
        interactions: sparse.csr_array,
        pairs: PairHistories,
        cooccurrence: sparse.csr_array,
        profiles: dict[str, np.ndarray],
    ) -> list[tuple[str, np.ndarray]]:
        """Return (source, items) pairs, where `items` has a row for each question: best first, padded with -1."""
        count = self._count
        rows, items = interactions.nonzero()
        is_excluded = np.zeros((interactions.shape[0], len(self._pool)), bool)
        if self._new:
            in_pool = self._pool_position[items]
            is_excluded[rows[in_pool >= 0], in_pool[in_pool >= 0]] = True
        proposed = [] if self._new else [(OWN, best) for best in self._most_frequent_and_latest(interactions, pairs)]
        # The pool starts with the most popular items. Look far enough into it to skip every excluded one.
        pool_depth = min(len(self._pool), count + int(is_excluded.sum(axis=1).max(initial=0)))
        first_allowed = np.argsort(is_excluded[:, :pool_depth], axis=1, kind="stable")[:, :count]
        popular = np.where(np.take_along_axis(is_excluded, first_allowed, 1), -1, self._pool[first_allowed])
        proposed.append((POPULAR, popular))
        companions = self._listable(cooccurrence, interactions) @ self._allowed
        proposed.append((TOGETHER, strongest_in_rows(companions, count)[0]))
        for name, profile in profiles.items():
            if profile.any() and len(self._pool):
                scores = profile @ self._item_vectors[name][self._pool].T
                scores *= self._vector_norms[self._pool] if name == "vectors" else self._weights[name]
                scores[is_excluded] = 0
                source = VECTORS if name == "vectors" else COLUMNS
                wanted = count if name == "vectors" else count // 3
                proposed.append((source, self._best_in_pool(scores, wanted)))
        return proposed

    def _best_in_pool(self, scores: np.ndarray, count: int) -> np.ndarray:
        """Return each row's `count` best items of the pool, with -1 in place of any whose score is not positive."""
        count = min(count, scores.shape[1])
        best = np.argpartition(scores, -count, axis=1)[:, -count:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)
        return np.where(np.take_along_axis(scores, best, 1) > 0, self._pool[best], -1)

    @cached_property
    def _weights(self) -> dict[str, np.ndarray]:
        """Weights on the pool's items, which favour little-used ones for `traits` and popular ones for `audience`."""
        counts = self.catalogue["counts"][self._pool]
        return {"traits": 1 + 0.05 / (1 + counts[:, EVER]), "audience": np.sqrt(counts[:, LAST_THREE])}

    @cached_property
    def _companions(self) -> sparse.csr_array:
        """The sparse item × item matrix of co-occurrence similarities."""
        items = self.catalogue["companions"]
        closeness = self.catalogue["closeness"]
        rows, places = np.nonzero(items >= 0)
        return sparse.csr_array((closeness[rows, places], (rows, items[rows, places])), (len(items), len(items)))

    @cached_property
    def _item_features(self) -> dict[str, np.ndarray]:
        """The features that depend on the item alone: its popularity, trend, repeat rate and age."""
        catalogue = self.catalogue
        counts = self.catalogue["counts"]
        shares = counts / counts.sum(axis=0).clip(1)
        features = dict(zip(LOOKBACK_PERIODS, shares.T, strict=True)) | {"rank": self._popularity_rank}
        features["trend"] = (shares[:, LAST_WINDOW] + 1e-9) / (shares[:, LAST_THREE] + 1e-9)
        # This is the share of its entities that came back for it, smoothed towards a tenth.
        features["repeated"] = (catalogue["repeaters"] + 0.5) / (catalogue["entities"] + 5)
        features |= {name: catalogue.moment.windows_since(catalogue[name]).clip(max=1e9) for name in ("first", "last")}
        if "own counts" in catalogue.arrays:  # The items are entities too, and an active one is likelier to be chosen.
            own_shares = catalogue["own counts"] / catalogue["own counts"].sum(axis=0).clip(1)
            features |= {f"own {name}": values for name, values in zip(LOOKBACK_PERIODS, own_shares.T, strict=True)}
            features["own last"] = catalogue.moment.windows_since(catalogue["own last"]).clip(max=1e9)
        return {name: values.astype(np.float32) for name, values in features.items()}


def monotone_constraint(source: str, name: str) -> int:
    """Return a feature's monotone constraint: 1 if it may only raise a score, -1 if only lower it, or 0 for none."""
    if source not in (OWN, REVERSE, POPULAR):
        return int(source != ACTIVITY)
    if name == "rank":
        return -1
    return int(name == "pace" or (name in LOOKBACK_PERIODS and (source, name) != (POPULAR, "ever")))


def _quantise(vectors: np.ndarray) -> np.ndarray:
    """Normalise each row, and round it to whole numbers of at most `_QUANTISATION_LEVELS`."""
    norms = np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-20)
    return np.round(_QUANTISATION_LEVELS * vectors / norms).astype(np.float32)


def _merge_proposals(proposed: list[tuple[str, np.ndarray]], items: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Deduplicate the proposals, and return the question, the item and the source of each candidate.

    The source is the one that ranked the item highest, except that the entity's own history always wins. Question,
    item, rank and source are packed into one integer, so that a single sort does the work.
    """
    packed = []
    for source, best in proposed:
        rows, ranks = np.nonzero(best >= 0)
        # Bits 0 to 2 hold the source, bits 3 to 15 the rank (always 0 for OWN), and the higher bits the pair.
        packed.append((rows * items + best[rows, ranks]) << 16 | ranks * (source != OWN) << 3 | SOURCES.index(source))
    ordered = np.sort(np.concatenate(packed))
    ordered = ordered[np.diff(ordered >> 16, prepend=-1) > 0]
    return (ordered >> 16) // items, (ordered >> 16) % items, ordered & 7


def _entries(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return matrix[rows, columns] of a CSR array with sorted indices, with 0 where it has no entry."""
    keys = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr)) * matrix.shape[1] + matrix.indices
    return np.append(matrix.data, 0)[positions_in(keys, rows * matrix.shape[1] + columns)]


def _relative_to_best(values: np.ndarray, questions: np.ndarray, size: int) -> np.ndarray:
    """Return each candidate's value as a share of the highest value among its question's candidates."""
    best = np.full(size, 1e-20)
    np.maximum.at(best, questions, values.astype(float))
    return (values / best[questions]).clip(-1)


def _history_features(
    source: str, pairs: PairHistories, pair: np.ndarray, catalogue: Catalogue
) -> dict[tuple[str, str], np.ndarray]:
    """Return the features of each candidate's past interactions with its entity.

    `pair` is the candidate's position in `pairs`, or -1 if it is not among them.
    """
    first, last = (catalogue.moment.windows_since(times) for times in (pairs.first, pairs.last))
    features = {name: np.append(counts, 0)[pair] for name, counts in zip(LOOKBACK_PERIODS, pairs.counts.T, strict=True)}
    pace = pairs.counts[:, EVER] / (1 + first)  # events per window; "missed" is how many were due since the last
    times = {"first": first, "last": last, "place": pairs.places, "pace": pace, "missed": last * pace}
    features |= {name: np.append(values, np.nan)[pair] for name, values in times.items()}
    return {(source, name): values for name, values in features.items()}


def _activity_features(
    pairs: PairHistories, rows: np.ndarray, candidate_rows: np.ndarray, size: int, catalogue: Catalogue
) -> dict[tuple[str, str], np.ndarray]:
    """Return the features of each candidate's entity: its event counts, repeat rate and time since its last event."""
    features = {
        LOOKBACK_PERIODS[at]: np.bincount(rows, pairs.counts[:, at], size) for at in (LAST_WINDOW, LAST_THREE, EVER)
    }
    features["repeating"] = features["ever"] / np.bincount(rows, minlength=size).clip(1)
    features["last"] = np.full(size, np.nan)
    is_latest = np.diff(rows, prepend=-1) > 0
    features["last"][rows[is_latest]] = catalogue.moment.windows_since(pairs.last[is_latest])
    return {(ACTIVITY, name): values[candidate_rows] for name, values in features.items()}


def proposals(proposer: Proposer, questions: pa.Table, histories: Histories) -> Iterator[tuple[pa.Table, Candidates]]:
    """Yield (questions, candidates) in blocks. The questions share one cutoff, which is that of the histories."""
    questions = questions.sort_by(ID)
    for rows in list(blocks(0, len(questions), proposer.block_rows)) or [slice(0, 0)]:
        yield questions[rows], proposer(questions[rows], histories.of(questions[rows][ID].to_numpy()))
