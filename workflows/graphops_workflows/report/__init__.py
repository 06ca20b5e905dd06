"""report.html: one file with no script and no network request."""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from graphops.partition.profile import describe_account
from graphops_workflows.history import Record
from graphops_workflows.ranking import in_ranked_order, result_label, winners
from graphops_workflows.report import charts
from graphops_workflows.report.charts import Chart, Point, line_chart
from graphops_workflows.report.glossary import METRICS
from graphops_workflows.verdict import Verdict

_HEADLINES = {"fine": "Fine", "regressed": "Worse than before", "incomparable": "Not comparable"}

Trend = Sequence[tuple[Record, str]]  # runs up to this one, each with its status


def render_report(results: dict[str, Any], verdict: Verdict | None = None, trend: Trend = ()) -> str:
    environment = Environment(
        loader=PackageLoader("graphops_workflows", "report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["thousands"] = "{:,}".format
    ordered = in_ranked_order(results)
    sparsified = {result["layers"] for result in ordered if "sparsify" in result}
    return environment.get_template("report.html").render(
        results=results,
        graph=results["graph"],
        verdict=verdict,
        headline=_HEADLINES[verdict.status] if verdict else "Finished",
        ordered=ordered,
        metrics={name: text for name, text in METRICS.items() if any(name in r["metrics"] for r in ordered)},
        rankings=[_ranking(results, metric) for metric in results["ranking"]],
        depth_charts=[
            chart
            for metric in ("gain", "rho", "reconstruction_auc", "link_auc")
            if (chart := _by_depth(results, metric))
        ],
        sparsified=[r for r in ordered if r["layers"] in sparsified and "coverage" not in r],
        outside=[r for r in ordered if "coverage" in r],
        trend_charts=_trends(results, trend),
        accounts=[describe_account(name, rows) for name, rows in results["graph"]["rows"].items()],
        frame=charts,
    )


def _ranking(results: dict[str, Any], metric: str) -> dict[str, Any]:
    found = {(r["candidate"], r["layers"]): r["metrics"].get(metric) for r in results["results"]}
    ranking = results["ranking"][metric]
    rows = [entry | found[entry["candidate"], entry["layers"]] for entry in ranking["order"]]
    low, high = min(r["value"] - 1.96 * r["stderr"] for r in rows), max(r["value"] + 1.96 * r["stderr"] for r in rows)
    span = high - low or 1
    for row in rows:
        row |= {"at": 100 * (row["value"] - low) / span, "reach": 196 * row["stderr"] / span}
    return ranking | {"metric": metric, "rows": rows, "low": low, "high": high}


def _by_depth(results: dict[str, Any], metric: str) -> Chart | None:
    series: dict[str, list[Point]] = defaultdict(list)
    for result in results["results"]:
        found = result["metrics"].get(metric)
        if found and found["value"] is not None and "coverage" not in result:
            title = f"{result_label((result['candidate'], result['layers']))}: {found['value']:.4f}"
            series[result["candidate"]].append(
                Point(math.log1p(result["layers"]), found["value"], found["stderr"], title)
            )
    ticks = {math.log1p(result["layers"]): str(result["layers"]) for result in results["results"]}
    return line_chart(METRICS[metric][0], "layers", series, ticks)


def _trends(results: dict[str, Any], trend: Trend) -> list[Chart]:
    """Tonight's winners and the size of the graph, run by run."""
    dates = {float(night): record.date[5:] for night, (record, _) in enumerate(trend)}
    drawn = []
    for metric, winner in winners(results["ranking"]).items():
        points = [
            Point(night, score["value"], score["stderr"], f"{record.date}: {score['value']:.4f}", status != "fine")
            for night, (record, status) in enumerate(trend)
            for score in record.scores
            if (score["metric"], score["candidate"], score["layers"]) == (metric, *winner)
            and score["value"] is not None
        ]
        drawn.append(line_chart(METRICS[metric][0], "run", {result_label(winner): points}, dates))
    sizes = {
        name: [
            Point(night, record.profile[name], 0, f"{record.date}: {record.profile[name]:,}", status != "fine")
            for night, (record, status) in enumerate(trend)
        ]
        for name in ("edges", "nodes")
    }
    return [chart for chart in [*drawn, line_chart("Size", "run", sizes, dates)] if chart]
