"""The tests that `check` makes of single nodes' vectors.

An old node is compared with itself on the last good night. A new node has no past, so it is compared with old nodes
of the same degree. That is needed only for vectors made elsewhere, since graphops makes every node's in the same way.
The tests read sketches, which are short random projections of the vectors, and the vectors' true lengths.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from graphops.matrix.inliers import distances_from, inlier_weights
from graphops.matrix.rows import unit_rows
from graphops.outputs.self_test import has_same_degree
from graphops.outputs.sketches import relative_moves
from graphops_workflows.nightly.segments import ALL, LEAST_NODES, NodeTest, Segment, matched_by_degree
from graphops_workflows.nightly.snapshots import Snapshot
from graphops_workflows.results.document import WatchedVectors

# These limits are judgements. `python -m benchmarks.faults` measures what they catch, and their false alarms.
_LEAST_SHARE = 0.05  # A segment regresses only if the share of its bad rows rises by at least this much.
_FIRST_SHARE = 0.1  # The share of bad rows that is taken as usual until a segment has a history.
# At least this share of a segment must have moved, for vectors made elsewhere and for those of graphops. The second is
# high because one edge that joins two components moves many nodes, while a real fault would move most of a segment.
_MOVED_SHARE = 0.1
_OWN_MOVED_SHARE = 0.5
_FAR = 0.4  # A move by this multiple of the rows' spread is far. A rotation by 24 degrees makes one.
_RESCALED = 1.25  # A length that changes by this factor has been rescaled.
_LOST_AGREEMENT = 0.35  # The share of their similarity to their neighbours that the new nodes may lose.
_INTACT_AGREEMENT = 0.8  # New nodes that keep this share of that similarity need no further test.
_LEAST_AGREEMENT = 0.05  # Below this mean cosine, neighbours say nothing about a node's vector.
_ROUNDING = 1e-5  # A move of up to this share of a vector's length is a rounding error.
_SAMPLED_ROWS = 16_384  # Medians and quantiles are taken over this many rows, which are a random sample.


class _Vectors(NamedTuple):
    """Each node's sketch, and the length of its whole vector."""

    sketches: np.ndarray
    lengths: np.ndarray


