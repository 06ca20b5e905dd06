"""The ranker of a graph's lists on a GPU."""

import numpy as np
import pytest

from support import run, write_graph

pytest.importorskip("pydantic")


def test_the_pair_blocks_vectors_stay_on_the_device(ledger, tmp_path):
    random, nodes, groups = np.random.default_rng(0), 800, 40
    sources = random.integers(nodes, size=6000)
    targets = random.integers(nodes // groups, size=6000) * groups + sources % groups
    graph = write_graph(tmp_path, {"src": sources, "dst": targets})
    candidates = [{"name": "factors", "features": "factors", "dim": 4, "aggregator": "history", "layers": 1}]
    on_gpu = {"device": "cuda", "retries": 0}
    found = run(tmp_path / "out", graph, candidates, on_gpu, metrics=["retrieval"], neighbours={"k": 5})
    assert found["outputs"]["neighbours"]["beats"] == {"vectors": True}
    of_matrices = sum(size for place, size in ledger.down.items() if place.startswith("matrix/tiled.py"))
    assert of_matrices < 4 * nodes * 64, ledger.down.most_common(5)  # less than the narrowest layer of the block
