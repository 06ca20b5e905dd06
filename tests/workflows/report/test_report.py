import shutil

import pytest
from playwright.sync_api import sync_playwright

from graphops_workflows.check import check
from support import random_tables, run, write_graph

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "<img src=x onerror=alert(1)>"

pytestmark = [pytest.mark.servers, pytest.mark.skipif(not BROWSER, reason="needs Chromium on the PATH")]


def test_the_report_in_a_browser(tmp_path):
    edges, nodes = random_tables()
    edges = {end: [f"{MARKUP}id{node}" for node in ids] for end, ids in edges.items()}
    nodes = {
        "id": [f"{MARKUP}id{node}" for node in nodes["id"]],
        f"{MARKUP}label": [f"{MARKUP}{c}" for c in nodes["label"]],
    }
    graph = write_graph(tmp_path / f"{MARKUP}path", edges, nodes) | {"columns": {"label": f"{MARKUP}label"}}
    candidates = [{"name": "a", "layers": [0, 1, 2]}, {"name": "thin", "sparsify": {"method": "max_d", "keep": 0.5}}]
    for date in ("2026-01-01", "2026-01-02"):
        run(tmp_path / date, graph, candidates, date=date)
        check(tmp_path / date, tmp_path / "history")

    problems, requests = [], []
    with sync_playwright() as playwright:
        quiet = [
            "--disable-background-networking",
            "--disable-component-update",
            "--host-resolver-rules=MAP * ~NOTFOUND",
        ]
        page = playwright.chromium.launch(executable_path=BROWSER, args=quiet).new_page()
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda problem: problems.append(problem))
        page.on("request", lambda request: requests.append(request.url))
        page.goto((tmp_path / "2026-01-02/report.html").as_uri())
        assert page.locator("body > :first-child h1").inner_text() == "Fine"
        assert page.locator("img, script").count() == 0
        for shown in (
            f"{MARKUP}id",
            f"{MARKUP}label",
            f"{MARKUP}path",
            "max_d",
            "Stage times",
            "shuffled labels",
            "recipe.yaml",
        ):
            assert shown in page.inner_text("body")
        assert f"{MARKUP}0" in page.inner_text("#picture")
        for width in (1280, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            for line in (
                "#depth polyline",
                "#trend polyline",
                ".ranking .reach",
                ".bar",
                "#picture circle",
                "#by-degree .bar",
            ):
                assert page.locator(line).first.bounding_box()["width"] > 1
    assert not problems and len(requests) == 1
