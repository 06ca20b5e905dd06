"""Scoring pairs, through whole jobs on small graphs."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.metrics import roc_auc_score

from graphops.errors import InputError
from graphops.pairs import stages, table, untimed
from graphops_workflows import rank, run
from graphops_workflows.cli import main
from graphops_workflows.export import export

LEAN = {"candidates": ["noise"], "save": "none"}
TIMED = {"directed": True, "columns": {"time": "time"}}


@pytest.fixture(autouse=True)
def few_folds(monkeypatch):
    monkeypatch.setattr(untimed, "_MAX_FOLDS", 4)


def frame(pairs, **columns):
    return pd.DataFrame({"src": pairs[:, 0], "dst": pairs[:, 1]} | columns)


def communities(seed, nodes=300, edges=2400, groups=10):
    """Distinct edges, each within one of `groups` communities. With one group, the graph is random."""
    random = np.random.default_rng(seed)
    sources = random.integers(nodes, size=edges)
    pairs = np.column_stack([sources, random.integers(nodes // groups, size=edges) * groups + sources % groups])
    return random.permutation(np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]]), axis=0))


def with_negatives(positives, nodes=300):
    negatives = np.random.default_rng(1).integers(nodes, size=positives.shape)
    return frame(np.vstack([positives, negatives]), label=np.repeat([1, 0], len(positives)))


def messages(seed=0, nodes=120, count=900):
    """Messages between random people, each of which is answered a little later."""
    random = np.random.default_rng(seed)
    pairs = random.integers(nodes, size=(count, 2))
    times = random.integers(10_000, size=count)
    return frame(np.vstack([pairs, pairs[:, ::-1]]), time=np.append(times, times + random.integers(1, 40, count)))


def scored(edges, pairs, nodes=None, resources=None, **job):
    ranked = rank(edges, nodes, pairs=pairs, resources={"executor": "inline"} | (resources or {}), **LEAN, **job)
    return ranked.pairs.to_pandas(), ranked.metrics["outputs"]["pairs"]


def auc(rows):
    return roc_auc_score(rows["label"], rows["score"])


def test_held_out_edges_score_as_stated_with_any_number_of_shards(monkeypatch):
    edges = communities(0)
    asked = with_negatives(edges[:300])
    odd = frame(np.array([[3, 13], [13, 3], [5, 5], [5, 9999], [9998, 9999]]), label=-1)
    rows, output = scored(frame(edges[300:]), pd.concat([asked, odd], ignore_index=True))
    pd.testing.assert_frame_equal(rows[:600].drop(columns=["score", "fallback"]), asked)
    assert auc(rows[:600]) > 0.9
    assert output["scores"]["roc_auc"]["value"] == pytest.approx(auc(rows[:600]), abs=0.04)
    assert "resource allocation" in output["statement"] and "chance" not in output["statement"]
    assert rows["fallback"].tolist() == [False] * 603 + [True] * 2
    forward, backward, itself, *unknown = rows["score"][600:]
    assert forward == backward and itself == rows["score"].min()
    assert max(unknown) < rows["score"][:300].median()

    monkeypatch.setattr(table, "PIECE_ROWS", 100)
    monkeypatch.setattr(table, "_BATCH_ROWS", 100)
    sharded, _ = scored(frame(edges[300:][::-1]), rows[["src", "dst", "label"]], resources={"shards": 3})
    pd.testing.assert_frame_equal(sharded, rows, check_exact=True)


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_random_graph_scores_at_chance_and_says_so(is_timed):
    edges = communities(2, edges=3000, groups=1)
    asked = with_negatives(edges[:500])
    known = frame(edges[500:], **{"time": np.arange(len(edges) - 500)} if is_timed else {})
    rows, output = scored(known, asked, graph={"columns": {"time": "time"}} if is_timed else {})
    assert auc(rows) == pytest.approx(0.5, abs=0.06)
    assert not output["beats_baseline"] and "at chance" in output["statement"]


def test_a_directed_graph_tells_an_edge_from_its_reverse():
    edges = communities(3)  # Every edge leads from a lower id to a higher one.
    asked = frame(np.vstack([edges[:300], edges[:300, ::-1]]), label=np.repeat([1, 0], 300))
    rows, _ = scored(frame(edges[300:]), asked, graph={"directed": True})
    assert auc(rows) > 0.85


def test_columns_score_nodes_without_edges_and_useless_parts_are_dropped(monkeypatch):
    monkeypatch.setattr(stages, "_COSTLY_FROM_EDGES", 0)
    monkeypatch.setattr(untimed, "_MAX_FOLDS", 10)
    edges = communities(4)
    is_new = edges.min(axis=1) < 20
    nodes = pd.DataFrame({"id": np.arange(300), "features": list(np.eye(10)[np.arange(300) % 10])})
    asked = with_negatives(edges[is_new])
    asked.loc[asked["label"] == 0, "src"] %= 20
    rows, output = scored(frame(edges[~is_new]), asked, nodes)
    assert auc(rows) > 0.85 and not rows["fallback"].any()
    assert output["importance"][0]["name"] == "the nodes' columns"
    assert "added nothing" in output["statement"] and len(output["importance"]) < 6


def test_the_two_id_spaces_of_a_bipartite_graph_stay_apart():
    edges = communities(5)
    edges[::2] = edges[::2, ::-1]
    spaces = {"id_spaces": {"source": "user", "target": "item"}}
    rows, _ = scored(frame(edges[300:]), with_negatives(edges[:300]), graph=spaces)
    assert auc(rows) > 0.85


@pytest.mark.parametrize("is_timed", [False, True])
def test_a_pair_is_scored_for_its_type_and_a_negative_edge_is_no_link(is_timed):
    edges = communities(8, edges=3000, groups=1)
    edges[::2] = edges[::2, ::-1]
    kinds = np.array(["buys", "rents", "rents"])
    log = frame(edges, kind=kinds[edges[:, 1] % 3], weight=np.where(edges[:, 1] % 3 == 2, -1, 1))
    graph = {"directed": True, "columns": {"type": "kind"} | ({"time": "time"} if is_timed else {})}
    log = log.assign(time=np.arange(len(log))[::-1]) if is_timed else log
    true = log[:400].query("weight > 0").drop(columns="weight").assign(label=1)
    other_type = true.assign(kind=true["kind"].map({"buys": "rents", "rents": "buys"}), label=0)
    disliked = log[:400].query("weight < 0").drop(columns="weight").assign(label=0)
    odd = true[:2].assign(kind=["steals", None])
    rows, output = scored(log[400:], pd.concat([true, other_type, disliked, odd], ignore_index=True), graph=graph)
    assert auc(rows[:-2]) > 0.9
    assert output["importance"][0]["name"] == "the edges' types"
    assert rows["fallback"][-2:].tolist() == [True, False]


def test_a_timed_pair_is_scored_by_earlier_edges_alone(monkeypatch):
    log = messages()
    late = log[log["time"] >= 8000]
    others = late.assign(dst=np.random.default_rng(0).integers(120, size=len(late)))
    newcomer = frame(np.array([[500, 1], [500, 1]]), time=[8500, 8501])
    asked = pd.concat([late.assign(label=1), others.assign(label=0), newcomer.assign(label=0)], ignore_index=True)
    nodes = pd.DataFrame({"id": np.arange(100), "features": list(np.random.default_rng(0).normal(size=(100, 3)))})
    rows, output = scored(pd.concat([log, newcomer[:1]]), asked, nodes, graph=TIMED)
    assert auc(rows) > 0.68  # The answers can be foreseen, and the first messages cannot.
    assert "recency" in output["baseline"]
    assert rows["fallback"][-2:].tolist() == [True, False]

    monkeypatch.setattr("graphops.pairs.log._BUCKET_EVENTS", 500)
    random = np.random.default_rng(1)
    another_future = frame(random.integers(900, size=(3000, 2)), time=random.integers(8500, 8600, 3000))
    changed, _ = scored(
        pd.concat([another_future, log[log["time"] < 8500]]),
        asked[asked["time"] <= 8500],
        nodes,
        {"shards": 2},
        graph=TIMED,
    )
    pd.testing.assert_frame_equal(changed, rows[rows["time"] <= 8500].reset_index(drop=True), check_exact=True)


def test_an_undirected_log_gives_symmetric_scores_from_its_very_start():
    log = messages(count=100)
    pairs = np.array([[1, 2], [3, 4], [5, 6], [7, 8]])
    times = pd.array([0, 500, 9000, None] * 2, "Int64")
    rows, output = scored(
        log, frame(np.vstack([pairs, pairs[:, ::-1]]), time=times), graph={"columns": {"time": "time"}}
    )
    assert np.isfinite(rows["score"]).all() and rows["score"][:4].tolist() == rows["score"][4:].tolist()
    assert rows["fallback"][:2].all()
    assert "3 models" in output["statement"]


def test_the_command_line_plans_scores_and_exports_a_text_file(tmp_path, capsys):
    frame(communities(6, edges=30)).to_csv(tmp_path / "edges.csv", index=False)
    (tmp_path / "pairs.csv").write_text("dst,src,score,code,note\n1,11,0.5,007,a\n,2,,010,\n")
    arguments = ["--edges", tmp_path / "edges.csv", "--pairs", tmp_path / "pairs.csv", "--out", tmp_path / "out"]
    arguments = [*map(str, arguments), "--set", "candidates=[noise]"]
    assert main(["plan", *arguments]) == 0
    assert "'score' is written as 'given_score'" in capsys.readouterr().out
    assert main(["run", *arguments]) == 0
    assert "too few edges to fit a model" in (tmp_path / "out/report.html").read_text()
    export(str(tmp_path / "out"), "pairs", str(tmp_path / "scores.parquet"))
    rows = pa.parquet.read_table(tmp_path / "scores.parquet")
    assert rows.select(["dst", "src", "given_score", "code", "note"]).to_pydict() == {
        "dst": [1, None],
        "src": [11, 2],
        "given_score": [0.5, None],
        "code": ["007", "010"],
        "note": ["a", None],
    }
    assert rows["fallback"][1].as_py() and np.isfinite(rows["score"]).all()


def test_an_interrupted_run_resumes_with_its_model(tmp_path, monkeypatch):
    frame(communities(7, edges=600)).to_parquet(tmp_path / "edges.parquet")
    frame(np.array([[1, 11]])).to_parquet(tmp_path / "pairs.parquet")
    job = LEAN | {"pairs": str(tmp_path / "pairs.parquet"), "resources": {"executor": "inline", "retries": 0}}
    with monkeypatch.context() as patch:
        patch.setattr(stages, "_score_piece", lambda *_, **__: (_ for _ in ()).throw(InputError("stopped")))
        with pytest.raises(InputError, match="stopped"):
            run(job, edges=tmp_path / "edges.parquet", out=tmp_path / "out")
    monkeypatch.setattr(stages, "fit_model", lambda *_, **__: pytest.fail("the model was fitted again"))
    run(job, edges=tmp_path / "edges.parquet", out=tmp_path / "out")
    assert len(pd.read_parquet(tmp_path / "out/pairs")) == 1


@pytest.mark.parametrize(
    ("columns", "graph", "message"),
    [
        ({"a": [1], "b": [2]}, {}, "needs the edges' columns 'src' and 'dst'"),
        ({"src": [1], "dst": [2], "time": [5]}, {}, "Set graph.columns.time"),
        ({"src": [1], "dst": [2], "ts": [5]}, TIMED, "looks like a time"),
        (
            {"src": [1], "dst": [2], "time": pd.to_datetime(["2026-01-01"])},
            TIMED,
            "are dates, and the edges' are plain",
        ),
    ],
)
def test_pairs_that_cannot_be_read_or_would_see_later_edges_are_refused(tmp_path, columns, graph, message):
    messages(count=20).to_parquet(tmp_path / "edges.parquet")
    pd.DataFrame(columns).to_parquet(tmp_path / "pairs.parquet")
    with pytest.raises(InputError, match=message):
        run(
            {"graph": graph, "pairs": str(tmp_path / "pairs.parquet")},
            edges=tmp_path / "edges.parquet",
            out=tmp_path / "out",
        )
