"""Rendering `report.html`, which is one file with no script and no network request."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from graphops.blocks import recent
from graphops.blocks.ranking import OWN_COLUMNS, SCORE
from graphops.metrics import ScoreInfo, score_info
from graphops.metrics.base import ResultName
from graphops.partition.tally import describe_account
from graphops.predict.assessment import BASELINE_NAMES, measure_of
from graphops.scoring.estimate import Z95, Estimate
from graphops_workflows.nightly.history import Record, Verdict
from graphops_workflows.report import charts
from graphops_workflows.report.charts import Chart, Point, line_chart
from graphops_workflows.report.costs import cost_charts
from graphops_workflows.report.diagram import draw_schema
from graphops_workflows.report.predictions import view_of
from graphops_workflows.results import sentences
from graphops_workflows.results.document import Document, OutputSummary, graph_profile, name_of
from graphops_workflows.results.ranking import in_ranked_order, notes_on, scores_in, titles_in, winners
from graphops_workflows.results.update import describe_update

_HEADLINES = {"fine": "Fine", "regressed": "Worse than before", "incomparable": "Not comparable"}
_CHARTED_FALLS = 2
_LONGEST_WORD = 30  # characters, which is about what a line of the report holds on a narrow phone
LINE_BREAK = "<wbr>"  # marks a place where the browser may start a new line
_SOURCE_NAMES = {recent.PACE: "time between past events", OWN_COLUMNS: "the entities' own columns"}

Trend = Sequence[tuple[Record, str]]  # runs up to this one, each with its status


def render_report(results: Document, verdict: Verdict | None = None, trend: Trend = ()) -> str:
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
    asked = results.get("question")
    shared = {
        "results": results,
        "graph": results["graph"],
        "verdict": verdict,
        "headline": _HEADLINES[verdict.status] if verdict else "Finished",
        "fallen_charts": _fallen_figures(verdict, trend) if verdict else [],
        "frame": charts,
        "entities": sentences.entities_of(results),
        "diagram": draw_schema(results["schema"], asked["of"] if asked else None) if "schema" in results else None,
    }
    template, own = ("questions.html", _of_questions) if asked else ("report.html", _of_a_graph)
    return environment.get_template(template).render(**shared, **own(results, trend))


def _breakable(text: object) -> Markup:
    """Escape a text, and let its long paths and names break after their separators instead of within a word."""

    def with_breaks(word: str) -> Markup:
        pieces = re.split(r"(?<=[/._,])(?=\w)", word) if len(word) > _LONGEST_WORD else [word]
        return Markup(LINE_BREAK).join(pieces)

    return text if isinstance(text, Markup) else Markup(" ").join(map(with_breaks, str(text).split(" ")))


def _fallen_figures(verdict: Verdict, trend: Trend) -> list[Chart]:
    """Return a chart for each of the first figures that regressed: its value run by run, beside tonight's baseline."""
    dates = {float(night): record.date[5:] for night, (record, _) in enumerate(trend)}
    drawn = []
    for figure in verdict.figures[:_CHARTED_FALLS]:
        values = [
            Point(night, value, 0, f"{record.date}: {value:.4g}", status != "fine")
            for night, (record, status) in enumerate(trend)
            if (value := record.figure(figure["name"])) is not None
        ]
        ends = (0, len(trend) - 1)
        baseline = [Point(night, figure["baseline"], title=f"baseline: {figure['baseline']:.4g}") for night in ends]
        title = sentences.capitalised(figure["name"])
        drawn.append(line_chart(title, "run", {"each run": values, "baseline": baseline}, dates))
    return [chart for chart in drawn if chart]


def _of_an_output(results: Document, output: OutputSummary) -> dict[str, Any]:
    """Return what the templates need to show a question's output, or a graph's predictions."""
    entities = sentences.entities_of(results)
    return {
        "output": output,
        "view": view_of(output, entities),
        "positive": sentences.positive_text(output),
        "summary": sentences.prediction_summary(output, entities),
        "decisions": list(sentences.decision_summary(output)),
        "score_table": sentences.score_table(output),
    }


def _of_questions(results: Document, trend: Trend) -> dict[str, Any]:
    (name, output), *_ = results["outputs"].items()
    sources = (
        (_SOURCE_NAMES.get(each["candidate"], each["candidate"]), each["metrics"][SCORE])
        for each in results["results"][1:]
    )
    gains = [(source, gain) for source, gain in sources if gain["value"] is not None]
    nights = [
        Point(night, score["value"], score["stderr"] or 0, f"{record.date}: {score['value']:.3f}", status != "fine")
        for night, (record, status) in enumerate(trend)
        if name in record.outputs and (score := record.outputs[name]["score"]) and score["value"] is not None
    ]
    dates = {float(night): record.date[5:] for night, (record, _) in enumerate(trend)}
    return _of_an_output(results, output) | {
        "shortfall": sentences.shortfall(output),
        "measure": measure_of(output) if output["scores"] else "",
        "period_chart": _by_period(output),
        "sources": sorted(
            ((name, max(gain["value"] or 0, 0), Estimate.from_json(gain).text()) for name, gain in gains),
            key=lambda row: -row[1],
        ),
        "trend_charts": list(filter(None, [line_chart("The score", "run", {name: nights}, dates)])),
    }


