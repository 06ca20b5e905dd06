"""Both promises of docs/compatibility.md, against the record of each release."""

import json
import shutil
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import graphops
from graphops_workflows import run
from graphops_workflows.check import check
from released import jobs, surface
from released.record import (
    GROWING,
    NARROW,
    answers_of_saved_model,
    answers_on_tables,
    answers_to_the_question,
    fingerprint,
    lists_of_saved_model,
    night_from_recipe,
    ranked_in_memory,
)
from support import read_results, saved, values

FIRST, SECOND, THIRD, FOURTH = RELEASES = "0.1.0", "fca6117", "8ae43ba", "908db47"
RECORDS = {name: json.loads((Path(__file__).parent / name / "surface.json").read_text()) for name in RELEASES}
RELEASED = RECORDS[FIRST]


def work_in_copy(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / release, tmp_path / "record"))
    return Path.cwd()


@pytest.fixture
def copy(tmp_path, monkeypatch):
    return work_in_copy(FIRST, tmp_path, monkeypatch)


@pytest.fixture
def second(tmp_path, monkeypatch):
    return work_in_copy(SECOND, tmp_path, monkeypatch)


def assert_takes_the_same_calls(released, current):
    """Arguments may be added only where no released call would notice."""
    positional = [found for found in released if found["kind"].startswith("POSITIONAL")]
    assert [found["name"] for found in current[: len(positional)]] == [found["name"] for found in positional]
    by_name = {found["name"]: found for found in current}
    for parameter in released:
        now = by_name.pop(parameter["name"])
        assert now["kind"] == parameter["kind"]
        assert parameter["default"] in (None, now["default"])
    assert all(added["default"] or added["kind"].startswith("VAR") for added in by_name.values())


@pytest.mark.parametrize(("release", "path"), [(name, path) for name in RECORDS for path in RECORDS[name]["public"]])
def test_public_names_keep_their_signatures(release, path):
    module, name = path.split(":")
    released, value = RECORDS[release]["public"][path], getattr(import_module(module), name)
    current = surface.describe(value)
    assert_takes_the_same_calls(released["parameters"], current["parameters"])
    assert set(released.get("bases", ())) <= set(current.get("bases", ()))
    for member, parameters in released.get("members", {}).items():
        if (name, member) != ("Graph", "inputs"):  # no page ever showed it
            assert_takes_the_same_calls(parameters, current["members"][member])


@pytest.mark.parametrize("release", RECORDS)
def test_commands_keep_their_flags(release):
    current = surface.commands()
    for command, flags in RECORDS[release]["commands"].items():
        for flag, (was_required, *behaviour) in flags.items():
            is_required, *now = current[command][flag]
            assert now == behaviour and is_required <= was_required, flag
        assert not [flag for flag, (required, _, _) in current[command].items() if required and flag not in flags]


@pytest.mark.parametrize("release", RECORDS)
def test_job_keys_keep_their_defaults(release):
    current = surface.job_keys()
    for key, default in RECORDS[release]["job_keys"].items():
        assert default in ("required", current[key]), key


def assert_released_vectors(found, expected, label):
    amplified = ("float16", "trained", "supervised", "whiten", "rounds", "blend", "joined", "256", "512", "fitted")
    tolerance = 2e-3 if any(word in label for word in amplified) else 1e-5
    if label.startswith("whitened"):  # with one thread for two, the release itself misses its record by 2.6e-3
        tolerance = 1e-2
    errors = np.linalg.norm(fingerprint(found) - expected, axis=1)
    assert errors.max() <= tolerance * np.linalg.norm(expected, axis=1).max(), label


def shared_direction(vectors):
    """The mean cosine between two rows."""
    return (np.mean(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30), axis=0) ** 2).sum()


def assert_released_results(job, name, release=FIRST):
    """Only vectors that one shared direction dominated may differ, and without `centre` they are as released."""
    results = run(job, out="out")["results"]
    digests = {f"{result['candidate']}-{result['layers']}": result["settings"] for result in results}
    assert digests == RECORDS[release][name]  # a history finds a result by this digest
    candidates = read_results("out")["job"]["candidates"]
    centred = [each for each in candidates if "centre" in each["readout"]]
    if centred:
        uncentred = [each | {"readout": [step for step in each["readout"] if step != "centre"]} for each in centred]
        run(job | {"candidates": uncentred}, out="uncentred")
    for label, expected in np.load(f"{name}.npz").items():
        vectors = saved("out", label)[1]
        if Path("uncentred/embeddings", label).exists() and shared_direction(saved("uncentred", label)[1]) > 0.35:
            assert shared_direction(vectors) < 0.5, label
            vectors = saved("uncentred", label)[1]
        assert_released_vectors(vectors, expected, label)


