import json
import shutil

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from graphops import InputError
from graphops_workflows.check import check
from graphops_workflows.cli import main
from graphops_workflows.nightly.history import History, Record
from support import random_tables, read_results, run, write, write_graph

CANDIDATES = [
    {"name": "shallow", "dim": 64, "layers": 1},
    {"name": "deep", "dim": 32, "weights": "mean", "epsilon": -0.7, "layers": [4, 8]},
    {"name": "features", "features": "contextual", "layers": 0},
    {"name": "noise", "dim": 32, "layers": 0},
]
EDGES, NODES = random_tables(nodes=1500, edges=6000)


def night(folder, date, edges=EDGES, nodes=NODES, candidates=CANDIDATES, batch_size=250, seed=0):
    graph = write_graph(folder / date, edges, nodes)
    run(
        folder / date / "out",
        graph,
        candidates,
        date=date,
        seed=seed,
        save="none",
        recoverability={"batch_size": batch_size},
        reconstruction={"pairs": 2000},
    )
    return folder / date / "out"


def snapshot(*folders):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns)
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture(scope="module")
def month(tmp_path_factory):
    """Each night 1% of the edges are replaced by new ones of the same kind."""
    folder, random = tmp_path_factory.mktemp("month"), np.random.default_rng(0)
    edges, verdicts = {end: ids.copy() for end, ids in EDGES.items()}, []
    supply, their_nodes = random_tables(seed=1, nodes=1500, edges=6000)
    renamed = dict(zip(their_nodes["id"], NODES["id"], strict=True))
    for day in range(1, 31):
        changed, new = random.choice(6000, 60, replace=False), random.choice(6000, 60, replace=False)
        for end in edges:
            edges[end][changed] = [renamed[node] for node in supply[end][new]]
        verdicts.append(check(night(folder, f"2026-01-{day:02}", edges), folder / "history"))
    return folder / "history", edges, verdicts


@pytest.fixture
def history(month, tmp_path):
    return shutil.copytree(month[0], tmp_path / "history")


def test_thirty_quiet_nights_raise_no_alarm(month):
    assert [verdict.status for verdict in month[2]] == ["fine"] * 30
    assert month[2][-1].baseline == [f"2026-01-{day}" for day in range(29, 22, -1)]


@pytest.mark.parametrize(
    ("fault", "cause", "effect"),
    [
        ("labels", "homophily down", "gain of deep-8 fell"),
        ("features", "features are all zero on 100%", "gain of features-0 fell"),
        ("edges", "edges down 33%", "edges down"),
    ],
)
def test_faults_are_caught_on_the_first_night(month, history, tmp_path, capsys, fault, cause, effect):
    edges, nodes = month[1], NODES
    if fault == "edges":
        edges = {end: np.delete(ids, np.s_[::3]) for end, ids in edges.items()}
    elif fault == "labels":
        nodes = nodes | {"label": np.random.default_rng(0).permutation(nodes["label"])}
    else:
        nodes = nodes | {"features": [row * 0 for row in nodes["features"]]}
    out = night(tmp_path, "2026-01-31", edges, nodes)
    assert main(["check", str(out), "--history", str(history), "--json"]) == 3
    verdict = json.loads(capsys.readouterr().out)
    assert effect in " ".join(verdict["regressions"]) and cause in " ".join(verdict["regressions"] + verdict["changes"])
    assert cause in (out / "report.html").read_text()


def test_a_regression_becomes_the_baseline_only_when_accepted(tmp_path):
    history, half = tmp_path / "history", {end: ids[::2] for end, ids in EDGES.items()}
    assert check(night(tmp_path, "2026-01-01"), history).status == "fine"
    assert check(night(tmp_path, "2026-01-02", half), history).status == "regressed"
    third = night(tmp_path, "2026-01-03", half)
    first_verdict, before = check(third, history), snapshot(history, third)
    assert (first_verdict.status, first_verdict.baseline) == ("regressed", ["2026-01-01"])
    assert check(third, history) == first_verdict and snapshot(history, third) == before
    assert check(third, history, accept=True).status == check(third, history).status == "fine"
    assert snapshot(history).items() > {item for item in before.items() if history in item[0].parents}
    after = check(night(tmp_path, "2026-01-04", half), history)
    assert (after.status, after.baseline) == ("fine", ["2026-01-03"])


