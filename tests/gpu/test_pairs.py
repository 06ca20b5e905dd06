"""Pairs are scored on a GPU as on a CPU."""

import numpy as np
import pandas as pd
import pytest

from graphops.pairs import untimed
from support import random_tables, run, write, write_graph

pytest.importorskip("pydantic")


def test_the_scores_of_pairs_agree(gpu, tmp_path, monkeypatch):
    monkeypatch.setattr(untimed, "_MAX_FOLDS", 2)
    edges, nodes = random_tables(nodes=200, edges=1500)
    graph = write_graph(tmp_path, edges, nodes)
    pairs = write(
        tmp_path / "pairs.parquet", {"src": nodes["id"], "dst": np.random.default_rng(0).permutation(nodes["id"])}
    )
    job = {"pairs": str(pairs), "metrics": ["reconstruction"], "save": "none"}
    for device in ("cuda", "cpu"):
        run(tmp_path / device, graph, ["noise"], {"device": device, "retries": 0}, **job)
    there, here = (pd.read_parquet(tmp_path / device / "pairs")["score"] for device in ("cuda", "cpu"))
    assert np.corrcoef(there, here)[0, 1] > 0.95
