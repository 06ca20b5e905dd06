"""The report's charts of how a job has done over its runs so far. `check` supplies those runs."""

from collections.abc import Callable, Sequence

from graphops.scoring.estimate import Estimate
from graphops_workflows.nightly.history import Record, Verdict
from graphops_workflows.report.charts import Chart, Point, line_chart
from graphops_workflows.results.document import Document
from graphops_workflows.results.ranking import titles_in, winners
from graphops_workflows.results.sentences import capitalised

_CHARTED_REGRESSIONS = 2  # More charts would push the rest of the verdict off the first screen.

Trend = Sequence[tuple[Record, str]]  # the runs up to this one, each with the status that `check` gave it


def _points(trend: Trend, read: Callable[[Record], Estimate | None], form: str) -> list[Point]:
    """Return a point for each run in which `read` finds a value, which its tooltip shows in the format `form`."""
    points = []
    for number, (record, status) in enumerate(trend):
        if (estimate := read(record)) and estimate.value is not None:
            title = f"{record.date}: {estimate.value:{form}}"
            points.append(Point(number, estimate.value, estimate.stderr or 0, title, alarm=status != "fine"))
    return points


def _figure_points(trend: Trend, name: str, form: str) -> list[Point]:
    return _points(trend, lambda record: Estimate(record.figure(name)), form)


def _chart(title: str, trend: Trend, series: dict[str, list[Point]]) -> list[Chart]:
    """Return the chart of some series, with the runs' months and days on its axis, or nothing if they are empty."""
    dates = {float(number): record.date[5:] for number, (record, _) in enumerate(trend)}
    chart = line_chart(title, "run", series, dates)
    return [chart] if chart else []


def regression_charts(verdict: Verdict, trend: Trend) -> list[Chart]:
    """Return a chart for each of the first figures that regressed: its value run by run, beside tonight's baseline."""
    charts = []
    for figure in verdict.figures[:_CHARTED_REGRESSIONS]:
        level = figure["baseline"]
        baseline = [Point(number, level, title=f"baseline: {level:.4g}") for number in (0, len(trend) - 1)]
        series = {"each run": _figure_points(trend, figure["name"], ".4g"), "baseline": baseline}
        charts += _chart(capitalised(figure["name"]), trend, series)
    return charts


def output_trend(folder: str, trend: Trend) -> list[Chart]:
    """Return a chart of the main score of the output in `folder`."""

    def read(record: Record) -> Estimate | None:
        score = record.outputs[folder]["score"] if folder in record.outputs else None
        return Estimate.from_json(score) if score else None

    return _chart("The score", trend, {folder: _points(trend, read, ".3f")})


def graph_trends(results: Document, trend: Trend) -> list[Chart]:
    """Return charts of the scores of this run's winning embeddings, and of the graph's size."""
    titles = titles_in(results)
    charts = []
    for key, winner in winners(results["ranking"]).items():

        def read(record: Record, wanted: object = (key, winner)) -> Estimate | None:
            scores = (score for score in record.scores if (score.metric, score.result) == wanted)
            return next((Estimate(score.value, score.stderr) for score in scores), None)

        charts += _chart(titles[key], trend, {str(winner): _points(trend, read, ".4f")})
    return charts + _chart("Size", trend, {name: _figure_points(trend, name, ",") for name in ("edges", "nodes")})