def _by_period(output: OutputSummary) -> Chart | None:
    if len(periods := output.get("periods", [])) < 2:
        return None
    series: dict[str, list[Point]] = defaultdict(list)
    for place, period in enumerate(periods):
        values = {"the model": period["value"]} | {
            BASELINE_NAMES[name]: each for name, each in period["baselines"].items()
        }
        for name, value in values.items():
            error = (period["stderr"] or 0) * (name == "the model")
            series[name] += [] if value is None else [Point(place, value, error, f"{period['time']}: {value:.3f}")]
    return line_chart(
        measure_of(output),
        "cutoff",
        series,
        {float(place): each["time"][:10] for place, each in enumerate(periods)},
    )


def _of_a_graph(results: Document, trend: Trend) -> dict[str, Any]:
    ordered, scores = in_ranked_order(results), scores_in(results)
    recommended = results.get("recommended")
    sparsified = {result["layers"] for result in ordered if "sparsify" in result}
    predictions = results.get("outputs", {}).get("predictions")
    profile = graph_profile(results)
    assert profile
    return (_of_an_output(results, predictions) if predictions else {"output": None}) | {
        "ordered": ordered,
        "scores": sorted(scores, key=lambda score: not score.ranked),
        "sparsifier_scores": [score for score in scores if "by sparsifier" in score.shown],
        "rankings": [_ranking(results, score_info(name)) for name in results["ranking"]],
        "depth_charts": [
            chart for score in scores if "by depth" in score.shown and (chart := _by_depth(results, score))
        ],
        "sparsified": [r for r in ordered if r["layers"] in sparsified and "coverage" not in r],
        "outside": [r for r in ordered if "coverage" in r],
        "trend_charts": _trends(results, trend),
        "accounts": [describe_account(name, rows) for name, rows in profile["rows"].items()],
        "recommended": recommended,
        "deciding": score_info(recommended["by"]) if recommended else None,
        "notes": notes_on(results, [score.name for score in scores]),
        "titles": titles_in(results),
    }


class _Row(NamedTuple):
    name: ResultName
    tied: bool
    value: float
    reach: float  # half of the 95% interval


class _Ranking(NamedTuple):
    score: ScoreInfo
    statement: str
    beats_noise: bool | None
    rows: list[_Row]
    low: float
    span: float


def _ranking(results: Document, score: ScoreInfo) -> _Ranking:
    metrics = {name_of(result): result["metrics"] for result in results["results"]}
    ranking, rows = results["ranking"][score.name], []
    for place in ranking["order"]:
        found = metrics[name_of(place)][score.name]
        rows.append(_Row(name_of(place), place["tied"], found["value"] or 0, Z95 * (found["stderr"] or 0)))
    low = min(row.value - row.reach for row in rows)
    span = max(row.value + row.reach for row in rows) - low or 1
    return _Ranking(score, ranking["statement"], ranking["beats_noise"], rows=rows, low=low, span=span)


def _by_depth(results: Document, score: ScoreInfo) -> Chart | None:
    series: dict[str, list[Point]] = defaultdict(list)
    for result in results["results"]:
        found = result["metrics"].get(score.name)
        if found and found["value"] is not None and "coverage" not in result:
            title = f"{name_of(result)}: {found['value']:.4f}"
            point = Point(math.log1p(result["layers"]), found["value"], found["stderr"] or 0, title)
            series[result["candidate"]].append(point)
    ticks = {math.log1p(result["layers"]): str(result["layers"]) for result in results["results"]}
    return line_chart(titles_in(results)[score.name], "layers", series, ticks)


def _trends(results: Document, trend: Trend) -> list[Chart]:
    """Return charts of this run's winning results and of the graph's size, over the runs so far."""
    dates = {float(night): record.date[5:] for night, (record, _) in enumerate(trend)}
    drawn = []
    for name, winner in winners(results["ranking"]).items():
        points = [
            Point(night, score.value, score.stderr or 0, f"{record.date}: {score.value:.4f}", status != "fine")
            for night, (record, status) in enumerate(trend)
            for score in record.scores
            if (score.metric, score.result) == (name, winner) and score.value is not None
        ]
        drawn.append(line_chart(titles_in(results)[name], "run", {str(winner): points}, dates))
    sizes = {
        name: [
            Point(night, record.profile[name] or 0, 0, f"{record.date}: {record.profile[name]:,}", status != "fine")
            for night, (record, status) in enumerate(trend)
        ]
        for name in ("edges", "nodes")
    }
    return [chart for chart in [*drawn, line_chart("Size", "run", sizes, dates), *cost_charts(trend)] if chart]
