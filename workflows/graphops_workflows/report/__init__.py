"""Rendering `report.html`, which is one file with no script and no network request."""

import re

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from graphops.scoring.estimate import Estimate
from graphops_workflows.nightly.history import Verdict
from graphops_workflows.report import charts
from graphops_workflows.report.diagram import draw_schema
from graphops_workflows.report.pages import graph_page, question_page
from graphops_workflows.report.trends import Trend, regression_charts
from graphops_workflows.results import sentences
from graphops_workflows.results.document import Document
from graphops_workflows.results.update import describe_update

__all__ = ["LINE_BREAK", "Trend", "render_report"]

_HEADLINES = {"fine": "Fine", "regressed": "Worse than before", "incomparable": "Not comparable"}
_LONGEST_WORD = 30  # characters, which is about what a line of the report holds on a narrow phone
LINE_BREAK = "<wbr>"  # marks a place where the browser may start a new line


def render_report(results: Document, verdict: Verdict | None = None, trend: Trend = ()) -> str:
    """Return the report of a run as HTML. `check` renders it again, with its `verdict` and the job's earlier runs."""
    environment = Environment(
        loader=PackageLoader("graphops_workflows", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    environment.filters["describe_update"] = describe_update
    environment.filters["estimate"] = lambda found, digits: Estimate.from_json(found).text(digits)
    environment.filters["breakable"] = _breakable
    environment.filters["percent"] = sentences.percent_text
    environment.filters["capitalised"] = sentences.capitalised
    question = results.get("question")
    shared = {
        "results": results,
        "graph": results["graph"],
        "verdict": verdict,
        "headline": _HEADLINES[verdict.status] if verdict else "Finished",
        "fallen_charts": regression_charts(verdict, trend) if verdict else [],
        "frame": charts,
        "entities": sentences.entities_of(results),
        "diagram": draw_schema(results["schema"], question["of"] if question else None)
        if "schema" in results
        else None,
    }
    if question:
        return environment.get_template("questions.html").render(**shared, **question_page(results, trend))
    return environment.get_template("report.html").render(**shared, **graph_page(results, trend))


def _breakable(text: object) -> Markup:
    """Escape a text, and let its long paths and names break after their separators instead of within a word."""

    def with_breaks(word: str) -> Markup:
        pieces = re.split(r"(?<=[/._,])(?=\w)", word) if len(word) > _LONGEST_WORD else [word]
        return Markup(LINE_BREAK).join(pieces)

    return text if isinstance(text, Markup) else Markup(" ").join(map(with_breaks, str(text).split(" ")))
