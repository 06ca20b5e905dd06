"""Link prediction on a log of timed events, in which each example is described by the events strictly before it.

The pairs to score are divided into periods, each with its own model (see `periods`). The positives are a sample of the
events before the period, and each gets several negatives at the same moment. `model` explains the *offset* that
corrects for how the negatives are drawn.
"""

import math
import sys
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from graphops.edge_types import TypeGroups
from graphops.graph import SOURCE, TARGET, blocks
from graphops.hashing import generator, node_hash, salt, smallest
from graphops.io.inputs import GraphInputs
from graphops.pairs.block import (
    PAIRS_AT_ONCE,
    RESOURCE_ALLOCATION,
    SOURCE_DEGREE,
    TARGET_DEGREE,
    Features,
    GraphSnapshot,
    PairBlock,
    stack_features,
)
from graphops.pairs.counts import HALF_LIVES, pair_keys
from graphops.pairs.log import RECENCY, SHARE_OF_CONTACTS, CountedLog, EventLog, PairEvents, count_log, read_log
from graphops.pairs.model import HARD, POSITIVE, UNIFORM, ExamplesSummary, PairExamples, PairModel, write_examples
from graphops.pairs.neighbourhoods import UNKNOWN, node_numbers
from graphops.pairs.periods import PairPeriod, find_periods
from graphops.pairs.population import Population, degree_total, ends_by_degree, find_population
from graphops.pairs.stages import POSITIVES, ScoredPeriod, describe_examples, fit_and_score
from graphops.pairs.table import NO_ID, ScannedPairs
from graphops.pairs.types import ANY_TYPE, known_groups, some_untyped
from graphops.partition.times import before
from graphops.partition.transpose import in_direction
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit

BASELINE = "recency"
_UNIFORM_NEGATIVES = 2  # for each positive; there is one of each kind of hard negative
# A negative has its positive's source, except for this share, whose source is drawn uniformly. They teach the model
# that a node which has gone quiet is unlikely to link at all. The share is a judgement.
_OTHER_SOURCES = 0.05


def score_timed(block: PairBlock, pairs: ScannedPairs, inputs: GraphInputs) -> Plan[list[ScoredPeriod]]:
    """Fit a model for each period of the pairs' times, and score its pairs. The result is in the order of time."""
    graph = block.context.graph
    workspace = block.context.workspace
    folder = workspace.folder("pairs-log", graph)
    log = yield from read_log(inputs, graph.types, folder, is_mirrored=not (graph.directed or graph.sides))
    # This stands in for the result when the job is only planned. Its times are arbitrary.
    typical = PairPeriod(cutoff=9, last=9, is_open=True, starts=[1, 2, 3, 4], half_lives=[1] * HALF_LIVES)
    find = partial(find_periods, log=log, pieces=pairs.pieces)
    periods = yield from run_unit(Unit(folder / f"periods-{pairs.key}.json", find, expected=[typical]))
    scored = []
    for period in periods.info:
        scored.append((yield from _score_period(block, pairs, log, period)))
    return scored


