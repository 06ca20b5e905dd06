"""Propagated vectors whose inner products describe a pair of nodes.

Each node starts with nearly orthogonal random features (NORF). The product of one node's vector after i layers with
another's after j layers therefore estimates the weight of the walks of length i + j between the two, and no matrix of
nodes × nodes is ever formed.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from graphops.embedding.aggregators.base import Aggregator, Coefficients, inverse
from graphops.embedding.embedded import Embedded
from graphops.embedding.expression import Expr, Layer, Propagation
from graphops.embedding.inputs.norf import Norf
from graphops.embedding.inputs.scaled import ScaledFeatures
from graphops.embedding.source import Stored
from graphops.graph import Shard, blocks
from graphops.matrix.arrays import all_on_host, namespace
from graphops.pairs.neighbourhoods import UNKNOWN
from graphops.partition.relations import Relation
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.sampling.base import ALL_ROWS, Calibration
from graphops.sampling.draws import CALIBRATION_ROWS, Draw, draw_nodes
from graphops.sampling.plan import Context, Drawn, Samples

MIN_WIDTH = 64  # layers run on this many columns at a time, so narrower vectors would be no cheaper
_MAX_WIDTH = 512
# A layer may take about this many additions, for which a node counts as this many edges. Both are judgements.
_EDGE_VALUES = 1 << 27
_EDGES_FOR_EACH_NODE = 8
# The depths and the laziness were chosen on validation edges of the eight graphs in docs/pairs.md.
LONG_DEPTHS = (32, 12, 4)
_STAY = 0.3  # the probability that a lazy walk stays where it is
_COLUMN_WIDTH = 128  # the most principal components of the nodes' columns that are compared; a judgement
_SINGLE_COLUMNS = 6  # this many of them are also features in themselves; a judgement
_MAX_CROSSED_TYPES = 5  # with more groups of types, each is multiplied only with itself; a judgement
# The vector entries, over all layers, that are read for one block of pairs. It is large, as each read maps files anew.
_VALUES_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Diffusion(Aggregator):
    """A step of a lazy random walk, in which a node without edges gets zeros.

    The symmetric form is D^−½·A·D^−½, so that a walk through a hub counts for little.
    """

    stay: float = 0.0
    is_symmetric: bool = True

    def coefficients(self, shard: Shard) -> Coefficients:
        inverse_degrees = inverse(shard.weight_sums())
        conjugate = np.sqrt(inverse_degrees) if self.is_symmetric else None
        return Coefficients(self.stay * (shard.degrees > 0), (1 - self.stay) * inverse_degrees, conjugate)


_MEAN = Diffusion(is_symmetric=False)


class Products(NamedTuple):
    """Named layers, and the products to take: the first layer at a pair's source with the second at its target."""

    layers: Mapping[str, Layer]
    combinations: tuple[tuple[str, str], ...]
    are_columns: bool = False  # whether the vectors come from `scaled_columns`, and not from NORF

    @property
    def exprs(self) -> dict[str, Expr]:
        return {name: Expr((layer,)) for name, layer in self.layers.items()}


