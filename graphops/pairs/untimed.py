"""Learning from a graph without times: hide a share of the edges, and describe them by the graph that remains.

Each *fold* hides a different share. Its hidden edges are the positives, and sampled non-edges are the negatives.
`model` explains the *offset* that corrects for how the negatives are drawn.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from graphops.graph import SOURCE, TARGET, Shard, blocks
from graphops.hashing import edge_hash, generator, mix, node_hash, to_unit
from graphops.pairs.block import (
    HAS_REVERSE,
    PAIRS_AT_ONCE,
    RESOURCE_ALLOCATION,
    SOURCE_DEGREE,
    TARGET_DEGREE,
    Features,
    GraphSnapshot,
    PairBlock,
    PairReader,
    stack_features,
)
from graphops.pairs.log import PairEvents
from graphops.pairs.model import HARD, POSITIVE, UNIFORM, ExamplesSummary, PairExamples, PairModel, write_examples
from graphops.pairs.neighbourhoods import UNKNOWN, Neighbourhoods, node_numbers
from graphops.pairs.population import Population, degree_total, ends_by_degree, find_population
from graphops.pairs.stages import POSITIVES, ScoredPeriod, describe_examples, fit_and_score
from graphops.pairs.table import ScannedPairs
from graphops.pairs.types import ANY_TYPE, known_groups, linking_graphs, some_untyped
from graphops.partition.stored import StoredGraph
from graphops.partition.transpose import in_direction
from graphops.partition.views import view
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan

BASELINE = "resource_allocation"
IMPOSSIBLE = -50.0  # the score of a pair that cannot be an edge, which is below any that a model gives
# Each fold hides a tenth of the edges. A small graph gets up to two rounds of ten folds, for more examples.
_FOLDS_IN_A_ROUND = 10
_MAX_FOLDS = 20
_NEW_NODE_SHARE = 0.03  # of the nodes, which have no edge in a fold's snapshot; a judgement
_UNIFORM_NEGATIVES = 2  # for each positive; there is one of each kind of hard negative


def score_untimed(block: PairBlock, pairs: ScannedPairs) -> Plan[list[ScoredPeriod]]:
    """Fit one model on edges that are hidden fold by fold, and score the pairs on the whole graph."""
    graph = block.context.graph
    workspace = block.context.workspace
    population = yield from find_population(workspace, (yield from in_direction(workspace, graph, "undirected")))
    block = yield from block.with_types_of(graph)
    whole = _WholeGraph(graph, (yield from linking_graphs(workspace, graph, block.groups)), pairs.has_types)
    in_each_fold = max(graph.edges.count / (1 if graph.directed else 2) / _FOLDS_IN_A_ROUND, 1)
    folder = workspace.folder("pairs", graph, block.walks, pairs.has_types)
    examples = []
    for number in range(min(math.ceil(POSITIVES / in_each_fold), _MAX_FOLDS)):
        fold = _Fold(number, workspace.seed)
        remaining = yield from view(workspace, graph, _without_fold, fold=fold)
        work = partial(_write_examples, whole=whole, fold=fold, population=population)
        examples += yield from describe_examples(block, remaining, folder / f"examples-{number}.json", work)
    scorer = partial(_UntimedScorer, population=population, groups=block.groups)
    return [(yield from fit_and_score(block, graph, folder, examples, BASELINE, pairs=pairs, scorer=scorer))]


@dataclass(frozen=True)
class _Fold:
    """One share of the edges, which is chosen by a hash of their ends."""

    number: int
    seed: int

    def hides(self, source_keys: np.ndarray, target_keys: np.ndarray, *, directed: bool) -> np.ndarray:
        """Mark the edges of this fold. A directed edge is hidden without its reverse, which is then evidence for it."""
        round_number, place = divmod(self.number, _FOLDS_IN_A_ROUND)
        hashes = edge_hash(source_keys, target_keys, self.seed, f"pairs {round_number}", ordered=directed)
        return hashes % np.uint64(_FOLDS_IN_A_ROUND) == place


@dataclass(frozen=True)
class _WholeGraph:
    """The graph with all its edges, from which the positives are drawn."""

    graph: StoredGraph
    linking: Mapping[int, StoredGraph]  # the edges of each group of types that is not negative, if there are groups
    keeps_types: bool  # whether the examples ask about types

    def hidden_edges(self, fold: _Fold, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return the ends of a sample of the fold's edges as two rows, and the group of one of each edge's types."""
        graph = self.graph
        stored = graph.edges.count
        most = POSITIVES * _FOLDS_IN_A_ROUND * (1 if graph.directed else 2)
        places = np.arange(stored) if stored <= most else np.unique(random.integers(stored, size=most))
        ends = np.stack(Neighbourhoods(graph).edges_at(places))
        is_hidden = fold.hides(*map(graph.by_node("keys").take, ends), directed=graph.directed)
        ends = ends[:, is_hidden & (graph.directed | (ends[0] < ends[1]))]
        groups = np.full(ends.shape[1], ANY_TYPE, np.int8)
        if not self.linking:
            return ends, groups
        has_type = np.stack([Neighbourhoods(each).has_edges(*ends) for each in self.linking.values()])
        if self.keeps_types:
            # The largest of random numbers picks one of each edge's types uniformly.
            drawn = (has_type * (1 + random.random(has_type.shape))).argmax(axis=0)
            groups = some_untyped(np.array(list(self.linking))[drawn], random)
        return ends[:, has_type.any(axis=0)], groups[has_type.any(axis=0)]


