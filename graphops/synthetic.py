"""Synthetic graphs from a contextual stochastic block model, written as files that are generated independently."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphops.errors import InputError
from graphops.graph import blocks
from graphops.hashing import generator, node_hash
from graphops.io.location import Location
from graphops.io.vectors import as_lists
from graphops.settings import MAX_CLASSES, MAX_NODES, MAX_WIDTH, require_range

# The most edges, and the most feature values, in one file. They bound the generator's memory, and are judgements.
_PART_EDGES = 1 << 21
_PART_VALUES = 1 << 23


@dataclass(frozen=True)
class BlockModel:
    """The settings of a random graph whose edges and features both depend on the nodes' classes, for `generate`.

    Attributes:
        nodes: The number of nodes. Their ids count from 0.
        degree: The mean degree.
        classes: The number of classes.
        homophily: The probability that an edge stays within its source's class.
        features: The number of feature columns. A node's features are its one-hot class plus Gaussian noise.
        noise: The standard deviation of that noise.
        power_law: The exponent of the degree distribution's tail. Without it, end points are drawn uniformly.
        string_ids: Whether the ids are written as strings instead of integers.
        seed: The random seed.
        reach: If set, the nodes lie on a ring and an edge spans at most about this many, which gives locality.
    """

    nodes: int
    degree: float
    classes: int
    homophily: float
    features: int = 0
    noise: float = 1.0
    power_law: float | None = None
    string_ids: bool = False
    seed: int = 0
    reach: int | None = None

    def __post_init__(self) -> None:
        require_range("nodes", self.nodes, 2, MAX_NODES)
        require_range("classes", self.classes, 1, min(MAX_CLASSES, self.nodes // 2))
        require_range("degree", self.degree, 2 / self.nodes, self.nodes - 1)
        require_range("homophily", self.homophily, 0, 1)
        require_range("noise", self.noise, 0)
        if self.features and not self.classes <= self.features <= MAX_WIDTH:
            raise InputError(
                f"features is {self.features}; it must be 0, or from the number of classes to {MAX_WIDTH:,}"
            )
        if self.reach is not None:
            require_range("reach", self.reach, self.classes, self.nodes)
        if self.power_law is not None:
            require_range("the power-law exponent", self.power_law, 2.01, 10)

    def parts(self) -> list[tuple[str, int, slice]]:
        """List the files to write, as (table name, part number, rows)."""
        sizes = {
            "edges": (round(self.nodes * self.degree / 2), _PART_EDGES),
            "nodes": (self.nodes, _PART_VALUES // max(self.features, 8)),
        }
        return [
            (name, i, rows) for name, (total, size) in sizes.items() for i, rows in enumerate(blocks(0, total, size))
        ]

    def write_part(self, table: str, part: int, rows: slice, location: Location) -> None:
        """Generate one of the `parts`, and write it as Parquet."""
        random = generator(self.seed, table, part)
        contents = self._edges(rows.stop - rows.start, random) if table == "edges" else self._nodes(rows, random)
        with location.create() as sink:
            encodings = {
                name: "DELTA_BINARY_PACKED" for name in ("src", "dst") if table == "edges" and not self.string_ids
            }
            options = (
                {"use_dictionary": False, "column_encoding": encodings} if encodings else {"use_dictionary": ["label"]}
            )
            pq.write_table(contents, sink, row_group_size=_PART_EDGES // 2, **options)

    def _ids(self, positions: np.ndarray) -> pa.Array:
        """Return the ids of the nodes at these positions. The node at position i has class i mod `classes`.

        The positions are permuted by a step near the golden ratio, so that the ids' order hides the structure.
        """
        step = next(
            step for step in range(int(self.nodes * 0.618) | 1, 3 * self.nodes, 2) if math.gcd(step, self.nodes) == 1
        )
        ids = positions * step % self.nodes
        if not self.string_ids:
            return pa.array(ids)
        digits = node_hash(ids.astype(np.uint64), 0, "ids").tobytes().hex().encode()
        spelled = np.insert(np.frombuffer(digits, np.uint8).reshape(-1, 16), 0, ord("n"), axis=1)
        return pa.Array.from_buffers(pa.binary(17), len(ids), [None, pa.py_buffer(spelled)]).cast(pa.string())

    def _members(self, classes: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """Draw a node from each given class: uniformly, or with Chung–Lu weights rank^(−1/(exponent − 1))."""
        sizes = (self.nodes - classes + self.classes - 1) // self.classes
        share = random.random(len(classes))
        if self.power_law:
            share **= (self.power_law - 1) / (self.power_law - 2)
        return (share * sizes).astype(np.int64) * self.classes + classes

    def _edges(self, count: int, random: np.random.Generator) -> pa.Table:
        classes = random.integers(self.classes, size=count)
        # The shift is 0 for an edge within a class, and otherwise leads to a uniformly chosen other class.
        shift = (random.random(count) >= self.homophily) * random.integers(1, max(self.classes, 2), size=count)
        target_classes = (classes + shift) % self.classes
        sources = self._members(classes, random)
        targets = self._members(target_classes, random)
        if self.reach:
            steps = random.integers(1, self.reach // self.classes + 1, size=count)
            targets = (sources // self.classes + steps) % (self.nodes // self.classes) * self.classes + target_classes
        while len(self_loops := np.flatnonzero(sources == targets)):
            sources[self_loops] = self._members(classes[self_loops], random)
            # One hub can hold nearly all of its class's weight, so a source that was drawn again is replaced directly.
            stuck = self_loops[sources[self_loops] == targets[self_loops]]
            sources[stuck] = np.where(sources[stuck] < self.classes, sources[stuck] + self.classes, classes[stuck])
        return pa.table({"src": self._ids(sources), "dst": self._ids(targets)})

    def _nodes(self, rows: slice, random: np.random.Generator) -> pa.Table:
        positions = np.arange(rows.start, rows.stop)
        labels = positions % self.classes
        columns = {"id": self._ids(positions), "label": labels}
        if self.features:
            features = random.standard_normal((len(labels), self.features), np.float32) * np.float32(self.noise)
            features[np.arange(len(labels)), labels] += 1
            columns["features"] = as_lists(features)
        return pa.table(columns)
