"""`check` compares each segment with itself, names the one at fault, and lists its nodes."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

import graphops_workflows
from benchmarks.faults import OutsideModel, named_segments
from benchmarks.growing import GrowingGraph
from graphops import InputError
from graphops.outputs import monitoring
from graphops_workflows import rank
from graphops_workflows.check import check
from graphops_workflows.cli import main
from graphops_workflows.nightly import snapshots
from support import run, write_graph

MODEL = OutsideModel(GrowingGraph(6000, homophily=0.8, edges_per_node=6, seed=7), noise=0.05, has_labels=False)
RANDOM_ROTATION = np.linalg.qr(np.random.default_rng(0).normal(size=(32, 32)))[0].astype(np.float32)


@pytest.fixture(scope="module")
def good_nights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("good")
    for night in range(4):
        assert check(MODEL.run(night, MODEL.vectors(night), folder), folder / "history").status == "fine"
        assert not (folder / "out/suspects").exists()
    return folder / "history"


@pytest.fixture
def history(good_nights, tmp_path):
    return shutil.copytree(good_nights, tmp_path / "history")


@pytest.mark.parametrize(
    ("fault", "place", "cause", "reason"),
    [
        ("zero", "new tonight", "zero vector", "zero"),
        ("zero", "degree", "zero vector", "zero"),
        ("stale", "country", "are stale", "stale"),
        ("stale", "new tonight", "not been embedded", "stale"),
        ("shuffled", "country", "shuffled", "moved"),
        ("shuffled", "new tonight", "unlike those of old neighbours", "moved"),
        ("scaled", "all", "scaled by a factor", "moved"),
        ("scaled", "new tonight", "are scaled", "moved"),
        ("rotated", "degree", "so they are rotated", "moved"),
    ],
)
def test_a_fault_is_named_with_its_segment_and_its_nodes(history, tmp_path, capsys, fault, place, cause, reason):
    random = np.random.default_rng(1)
    value, rows = MODEL.segment(4, place, random)
    out = MODEL.run(4, MODEL.spoilt(4, fault, rows, random), tmp_path)
    assert main(["check", str(out), "--history", str(history), "--json"]) == 3
    assert {"by", "value", "nodes", "score", "baseline", "regressed"} <= json.loads(capsys.readouterr().out)[
        "segments"
    ][0].keys()
    verdict = check(out, history)
    assert named_segments(verdict) == {(place, value)} and cause in verdict.regressions[0]
    suspects = pd.read_parquet(out / "suspects")
    assert rows[suspects["id"]].all() and len(suspects) > 0.8 * rows.sum() and set(suspects["reason"]) == {reason}
    report = (out / "report.html").read_text()
    assert 'id="fallen"' in report and 'id="segments"' in report and "Use ours-0" not in report

    MODEL.run(4, MODEL.vectors(4), tmp_path)
    assert check(out, history).status == "fine" and not (out / "suspects").exists()


def test_a_slow_rotation_shows_against_the_first_night(history, tmp_path):
    from scipy.linalg import expm

    skew = np.random.default_rng(0).normal(size=(32, 32))
    for night in range(4, 11):
        turned = MODEL.vectors(night) @ expm((skew - skew.T) * 0.015 * (night - 3)).astype(np.float32)
        if (verdict := check(MODEL.run(night, turned, tmp_path), history)).status != "fine":
            break
    assert night > 4 and "the space has turned since 2026-01-01" in verdict.regressions[0]


def test_accepting_a_new_space_does_not_hide_the_next_change(history, tmp_path):
    assert check(MODEL.run(4, MODEL.vectors(4) @ RANDOM_ROTATION, tmp_path), history, accept=True).status == "fine"
    assert check(MODEL.run(5, MODEL.vectors(5), tmp_path), history).status == "regressed"
    assert check(tmp_path / "out", history, accept=True).status == "fine"
    # After two in a row, a space of its own each night is what this job does. Lost rows still count.
    assert check(MODEL.run(6, MODEL.vectors(6) @ RANDOM_ROTATION.T, tmp_path), history).status == "fine"
    lost = MODEL.vectors(7) * (MODEL.graph.nodes(7)["country"] != "de").to_numpy()[:, None]
    assert named_segments(check(MODEL.run(7, lost, tmp_path), history)) == {("country", "de")}


def test_vectors_that_never_change_are_not_stale(tmp_path):
    for night in range(3):
        vectors = MODEL.vectors(10)[: MODEL.graph.node_count(night)]
        assert check(MODEL.run(night, vectors, tmp_path), tmp_path / "history").status == "fine"


def test_the_history_keeps_the_nodes_of_two_nights_and_names_a_damaged_file(history, tmp_path):
    kept = sorted((history / "_nodes").iterdir())
    assert [folder.name.split("~")[1] for folder in kept] == ["2026-01-01", "2026-01-04"]
    data = (kept[1] / "sketches-0.pq").read_bytes()
    (kept[1] / "sketches-0.pq").write_bytes(data[:9000] + bytes([data[9000] ^ 1]) + data[9001:])
    out = MODEL.run(4, MODEL.vectors(4), tmp_path)
    with pytest.raises(InputError, match=r"sketches-0.pq is missing or damaged"):
        check(out, history)
    shutil.rmtree(kept[1])
    assert check(out, history).status == "fine"


def test_a_sample_of_a_large_sharded_graph_shows_the_same_fault(tmp_path, monkeypatch):
    for module in (monitoring, snapshots):
        monkeypatch.setattr(module, "MONITORED_NODES", 3500)
    for night in (0, 1):
        vectors = MODEL.vectors(night) * (np.arange(MODEL.graph.node_count(night)) < 6000)[:, None]
        vectors = pd.DataFrame({"id": np.arange(len(vectors)), "embedding": list(vectors)})
        vectors.to_parquet(tmp_path / "vectors.parquet")
        candidates = [{"name": "ours", "embeddings": str(tmp_path / "vectors.parquet")}]
        graph = MODEL.graph.write(night, tmp_path) | {"columns": {"label": False}}
        run(tmp_path / "out", graph, candidates, {"shards": 3 + night}, date=f"2026-01-0{night + 1}")
        verdict = check(tmp_path / "out", tmp_path / "history")
    assert named_segments(verdict) == {("new tonight", True)} and verdict.segments[0]["nodes"] == 3500
    assert (pd.read_parquet(tmp_path / "out/suspects")["id"] >= 6000).all()


def test_segments_that_cannot_work_are_refused():
    edges, nodes = MODEL.graph.edges(0)[:300], MODEL.graph.nodes(0)[:50]
    assert rank(edges, nodes, segments=["country"], candidates=["paper"]).metrics["job"]["segments"] == ["country"]
    with pytest.raises(InputError, match=r"no column 'plan'.*Set segments"):
        rank(edges, nodes, segments=["plan"])
    with pytest.raises(InputError, match=r"graph.nodes is required"):
        rank(edges, segments=["country"])


class TestPredictions:
    """Young nodes have two edges each, and are much harder to predict than the old ones."""

    OLD = GrowingGraph(4000, 4, homophily=0.55, labelled_share=0.6, nights=0)
    YOUNG = 3000

    @pytest.fixture(scope="class")
    @classmethod
    def world(cls, tmp_path_factory):
        random = np.random.default_rng(0)
        old_labels = cls.OLD.all_nodes["label"].to_numpy()
        truth = np.concatenate([old_labels, random.integers(4, size=cls.YOUNG)])
        sources = np.repeat(np.arange(4000, len(truth)), 2)
        alike = [random.choice(np.flatnonzero(old_labels == label)) for label in truth[sources]]
        targets = np.where(random.random(len(sources)) < 0.55, alike, random.integers(4000, size=len(sources)))
        edges = pd.concat([cls.OLD.edges(0), pd.DataFrame({"src": sources, "dst": targets})])
        is_shown = np.concatenate([cls.OLD.all_nodes["is_labelled"], np.arange(cls.YOUNG) < 200])

        def write(folder, count, labels):
            nodes = {"id": np.arange(count), "label": pd.array(labels[:count], "Int64")}
            return write_graph(folder, edges[edges["src"] < count], nodes)

        folder = tmp_path_factory.mktemp("young")
        shown = np.where(is_shown, truth, None)
        candidates = [{"name": "walks", "features": "rounds", "dim": 16, "aggregator": "walk", "layers": 1}]
        run(folder / "out", write(folder, 4200, shown), candidates, predict={"model": "linear"}, date="2026-01-01")

        def night(work, count, labels):
            graph = write(work, count, labels)
            results = graphops_workflows.run(folder / "out/recipe.yaml", out=work / "out", date="2026-01-02", **graph)
            check(shutil.copytree(folder / "out", work / "first"), work / "history")
            return results["outputs"]["predictions"], check(work / "out", work / "history")

        return night, truth, shown, folder / "out"

    def test_the_estimate_follows_a_shift_in_the_mix_of_nodes(self, world, tmp_path):
        night, truth, shown, first = world
        predictions = night(tmp_path, len(truth), shown)[0]

        def real_accuracy(out):
            predicted = pd.read_parquet(out / "predictions").set_index("id")["prediction"].sort_index().to_numpy()
            return (predicted == truth[: len(predicted)])[pd.isna(shown[: len(predicted)])].mean()

        assert real_accuracy(tmp_path / "out") < real_accuracy(first) - 0.1
        assert predictions["estimated"]["value"] == pytest.approx(real_accuracy(tmp_path / "out"), abs=0.03)

    def test_labels_of_young_nodes_confirm_the_estimate_and_raise_no_alarm(self, world, tmp_path):
        night, truth, shown, _ = world
        predictions, verdict = night(tmp_path, 4400, np.where(np.arange(len(truth)) >= 4200, truth, shown))
        assert predictions["scores"]["accuracy"]["value"] < predictions["retested"]["value"] - 0.15
        assert verdict.status == "fine"

    def test_labels_that_mean_something_else_contradict_it(self, world, tmp_path):
        night, truth, shown, _ = world
        verdict = night(tmp_path, 4400, np.where(np.arange(len(truth)) >= 4200, (truth + 1) % 4, shown))[1]
        assert verdict.status == "regressed" and "was estimated at" in " ".join(verdict.regressions)


def test_the_nights_metrics_are_written_for_prometheus(history, tmp_path):
    def samples():
        families = text_string_to_metric_families((tmp_path / "night.prom").read_text())
        return {
            (each.name, *sorted(each.labels.values())): each.value for family in families for each in family.samples
        }

    flags = ["--history", str(history), "--prometheus", str(tmp_path / "night.prom")]
    assert main(["check", str(tmp_path / "out"), *flags]) == 1
    assert samples()["graphops_status", "", "unfinished"] == 1
    out = MODEL.run(4, MODEL.vectors(4) * (MODEL.graph.nodes(4)["country"] != "de").to_numpy()[:, None], tmp_path)
    assert main(["check", str(out), *flags]) == 3
    assert (
        samples()["graphops_status", "job", "regressed"]
        == samples()["graphops_segment_regressed", "country", "de", "job"]
        == 1
    )
    assert samples()["graphops_size", "job", "nodes"] == 6240
    assert samples()["graphops_score", "job", "ours-0", "reconstruction_auc"] > 0.5


def test_a_night_that_is_checked_late_is_not_held_to_a_distant_one(tmp_path):
    model = OutsideModel(GrowingGraph(500, homophily=0.8, seed=7), noise=0.05, has_labels=False)
    for night in [*range(9), 10, 9]:
        verdict = check(model.run(night, model.vectors(night), tmp_path), tmp_path / "history")
        assert verdict.status == "fine" and (verdict.segments[0]["baseline"] is None) == (night in (0, 9))
