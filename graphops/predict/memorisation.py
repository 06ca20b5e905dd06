"""Detects whether external embeddings were trained on the same labels or edges that would be used to test them.

The thresholds are judgements. A detection only makes the run ask the user to state `trained_on`.

External embeddings are vectors that the user made elsewhere. A *probe* is a linear model that predicts the labels from
them.
"""

import math
from functools import partial
from typing import NamedTuple, TypedDict

import numpy as np

from graphops.graph import TRAIN, Adjacency, TargetKind, edges_into, is_labelled
from graphops.hashing import generator
from graphops.matrix.rows import unit_rows
from graphops.matrix.tiled import Matrix
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.runtime.workspace import Workspace
from graphops.sampling.base import Calibration
from graphops.sampling.labelled import TRAINING, LabelSample
from graphops.sampling.plan import Context, draw_samples
from graphops.scoring.calibration import labels_as_matrix
from graphops.scoring.edges import auc
from graphops.scoring.estimate import Estimate
from graphops.scoring.grades import grade_ranking
from graphops.scoring.ridge import MAX_COLUMNS, Ridge

_SAMPLED_NODES = 4096
_MIN_NODES = 100
# On Cora and Amazon Photo, embeddings of the nodes' text reach about 0.6, and those trained on the edges 0.79 or more.
_SUSPICIOUS_AUC = 0.72
_LOW_CONFIDENCE_QUANTILE = 0.02  # Confidence is low if it is below this quantile of the training nodes' confidence.
_SUSPICIOUS_SHARE = 0.1  # It is suspicious if more than this share of the other nodes has low confidence.
_HIGH_SKILL = 0.85  # A skill score is 0 for chance and 1 for perfect predictions.
_PERFECT_SKILL = 0.99
_MIN_SEPARATION = 0.8  # The share of variance between two clusters. Halving a normal distribution gives 0.64.


class Memorisation(TypedDict):
    """The evidence that the labels or the edges were memorised, each as a phrase, or None if there is none."""

    labels: str | None
    edges: str | None


def find_memorisation(
    workspace: Workspace, graph: StoredGraph, key: str, vectors: Matrix, *, of_labels: bool, of_edges: bool
) -> Plan[Memorisation]:
    """Test the external embeddings that are stored under `key`, on a sample of the nodes."""
    context = yield from draw_samples(workspace, graph, [LabelSample(TRAINING, _SAMPLED_NODES, (TRAIN,))])
    unit = Unit(
        workspace.folder("memorisation", key, graph, of_labels, of_edges) / "signs.json",
        partial(_find_evidence, context=context, vectors=vectors, of_labels=of_labels, of_edges=of_edges),
        holds=48 * _SAMPLED_NODES * vectors.shape[1] + 40 * min(vectors.shape[1], MAX_COLUMNS) ** 2,
        on_actor=True,
    )
    return (yield from run_unit(unit)).info


def _find_evidence(
    writer: BundleWriter, context: Context, vectors: Matrix, of_labels: bool, of_edges: bool
) -> Memorisation:
    return Memorisation(
        labels=_label_evidence(context, vectors) if of_labels else None,
        edges=_edge_evidence(context, vectors) if of_edges else None,
    )


def _unit_rows_of(vectors: Matrix, nodes: np.ndarray) -> np.ndarray:
    return unit_rows(np.array(vectors.open().rows(nodes)))


class _ProbeOutput(NamedTuple):
    """A linear probe's predictions for some nodes, each made without that node's own label."""

    kind: TargetKind
    output: np.ndarray
    confidence: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray  # The norms of the nodes' vectors.
    degrees: np.ndarray
    is_training: np.ndarray  # The external model may have been trained on these nodes' labels.

    def skill(self, among: np.ndarray) -> Estimate:
        """Return the share of the way from chance to a perfect score that the probe reaches on those nodes."""
        grade = grade_ranking(self.kind, self.output[among], self.labels[among])
        chance = (grade.chance.value or 0) if grade.chance else 0
        headroom = max(1 - chance, 1e-9)
        return Estimate(((grade.estimate.value or 0) - chance) / headroom, (grade.estimate.stderr or 0) / headroom)


def _probe(context: Context, vectors: Matrix) -> _ProbeOutput | None:
    """Fit a linear probe to the labels that the external model may have seen, and predict those nodes and others."""
    graph = context.graph
    samples = context.samples
    if not (graph.target and samples.drawn[TRAINING]["sizes"]):
        return None
    others = samples.rows(Calibration.name)
    may_have_been_seen = is_labelled(graph.take("labels", others))
    if graph.has_split:
        may_have_been_seen &= graph.take("split", others) == TRAIN
    nodes = np.concatenate([samples.rows(TRAINING), others[~may_have_been_seen][:_SAMPLED_NODES]])
    rows = vectors.open().rows(nodes)
    if rows.shape[1] > MAX_COLUMNS:
        rows = rows @ generator(0, "memorisation").standard_normal((rows.shape[1], MAX_COLUMNS), np.float32)
    with_vector = np.flatnonzero(rows.any(axis=1))
    is_training = with_vector < samples.size(TRAINING)
    if is_training.sum() < _MIN_NODES:
        return None
    lengths = np.linalg.norm(rows[with_vector], axis=1)
    rows = unit_rows(rows[with_vector])  # Otherwise a few rows with a large norm would dominate the fit.
    labels = graph.take("labels", nodes[with_vector])
    probe = Ridge(rows[is_training], labels_as_matrix(labels[is_training], graph.target.columns))
    output = (rows - probe.mean) @ probe.coefficients() + probe.intercept
    output[is_training] = probe.left_out()
    confidence = _confidence(graph.target.kind, output, probe.intercept)
    degrees = graph.degrees_of(nodes[with_vector])
    return _ProbeOutput(graph.target.kind, output, confidence, labels, lengths, degrees, is_training)


