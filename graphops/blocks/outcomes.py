"""Features for a row question: the outcomes of earlier rows with the same customer or category, once they were known.

This is target encoding as of each cutoff. A group is a column that rows share, such as a foreign key or a category. Two
groups that name things of one kind, such as a sender and a receiver, are the row's ends, or its two parties. A match is
one rule for finding related rows, such as "same sender" or "this sender as the receiver". Each match gives counts and
means of the earlier outcomes, both plain and exponentially decayed. `ratings.py` adds ratings of the parties.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphops.blocks.base import Block, BlockContext
from graphops.blocks.ratings import STRENGTH, TENDENCY, Rating, with_ratings
from graphops.pairs import counts
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan
from graphops.tables.clocks import DAY
from graphops.tables.dataset import Dataset
from graphops.tables.features import LAST, Column, Feature, features_in, with_features
from graphops.tables.history import EventHistory, PartialAggregate, ShardEvents
from graphops.tables.joins import Piece, Rows, extended
from graphops.tables.scan import DETAIL, TIME, key_of, times_of
from graphops.tables.timeline import profile_rows
from graphops.tasks.base import Task
from graphops.tasks.row_groups import GROUP, Groups, choose_groups
from graphops.tasks.row_task import RowTask

OUTCOME_COUNT = "count of outcomes"  # If this or a mean has a `window`, it is decayed with that half-life.
OUTCOME_WAIT = "time since an outcome"

_STATISTICS = (LAST, "mean of last 4", "mean of last 16", "mean")
_HALF_LIVES = counts.HALF_LIVES - 1  # The longest would repeat the plain count and mean.
_MOST_DECAYED = 3  # The most outcome columns that get decayed means. An outcome has one column for each class.
_MOST_RATED = 4  # The most columns that get ratings, among those of the outcome and the numbers it is computed from.
_PRIOR_EVENTS = 0.5  # A decayed mean fades to 0 as its events fade, and so tells a recent outcome from an old one.
# The usual number of features from one match, for the estimate in `plan`.
_USUAL_COLUMNS = 2 * len(_STATISTICS) + 2 * _HALF_LIVES + 2
_PAIR = "@pair"  # The key of a match: the key of its one group, or a hash of its two.
_WAIT = "@wait/"  # starts the name of the time since a party's last event in one role
_SECOND = DAY / 86_400
_UNITS = {"days": DAY, "hours": 3600 * _SECOND, "minutes": 60 * _SECOND, "seconds": _SECOND}


class _Match(NamedTuple):
    """A rule for related rows: their values in the groups `theirs` equal this row's values in the groups `mine`.

    Each side is sharded by its first group.
    """

    mine: tuple[str, ...]
    theirs: tuple[str, ...]

    @property
    def path(self) -> str:
        """The match in words, which starts the names of its features."""
        mine, theirs = (" and ".join(names) for names in self)
        if set(self.mine) == set(self.theirs):
            return f"same {mine}" if mine == theirs else f"same {mine} in reverse"
        return f"{mine} as {theirs}"


def _matches(groups: Groups) -> list[_Match]:
    """Return the matches, with those that share a sharding next to each other."""
    matches = []
    for name in (*groups["links"], *groups["categories"]):
        matches.append(_Match((name,), (name,)))
        if name in groups["ends"]:
            matches += [_Match((name,), (other,)) for other in groups["ends"] if other != name]
        if [name] == groups["ends"][:1]:
            ends = tuple(groups["ends"])
            matches += [_Match(ends, ends), _Match(ends, ends[::-1])]
    return matches


@dataclass(frozen=True)
class EarlierOutcomes(Block):
    """The block of counts, means and ratings that are made from the known outcomes of related rows."""

    name = "outcomes"
    order = 10
    needs_target = True

    def width(self, dataset: Dataset, task: Task) -> int:
        if not isinstance(task, RowTask):
            return 0
        return _USUAL_COLUMNS * len(_matches(choose_groups(dataset.tables[task.of])))

    def fit(self, context: BlockContext, rows: Rows) -> Plan[dict[str, Any] | None]:
        """Choose the half-lives and the columns to rate. Return None if the rows share no link or category."""
        questions = context.questions
        if questions.outcomes is None or not _matches(groups := questions.state["columns"]["groups"]):
            return None
        (measured,) = yield from context.tables.joins.each(Rows(questions.outcomes.pieces[:1], 0), _columns_to_rate)
        # A power of two stays the same while the history grows, so later rows seldom change an earlier feature.
        span = 2.0 ** round(math.log2(max(questions.until - questions.start, 1)))
        return {"groups": groups, "rated": measured, "half_lives": counts.half_lives_for(span)[:_HALF_LIVES].tolist()}

    def describe(self, context: BlockContext, rows: Rows, fitted: dict[str, Any]) -> Plan[Rows]:
        """Add the summary of each match, with one shuffle of the questions for each group."""
        joins = context.tables.joins
        outcomes = context.questions.outcomes
        assert outcomes
        ratings = _ratings(fitted["groups"], list(fitted["rated"]))
        if ratings:
            timeline = yield from profile_rows(context.tables, context.of, outcomes, None, keys=(), filled={})
            outcomes = yield from with_ratings(joins, outcomes, timeline, ratings)
        matches = _matches(fitted["groups"])
        rows = rows.map(partial(_with_visible_links, fitted["groups"]["links"]))
        # The rows may already lie in the shards of a link, which saves one shuffle of all their columns.
        if in_place := [match for match in matches if key_of(match.mine[0]) == rows.by]:
            rows = replace(rows, by=GROUP + in_place[0].mine[0])
        sharded: dict[str, Rows] = {}
        for match in dict.fromkeys([*in_place, *matches]):
            their_key = GROUP + match.theirs[0]
            if their_key not in sharded:
                sharded[their_key] = yield from joins.route(outcomes, their_key)
            events = sharded[their_key].map(partial(_with_key, match.theirs))
            summary = _Summary(match, ratings, np.array(fitted["half_lives"]), context.questions.is_dated)
            read = partial(ShardEvents, link=_PAIR)
            rows = yield from joins.join(rows, GROUP + match.mine[0], events, their_key, summary.add_to, read)
        return rows.map(partial(_with_rating_features, ratings, fitted["rated"]))


def _columns_to_rate(writer: BundleWriter, piece: Piece) -> dict[str, str]:
    """Return the columns that get ratings, each with what it measures in words."""
    features = list(features_in(next(piece())).items())[:_MOST_RATED]
    return {name: each.subject + f" {each.category}" * bool(each.category) for name, each in features}


def _ratings(groups: Groups, columns: Sequence[str]) -> list[Rating]:
    """Return the ratings to compute.

    Two ends get both a tendency and a strength. Two other links, as to a user and a film, get only tendencies.
    """
    keys = [GROUP + name for name in groups["ends"] or groups["links"][:2]]
    kinds = [TENDENCY] * (len(keys) == 2) + [STRENGTH] * bool(groups["ends"])
    return [Rating(kind, keys, columns) for kind in kinds]


def _with_visible_links(links: Sequence[str], rows: pa.Table) -> pa.Table:
    """Take each link as the paths read it. The leakage checks also describe rows before they exist, without links."""
    return extended(rows, {GROUP + link: rows[key_of(link)] for link in links if key_of(link) in rows.column_names})


def _with_key(names: Sequence[str], rows: pa.Table) -> pa.Table:
    """Add the key of one group, or of a pair of them."""
    keys = [rows[GROUP + name] for name in names]
    if len(keys) == 1:
        return extended(rows, {_PAIR: keys[0]})
    hashes = counts.pair_keys(*(key.fill_null(0).to_numpy() for key in keys))
    is_null = pc.or_(*(key.is_null() for key in keys)).to_numpy()
    return extended(rows, {_PAIR: pa.array(hashes.view(np.int64), mask=is_null)})


@dataclass(frozen=True)
class _Summary:
    """Summarises the earlier outcomes of one match."""

    match: _Match
    ratings: Sequence[Rating]
    half_lives: np.ndarray
    is_dated: bool

    def add_to(self, rows: pa.Table, outcomes: ShardEvents) -> pa.Table:
        """Add the features of this match to the rows, and the latest ratings as columns that are no features."""
        keys = _with_key(self.match.mine, rows)[_PAIR]
        moments = np.where(keys.is_valid().to_numpy(), times_of(rows), np.nan)
        figures = outcomes.figures(keys.fill_null(0).to_numpy(), moments, self._measure)
        path = self.match.path
        columns = {}
        ratings = {}
        for (name, feature), values in figures.items():
            if feature is None:
                ratings[f"{name}/{GROUP}{self.match.mine[0]}"] = values.astype(np.float32)
                continue
            if feature.statistic == "mean" and feature.window:
                values = values / (figures[_decayed_count(feature.window)] + _PRIOR_EVENTS)
            elif feature.statistic == OUTCOME_COUNT:
                values = np.log1p(values)
            elif feature.statistic == OUTCOME_WAIT:
                values = np.log1p(values / (DAY if self.is_dated else 1))
            of_the_group = replace(feature, path=(path,), is_dated=True, relative_to=self.match.mine[0])
            columns[Column(f"{path}: {name}", of_the_group)] = values.astype(np.float32)
        return with_features(extended(rows, ratings), columns)

    def _measure(self, history: EventHistory) -> dict[tuple[str, Feature | None], PartialAggregate]:
        """Return the statistics by their names and `Feature` records. Ratings are not features yet, and have None."""
        figures: dict[tuple[str, Feature | None], PartialAggregate] = {
            Column(OUTCOME_COUNT + DETAIL, Feature(None, statistic=OUTCOME_COUNT)): history.count(),
            Column(OUTCOME_WAIT + DETAIL, Feature(None, statistic=OUTCOME_WAIT)): history.since(1),
        }
        features = features_in(history.rows)
        for name, feature in features.items():
            for statistic, figure in zip(_STATISTICS, history.statistics(name, _STATISTICS), strict=True):
                figures[Column(f"{name}{DETAIL}{statistic}", replace(feature, statistic=statistic))] = figure
        targets = [(name, feature) for name, feature in features.items() if feature.is_target]
        figures.update(self._decayed_sums(history, dict(targets[:_MOST_DECAYED])))
        if len(self.match.mine) == 1:
            their_key = GROUP + self.match.theirs[0]
            for rating in (each for each in self.ratings if their_key in each.keys):
                if rating.kind == STRENGTH or self.match.mine == self.match.theirs:
                    for name in (rating.name(their_key, column) for column in rating.columns):
                        figures[name, None] = next(history.statistics(name, [LAST]))
                if rating.kind == STRENGTH:
                    figures[_WAIT + their_key, None] = history.since(1)
        return figures

    def _decayed_sums(
        self, history: EventHistory, targets: Mapping[str, Feature]
    ) -> Iterator[tuple[Column, PartialAggregate]]:
        """Yield the decayed count of the outcomes, and their decayed sums."""
        timelines = counts.GroupedTimes.of_sorted(history.sorted(_PAIR), history.sorted(TIME))
        weights = np.column_stack([np.ones(len(history.rows)), *map(history.sorted, targets)])
        running = counts.running_sums(timelines, weights, self.half_lives)
        waits = history.since(1).values
        seen = np.flatnonzero(np.isfinite(waits))
        sums = np.zeros((len(waits), *running.shape[1:]), np.float32)
        sums[seen] = running[history.stop[seen] - 1] * counts.decay(waits[seen], self.half_lives)[:, None]
        for place, window in enumerate(map(self._in_words, self.half_lives)):
            yield _decayed_count(window), PartialAggregate(sums[:, 0, place], np.add)
            for number, (name, feature) in enumerate(targets.items(), 1):
                mean = replace(feature, statistic="mean", window=window, is_target=False)
                yield (
                    Column(f"{name}{DETAIL}half-life {window}", mean),
                    PartialAggregate(sums[:, number, place], np.add),
                )

    def _in_words(self, length: float) -> str:
        if not self.is_dated:
            return f"{length:.3g}"
        unit = next((unit for unit, size in _UNITS.items() if length >= 2 * size), "seconds")
        return f"{length / _UNITS[unit]:.3g} {unit}"


def _decayed_count(window: str) -> Column:
    return Column(f"{OUTCOME_COUNT}{DETAIL}half-life {window}", Feature(None, statistic=OUTCOME_COUNT, window=window))


def _with_rating_features(ratings: Sequence[Rating], subjects: Mapping[str, str], rows: pa.Table) -> pa.Table:
    """Add the ratings of both parties, and the outcome that they imply together. A newcomer's rating is 0."""
    columns = {}
    for rating in ratings:
        names = [key.removeprefix(GROUP) for key in rating.keys]
        for column in rating.columns:
            first, second = (np.nan_to_num(_latest_rating(rows, rating, key, column)) for key in rating.keys)
            both = (" less " if rating.sign < 0 else " plus ").join(names)
            for party, values in {names[0]: first, names[1]: second, both: first + rating.sign * second}.items():
                words = f"{rating.kind} rating of {party}"
                feature = Feature(None, statistic=f"{words} by {subjects[column]}", is_dated=True)
                columns[Column(f"{words}{DETAIL}{column}", feature)] = values
    looked_up = [name for name in rows.column_names if name.startswith((_WAIT, f"@{STRENGTH}/", f"@{TENDENCY}/"))]
    return with_features(rows.drop_columns(looked_up), columns)


def _latest_rating(rows: pa.Table, rating: Rating, key: str, column: str) -> np.ndarray:
    """Return the rating of each row's party `key` after its last event. A strength comes from its latest role."""
    if rating.kind == TENDENCY:
        return rows[f"{rating.name(key, column)}/{key}"].to_numpy()
    waits = [np.nan_to_num(rows[f"{_WAIT}{role}/{key}"].to_numpy(), nan=np.inf) for role in rating.keys]
    first, second = (rows[f"{rating.name(role, column)}/{key}"].to_numpy() for role in rating.keys)
    return np.where(waits[0] <= waits[1], first, second)
