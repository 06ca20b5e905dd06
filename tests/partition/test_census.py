import numpy as np
import pytest

from graphops.io.inputs import inspect_graph
from graphops.io.settings import GraphSource
from graphops.partition import census
from support import write

ROWS = 200_000
RANDOM = np.random.default_rng(0)
SHAPES = {
    "star": (np.zeros(ROWS, int), np.arange(1, ROWS + 1)),
    "uniform": RANDOM.integers(20_000, size=(2, ROWS)),
    "sorted by user": (np.sort(RANDOM.integers(40_000, size=ROWS)), -1 - RANDOM.integers(5_000, size=ROWS)),
}


@pytest.mark.parametrize(("sampled", "tolerance"), [(ROWS, 0), (ROWS // 10, 0.5)])
@pytest.mark.parametrize("shape", SHAPES)
def test_nodes_and_skew(tmp_path, monkeypatch, shape, sampled, tolerance):
    monkeypatch.setattr(census, "SAMPLED_ROWS", sampled)
    sources, targets = SHAPES[shape]
    file = write(tmp_path / "edges.parquet", {"src": sources, "dst": targets}, row_group_size=5000)
    found = census.take_census(inspect_graph(GraphSource(edges=str(file))))
    degrees = np.unique([sources, targets], return_counts=True)[1]
    assert found.nodes == pytest.approx(len(degrees), rel=tolerance / 2)
    assert found.max_degree == pytest.approx(degrees.max(), rel=tolerance / 2, abs=200 * tolerance)
