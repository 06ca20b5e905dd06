import numpy as np
import torch

import graphops
from graphops.matrix.norf import norf
from references import assert_close, dense_layer, unit
from support import RAW


def test_readouts(small_graph):
    x, walk = small_graph.features, dense_layer(small_graph, weights="mean", epsilon=-1)
    hops = [unit(np.linalg.matrix_power(walk, k) @ x) for k in range(4)]
    fastrp = graphops.embed(small_graph, features="contextual", aggregator="fastrp")
    assert_close(fastrp, unit(hops[2] + hops[3]), 1e-5)
    side_by_side = graphops.embed(small_graph, layers=2, weights="mean", epsilon=-1, concat=True, **RAW)
    assert_close(side_by_side, np.hstack(hops[:3]), 1e-5)
    white = graphops.embed(small_graph, layers=2, whiten=True, **RAW).numpy()
    np.testing.assert_allclose(np.cov(white.T, bias=True), np.eye(11), atol=1e-3)
    both = graphops.embed(small_graph, 16, 0, features="norf+contextual", feature_scale=2, normalize=False)
    assert_close(both, np.hstack([norf(small_graph.keys, 16, 0), 2 * unit(x)]), 1e-6)
    identity = graphops.embed(small_graph, layers=0, features="identity")
    assert torch.equal(identity @ identity.T, torch.eye(90))