@dataclass(frozen=True)
class Walks:
    """The width and the precision of the propagated NORF, from which each kind of product is defined."""

    width: int
    precision: str = "float32"

    @staticmethod
    def for_size(graph: StoredGraph) -> "Walks":
        """Return the widest vectors that a graph of this size can afford. A product's noise falls as 1 / √width."""
        affordable = _EDGE_VALUES // max(graph.edges.count, _EDGES_FOR_EACH_NODE * graph.nodes)
        width = int(np.clip(affordable // MIN_WIDTH * MIN_WIDTH, MIN_WIDTH, _MAX_WIDTH))
        return Walks(width, "float32" if width == _MAX_WIDTH else "float16")

    def short(self, relation: Relation) -> Products:
        """Return the products that count walks of three to six edges. Those of two edges are counted exactly."""
        layers = {str(depth): self._layer(self.width, Diffusion(), relation, depth) for depth in (1, 2, 3)}
        return Products(layers, (("1", "2"), ("2", "1"), ("2", "2"), ("2", "3"), ("3", "2"), ("3", "3")))

    def long(self, relation: Relation, depth: int) -> Products:
        """Return the product that says whether two nodes lie in one region of the graph, which grows with `depth`."""
        layer = self._layer(max(self.width // 2, MIN_WIDTH), Diffusion(_STAY), relation, depth)
        return Products({"lazy": layer}, (("lazy", "lazy"),))

    def directed(self) -> Products:
        """Return the products that tell apart the directions of the two edges to a common neighbour."""
        layers = {
            "in": self._layer(self.width, _MEAN, Relation(direction="incoming"), 1),
            "out": self._layer(self.width, _MEAN, Relation(direction="outgoing"), 1),
        }
        return Products(layers, tuple(product(layers, layers)))

    def typed(self, relations: Sequence[Relation]) -> Products:
        """Return the products that count common neighbours by the types of the two edges that lead to them."""
        width = max(2 * self.width // len(relations) // MIN_WIDTH, 1) * MIN_WIDTH
        layers = {str(number): self._layer(width, Diffusion(), each, 1) for number, each in enumerate(relations)}
        is_crossed = len(layers) <= _MAX_CROSSED_TYPES
        return Products(layers, tuple(pair for pair in product(layers, layers) if is_crossed or pair[0] == pair[1]))

    def _layer(self, width: int, aggregator: Diffusion, relation: Relation, depth: int) -> Layer:
        return Layer(Propagation(Norf(width), aggregator, precision=self.precision, relation=relation), depth)


def column_similarities(columns: Stored, relation: Relation) -> Products:
    """Return the products of each end's own columns, and its neighbours' mean columns, with the other end's."""
    propagation = Propagation(columns, _MEAN, relation=relation)
    layers = {"own": Layer(propagation, 0), "neighbours": Layer(propagation, 1)}
    return Products(layers, tuple(product(layers, layers)), are_columns=True)


def scaled_columns(context: Context) -> Plan[Stored]:
    """Standardise and reduce the nodes' columns.

    The fit reads only rows of the node table. A sample of all nodes would depend on which of them later edges name.
    """
    graph = context.graph
    folder = context.workspace.folder("pairs-columns", graph)
    draw = partial(_draw_listed, graph=graph, seed=context.workspace.seed)
    drawn = yield from run_unit(Unit(folder / "sample.json", draw, expected=min(graph.nodes, CALIBRATION_ROWS)))
    summary = Drawn(sizes={Calibration.name: drawn.info}, distinct=drawn.info, batch_size=0, reason=None)
    samples = Samples(folder.name, drawn.ref, {Calibration.name: summary}, graph.nodes)
    sample_context = Context(replace(context.workspace, scratch=folder), graph, samples, context.whole)
    return (yield from ScaledFeatures(_COLUMN_WIDTH).on(graph.size).prepare(sample_context))


def _draw_listed(writer: BundleWriter, graph: StoredGraph, seed: int) -> int:
    draws = (
        draw_nodes(graph.column("keys", shard), start, CALIBRATION_ROWS, seed, "nodes", graph.in_node_table(shard))
        for shard, start in enumerate(graph.starts[:-1])
    )
    rows = Draw.merge(draws, CALIBRATION_ROWS).items
    writer.add(f"rows/{Calibration.name}", rows)
    return len(rows)


def open_products(
    products: Products, embedded: Mapping[str, Embedded]
) -> Callable[[np.ndarray, np.ndarray], dict[str, np.ndarray]]:
    """Return a function from the ends of pairs to their products, cosines and norms, computed on the job's device.

    It takes the sources and targets as two rows, and a factor for each pair's products. An `UNKNOWN` end has the zero
    vector.
    """
    readers = {name: each.open_on(each.device, ALL_ROWS) for name, each in embedded.items()}
    width = max(each.width for each in embedded.values())
    # The last scaled column is the degree in the whole graph, which counts the hidden edges too.
    used_columns = slice(-1 if products.are_columns else None)
    single_columns = min(_SINGLE_COLUMNS, width - 1) if products.are_columns else 0

    def of_block(ends: np.ndarray, factors: np.ndarray) -> dict[str, np.ndarray]:
        is_known = ends != UNKNOWN
        vectors = {
            name: read(ends.clip(0).ravel()).values.reshape(2, ends.shape[1], -1)[..., used_columns]
            for name, read in readers.items()
        }
        einsum = namespace(next(iter(vectors.values()))).einsum
        squares = [einsum("eij,eij->ei", each, each) for each in vectors.values()]
        dots = [einsum("ij,ij->i", vectors[first][0], vectors[second][1]) for first, second in products.combinations]
        singles = [vectors["own"][..., column] for column in range(single_columns)]
        # All results leave the device in one transfer, and are taken below in the same order.
        host_arrays = iter(all_on_host([*squares, *dots, *singles]))
        norms = {name: np.sqrt(next(host_arrays)) * is_known for name in vectors}
        features: dict[str, np.ndarray] = {}
        for name, both in norms.items():
            features |= {f"source's norm {name}": both[0], f"target's norm {name}": both[1]}
        for first, second in products.combinations:
            dot = next(host_arrays) * is_known.all(axis=0)
            features[f"product {first}, {second}"] = dot * factors
            features[f"cosine {first}, {second}"] = dot / (norms[first][0] * norms[second][1]).clip(1e-30)
        for column, both in enumerate(host_arrays):
            source, target = both * is_known
            features |= {f"source's {column}": source, f"target's {column}": target, f"gap {column}": source - target}
        return features

    def of_pairs(ends: np.ndarray, factors: np.ndarray) -> dict[str, np.ndarray]:
        in_blocks = blocks(0, len(factors), _VALUES_AT_ONCE // (2 * width * len(readers)))
        parts = [of_block(ends[:, pairs], factors[pairs]) for pairs in in_blocks]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    return of_pairs
