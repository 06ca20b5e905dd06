"""The second stage of top-k recommendation on a graph: a ranker that orders each node's candidates.

A *query* is a node that gets a list of recommended *targets*. Its candidates are the best by the embedding ("the
vectors"), the best by short walks, and the most popular nodes. Their features come from the pair block,
`graphops.pairs.block`. The ranker learns to find edges that were hidden from the graph.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypedDict

import numpy as np
from scipy import sparse

from graphops.graph import ByNode, blocks
from graphops.hashing import generator
from graphops.pairs.block import TARGET_DEGREE, Features, GraphSnapshot, stack_features
from graphops.pairs.log import CountedLog, PairEvents
from graphops.pairs.model import importance_of, shares_of_gain
from graphops.pairs.types import ANY_TYPE
from graphops.predict.assessment import Assessment
from graphops.predict.folds import Folds
from graphops.predict.heads import Ranker
from graphops.predict.predictors import Role
from graphops.predict.stack import add_arrays
from graphops.recommend.item_graph import strongest_in_rows
from graphops.recommend.walks import NODES_AT_ONCE, short_walks
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.scoring.estimate import Z95, Measured

VECTORS = "the vectors"
WALKS = "walks through the closest peers"
VECTORS_RANK = VECTORS, "rank"
BASELINE = "vectors"
TO_FIND = "to find"  # the array with each sampled query's number of held-out edges
CANDIDATES_AT_ONCE = 1 << 16
WALK_BYTES = 120 << 20  # the working set of the walks from one block of nodes

_NEGATIVE_SAMPLING_RATE = 0.4  # the share of the negative candidates that is kept for training; a judgement
_FOLDS = 4  # the queries are split into this many folds for cross-validation; a judgement
_ENOUGH_TESTED = 1000  # no further fold is tested once this many queries have been; a judgement
_MIN_GAIN_SHARE = 0.02  # a costly part of the block with less of the ranker's gain is dropped; a judgement


def search_depth(k: int) -> int:
    """Return the number of candidates that the vectors give for a list of `k`. The factor is a judgement."""
    return max(2 * k + k // 2, 30)


def most_candidates(k: int) -> int:
    return search_depth(k) + 3 * k


class InitialCandidates(NamedTuple):
    """The candidates of some query nodes from the vectors and from popularity, with one row for each query."""

    nodes: np.ndarray
    scores: np.ndarray  # the scores of `targets`, descending and padded with −∞
    targets: np.ndarray
    popular: np.ndarray  # the most popular targets that a query lacks, padded with −1

    def take(self, rows: slice) -> "InitialCandidates":
        return InitialCandidates(*(column[rows] for column in self))


class GraphCandidates(NamedTuple):
    """Pairs of a query and a target, sorted by both."""

    queries: np.ndarray  # positions among the query nodes
    targets: np.ndarray
    features: Features


@dataclass(frozen=True)
class ListSnapshot:
    """A snapshot, and for timed edges the log as of its `moment`."""

    snapshot: GraphSnapshot
    log: CountedLog | None = None
    moment: float = 0.0


class CandidateReader:
    """Completes and describes the candidates of nodes that have an edge. `may_be_listed` marks the allowed targets."""

    def __init__(self, source: ListSnapshot, may_be_listed: ByNode, k: int) -> None:
        self._source = source
        self._reader = source.snapshot.open()
        self._log = source.log.open() if source.log else None
        self._may_be_listed = may_be_listed
        self._k = k

    def __call__(self, proposed: InitialCandidates) -> GraphCandidates:
        in_blocks = list(blocks(0, len(proposed.nodes), NODES_AT_ONCE))
        parts = [self._with_walks(proposed.take(rows)) for rows in in_blocks]
        queries = np.concatenate([part.queries + rows.start for part, rows in zip(parts, in_blocks, strict=True)])
        targets = np.concatenate([part.targets for part in parts])
        features = {name: np.concatenate([part.features[name] for part in parts]) for name in parts[0].features}
        if not len(targets):
            return GraphCandidates(queries, targets, {})
        ends = np.stack([proposed.nodes[queries], targets])
        groups = np.full(len(targets), ANY_TYPE, np.int8)
        features |= self._reader.describe(ends, groups)
        for name in ("three_steps", "close_peers"):
            features[WALKS, f"{name} for the degree"] = features[WALKS, name] / np.sqrt(features[TARGET_DEGREE].clip(1))
        if self._log:
            keys = self._source.snapshot.graph.by_node("keys")
            moments = np.full(len(targets), self._source.moment)
            features |= self._log.describe(PairEvents(keys.take(ends[0]), keys.take(ends[1]), moments, groups))[0]
        return GraphCandidates(queries, targets, features)

    def _with_walks(self, proposed: InitialCandidates) -> GraphCandidates:
        """Add the best targets by short walks, remove duplicates, and compute the features of vectors and walks."""
        walks = short_walks(self._reader, proposed.nodes)
        shape = walks.two_steps.shape
        starts = np.arange(shape[0] + 1, dtype=np.int32)
        selves = sparse.csr_array(
            (np.ones(shape[0], bool), proposed.nodes.astype(walks.two_steps.indices.dtype), starts), shape
        )
        excluded = self._reader.links.rows(proposed.nodes) + selves
        by_vectors = np.where(proposed.scores > -np.inf, proposed.targets, -1)
        lists = [by_vectors, proposed.popular]
        for reached in [walks.close_peers] + ([] if self._reader.links.graph.sides else [walks.two_steps]):
            allowed = reached - reached.multiply(excluded)
            allowed.data *= self._may_be_listed.take(allowed.indices)
            allowed.eliminate_zeros()
            lists.append(strongest_in_rows(allowed, self._k)[0])
        merged = np.hstack(lists)
        queries, places = np.nonzero(merged >= 0)
        _, firsts = np.unique(queries * shape[1] + merged[queries, places], return_index=True)
        queries = queries[firsts]
        targets = merged[queries, places[firsts]]
        # The vectors' list comes first in `merged`, so a position in it is a rank. Any other candidate gets the rank
        # just past its end, and the score NaN.
        ranks = places[firsts].clip(max=by_vectors.shape[1])

        scores = np.column_stack([proposed.scores, np.full(shape[0], np.nan)])[queries, ranks]
        features: Features = {
            VECTORS_RANK: ranks,
            (VECTORS, "score"): scores,
            (VECTORS, "share of the best"): scores / np.abs(proposed.scores[queries, 0]).clip(1e-30, 1e30),
        }
        # The walks' weights are read at the candidates by multiplying with a sparse mask of them.
        indptr = queries.searchsorted(starts).astype(np.int32)
        candidate_mask = sparse.csr_array(
            (np.ones(len(targets), bool), targets.astype(selves.indices.dtype), indptr), shape
        )
        for name in ("three_steps", "close_peers"):
            values = np.zeros(len(targets))
            weights = getattr(walks, name).multiply(candidate_mask).tocoo()
            values[
                (queries * shape[1] + targets).searchsorted(weights.row.astype(np.int64) * shape[1] + weights.col)
            ] = weights.data
            best = np.full(shape[0], 1e-30)
            np.maximum.at(best, queries, values)
            features |= {(WALKS, name): values, (WALKS, f"{name}, share of the best"): values / best[queries]}
        return GraphCandidates(queries, targets, features)


def _head(features: Sequence[tuple[str, str]]) -> Ranker:
    """Return the ranker, in which a better place by the vectors never lowers a score."""
    return Ranker("trees", [-int(tuple(name) == VECTORS_RANK) for name in features])


def ranker_scores(model: BundleRef, features: Features) -> np.ndarray:
    return _head(list(features)).predict(Bundle(model, cache=True).arrays(), stack_features(features))[:, 0]


def top_k(questions: np.ndarray, scores: np.ndarray, tie_breaks: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions of each question's k best candidates, and their 0-based ranks.

    `questions` must be ascending. Of two equal scores, the one with the lower of `tie_breaks` comes first.
    """
    order = np.lexsort((tie_breaks, -scores, questions))
    ranks = np.arange(len(order)) - questions.searchsorted(questions)
    return order[ranks < k], ranks[ranks < k]


