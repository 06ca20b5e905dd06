"""The report's charts of the time and the disk space that each run of a nightly job has taken."""

from collections import defaultdict
from collections.abc import Sequence

from graphops_workflows.nightly.history import Record
from graphops_workflows.report.charts import Chart, Point, line_chart

_FIGURES = {"seconds": ("seconds", 1), "bytes_written": ("MiB written", 1 << 20)}


def cost_charts(trend: Sequence[tuple[Record, str]]) -> list[Chart | None]:
    """Return a chart of the time and one of the output's size, run by run, with full runs and updates apart."""
    dates = {float(night): record.date[5:] for night, (record, _) in enumerate(trend)}
    charts = []
    for figure, (title, unit) in _FIGURES.items():
        series = defaultdict(list)
        for night, (record, status) in enumerate(trend):
            if (value := record.cost.get(figure)) is not None:
                point = Point(night, value / unit, 0, f"{record.date}: {value / unit:,.1f}", status != "fine")
                series["full runs" if record.cost["is_full"] else "updates"].append(point)
        charts.append(line_chart(f"Cost: {title}", "run", series, dates))
    return charts