@dataclass(frozen=True)
class VectorNights:
    """One embedding, tonight and on the last good night."""

    vectors: WatchedVectors
    tonight: Snapshot
    earlier: Snapshot
    positions: np.ndarray  # Each of tonight's nodes' row in `earlier`, or −1.
    is_new: np.ndarray
    usual: Mapping[str, float]  # The median of each figure over the baseline runs, by name.

    @property
    def typical_move_figure(self) -> str:
        return f"median move of {self.vectors['name']}"

    @cached_property
    def typical_move(self) -> float:
        moves = self._moves[self._is_comparable]
        return float(np.median(moves)) if len(moves) else 0.0

    def tests(self) -> Iterator[NodeTest]:
        """Yield the tests in the order in which their causes are to be preferred."""
        yield self._zero_test()
        if self.vectors["is_fitted_afresh"]:
            return
        yield self._moved_test()
        if not self.vectors["is_outside"]:
            return
        if self.tonight.date != self.earlier.date:  # A second run of one night may read the same vectors again.
            yield from self._stale_tests()
        if self.is_new.sum() >= LEAST_NODES:
            yield from (replace(test, only_new=True) for test in self._tests_of_new_nodes())

    @cached_property
    def _now(self) -> _Vectors:
        """Tonight's sketches and lengths."""
        return _Vectors(*self.tonight.sketches_and_lengths(self.vectors))

    @cached_property
    def _before(self) -> _Vectors:
        """The earlier night's sketches and lengths, in the order of tonight's nodes. A new node has length 0."""
        sketches, lengths = self.earlier.sketches_and_lengths(self.vectors)
        return _Vectors(sketches[self.positions], lengths[self.positions] * (self.positions >= 0))

    @cached_property
    def _has_both(self) -> np.ndarray:
        """A mask of the nodes that have a vector on both nights."""
        return (self._now.lengths > 0) & (self._before.lengths > 0)

    @cached_property
    def _is_comparable(self) -> np.ndarray:
        """A mask of the nodes that have a vector on both nights, and no new edges that would make it move."""
        return self._has_both & has_same_degree(self.earlier.degrees[self.positions], self.tonight.degrees)

    @cached_property
    def _moves(self) -> np.ndarray:
        moves = np.zeros(len(self.positions), np.float32)
        if self._has_both.any():
            moves[self._has_both] = relative_moves(
                self._before.sketches[self._has_both], self._now.sketches[self._has_both]
            )
        return moves

    def _share_test(
        self,
        measure: str,
        reason: str,
        is_bad: np.ndarray,
        applies: np.ndarray,
        cause: Callable[[np.ndarray], str],
        first_share: float = _FIRST_SHARE,
    ) -> NodeTest:
        """Return a test of the share of the nodes that are not bad. `cause` is given the rows of the bad ones."""

        def describe(rows: np.ndarray) -> str:
            return f"{is_bad[rows].mean():.0%} {cause(rows[is_bad[rows]])}"

        return NodeTest(
            of=self.vectors["name"],
            measure=measure,
            values=np.where(applies, ~is_bad, np.nan).astype(np.float32),
            expected=np.ones(len(is_bad), np.float32),
            tolerance=lambda usual, _: _LEAST_SHARE + min(usual, (1 - usual) / 2),
            cause=describe,
            first_shortfall=lambda segment: first_share,
            reason=reason,
            is_suspect=is_bad,
        )

    def _zero_test(self) -> NodeTest:
        """Return the test for nodes that had a vector, and now have a zero one or none."""
        has_had_one = self._before.lengths > 0
        is_lost = (self._now.lengths == 0) & (has_had_one | self.is_new)
        text = "have a zero vector" + ", or are missing from the file" * self.vectors["is_outside"]
        test = self._share_test("share of non-zero rows", "zero", is_lost, has_had_one, lambda _: text, first_share=0.0)
        return replace(test, is_of_change=True)

    def _moved_test(self) -> NodeTest:
        """Return the test for nodes whose vector has moved far, or changed its length, without new edges."""
        # Some models move every vector a little each night. Before that is known, tonight's own median stands in.
        typical = self.usual.get(self.typical_move_figure, min(self.typical_move, _FAR))
        ratios = np.divide(self._now.lengths, self._before.lengths, out=np.ones_like(self._moves), where=self._has_both)
        is_rescaled = np.abs(np.log(ratios)) > math.log(_RESCALED) + typical
        has_moved = is_rescaled | (self._moves > max(_FAR, 2 * typical))
        test = self._share_test(
            "share of unmoved rows", "moved", has_moved, self._is_comparable, lambda rows: self._how_moved(rows, ratios)
        )
        least = _MOVED_SHARE if self.vectors["is_outside"] else _OWN_MOVED_SHARE
        return replace(test, is_of_change=True, tolerance=lambda usual, _: max(test.tolerance(usual, 1), least - usual))

    def _how_moved(self, rows: np.ndarray, ratios: np.ndarray) -> str:
        """Say whether the moved `rows` look scaled, shifted, rotated or unrelated. `ratios` are of their lengths."""
        rows = rows[:_SAMPLED_ROWS]
        before, lengths_before = (values[rows].astype(np.float64) for values in self._before)
        now, lengths_now = (values[rows].astype(np.float64) for values in self._now)
        factor = float(np.median(ratios[rows]))
        steps = now - before
        distance = np.median(distances_from(before, now))
        since = f"since {self.earlier.date}"
        if abs(math.log(factor)) > math.log(_RESCALED) and np.median(distances_from(factor * before, now)) < distance:
            return f"have been scaled by a factor of {factor:.3g} {since}"
        if np.median(distances_from(np.median(steps, axis=0), steps)) < distance / 2:
            advice = "" if self.vectors["is_outside"] else ". Add the readout `centre`, or run recipe.yaml each night"
            return f"have moved {since}, all in one shared direction{advice}"
        # A rotation keeps lengths. If all lengths are equal, it cannot be told from a shuffle.
        if min(lengths_before.std() / lengths_before.mean(), lengths_now.std() / lengths_now.mean()) < 0.01:
            return f"have moved {since}: they are rotated, or belong to other nodes"
        if np.corrcoef(lengths_before, lengths_now)[0, 1] > 0.5:
            return f"have moved {since} and kept their lengths, so they are rotated"
        return f"have moved {since} to unrelated vectors, as if they were shuffled among the ids or trained anew"

    def _stale_tests(self) -> Iterator[NodeTest]:
        """Test for rows that are the same as before, among nodes whose rows otherwise change every night."""
        is_same = self._has_both & (
            distances_from(self._before.sketches, self._now.sketches) <= _ROUNDING * self._now.lengths
        )
        has_new_edges = self._has_both & (self.earlier.degrees[self.positions] != self.tonight.degrees)
        text = f"are stale: they are exactly as on {self.earlier.date}"
        for measure, applies, words in (
            ("share of updated rows", self._has_both, text),
            ("share of updated rows among nodes with new edges", has_new_edges, f"of those with new edges {text}"),
        ):

            def share_elsewhere(segment: Segment, applies: np.ndarray = applies) -> float | None:
                others = applies.copy()
                others[segment.rows] = False
                return float(is_same[others].mean()) if segment.by != ALL and others.sum() >= LEAST_NODES else None

            yield replace(
                self._share_test(measure, "stale", is_same, applies, lambda _, words=words: words),  # type: ignore[misc]
                tolerance=lambda usual, _: 2 * _LEAST_SHARE if usual <= _LEAST_SHARE else math.inf,
                first_shortfall=share_elsewhere,
                is_of_change=True,
            )

    def _tests_of_new_nodes(self) -> Iterator[NodeTest]:
        """Yield the tests that compare new nodes with old nodes of the same degree.

        In turn, they look for zero vectors, one placeholder vector, unusual lengths, vectors unlike those of the
        node's neighbours or class, and vectors outside the region of the old ones.
        """
        sketches, lengths = self._now
        degrees = self.tonight.degrees
        is_old = self.positions >= 0
        missing_before = matched_by_degree(
            np.where(is_old, self._before.lengths == 0, np.nan), degrees, degrees, nearest=True
        )
        yield self._share_test(
            "share of new rows that are not zero",
            "zero",
            self.is_new & (lengths == 0),
            self.is_new,
            lambda _: "have a zero vector, or are missing from the file",
            float(np.nan_to_num(missing_before[self.is_new]).mean()),
        )
        has_vector = self.is_new & (lengths > 0)
        old_rows = np.flatnonzero(self._has_both)[:_SAMPLED_ROWS]
        if len(old_rows) < LEAST_NODES or has_vector.sum() < LEAST_NODES:
            return

        _, copy_of, copies = np.unique(sketches[has_vector, 0], return_inverse=True, return_counts=True)
        is_placeholder = np.zeros(len(lengths), bool)
        is_placeholder[has_vector] = copies[copy_of] > len(copy_of) / 4
        text = "have the same vector, so they have not been embedded yet"
        yield self._share_test("share of new rows of their own", "stale", is_placeholder, has_vector, lambda _: text)

        log_lengths = np.log(np.where(self._before.lengths > 0, self._before.lengths, np.nan))
        usual_lengths = matched_by_degree(log_lengths, degrees, degrees, nearest=True)
        low, high = np.quantile((log_lengths - usual_lengths)[old_rows], [0.05, 0.95])
        excess = np.log(lengths.clip(1e-30)) - usual_lengths
        is_rescaled = has_vector & ((excess < low - math.log(_RESCALED)) | (excess > high + math.log(_RESCALED)))
        yield self._share_test(
            "share of new rows of usual length",
            "moved",
            is_rescaled,
            has_vector,
            lambda rows: f"are scaled: {np.exp(np.median(excess[rows])):.3g} times as long as old nodes' vectors",
        )

        rows = np.union1d(old_rows, np.flatnonzero(has_vector))
        centred = sketches - np.median(sketches[old_rows], axis=0)
        for peers, agreement_with in (
            ("old neighbours", self._cosines_with_neighbours),
            ("their class", self._cosines_with_class),
        ):
            agreement = np.full(len(sketches), np.nan, np.float32)
            agreement[rows] = agreement_with(centred, rows)
            expected = matched_by_degree(np.where(is_old, agreement, np.nan), degrees, degrees, nearest=True)
            is_tested = has_vector & ~np.isnan(agreement)
            if is_tested.sum() >= LEAST_NODES and expected[is_tested].mean() >= _LEAST_AGREEMENT:
                cause = f"the vectors are unlike those of {peers}, as if they were rotated or shuffled"
                yield NodeTest(
                    of=self.vectors["name"],
                    measure=f"mean cosine with {peers}",
                    values=np.where(is_tested, agreement, np.nan),
                    expected=expected,
                    tolerance=lambda usual, level: max(_LOST_AGREEMENT * (level - usual), _LEAST_AGREEMENT / 2),
                    cause=lambda _, cause=cause: cause,  # type: ignore[misc]
                    reason="moved",
                )
                if agreement[is_tested].mean() >= _INTACT_AGREEMENT * expected[is_tested].mean():
                    return  # They may well lie apart from the old nodes, as a new community does.
                break
        # Where nothing else vouches for it, a new vector should at least lie where old vectors lie.
        distances = _mahalanobis_distances(self._before.sketches[old_rows], sketches)
        is_remote = has_vector & (distances > np.quantile(distances[old_rows], 0.95))
        text = "lie outside the region of the old nodes' vectors, as if they came from another model"
        yield self._share_test(
            "share of new rows among the old", "moved", is_remote, has_vector, lambda _: text, first_share=0.2
        )

    def _cosines_with_neighbours(self, centred: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return each of those nodes' mean cosine with its old neighbours, or NaN if it has none."""
        neighbours = self.tonight.column("neighbours")
        assert neighbours is not None
        neighbours = neighbours[rows]
        is_usable = (neighbours >= 0) & self._has_both[neighbours]
        own = unit_rows(centred[rows])
        cosines = np.column_stack([(own * unit_rows(centred[each])).sum(axis=1) for each in neighbours.T])
        counts = is_usable.sum(axis=1)
        return np.where(counts > 0, (cosines * is_usable).sum(axis=1) / counts.clip(1), np.nan)

    def _cosines_with_class(self, centred: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return each of those nodes' cosine with the mean of the other old nodes of its class, or NaN without one."""
        if (classes := self.tonight.column("class")) is None:
            return np.full(len(rows), np.nan)
        classes = classes[rows]
        own = unit_rows(centred[rows])
        contributions = own * (self._has_both[rows] & (classes >= 0))[:, None]
        sums = np.zeros((classes.max() + 2, own.shape[1]), np.float32)
        np.add.at(sums, classes, contributions)
        others = unit_rows(sums[classes] - contributions)
        return np.where((classes >= 0) & others.any(axis=1), (own * others).sum(axis=1), np.nan)


def _mahalanobis_distances(reference: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the squared distance of each row from the reference rows' mean, in units of their covariance."""
    weights = inlier_weights(reference)
    covariance = np.cov(reference, rowvar=False, aweights=weights)
    covariance += np.eye(len(covariance)) * (1e-3 * covariance.diagonal().mean() + 1e-30)
    centred = rows - np.average(reference, axis=0, weights=weights)
    return (centred @ np.linalg.inv(covariance) * centred).sum(axis=1)
