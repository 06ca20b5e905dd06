"""Testing groups of nodes against the same groups on earlier nights, and naming the group that explains a fall.

A fault often hits few nodes, and hardly moves an average over all of them. So each test is also made on each segment:
the new nodes, a range of degrees, or the nodes with one value of a column. A segment's shortfall is the mean amount by
which its nodes fall short of their expected values, and it has fallen if that is clearly larger than on earlier nights.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from graphops.io.ids import plain
from graphops.partition.scan import SEGMENT_PREFIX
from graphops_workflows.nightly.snapshots import Snapshot

# The groupings that every graph has, as values of `Segment.by`. Any other value is a column of the node table.
ALL = "all"
DEGREE = "degree"
NEW = "new tonight"
LEAST_NODES = 20  # A smaller segment is listed, and not tested.
_LEAST_MATCHED_NODES = 30  # So many nodes of a degree give its mean a standard error of a fifth of their spread.
_MOST_VALUES = 100  # The most segments that one column gives. The nodes of its rarer values form one more.
_DEGREE_BINS = 64  # The number of bins that `degree_bins` can give for 64-bit degrees.
_CLEARLY_BETTER = 1.02  # A narrower explanation is preferred to "all nodes" only if it fits this much better.


@dataclass(frozen=True, eq=False)
class Segment:
    """The monitored nodes that have one `value` in the grouping `by`, given by their `rows` in the snapshot."""

    by: str
    value: str | bool | None
    rows: np.ndarray

    def __str__(self) -> str:
        if self.by in (ALL, NEW):
            return "all nodes" if self.by == ALL else "the nodes that are new tonight"
        if self.by == DEGREE:
            return f"the nodes of degree {self.value}"
        return f"the nodes without a {self.by}" if self.value is None else f"the nodes with {self.by} = {self.value}"


def degree_bins(degrees: np.ndarray) -> np.ndarray:
    """Number the degrees 0, 1, 2–3, 4–7 and so on. The borders are fixed, so a bin means the same every night."""
    return np.frexp(degrees)[1]


def segments_of(snapshot: Snapshot, is_new: np.ndarray) -> list[Segment]:
    """Return all nodes, the new ones, the nodes of each range of degrees, and those of each value of `segments`."""
    segments = [Segment(ALL, ALL, np.arange(len(is_new))), Segment(NEW, True, np.flatnonzero(is_new))]
    for number, rows in _groups(degree_bins(snapshot.degrees)):
        least = 2**number // 2
        most = 2**number - 1
        segments.append(Segment(DEGREE, str(most) if least == most else f"{least}-{most}", rows))
    for name in snapshot.nodes.column_names:
        if name.startswith(SEGMENT_PREFIX):
            encoded = pc.dictionary_encode(plain(snapshot.nodes[name]), null_encoding="encode")
            codes = encoded.indices.to_numpy()
            is_common = np.zeros(len(encoded.dictionary), bool)
            is_common[np.argsort(-np.bincount(codes), kind="stable")[:_MOST_VALUES]] = True
            for code, rows in _groups(np.where(is_common[codes], codes, -1)):
                value = "(rarer values)" if code < 0 else encoded.dictionary[code].as_py()
                segments.append(Segment(name.removeprefix(SEGMENT_PREFIX), value, rows))
    return segments


def _groups(codes: np.ndarray) -> list[tuple[int, np.ndarray]]:
    """Return each distinct code with the rows that have it."""
    order = np.argsort(codes, kind="stable")
    distinct, starts = np.unique(codes[order], return_index=True)
    return list(zip(distinct.tolist(), np.split(order, starts[1:]), strict=True))


def matched_by_degree(values: np.ndarray, degrees: np.ndarray, wanted: np.ndarray, *, nearest: bool) -> np.ndarray:
    """Return, for each `wanted` degree, the mean of `values` over the nodes of about that degree.

    Values that are NaN are left out. A degree that too few nodes have gets NaN, or the mean of the `nearest` degrees.
    """
    is_known = ~np.isnan(values)
    bins = degree_bins(degrees[is_known])
    counts = np.bincount(bins, minlength=_DEGREE_BINS)
    means = np.bincount(bins, values[is_known], minlength=_DEGREE_BINS) / counts.clip(1)
    usable = np.flatnonzero(counts >= _LEAST_MATCHED_NODES)
    if nearest and len(usable):
        return np.interp(degree_bins(wanted), usable, means[usable])
    return np.where(counts >= _LEAST_MATCHED_NODES, means, np.nan)[degree_bins(wanted)]


@dataclass(frozen=True)
class NodeTest:
    """A value for each node, higher being better, beside the value that the node should have.

    A segment's shortfall is the mean of the difference. It regresses if that exceeds its usual shortfall by more
    than the tolerance, and by more than chance would explain.

    Attributes:
        of: What is tested: the name of an embedding, or "predictions".
        measure: What the mean of `values` is called.
        values: NaN for each node to which the test does not apply.
        tolerance: A function of the usual shortfall and the mean expected value.
        cause: Says what is wrong, given the rows of the tested nodes of a segment that has regressed.
        first_shortfall: The usual shortfall of a segment that no earlier night has tested, or None for no test.
        reason: The word under which `suspects/` lists the nodes, if it does.
        is_suspect: Which nodes of a regressed segment are listed. By default, all of them.
        only_new: Whether it concerns the new nodes alone.
        is_of_change: Whether it measures the change since the last good night, and not a state.
    """

    of: str
    measure: str
    values: np.ndarray
    expected: np.ndarray
    tolerance: Callable[[float, float], float]
    cause: Callable[[np.ndarray], str]
    first_shortfall: Callable[[Segment], float | None] = field(default=lambda segment: 0.0)
    reason: str | None = None
    is_suspect: np.ndarray | None = None
    only_new: bool = False
    is_of_change: bool = False

    def figure(self, segment: Segment) -> str:
        """Return the name under which the history knows this test of that segment."""
        return f"{self.measure} of {self.of}, on {segment}"


class Comparison(NamedTuple):
    """The outcome of one test on one segment. The baseline is None where there is nothing to compare with."""

    test: NodeTest
    segment: Segment
    rows: np.ndarray  # The nodes that were tested.
    score: float
    baseline: float | None
    shortfall: float | None
    has_fallen: bool = False


def compare(
    test: NodeTest, segment: Segment, usual: Mapping[str, float], errors: float, skipped: np.ndarray | None = None
) -> Comparison | None:
    """Test one segment, without the `skipped` nodes. Return None if the test applies to too few of its nodes.

    `usual` holds the usual shortfalls by name, and `errors` is the number of standard errors that a fall must exceed.
    """
    rows = segment.rows[~np.isnan(test.values[segment.rows])]
    if skipped is not None:
        rows = rows[~skipped[rows]]
    if len(rows) < LEAST_NODES or (test.only_new and segment.by != NEW):
        return None
    compared = rows[~np.isnan(test.expected[rows])]
    if len(compared) < LEAST_NODES:
        return Comparison(test, segment, rows, float(test.values[rows].mean(dtype=np.float64)), None, None)
    gaps = test.expected[compared].astype(np.float64) - test.values[compared]
    shortfall = float(gaps.mean())
    expected = float(test.expected[compared].mean(dtype=np.float64))
    figure = test.figure(segment)
    usual_shortfall = usual[figure] if figure in usual else test.first_shortfall(segment)
    if usual_shortfall is None:
        return Comparison(test, segment, compared, expected - shortfall, None, shortfall)
    noise = errors * gaps.std() / len(gaps) ** 0.5
    has_fallen = shortfall - usual_shortfall > max(test.tolerance(usual_shortfall, expected), noise)
    return Comparison(
        test, segment, compared, expected - shortfall, expected - usual_shortfall, shortfall, bool(has_fallen)
    )


def explain_falls(
    falls: Sequence[Comparison], usual: Mapping[str, float], errors: float, explained: np.ndarray
) -> list[Comparison]:
    """Return those of one test's falls that explain the others, and mark their nodes as `explained`.

    A fault in one country also lowers the score of every range of degrees. So this greedily takes the grouping whose
    fallen segments fit the shortfall best, sets their nodes aside, and tests the remaining segments again.
    """
    causes: list[Comparison] = []
    while True:
        retested = (compare(each.test, each.segment, usual, errors, explained) for each in falls)
        falls = [each for each in retested if each and each.has_fallen]
        if not falls:
            return causes
        groupings = {
            each.segment.by: [other for other in falls if other.segment.by == each.segment.by] for each in falls
        }
        best = max(groupings, key=lambda by: _fit(groupings[by]) * (_CLEARLY_BETTER if by == ALL else 1))
        causes += groupings[best]
        for each in groupings[best]:
            explained[each.segment.rows] = True


def _fit(falls: Sequence[Comparison]) -> float:
    """Return a z-score of the fall of these segments together, up to a factor that all groupings share."""
    total = sum(len(each.rows) * ((each.baseline or 0) - each.score) for each in falls)
    return total / sum(len(each.rows) for each in falls) ** 0.5