def _score_period(block: PairBlock, pairs: ScannedPairs, log: EventLog, period: PairPeriod) -> Plan[ScoredPeriod]:
    workspace = block.context.workspace
    cutoff = period["cutoff"]
    folder = workspace.folder("pairs", block.context.graph, period, pairs.key)
    graph = yield from before(workspace, block.context.graph, cutoff)
    population = yield from find_population(workspace, (yield from in_direction(workspace, graph, "undirected")))
    block = yield from block.with_types_of(graph)
    by_type = pairs.has_types and bool(block.groups)
    counted = yield from count_log(log, folder, period["half_lives"], period["last"], by_type=by_type)
    describer = partial(_Describer, counted=counted, population=population)
    examples = []
    for number, (start, stop) in enumerate(pairwise([*period["starts"], cutoff])):
        interval = _Interval(number, start, stop, POSITIVES // len(period["starts"]), period["is_open"], workspace.seed)
        work = partial(_write_examples, interval=interval, counted=counted, population=population)
        earlier = yield from before(workspace, block.context.graph, start)
        examples += yield from describe_examples(block, earlier, folder / f"examples-{number}.json", work)
    scorer = partial(_TimedScorer, describer=describer, cutoff=cutoff, groups=block.groups)
    times = (math.inf, math.inf) if period["is_open"] else (cutoff, period["last"])
    scored = yield from fit_and_score(block, graph, folder, examples, BASELINE, pairs=pairs, scorer=scorer, times=times)
    if not workspace.keeps_all:
        yield from counted.release(folder)
    return scored._replace(cutoff=cutoff)


class _Describer:
    """Describes timed pairs by the log up to each pair's moment, and by a snapshot from no later than that."""

    def __init__(self, snapshot: GraphSnapshot, *, counted: CountedLog, population: Population) -> None:
        self.graph = snapshot.graph
        self.snapshot = snapshot.open()
        self.log = counted.open()
        self.is_mirrored = counted.log.is_mirrored
        self._targets = population.sizes[TARGET]

    def __call__(self, pairs: PairEvents) -> tuple[Features, np.ndarray, np.ndarray]:
        """Return the pairs' features and offsets, and mark those with an end that is unknown at their moment.

        An offset adds up the probabilities with which each kind of negative has that target, given its source.
        """
        ends = node_numbers(self.graph, np.concatenate([pairs.sources, pairs.targets]))
        features, has_events = self.log.describe(pairs)
        features |= self.snapshot.describe(ends.reshape(2, -1), pairs.groups)
        # The terms are for a target that is drawn by degree, by a walk of two steps, and among the earlier contacts.
        probabilities = (
            features[TARGET_DEGREE] / degree_total(self.snapshot.links.graph)
            + features[RESOURCE_ALLOCATION] / features[SOURCE_DEGREE].clip(1)
            + features[SHARE_OF_CONTACTS]
        )
        is_known = has_events | self.snapshot.is_listed(ends).reshape(2, -1)
        return features, np.log(_UNIFORM_NEGATIVES + self._targets * probabilities), ~is_known.all(axis=0)

    def keys_of(self, nodes: np.ndarray) -> np.ndarray:
        return np.where(nodes == UNKNOWN, NO_ID, self.graph.by_node("keys").take(nodes.clip(0)))


@dataclass(frozen=True)
class _Interval:
    """The events with start ≤ time < stop, of which at most `size` become positives.

    If it `is_open`, they are all described as of its start. The model then learns which links come in a whole interval,
    and not which comes at a given moment.
    """

    number: int
    start: float
    stop: float
    size: int
    is_open: bool
    seed: int

    def positives(self, log: EventLog, types: TypeGroups) -> PairEvents:
        """Return the distinct events with the smallest hashes, in an order of time that the buckets do not change."""
        # The hashes of the groups' names, unlike their numbers, do not depend on later events. The last is `ANY_TYPE`.
        names = [types.members(group)[0].name for group in range(types.count)]
        name_hashes = np.array([salt(self.seed, name) for name in (*names, "")])
        hashes = np.empty(0, np.uint64)
        sample = PairEvents(hashes, hashes, np.empty(0), np.empty(0, np.int8))
        for events in log.sent_between(self.start, self.stop):
            if self.is_open:
                events = events._replace(times=np.full(len(events.times), self.start))
            # Adding 0.0 turns -0.0 into 0.0, so that equal times have equal bits.
            event_keys = pair_keys(events.sources, events.targets) + (events.times + 0.0).view(np.uint64)
            event_keys, distinct = np.unique(event_keys + name_hashes[events.groups], return_index=True)
            hashes = np.append(hashes, node_hash(event_keys, self.seed, "pairs"))
            chosen = smallest(hashes, self.size)
            hashes = hashes[chosen]
            sample = PairEvents.join([sample, events.take(distinct)]).take(chosen)
        return sample.take(np.argsort(sample.times, kind="stable"))


def _write_examples(
    writer: BundleWriter, snapshot: GraphSnapshot, *, interval: _Interval, counted: CountedLog, population: Population
) -> ExamplesSummary:
    """Write the interval's positives, each with negatives at its own moment.

    Two negatives have uniform targets. The hard ones have a target that is drawn by degree, one among the source's
    earlier contacts, and, unless the graph is bipartite, one that is two random steps away.
    """
    positives = interval.positives(counted.log, snapshot.graph.types)
    if not (count := len(positives.times)):
        return ExamplesSummary(features=[], positives=0)
    random = generator(interval.seed, "pairs", interval.number)
    describer = _Describer(snapshot, counted=counted, population=population)
    links = describer.snapshot.links
    moments = positives.times
    groups = some_untyped(positives.groups, random) if counted.by_type else np.full(count, ANY_TYPE, np.int8)

    def draw_sources() -> np.ndarray:
        others = describer.keys_of(population.draw(SOURCE, count, random))
        return np.where(random.random(count) < _OTHER_SOURCES, others, positives.sources)

    def with_ends(source_keys: np.ndarray, target_keys: np.ndarray, is_drawn: np.ndarray | bool = True) -> PairEvents:
        """Return pairs at the positives' moments. A failed draw gets the time NaN, and is removed below."""
        return PairEvents(source_keys, target_keys, np.where(is_drawn, moments, np.nan), groups)

    pair_sets = [with_ends(positives.sources, positives.targets)]
    for keys in (positives.sources, draw_sources()):  # These have uniform targets. The first set also tests the model.
        pair_sets.append(with_ends(keys, describer.keys_of(population.draw(TARGET, count, random))))
    pair_sets.append(with_ends(draw_sources(), describer.keys_of(ends_by_degree(links, TARGET, count, random))))
    keys = draw_sources()
    pair_sets.append(with_ends(keys, *describer.log.random_contacts(keys, moments, random)))
    if not links.graph.sides:
        keys = draw_sources()
        reached = links.random_neighbours(links.random_neighbours(node_numbers(snapshot.graph, keys), random), random)
        pair_sets.append(with_ends(keys, describer.keys_of(reached), reached != UNKNOWN))
    pairs = PairEvents.join(pair_sets)
    kinds = np.repeat([POSITIVE, UNIFORM, *[HARD] * (len(pair_sets) - 2)], count)
    # A positive and its negatives share one place in the order of time, so they are held out together.
    order = np.tile(interval.number + np.arange(count) / count, len(pair_sets))
    is_drawn = ~np.isnan(pairs.times)
    features, offsets, is_fallback = describer(pairs.take(is_drawn))
    recency = -np.nan_to_num(features[RECENCY], nan=sys.float_info.max)
    examples = PairExamples(stack_features(features), kinds[is_drawn], offsets, recency, is_fallback, order[is_drawn])
    return write_examples(writer, features, examples)


class _TimedScorer:
    """Scores the pairs of one period. A pair without a time is scored as of the cutoff."""

    def __init__(
        self,
        snapshot: GraphSnapshot,
        model: PairModel,
        *,
        describer: "partial[_Describer]",
        cutoff: float,
        groups: tuple[int, ...],
    ) -> None:
        self._describer = describer(snapshot)
        self._model = model
        self._cutoff = cutoff
        self._groups = groups

    def __call__(self, pairs: PairEvents) -> tuple[np.ndarray, np.ndarray]:
        groups, is_new_type = known_groups(pairs.groups, self._groups)
        pairs = pairs._replace(times=np.where(pairs.times < math.inf, pairs.times, self._cutoff), groups=groups)
        scores = np.empty(len(pairs.times), np.float32)
        is_fallback = np.empty(len(scores), bool)
        for rows in blocks(0, len(scores), PAIRS_AT_ONCE):
            block = pairs.take(rows)
            features, offsets, is_fallback[rows] = self._describer(block)
            scores[rows] = self._model.scores(features, offsets)
            if self._describer.is_mirrored:  # the mean of both directions is the same whichever end is given first
                reverse = block._replace(sources=block.targets, targets=block.sources)
                other_way = self._model.scores(*self._describer(reverse)[:2]).astype(np.float32)
                scores[rows] = (scores[rows] + other_way) / 2
        return scores, is_fallback | (self._model.ref is None) | is_new_type
