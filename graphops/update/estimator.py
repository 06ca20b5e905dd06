"""Estimating the vectors and predictor inputs of nodes that have gained edges, as running means.

A node's vector is close to a linear map of its features and its neighbours' mean vector (see `predict.shortcut`). So a
node whose new edges make up a share α of its weight moves that share of the way to where the map would put it by those
edges alone. For a new node α is 1, and this is what `apply` computes. The predictor's means over one and two hops are
continued in the same way.

A node's *state* is one record of all that the saved model (`kept`) stores about it. `running_rows` and
`predict.saved_rows` describe the fields. `near` and `far` are the means over one and two hops, and `brief` is the
number of reduced features, which come before the label message in `own`, `near` and `far`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphops.embedding.aggregators.base import inverse
from graphops.embedding.inputs.degree import standard_log_degrees
from graphops.embedding.inputs.scaled import scaled_rows
from graphops.graph import Shard
from graphops.io.features import Features, Numeric, encode_features
from graphops.matrix.rows import unit_rows
from graphops.model.saved_predictor import SavedPredictor
from graphops.predict.layout import DegreeStatistics, Hops
from graphops.predict.neighbourhood import degree_statistics, neighbour_means
from graphops.predict.saved_rows import PASSED_ON, VECTORS, vectors_in
from graphops.predict.shortcut import design_matrix, shortcut_vectors, within_reach
from graphops.runtime.keyed_rows import Fields
from graphops.runtime.recipe import FittedModel
from graphops.update.running_rows import RUNNING, quantised

_FLAGS = (
    "is_new",
    "is_placed",  # its vector reflects some of its edges, so its neighbours can use it
    "includes_new_edges",  # its means already include tonight's edges
    "is_trained_on",  # the final predictor has seen its label
)
# The fields of its state that a node sends to its new neighbours.
_SENT = (
    "number",
    "scale",
    "vector",
    "log_degree",
    "own",
    "near",
    "relation_weights",
    "is_placed",
    "includes_new_edges",
)
_LEAST_ONWARD_SHARE = 1e-3  # as in a full run, a neighbour that sends less of its weight onward has no second hop


class NewEdges(NamedTuple):
    """What some nodes' edges have gained in one direction."""

    edges: Shard  # the new and the repeated edges, each with the weight that it has gained
    first_seen: Shard  # only the edges that did not exist before

    def take(self, rows: np.ndarray) -> "NewEdges":
        return NewEdges(self.edges.take(rows), self.first_seen.take(rows))


class EstimatedNodes(NamedTuple):
    """Some nodes' states after their new edges, with their vectors in float32 and any predictor's features."""

    states: np.ndarray
    vectors: np.ndarray
    x: np.ndarray | None


# Given the numbers of some nodes, returns what each of them has sent to its neighbours.
NeighbourLookup = Callable[[np.ndarray], np.ndarray]


def stored_fields(kept: FittedModel) -> dict[str, Fields]:
    """Return the fields of each of the saved model's tables that has a row for every node."""
    tables = kept.manifest["rows"]
    return {name: tables[name]["fields"] for name in (VECTORS, PASSED_ON, RUNNING) if name in tables}


def state_type(kept: FittedModel) -> np.dtype:
    """Return the type of a node's *state*: its key and its number tonight, all its stored fields, and some flags."""
    stored = [(name, kind, (count,)) for fields in stored_fields(kept).values() for name, kind, count in fields]
    return np.dtype([("key", "<u8"), ("number", "<i8"), *stored, *((name, "?") for name in _FLAGS)], align=True)


def sent_type(kept: FittedModel) -> np.dtype:
    """Return the type of the part of its state that a node sends to its neighbours."""
    state = state_type(kept)
    return np.dtype([(name, state[name]) for name in _SENT if name in (state.names or ())], align=True)


