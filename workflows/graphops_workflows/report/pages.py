"""The values that the report's two templates need: one for timed questions, and one for a graph."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

from graphops.blocks import recent
from graphops.blocks.ranking import OWN_COLUMNS, SCORE
from graphops.metrics import ScoreInfo, score_info
from graphops.metrics.base import ResultName
from graphops.partition.tally import describe_account
from graphops.predict.assessment import BASELINE_NAMES, measure_of
from graphops.scoring.estimate import Z95, Estimate
from graphops_workflows.report.charts import Chart, Point, line_chart
from graphops_workflows.report.costs import cost_charts
from graphops_workflows.report.predictions import Bar, view_of
from graphops_workflows.report.trends import Trend, graph_trends, output_trend
from graphops_workflows.results import sentences
from graphops_workflows.results.document import Document, OutputSummary, graph_profile, name_of
from graphops_workflows.results.ranking import in_ranked_order, notes_on, scores_in, titles_in

_SOURCE_NAMES = {recent.PACE: "time between past events", OWN_COLUMNS: "the entities' own columns"}


class _RankedResult(NamedTuple):
    name: ResultName
    tied: bool
    value: float
    reach: float  # half of the 95% interval


class _RankingChart(NamedTuple):
    """The embeddings in order of one score, on an axis that starts at `low` and is `span` long."""

    score: ScoreInfo
    statement: str
    beats_noise: bool | None
    rows: list[_RankedResult]
    low: float
    span: float


def question_page(results: Document, trend: Trend) -> dict[str, Any]:
    """Return the variables of `questions.html`."""
    ((folder, output),) = results["outputs"].items()
    return _output_variables(results, output) | {
        "shortfall": sentences.shortfall(output),
        "measure": measure_of(output) if output["scores"] else "",
        "period_chart": _period_chart(output),
        "sources": _source_bars(results),
        "trend_charts": output_trend(folder, trend),
    }


def graph_page(results: Document, trend: Trend) -> dict[str, Any]:
    """Return the variables of `report.html`."""
    ordered = in_ranked_order(results)
    scores = scores_in(results)
    recommended = results.get("recommended")
    sparsified_depths = {result["layers"] for result in ordered if "sparsify" in result}
    predictions = results.get("outputs", {}).get("predictions")
    profile = graph_profile(results)
    assert profile
    depth_charts = (_depth_chart(results, score) for score in scores if "by depth" in score.shown)
    return (_output_variables(results, predictions) if predictions else {"output": None}) | {
        "ordered": ordered,
        "scores": sorted(scores, key=lambda score: not score.ranked),
        "sparsifier_scores": [score for score in scores if "by sparsifier" in score.shown],
        "rankings": [_ranking_chart(results, score_info(name)) for name in results["ranking"]],
        "depth_charts": [chart for chart in depth_charts if chart],
        # Only vectors that were made elsewhere have a `coverage`.
        "sparsified": [each for each in ordered if each["layers"] in sparsified_depths and "coverage" not in each],
        "outside": [each for each in ordered if "coverage" in each],
        "trend_charts": [*graph_trends(results, trend), *filter(None, cost_charts(trend))],
        "accounts": [describe_account(name, rows) for name, rows in profile["rows"].items()],
        "recommended": recommended,
        "deciding": score_info(recommended["by"]) if recommended else None,
        "notes": notes_on(results, [score.name for score in scores]),
        "titles": titles_in(results),
    }


def _output_variables(results: Document, output: OutputSummary) -> dict[str, Any]:
    """Return what both templates need to show a question's output, or a graph's predictions."""
    entities = sentences.entities_of(results)
    return {
        "output": output,
        "view": view_of(output, entities),
        "positive": sentences.positive_text(output),
        "summary": sentences.prediction_summary(output, entities),
        "decisions": list(sentences.decision_summary(output)),
        "score_table": sentences.score_table(output),
    }


def _source_bars(results: Document) -> list[Bar]:
    """Return a bar for the gain of the features from each table, the longest first."""
    bars = []
    for source in results["results"][1:]:  # The first result is that of all features together.
        gain = Estimate.from_json(source["metrics"][SCORE])
        if gain.value is not None:
            bars.append((_SOURCE_NAMES.get(source["candidate"], source["candidate"]), max(gain.value, 0), gain.text()))
    return sorted(bars, key=lambda bar: -bar[1])


def _period_chart(output: OutputSummary) -> Chart | None:
    """Return a chart of the model's and the baselines' main score in each period, if there are several."""
    if len(periods := output.get("periods", [])) < 2:
        return None
    series: dict[str, list[Point]] = defaultdict(list)
    for place, period in enumerate(periods):
        estimates = {"the model": Estimate(period["value"], period["stderr"])}
        estimates |= {BASELINE_NAMES[name]: Estimate(value) for name, value in period["baselines"].items()}
        for name, estimate in estimates.items():
            if estimate.value is not None:
                title = f"{period['time']}: {estimate.value:.3f}"
                series[name].append(Point(place, estimate.value, estimate.stderr or 0, title))
    dates = {float(place): period["time"][:10] for place, period in enumerate(periods)}
    return line_chart(measure_of(output), "cutoff", series, dates)


def _ranking_chart(results: Document, score: ScoreInfo) -> _RankingChart:
    metrics = {name_of(result): result["metrics"] for result in results["results"]}
    ranking = results["ranking"][score.name]
    rows = []
    for place in ranking["order"]:
        own = metrics[name_of(place)][score.name]
        rows.append(_RankedResult(name_of(place), place["tied"], own["value"] or 0, Z95 * (own["stderr"] or 0)))
    low = min(row.value - row.reach for row in rows)
    span = max(row.value + row.reach for row in rows) - low or 1
    return _RankingChart(score, ranking["statement"], ranking["beats_noise"], rows=rows, low=low, span=span)


def _depth_chart(results: Document, score: ScoreInfo) -> Chart | None:
    """Return a chart of each candidate's score against its number of layers, on a logarithmic axis."""
    series: dict[str, list[Point]] = defaultdict(list)
    for result in results["results"]:
        own = result["metrics"].get(score.name)
        if own and own["value"] is not None and "coverage" not in result:
            title = f"{name_of(result)}: {own['value']:.4f}"
            point = Point(math.log1p(result["layers"]), own["value"], own["stderr"] or 0, title)
            series[result["candidate"]].append(point)
    ticks = {math.log1p(result["layers"]): str(result["layers"]) for result in results["results"]}
    return line_chart(titles_in(results)[score.name], "layers", series, ticks)
