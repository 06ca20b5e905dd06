import numpy as np
import pytest

from graphops import InputError
from support import random_tables, run, write, write_graph


def test_labels_independent_of_the_graph(tmp_path):
    edges, nodes = random_tables(nodes=900, edges=3000)
    nodes["label"] = np.random.default_rng(1).permutation(nodes["label"])
    results = run(
        tmp_path / "out", write_graph(tmp_path, edges, nodes), save="none", recoverability={"batch_size": 100}
    )
    assert results["recommended"]["statement"].startswith("Nothing beats noise")
    assert "Nothing beats noise" in results["ranking"]["gain"]["statement"]
    assert results["ranking"]["reconstruction_auc"]["beats_noise"]


@pytest.mark.parametrize("seed", range(3))
def test_the_ranking_holds_when_three_in_a_hundred_are_positive(tmp_path, seed):
    random = np.random.default_rng(seed)
    rare = random.random(5000) < 0.03
    for name, signal in (("weak", 0.4), ("strong", 1.2)):
        write(
            tmp_path / name,
            {"id": range(5000), "x": list(random.normal(size=(5000, 32)) + signal * np.outer(rare, np.eye(32)[0]))},
        )
    candidates = [{"name": name, "embeddings": tmp_path / name} for name in ("weak", "strong")] + ["noise"]
    graph = {"nodes": write(tmp_path / "nodes", {"id": range(5000), "label": rare})}
    results = run(tmp_path / "out", graph, candidates, metrics=["recoverability", "classification"])
    assert (
        results["recommended"]["statement"].startswith("Use strong-0") and results["recommended"]["by"] == "held_back"
    )
    assert results["best"]["roc_auc"]["candidate"] == results["best"]["average_precision"]["candidate"] == "strong"


def test_the_first_metric_says_what_the_vectors_are_for(tmp_path, small_files):
    results = run(tmp_path, small_files, ["shallow", "table"], metrics=["reconstruction", "recoverability"])
    recommended = results["recommended"]
    assert (recommended["candidate"], recommended["by"]) == ("shallow", "reconstruction_auc")
    assert (tmp_path / f"embeddings/shallow-{recommended['layers']}").is_dir()
    assert recommended["statement"] in (tmp_path / "report.html").read_text()
    with pytest.raises(InputError, match=r"no candidate 'whitend'\. Did you mean 'whitened'"):
        run(tmp_path, small_files, ["whitend"])