class Estimator:
    """Computes the states of nodes from their earlier states, their new edges and their new neighbours' states."""

    def __init__(self, kept: FittedModel, *, directed: bool) -> None:
        self._kept = kept
        self._directed = directed
        self._shortcut = kept.arrays("shortcut/")
        self._mapped_features = len(self._shortcut["alone/matrix"])
        self.has_features = "features" in (state_type(kept).names or ())
        self.predictor = SavedPredictor(kept) if kept.manifest["predictor"] else None

    def set_features(self, states: np.ndarray, rows: np.ndarray, features: Numeric | None) -> None:
        """Give some of the states their encoded features. None stands for nodes that the node table lacks."""
        if not len(rows):
            return
        features = self._missing_features[np.zeros(len(rows), int)] if features is None else features
        before = self._own_columns(states[rows])
        scaled = self._scaled(features, "full")
        states["feature_scale"][rows], states["features"][rows] = quantised(scaled, states["features"].dtype)
        if self.predictor:
            states["own"][rows, : len(self.predictor.layout.brief) - 1] = self._scaled(features, "brief")
        is_old = ~states["is_new"][rows]  # such a node had edges before it had a row in the node table
        old = states[rows[is_old]]
        shift = (self._own_columns(old) - before[is_old])[:, : self._mapped_features]
        vectors = vectors_in(old) + shift @ self._shortcut["linked/matrix"][: self._mapped_features]
        states["scale"][rows[is_old]], states["vector"][rows[is_old]] = quantised(vectors, np.dtype(np.float16))

    def set_degrees_for_neighbours(self, states: np.ndarray, relations: Sequence[NewEdges]) -> None:
        """Put tonight's degrees into the values that the nodes pass to their neighbours' predictors."""
        if not self.predictor:
            return
        if self.predictor.layout.relations:
            counts = states["statistics"][:, :: len(DegreeStatistics._fields)].sum(axis=1)
            states["log_degree"][:, 0] = np.log1p(counts + sum(each.first_seen.degrees for each in relations))
        if brief := len(self.predictor.layout.brief):
            degrees = states["degree"][:, 0] + relations[0].first_seen.degrees
            states["own"][:, brief - 1] = self._log_degrees(degrees)[:, 0]

    def estimate(
        self,
        before: np.ndarray,
        aggregated: NewEdges,
        relations: Sequence[NewEdges],
        neighbours: NeighbourLookup,
        *,
        placed_only: bool,
    ) -> EstimatedNodes:
        """Return some nodes' states after their new edges.

        Args:
            before: Their states.
            aggregated: Their new edges in the direction of the embedding.
            relations: Their new incoming edges, and in a directed graph also the outgoing ones.
            neighbours: Looks up the other ends of those edges.
            placed_only: Whether to ignore the vectors of neighbours that are not placed yet.
        """
        after = before.take(np.arange(len(before)))
        after["includes_new_edges"] = True
        after["degree"][:, 0] = before["degree"][:, 0] + relations[0].first_seen.degrees
        after["aggregated_degree"][:, 0] = before["aggregated_degree"][:, 0] + aggregated.first_seen.degrees
        after["aggregated_weight"][:, 0] += aggregated.edges.weight_sums()
        own = self._own_columns(after)

        edges = aggregated.edges
        ends = neighbours(edges.indices)
        if placed_only:
            edges = edges.keep(ends["is_placed"])
            ends = ends[ends["is_placed"]]
        vectors = self._moved_vectors(before, after, own, edges, vectors_in(ends))
        after["scale"], after["vector"] = quantised(vectors, np.dtype(np.float16))
        after["is_placed"] |= edges.degrees > 0
        if not self.predictor:
            return EstimatedNodes(after, vectors, None)

        layout = self.predictor.layout
        brief = len(layout.brief)
        hops = [self._continue_hops(before, after, i, relations[i], neighbours) for i in range(layout.relations)]
        label_free = layout.label_free(vectors, own, before["own"][:, :brief], [each.of(slice(brief)) for each in hops])
        if hops:
            is_unlabelled = ~before["is_trained_on"]
            after["own"][is_unlabelled, brief:] = self.predictor.messages_without_label(label_free)[is_unlabelled]
        return EstimatedNodes(
            after, vectors, layout.with_labels(label_free, [each.of(slice(brief, None)) for each in hops])
        )

    def _moved_vectors(
        self, before: np.ndarray, after: np.ndarray, own: np.ndarray, edges: Shard, end_vectors: np.ndarray
    ) -> np.ndarray:
        """Return (1 − α) · (old vector + the effect of the new degree) + α · (the map of the new neighbours)."""
        own = own[:, : self._mapped_features]
        share = _new_share(before["aggregated_weight"][:, 0], edges)
        means = _mean_of_ends(edges, end_vectors)
        means *= share
        inputs = design_matrix(own, means, after["aggregated_degree"][:, 0])
        # The old mean is not known, but its term is in the old vector, so only the other terms are taken out.
        own_before = self._own_columns(before)[:, : self._mapped_features]
        old_terms = (1 - share) * design_matrix(own_before, means[:, :0], before["aggregated_degree"][:, 0])
        # The columns of `inputs` are the node's features, its neighbours' mean, and two terms of its degree.
        # `old_terms` has the same columns without the mean.
        inputs[:, : own.shape[1]] -= old_terms[:, : own.shape[1]]
        inputs[:, own.shape[1] + means.shape[1] :] -= old_terms[:, own.shape[1] :]
        vectors = inputs @ self._shortcut["linked/matrix"]
        vectors += share * self._shortcut["linked/bias"]
        vectors = within_reach(self._shortcut, vectors)
        vectors += means  # The map predicts a node's difference from its neighbours' mean.
        vectors += before["vector"].astype(np.float32) * ((1 - share) * before["scale"])
        if (is_alone := before["is_new"] & (edges.degrees == 0)).any():
            degrees = edges.degrees[is_alone]
            vectors[is_alone] = shortcut_vectors(self._shortcut, own[is_alone], means[is_alone], degrees, degrees > 0)
        return unit_rows(vectors) if self._shortcut["has_unit_rows"][0] else vectors

    def _continue_hops(
        self, before: np.ndarray, after: np.ndarray, relation: int, new: NewEdges, neighbours: NeighbourLookup
    ) -> Hops:
        """Write one relation's continued means and degree statistics to `after`, and return the predictor's view."""
        assert self.predictor
        layout = self.predictor.layout
        brief = len(layout.brief)
        columns = _of_relation(relation, brief + layout.message_width)
        statistic_columns = _of_relation(relation, len(DegreeStatistics._fields))
        old = DegreeStatistics(*before["statistics"][:, statistic_columns].T)
        weight = before["relation_weights"][:, relation]
        edges = new.edges
        ends = neighbours(edges.indices)
        near = _running_mean(before["near"][:, columns], weight, edges, ends["own"].astype(np.float32))

        onward, onward_means = self._second_hop(before, edges, ends, relation, columns)
        onward_weight = weight * (1 - old.returning)
        far = _running_mean(before["far"][:, columns], onward_weight, onward, onward_means)
        total = weight + edges.weight_sums()
        returning = (total > 0) * (1 - (onward_weight + onward.weight_sums()) * inverse(total)).clip(0, 1)
        log_degrees = neighbours(new.first_seen.indices)["log_degree"][:, 0]
        statistics = _merged(old, degree_statistics(_by_position(new.first_seen), log_degrees, returning))

        after["near"][:, columns] = near
        # The neighbours' messages come from the final model, and may carry a labelled node's own label back to it.
        # So such a node keeps the means that its own fold's model gave it.
        labelled = before["is_trained_on"]
        near[labelled, brief:] = before["held_out_near"][labelled, _of_relation(relation, layout.message_width)]
        far[labelled, brief:] = before["far"][labelled, columns][:, brief:]
        after["far"][:, columns] = far
        after["statistics"][:, statistic_columns] = np.column_stack(statistics)
        after["relation_weights"][:, relation] = total
        return Hops(statistics, near, far)

    def _second_hop(
        self, before: np.ndarray, edges: Shard, ends: np.ndarray, relation: int, columns: slice
    ) -> tuple[Shard, np.ndarray]:
        """Return the edges, reweighted to leave out walks that come straight back, and each neighbour's one-hop mean.

        In an undirected graph, the share `back` of a neighbour's weight is the edge to this node. If the neighbour's
        mean already includes that edge, this node's own value is taken out of it.
        """
        means = ends["near"][:, columns].astype(np.float32)
        if self._directed:
            return edges, means
        assert edges.weights is not None
        is_included = ends["includes_new_edges"]
        back = edges.weights * inverse(ends["relation_weights"][:, relation] + ~is_included * edges.weights)
        onward = np.where(1 - back < _LEAST_ONWARD_SHARE, 0, 1 - back).astype(np.float32)
        own = before["own"][edges.targets()[is_included]]
        means[is_included] = (means[is_included] - back[is_included, None] * own) * inverse(onward[is_included, None])
        return replace(edges, weights=edges.weights * onward), means

    def _own_columns(self, states: np.ndarray) -> np.ndarray:
        """Return the nodes' scaled features, followed by their log degree, or no columns if the model uses none."""
        if not self.has_features:
            return np.empty((len(states), 0), np.float32)
        features = states["features"].astype(np.float32) * states["feature_scale"]
        return np.hstack([features, self._log_degrees(states["degree"][:, 0])])

    def _log_degrees(self, degrees: np.ndarray) -> np.ndarray:
        return standard_log_degrees(self._kept.manifest["log_degree"], degrees)

    def _scaled(self, features: Numeric, form: str) -> np.ndarray:
        """Scale encoded features to their full or their brief form, without the log degree."""
        scaling = self._kept.arrays(f"own/{form}/")
        # `scaled_rows` appends the log degree. It is given placeholders for that column, which is then dropped.
        return scaled_rows(features, scaling, np.zeros(features.shape[0]), (0.0, 1.0))[:, :-1]

    @cached_property
    def _missing_features(self) -> Numeric:
        """One row with the encoded features of a node that the node table lacks."""
        from scipy.sparse import csr_array

        stored = self._kept.manifest["features"]
        assert stored
        encoding = Features.from_json(stored)
        shape = 1, sum(column.width for column in encoding.numeric)
        numeric = np.full(shape, np.nan, np.float32) if encoding.entries is None else csr_array(shape, dtype=np.float32)
        return encode_features(numeric, [pa.nulls(1, pa.string()) for _ in encoding.categorical], encoding)


