import tempfile

import numpy as np
import pandas as pd
import pytest

import graphops
from graphops import InputError
from graphops_workflows import rank as rank_graph
from references import assert_close
from support import random_tables


def test_rank_leaves_nothing_behind_and_starts_no_ray(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    edges, nodes = map(pd.DataFrame, random_tables())
    result = rank_graph(edges, nodes, candidates=["deep", "table", "noise"], predict=True, neighbours={"k": 2})
    assert result.metrics["job"]["resources"]["executor"] == "inline" and "graphops-" not in result.report
    chosen = result.table.filter(result.table["recommended"]).to_pylist()
    assert [row["name"] for row in chosen] == ["{candidate}-{layers}".format(**result.recommended)]
    assert (len(result.table), len(result.vectors()), len(result.predictions), len(result.neighbours)) == (
        6,
        90,
        90,
        180,
    )
    vectors = np.stack(result.vectors("noise-0").sort_by("id")["embedding"].to_numpy())
    assert_close(vectors, graphops.embed(graphops.read_graph(edges, nodes), layers=0).numpy(), 1e-6)
    assert result._repr_html_().count("<tr>") == 7 and result.recommended["statement"] in repr(result)
    with pytest.raises(InputError, match="Did you mean 'deep-8'"):
        result.vectors("deep8")
    assert not list(tmp_path.iterdir())