class ListExamples(NamedTuple):
    """The labelled candidates of sampled queries."""

    x: np.ndarray
    queries: np.ndarray  # ascending positions in the sample
    is_edge: np.ndarray


class FittedRanker(TypedDict):
    """The summary of a fitted ranker."""

    dropped: list[str]  # the parts of the block that it does not read
    assessment: Assessment


def fit_ranker(
    writer: BundleWriter,
    *,
    stored: Sequence[BundleRef],
    features: Sequence[tuple[str, str]],
    costly: Sequence[str],
    k: int,
    seed: int,
) -> FittedRanker:
    """Compare a ranker's recall with that of the vectors by cross-validation over the queries, and store a ranker.

    Folds are tested until enough queries have been. Their scores have no say in that, since stopping after a lucky
    fold would overstate the recall. The stored ranker is fitted on all the queries, without the `costly` parts of the
    block that the last fold's ranker hardly used.
    """
    bundles = [Bundle(ref) for ref in stored]
    hidden_counts = np.concatenate([bundle.array(TO_FIND) for bundle in bundles])
    x, queries, is_edge = (
        np.concatenate([bundle.array(name) for bundle in bundles if name in bundle.index])
        for name in ListExamples._fields
    )
    has_edge = np.bincount(queries, is_edge)[queries] > 0
    is_drawn = generator(seed, "list negatives").random(len(queries)) < _NEGATIVE_SAMPLING_RATE
    is_example = has_edge & (is_edge | is_drawn)
    parts = np.array([part for part, _ in features])

    def fit(rows: np.ndarray, is_used: np.ndarray) -> tuple[Ranker, dict[str, np.ndarray], dict[str, float]]:
        head = _head([name for name, used in zip(features, is_used, strict=True) if used])
        example_arrays = {"labels": is_edge[rows].astype(int), "keys": queries[rows], "asked": np.zeros(rows.sum())}
        model = dict(
            head.fit(x[np.ix_(rows, is_used)], np.full(is_used.sum(), Role.NARROW), example_arrays, Folds(0, seed))
        )
        return head, model, shares_of_gain(model["text"], parts[is_used].tolist()) if len(model["text"]) else {}

    ranks = x[:, [tuple(name) for name in features].index(VECTORS_RANK)]

    def recalls(fold: np.ndarray, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        listed, _ = top_k(queries[rows], scores, ranks[rows], k)
        hits = np.bincount(queries[rows][listed], is_edge[rows][listed], len(hidden_counts))
        return hits[fold] / hidden_counts[fold]

    def measured(values: np.ndarray) -> Measured:
        return replace(Measured.of(values.mean(), values), measure=f"recall@{k}")

    by_ranker = np.empty(0)
    by_vectors = np.empty(0)
    for fold in filter(len, np.array_split(np.flatnonzero(hidden_counts), _FOLDS)):
        in_fold = np.isin(queries, fold)
        head, model, shares = fit(is_example & ~in_fold, np.ones(len(parts), bool))
        by_ranker = np.append(by_ranker, recalls(fold, in_fold, head.predict(model, x[in_fold])[:, 0]))
        by_vectors = np.append(by_vectors, recalls(fold, in_fold, -ranks[in_fold]))
        if len(by_ranker) >= _ENOUGH_TESTED:
            break
    lead = measured(by_ranker - by_vectors).estimate

    dropped = [part for part in costly if shares.get(part, 0) < _MIN_GAIN_SHARE]
    _, final_model, shares = fit(is_example, ~np.isin(parts, dropped))
    add_arrays(writer, final_model)
    assessment = Assessment(
        scores={"recall": measured(by_ranker).reported()},
        scored=len(by_ranker),
        baseline={BASELINE: {"recall": measured(by_vectors).reported()}},
        beats={BASELINE: (lead.value or 0) > Z95 * (lead.stderr or 0)},
        importance=importance_of(shares),
    )
    return FittedRanker(dropped=dropped, assessment=assessment)
