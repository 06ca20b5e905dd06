import numpy as np
import torch

import graphops
from graphops.matrix.norf import norf
from graphops.matrix.products import on_device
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


def test_readouts_and_rounds_multiply_on_the_device(small_graph, monkeypatch):
    """To all but torch, "cpu:0" is another device."""
    from graphops.matrix import devices

    rows, fitted = np.ones((3, 4), np.float32), {"matrix": np.eye(4, 2, dtype=np.float32)}
    moved, to_tensor = [], devices.to_tensor
    with monkeypatch.context() as patch:
        patch.setattr(devices, "to_tensor", lambda values, on: moved.append(values.shape) or to_tensor(values, on))
        assert (rows @ on_device(fitted, "cpu:0")["matrix"] == 1).all() and moved == [(3, 4), (4, 2)]
    settings = {"features": "rounds", "dim": 12, "whiten": True}
    there, here = (graphops.embed(small_graph, device=device, **settings) for device in ("cpu:0", "cpu"))
    np.testing.assert_allclose(there, here, atol=1e-3)
