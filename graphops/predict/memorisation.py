"""Signs that vectors made elsewhere were trained on the very labels or edges that would test them.

The limits are judgements. A sign that shows only makes the run ask the user to state `trained_on`.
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
from graphops.scoring.calibration import as_matrix
from graphops.scoring.edges import auc
from graphops.scoring.estimate import Estimate
from graphops.scoring.grades import grade_ranking
from graphops.scoring.ridge import MAX_COLUMNS, Ridge

_SAMPLED_NODES = 4096
_LEAST_NODES = 100
# On Cora and Amazon Photo, vectors of the nodes' words reach about 0.6, and vectors made from the edges 0.79 or more.
_TELLING_AUC = 0.72
_DOUBTFUL_SHARE = 0.02
_TELLING_SHARE = 0.1  # So many unseen nodes lie among the `_DOUBTFUL_SHARE` only if the two groups differ.
_HIGH_SKILL = 0.85
_PERFECT_SKILL = 0.99
_SEPARATE_GROUPS = 0.8  # The share of the variance between two groups. Halving a normal distribution gives 0.64.


class Memorisation(TypedDict):
    """What shows that the labels or the edges were memorised, as a phrase, or None where nothing does."""

    labels: str | None
    edges: str | None


def find_memorisation(
    workspace: Workspace, graph: StoredGraph, key: str, vectors: Matrix, *, of_labels: bool, of_edges: bool
) -> Plan[Memorisation]:
    """Test the outside vectors that are stored under `key`, on a sample of the nodes."""
    context = yield from draw_samples(workspace, graph, [LabelSample(TRAINING, _SAMPLED_NODES, (TRAIN,))])
    unit = Unit(
        workspace.folder("memorisation", key, graph, of_labels, of_edges) / "signs.json",
        partial(_find_signs, context=context, vectors=vectors, of_labels=of_labels, of_edges=of_edges),
        holds=48 * _SAMPLED_NODES * vectors.shape[1] + 40 * min(vectors.shape[1], MAX_COLUMNS) ** 2,
        on_actor=True,
    )
    return (yield from run_unit(unit)).info


def _find_signs(
    writer: BundleWriter, context: Context, vectors: Matrix, of_labels: bool, of_edges: bool
) -> Memorisation:
    return Memorisation(
        labels=_sign_in_labels(context, vectors) if of_labels else None,
        edges=_sign_in_edges(context, vectors) if of_edges else None,
    )


def _unit_rows_of(vectors: Matrix, nodes: np.ndarray) -> np.ndarray:
    return unit_rows(np.array(vectors.open().rows(nodes)))


class _Probed(NamedTuple):
    """A linear probe's output for some nodes, none of whose own labels it saw."""

    kind: TargetKind
    output: np.ndarray
    confidence: np.ndarray
    labels: np.ndarray
    lengths: np.ndarray
    degrees: np.ndarray
    is_training: np.ndarray  # The outside model may have been trained on these nodes' labels.

    def skill(self, among: np.ndarray) -> Estimate:
        """Return the share of the way from chance to a perfect score that the probe reaches on those nodes."""
        found = grade_ranking(self.kind, self.output[among], self.labels[among])
        chance = (found.chance.value or 0) if found.chance else 0
        room = max(1 - chance, 1e-9)
        return Estimate(((found.estimate.value or 0) - chance) / room, (found.estimate.stderr or 0) / room)


def _probe(context: Context, vectors: Matrix) -> _Probed | None:
    """Fit a probe to the labels that may have been seen, and apply it to those nodes and to others."""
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
    if is_training.sum() < _LEAST_NODES:
        return None
    lengths = np.linalg.norm(rows[with_vector], axis=1)
    rows = unit_rows(rows[with_vector])  # Or a few long rows would decide the probe.
    labels = graph.take("labels", nodes[with_vector])
    probe = Ridge(rows[is_training], as_matrix(labels[is_training], graph.target.columns))
    output = (rows - probe.mean) @ probe.coefficients() + probe.intercept
    output[is_training] = probe.left_out()
    confidence = _confidence(graph.target.kind, output, probe.intercept)
    degrees = graph.degrees_of(nodes[with_vector])
    return _Probed(graph.target.kind, output, confidence, labels, lengths, degrees, is_training)


