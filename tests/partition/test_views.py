import numpy as np
import pytest

from graphops.partition.views import degree_cap, held_out, sparsify
from graphops.spec import Sparsify
from support import generated_graph


def test_sparsifiers_follow_their_definitions():
    graph = generated_graph(8000, 7, 5, 0.2, power_law=2.5)
    shard, degrees = graph.adjacency, graph.adjacency.degrees
    counts = dict(zip(*np.unique(degrees, return_counts=True), strict=True))
    cap, within = degree_cap(counts, 0.5)
    assert within and np.minimum(degrees, cap).sum() <= 0.5 * degrees.sum() < np.minimum(degrees, cap + 1).sum()
    assert degree_cap(counts, 0.1) == (1, False)
    capped = sparsify(shard, graph.keys, Sparsify("max_d", 0.5), cap=cap, directed=False, seed=0)
    np.testing.assert_array_equal(capped.degrees, np.minimum(degrees, cap))
    thinned = sparsify(shard, graph.keys, Sparsify("random", 0.3), cap=0, directed=False, seed=0)
    assert len(thinned.indices) / len(shard.indices) == pytest.approx(0.3, abs=0.01)
    for kept in (thinned, shard.keep(held_out(shard, graph.keys, 0.1, 0))):
        assert kept.has_edges(kept.targets(), kept.indices).all()
    assert shard.has_edges(capped.indices, capped.targets()).all()