def _without_fold(graph: StoredGraph, number: int, fold: _Fold, seed: int) -> Shard:
    """Return one shard without the fold's edges. If nodes have columns, a few nodes lose all their other edges too.

    Those teach the model to score a new node by its columns, which a graph whose nodes all have many edges would not.
    """
    shard = graph.adjacency()[number]
    keys = shard.ends_in(graph.by_node("keys"))
    is_dropped = fold.hides(*keys, directed=graph.directed)
    for end in keys if graph.features else ():
        is_dropped |= to_unit(node_hash(end, seed, "new nodes", fold.number)) < _NEW_NODE_SHARE
    return shard.keep(~is_dropped)


def _write_examples(
    writer: BundleWriter, snapshot: GraphSnapshot, *, whole: _WholeGraph, fold: _Fold, population: Population
) -> ExamplesSummary:
    """Describe a sample of the fold's edges, and negatives that are no edges of the whole graph."""
    random = generator(fold.seed, "pairs", fold.number)
    reader = snapshot.open()
    hidden, groups = whole.hidden_edges(fold, random)
    if not (count := len(groups)):
        return ExamplesSummary(features=[], positives=0)
    uniform = np.stack([population.draw(side, _UNIFORM_NEGATIVES * count, random) for side in (SOURCE, TARGET)])
    drawn = [hidden, uniform, _hard_negatives(reader, count, random)]
    ends = np.hstack(drawn)
    kinds = np.repeat([POSITIVE, UNIFORM, HARD], [each.shape[1] for each in drawn])
    is_kept = (kinds == POSITIVE) | ~(Neighbourhoods(whole.graph).has_edges(*ends) | _is_impossible(whole.graph, ends))
    groups = np.tile(groups, len(kinds) // count)[is_kept]
    ends = ends[:, is_kept]
    in_blocks = blocks(0, len(groups), PAIRS_AT_ONCE)
    parts = [_describe(reader, ends[:, rows], groups[rows], population) for rows in in_blocks]
    features = {name: np.concatenate([part[name] for part, _ in parts]) for name in parts[0][0]}
    # A pair has one place in this order, so it is held out in every fold or in none.
    hashes = mix(ends.view(np.uint64))
    order = to_unit(edge_hash(hashes[0], hashes[1], fold.seed, "held out", ordered=False))
    examples = PairExamples(
        x=stack_features(features),
        kinds=kinds[is_kept],
        offsets=np.concatenate([offsets for _, offsets in parts]),
        baseline=features[RESOURCE_ALLOCATION],
        is_fallback=features[SOURCE_DEGREE] * features[TARGET_DEGREE] == 0,
        order=order,
    )
    return write_examples(writer, features, examples)


def _hard_negatives(reader: PairReader, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw `count` pairs of each kind that resembles an edge.

    The kinds are two nodes drawn by degree, two neighbours of one node, and a reversed edge. A bipartite graph has only
    the first, and an undirected one the first two. `_describe` corrects for exactly these kinds.
    """
    links = reader.links
    drawn = [np.stack([ends_by_degree(links, side, count, random) for side in (SOURCE, TARGET)])]
    if not links.graph.sides:
        middles = ends_by_degree(links, SOURCE, count, random)
        drawn.append(np.stack([links.random_neighbours(middles, random) for _ in range(2)]))
        if reader.edges.graph.directed:
            drawn.append(
                np.stack(reader.edges.edges_at(random.integers(reader.edges.graph.edges.count, size=count))[::-1])
            )
    return np.hstack(drawn)


def _describe(
    reader: PairReader, ends: np.ndarray, groups: np.ndarray, population: Population
) -> tuple[Features, np.ndarray]:
    """Return the pairs' features and offsets.

    An offset adds up the probabilities with which each kind of negative is that pair. Two ends that are drawn by degree
    give the product of their degrees, and two neighbours of a node that is drawn by degree give resource allocation.
    """
    graph = reader.edges.graph
    features = reader.describe(_oriented(reader, ends), groups)
    total = degree_total(reader.links.graph)
    probabilities = features[SOURCE_DEGREE] * features[TARGET_DEGREE] / total**2 + features[RESOURCE_ALLOCATION] / total
    if graph.directed:
        probabilities += features[HAS_REVERSE] / max(graph.edges.count, 1)
    return features, np.log(_UNIFORM_NEGATIVES + float(math.prod(population.sizes.values())) * probabilities)


def _oriented(reader: PairReader, ends: np.ndarray) -> np.ndarray:
    """Put the ends of undirected pairs in a fixed order, by side or else by degree, so that scores are symmetric."""
    graph = reader.edges.graph
    if graph.directed:
        return ends
    if graph.sides:
        sides = _sides_of(graph, ends)
        return np.where((sides[0] == TARGET) | (sides[1] == SOURCE), ends[::-1], ends)
    first, second = (reader.links.degrees(nodes) for nodes in ends)
    return np.where((first > second) | ((first == second) & (ends[0] > ends[1])), ends[::-1], ends)


def _sides_of(graph: StoredGraph, ends: np.ndarray) -> np.ndarray:
    """Return the side of each end, or 0 if it has none."""
    return np.where(ends == UNKNOWN, 0, graph.by_node("sides").take(ends.clip(0).ravel()).reshape(ends.shape))


def _is_impossible(graph: StoredGraph, ends: np.ndarray) -> np.ndarray:
    """Mark the pairs of a node with itself, and those within one side of a bipartite graph."""
    is_impossible = (ends[0] == ends[1]) & (ends[0] != UNKNOWN)
    if graph.sides:
        sides = _sides_of(graph, ends)
        is_impossible |= (sides[0] == sides[1]) & (sides[0] > 0)
    return is_impossible


class _UntimedScorer:
    """Scores pairs on the whole graph."""

    def __init__(
        self, snapshot: GraphSnapshot, model: PairModel, *, population: Population, groups: tuple[int, ...]
    ) -> None:
        self._graph = snapshot.graph
        self._reader = snapshot.open()
        self._model = model
        self._population = population
        self._groups = groups

    def __call__(self, pairs: PairEvents) -> tuple[np.ndarray, np.ndarray]:
        ends = node_numbers(self._graph, np.concatenate([pairs.sources, pairs.targets])).reshape(2, -1)
        groups, is_new_type = known_groups(pairs.groups, self._groups)
        scores = np.empty(ends.shape[1], np.float32)
        for rows in blocks(0, len(scores), PAIRS_AT_ONCE):
            scores[rows] = self._model.scores(*_describe(self._reader, ends[:, rows], groups[rows], self._population))
        is_fallback = (ends == UNKNOWN).any(axis=0) | is_new_type
        return np.where(_is_impossible(self._graph, ends), IMPOSSIBLE, scores), is_fallback