def test_a_new_seed_is_a_new_space(month, history, tmp_path):
    assert "median cosine of 0.9" in month[2][-1].drift[0] or "median cosine of 1.00" in month[2][-1].drift[0]
    verdict = check(night(tmp_path, "2026-01-31", month[1], seed=1), history)
    assert verdict.status == "regressed" and "the seed is 1, and was 0" in verdict.regressions[0]
    assert "no longer apply" in verdict.regressions[1]


def test_vectors_that_are_fitted_afresh_point_to_the_recipe(tmp_path):
    for date in ("2026-01-01", "2026-01-02"):
        verdict = check(night(tmp_path, date, candidates=["table"]), tmp_path / "history")
    assert verdict.status == "fine" and "fitted afresh each night; run recipe.yaml" in verdict.drift[0]


def test_a_slow_slide_is_caught(tmp_path):
    labels, verdicts = NODES["label"].copy(), []
    for day in range(1, 25):
        labels[4 * day : 4 * day + 4] = (labels[4 * day : 4 * day + 4] + 1) % 3
        out = night(tmp_path, f"2026-01-{day:02}", nodes=NODES | {"label": labels}, candidates=CANDIDATES[1:2])
        verdicts.append(check(out, tmp_path / "history"))
    first = next(verdict for verdict in verdicts if verdict.status != "fine")
    assert "slowly, since 2026-01-01" in first.regressions[0]


def test_any_flipped_bit_of_a_history_file_is_named_or_harmless(history, tmp_path):
    out, last, random = night(tmp_path, "2026-01-31"), max(history.glob("*.parquet")), np.random.default_rng(0)
    record, data = Record.of(read_results(out)), last.read_bytes()
    expected, named = next(History(history).before(record)), 0
    for bit in random.integers(8 * len(data), size=300):
        last.write_bytes(data[: bit // 8] + bytes([data[bit // 8] ^ 1 << bit % 8]) + data[bit // 8 + 1 :])
        try:
            assert next(History(history).before(record)) == expected
        except InputError as error:
            named += 1
            assert last.name in str(error)
    assert named > 50


def test_scores_made_differently_are_not_compared(history, tmp_path, capsys):
    out, before = night(tmp_path, "2026-01-31", batch_size=100), snapshot(history)
    assert main(["check", str(out), "--history", str(history)]) == 2
    assert "batch_size is 100, and the earlier runs used 250" in capsys.readouterr().out and snapshot(history) == before
    renamed = night(tmp_path, "2026-02-01", candidates=[{"name": "other", "dim": 8}])
    assert check(renamed, history).status == "incomparable"
    assert check(out, history, accept=True).status == "fine"


def test_history_reads_as_a_table(month, history):
    assert (
        pd.read_parquet(history).query("metric == 'gain' and candidate == 'deep' and layers == 8")["date"].nunique()
        == 30
    )
    assert duckdb.execute("select count(distinct run) from read_parquet(?)", [f"{history}/*.parquet"]).fetchone() == (
        30,
    )


def test_a_history_from_a_later_release_is_refused(history, tmp_path, capsys):
    last = max(history.glob("*.parquet"))
    table = pq.read_table(last)
    write(last, table.set_column(0, "format", [[99] * len(table)]))
    assert main(["check", str(night(tmp_path, "2026-01-31")), "--history", str(history)]) == 2
    assert "Upgrade" in capsys.readouterr().err


def test_no_finished_run(tmp_path, small_files):
    assert main(["check", str(tmp_path)]) == main(["check", str(tmp_path / "missing")]) == 1
    run(tmp_path, small_files, CANDIDATES[:1])
    assert main(["check", str(tmp_path)]) == 0
    next(tmp_path.glob("embeddings/*/*")).write_bytes(b"")
    assert main(["check", str(tmp_path)]) == 1
