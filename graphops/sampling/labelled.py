"""Samples of labelled nodes, on which embeddings are scored and predictors are trained.

`Batches` serves the recoverability metric, which estimates batch by batch how well the labels can be recovered from the
vectors. `Labelled` serves the classification probe, a small classifier that is trained on the vectors in order to score
them. `LabelSample` serves the choice of an embedding for prediction, and the predictor itself.
"""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from graphops.graph import TEST, TRAIN, VALID, blocks, is_labelled
from graphops.partition.stored import StoredGraph
from graphops.sampling.base import Group, Sample, Unusable
from graphops.sampling.draws import Draw, default_split, draw_nodes

BATCHES_IN_GROUP = 4  # One task scores this many batches, so adaptive scoring also starts with this many.
NO_LABELS = "the graph has no labels"
# The names of the three `LabelSample`s.
KNOWN = "known"  # the sample on which an embedding is selected
TRAINING = "taught"  # the sample on which the predictor is trained
TESTED = "tested"  # the sample on which the predictor is tested


def _draw_labelled(
    graph: StoredGraph, shard: int, count: int, seed: int, *, purpose: str, splits: tuple[int, ...]
) -> Draw:
    keys = graph.column("keys", shard)
    eligible = is_labelled(graph.column("labels", shard)) if graph.target else np.zeros(len(keys), bool)
    if graph.has_split:
        eligible &= np.isin(graph.column("split", shard), splits)
    return draw_nodes(keys, graph.starts[shard], count, seed, purpose, eligible)


def why_unscorable(labels: np.ndarray) -> str | None:
    """Return why a sample's labels cannot give a score, or None if they can."""
    if len(labels) < 2:
        return "fewer than two nodes are labelled"
    return "all labelled nodes have the same label" if (labels == labels[0]).all() else None


@dataclass(frozen=True)
class Batches(Sample):
    """Labelled training nodes in equal batches. Each group holds a few batches, with their `labels`."""

    name = "batches"
    size: int
    batches: int | Literal["all"]

    def rows_for(self, labelled: int) -> int:
        """Return how many of `labelled` nodes to use: whole batches, unless all nodes are wanted or fit in one."""
        if self.batches == "all" or labelled <= self.size:
            return labelled
        return min(self.batches, labelled // self.size) * self.size

    def batch_size(self, rows: int) -> int:
        return min(self.size, rows)

    def positions(self, rows: int) -> np.ndarray:
        """Cut `rows` positions into equal batches, of shape (batches, size). A short last batch wraps around."""
        size = self.batch_size(rows)
        return np.arange(-(-rows // size) * size).reshape(-1, size) % rows

    def count(self, graph: StoredGraph) -> int:
        return self.rows_for(graph.nodes)

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        return _draw_labelled(graph, shard, self.count(graph), seed, purpose="labels", splits=(TRAIN,))

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        if not graph.target:
            raise Unusable(NO_LABELS)
        rows = items[: self.rows_for(len(items))]
        labels = graph.take("labels", rows)
        if reason := why_unscorable(labels):
            raise Unusable(reason)
        batches = self.positions(len(rows))
        chosen = [batches[positions].ravel() for positions in blocks(0, len(batches), BATCHES_IN_GROUP)]
        return {
            f"{self.name}{i}": Group(rows[positions], {"labels": labels[positions]})
            for i, positions in enumerate(chosen)
        }

    def expected_sizes(self, graph: StoredGraph) -> dict[str, int]:
        groups = blocks(0, self.count(graph) if graph.target else 0, BATCHES_IN_GROUP * self.size)
        return {f"{self.name}{i}": rows.stop - rows.start for i, rows in enumerate(groups)}


@dataclass(frozen=True)
class Labelled(Sample):
    """Training and test nodes for the classification probe, with their `labels` and `split`."""

    name = "probe"
    rows: int

    def count(self, graph: StoredGraph) -> int:
        return self.rows if graph.target else 0

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        return _draw_labelled(graph, shard, self.rows, seed, purpose="probe", splits=(TRAIN, TEST))

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        if not graph.target:
            raise Unusable(NO_LABELS)
        has_test_split = graph.has_split and TEST in graph.split_codes
        split = graph.take("split", items) if has_test_split else default_split(graph.take("keys", items), seed)
        return {self.name: Group(items, {"labels": graph.take("labels", items), "split": split})}


@dataclass(frozen=True)
class LabelSample(Sample):
    """Labelled nodes with their `labels`, `keys` and `degrees`. If the graph has a split, they come from `splits`."""

    name: str  # type: ignore[misc]
    rows: int
    splits: tuple[int, ...] = (TRAIN, VALID)

    def count(self, graph: StoredGraph) -> int:
        return self.rows if graph.target and (graph.has_split or TRAIN in self.splits) else 0

    def draw(self, graph: StoredGraph, shard: int, seed: int) -> Draw:
        # The selection and the training sample use the same hashes, so that the first lies within the second.
        purpose = TESTED if self.name == TESTED else KNOWN
        return _draw_labelled(graph, shard, self.count(graph), seed, purpose=purpose, splits=self.splits)

    def groups(self, graph: StoredGraph, items: np.ndarray, pool: np.ndarray, seed: int) -> dict[str, Group]:
        if not graph.target:
            raise Unusable(NO_LABELS)
        labels = graph.take("labels", items)
        if reason := why_unscorable(labels):
            raise Unusable(reason)
        arrays = {"labels": labels, "keys": graph.take("keys", items), "degrees": graph.degrees_of(items)}
        return {self.name: Group(items, arrays)}