def test_each_kind_of_candidate_keeps_its_vectors(copy):
    assert_released_results(jobs.EVERY_KIND, "every_kind")


def test_the_released_sweep_keeps_its_vectors(copy):
    names = list(dict.fromkeys(label.rpartition("-")[0] for label in RELEASED["default_sweep"]))
    assert_released_results(jobs.DEFAULT_SWEEP | {"candidates": names}, "default_sweep")


def test_embed_keeps_its_vectors(copy):
    graph, expected = graphops.read_graph(**jobs.GRAPH), np.load("every_kind.npz")
    for settings in jobs.CANDIDATES:
        if "train" not in settings:  # in memory the nodes have another order, so other edges are drawn
            (label,) = (label for label in expected if label.rpartition("-")[0] == settings["name"])
            assert_released_vectors(graphops.embed(graph, seed=3, **settings).numpy(), expected[label], label)


def assert_holds(released, current, path="metrics.json"):
    """Every released key is still there, with a value of the same kind."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert key in current, f"{path}.{key}"
            assert_holds(value, current[key], f"{path}.{key}")
    elif isinstance(released, list) and released:
        assert_holds(released[0], current[0], path)
    else:
        assert type(released) is type(current), path


def test_a_released_run_opens(copy):
    before = read_results("run")
    assert check("run").status == "fine"
    (copy / "run/report.html").unlink()
    assert check("run", "history").status == "fine"
    report = (copy / "run/report.html").read_text()
    assert all(ranking["statement"] in report for ranking in before["ranking"].values())
    assert all(f"{value:.4f}" in report for value in values(before).values() if value is not None)
    assert read_results("run") == before
    outside = [{"name": "old", "embeddings": next((copy / "run/embeddings").iterdir())}]
    assert run(jobs.NIGHTLY | {"candidates": outside}, out="again")["results"][0]["coverage"]["share"] == 1


def test_the_released_job_gives_the_released_results_and_joins_its_history(copy):
    before = read_results("run")
    after = run(jobs.NIGHTLY, out="run", date="2026-01-04")
    assert_holds(before | {"files": {}}, after)
    assert after["best"].items() >= before["best"].items() and after["files"].keys() >= before["files"].keys()
    # The probe draws from torch's generator, whose stream differs between versions.
    draws_alike = before["versions"]["torch"].split("+")[0] == after["versions"]["torch"].split("+")[0]
    for key, value in values(before).items():
        if key[2] == "accuracy" and not draws_alike:
            continue
        if key != ("trained", 2, "nmi"):  # the release took it on the labels that this candidate was trained on
            assert values(after)[key] == pytest.approx(value, abs=0.1 if key[2] == "accuracy" else 2e-3), key
    verdict = check("run", "history")
    assert (verdict.status, verdict.changes, verdict.baseline) == ("fine", [], ["2026-01-03", "2026-01-02"])
    assert pd.read_parquet("history")["date"].nunique() == 4


def test_a_released_history_still_catches_a_regression(copy):
    pd.read_parquet(jobs.GRAPH["edges"])[::2].to_parquet(jobs.GRAPH["edges"])
    run(jobs.NIGHTLY, out="worse", date="2026-01-04")
    assert "edges down 50% (200 to 100)" in check("worse", "history").regressions


def test_every_named_candidate_keeps_its_vectors(second):
    assert_released_results(jobs.NAMED, "named", SECOND)


def test_rank_keeps_its_tables(second):
    for name, columns in ranked_in_memory().items():
        assert RECORDS[SECOND]["rank"][name].items() <= columns.items()


def test_a_recipe_of_format_1_runs_as_it_did(second):
    results, vectors = night_from_recipe("next")
    assert_released_vectors(vectors, np.load("from_recipe.npy"), "fitted")
    assert results["outputs"] == {}


def test_a_recipe_of_format_2_answers_as_it_did(tmp_path, monkeypatch):
    work_in_copy("recipe-2", tmp_path, monkeypatch)
    np.testing.assert_allclose(answers_of_saved_model("next"), np.load("from_model.npy"), atol=2e-3)


def test_the_second_releases_run_opens_and_its_history_goes_on(second):
    before = read_results("run")
    (second / "run/report.html").unlink()
    assert check("run", "history").status == "fine"
    assert before["recommended"]["statement"] in (second / "run/report.html").read_text()
    after = run(jobs.WITH_RECIPE, out="run", date="2026-01-03")
    assert_holds(before, after)
    verdict = check("run", "history")
    assert (verdict.status, verdict.changes, verdict.baseline) == ("fine", [], ["2026-01-02", "2026-01-01"])


@pytest.fixture
def third(tmp_path, monkeypatch):
    return work_in_copy(THIRD, tmp_path, monkeypatch)


def test_the_third_releases_model_of_a_graph_answers_as_it_did(third):
    np.testing.assert_allclose(answers_of_saved_model("next"), np.load("from_model.npy"), atol=2e-3)
    assert check("next", "model-history").status == "fine"


def test_the_third_releases_model_of_tables_answers_as_it_did_and_so_does_its_next_recipe(third):
    np.testing.assert_allclose(answers_on_tables("next")[1], np.load("from_tables.npy"), atol=2e-3)
    assert check("next", "tables-history").status == "fine"
    shutil.rmtree("tables")
    Path("next").rename("tables")
    np.testing.assert_allclose(answers_on_tables("later")[1], np.load("from_tables.npy"), atol=2e-3)


@pytest.mark.parametrize(("out", "job"), [("model", jobs.ON_A_GRAPH | {"graph": NARROW}), ("tables", "shop/job.yaml")])
def test_the_third_releases_runs_open_and_their_histories_go_on(third, out, job):
    before = read_results(out)
    (third / out / "report.html").unlink()
    assert check(out, f"{out}-history").status == "fine"
    assert f"{before['recommended']['expected']['value']:.3f}" in (third / out / "report.html").read_text()
    after = run(job, out=out, date="2026-01-03")
    assert (
        before.keys() <= after.keys()
        and before["outputs"]["predictions"].keys() <= after["outputs"]["predictions"].keys()
    )
    verdict = check(out, f"{out}-history")
    assert (verdict.status, verdict.baseline) == ("fine", ["2026-01-02", "2026-01-01"])


@pytest.fixture
def fourth(tmp_path, monkeypatch):
    return work_in_copy(FOURTH, tmp_path, monkeypatch)


def test_the_fourth_releases_model_of_a_question_answers_as_it_did(fourth):
    np.testing.assert_allclose(answers_to_the_question(), np.load("from_question.npy"), atol=2e-3)


def test_the_fourth_releases_model_of_lists_answers_as_it_did(fourth):
    assert (lists_of_saved_model("next").to_numpy() == np.load("from_list.npy")).mean() > 0.98  # the others are ties


@pytest.mark.parametrize("out", ["deep", "question", "list"])
def test_the_fourth_releases_runs_open_and_their_histories_go_on(fourth, out):
    before = read_results(out)
    (fourth / out / "report.html").unlink()
    assert check(out, f"{out}-history").status == "fine"
    assert "Fine" in (fourth / out / "report.html").read_text()
    jobs_by_folder = {"deep": jobs.DEEP | {"graph": jobs.GRAPH}, "question": jobs.QUESTION, "list": jobs.LIST}
    after = run(jobs_by_folder[out], out=out, date="2026-01-03")
    assert before.keys() <= after.keys() and before["outputs"].keys() == after["outputs"].keys()
    verdict = check(out, f"{out}-history")
    assert (verdict.status, verdict.baseline) == ("fine", ["2026-01-02", "2026-01-01"])


def test_a_released_recipe_of_deep_vectors_holds_as_its_graph_grows(fourth):
    def accuracy(out):
        predicted = (
            pd.read_parquet(f"{out}/predictions").set_index("id")["prediction"].sort_index()[: GROWING.first_nodes]
        )
        return (predicted == GROWING.all_nodes["label"][predicted.index]).mean()

    run("deep/recipe.yaml", out="same", **jobs.GRAPH)
    np.testing.assert_allclose(saved("same", "deep-16")[1], saved("deep", "deep-16")[1], atol=1e-5)
    recipe = "deep"
    for night in (4, 8):
        run(f"{recipe}/recipe.yaml", out=str(night), date=f"2026-01-0{night}", **GROWING.write(night, Path("later")))
        assert accuracy(night) > accuracy("deep") - 0.01 > 0.8
        assert check(str(night), "deep-history").status == "fine"
        recipe = night