def _sign_in_labels(context: Context, vectors: Matrix) -> str | None:
    """A model is right more often, and surer, on the labels that it was trained on than on any others."""
    if (probed := _probe(context, vectors)) is None:
        return None
    is_training = probed.is_training
    skill = probed.skill(is_training)
    if (is_held_out := ~is_training & is_labelled(probed.labels)).sum() >= _LEAST_NODES:
        held_out = probed.skill(is_held_out)
        noise = 3 * math.hypot(skill.stderr or 0, held_out.stderr or 0)
        if (skill.value or 0) - (held_out.value or 0) > noise:
            return "a probe reads the training labels from them far better than the other labels"

    doubtful = _share_below_at_equal_degree(probed.confidence, is_training, probed.degrees)
    if doubtful > _TELLING_SHARE and (skill.value or 0) > _HIGH_SKILL:
        return (
            f"they all but spell out the labelled nodes' labels, while {doubtful:.0%} of the other nodes are as "
            f"doubtful as the most doubtful {_DOUBTFUL_SHARE:.0%} of those"
        )

    # The labels that it was trained on may be an unknown part of the labels.
    is_high, separation = _two_groups((probed.confidence * probed.lengths)[is_training])
    sure, unsure = (np.flatnonzero(is_training)[is_high == side] for side in (True, False))
    if separation < _SEPARATE_GROUPS or min(len(sure), len(unsure)) < _LEAST_NODES:
        return None
    is_by_degree = (auc(probed.degrees[sure], probed.degrees[unsure]).estimate.value or 0) > _TELLING_AUC
    is_contrast = (probed.skill(sure).value or 0) > _PERFECT_SKILL and (probed.skill(unsure).value or 0) < _HIGH_SKILL
    if is_contrast and not is_by_degree:
        return f"they spell out the labels of {is_high.mean():.0%} of the labelled nodes, and say far less of the rest"
    return None


def _confidence(kind: TargetKind, output: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the margin between the two likeliest classes, or for other targets the distance from the mean."""
    if kind != "classes":
        return np.linalg.norm(output - mean, axis=1)
    second, first = np.sort(output, axis=1)[:, -2:].T
    return first - second


def _share_below_at_equal_degree(values: np.ndarray, is_reference: np.ndarray, degrees: np.ndarray) -> float:
    """Return the share of the other nodes whose value is among the lowest of the reference nodes of their degree."""
    bins = np.frexp(degrees)[1]
    is_below = [np.empty(0, bool)]
    for number in np.unique(bins):
        if len(reference := values[(bins == number) & is_reference]) >= _LEAST_NODES:
            is_below.append(values[(bins == number) & ~is_reference] < np.quantile(reference, _DOUBTFUL_SHARE))
    found = np.concatenate(is_below)
    return float(found.mean()) if len(found) >= _LEAST_NODES else 0.0


def _two_groups(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Split the values by Otsu's method. Return which are high, and the share of the variance between the groups."""
    ascending = np.sort(values - values.mean())
    sizes = np.arange(1, len(values))
    between = np.cumsum(ascending)[:-1] ** 2 / (sizes * sizes[::-1])
    best = int(between.argmax())
    return values - values.mean() > ascending[best], float(between[best] / max(values.var(), 1e-30))


def _sign_in_edges(context: Context, vectors: Matrix) -> str | None:
    """Only a model that has seen the edges can tell a node's neighbours from its neighbours' neighbours well."""
    graph = context.graph
    adjacency = graph.adjacency()
    random = generator(context.workspace.seed, "memorisation")
    nodes = np.sort(context.samples.rows(Calibration.name)[:_SAMPLED_NODES])
    neighbours = _random_neighbours(adjacency, nodes, random)
    strangers = neighbours
    for _ in range(2 if graph.sides else 1):  # Between users and items, a third step leads back to the items.
        strangers = _random_neighbours(adjacency, strangers, random)
    is_linked = edges_into(adjacency, nodes).has_edges(strangers, np.arange(len(nodes)))
    own, near, far = (_unit_rows_of(vectors, each) for each in (nodes, neighbours, strangers))
    is_usable = ~is_linked & (strangers != nodes) & (neighbours != nodes)
    is_usable &= own.any(axis=1) & near.any(axis=1) & far.any(axis=1)
    if is_usable.sum() < _LEAST_NODES:
        return None
    share = ((own * near).sum(axis=1) > (own * far).sum(axis=1))[is_usable].mean()
    if share <= _TELLING_AUC:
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
