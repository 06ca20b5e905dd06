"""A night's verdict, scores, sizes and stage times in Prometheus's text format."""

from datetime import datetime
from typing import get_args, get_type_hints

from prometheus_client import CollectorRegistry, Gauge, write_to_textfile

from graphops_workflows.nightly.history import Verdict
from graphops_workflows.results.document import Document, graph_profile, name_of


def write_prometheus_file(path: str, verdict: Verdict, results: Document | None) -> None:
    """Replace the file in one step, as node_exporter's textfile collector needs.

    An unfinished night has no `results`, and then only its status is written.
    """
    registry = CollectorRegistry()
    # Prometheus keeps the label `job` for the scrape's own job.
    job = {"graphops_job": results["job"]["name"] if results else ""}

    def gauge(name: str, meaning: str, samples: list[tuple[dict[str, str], float | None]]) -> None:
        if known := [(job | labels, value) for labels, value in samples if value is not None]:
            metric = Gauge(f"graphops_{name}", meaning, list(known[0][0]), registry=registry)
            for labels, value in known:
                metric.labels(**labels).set(value)

    statuses = get_args(get_type_hints(Verdict)["status"])
    gauge("status", "1 for the night's verdict.", [({"status": each}, each == verdict.status) for each in statuses])
    gauge(
        "segment_regressed",
        "1 for a segment that has regressed.",
        [({"by": each["by"], "value": str(each["value"])}, each["regressed"]) for each in verdict.segments],
    )
    if results:
        finished = datetime.fromisoformat(results["run"]["finished"]).timestamp()
        gauge("finished_timestamp_seconds", "When the run finished.", [({}, finished)])
        graph = graph_profile(results)
        counts = results["graph"]
        sizes = {"nodes": counts["nodes"], "edges": graph["edges"] if graph else None, "labelled": counts["labelled"]}
        gauge("size", "The size of the input.", [({"of": name}, size) for name, size in sizes.items()])
        gauge("score", "Each score of each embedding and output.", _scores(results))
        if update := results.get("update"):
            gauge("update_is_full", "1 if the update recomputed everything.", [({}, update["is_full"])])
            gauge("update_error", "The vectors' error since the last full run.", [({}, update.get("error", 0))])
        stages = results["timings"]["stages"]
        gauge(
            "stage_seconds", "The time of each stage.", [({"stage": name}, stages[name]["seconds"]) for name in stages]
        )
    write_to_textfile(path, registry)


def _scores(results: Document) -> list[tuple[dict[str, str], float | None]]:
    scores = {str(name_of(result)): result["metrics"] for result in results["results"]}
    for folder, output in results.get("outputs", {}).items():
        scores[folder] = output["scores"] | ({"estimated": output["estimated"]} if "estimated" in output else {})
    return [({"of": of, "score": name}, each["value"]) for of, some in scores.items() for name, each in some.items()]