def _label_evidence(context: Context, vectors: Matrix) -> str | None:
    """Return a phrase that describes evidence of memorised labels, or None.

    A model is more accurate and more confident on its training labels than on any others.
    """
    if (probed := _probe(context, vectors)) is None:
        return None
    is_training = probed.is_training
    skill = probed.skill(is_training)
    if (is_held_out := ~is_training & is_labelled(probed.labels)).sum() >= _MIN_NODES:
        held_out = probed.skill(is_held_out)
        noise = 3 * math.hypot(skill.stderr or 0, held_out.stderr or 0)
        if (skill.value or 0) - (held_out.value or 0) > noise:
            return "a probe reads the training labels from them far better than the other labels"

    low_confidence_share = _share_below_at_equal_degree(probed.confidence, is_training, probed.degrees)
    if low_confidence_share > _SUSPICIOUS_SHARE and (skill.value or 0) > _HIGH_SKILL:
        return (
            f"they predict the labelled nodes almost perfectly, while {low_confidence_share:.0%} of the other nodes "
            f"are as uncertain as the least certain {_LOW_CONFIDENCE_QUANTILE:.0%} of the labelled ones"
        )

    # The external model may have been trained on an unknown subset of the labels, which then forms its own cluster.
    is_high, separation = _otsu_split((probed.confidence * probed.lengths)[is_training])
    confident, unconfident = (np.flatnonzero(is_training)[is_high == side] for side in (True, False))
    if separation < _MIN_SEPARATION or min(len(confident), len(unconfident)) < _MIN_NODES:
        return None
    degree_auc = auc(probed.degrees[confident], probed.degrees[unconfident]).estimate.value or 0
    is_explained_by_degree = degree_auc > _SUSPICIOUS_AUC
    is_nearly_perfect = (probed.skill(confident).value or 0) > _PERFECT_SKILL
    is_contrast = is_nearly_perfect and (probed.skill(unconfident).value or 0) < _HIGH_SKILL
    if is_contrast and not is_explained_by_degree:
        return f"they predict {is_high.mean():.0%} of the labelled nodes almost perfectly, and the rest far worse"
    return None


def _confidence(kind: TargetKind, output: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the margin between the two likeliest classes, or for other targets the distance from the mean."""
    if kind != "classes":
        return np.linalg.norm(output - mean, axis=1)
    second, first = np.sort(output, axis=1)[:, -2:].T
    return first - second


def _share_below_at_equal_degree(values: np.ndarray, is_reference: np.ndarray, degrees: np.ndarray) -> float:
    """Return the share of the other nodes whose value is among the lowest of the reference nodes of their degree."""
    bins = np.frexp(degrees)[1]  # the binary exponent, so that each bin spans a doubling of the degree
    is_below = [np.empty(0, bool)]
    for number in np.unique(bins):
        if len(reference := values[(bins == number) & is_reference]) >= _MIN_NODES:
            is_below.append(values[(bins == number) & ~is_reference] < np.quantile(reference, _LOW_CONFIDENCE_QUANTILE))
    all_below = np.concatenate(is_below)
    return float(all_below.mean()) if len(all_below) >= _MIN_NODES else 0.0


def _otsu_split(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Split the values by Otsu's method. Return which are high, and the share of the variance between the groups."""
    ascending = np.sort(values - values.mean())
    sizes = np.arange(1, len(values))
    between = np.cumsum(ascending)[:-1] ** 2 / (sizes * sizes[::-1])
    best = int(between.argmax())
    return values - values.mean() > ascending[best], float(between[best] / max(values.var(), 1e-30))


def _edge_evidence(context: Context, vectors: Matrix) -> str | None:
    """Return a phrase that describes evidence of memorised edges, or None.

    Only a model that was trained on the edges separates a node's neighbours well from unlinked nodes two hops away.
    """
    graph = context.graph
    adjacency = graph.adjacency()
    random = generator(context.workspace.seed, "memorisation")
    nodes = np.sort(context.samples.rows(Calibration.name)[:_SAMPLED_NODES])
    neighbours = _random_neighbours(adjacency, nodes, random)
    negatives = neighbours
    for _ in range(2 if graph.sides else 1):  # Between users and items, a third step leads back to the items.
        negatives = _random_neighbours(adjacency, negatives, random)
    is_linked = edges_into(adjacency, nodes).has_edges(negatives, np.arange(len(nodes)))
    node_vectors, neighbour_vectors, negative_vectors = (
        _unit_rows_of(vectors, each) for each in (nodes, neighbours, negatives)
    )
    is_usable = ~is_linked & (negatives != nodes) & (neighbours != nodes)
    is_usable &= node_vectors.any(axis=1) & neighbour_vectors.any(axis=1) & negative_vectors.any(axis=1)
    if is_usable.sum() < _MIN_NODES:
        return None
    is_neighbour_closer = (node_vectors * neighbour_vectors).sum(axis=1) > (node_vectors * negative_vectors).sum(axis=1)
    share = is_neighbour_closer[is_usable].mean()
    if share <= _SUSPICIOUS_AUC:
        return None
    return f"they put a node closer to its neighbour than to an unlinked node nearby in {share:.0%} of the cases"


def _random_neighbours(adjacency: Adjacency, nodes: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Return a random neighbour of each node, or the node itself if it has none."""
    distinct, positions = np.unique(nodes, return_inverse=True)
    edges = edges_into(adjacency, distinct)
    degrees = edges.degrees[positions]
    chosen = edges.indptr[positions] + (random.random(len(nodes)) * degrees).astype(np.int64)
    reached = nodes.copy()
    reached[degrees > 0] = edges.indices[chosen[degrees > 0]]
    return reached
