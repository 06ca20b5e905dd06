import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from graphops_workflows.check import check
from support import random_tables, run, steady_shop, write_graph, write_tables

BROWSER = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
MARKUP = "<img src=x onerror=alert(1)>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--host-resolver-rules=MAP * ~NOTFOUND"]
# It returns the words that are split between two lines, and the text of whatever is wider than its box or its chart.
FIND_FAULTS = r"""() => {
  const faults = [], walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT), range = new Range();
  while (walker.nextNode())
    for (const word of walker.currentNode.data.matchAll(/[\p{L}\d]+/gu)) {
      range.setStart(walker.currentNode, word.index);
      range.setEnd(walker.currentNode, word.index + word[0].length);
      if (new Set([...range.getClientRects()].map(box => Math.round(box.top))).size > 1) faults.push(word[0]);
    }
  for (const box of document.querySelectorAll("html, .card, .scroll"))
    if (box.scrollWidth > box.clientWidth + 1) faults.push(box.textContent.trim().slice(0, 60));
  for (const text of document.querySelectorAll("svg text")) {
    const [own, chart] = [text, text.closest("svg")].map(each => each.getBoundingClientRect());
    if (own.left < chart.left - 1 || own.right > chart.right + 1) faults.push(text.textContent);
  }
  return faults;
}"""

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
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page()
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
            assert page.evaluate(FIND_FAULTS) == []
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


def test_the_report_of_a_question_keeps_text_as_text_and_words_whole(tmp_path):
    tables = steady_shop(300)
    long_name = "estimated_number_of_orders_in_a_year_according_to_the_questionnaire"
    customers = tables["customers"]
    customers[long_name] = np.where(customers.index % 2, MARKUP, "unknown")
    tables["orders"] = tables["orders"].query("customer_id % 2 == 0 or index % 5 == 0").copy()
    for rows in tables.values():
        rows["customer_id"] = MARKUP + rows["customer_id"].astype(str)
    graph = {"database": str(write_tables(tmp_path / "shop", tables)), "tables": {"customers": {"fixed": [long_name]}}}
    question = {"for_each": "customers", "none": "orders", "within": "30d"}
    run(tmp_path / "out", graph, question=question, predict={"model": "linear", "payoff": {"gain": 4, "cost": 1}})
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=BROWSER, args=QUIET).new_page()
        page.goto((tmp_path / "out/report.html").as_uri())
        assert page.locator("img, script").count() == 0 and MARKUP in page.inner_text("#top")
        assert long_name in page.inner_text("#predictions")
        for width in (1280, 800, 360):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate(FIND_FAULTS) == [], width
            assert all(
                page.locator(f"{each} polyline").first.bounding_box()["width"] > 1 for each in ("#gains", "#effects")
            )