def _of_relation(relation: int, width: int) -> slice:
    return slice(relation * width, (relation + 1) * width)


def _by_position(edges: Shard) -> Shard:
    """Return the edges with their own positions as their sources, for values that are given edge by edge."""
    return replace(edges, indices=np.arange(len(edges.indices)))


def _mean_of_ends(edges: Shard, values: np.ndarray) -> np.ndarray:
    return neighbour_means(_by_position(edges), values)


def _new_share(old_weight: np.ndarray, edges: Shard) -> np.ndarray:
    """Return, as a column, the new edges' share of each node's weight."""
    added = edges.weight_sums()
    return (added * inverse(old_weight + added)).astype(np.float32)[:, None]


def _running_mean(old: np.ndarray, old_weight: np.ndarray, edges: Shard, values: np.ndarray) -> np.ndarray:
    """Continue each node's weighted mean with the `values` at the ends of its new edges."""
    old = old.astype(np.float32)
    return old + _new_share(old_weight, edges) * (_mean_of_ends(edges, values) - old)


def _merged(old: DegreeStatistics, new: DegreeStatistics) -> DegreeStatistics:
    """Return the statistics of the old and the new neighbours together. `returning` is taken from `new`."""
    count = old.count + new.count
    share = new.count * inverse(count)
    mean = old.mean + share * (new.mean - old.mean)
    variance = (1 - share) * old.spread**2 + share * new.spread**2 + share * (1 - share) * (new.mean - old.mean) ** 2
    has_both = (old.count > 0) & (new.count > 0)
    least = np.where(has_both, np.minimum(old.least, new.least), old.least + new.least)  # each is 0 without edges
    return DegreeStatistics(
        count, new.returning, mean, np.sqrt(variance).round(4), least, np.maximum(old.most, new.most)
    )
