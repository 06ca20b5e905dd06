"""The nodes from which uniform negatives are drawn."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from graphops.graph import SOURCE, TARGET
from graphops.pairs.neighbourhoods import UNKNOWN, Neighbourhoods
from graphops.partition.stored import StoredGraph
from graphops.runtime.bundle import Bundle, BundleRef, BundleWriter
from graphops.runtime.units import Plan, Unit, run_unit
from graphops.runtime.workspace import Workspace
from graphops.sampling.draws import Draw, draw_nodes

_POOL_SIZE = 1 << 17  # the most nodes that are stored to draw from; a judgement
# The nodes that exist but have no edge yet are taken to be this share of those with one edge, in the manner of the
# jackknife estimate of unseen species. It was chosen on validation edges of the eight graphs in docs/pairs.md.
_UNSEEN_SHARE = 0.5


@dataclass(frozen=True)
class Population:
    """A uniform sample of the possible sources and targets, and the number of each.

    It includes `UNKNOWN` nodes. Without them, a node with no edge in a snapshot would always be one whose edge is
    hidden, and the model would give its highest scores to the ids that it knows least about.
    """

    ref: BundleRef
    sizes: dict[int, int]  # the estimated number of nodes on each side, `SOURCE` and `TARGET`

    def draw(self, side: int, count: int, random: np.random.Generator) -> np.ndarray:
        return random.choice(Bundle(self.ref, cache=True).array(str(side)), count)


def find_population(workspace: Workspace, undirected: StoredGraph) -> Plan[Population]:
    """Sample the nodes that have an edge in this graph or a row in the node table."""
    work = partial(_sample, graph=undirected, seed=workspace.seed)
    receipt = workspace.folder("pairs-population", undirected) / "pool.json"
    drawn = yield from run_unit(Unit(receipt, work, expected=[undirected.nodes] * 2))
    return Population(drawn.ref, dict(zip((SOURCE, TARGET), drawn.info, strict=True)))


def _sample(writer: BundleWriter, graph: StoredGraph, seed: int) -> list[int]:
    """Store a sample of each side's nodes, with `UNKNOWN` in proportion to the unseen ones, and return the totals."""
    sizes = []
    for side in (SOURCE, TARGET):
        pool = Draw(np.empty(0, np.uint64), np.empty(0, np.int64))
        by_degree = np.zeros(3, np.int64)  # the nodes with no edge, with one, and with more
        for shard in range(graph.shards):
            degrees = np.diff(graph.adjacency().row_starts(shard))
            exists = graph.on_side(side, shard) & ((degrees > 0) | graph.in_node_table(shard))
            drawn = draw_nodes(graph.column("keys", shard), graph.starts[shard], _POOL_SIZE, seed, "pairs", exists)
            pool = Draw.merge([pool, drawn], _POOL_SIZE)
            by_degree += np.bincount(degrees[exists].clip(max=2), minlength=3)
        known = int(by_degree.sum())
        unseen = max(int(_UNSEEN_SHARE * by_degree[1] - by_degree[0]), 1)
        unknown = np.full(max(unseen * len(pool.items) // max(known, 1), 1), UNKNOWN)
        writer.add(str(side), np.concatenate([pool.items, unknown]))
        sizes.append(known + unseen)
    return sizes


def ends_by_degree(links: Neighbourhoods, side: int, count: int, random: np.random.Generator) -> np.ndarray:
    """Draw nodes of one side with probabilities in proportion to their degrees, as the ends of uniform edges."""
    graph = links.graph
    first, second = links.edges_at(random.integers(graph.edges.count, size=count))
    return np.where(graph.take("sides", first) == side, first, second) if graph.sides else first


def degree_total(graph: StoredGraph) -> float:
    """Return the sum of the degrees on one side of an undirected graph."""
    return max(graph.edges.count / (2 if graph.sides else 1), 1)
