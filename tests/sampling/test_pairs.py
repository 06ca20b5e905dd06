import numpy as np

from graphops.sampling.draws import draw_edges
from graphops.sampling.pairs import sample_pairs


def test_non_edges_are_not_edges(small_graph):
    shard = small_graph.adjacency
    edges = draw_edges(shard, small_graph.keys, 1000, 0, directed=False).items
    sample, linked = sample_pairs([shard], edges, np.arange(90), 1000, 0), set(map(tuple, small_graph.edge_index.T))
    assert len(edges) == small_graph.num_edges
    assert {*map(tuple, edges), *map(tuple, sample.triples[:, :2])} <= linked
    for pairs in (sample.uniform, sample.matched, sample.triples[:, ::2]):
        assert len(pairs) and not linked & set(map(tuple, pairs)) and (pairs[:, 0] != pairs[:, 1]).all()
